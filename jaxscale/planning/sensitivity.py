"""What an upgrade is worth, from the gradient of the step time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale import laws
from jaxscale.core import units
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.compilation import compiled
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Estimate
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.planning.objective import Scale, scaled

# 10% more of what helps, and 10% less of what hurts.
UPGRADES = Scale(*[1.1] * len(Scale._fields))._replace(latency=0.9, gradient_bytes=0.9)
_WIDEST = math.log(1e4)  # of the multiples of a bandwidth that are searched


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


@compiled
def _scaled_step(
    log_scale: jax.Array, draws: Coefficients, model: Model, layout: Layout, cluster: Cluster
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """Each draw's gradient of log step time in its own column of `log_scale`, and its times."""

    def total(log_scale: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        coefficients, spread, rated = scaled(Scale(*jnp.exp(log_scale)), draws, layout, cluster)
        step = laws.step(coefficients, model, spread, rated)
        return jnp.log(step.total).sum(), (step.total, step.allreduce)

    return jax.grad(total, has_aux=True)(log_scale)


def _at(training: TrainingFit, layout: Layout, **log_scale: np.ndarray) -> tuple:
    rows = np.array([log_scale.get(name, np.zeros(DRAWS)) for name in Scale._fields])
    run = jax.tree.map(float, (training.model, layout, training.cluster))
    return _scaled_step(rows, training.draws, *run)


def elasticities(training: TrainingFit, layout: Layout) -> dict[str, np.ndarray]:
    """For each factor that bears on a job of unknown shape, each draw's elasticity."""
    found = dict(zip(Scale._fields, _at(training, layout)[0], strict=True))
    del found["memory_bandwidth"]
    return found


def upgrades(slopes: Mapping[str, np.ndarray], time: float, cost: float) -> tuple[Upgrade, ...]:
    """What 10% better does to a run of this `time` and `cost`, by its elasticities. Best first."""
    found = []
    for name, draws in slopes.items():
        scale, slope = getattr(UPGRADES, name), float(draws.mean())
        change = scale**slope - 1
        low, high = np.quantile(scale**draws - 1, [0.05, 0.95]).tolist()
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
    training: TrainingFit, layout: Layout, efficiency: float, target: float
) -> BandwidthNeeded:
    """The link at which one layout, now at `efficiency`, would reach `target`."""
    job, link = training.job, "inter_node" if layout.nodes > 1 else "intra_node"

    def times(log_multiple: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the step and of the all-reduce."""
        return _at(training, layout, **{f"{link}_bandwidth": log_multiple})[1]

    now = np.median(times(np.zeros(DRAWS))[0])
    longest = now * efficiency / target
    low, high = np.full(DRAWS, -_WIDEST), np.full(DRAWS, _WIDEST)
    quickest = times(high)[0]
    for _ in range(24):  # bisection, for every draw at once
        middle = (low + high) / 2
        enough = times(middle)[0] <= longest
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    reached = (quickest <= longest) & (layout.devices > layout.weight_ranks)
    bandwidth = UNKNOWN
    if job.gradient_bytes is not None and job.time_known and reached.any():
        ring = 2 - 2 * layout.weight_ranks / layout.devices
        moved = ring * job.gradient_bytes / layout.weight_ranks
        bandwidth = _needed(moved / times(high)[1], reached)
    best = efficiency * now / np.median(quickest)
    return BandwidthNeeded(
        link, target, efficiency, best, _needed(np.exp(high), reached), bandwidth
    )
