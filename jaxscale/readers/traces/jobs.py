"""Traces sorted into jobs, and each job as rows of the measurement tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.tables import Measurements
from jaxscale.core.units import format_duration, plural
from jaxscale.readers.checks import RawRows
from jaxscale.readers.logs.completion import NO_COUNT
from jaxscale.readers.ranks import FIELDS, Rank, rank_table
from jaxscale.readers.request import ReadOptions
from jaxscale.readers.traces import kineto
from jaxscale.readers.traces.timeline import PARTS, WHOLE_CAPTURE, Step, Trace
from jaxscale.readers.traces.transfers import collective_rows

Job = list[Trace]
_CLOCK_SKEW = 60  # seconds by which two hosts may disagree
_UNEVEN = 0.25  # a spread of the steps that deserves a warning
_MARKS = (
    "To mark them in PyTorch, give the profiler a schedule and call its step(). In JAX, put each "
    "step in jax.profiler.StepTraceAnnotation."
)


def _communicates(trace: Trace) -> bool:
    return any(step.parts[2] for steps in trace.devices for step in steps.values())


def _kind(trace: Trace) -> tuple[Any, ...]:
    return trace.format, trace.world_size, trace.steps_from, len(trace.devices), trace.emulated


def _ran_beside(trace: Trace, job: Job) -> bool:
    """Whether `trace` is a rank that `job` lacks, taken at the same time."""
    first = job[0]
    room = (len(job) + 1) * len(trace.devices) <= (trace.world_size or np.inf)
    apart = max(trace.span[0] - first.span[1], first.span[0] - trace.span[1])
    if not room or _kind(trace) != _kind(first) or apart > _CLOCK_SKEW:
        return False
    if trace.rank is None:
        return _communicates(trace) and (apart < 0 or all(trace.host != one.host for one in job))
    same_steps = not trace.numbered or bool(trace.devices[0].keys() & first.devices[0].keys())
    return same_steps and all(trace.rank != one.rank for one in job)


def _continues(later: Job, job: Job) -> bool:
    """Whether `later` is another capture by the same processes."""
    return len(later) == len(job) and all(
        a.numbered
        and (_kind(a), a.rank, a.process, a.host) == (_kind(b), b.rank, b.process, b.host)
        and min(a.devices[0]) > max(b.devices[0])
        for a, b in zip(later, job, strict=True)
    )


def _name(paths: list[str], others: set[str]) -> str:
    """The folder of a job's files, unless it holds other traces too."""
    for folder in Path(paths[0]).parents[:-1] if paths[1:] else ():
        if all(Path(path).is_relative_to(folder) for path in paths):
            if not any(Path(path).is_relative_to(folder) for path in others):
                return str(folder)
            break
    return paths[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def find_jobs(traces: Sequence[Trace]) -> dict[str, tuple[Job, list[str]]]:
    """Each job's traces, one a process, and its files. Jobs are named, and in the files' order."""
    order = {trace.path: place for place, trace in enumerate(traces)}
    captures: list[Job] = []
    for trace in sorted(traces, key=lambda trace: (Path(trace.path).parent, trace.span)):
        # Files are in order of folder and time, so the latest capture is the likeliest.
        if found := next((job for job in captures[::-1] if _ran_beside(trace, job)), None):
            found.append(trace)
        else:
            captures.append([trace])
    jobs: list[tuple[Job, list[str]]] = []
    for capture in sorted(captures, key=lambda job: job[0].span):
        capture.sort(key=lambda trace: (trace.rank or 0, order[trace.path]))
        job, paths = next((one for one in jobs if _continues(capture, one[0])), (capture, []))
        if not paths:
            jobs.append((job, paths))
        paths += [trace.path for trace in capture]
        for trace, later in zip(job, capture, strict=True):
            trace.warnings.extend(later.warnings * (later is not trace))
            for steps, more in zip(trace.devices, later.devices, strict=True):
                steps |= more
    jobs.sort(key=lambda one: min(map(order.__getitem__, one[1])))
    return {_name(paths, order.keys() - paths): (job, paths) for job, paths in jobs}


def _in_step(steps: dict[int, Step], reference: dict[int, Step]) -> dict[int, Step]:
    """`steps` under the numbers of `reference`: each host's capture may start in another step."""
    (own, step), (first, other) = min(steps.items()), min(reference.items())
    shift = round((step.end - other.end) / other.parts[0]) + first - own
    shifted = {number + shift: step for number, step in steps.items()}
    in_skew = 2 * len(shifted.keys() & reference.keys()) < min(len(steps), len(reference))
    return steps if in_skew else shifted


def _world_size(source: str, job: Job, given: int | None, warnings: list[str]) -> int | None:
    stated, seen = job[0].world_size, sum(len(trace.devices) for trace in job)
    # A JAX trace shows only the devices that communicate.
    if given and (
        given < max(seen, stated or 0)
        or (job[0].format == kineto.FORMAT and given != (stated or given))
    ):
        raise InputError(
            f"{source}: is a trace of {plural(stated or seen, 'device')}, but --devices gives "
            f"{given:,}. Drop the flag."
        )
    if given or stated or not _communicates(job[0]):
        return given or stated or seen
    warnings.append(
        f"{source}: took the {seen:,} traced devices for the whole job. If it had more, give "
        "--devices."
        if seen > 1
        else f"{source}: {NO_COUNT}"
    )
    return seen if seen > 1 else None


def _placement(job: Job, hosts: dict[int, Any], world: int, given: int | None) -> tuple[Any, str]:
    """Each rank's node, or None, and what shows it."""
    complete, each, how = len(hosts) == world, given, "--devices-per-node"
    # Two ranks on one device of one name are on two hosts.
    apart = job[0].visible < 2 or len({(trace.host, trace.slot) for trace in job}) == len(job)
    if not given and (world == 1 or (complete and apart and None not in hosts.values())):
        return hosts, "the hosts' names"
    if not given and job[0].visible > 1:
        used = len({trace.slot for trace in job}) * len(job[0].devices)
        each = used if complete else job[0].visible
        how = f"{plural(each, 'device')} a node, as {'used' if complete else 'seen'} on this one"
    return (np.arange(world) // each if each else None), how


def _warnings(source: str, job: Job, world: int, seen: int, times: np.ndarray) -> Iterator[str]:
    steps_from = job[0].steps_from
    if steps_from == WHOLE_CAPTURE:
        yield f"{source}: marks no steps, so its times are of the whole capture. {_MARKS}"
    elif steps_from.startswith("the repeats"):
        yield f"{source}: marks no steps, so {steps_from} are taken for them. {_MARKS}"
    if seen < world:
        yield (
            f"{source}: has the traces of {seen:,} of {world:,} ranks, so waiting for a slow rank "
            "cannot be told from communication. Trace every rank, and give the folder."
        )
    if times.std() > _UNEVEN * times.mean():
        yield (
            f"{source}: its steps take from {format_duration(times.min())} to "
            f"{format_duration(times.max())}, and the figures are their mean. Trace more steps, "
            "away from warm-up, evaluations and checkpoints."
        )


def measure(
    source: str, job: Job, paths: list[str], devices: int | None, request: ReadOptions
) -> Measurements:
    """A job's run, ranks and collectives. `devices` is what `--devices` gives it."""
    first, warnings = job[0], [warning for trace in job for warning in trace.warnings]
    count = _world_size(source, job, devices, warnings)
    ranks, each = [], []
    for place, trace in enumerate(job):
        for index, steps in enumerate(trace.devices):
            rank = (place if trace.rank is None else trace.rank) * len(trace.devices) + index
            ranks.append(Rank(rank, trace.host, 1))
            each.append(steps if trace.numbered else _in_step(steps, first.devices[0]))
    world, shared = count or len(ranks) + 1, sorted(set.intersection(*map(set, each)))
    if not shared:
        raise InputError(f"{source}: its ranks share no whole step. Trace the same steps on each.")
    if ranks[-1].rank >= world:
        raise InputError(f"{source}: has rank {ranks[-1].rank:,} of {world:,}. Correct the trace.")
    if count and count % (request.model_parallel or 1):
        raise InputError(
            f"{source}: --model-parallel {request.model_parallel} does not divide its "
            f"{plural(count, 'device')}. Correct the flag."
        )
    timed = [[steps[number] for number in shared] for steps in each]
    seconds = np.array([[step.parts for step in steps] for steps in timed])
    parts = dict(zip(PARTS, seconds.transpose(2, 0, 1), strict=True))
    unknown, times = parts["step_time"] * np.nan, parts["step_time"].mean(axis=0)
    table = rank_table(ranks, world, np.array([parts.get(name, unknown) for name in FIELDS]))
    node_of, placed_by = _placement(
        job, {r.rank: r.host for r in ranks}, world, request.devices_per_node
    )

    def nodes_of(members: Sequence[int]) -> int | None:
        known = count and node_of is not None and max(members) < world
        return len({node_of[rank] for rank in members}) if known else None

    common = {"accelerator": first.accelerator, "emulated": first.emulated, "source": source}
    run = {
        "devices": count,
        "nodes": nodes_of(range(world)),
        "model_parallel": request.model_parallel,
        **{name: values.mean() for name, values in parts.items()},
        "straggler_time": table["wait_time"].mean() if world > 1 else None,
        "steady_steps": 0 if first.steps_from == WHOLE_CAPTURE else len(times),
        "spread": times.std() / times.mean() if len(times) > 1 else None,
    } | common
    sent = pd.DataFrame(row | common for row in collective_rows(timed, count or 0, nodes_of))
    sent = sent.dropna(axis="columns", how="all")
    reduced = sent.get("collective", pd.Series()) == "all_reduce"
    if any(not m.devices and not m.exact for steps in timed for _, _, m in steps[0].transfers):
        warnings.append(
            f"{source}: names no process groups, so each all-reduce is taken to span the job."
        )
    hows = {
        "devices": "--devices" if devices else f"{len(ranks):,} traced",
        "nodes": placed_by,
        "step_time": f"{plural(len(shared), 'step')}, by {first.steps_from}",
    }
    if first.steps_from == WHOLE_CAPTURE:
        hows["step_time"] = WHOLE_CAPTURE
    understood = [
        {"name": name, "value": value, "line": None, "how": hows.get(name, "")}
        for name, value in run.items()
        if pd.notna(value) and name not in ("steady_steps", "emulated", "source")
    ]
    part = [{"name": "job", "value": source, "line": None, "how": ""}]
    account = {"source": source, "format": first.format, "understood": understood}
    return Measurements(
        runs=RawRows.of([run]).to_frame(),
        collectives=sent[reduced].drop(columns="collective") if reduced.any() else pd.DataFrame(),
        other_collectives=sent[~reduced] if not reduced.all() else pd.DataFrame(),
        ranks=table.assign(source=source),
        files=(
            {"path": paths[0]} | account,
            *(
                {"path": path} | account | {"source": path, "understood": part}
                for path in paths[1:]
            ),
        ),
        warnings=(*warnings, *_warnings(source, job, count or 0, len(ranks), times)),
    )
