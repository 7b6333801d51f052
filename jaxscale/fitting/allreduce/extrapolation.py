"""All-reduce time on layouts that were not measured, from the curves of those that were.

A curve is rescaled to another layout as `stretch * time(size * traffic / stretch)`. On a
straight line it multiplies the latency by `stretch` and the transfer by `traffic`. On a real curve
it also moves the changes of algorithm to larger sizes, as happens when a message is cut into more
pieces.
"""

from collections.abc import Sequence

import numpy as np

from jaxscale.fitting.allreduce.curve import Curve, ring_factor

_TREE_COST = 0.25  # a tree takes this much longer than a ring over the same bytes
_ONE_CARD = 12.5e9  # bytes a second: a lone device is assumed to reach up to this much of a network


def layout_time(
    curves: Sequence[Curve], size: np.ndarray, devices: int, nodes: int, rings_only: bool
) -> np.ndarray:
    """Seconds on one layout. `rings_only` is for libraries with no tree, such as gloo."""
    single = [curve for curve in curves if curve.nodes == 1]
    spanning = [curve for curve in curves if curve.nodes > 1]
    if nodes == 1 and single:
        return _in_family(single, size, devices, devices, rings_only)
    if nodes == 1:  # no slower than the same devices on two nodes
        nearest = min(spanning, key=lambda curve: (-curve.per_node, curve.nodes))
        return _rescaled(nearest, size, devices)

    def family(per_node: float) -> list[Curve]:
        return [curve for curve in spanning if curve.per_node == per_node]

    def time(per_node: float, traffic: float = 1.0) -> np.ndarray:
        return _in_family(family(per_node), size * traffic, nodes, devices, rings_only)

    wanted, measured = devices / nodes, sorted({curve.per_node for curve in spanning})
    if wanted in measured:
        return time(wanted)
    if measured[0] < wanted < measured[-1]:
        index = int(np.searchsorted(measured, wanted))
        low, high = measured[index - 1 : index + 1]
        return _between(wanted, low, high, [time(low), time(high)])
    # With NVLink each device brings its own network card, so bandwidth follows their number.
    edge, *inner = measured if wanted < measured[0] else measured[::-1]
    rate = family(edge)[-1].marginal_bandwidth
    if inner:
        gain = np.log(rate / family(inner[0])[-1].marginal_bandwidth) / np.log(edge / inner[0])
        return time(edge, (edge / wanted) ** np.clip(gain, 0, 1))
    return time(edge, max(min(edge / wanted, rate / _ONE_CARD), 1))


def _members(curve: Curve) -> int:
    """What a family of layouts grows in: nodes, or devices inside one node."""
    return curve.nodes if curve.nodes > 1 else curve.devices


def _between(at: float, low: float, high: float, ends: Sequence[np.ndarray]) -> np.ndarray:
    """Times at `at`, on a straight line in logs between those at `low` and `high`."""
    weight = np.log(at / low) / np.log(high / low)
    return ends[0] ** (1 - weight) * ends[1] ** weight


def _rescaled(
    curve: Curve, size: np.ndarray, devices: int, stretch: float = 1.0, cost: float = 1.0
) -> np.ndarray:
    traffic = cost * ring_factor(devices) / ring_factor(curve.devices)
    return stretch * curve.time(size * traffic / stretch)


def _in_family(
    family: Sequence[Curve], size: np.ndarray, members: int, devices: int, rings_only: bool
) -> np.ndarray:
    """Seconds with `members` nodes (or devices, in one node), from a family in ascending order."""
    rings_only = rings_only or _is_ring(family)
    above = [curve for curve in family if _members(curve) >= members]
    below = [curve for curve in family if _members(curve) < members]
    if not above:
        return _extrapolated(family, size, members, devices, rings_only)
    upper = above[0]
    if not below or below[-1].nodes == 2:  # two nodes are a case apart
        ring = (members - 1) / (_members(upper) - 1)
        stretch = ring if rings_only else _depth_ratio(family, upper, members)
        return _rescaled(upper, size, devices, stretch)
    ends = _rescaled(below[-1], size, devices), _rescaled(upper, size, devices)
    return _between(members, _members(below[-1]), _members(upper), ends)


def _extrapolated(
    family: Sequence[Curve], size: np.ndarray, members: int, devices: int, rings_only: bool
) -> np.ndarray:
    """The quicker of a ring, whose steps grow with its members, and a tree, with their log."""
    last = family[-1]
    growth = members / _members(last)
    cost = _congestion(family, rings_only) ** (1 - 1 / growth)
    if last.nodes == 2 and not rings_only:
        # Two nodes may exchange the buffer once and be credited with a ring's traffic, or they may
        # have run a ring. The sweep does not say which: take the geometric middle.
        cost *= np.sqrt(ring_factor(last.devices))
    steps = (last.devices * growth - 1) / (last.devices - 1)
    ring = _rescaled(last, size, devices, steps, cost)
    if rings_only:
        return ring
    if last.nodes > 1:
        cost *= 1 + _TREE_COST * (1 - 1 / growth)
    tree = _rescaled(last, size, devices, _depth_ratio(family, last, members), cost)
    return np.minimum(ring, tree)


def _latencies(family: Sequence[Curve]) -> list[tuple[Curve, float]]:
    return [(c, c.latency.value or 0) for c in family if c.latency.status == "measured"]


def _is_ring(family: Sequence[Curve]) -> bool:
    """Whether three or more layouts have the same latency for each step of a ring."""
    hops = [latency / (curve.devices - 1) for curve, latency in _latencies(family)]
    return len(hops) >= 3 and max(hops) < 1.15 * min(hops)


def _depth_ratio(family: Sequence[Curve], base: Curve, members: int) -> float:
    """Latency with `members` over that of `base`: a straight line in log2 of the members.

    With nothing else to go by, each doubling adds half the latency of two members. The family's own
    slope takes over as its layouts span more doublings.
    """
    depth = np.log2(_members(base))
    slope = 1 / (1 + depth)
    known = _latencies(family)
    if len(known) > 1 and base.latency.status == "measured":
        distance = np.log2([_members(curve) for curve, _ in known]) - depth
        change = np.array([latency for _, latency in known]) / base.latency.value - 1
        slope = np.clip((distance @ change + slope) / (distance @ distance + 1), 0, 1 / depth * 1.5)
    return float(max(1 + slope * (np.log2(members) - depth), 0.25))


def _congestion(family: Sequence[Curve], rings_only: bool) -> float:
    """How much the last doubling slowed large messages, beyond what a ring explains.

    That loss is assumed to go on and to halve with each doubling, so that it repeats once in all.
    """
    usable = [curve for curve in family if curve.nodes > 2]
    if len(usable) < 2:
        return 1.0
    before, last = usable[-2:]
    size = np.array(min(before.sizes[-1], last.sizes[-1]))
    expected = _extrapolated([before], size, last.nodes, last.devices, rings_only)
    doublings = max(np.log2(last.nodes / before.nodes), 1)
    return float(np.clip((last.time(size) / expected) ** (1 / doublings), 1, 2))
