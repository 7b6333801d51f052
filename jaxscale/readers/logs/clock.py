"""Seconds a step from a running clock: time stamps, a bar's elapsed time, a running total."""

import re

import numpy as np

from jaxscale.readers.logs.log import Fact, Log, Pace, Run, Series
from jaxscale.readers.logs.steady import STALL_FACTOR, steady
from jaxscale.readers.measures import SECONDS

DURATION = r"(?:\d{1,4} days?, )?\d{1,5}+(?::\d\d){1,2}+(?:\.\d{1,6}+)?"
_TICKS = 100  # in the shortest stretch that is timed, so that a tick is 1% of it
_WINDOWS, _WINDOW = 8, 40  # the runs of lines whose time stamps are read
_STAMP = re.compile(r"\d[-/]?\d\d[ T](\d\d:\d\d:\d\d)(?:[.,](\d{3}))?", re.ASCII)
# Parts of the words that announce an evaluation or a checkpoint.
PAUSES = ("eval", "Eval", "alidati", "aving ", "heckpoint")
_DAY = 86400


def to_seconds(duration: str) -> float:
    """The seconds in text that matches `DURATION`.

    >>> to_seconds("05:08"), to_seconds("1 day, 0:00:01.5")
    (308.0, 86401.5)
    """
    days, _, clock = duration.rpartition(", ")
    parts = enumerate(reversed(clock.split(":")))
    return sum(float(part) * 60**place for place, part in parts) + _DAY * int(days[:-4] or 0)


def steady_time(seconds: Series, warm_up: int = 1) -> Fact:
    """The steady step time, to state beside a rate: where the pace changes, of the same phase."""
    found = steady(Run(seconds, SECONDS, warm_up=warm_up))
    return Fact(found.value, found.first_line or None) if found else Fact()


def _pooled(seconds: Series, steps: np.ndarray, least: float) -> tuple[Series, float]:
    """Seconds a step over stretches of about `least` seconds or more, and a typical length."""
    ends = np.cumsum(seconds.values) // least
    firsts = np.flatnonzero(np.diff(np.concatenate([[-1, 0], ends[:-1]])))
    if len(firsts) > 1 and seconds.values[firsts[-1] :].sum() < least / 2:
        firsts = firsts[:-1]
    spans = np.add.reduceat(seconds.values, firsts)
    pooled = seconds.where(firsts)._replace(values=spans / np.add.reduceat(steps, firsts))
    return pooled, float(np.median(spans))


def by_clock(name: str, clock: Series, tick: float, log: Log | None = None) -> Pace:
    """The pace of a clock that was read at some steps, to the nearest `tick` seconds.

    A stretch is left out if it is far off the usual pace, as the jump of a resumed run is, or
    if `log` speaks of an evaluation or a checkpoint during it.
    """
    nothing = Pace(name, Series.of([]), SECONDS)
    clock = clock.where(clock.is_new_step)
    seconds, steps = clock.where(slice(1, None)), np.diff(clock.steps)
    seconds = seconds._replace(values=np.diff(clock.values))
    starts = 1 + np.count_nonzero(seconds.values < -tick)  # each loses up to a tick
    keep = (steps > 0) & (seconds.values >= 0)
    if log is not None and keep.any():
        keep &= ~log.follows(PAUSES, clock.lines)[1:]
    seconds, steps = seconds.where(keep), steps[keep]
    if not seconds.values.any():
        return nothing
    usual = np.median(_pooled(seconds, steps, _TICKS * tick)[0].values) * steps
    slack = 2 * tick
    least, most = usual / 4 - slack, 2 * STALL_FACTOR * usual + slack
    keep = (seconds.values > least) & (seconds.values < most)
    # Stamps that a collector adds to buffered output come in bursts, and time nothing.
    if seconds.values[keep].sum() <= seconds.values.sum() / 10:
        return nothing
    pace, span = _pooled(seconds.where(keep), steps[keep], _TICKS * tick)
    error = tick * max(1 / max(span, tick), starts / seconds.values[keep].sum())
    return Pace(name, pace, SECONDS, error)


def by_elapsed(name: str, clock: Series) -> tuple[Pace, list[str]]:
    """The pace of a clock in whole seconds, and a warning if it ran too briefly for that."""
    # An evaluation's line repeats the step at a later time: the next stretch counts from there.
    pauses = np.where(clock.is_new_step, 0, np.diff(clock.values, prepend=0))
    pace = by_clock(name, clock._replace(values=clock.values - np.cumsum(pauses)), 1.0)
    warning = (
        f"its clock counts whole seconds, so the step time is within {pace.error:.0%}. "
        "A longer log is safer."
    )
    return pace, [warning] if pace.error > 0.03 else []


def by_mean_rate(name: str, rates: Series) -> Pace:
    """The pace behind the count of steps over the time since the start, given to six places."""
    rates = rates.positive()
    clock = rates._replace(values=rates.steps / rates.values)
    return by_clock(name, clock, float(np.nanmax(5e-7 * clock.values / rates.values, initial=0.01)))


def time_stamps(log: Log, figures: Series) -> Series:
    """The time of day, in seconds, on each line of `figures` that has a stamp."""
    rows, starts = [], log.offset(figures.lines)
    for step, line, start in zip(figures.steps, figures.lines, starts, strict=True):
        if stamp := _STAMP.search(log.text[start : start + 200].partition("\n")[0]):
            rows.append((to_seconds(stamp[1]) + float(stamp[2] or 0) / 1e3, step, line))
    return Series.of(rows)


def by_time_stamps(log: Log, figures: Series) -> Pace:
    """The pace by the time stamps on the lines of `figures`, from the second of them on."""
    is_new = figures.is_new_step & (np.diff(figures.lines, prepend=0) > 0)
    figures = figures.where(is_new & ~np.isnan(figures.steps)).where(slice(1, None))
    period = max(figures.size // _WINDOWS, _WINDOW)
    figures = figures.where(np.arange(figures.size) % period < _WINDOW)
    stamps = time_stamps(log, figures)
    # Some writers print a fraction of a second that never changes.
    tick = 0.002 if len(set(np.round(stamps.values % 1, 3))) > 1 else 1.0
    clock = stamps._replace(values=np.unwrap(stamps.values, period=_DAY))
    return by_clock("the time stamps", clock, tick, log)
