"""The two shapes in which jaxscale states what it knows: a figure, and a finding."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from jaxscale.core.units import format_number

Status = Literal["measured", "lower_bound", "upper_bound", "assumed", "unknown"]


class Estimate(NamedTuple):
    """A figure with its 90% interval.

    A bound's `value` is the bound. A side with no bound, and the value of an unknown, are None.
    """

    value: float | None
    low: float | None
    high: float | None
    status: Status


UNKNOWN = Estimate(None, None, None, "unknown")


def at_least(bound: float) -> Estimate:
    """A figure known only to be `bound` or more."""
    return Estimate(float(bound), float(bound), None, "lower_bound")


def at_most(bound: float) -> Estimate:
    """A figure known only to be `bound` or less."""
    return Estimate(float(bound), None, float(bound), "upper_bound")


def describe(estimate: Mapping[str, Any], show: Callable[[float], str] = format_number) -> str:
    """An Estimate, as it stands in a JSON document, in words."""
    value, low, high, status = (estimate[key] for key in ("value", "low", "high", "status"))
    if value is None:
        return "unknown"
    if status in ("lower_bound", "upper_bound"):
        return f"{'at least' if status == 'lower_bound' else 'at most'} {show(value)}"
    notes = ["assumed"] if status == "assumed" else []
    if low is not None and high is None:
        notes.append(f"{show(low)} or more")
    elif low is not None and show(low) != show(high):
        notes.append(f"{show(low)} to {show(high)}")
    return show(value) + (f" ({'; '.join(notes)})" if notes else "")


class Bandwidth(NamedTuple):
    """Bus bandwidth in bytes a second, in one direction."""

    intra_node: Estimate
    inter_node: Estimate


class Finding(NamedTuple):
    """Something the data show. The message gives the evidence, then the next thing to try."""

    code: str
    message: str


def summarise(draws: Any, status: Status, level: float = 0.9) -> Estimate:
    """The median and the central interval of `draws`."""
    import numpy as np

    value, low, high = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2]).tolist()
    return Estimate(value, low, high, status)
