"""The steady pace of a run, among its warm-up, stalls and drift."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale.readers.logs.log import Run, Series

STALL_FACTOR = 1.5
DRIFT = 0.1
_WARM = 1.15
_NEIGHBOURS = 21
_PARTS = 5
_LEAST_IN_A_PART = 3
_STRETCHES = 100


class Steady(NamedTuple):
    """The steady figure, in the log's own unit, and how it varied."""

    value: float
    first_line: int
    last_line: int
    figures: int
    spread: float = np.nan
    stall_share: float = np.nan
    drift: tuple[float, float] | None = None  # the figure in two parts of the run, in order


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
    """The time of each step's neighbours, so that a slow phase is drift and not a stall."""
    if len(times) <= _NEIGHBOURS // 2 + 1:
        return np.full(len(times), np.median(times) if len(times) > 2 else times.min())
    return pd.Series(times).rolling(_NEIGHBOURS, center=True, min_periods=1).median().to_numpy()


def _drift(values: np.ndarray) -> tuple[float, float] | None:
    parts = min(_PARTS, len(values) // _LEAST_IN_A_PART)
    if parts < 2:
        return None
    medians = np.array([np.median(part) for part in np.array_split(values, parts)])
    noise = np.median(np.abs(np.diff(np.log(values)))) / np.sqrt(len(values) / parts)
    if np.log(medians.max() / medians.min()) < max(np.log1p(DRIFT), 5 * noise):
        return None
    earlier, later = sorted((medians.argmin(), medians.argmax()))
    return float(medians[earlier]), float(medians[later])


def steady(run: Run) -> Steady | None:
    """The median after warm-up, less stalls. None if the run has no usable figure."""
    pace = _once_a_step(run.pace.positive())
    pace = pace.where(slice(min(run.warm_up, pace.size - 1), None))
    pace = pace.where(~(pace.steps < run.first_step))
    if not pace.size:
        return None
    gaps = np.diff(pace.steps)
    interval = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    if run.thinned:
        pace = _evenly(pace)
    times = pace.values if run.measure.is_time else 1 / pace.values
    first = _warm_up(times)
    pace, times = pace.where(slice(first, None)), times[first:]
    usual = _usual(times)
    stalled = times > STALL_FACTOR * usual
    kept = ~stalled & (times > usual / STALL_FACTOR)
    kept = kept if kept.any() else ~stalled
    lines = pace.lines[kept]
    result = Steady(float(np.median(pace.values[kept])), int(lines[0]), int(lines[-1]), len(lines))
    if pace.size < 3:
        return result
    # A stall that follows a fixed number of steps falls on a logged step, however few are logged.
    lost = float((times - usual)[stalled].sum())
    useful = float(np.where(stalled, usual, times).sum()) * (interval if run.sampled else 1)
    return result._replace(
        spread=float(times[kept].std() / times[kept].mean()),
        stall_share=lost / (lost + useful),
        drift=_drift(pace.values[kept]),
    )
