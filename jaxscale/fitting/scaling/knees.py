"""What is believed about a job's knee, before and beyond its runs.

The learned prior on a knee's size is wide, and the posterior has two peaks: the knee lies ahead of
the runs, or it has begun. One optimiser would find only one. So the prior is cut in two where the
knee would just show in the largest run, and each part is given to its own regimes.
"""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxscale.fitting.scaling.coordinates import DRIFT, NAMES, TAIL_VARIANCE, Scales
from jaxscale.fitting.scaling.job import Runs
from jaxscale.laws.knees import REFERENCE_DOMAINS, REFERENCE_RANKS

_VISIBLE = 0.15  # a knee has begun where its floor is this share of the largest run's step
# An early knee's floor in the largest run: its median share of the step, and the spread of its log.
_EARLY_FLOOR, _EARLY_SPREAD = 0.3, 1.0
_STORAGE_FLOOR = 0.7  # the same median, for shared storage that limits the largest run
# What a doubling beyond the runs costs for reasons that the law lacks: the median, in log time,
# and the spread of its log.
_UNSEEN_LOSS, _UNSEEN_SPREAD = 0.001, 2.4
_NORMAL = NormalDist()
_BOTH_KNEES = np.isin(NAMES, ["shard_knee", "fabric_knee"]) * 1.0


class Floor(NamedTuple):
    """The log of a knee's floor over a run's step time: `weights` @ coordinates + `offset`."""

    weights: np.ndarray
    offset: float


class PriorPart(NamedTuple):
    """A part of a normal prior: its probability, its mean and a square root of its covariance."""

    chance: float
    mean: np.ndarray
    factor: np.ndarray


def _beyond(edge: float) -> tuple[float, float, float]:
    """The probability, mean and variance of a standard normal value above `edge`."""
    edge = min(max(edge, -6), 6)
    chance = _NORMAL.cdf(-edge)
    mean = _NORMAL.pdf(edge) / chance
    return chance, mean, 1 - mean * (mean - edge)


def largest_floor(runs: Runs, scales: Scales) -> Floor:
    """The floor of the likelier knee in the largest run: the shard group's if all ranks are one."""
    last = runs.take(np.lexsort((-runs.step_time, runs.nodes, runs.devices))[-1])
    layout, ranks = last.layout, last.devices / last.layout.weight_ranks
    domains = min(layout.nodes, ranks)
    if layout.sharding and not 0 < layout.shard_size < layout.devices:
        knee, size = "shard_knee", ranks / REFERENCE_RANKS
    else:
        knee, size = "fabric_knee", domains / REFERENCE_DOMAINS
    weights = np.zeros(len(NAMES))
    weights[[NAMES.index(knee), NAMES.index("knee_slope")]] = 1, np.log(size)
    return Floor(weights, np.log(max(1 - 1 / domains, 1e-9) * scales.seconds / last.step_time))


def split_prior(
    mean: np.ndarray, factor: np.ndarray, floor: Floor, begun: bool, early: np.ndarray
) -> PriorPart:
    """The part of a prior in which the knee has `begun`, or else that in which it lies ahead.

    It is a normal with the moments of its side. `early` adds the chance of a knee at the runs' own
    size, however small that is, as where a network or a parameter server is overloaded.
    """
    centre, loading = floor.weights @ mean + floor.offset, floor.weights @ factor
    spread = np.sqrt(loading @ loading * TAIL_VARIANCE)
    edge = (np.log(_VISIBLE) - centre) / spread
    if begun:
        early_part = early, (np.log(_EARLY_FLOOR) - centre) / spread, (_EARLY_SPREAD / spread) ** 2
        chances, shifts, variances = np.transpose([_beyond(edge), early_part])
        chance = chances.sum()
        shift = chances @ shifts / chance
        variance = chances @ (variances + (shifts - shift) ** 2) / chance
    else:
        chance, distance, variance = _beyond(-edge)
        shift = -distance
    narrowing = (1 - np.sqrt(variance)) * np.outer(_BOTH_KNEES, loading)
    return PriorPart(chance, mean + _BOTH_KNEES * shift * spread, factor - narrowing)


def saturated_storage(runs: Runs, scales: Scales) -> float:
    """The `storage_time` coordinate at which shared storage begins to limit these runs."""
    sample_time = _STORAGE_FLOOR * np.min(runs.step_time / runs.layout.global_batch)
    on_a_node = scales.replicas_per_node * scales.batch * scales.accumulation
    return np.log(sample_time * on_a_node / scales.seconds)


@cache
def _unseen_draws(count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, its loss in a doubling, and the share of the last drift that it carries on."""
    shares, random = (np.arange(count) + 0.5) / count, np.random.RandomState(2)
    losses = _UNSEEN_LOSS * np.exp(_UNSEEN_SPREAD * np.vectorize(_NORMAL.inv_cdf)(shares))
    losses = np.minimum(losses, np.log(2))  # at worst, twice the devices gain nothing
    return random.permutation(losses), random.permutation(np.maximum(2 * shares - 1, 0))


def unseen_loss(count: int) -> np.ndarray:
    """For each draw, what a doubling beyond the runs costs in log time, that no law has."""
    return _unseen_draws(count)[0]


def with_unseen_drift(drift: np.ndarray, runs: Runs) -> np.ndarray:
    """Draws of the drift, with the risk beyond the largest run that no regime is spared.

    It only ever slows a job, mostly by little, so it lowers the low bound and hardly the median.
    """
    last = min(int(np.ceil(np.log2(runs.devices.max()))), DRIFT - 1)
    loss, carried = _unseen_draws(len(drift))
    rise = np.clip(drift[:, last], 0, np.log(2)) if last else 0
    return drift + np.outer(loss + carried * rise, np.arange(DRIFT) > last)
