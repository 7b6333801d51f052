"""Sentences about the differences between two fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxscale.core.units import format_bytes, plural

if TYPE_CHECKING:
    from jaxscale.analysis.comparison import Difference

_NAMES = {
    "serial_fraction": "serial fraction",
    "intra_node_bandwidth": "bandwidth inside a node",
    "inter_node_bandwidth": "bandwidth between nodes",
    "bus_bandwidth": "bus bandwidth",
    "latency": "latency",
}


def name(row: "Difference") -> str:
    """What was compared, and where."""
    if row.devices is None:
        return _NAMES[row.quantity]
    devices = plural(row.devices, "device")
    if row.nodes is None:
        batch = f", batch {row.global_batch:,.0f}" if row.global_batch else ""
        return f"{row.unit} on {devices}{batch}"
    size = f" at {format_bytes(row.size_bytes)}" if row.size_bytes else ""
    return f"{_NAMES[row.quantity]}{size}, {devices}, {plural(row.nodes, 'node')}"


def largest_change(rows: Sequence["Difference"]) -> str:
    """The largest of some changes, and how many others there are."""
    top = max(rows, key=lambda row: (row.quantity != "latency", abs(row.change.value or 0)))
    others = f", and {plural(len(rows) - 1, 'other figure')}" if len(rows) > 1 else ""
    return f"{name(top)} ({top.change.value:+.1%}){others}"


def verdict(guarding: Sequence["Difference"], tolerance: float) -> str:
    """The answer, from the differences that could be a regression."""
    changed = [
        f"{kind} in {largest_change(rows)}"
        for kind in ("worse", "better")
        if (rows := [row for row in guarding if row.verdict == kind])
    ]
    if changed:
        return f"B is {'; '.join(changed)}."
    speeds = [row for row in guarding if row.quantity != "latency"]
    loss = max((-(row.change.low or 0) for row in speeds), default=0)
    hidden = f" A loss of up to {loss:.0%} cannot be ruled out." if loss > tolerance else ""
    return f"No difference in speed exceeds the uncertainty and the tolerance.{hidden}"
