"""What runs say about the law steps = S_min * (1 + B_crit / batch).

Log steps = the law + a random walk in log2 batch + run noise. The walk is the law's own error: it
ties a prediction to the nearest runs and widens it with distance. Only B_crit and the two scales
are not linear, so the posterior is computed on a grid of them, with no sampler to go wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DRAWS = 1024
# Log-normal priors, as (median, log sd). Both scales are shares of the steps.
_RUN_NOISE = (0.05, 1.2)
_WALK_PER_DOUBLING = (0.04, 1.0)
_SCALE_GRID = np.linspace(-2.5, 2.5, 9)  # in standard deviations of those priors
# B_crit is log-uniform across the measured batches, with Gaussian tails of this log sd outside.
_PRIOR_TAIL = 2.5
_BIN_WIDTH = 0.02  # in log batch
_MAX_BINS = 120


class Draws(NamedTuple):
    """Joint draws of the law's two parameters."""

    min_steps: np.ndarray
    critical_batch: np.ndarray


class Points(NamedTuple):
    """Runs averaged at each batch, so that the work does not grow with their number."""

    log_batch: np.ndarray
    log_steps: np.ndarray
    runs: np.ndarray
    scatter: float  # squared distance of the runs from their means


def pool(batch: np.ndarray, steps: np.ndarray) -> Points:
    """Average the runs at nearly equal batches. The batches must span more than one bin."""
    # A row that merely repeats another is no evidence that runs are free of noise.
    x, y = np.log(np.unique([batch, steps], axis=1))
    bins = np.round(x / max(_BIN_WIDTH, np.ptp(x) / _MAX_BINS))
    _, index, runs = np.unique(bins, return_inverse=True, return_counts=True)
    log_batch, log_steps = np.bincount(index, x) / runs, np.bincount(index, y) / runs
    slope = np.gradient(log_steps, log_batch).clip(-1, 0)  # across a bin, and so not noise
    scatter = np.sum((y - log_steps[index] - slope[index] * (x - log_batch[index])) ** 2)
    return Points(log_batch, log_steps, runs, float(scatter))


def _log_slowdown(log_batch: np.ndarray, log_critical: np.ndarray) -> np.ndarray:
    """log(1 + B_crit / batch): a row for each batch, a column for each B_crit."""
    return np.logaddexp(0, log_critical - log_batch[:, None])


def _offsets(points: Points, log_critical: np.ndarray) -> np.ndarray:
    """The log S_min that each point implies: a row for each point, a column for each B_crit."""
    return points.log_steps[:, None] - _log_slowdown(points.log_batch, log_critical)


def _walk_covariance(points: Points, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of a unit walk that starts in the middle of the measured batches and runs both ways."""
    middle = points.log_batch.mean()
    a, b = first[:, None] - middle, second - middle
    return (abs(a) + abs(b) - abs(a - b)) / (2 * np.log(2))


class _Scales(NamedTuple):
    """The fit at one run noise and one walk. Arrays have an entry for each B_crit of the grid."""

    noise: float
    walk: float
    precision: np.ndarray  # of the points
    log_min_steps: np.ndarray
    log_evidence: np.ndarray


def _condition(points: Points, offsets: np.ndarray, z_noise: float, z_walk: float) -> _Scales:
    noise = _RUN_NOISE[0] * np.exp(_RUN_NOISE[1] * z_noise)
    walk = _WALK_PER_DOUBLING[0] * np.exp(_WALK_PER_DOUBLING[1] * z_walk)
    covariance = walk**2 * _walk_covariance(points, points.log_batch, points.log_batch)
    covariance += np.diag(noise**2 / points.runs)
    precision = np.linalg.inv(covariance)
    log_min_steps = precision.sum(axis=0) @ offsets / precision.sum()
    residuals = offsets - log_min_steps
    repeats = points.runs.sum() - len(points.runs)
    deviance = (
        np.sum(residuals * (precision @ residuals), axis=0)
        + np.linalg.slogdet(covariance)[1]
        + np.log(precision.sum())
        + points.scatter / noise**2
        + 2 * repeats * np.log(noise)
        + z_noise**2
        + z_walk**2
    )
    return _Scales(noise, walk, precision, log_min_steps, -deviance / 2)


@dataclass(frozen=True)
class Posterior:
    """Seeded draws from the posterior, and the likelihood of each B_crit on a grid.

    Attributes:
        grid: values of log B_crit.
        log_likelihood: of each, less the largest, with all else integrated out.
        draws: of the law's parameters.
        picks: for each draw, its entry in `scales`.
    """

    points: Points
    grid: np.ndarray
    log_likelihood: np.ndarray
    draws: Draws
    scales: tuple[_Scales, ...]
    picks: np.ndarray

    def steps_quantiles(self, batch: np.ndarray, shares: list[float]) -> np.ndarray:
        """Quantiles of the steps that one new run would take: a row a share, a column a batch."""
        points, log_batch = self.points, np.log(batch)
        log_critical = np.log(self.draws.critical_batch)
        offsets = _offsets(points, log_critical)
        cross = _walk_covariance(points, log_batch, points.log_batch)
        own = abs(log_batch - points.log_batch.mean()) / np.log(2)
        mean = _log_slowdown(log_batch, log_critical)
        spread = np.empty_like(mean)
        # Ordinary kriging, for the draws that share their scales.
        for pick in np.unique(self.picks):
            noise, walk, precision, *_ = self.scales[pick]
            chosen = self.picks == pick
            weights = walk**2 * cross @ precision
            rest = 1 - weights.sum(axis=1)
            variance = walk**2 * (own - np.sum(weights * cross, axis=1)) + rest**2 / precision.sum()
            weights += np.outer(rest, precision.sum(axis=0) / precision.sum())
            mean[:, chosen] += weights @ offsets[:, chosen]
            spread[:, chosen] = np.sqrt(np.maximum(variance, 0) + noise**2)[:, None]
        shock = spread * np.random.default_rng(1).standard_normal(DRAWS)
        return np.exp(np.quantile(np.hstack([mean + shock, mean - shock]), shares, axis=1))


def infer(points: Points) -> Posterior:
    """The posterior, given runs at two batches or more."""
    first, last = points.log_batch[[0, -1]]
    grid, spacing = np.linspace(first - 4 * _PRIOR_TAIL, last + 4 * _PRIOR_TAIL, 1601, retstep=True)
    offsets = _offsets(points, grid)
    scales = tuple(_condition(points, offsets, a, b) for a in _SCALE_GRID for b in _SCALE_GRID)
    log_evidence = np.stack([scale.log_evidence for scale in scales])
    log_likelihood = np.logaddexp.reduce(log_evidence, axis=0)
    log_posterior = log_evidence - ((grid - grid.clip(first, last)) / _PRIOR_TAIL) ** 2 / 2

    # Evenly spaced quantiles, in the order of B_crit, keep sampling error out of its interval.
    rng = np.random.default_rng(0)
    mass = np.exp(log_posterior - log_posterior.max())
    total = np.cumsum(mass.sum(axis=0))
    cells = np.searchsorted(total, (rng.permutation(DRAWS) + 0.5) / DRAWS * total[-1])
    picks = np.argmax(log_evidence[:, cells] + rng.gumbel(size=(len(scales), DRAWS)), axis=0)
    log_critical = grid[cells] + spacing * rng.uniform(-0.5, 0.5, DRAWS)
    log_min_steps = np.stack([scale.log_min_steps for scale in scales])[picks, cells]
    error = np.array([scale.precision.sum() ** -0.5 for scale in scales])[picks]
    draws = Draws(np.exp(log_min_steps + error * rng.standard_normal(DRAWS)), np.exp(log_critical))
    return Posterior(points, grid, log_likelihood - log_likelihood.max(), draws, scales, picks)


def least_squares(posterior: Posterior) -> tuple[float, float, float]:
    """S_min and B_crit by least squares in log steps, and the root mean square residual."""
    points, grid = posterior.points, posterior.grid
    weight = points.runs / points.runs.sum()
    for zoom in 1e-2 ** np.arange(1, 5):  # each pass searches a finer grid around the best so far
        offsets = _offsets(points, grid)
        losses = weight @ (offsets - weight @ offsets) ** 2
        best = losses.argmin()
        log_min_steps, log_critical = weight @ offsets[:, best], grid[best]
        grid = log_critical + zoom * np.linspace(-2, 2, 401)
    residual = np.sqrt(losses[best] + points.scatter / points.runs.sum())
    return float(np.exp(log_min_steps)), float(np.exp(log_critical)), float(residual)
