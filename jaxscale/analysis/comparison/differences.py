"""The change in one figure, and the rule that judges it."""

import math
from typing import Any, Literal, NamedTuple

from jaxscale.analysis.comparison import words
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most

Verdict = Literal["better", "worse", "same", "unclear", "unknown"]


class Difference(NamedTuple):
    """One figure in both fits.

    Attributes:
        quantity: what was compared, as a code.
        change: B over A, less one.
        verdict: what B is. "same" means within the tolerance, and "unclear" that the interval
            reaches both inside and beyond it.
        guards: whether "worse" here is a regression. Figures derived from others do not guard.
        extrapolated: whether this lies outside either fit's range of devices or of batches.
    """

    quantity: str
    unit: str
    a: Estimate
    b: Estimate
    change: Estimate
    verdict: Verdict
    guards: bool = True
    extrapolated: bool = False
    devices: int | None = None
    global_batch: float | None = None
    nodes: int | None = None
    size_bytes: float | None = None

    @property
    def name(self) -> str:
        """What was compared, in words."""
        return words.name(self)


def _ends(figure: Estimate, floor: float) -> tuple[float, float]:
    return (
        floor if figure.low is None else figure.low,
        math.inf if figure.high is None else figure.high,
    )


def change_between(a: Estimate, b: Estimate) -> Estimate:
    """B over A, less one, for independent figures known only by their intervals.

    The distances to the ends add in quadrature, in logs. A bound gives at most a bound.

    >>> change_between(at_least(10), Estimate(4, 3, 5, "measured"))
    Estimate(value=-0.5, low=None, high=-0.5, status='upper_bound')
    """
    if a.value is None or b.value is None:
        return UNKNOWN
    (a_low, a_high), (b_low, b_high) = _ends(a, 0), _ends(b, 0)
    if min(a_low, b_low) > 0 and max(a_high, b_high) < math.inf:
        down = math.hypot(math.log(b.value / b_low), math.log(a_high / a.value))
        up = math.hypot(math.log(b_high / b.value), math.log(a.value / a_low))
        ratio = b.value / a.value
        return Estimate(ratio - 1, ratio / math.exp(down) - 1, ratio * math.exp(up) - 1, "measured")
    if a_low > 0 and b_high < math.inf:
        return at_most(b_high / a_low - 1)
    if b_low > 0 and a_high < math.inf:
        return at_least(b_low / a_high - 1)
    return UNKNOWN


def judge(change: Estimate, tolerance: float, more_is_better: bool = True) -> Verdict:
    """A difference counts when its whole interval lies beyond the tolerance."""
    if change.value is None:
        return "unknown"
    low, high = _ends(change, -1)
    if low > tolerance or high < -tolerance:
        return "better" if (low > tolerance) == more_is_better else "worse"
    return "same" if -tolerance <= low and high <= tolerance else "unclear"


def between(
    quantity: str, unit: str, a: Estimate, b: Estimate, tolerance: float, /, **facts: Any
) -> Difference:
    """The judged difference of two Estimates. `facts` are its other fields."""
    change = change_between(a, b)
    verdict = judge(change, tolerance, quantity not in ("latency", "serial_fraction"))
    return Difference(quantity, unit, a, b, change, verdict, **facts)
