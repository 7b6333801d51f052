"""The change in one figure, the rule that judges it, and the verdict on several."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most, summarise
from jaxscale.core.units import format_bytes, plural

Verdict = Literal["better", "worse", "same", "unclear", "unknown"]
# Runs of one job differ by at least this. What is believed of that counts as this many repeats.
LEAST_NOISE, PRIOR_FREEDOM = 0.01, 2
_PAIRINGS = 16
_NAMES = {
    "step_time": "step time",
    "serial_fraction": "serial fraction",
    "intra_node_bandwidth": "bandwidth inside a node",
    "inter_node_bandwidth": "bandwidth between nodes",
    "bus_bandwidth": "bus bandwidth",
    "latency": "latency",
}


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
        """What was compared, and where."""
        if self.devices is None:
            return _NAMES[self.quantity]
        devices = plural(self.devices, "device")
        if self.nodes is None:
            batch = f", batch {self.global_batch:,.0f}" if self.global_batch else ""
            return f"{_NAMES.get(self.quantity, self.unit)} on {devices}{batch}"
        size = f" at {format_bytes(self.size_bytes)}" if self.size_bytes else ""
        return f"{_NAMES[self.quantity]}{size}, {devices}, {plural(self.nodes, 'node')}"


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


def change_in_draws(a: np.ndarray, b: np.ndarray) -> Estimate:
    """B over A, less one, from draws of their logs.

    Every fit draws with the same random numbers, so draws paired in order would err together and
    the difference would look certain. They are paired in shuffled orders.
    """
    random = np.random.RandomState(0)
    shuffled = [random.permutation(np.resize(b, len(a))) for _ in range(_PAIRINGS)]
    return summarise(np.expm1(shuffled - a), "measured")


def of_draws(
    quantity: str, unit: str, a: np.ndarray, b: np.ndarray, tolerance: float, /, **facts: Any
) -> Difference:
    """The judged difference of two paces, from draws of their logs."""
    change = change_in_draws(a, b)
    ours, theirs = (summarise(np.exp(logs), "measured") for logs in (a, b))
    verdict = judge(change, tolerance, quantity == "throughput")
    return Difference(quantity, unit, ours, theirs, change, verdict, **facts)


def largest_change(rows: Sequence[Difference]) -> str:
    """The largest of some changes, and how many others there are."""
    top = max(rows, key=lambda row: (row.quantity != "latency", abs(row.change.value or 0)))
    others = f", and {plural(len(rows) - 1, 'other figure')}" if len(rows) > 1 else ""
    return f"{top.name} ({top.change.value:+.1%}){others}"


def verdict(guarding: Sequence[Difference], tolerance: float) -> str:
    """The answer, from the differences that could be a regression."""
    changed = [
        f"{kind} in {largest_change(rows)}"
        for kind in ("worse", "better")
        if (rows := [row for row in guarding if row.verdict == kind])
    ]
    if changed:
        return f"B is {'; '.join(changed)}."
    speeds = [row for row in guarding if row.quantity != "latency"]
    losses = (
        1 - 1 / (1 + (row.change.high or 0))
        if row.quantity == "step_time"
        else -(row.change.low or 0)
        for row in speeds
    )
    loss = max(losses, default=0)
    hidden = f" A loss of up to {loss:.0%} cannot be ruled out." if loss > tolerance else ""
    return f"No difference in speed exceeds the uncertainty and the tolerance.{hidden}"
