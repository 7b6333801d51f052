"""What a log states, as rows of the measurement tables and an account of where each came from."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.columns import DEGREES, RUN_COLUMNS, SHAPE_COLUMNS
from jaxscale.core.errors import InputError
from jaxscale.core.tables import PaceChange
from jaxscale.core.units import format_number, plural
from jaxscale.readers import checks
from jaxscale.readers.counts import accelerator_in, counts_in, counts_in_path
from jaxscale.readers.logs.crosscheck import Rate, amount_of_a_step, check_sweep, cross_check
from jaxscale.readers.logs.log import Fact, Facts, LoggedSweep, Run, product
from jaxscale.readers.logs.shape import contradicts_params
from jaxscale.readers.logs.steady import Steady, steady
from jaxscale.readers.measures import Measure
from jaxscale.readers.request import ReadOptions

Rows = list[dict[str, Any]]
GUESSED_COUNT = "If that is not the whole job's count, give --devices."
NO_COUNT = (
    "neither the file nor its path says how many devices ran. "
    "Give --devices, with one count for each file, as in --devices 1,8,32."
)


class Reading(NamedTuple):
    """The rows from one run or one sweep."""

    rows: Rows
    known: Facts
    warnings: list[str]
    change: PaceChange | None = None


class Origin(NamedTuple):
    """Where a run or a sweep was found, and what the user said about it."""

    place: str
    path: str
    devices: int | None
    request: ReadOptions


class _Known(dict[str, Fact]):
    """Facts by name. One that is absent reads as unknown."""

    def __missing__(self, name: str) -> Fact:
        return Fact()

    def add(self, name: str, fact: Fact) -> None:
        """Keep a new fact if it is possible. Logs print -1 and 0 for settings not in use."""
        try:
            if not isinstance(fact.value, str):
                checks.check_values(name, np.array([fact.value], float), str)
        except InputError:
            return
        if fact:
            self.setdefault(name, fact)

    def add_count(self, name: str, value: float, how: str, slack: float = 1e-6) -> None:
        """Keep a count that follows from others, if it comes out whole."""
        if 0.5 < value < 1e15 and abs(value - round(value)) <= slack * value:
            self.add(name, Fact(round(value), how=how))

    def drop(self, *names: str) -> None:
        for name in names:
            self.pop(name, None)


def _add_counts(known: _Known, origin: Origin, name: str) -> list[str]:
    """Settle devices and nodes: by the flag, the log, the name or path, then a likely sign."""
    likely, stated = known.pop("likely_devices", Fact()), known["devices"]
    (devices, nodes), where = counts_in([name]), f"the name {name!r}"
    if devices is None and origin.path != "-":
        (devices, nodes), where = counts_in_path(origin.path), "the path"
    if nodes and (not devices or not stated or stated.value == devices):
        known.add("nodes", Fact(nodes, how=where))
    given = Fact(origin.devices or math.nan, how="--devices")
    named = Fact(devices or math.nan, how=where)
    by_nodes = known["nodes"] * (origin.request.devices_per_node or math.nan)
    used = given or stated or named or by_nodes.by("its nodes and --devices-per-node") or likely
    if not used:
        return [NO_COUNT]
    known["devices"] = used
    if known["nodes"].value > used.value:
        known.drop("nodes")
    took = f"took {plural(used.value, 'device')} from "
    if used is named or used is likely:
        return [f"{took}{used.how}. {GUESSED_COUNT}"]
    if given and stated and stated.value != given.value:
        return [f"{took}--devices, but the log states {stated.value:g}."]
    if used is stated and named and named.value != used.value:
        return [f"{took}the log, but {where} suggests {named.value}."]
    return []


def _add_layout(known: _Known, request: ReadOptions) -> None:
    """What follows from the degrees of parallelism. Any that the devices rule out are dropped."""
    degrees = product(*(known[name] for name in DEGREES))
    known.add("model_parallel", degrees)
    known.add("model_parallel", Fact(request.model_parallel or math.nan, how="--model-parallel"))
    if known["devices"].value % known["model_parallel"].value > 0:
        known.drop("model_parallel")
    if degrees.value != known["model_parallel"].value:
        known.drop(*DEGREES)
    stages = known["pipeline_parallel"]
    idle = stages.means(stages.value - 1) / (known["virtual_stages"] or 1)
    known.add("pipeline_bubble", idle.by("stages less one, over virtual stages"))
    if known["shard_size"].value >= known["devices"].value:  # the group grows with the job
        known.drop("shard_size")


def _add_batches(known: _Known) -> None:
    """Fill in whichever of the batch sizes follows from the rest, and drop any that disagree."""

    def split(each: float, how: str, steps_slack: float, batch_slack: float) -> None:
        known.add_count("accumulation", each / known["batch_per_device"].value, how, steps_slack)
        known.add_count("batch_per_device", each / known["accumulation"].value, how, batch_slack)

    def by_parts() -> Fact:
        return known["batch_per_device"] * known["accumulation"] * replicas

    replicas = (known["devices"] / (known["model_parallel"] or 1)).value
    samples = known["tokens_per_step"] / known["sequence_length"]
    known.add_count("global_batch", samples.value, "tokens a step and sequence length", 0.002)
    seen = known["samples_per_step"]
    split(seen.value / replicas, "the rate and the step time", 0.05, 0.01)
    known.add("global_batch", Fact(by_parts().value, how="the batch of each device"))
    split(known["global_batch"].value / replicas, "the batch sizes", 1e-6, 1e-6)
    # One part alone would let a fit assume the other, and so a wrong total.
    lone = not by_parts() and (known["global_batch"] or known["step_time"]) and known["devices"]
    # Where examples are packed into sequences, the rate counts the one and the batch the other.
    if is_packed := abs((seen / known["global_batch"]).value - 1) > 0.1:
        known.drop("global_batch")
    if lone or is_packed or abs((by_parts() / known["global_batch"]).value - 1) > 0.01:
        known.drop("batch_per_device", "accumulation")


def _figure(stated: Rate | None, better: Rate | None) -> tuple[Fact, Measure]:
    """The pace that is taken, in the stated pace's measure so that like logs give like units."""
    taken, own = better or stated, stated or better
    assert taken is not None and own is not None
    measure, steady = own.pace.measure, taken.steady
    ratio = taken.value / own.value if taken is not own else 1.0
    factor = 1 / ratio if measure.column == "step_time" else ratio
    value = measure.apply(own.steady.value) * factor
    how = [f"by {taken.pace.name}"] if better else []
    if steady.figures > 1:
        how.append(f"median of {steady.figures:,} steady figures, to line {steady.last_line}")
    return Fact(value, steady.first_line or None, ", ".join(how)), measure


def _add_pace(known: _Known, figure: Fact, measure: Measure, place: str) -> None:
    """The step time and the whole job's rate, each from the other where the batch allows."""
    if measure.per:
        if not (count := known[f"{measure.per}s"]):
            raise InputError(
                f"{place}: {NO_COUNT} Its rate, {format_number(figure.value)} "
                f"{measure.unit or 'a second'}, is for one {measure.per}."
            )
        known[f"throughput_per_{measure.per}"] = figure
        figure = Fact((figure * count).value, how=f"times {plural(count.value, measure.per)}")
    checks.check_values(measure.column, np.array([figure.value]), lambda _: place)
    known[measure.column] = figure
    unit, other = measure.unit, "step_time"
    if measure.column == "step_time":
        unit, other = "tokens/s" if known["tokens_per_step"] else "samples/s", "throughput"
    if each_step := amount_of_a_step(known, unit):
        if not (other == "step_time" and known["samples_per_step"]):
            known.drop(other)
        how = f"the batch and the {measure.column}"
        known.add(other, Fact((each_step / figure).value, how=how))
    if unit and known["throughput"]:
        known["unit"] = Fact(unit)


def _pace_change(known: _Known, rate: Rate, place: str) -> PaceChange | None:
    """Each side of a change, as the run's own figures would be at that pace."""
    if (change := rate.steady.change) is None:
        return None

    def columns(phase: Steady) -> dict[str, float]:
        longer = (phase.value / rate.steady.value) ** (1 if rate.pace.measure.is_time else -1)
        pace = {
            "step_time": known["step_time"] * longer,
            "throughput": known["throughput"] / longer,
        }
        return {name: fact.value for name, fact in (pace | phase.timers).items() if fact}

    step = int(change.step) if math.isfinite(change.step) else None
    before, after, taken = map(columns, (change.before, change.after, rate.steady))
    unit = known["unit"].value if known["unit"] else None
    return PaceChange(place, change.kind, step, change.line or None, before, after, taken, unit)


def _add_variation(known: _Known, run: Run, pace: Steady, unseen: float) -> Iterator[str]:
    known.add("spread", Fact(pace.spread))
    known.add("steady_steps", Fact(pace.spread).means(pace.figures))
    known.add("stall_share", Fact(1 - (1 - pace.stall_share) * (1 - unseen)))
    for name, fact in pace.timers.items():
        if fact.value > known["step_time"].value:
            yield f"left out {name}: {fact.value:g} s is longer than a step. Check its unit."
        else:
            known.add(name, fact)
    if run.warm_up and pace.figures == 1 and pace.first_line in run.pace.lines[:1]:
        known.add("steady_steps", Fact(0))
        yield "has one timed step, which may include warm-up. A longer log is safer."


def _add_timing(known: _Known, run: Run, place: str) -> tuple[list[str], PaceChange | None]:
    own = steady(run)
    if own and own.bursts and known["step_time"]:
        known["step_time"] = known["step_time"].means(known["step_time"].value + own.bursts)
    stated, better, doubts, changed, unseen = cross_check(run, own, known)
    if (taken := better or stated) is None:
        raise InputError(f"{place}: has no timed step past start-up. Give the log of a longer run.")
    if better and better.unit == "steps/s":
        known["step_time"] = Fact(1 / better.value, how=f"by {better.pace.name}")
    _add_pace(known, *_figure(stated, better), place)
    doubts += _add_variation(known, run, taken.steady, unseen)
    return doubts, _pace_change(known, changed or taken, place)


def _run_rows(known: _Known, run: Run, origin: Origin) -> Reading:
    _add_layout(known, origin.request)
    _add_batches(known)
    if contradicts_params(known):
        known.drop(*SHAPE_COLUMNS)
    if known["status"]:
        warnings = [f"ran out of memory on line {known['status'].line}, so it has no pace."]
        change = None
    else:
        warnings, change = _add_timing(known, run, origin.place)
    known.drop("samples_per_step")
    row = {name: fact.value for name, fact in known.items() if name in RUN_COLUMNS}
    return Reading([row], known, warnings, change)


def _sweep_rows(known: _Known, sweep: LoggedSweep, origin: Origin) -> Reading:
    timings, doubts = check_sweep(sweep)
    sizes, times, _, lines = np.array(timings).T
    for name, values in (("size_bytes", sizes), ("time", times)):
        checks.check_values(name, values, lambda i: f"{origin.place}, line {lines[i]:.0f}")
    shared = {name: fact.value for name, fact in known.items()}
    rows = [
        shared | {"size_bytes": size, "time": time, "wrong": wrong}
        for size, time, wrong, _ in timings
    ]
    last = f"to line {lines[-1]:.0f}" if lines[-1] else ""
    known["sizes"] = Fact(len(rows), int(lines[0]) or None, last)
    return Reading(rows, known, doubts)


def complete(item: Run | LoggedSweep, origin: Origin) -> Reading:
    """A run's row of the runs table, or a sweep's rows of the collectives table."""
    known = _Known()
    for name, fact in item.facts.items():
        known.add(name, fact)
    known.add("accelerator", Fact(accelerator_in(origin.path) or math.nan, how="the path"))
    warnings = item.warnings + _add_counts(known, origin, item.name)
    if isinstance(item, Run):
        read = _run_rows(known, item, origin)
    else:
        read = _sweep_rows(known, item, origin)
    rows = [{"devices": math.nan, **row, "source": origin.place} for row in read.rows]
    warnings = [f"{origin.place}: {text}" for text in warnings + read.warnings]
    return Reading(rows, dict(known), warnings, read.change)
