"""Fit the step-time model: run the jitted core, and turn what it returns into coefficients."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import JaxscaleError
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling import knees, solver
from jaxscale.fitting.scaling.coordinates import (
    DRIFT,
    KNEES,
    LINK_SHARES,
    NAMES,
    SIZE,
    Scales,
    heavy_tailed,
    in_seconds,
    to_coefficients,
)
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.fitting.scaling.gauss_newton import SKIP
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import (
    Anchors,
    Problem,
    group_mean,
    prepare,
    reference_scales,
)
from jaxscale.fitting.scaling.priors import (
    Priors,
    job_prior,
    learned_priors,
    link_share,
    normal_draws,
    regime_priors,
)
from jaxscale.fitting.scaling.regimes import CLIFF, CLIFF_HEIGHT, KINDS, PLAIN_RING, TEXTBOOK

CHAINS = 4
BLOCKS = DRAWS // CHAINS
# With the links, these make a step longer than its compute.
_OVERHEADS = ("latency", "node_latency", "contention", "jitter", "slowdown", "loader_time")
# Overheads vary this many times as much as compute does, from run to run and from size to size.
OVERHEAD_NOISE = 6.0
_MOST_NOISE = 0.25
_LEAST_NOISE = 0.001  # of a future run: real runs do not repeat more closely
_FEW_RUNS = 4  # past this many, what they miss of the noise falls as one over their number
_STRIDES = np.array([1.0, 1, 0.7, 0.5, 0.7, 0.3, 0.5])
_NOISE = np.array([kind.noise for kind in KINDS])
# For each regime, the first one that differs from it only in noise.
_LAWS = [(kind.shifts, kind.terms, kind.knee) for kind in KINDS]
_FIRST_ALIKE = np.array([_LAWS.index(optimum) for optimum in _LAWS])
# Noise and walk for the first pass. Loose ones would hide what tells the textbook laws apart.
_ROUGH = np.transpose([(1e-3, 1e-5) if kind in TEXTBOOK else (0.015, 0.005) for kind in KINDS])
# A regime this far behind in log evidence after the first pass is not refined.
_PRUNING_MARGIN = 3.0
_CLIFF = KINDS.index(CLIFF)
_NOISELESS = _NOISE.min() == _NOISE  # the textbook laws that a table must match to the digit
_SHARD_KNEE = NAMES.index("shard_knee")
_EXACT = np.array([kind in (*TEXTBOOK, PLAIN_RING) for kind in KINDS])
_WALK = np.array([kind.walk for kind in KINDS])


class Inference(NamedTuple):
    """The fitted step-time model.

    Attributes:
        best: the best fit.
        draws: posterior draws, along a leading axis.
        noise: for each draw, the scatter of one run that is all compute.
        outlier_posterior: for each run, the probability that it is a bad one.
        misses: for each run, the log of its step time over the best fit's.
        scatter: that of a typical run.
        converged: whether the optimiser reached the best fit.
        coordinates: the draws before they became coefficients, for learning priors.
        kinds: each draw's regime, as an index into `regimes.KINDS`, for learning priors.
    """

    best: Coefficients
    draws: Coefficients
    noise: np.ndarray
    outlier_posterior: np.ndarray
    misses: np.ndarray
    scatter: float
    converged: bool
    coordinates: np.ndarray
    kinds: np.ndarray

    @property
    def exact(self) -> np.ndarray:
        """A mask of the draws that follow a textbook law."""
        return _EXACT[self.kinds]


@lru_cache(maxsize=2)
def _randomness(seed: int) -> solver.Randomness:
    """Fixed random numbers, so that the same input gives the same output."""
    random = np.random.RandomState(seed)  # unlike Generator's, its stream never changes
    kicks = random.standard_normal((BLOCKS, len(_STRIDES), SIZE, CHAINS // 2))
    drift = random.standard_normal((BLOCKS, DRIFT, CHAINS // 2))
    return solver.Randomness(
        np.concatenate([kicks, -kicks], axis=-1),
        np.log(random.uniform(size=(BLOCKS, len(_STRIDES), CHAINS))),
        np.concatenate([drift, -drift], axis=-1),
    )


@cache
def run_noise() -> np.ndarray:
    """Evenly spaced quantiles of Student's t(4), shuffled: one run's luck in each draw."""
    share = (np.arange(DRAWS) + 0.5) / DRAWS
    root = np.sqrt(4 * share * (1 - share))
    quantiles = 2 * np.sign(share - 0.5) * np.sqrt(np.cos(np.arccos(root) / 3) / root - 1)
    return np.random.RandomState(1).permutation(quantiles)


def with_run_noise(draws: Coefficients, shift: np.ndarray) -> Coefficients:
    """Draws of one future run: `shift` is added to the log of compute, and more to overheads."""
    drift = np.array(draws.drift)
    drift[:, 0] += shift
    stretch = np.exp(np.clip(OVERHEAD_NOISE * shift, -2, 1.5))
    longer = {name: getattr(draws, name) * stretch for name in _OVERHEADS + KNEES}
    slower = {name: getattr(draws, name) / stretch for name in LINK_SHARES}
    return draws._replace(drift=drift, **longer, **slower)


def _regimes(
    problem: Problem,
    means: np.ndarray,
    factors: np.ndarray,
    overhead: np.ndarray,
    noise: np.ndarray,
    walk: np.ndarray,
) -> solver.Regime:
    """The regimes, with noise and drift sized to each observation's share of overhead."""
    cells = len(problem.repeats)
    amplification = 1 + OVERHEAD_NOISE * np.clip(overhead, 0, 1)
    noise = np.minimum(np.outer(noise, amplification), _MOST_NOISE)
    # Repeats average out their own scatter, but not what the model misses at their layout.
    noise[:, :cells] = np.hypot(noise[:, :cells], problem.scatter[0] / np.sqrt(problem.repeats))
    noise[:, :cells] = np.maximum(noise[:, :cells], problem.rounding)
    doublings = np.log2(Layout(*problem.data.layout).devices[:cells])
    sizes, size_of = np.unique(doublings, return_inverse=True)
    by_size = group_mean(amplification[:cells], size_of)
    walk = np.minimum(np.outer(walk, np.interp(np.arange(DRIFT), sizes, by_size)), _MOST_NOISE / 2)
    walk[:, 0] = 2.0
    return solver.Regime(
        means, factors, np.where(problem.own_noise > 0, problem.own_noise, noise), walk
    )


def _steepest(problem: Problem, residual: np.ndarray) -> tuple[int, float, float]:
    """Where a sample's time rises most, the step to a second node aside.

    Returns that entry of the drift, the rise in log time, and the rise in `residual` there.
    """
    cells = len(problem.repeats)
    layout = Layout(*problem.data.layout[:, :cells])
    sizes, size_of = np.unique(layout.devices, return_inverse=True)

    def rises(values: np.ndarray) -> np.ndarray:
        level = group_mean(values, size_of)
        return np.diff(level, prepend=level[0])

    per_sample = problem.data.value[:cells] - np.log(layout.batch_per_device * layout.accumulation)
    rise = rises(per_sample) * (rises(layout.nodes > 1) <= 0.5)
    missed = rises(np.nan_to_num(residual[:cells]))
    at = rise.argmax()
    return int(np.clip(np.ceil(np.log2(sizes[at])), 1, DRIFT - 1)), rise[at], missed[at]


def _unrounded(problem: Problem) -> float:
    """A factor on the chance of a noiseless law. Tables made from one are seldom rounded."""
    return float(_NOISE.min() / max(problem.rounding.mean(), _NOISE.min())) ** 2


def search(
    job: Job, runs: Runs, problem: Problem, priors: Priors
) -> tuple[solver.Regime, solver.Mode, np.ndarray]:
    """The regimes, their modes and their posterior probabilities.

    A first pass with loose noise and no allowance for bad runs finds the right optimum, and tells
    how much of each step is overhead. The second pass starts where the first ended.
    """
    means, factors, log_chances = regime_priors(job, runs, problem.scales, priors)
    log_chances = log_chances + _NOISELESS * np.log(_unrounded(problem))
    data, scales = problem.data, problem.scales
    rough = _regimes(problem, means, factors, np.full(len(data.value), 0.2), *_ROUGH)
    starts = np.zeros((len(KINDS), DRIFT + SIZE))
    steps = np.where((np.arange(len(KINDS)) == _FIRST_ALIKE) & np.isfinite(log_chances), 15, SKIP)
    trusting = data._replace(outlier_prior=np.zeros_like(data.outlier_prior))
    first = solver.find_modes(starts, rough, scales, trusting, steps, 0.5)
    evidence = first.log_evidence[_FIRST_ALIKE] + log_chances
    overhead = _weights(evidence) @ np.nan_to_num(first.overhead[_FIRST_ALIKE])

    regimes = _regimes(problem, means, factors, overhead, _NOISE, _WALK)
    starts = np.nan_to_num(first.position[_FIRST_ALIKE])
    starts[:, :DRIFT] *= np.minimum(rough.walk / regimes.walk, 1)
    at, rise, missed = _steepest(problem, first.residual[_FIRST_ALIKE[_CLIFF]])
    height = max(CLIFF_HEIGHT, rise / 3)
    regimes.walk[_CLIFF, at], starts[_CLIFF, at] = height, missed / height
    behind = evidence < np.nanmax(evidence) - _PRUNING_MARGIN - data.weight.sum()
    steps = np.where(behind & (_FIRST_ALIKE > 0), SKIP, 80)
    steps[_CLIFF] = steps[_CLIFF] if rise > CLIFF_HEIGHT / 5 else SKIP
    modes = solver.find_modes(starts, regimes, scales, data, steps, 0.01)
    return regimes, modes, _weights(modes.log_evidence + log_chances)


def _weights(log_weights: np.ndarray) -> np.ndarray:
    finite = np.isfinite(log_weights)
    if not finite.any():
        raise JaxscaleError("the fit failed from every start. Check the runs' units and batches.")
    weights = np.exp(np.where(finite, log_weights, -np.inf) - log_weights[finite].max())
    return weights / weights.sum()


def block_regimes(chances: np.ndarray) -> np.ndarray:
    """The regime of each block of chains, in proportion to their probabilities."""
    return np.searchsorted(np.cumsum(chances), (np.arange(BLOCKS) + 0.5) / BLOCKS)


def _proposals(
    problem: Problem, regimes: solver.Regime, modes: solver.Mode, chosen: np.ndarray
) -> solver.Proposal:
    used, block_of = np.unique(chosen, return_inverse=True)
    root, walk, precision = modes.root[used], regimes.walk[used], modes.precision[used]
    drift_spread = walk[:, :, None] * np.linalg.inv(root[:, :DRIFT, :DRIFT]).mT
    proposals = solver.Proposal(
        mean=regimes.mean[used],
        factor=regimes.factor[used],
        centre=modes.position[used, DRIFT:],
        spread=np.linalg.inv(root[:, DRIFT:, DRIFT:]).mT,
        precision=precision,
        gain=drift_spread.mT @ problem.data.basis * precision[:, None],
        drift_spread=drift_spread,
    )
    return solver.Proposal(*(field[block_of] for field in proposals))


def physical(scales: Scales, coordinates: np.ndarray, drift: np.ndarray) -> Coefficients:
    """Coefficients in seconds, with the drift's first entry folded into them.

    They are rounded to float32, in which a saved fit stores them exactly.
    """
    unit = scales.seconds * np.exp(drift[..., 0])
    found = in_seconds(to_coefficients(coordinates, scales), unit)
    found = found._replace(drift=drift * (np.arange(DRIFT) > 0))
    each = np.zeros_like(unit)
    return Coefficients(
        **{
            name: np.float32(value if name == "drift" else value + each).astype(float)
            for name, value in found._asdict().items()
            if value is not None
        }
    )


def prior_draws(job: Job, runs: Runs, doubt: float) -> Coefficients:
    """Draws for a job of which only the compute time is known, to within `doubt` in its log."""
    scales = reference_scales(job, runs)
    mean, covariance = job_prior(job, runs, scales, learned_priors())
    *normal, level, inside, across = normal_draws(SIZE + 3, DRAWS)
    coordinates = mean[:, None] + np.linalg.cholesky(covariance) @ heavy_tailed(np.array(normal))
    draws = physical(scales, coordinates, np.outer(doubt * level, np.arange(DRIFT) == 0))
    return draws._replace(intra_node_share=link_share(inside), inter_node_share=link_share(across))


def _noise_of(problem: Problem, modes: solver.Mode, factor: np.ndarray) -> np.ndarray:
    """A new run's noise: `factor` times each regime's, or what its residuals show, if many."""
    cells = len(problem.repeats)
    seen = np.sum((modes.precision * modes.residual**2)[:, :cells], axis=1)
    count = float(problem.data.weight[:cells].sum())
    spare = max(count - 10, 0)
    unseen = 1 + (factor**2 - 1) * min(_FEW_RUNS / cells, 1)
    ratio = (10 * np.where(_EXACT, 1, unseen) + seen * spare / count) / (10 + spare)
    scatter, freedom = problem.scatter
    amplification = 1 + OVERHEAD_NOISE * np.clip(modes.overhead[:, :cells].mean(axis=1), 0, 1)
    noise = np.maximum(_NOISE * np.sqrt(ratio), _LEAST_NOISE)
    return np.hypot(noise, scatter / amplification if freedom else 0.0)


def infer(
    job: Job, runs: Runs, anchors: Anchors | None, priors: Priors, seed: int = 0
) -> Inference:
    """Fit the step-time model to the runs."""
    problem = prepare(job, runs, anchors)
    regimes, modes, chances = search(job, runs, problem, priors)
    chosen = block_regimes(chances)
    proposals = _proposals(problem, regimes, modes, chosen)
    drawn = solver.draw(proposals, problem.scales, problem.data, _randomness(seed), _STRIDES)
    coordinates, drift = np.hstack(drawn[0]), knees.with_unseen_drift(np.hstack(drawn[1]).T, runs)
    best = int(chances.argmax())
    position = modes.position[best]
    centre = regimes.mean[best] + regimes.factor[best] @ heavy_tailed(position[DRIFT:])
    noise = np.repeat(_noise_of(problem, modes, priors.noise_factor)[chosen], CHAINS)
    fitted_noise = _noise_of(problem, modes, np.ones(1))[chosen]
    within_cell = np.log(runs.step_time / problem.scales.seconds) - problem.data.value[problem.cell]
    overhead = np.clip(modes.overhead[best, problem.cell].mean(), 0, 1)
    # Runs with no shards cannot show a shard group's knee, whatever other knee they have.
    unseen = np.maximum(np.median(coordinates[_SHARD_KNEE]) - regimes.mean[0, _SHARD_KNEE], 0)
    shift = np.eye(SIZE)[_SHARD_KNEE] * unseen * (job.sharding == "none")
    return Inference(
        best=physical(problem.scales, centre - shift, regimes.walk[best] * position[:DRIFT]),
        draws=physical(problem.scales, coordinates - shift[:, None], drift),
        noise=noise.astype(np.float32).astype(float),
        outlier_posterior=(chances @ np.nan_to_num(modes.outlier_posterior))[problem.cell],
        misses=within_cell + modes.residual[best, problem.cell],
        scatter=float(np.sqrt(np.mean(fitted_noise**2)) * (1 + OVERHEAD_NOISE * overhead)),
        converged=bool(modes.converged[best]),
        coordinates=coordinates.T,
        kinds=np.repeat(chosen, CHAINS),
    )
