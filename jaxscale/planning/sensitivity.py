"""What an upgrade is worth, and the link that a target efficiency needs."""

import math
from typing import NamedTuple

import numpy as np

from jaxscale.core import units
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Estimate
from jaxscale.core.scale import Scale
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.rows import Rows, first

# 10% more of what helps, and 10% less of what hurts.
UPGRADES = Scale(*[1.1] * len(Scale._fields))._replace(latency=0.9, gradient_bytes=0.9)
_NUDGE = 1e-4  # of a factor's log, for its elasticity
_RATINGS = ("inter_node_bandwidth", "intra_node_bandwidth", "compute_speed", "memory_bandwidth")
# The multiples of a link's time that are tried, from a nearly endless link on.
_SLOWER = np.geomspace(1e-4, 1e4, 41)


class Upgrade(NamedTuple):
    """What multiplying `factor` by `scale` does. Prices stay, so time and cost change alike.

    Attributes:
        elasticity: d log time / d log factor, averaged over the draws.
        change: as a share of the time. `time` and `cost` are the changes themselves.
    """

    factor: str
    scale: float
    elasticity: float
    change: Estimate
    time: float
    cost: float


class BandwidthNeeded(NamedTuple):
    """The link at which a layout, now at `efficiency`, would reach `target_efficiency`.

    Attributes:
        link: `inter_node`, or on one node `intra_node`.
        best_efficiency: with an endless link.
        scale: the multiple of the link's speed that it takes.
        bandwidth: the effective bandwidth that the layout would then have.
    """

    link: str
    target_efficiency: float
    efficiency: float
    best_efficiency: float
    scale: Estimate
    bandwidth: Estimate


def upgrades(posterior: Posterior, row: Rows, time: float, cost: float) -> tuple[Upgrade, ...]:
    """What 10% better does to one row's run of this `time` and `cost`. The best is first."""
    without_shape = (name for name in Scale._fields if name != "memory_bandwidth")

    def log_times(name: str, multiple: float) -> np.ndarray:
        return np.log(posterior.time_draws(row.scaled(Scale(**{name: multiple})))[0])

    found, now = [], np.log(posterior.time_draws(row)[0])
    for name in _RATINGS if posterior.known.shape else without_shape:
        scale = getattr(UPGRADES, name)
        up, down = (log_times(name, math.exp(step)).mean() for step in (_NUDGE, -_NUDGE))
        slope, changes = float(up - down) / (2 * _NUDGE), log_times(name, scale) - now
        change = math.expm1(changes.mean())
        low, high = np.quantile(np.expm1(changes), [0.05, 0.95]).tolist()
        # Where a part matters in only a few draws, their mean can lie outside the interval.
        share = Estimate(change, min(change, low), max(change, high), "assumed")
        found.append(Upgrade(name, scale, slope, share, time * change, cost * change))
    return tuple(sorted(found, key=lambda upgrade: upgrade.time))


def parse_target(value: str | float) -> float:
    """A target efficiency."""
    target = units.parse_share(value, "--target-efficiency")
    if target == 0:
        raise InputError("--target-efficiency: 0 needs no link. Write a share such as 0.9.")
    return target


def _needed(values: np.ndarray, reached: np.ndarray) -> Estimate:
    """Quantiles of what each draw needs, where one that never reaches the target has no bound."""
    low, value, high = np.quantile(
        np.where(reached, values, np.inf), [0.05, 0.5, 0.95], method="nearest"
    ).tolist()
    if math.isinf(value):
        return UNKNOWN
    return Estimate(value, low, high if math.isfinite(high) else None, "assumed")


def bandwidth_needed(
    posterior: Posterior, row: Rows, efficiency: float, target: float
) -> BandwidthNeeded:
    """The link at which one row, now at `efficiency`, would reach `target`."""
    layout, known = first(row.layout), posterior.known
    crosses = layout.nodes > 1 and layout.devices > row.cluster.fast_domain[0]
    link = "inter_node" if crosses else "intra_node"
    tried = [row.scaled(Scale(**{f"{link}_bandwidth": 1 / slower})) for slower in _SLOWER]
    times = np.vstack([posterior.time_draws(one) for one in tried])
    now = np.median(posterior.time_draws(row))
    longest = now * efficiency / target
    # A step is nearly linear in its link's time.
    slower = np.array([np.interp(longest, one, _SLOWER) for one in np.maximum.accumulate(times).T])
    reached, bandwidth = (times[0] <= longest) & (layout.devices > layout.weight_ranks), UNKNOWN
    if known.size and known.time and reached.any():
        ring = 2 - 2 * layout.weight_ranks / layout.devices
        moved = ring * row.model.params[0] * layout.gradient_width / layout.weight_ranks
        each = np.vstack([posterior.steps(one).allreduce for one in tried])
        each = np.broadcast_to(each, times.shape).T
        seconds = [np.interp(at, _SLOWER, one) for at, one in zip(slower, each, strict=True)]
        bandwidth = _needed(moved / np.array(seconds), reached)
    best = efficiency * now / np.median(times[0])
    return BandwidthNeeded(link, target, efficiency, best, _needed(1 / slower, reached), bandwidth)
