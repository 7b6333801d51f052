"""A trace from `jax.profiler`, as the steps of each device of its host."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.readers import limits
from jaxscale.readers.traces import hlo, timeline
from jaxscale.readers.traces.timeline import COMMUNICATION, COMPUTE, COPY, Trace, spans

FORMAT = "JAX trace"
COPY_FORMAT = "JAX trace for viewers"
_CLAIM = re.compile(rb"\n.{1,16}?\x12.(?:/host:|/device:|Task Environment|#Chip|Host CPUs)", re.S)
_DEVICE = re.compile(r"/device:[GT]PU:(\d{1,9})$")
_MARKED = "StepTraceAnnotation marks"
_NANO = 1e-9
Span = tuple[float, float]
Programs = dict[str, dict[str, hlo.Instruction]]


class _Op(NamedTuple):
    """One run of an instruction. `run` is the same throughout one run of a module, on a CPU."""

    start: float
    end: float
    what: hlo.Instruction
    module: str = ""
    name: str = ""
    correlation: float = -1
    run: object = None


class _Device(NamedTuple):
    """Its work, and a TPU's own lines of modules and of steps."""

    ops: list[_Op]
    modules: list[_Op]
    steps: list[Span]


class _Host(NamedTuple):
    """Step marks, the main thread's loading, calls of jitted functions, and launches."""

    marks: list[Span]
    loads: list[Span]
    calls: dict[str, list[Span]]
    launches: list[tuple[float, float]]


def claims(head: bytes) -> bool:
    """Whether a file that starts with `head` is an XSpace."""
    return _CLAIM.match(head) is not None


def is_copy(head: bytes) -> bool:
    """Whether a Chrome trace is the one that JAX writes beside its own, for viewers."""
    return re.search(rb'"name":\s*"[^"]*/(?:host:CPU|device:[GT]PU:)', head) is not None


def _span(event: Any) -> Span:
    return event.start_ns * _NANO, (event.start_ns + max(event.duration_ns, 0)) * _NANO


def _function(name: str) -> str:
    """What a module's name and its call's name share."""
    return re.sub(r"PjitFunction|jit|pmap|\(\d+\)$|[\W_]", "", name)


def _op(event: Any, stats: dict[str, Any], programs: Programs) -> _Op:
    """A GPU's kernel, or a CPU's thunk."""
    module, name, kernel = (
        str(stats.get("hlo_module", "")),
        str(stats.get("hlo_op", "")),
        event.name,
    )
    program = programs.get(f"{module}({stats.get('program_id')})", {})
    what = program.get(name, hlo.Instruction(COMPUTE)) if program else hlo.instruction(name)
    if "run_id" not in stats or "correlation_id" in stats:
        if timeline.COMMUNICATES.search(kernel):
            what = what._replace(kind=COMMUNICATION, starts=False)
        else:  # a collective may also launch copies, which do not take its whole time
            kind = what.kind or (COPY if kernel.startswith(("Memcpy", "Memset")) else COMPUTE)
            what = hlo.Instruction(kind, world=what.world)
    correlation = float(stats.get("correlation_id", -1))
    return _Op(
        *_span(event), what, module, sys.intern(name + kernel), correlation, stats.get("run_id")
    )


def _read_device(plane: Any, programs: Programs) -> _Device:
    device, is_tpu = _Device([], [], []), "TPU" in plane.name
    for line in plane.lines:
        if line.name == "Steps":
            device.steps.extend(map(_span, line.events))
        elif line.name == "XLA Modules":
            work = hlo.Instruction(COMPUTE)
            device.modules.extend(_Op(*_span(e), work, e.name.split("(")[0]) for e in line.events)
        elif line.name.startswith("Stream") and not is_tpu:
            device.ops.extend(_op(event, dict(event.stats), programs) for event in line.events)
        elif line.name in ("XLA Ops", "Async XLA Ops") and is_tpu:
            for event in line.events:
                what = hlo.instruction(event.name)
                if line.name == "XLA Ops":
                    device.ops.append(_Op(*_span(event), what))
                elif what.kind == COMMUNICATION:  # from its start until its result is wanted
                    sent = what.message and what.message._replace(exact=False)
                    device.ops.append(_Op(*_span(event), what._replace(message=sent, starts=False)))
    return device


def _read_host(planes: list[Any], programs: Programs) -> tuple[_Host, dict[int, _Device]]:
    """The host's threads, and the devices that are emulated on them."""
    host, thunks, ends = _Host([], [], defaultdict(list), []), [], {}
    for line in (line for plane in planes for line in plane.lines):
        loads, is_main = [], False
        for event in line.events:
            if (name := event.name).startswith("$"):  # a Python frame
                continue
            stats = dict(event.stats)
            if "correlation_id" in stats:
                host.launches.append((float(stats["correlation_id"]), event.start_ns * _NANO))
            elif "hlo_op" in stats and "run_id" in stats:
                slot = int(stats.get("device_ordinal", 0))
                thunks.append((slot, stats.get("_p"), _op(event, stats, programs)))
            elif name.startswith("end: ") and "_c" in stats:  # a thunk may end on another thread
                ends[stats["_c"]] = event.start_ns * _NANO
            elif "step_num" in stats:
                host.marks.append(_span(event))
                is_main = True
            elif name.startswith("PjitFunction"):
                host.calls[_function(name)].append(_span(event))
            elif timeline.LOADS.search(name):
                loads.append(_span(event))
        host.loads.extend(loads * is_main)
    devices: dict[int, _Device] = defaultdict(lambda: _Device([], [], []))
    for slot, flow, op in thunks:
        devices[slot].ops.append(op._replace(end=max(op.end, ends.get(flow, 0))))
    return host, devices


def _repeats(device: _Device, host: _Host) -> tuple[np.ndarray, str]:
    """When each step's last run of the largest module ended, and that module."""
    seconds: dict[str, float] = defaultdict(float)
    for op in device.modules or device.ops:
        seconds[op.module] += (op.end - op.start) * bool(op.module)
    module = max(sorted(seconds), key=seconds.__getitem__)
    calls = timeline.union(spans(host.calls.get(_function(module), ())))
    runs: dict[object, list[float]] = defaultdict(list)
    for op in device.modules or device.ops:
        if module and op.module == module:
            runs[op.name if op.run is None else op.run].append(op.end)
    if any(op.run is not None for op in device.ops[:1]):
        ends = [max(times) for times in runs.values()]
    else:  # a GPU shows no runs, so follow the last of the kernels that run once in each
        ends = min(runs.values(), key=lambda times: (len(times), -min(times)), default=[])
    marked = timeline.holding(spans(host.marks), calls[:, 0])
    each = median_low([*Counter(marked[marked >= 0]).values()] or [1])
    return np.sort(ends)[each - 1 :: each], module


def _edges(
    device: _Device, host: _Host, work: np.ndarray, whole: np.ndarray
) -> tuple[np.ndarray, str]:
    """The edges of a device's steps, and what showed them."""
    ends, module = _repeats(device, host)
    if host.marks:
        # The host may run far ahead. Only a GPU's work names the call that launched it.
        if len(ends) > 1 and not host.launches:
            return ends, _MARKED
        edges = timeline.mark_edges(spans(host.marks))
        launched = timeline.launch_times(work, spans(host.launches))
        if len(host.marks) == 1 and not host.launches:  # all that follows a lone mark is its work
            launched = launched.clip(max=np.nextafter(edges[-1], 0))
        return timeline.on_device(edges, work[:, 1], launched), _MARKED
    # A TPU may count each run of any small module as a step.
    if device.steps and not 1 < len(ends) < len(device.steps) - 1:
        return timeline.mark_edges(spans(device.steps)), "the device's Steps line"
    if timeline.is_regular(ends) and np.ptp(ends) > np.ptp(whole) / 2:
        return ends, f"the repeats of {module}"
    return whole, timeline.WHOLE_CAPTURE


def read_xplane(name: str, blocks: Iterator[bytes]) -> Trace:
    """Read a whole XSpace: protobuf cannot be streamed."""
    from google.protobuf.message import DecodeError
    from jax.profiler import ProfileData

    buffer = bytearray()
    for block in blocks:
        buffer += block
        limits.check_trace(name, len(buffer), limits.MAX_XPLANE_BYTES)
    data = bytes(buffer)
    del buffer
    try:
        planes, programs = list(ProfileData.from_serialized_xspace(data).planes), hlo.programs(data)
        host, emulated = _read_host([p for p in planes if p.name.startswith("/host:")], programs)
        cards = {int(found[1]): plane for plane in planes if (found := _DEVICE.match(plane.name))}
        read = {slot: _read_device(plane, programs) for slot, plane in cards.items()}
        facts = {key: value for plane in planes[::-1] for key, value in plane.stats}
        base = float(facts.get("profile_start_time", 0)) * _NANO
    except (DecodeError, RuntimeError, TypeError, ValueError):
        raise InputError(
            f"{name}: is a JAX trace that is cut off or damaged. Copy it again."
        ) from None
    read = {slot: device for slot, device in read.items() if device.ops}
    if not (read or emulated):
        raise InputError(
            f"{name}: is a JAX trace with no work on any device. Wait for the result inside the "
            "trace, with block_until_ready, and check that the profiler can reach the devices."
        )
    devices, world, every = [], 0, [op for one in (read or emulated).values() for op in one.ops]
    whole = np.array([min(op.start for op in every), max(op.end for op in every)])
    for _, device in sorted((read or emulated).items()):
        ops = [op for op in device.ops if op.what.kind is not None] or device.ops
        work = np.array(sorted((o.start, o.end, o.what.kind or 0, o.correlation) for o in ops))
        edges, steps_from = _edges(device, host, work, whole)
        sent = [
            (o.start, o.end, o.what.message) for o in ops if o.what.message and not o.what.starts
        ]
        devices.append(timeline.split(name, base, edges, work, spans(host.loads), sent))
        world = max(world, *(op.what.world for op in ops))
    kind = facts.get("device_type_string") or facts.get("gpu_device_name")
    lost = [f"{name}: the profiler dropped events, so idle time is too high. Trace fewer steps."]
    return Trace(
        path=name,
        format=FORMAT,
        devices=devices,
        steps_from=steps_from,
        warnings=lost * bool(facts.get("dropped_traces")),
        world_size=max(world, len(devices)) if world else None,
        accelerator=str(kind) if kind and read else None,
        emulated=not read,
        host=named[1] if (named := re.match(r"(.+)\.xplane\.pb", Path(name).name)) else None,
        process=facts.get("process_id"),
        visible=len(read),
        slot=min(read, default=None),
    )
