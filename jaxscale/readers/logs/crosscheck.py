"""A log's rates, checked against each other.

A run's `pace` is the figure that its framework states. Its `others` are whatever else in the log
measures the same thing. One of those replaces the stated figure if the two are further apart than
its `overrules` allows, or if the stated figure is rounded too coarsely. Any disagreement gets a
warning.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxscale.core.units import format_number
from jaxscale.readers.logs.log import RATE_TOLERANCE, Fact, LoggedSweep, Pace, Run, Series
from jaxscale.readers.logs.steady import Steady, steady
from jaxscale.readers.measures import SECONDS

_COARSE = 0.015  # a rounding error that is worth avoiding
_ROUGH = 0.1  # one that only serves to show a gross error
_USELESS = 0.35


class Rate(NamedTuple):
    """A pace, as the whole job's rate: in steps a second wherever the batch is known."""

    pace: Pace
    steady: Steady
    value: float
    unit: str

    def text(self) -> str:
        """The figure as its reader would say it, and where it came from."""
        measure = self.pace.measure
        if measure.column == "step_time":
            return f"{format_number(1 / self.value)} s a step by {self.pace.name}"
        each = f" for each {measure.per}" if measure.per else ""
        figure = format_number(measure.apply(self.steady.value))
        step = f" ({format_number(1 / self.value)} s a step)" if self.unit == "steps/s" else ""
        return f"{figure} {measure.unit or 'a second'}{each}{step} by {self.pace.name}"


def amount_of_a_step(known: Mapping[str, Fact], unit: str | None) -> Fact:
    """The samples or tokens in one step of the whole job."""
    if unit == "tokens/s":
        return known["tokens_per_step"] or known["global_batch"] * known["sequence_length"]
    return known["global_batch"] if unit == "samples/s" else Fact()


def _rate(pace: Pace, figure: Steady, known: Mapping[str, Fact]) -> Rate:
    measure = pace.measure
    value, unit = measure.apply(figure.value), measure.unit or "a second"
    if measure.column == "step_time":
        return Rate(pace, figure, 1 / value, "steps/s")
    if measure.per:
        value *= known[f"{measure.per}s"].value
    seen = known["samples_per_step"] if unit == "samples/s" else Fact()
    if (amount := seen or amount_of_a_step(known, unit)).value > 0:
        return Rate(pace, figure, value / amount.value, "steps/s")
    return Rate(pace, figure, value, unit)


def _differ(one: float, other: float, ratio: float, error: float) -> bool:
    return abs(math.log(one / other)) > math.log(ratio) + error


def _apart(one: Rate, other: Rate, ratio: float) -> bool:
    error = one.pace.error + other.pace.error
    return _differ(one.value, other.value, ratio, error if other.pace.error < _ROUGH else 3 * error)


def _is_comparable(other: Rate, stated: Rate, micro_steps: float) -> bool:
    """Whether two rates count the same. Some counters count micro-batches, not optimiser steps."""
    if other.unit == stated.unit and other.pace.is_counted and micro_steps > 1:
        return _differ(other.value / micro_steps, stated.value, RATE_TOLERANCE, other.pace.error)
    return other.unit == stated.unit


def _others(run: Run, known: Mapping[str, Fact], own: Steady | None) -> list[Rate]:
    """The other measures. Where the pace changed, only over the lines that gave `own`."""
    paces = list(run.others)
    if run.measure.column != "step_time":
        timer = known["step_time"]
        paces.append(Pace("its step time", Series.single(timer), SECONDS, 0.0005 / timer.value))
    if own and own.change:
        first, last = own.first_line, own.last_line
        inside = ((p, (p.series.lines >= first) & (p.series.lines <= last)) for p in paces)
        paces = [p._replace(series=p.series.where(at)) for p, at in inside if p.series.size > 1]
    rates = [
        _rate(pace, figure, known)
        for pace in paces
        if pace.series.size
        and pace.error < _USELESS
        and (figure := steady(Run(pace.series, pace.measure, warm_up=0, timers=run.timers)))
    ]
    return [rate for rate in rates if 0 < rate.value < math.inf]


class Checked(NamedTuple):
    """The stated rate, the rate that replaces it if any does, and what deserves a warning.

    Attributes:
        changed: a rate that shows a change of pace.
        unseen: the share of the time stamps' step that the stated rate leaves out.
    """

    stated: Rate | None
    better: Rate | None
    warnings: list[str]
    changed: Rate | None = None
    unseen: float = 0.0


def cross_check(run: Run, figure: Steady | None, known: Mapping[str, Fact]) -> Checked:
    """Check a run's own steady `figure`."""
    others = _others(run, known, figure)
    if figure is None:
        fallbacks = (o for o in others if o.pace.overrules <= RATE_TOLERANCE)
        return Checked(None, next((o for o in fallbacks if o.pace.error < _ROUGH), None), [])
    stated = _rate(Pace(run.pace_name, run.pace, run.measure, run.error), figure, known)
    if not 0 < stated.value < math.inf:
        return Checked(stated, None, [])
    others = [o for o in others if _is_comparable(o, stated, known["accumulation"].value)]
    # A summary of the whole run hides a change of pace, which its clock shows.
    changed = next((o for o in others if o.steady.change and run.pace.size == 1), None)
    for other in others:
        if run.error > max(_COARSE, 2 * other.pace.error):
            why = f"is rounded by up to {run.error:.0%}"
        elif _apart(stated, other, other.pace.overrules):
            why = "does not measure steady training"
        elif other is changed and _apart(stated, other, RATE_TOLERANCE):
            why = "is a mean over a change of pace"
        else:
            continue
        return Checked(stated, other, [f"took {other.text()}. The {stated.text()} {why}."])
    apart = [other for other in others if _apart(stated, other, RATE_TOLERANCE)]
    if not apart:
        return Checked(stated, None, [], changed)
    warning = (
        f"took {stated.text()}, but it is {' and '.join(map(Rate.text, apart))}. Check "
        "which of them is the pace of steady training, and give that with --run if it is another."
    )
    stamps = (1 - other.value / stated.value for other in apart if other.pace.is_counted)
    return Checked(stated, None, [warning], unseen=max([0.0, *stamps]))


def check_sweep(sweep: LoggedSweep) -> tuple[list[tuple[float, float, float, int]], list[str]]:
    """A sweep's rows, timed by their bandwidths if the printed times contradict those."""
    if not sweep.bandwidths:
        return sweep.rows, []
    best = int(np.argmax(sweep.bandwidths))
    size, time = sweep.rows[best][:2]
    speed, rounding = sweep.bandwidths[best], sweep.bandwidth_rounding
    if speed * _ROUGH < rounding or not _differ(
        time, size / speed, RATE_TOLERANCE, rounding / speed + 1e-6 / time
    ):
        return sweep.rows, []
    rows = [
        (row[0], row[0] / speed, *row[2:])
        for row, speed in zip(sweep.rows, sweep.bandwidths, strict=True)
        if speed * _ROUGH >= rounding
    ]
    return rows, [
        f"took each time from size / algbw, which is {format_number(size / speed * 1e6)} us at "
        f"{size:,.0f} bytes. The printed {format_number(time * 1e6)} us is not the all-reduce's; "
        "with -C 1 it is the time that the CPU takes to launch it."
    ]
