"""Series that only grow: the clock, counters of steps, and running totals of tokens or samples."""

import re
from collections.abc import Mapping

import numpy as np

from jaxscale.readers.logs.clock import by_clock
from jaxscale.readers.logs.log import Fact, Pace, Series
from jaxscale.readers.measures import Measure, measure_of
from jaxscale.readers.tabular.headers import work_unit
from jaxscale.readers.tabular.sheet import squeezed

Tags = Mapping[str, Series]
WALL_CLOCK = "wall_clock"  # the tag for the time, in seconds, at which each step was logged
# Names of step counters, the likeliest to count optimiser steps first. W&B's own `_step`, which
# its charts call `Step`, counts calls to `wandb.log` unless the caller gives a number.
_COUNTERS = (
    r"(?i)(?:\w+/)?(?:(?:global|optim(?:i[sz]er)?|iteration|update)[ _]?steps?|num_updates)",
    r"(?:\w+/)?step|time/batch",
    r"(?i)(?:\w+/)?iter(?:ation)?(?:[ _]?num)?",
)


def counter_rank(name: str) -> int:
    """How likely a series is to count optimiser steps. Lower is likelier."""
    ranks = (rank for rank, spelt in enumerate(_COUNTERS) if re.fullmatch(spelt, name))
    return next(ranks, len(_COUNTERS))


def _rises(series: Series) -> bool:
    return series.size > 2 and (np.diff(series.values) > 0).mean() >= 0.9


def are_durations(times: Series) -> bool:
    """Whether figures that are named `time` each time something, and are not a clock's readings."""
    is_rising = times.size > 3 and (np.diff(times.values) > 0).mean() > 0.9
    return bool(times.size and not is_rising and np.median(times.values) < 1e4)


def by_optimiser_step(tags: Tags, own: str) -> tuple[Tags, bool]:
    """The series numbered by the best counter, and whether that may count calls to the logger.

    `own` names the counter that they are numbered by now.
    """
    better = [tag for tag in tags if counter_rank(tag) < counter_rank(own) and tags[tag].size > 2]
    counter = tags[min(better, key=counter_rank)] if better else None
    if counter is None or (np.diff(counter.steps) < 0).any():
        longest = max((series.steps for series in tags.values()), key=len, default=np.zeros(0))
        is_automatic = own in ("_step", "Step") and (np.diff(longest) == 1).any()
        return tags, bool(is_automatic)
    renumbered = {}
    for tag, series in tags.items():
        latest = np.searchsorted(counter.steps, series.steps, side="right") - 1
        steps = np.where(latest < 0, np.nan, counter.values[latest])
        renumbered[tag] = series._replace(steps=steps)
    return renumbered, False


def _grows_evenly(series: Series) -> bool:
    """Whether a series gains about as much at every step, as no rate does for long."""
    values = series.values
    is_count = series.size >= 8 and (values % 1 == 0).all()
    if series.size < 4 or not _rises(series) or not (is_count or values[-1] >= 1.5 * values[0]):
        return False
    low, high = np.percentile(np.diff(values) / np.fmax(np.diff(series.steps), 1), [20, 80])
    return bool(high < 1.5 * low)


def running_totals(tags: Tags) -> dict[str, str | None]:
    """The series that are running totals, by name or by shape, with the unit of each one's rate."""
    found = {}
    for tag, series in tags.items():
        named, measure = work_unit(tag.rpartition("/")[2]), measure_of(tag)
        if (named and _rises(series)) or (measure and _grows_evenly(series)):
            unit = named or (measure and measure.unit)
            is_training = not re.match("eval|val|test", squeezed(tag))
            found[tag] = unit if unit in ("tokens/s", "samples/s") and is_training else None
    return found


def beside(series: Series | None, other: Series) -> np.ndarray:
    """The figure of `series` that was logged with each of `other`'s, or else NaN."""

    def places(of: Series) -> list[tuple[float, int]]:
        return list(zip(np.nan_to_num(of.steps).tolist(), of.lines.tolist(), strict=True))

    found = dict(zip(places(series), series.values.tolist(), strict=True)) if series else {}
    return np.array([found.get(place, np.nan) for place in places(other)])


def gain_per_step(total: Series) -> Fact:
    """What a running total typically gains in a step."""
    steps = np.diff(total.steps)
    gains = np.diff(total.values)[steps > 0] / steps[steps > 0]
    return Fact(float(np.median(gains)), how="a running total") if len(gains) else Fact()


def _tick(clock: Series) -> float:
    return 1.0 if (clock.values % 1 == 0).all() else 0.001


def step_pace(clock: Series) -> Pace:
    """Seconds a step, by the times at which steps were logged."""
    return by_clock("the wall clock", clock.where(~np.isnan(clock.steps)), _tick(clock))


def total_pace(tag: str, total: Series, unit: str, clock: Series) -> Pace:
    """The rate at which a running total grows."""
    # Event files have no lines, so there the two series meet at their steps.
    keys = (clock.lines, total.lines) if clock.lines.any() else (clock.steps, total.steps)
    _, when, which = np.intersect1d(*keys, return_indices=True)
    timed = clock.where(when)._replace(steps=total.values[which])
    pace = by_clock(f"{tag} over the wall clock", timed, _tick(clock))
    return pace._replace(measure=Measure("throughput", unit, inverse=True))
