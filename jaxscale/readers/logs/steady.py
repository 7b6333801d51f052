"""The steady pace of a run, among its warm-up, its stalls and any change of pace."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale.readers.change_points import find_shift
from jaxscale.readers.logs.log import Fact, Facts, Run, Series

STALL_FACTOR = 1.5
_WARM = 1.15
_NEIGHBOURS = 21
_STRETCHES = 100
_LEAST_BURSTS = 3


class Steady(NamedTuple):
    """The steady figure, in the log's own unit, and how it varied.

    Attributes:
        timers: the seconds of a step that each of the run's timers took, over the same steps.
        bursts: the seconds that a loader's or a link's bursts add to the median step.
    """

    value: float
    first_line: int
    last_line: int
    figures: int
    timers: Facts
    bursts: float = 0.0
    spread: float = np.nan
    stall_share: float = np.nan
    change: "Change | None" = None


class Change(NamedTuple):
    """A change of pace: the step and the line at which it starts, and both paces."""

    kind: str
    step: float
    line: int
    before: Steady
    after: Steady


def _once_a_step(pace: Series) -> Series:
    """One figure for a step that every rank logged."""
    new = pace.is_new_step
    if new.all():
        return pace
    values = pd.Series(pace.values).groupby(np.cumsum(new)).median().to_numpy()
    return Series(values, pace.steps[new], pace.lines[new])


def _evenly(pace: Series) -> Series:
    """Figures evenly spread through a file whose ends were read more densely than its middle."""
    stretch = (pace.lines - pace.lines[0]) * _STRETCHES // (pace.lines[-1] - pace.lines[0] + 1)
    position = np.arange(pace.size) - np.searchsorted(stretch, stretch)
    return pace.where(position < np.median(np.unique(stretch, return_counts=True)[1]))


def _warm_up(times: np.ndarray) -> int:
    """How many first steps are still slow, if they are few enough to be warm-up."""
    slow = int((times <= _WARM * np.median(times)).argmax())
    return slow if slow <= len(times) / 4 else 0


def _usual(times: np.ndarray) -> np.ndarray:
    """The time of each step's neighbours, so that a slow phase is not a stall."""
    if len(times) <= _NEIGHBOURS // 2 + 1:
        return np.full(len(times), np.median(times) if len(times) > 2 else times.min())
    return pd.Series(times).rolling(_NEIGHBOURS, center=True, min_periods=1).median().to_numpy()


def _beside(pace: Series, timer: Series) -> Series:
    """A timer's figure at each of the pace's: that of the same step, or else the next below it."""
    by_line = pace.lines[-1] > pace.lines[0] and timer.lines[-1] > timer.lines[0]
    ours, theirs = (pace.lines, timer.lines) if by_line else (pace.steps, timer.steps)
    below = np.minimum(np.searchsorted(theirs, ours), timer.size - 1)
    return timer.where(np.where(timer.steps[below - 1] == pace.steps, below - 1, below))


def _at_one_pace(run: Run, pace: Series, timers: dict[str, Series]) -> Steady:
    """The median of figures at one pace, less stalls. `timers` has a figure beside each."""
    times = pace.values if run.measure.is_time else 1 / pace.values
    usual = _usual(times)
    stalled = times > STALL_FACTOR * usual
    kept = ~stalled & (times > usual / STALL_FACTOR)
    kept = kept if kept.any() else ~stalled
    value, lines = float(np.median(pace.values[kept])), pace.lines[kept]
    parts = {
        name: Fact(float(np.median(timer.values[kept])), int(timer.lines[kept][0]) or None)
        for name, timer in timers.items()
    }
    # A loader or a link that cannot keep up often fails in bursts. Those are part of the pace.
    seconds, added = _seconds_a_step(run, value), 0.0
    excess = (times / usual - 1) * seconds
    for name in (name for name in ("data_time", "sync_time") if name in timers):
        bursts = stalled & (timers[name].values - parts[name].value > excess / 2)
        if bursts.sum() >= _LEAST_BURSTS:
            added += float(excess[bursts].sum() / pace.size)
            stalled &= ~bursts
            for key, fact in parts.items():
                more = float((timers[key].values[bursts] - fact.value).sum()) / pace.size
                parts[key] = fact.means(max(fact.value + more, 0))
    if added:
        value *= (1 + added / seconds) ** (1 if run.measure.is_time else -1)
    result = Steady(value, int(lines[0]), int(lines[-1]), len(lines), parts, added)
    if pace.size < 3:
        return result
    # A stall that follows a fixed number of steps falls on a logged step, however few are logged.
    gaps = np.diff(pace.steps)
    interval = float(np.median(gaps[gaps > 0])) if run.sampled and (gaps > 0).any() else 1.0
    lost = float((times - usual)[stalled].sum())
    useful = float(np.where(stalled, usual, times).sum()) * interval
    spread = float(times[kept].std() / times[kept].mean())
    return result._replace(spread=spread, stall_share=lost / (lost + useful))


def _seconds_a_step(run: Run, value: float) -> float:
    if run.measure.column == "step_time":
        return run.measure.apply(value)
    return run.facts.get("step_time", Fact()).value


def steady(run: Run) -> Steady | None:
    """A run's pace after warm-up. None if it has no usable figure."""
    pace = _once_a_step(run.pace.positive())
    pace = pace.where(slice(min(run.warm_up, pace.size - 1), None))
    pace = pace.where(~(pace.steps < run.first_step))
    if not pace.size:
        return None
    if run.thinned:
        pace = _evenly(pace)
    times = pace.values if run.measure.is_time else 1 / pace.values
    first = _warm_up(times)
    pace = pace.where(slice(first, None))
    timers = {name: _beside(pace, timer) for name, timer in run.timers.items() if timer.size}

    def over(phase: slice) -> Steady:
        parts = {name: timer.where(phase) for name, timer in timers.items()}
        return _at_one_pace(run, pace.where(phase), parts)

    if (shift := find_shift(times[first:])) is None:
        return over(slice(None))
    place = float(pace.steps[shift.start]), int(pace.lines[shift.start])
    change = Change(shift.kind, *place, over(shift.before), over(shift.after))
    return over(shift.taken)._replace(change=change)
