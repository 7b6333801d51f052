"""What is believed about a job before its runs are seen.

The regimes share one law on the coordinates, which benchmarks/learn_priors.py learns from
published series.
"""

import json
from functools import cache, lru_cache
from importlib.resources import files
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxscale.fitting.scaling import knees
from jaxscale.fitting.scaling.coordinates import NAMES, SIGNED, SIZE, Scales
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.regimes import (
    KINDS,
    LEARNED,
    STORAGE,
    STORAGE_ODDS_FOR_TOKENS,
    USUAL,
)

_INTER = NAMES.index("inter_node_time")
_OFF = np.where(np.isin(NAMES, SIGNED), 0.0, -40.0)
# Training reaches this share of a link's rating: 0.28 to 0.93, nine times in ten. Published
# nccl-tests runs lie between 0.37 and 0.98, and training does a little worse than they do.
TYPICAL_LINK_SHARE = 0.7
_LINK_SHARE_SPREAD = 1.1  # of its logit

# How `features` vary among jobs, for when some are not known.
_USUAL_FEATURES = np.array([0.3, 0.0, -0.2])
_LANGUAGE_MODEL = np.array([2.5, 2.5, 1.5])
_FEATURE_COVARIANCE = np.array([[3.2, 2.0, 1.5], [2.0, 2.6, 1.8], [1.5, 1.8, 1.7]])

_TEXTBOOK_SPREAD = 2.2
_STORAGE = KINDS.index(STORAGE)
SHIFTS = np.array([[dict(kind.shifts).get(name, 0.0) for name in NAMES] for kind in KINDS])
_TERMS = np.array([[name in kind.terms for name in NAMES] for kind in KINDS])


class Priors(NamedTuple):
    """The learned part of the prior.

    Attributes:
        slopes: from `features` to the mean of each coordinate, one row a feature.
        covariance: of the coordinates about that mean.
        chances: the probability of each usual regime, one row a `node_class`.
        early_knee: the added chance of a knee within the runs, however small they are.
        weights: those of the law and of each of `stacking.RULES`, past the largest run.
        noise_factor: how many times as much a new run scatters as a few fitted ones seem to.
    """

    slopes: np.ndarray
    covariance: np.ndarray
    chances: np.ndarray
    early_knee: np.ndarray
    weights: np.ndarray
    noise_factor: np.ndarray


@cache
def learned_priors() -> Priors:
    """The priors that ship with the package."""
    stored = json.loads(files(__package__).joinpath("priors.json").read_text())
    return Priors(*(np.array(stored[name]) for name in Priors._fields))


@lru_cache(maxsize=4)
def normal_draws(rows: int, count: int) -> np.ndarray:
    """Independent rows of evenly spread standard normal values, the same at every call."""
    values = [NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)]
    return np.random.default_rng(0).permuted(np.tile(values, (rows, 1)), axis=1)


def link_share(normal: np.ndarray) -> np.ndarray:
    """The prior on the share of its rating that a link reaches, at standard normal values."""
    return 1 / (1 + (1 / TYPICAL_LINK_SHARE - 1) * np.exp(-_LINK_SHARE_SPREAD * normal))


def node_class(job: Job) -> int:
    """1 for nodes of up to four devices, which more often come with a slow network; else 0."""
    return int(job.devices_per_node <= 4)


def features(job: Job, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """One, then the logs of the bytes moved, the step's compute time and the micro-step's.

    Each is relative to 200 MB or 0.3 s. Returns their values and their covariance: those that
    are not known are taken from the others, since large models take long steps.
    """
    moved = scales.moved if job.gradient_bytes else np.nan
    seconds = scales.seconds if job.time_known else np.nan
    ratios = [moved / 2e8, seconds / 0.3, seconds / scales.accumulation / 0.3]
    values = np.clip(np.log(ratios), -7, 7)
    known = ~np.isnan(values)
    usual = _USUAL_FEATURES + (_LANGUAGE_MODEL if job.unit == "tokens/s" else 0)
    gain = _FEATURE_COVARIANCE[:, known] @ np.linalg.inv(_FEATURE_COVARIANCE[known][:, known])
    filled = usual + gain @ (values - usual)[known]
    doubt = _FEATURE_COVARIANCE - gain @ _FEATURE_COVARIANCE[known]
    return np.concatenate([[1.0], filled]), np.pad(doubt, (1, 0))


def job_prior(
    job: Job, runs: Runs, scales: Scales, priors: Priors
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and covariance of the coordinates for this job."""
    values, doubt = features(job, scales)
    mean = values @ priors.slopes
    covariance = priors.covariance + priors.slopes.T @ doubt @ priors.slopes
    if job.link and job.gradient_bytes and job.time_known:
        shares = link_share(normal_draws(1, 64))
        times = np.log(scales.moved * scales.rings / (shares * job.link) / scales.seconds)
        rated, gain = times.mean(), covariance[_INTER] / (covariance[_INTER, _INTER] + times.var())
        mean = mean + gain * (rated - mean[_INTER])
        covariance = covariance - np.outer(gain, covariance[_INTER])
    # A wait that was logged says more about its cause than other people's jobs do.
    expected_maximum = np.sqrt(2 * np.log(np.maximum(runs.devices, 2)))
    waits = {"data_time": runs.data_time / 2, "jitter": runs.straggler_time / expected_maximum}
    for name, seconds in waits.items():
        logged = (seconds / runs.step_time)[~np.isnan(seconds) & (runs.devices > 1)]
        if len(logged):
            mean[NAMES.index(name)] = np.log(max(np.median(logged), 1e-4))
    return mean, covariance


def regime_priors(
    job: Job, runs: Runs, scales: Scales, priors: Priors
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `KINDS`: the mean, a square root of the covariance, and the log probability."""
    mean, covariance = job_prior(job, runs, scales, priors)
    shifts = SHIFTS.copy()
    if job.link:  # the rating already says which kind of network it is
        shifts[: len(LEARNED), _INTER] /= 3
    means = np.where(_TERMS, mean, _OFF) + shifts
    factors = np.eye(SIZE) * _TERMS[:, None] * _TEXTBOOK_SPREAD
    chances = np.array([kind.chance for kind in KINDS])
    chances[: len(USUAL)] = priors.chances[node_class(job)]
    factor, floor = np.linalg.cholesky(covariance), knees.largest_floor(runs, scales)
    for index, kind in enumerate(kind for kind in KINDS if kind.terms == NAMES):
        part = knees.split_prior(
            means[index], factor, floor, kind.knee == "begun", priors.early_knee
        )
        means[index], factors[index] = part.mean, part.factor
        chances[index] *= part.chance
    means[_STORAGE, NAMES.index("storage_time")] = knees.saturated_storage(runs, scales)
    if job.unit == "tokens/s":
        chances[_STORAGE] *= STORAGE_ODDS_FOR_TOKENS
    possible = [kind.knee == "ahead" or runs.nodes.max() > 1 for kind in KINDS]
    return means, factors, np.where(possible, np.log(chances), -np.inf)
