"""Why a run's ranks reach the gradient exchange late, and what that costs.

A step ends when its last rank arrives. A rank's lateness in a step has four parts: its wait for
data, the compute for its extra samples, a steady slowness, and jitter. Arrays are (ranks, steps).
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

CAUSES = ("data", "imbalance", "slow", "jitter")
MENDS = {"data": {"data"}, "imbalance": {"imbalance"}, "straggler": {"slow", "jitter"}}
# A rank is steadily slow if it trails by this share of its mean lag in every window, and by this
# many standard errors in all.
STEADY_SHARE = 0.25
STEADY_ERRORS = 3.0
# What shows in each of this many windows of a run persists. Chance does that once in 32 runs.
WINDOWS = 5


def columns(data: np.ndarray, compute: np.ndarray, samples: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of the ranks table that say who is late, and at what cost."""
    if np.isnan(compute).any():
        return costs({"data": data})
    parts = lateness(data, compute, samples)
    slow = {"slow_time": parts["slow"][:, 0]}
    return slow | costs(parts) | persistence(compute, parts["jitter"])


def lateness(data: np.ndarray, compute: np.ndarray, samples: np.ndarray) -> dict[str, np.ndarray]:
    """Seconds by which each cause delays each rank in each step."""
    imbalance = _imbalance(compute, samples)
    slow = _steady_slowness(compute - imbalance)
    rest = compute - imbalance - slow
    return dict(zip(CAUSES, (data, imbalance, slow, rest - rest.mean(axis=0)), strict=True))


def _by_window(values: np.ndarray, average: Callable[..., np.ndarray] = np.mean) -> np.ndarray:
    """The average over each window of steps, along a new first axis."""
    windows = np.array_split(values, min(WINDOWS, values.shape[-1]), axis=-1)
    return np.array([average(window, axis=-1) for window in windows])


def _imbalance(compute: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The compute that each rank's samples above the step's mean explain."""
    extra = samples - samples.mean(axis=0)
    if not extra.any():
        return np.zeros_like(compute)
    slope = np.sum(extra * (compute - compute.mean(axis=0))) / np.sum(extra**2)
    # Time can outgrow the samples, as caches fill, but hardly faster than their square. The rest
    # is the rank's own slowness. The quickest rank sets the bound, so a slow one cannot raise it.
    busy = samples.sum(axis=1) > 0
    rate = np.min(compute.sum(axis=1)[busy] / samples.sum(axis=1)[busy])
    return np.clip(slope, 0, 2 * rate) * extra


def _steady_slowness(compute: np.ndarray) -> np.ndarray:
    """How far each rank trails the median rank, where it does so step after step."""
    ranks, steps = compute.shape
    means = compute.mean(axis=1)
    quicker = np.argsort(means)[: (ranks + 1) // 2]
    typical = compute[quicker].mean(axis=0) - means[quicker].mean() + means[quicker[-1]]
    behind = compute - typical
    offset = behind.mean(axis=1)
    windows = _by_window(behind)
    least = np.maximum(windows, _by_window(behind, np.median)).min(axis=0)
    # A host's noise comes in spells, so the windows may differ by more than the steps suggest.
    by_steps = behind.var(axis=1) / max(steps - 1, 1)
    error = np.sqrt(np.maximum(by_steps, windows.var(axis=0) / max(len(windows) - 1, 1)))
    steady = (least > STEADY_SHARE * offset) & (offset > STEADY_ERRORS * error)
    # Rare long delays on top of a small steady one belong to jitter.
    offset = np.minimum(offset, 1.5 * np.median(behind, axis=1)).clip(0)
    return np.broadcast_to(np.where(steady, offset, 0.0)[:, None], compute.shape)


def costs(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each cause, the seconds of the mean step that are down to each rank.

    Causes mask one another: mending a slow rank gains nothing while another waits as long for data.
    So a `_gain` is what one mend alone gives back, and a `_cost` is a cause's gain averaged over
    every order of mending (its Shapley value). The costs add up to the whole delay.
    """
    delay: dict[frozenset[str], float] = {
        frozenset(present): float(np.max(sum(parts[c] for c in present), axis=0).mean())
        for size in range(1, len(parts) + 1)
        for present in itertools.combinations(parts, size)
    }
    delay[frozenset()] = 0.0
    every = frozenset(parts)
    columns = {}
    for cause, part in parts.items():
        cost = sum(
            (delay[others | {cause}] - delay[others]) / math.comb(len(every) - 1, len(others))
            for others in delay
            if cause not in others
        ) / len(every)
        columns[f"{cause}_cost"] = max(cost, 0.0) * _blame(part)
    for name, mended in MENDS.items():
        if mended <= every:
            gain = max(delay[every] - delay[every - mended], 0.0)
            columns[f"{name}_gain"] = gain * _blame(np.sum([parts[c] for c in mended], axis=0))
    return columns


def persistence(compute: np.ndarray, jitter: np.ndarray) -> dict[str, np.ndarray]:
    """What holds throughout the run: a shared host's noise comes and goes, and a fault stays.

    `lasting_jitter` is the calmest window's delay from jitter, as a share of the whole run's. The
    other two are a rank's compute time in its quickest window and in its slowest.
    """
    delay, times = jitter.max(axis=0), _by_window(compute)
    lasting = _by_window(delay).min() / delay.mean() if delay.mean() > 0 else 1.0
    return {
        "lasting_jitter": np.full(len(compute), lasting),
        "least_compute_time": times.min(axis=0),
        "most_compute_time": times.max(axis=0),
    }


def _blame(part: np.ndarray) -> np.ndarray:
    """Each rank's share of the delay that `part` would cause alone."""
    latest = np.maximum(part.max(axis=0), 0)
    caused = np.bincount(part.argmax(axis=0), weights=latest, minlength=len(part))
    return caused / caused.sum() if caused.any() else np.full(len(part), 1 / len(part))
