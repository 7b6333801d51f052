"""A trace from `torch.profiler`, as the steps of its device."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.core.units import MAX_DEVICES
from jaxscale.readers.traces import timeline
from jaxscale.readers.traces.chrome import Args, Event, Stream
from jaxscale.readers.traces.timeline import COMMUNICATION, COMPUTE, COPY, Message, Trace, spans

FORMAT = "PyTorch trace"
_LAUNCH, _OPERATION, _MARK, _IGNORED = range(3, 7)
_STEP = re.compile(r"ProfilerStep#(\d{1,15})$")
_MARKS = re.compile(r"ProfilerStep#|Optimizer\.step#|(?:gloo|mpi|\w*ccl):\w|record_param_comms")
_WAITS = re.compile(r"c10d|^autograd::|^torch::autograd|^torch.distributed|FSDP|Backward\w*$")
_COLLECTIVE = re.compile("all_?reduce|all_?gather|reduce_?scatter")
_NAMES = {"allreduce": "all_reduce", "allgather": "all_gather", "reducescatter": "reduce_scatter"}
_WIDTHS = {"float8|byte|char|bool": 1, "half|16|short": 2, "double|long": 8, "float|int": 4}
_MICRO = 1e-6


class _Group(msgspec.Struct):
    pg_size: int = 0


class _Job(msgspec.Struct):
    backend: str = ""
    rank: Annotated[int, msgspec.Meta(ge=0, lt=MAX_DEVICES)] | None = None
    world_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_DEVICES)] | None = None
    pg_config: list[_Group] | dict[str, _Group] = []


@lru_cache(maxsize=2**14)
def _role(category: str, name: str) -> int:
    category = category.lower()  # capitalised, and without `gpu_`, up to PyTorch 1.11
    if category in ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"):
        if timeline.COMMUNICATES.search(name):
            return COMMUNICATION
        return COMPUTE if category == "kernel" else COPY
    if category.endswith(("runtime", "driver")):
        return _LAUNCH
    if category not in ("cpu_op", "operator", "user_annotation"):
        return _IGNORED
    if _MARKS.match(name) or timeline.LOADS.search(name):
        return _MARK
    return _IGNORED if category == "user_annotation" or _WAITS.search(name) else _OPERATION


@lru_cache(maxsize=64)
def _members(listed: str, devices: int) -> tuple[int, ...]:
    """A group's ranks. A long list is abridged, and is taken to go on as it starts."""
    ranks = [int(rank) for rank in re.findall(r"\d{1,9}", listed)]
    if 1 < len(ranks) < devices:
        return tuple(ranks[0] + (ranks[1] - ranks[0]) * place for place in range(devices))
    return tuple(ranks)


def _message(event: Event, group: int | None) -> Message | None:
    """What a collective sent, by its record or else by its input's shape.

    `group` is the size of all the job's groups: None if they differ, and 0 if it is not stated.
    """
    args = event.args or Args()
    if not (named := _COLLECTIVE.search(args.collective or event.name)):
        return None
    collective = _NAMES[named[0].replace("_", "")]
    devices, dtype = args.group_size or group, args.dtype
    elements = max(args.elements_in or 0, args.elements_out or 0)
    with suppress(ValueError, IndexError, msgspec.MsgspecError):
        if not elements and not event.name.endswith("coalesced"):
            shape = msgspec.json.decode(args.dims, type=list[list[int]])[0]
            dtype = msgspec.json.decode(args.types, type=list[str])[0]
            elements = math.prod(shape) * (devices or 0 if collective == "all_gather" else 1)
    width = next((w for key, w in _WIDTHS.items() if re.search(key, str(dtype), re.I)), 0)
    if devices is None or not 0 <= devices <= MAX_DEVICES or not 0 < elements * width < 2**47:
        return None
    members = _members(str(args.group_ranks), devices)
    return Message(collective, elements * width, devices, members, devices > 0)


def _span(event: Event) -> tuple[float, float]:
    return event.ts * _MICRO, (event.ts + event.dur) * _MICRO


def _transfers(
    work: np.ndarray, launched: np.ndarray, sent: list[Event], calls: list[Event], group: int | None
) -> list[timeline.Transfer]:
    """Each collective, sized by its own record or by the host's call that launched it."""
    found = {_span(event): message for event in sent if (message := _message(event, group))}
    kernels = work[:, 2] == COMMUNICATION
    if len(found) < len(sent):
        for is_record in (True, False):
            sized = {
                _span(call): message
                for call in calls
                if (call.name == "record_param_comms") == is_record
                and (message := _message(call, group))
            }
            places = sorted(sized)
            within = timeline.holding(spans(places), launched[kernels])
            for (start, end), index in zip(work[kernels, :2].tolist(), within, strict=True):
                if index >= 0:
                    found.setdefault((start, end), sized[places[index]])
    return [(*span, message) for span, message in found.items()]


def _steps(name: str, marks: list[Event]) -> tuple[np.ndarray | None, list[int], str, list[str]]:
    """The host's edges of the steps, their numbers, what showed them, and warnings."""
    steps = {int(found[1]): mark for mark in marks if (found := _STEP.match(mark.name))}
    updates = defaultdict(list)
    for mark in marks:
        if mark.name.startswith("Optimizer.step#"):
            updates[mark.name].append(_span(mark)[1])
    ends = np.sort(max(updates.values(), key=lambda times: (len(times), max(times)), default=[]))
    if len(steps) < 2 and timeline.is_regular(ends):
        return ends, [], "the repeats of Optimizer.step", []
    if not steps:
        return None, [], timeline.WHOLE_CAPTURE, []
    warnings = [
        f"{name}: the optimiser ran in {len(ends):,} of {len(steps):,} marked steps, so the times "
        "are of a micro-step. Call the profiler's step() once for each of the optimiser's."
    ] * (0 < len(ends) <= len(steps) / 2 and len(steps) > 2)
    edges = timeline.mark_edges(spans(map(_span, steps.values())))
    return edges, sorted(steps), "ProfilerStep marks", warnings


def read_kineto(name: str, blocks: Iterator[bytes]) -> Trace:
    """Stream a trace, keeping a few numbers of each kernel and launch."""
    stream, launches, operations = Stream(name, blocks), array("d"), array("d")
    kernels: dict[Any, array[float]] = defaultdict(lambda: array("d"))
    marks: list[Event] = []
    sent: dict[Any, list[Event]] = defaultdict(list)
    for events in stream:
        for event in events:
            if event.dur < 0 or (role := _role(event.cat, event.name)) == _IGNORED:
                continue
            if role == _OPERATION:
                operations.extend((event.ts, event.ts + event.dur))
            elif role == _LAUNCH:
                launches.extend((event.args.correlation if event.args else -2, event.ts))
            elif role == _MARK:
                marks.append(event)
            else:
                correlation = event.args.correlation if event.args else -1
                kernels[event.pid].extend((event.ts, event.ts + event.dur, role, correlation))
                if role == COMMUNICATION:
                    sent[event.pid].append(event)
            if role in (_MARK, COMMUNICATION) and (args := event.args):  # let go of the block
                args.dims, args.types = args.dims.copy(), args.types.copy()
    job = stream.field("distributedInfo", _Job) or _Job()
    cards = stream.field("deviceProperties", list[dict[str, Any]]) or []
    base = (stream.field("baseTimeNanoseconds", float) or 0) / 1e9
    if not kernels and (launches or any(re.match(r"\w*ccl:", mark.name) for mark in marks)):
        raise InputError(
            f"{name}: holds the host's side of a GPU job and no kernels. Record it with "
            "ProfilerActivity.CUDA as well, where CUPTI is allowed."
        )
    if not kernels and not operations:
        raise InputError(
            f"{name}: is a Chrome trace with no kernels and no PyTorch operations. Give a trace "
            "from torch.profiler, or JAX's .xplane.pb."
        )
    edges, numbers, steps_from, warnings = _steps(name, marks)
    if cards and not kernels:
        warnings.append(
            f"{name}: holds no kernels, so the times are the CPU's. If the job ran on its GPU, "
            "record it with ProfilerActivity.CUDA as well."
        )
    # A loader on another thread prefetches: the step does not wait for all of its time.
    threads = {mark.tid for mark in marks if mark.name.startswith(("ProfilerStep", "Optimizer"))}
    loading = (mark for mark in marks if timeline.LOADS.search(mark.name))
    loads = spans(_span(mark) for mark in loading if mark.tid in threads or not threads)
    # Gloo and MPI run on the host. Beside NCCL they carry only bookkeeping.
    on_host = [] if sent else [mark for mark in marks if mark.name.startswith(("gloo:", "mpi:"))]
    hosted = np.array([(*_span(mark), COMMUNICATION, -3) for mark in on_host]).reshape(-1, 4)
    tables = {k: np.reshape(rows, (-1, 4)) * [_MICRO, _MICRO, 1, 1] for k, rows in kernels.items()}
    if not tables:
        ran = np.reshape(operations, (-1, 2)) * _MICRO
        ran = ran[timeline.holding(timeline.union(loads), ran[:, 0]) < 0]
        tables[None] = np.c_[ran, np.full((len(ran), 2), (COMPUTE, -1))]
    # A rank may leave a few kernels on another rank's device.
    most = max(map(len, tables.values()))
    slots = sorted((slot for slot in tables if len(tables[slot]) >= most / 4), key=str)
    listed = job.pg_config.values() if isinstance(job.pg_config, dict) else job.pg_config
    sizes = {one.pg_size for one in listed} - {0, 1} or {2 * (job.world_size == 2)}
    devices, group = [], sizes.pop() if len(sizes) == 1 else None
    for slot in slots:
        work = np.concatenate([tables.pop(slot), hosted])
        work = work[np.lexsort((work[:, 3], work[:, 0]))]
        launched = timeline.launch_times(work, np.reshape(launches, (-1, 2)) * [1, _MICRO])
        launched = np.where(work[:, 3] == -3, work[:, 0], launched)
        if edges is None:
            own = np.array([work[:, 0].min(initial=np.inf), work[:, 1].max(initial=0)])
        else:
            own = timeline.on_device(edges, work[:, 1], launched)
        transfers = _transfers(work, launched, sent.get(slot, on_host), marks, group)
        steps = timeline.split(name, base, own, work, loads, transfers)
        devices.append({numbers[at] if numbers else at: step for at, step in steps.items()})
    process = min((str(mark.pid) for mark in marks), default="")
    # tensorboard_trace_handler names a file after the host, the process and the time.
    by_handler = re.match(rf"(.+)_{re.escape(process)}\.\d+\.pt\.trace", Path(name).name)
    card: Any = next(
        (card for card in cards if card.get("id") == slots[0]), cards[0] if cards else {}
    )
    return Trace(
        path=name,
        format=FORMAT,
        devices=devices,
        steps_from=steps_from,
        warnings=stream.warnings + warnings,
        world_size=job.world_size and job.world_size * len(slots),
        accelerator=str(card["name"]) if kernels and card.get("name") else None,
        emulated=not kernels,
        host=stream.field("host_name", str) or (by_handler[1] if by_handler else None),
        process=process,
        visible=len(cards) if kernels else 0,
        slot=slots[0],
        rank=job.rank,
        numbered=bool(numbers),
    )
