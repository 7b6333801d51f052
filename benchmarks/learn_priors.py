"""Learn jaxscale/fitting/scaling/priors.json from the published series in data/.

    python benchmarks/learn_priors.py

The method is expectation-maximisation: fit every series under the current priors, then move the
priors towards the draws. Between fits the draws are reweighted as the priors move, which is much
quicker than fitting again. Each source counts once however many series it has, because its series
share their hardware. The starting beliefs below count as a few more sources.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from learn_blend import losses_by_source, with_blend
from published import Series, all_series, thinned

from jaxscale.core.storage import write_atomically
from jaxscale.fitting.scaling import priors as shipped
from jaxscale.fitting.scaling.coordinates import NAMES, TAIL_VARIANCE
from jaxscale.fitting.scaling.inference import infer
from jaxscale.fitting.scaling.observations import reference_scales
from jaxscale.fitting.scaling.priors import SHIFTS, Priors, features, node_class
from jaxscale.fitting.scaling.regimes import LEARNED, USUAL
from jaxscale.fitting.scaling.stacking import RULES

ROUNDS, STEPS, MOST_PER_SOURCE = 3, 4, 12
# The starting beliefs' weight, in sources: on the means, slopes, covariance and chances. The slopes
# follow from the laws, and a few sources confound a model's size with its cluster's age.
MEAN_WEIGHT, SLOPE_WEIGHT, COVARIANCE_WEIGHT, CHANCE_WEIGHT = 1.0, 40.0, 5.0, 3.0

# Mean, standard deviation, and slopes on log bytes, log step time and log micro-step time.
# A slope of zero stays zero.
BELIEFS = {
    "fixed_time": (np.log(0.04), 1.6, 0, 0, -1.1),
    "intra_node_time": (np.log(0.02), 1.2, 0.7, -0.7, 0),
    "inter_node_time": (np.log(0.06), 1.1, 0.7, -0.8, 0),
    "latency": (np.log(2e-5), 1.4, 0, -1.0, 0),
    "node_latency": (np.log(0.004), 1.3, 0, -0.9, 0),
    "contention": (np.log(0.03), 1.4, 0, 0, 0),
    "jitter": (np.log(0.006), 1.1, 0, 0, 0),
    "slowdown": (np.log(0.005), 1.0, 0, 0, 0),
    "loader_time": (np.log(0.15), 0.8, 0, 0, 0),
    "data_time": (np.log(1e-4), 1.5, 0, 0, 0),
    "fabric_knee": (np.log(0.045), 1.8, 0.45, -0.75, 0),
    "shard_knee": (np.log(0.18), 1.8, 0.45, -0.75, 0),
    "storage_time": (np.log(1e-7), 1.0, 0, 0, 0),
    "knee_sharpness": (0.2, 1.4, 0, 0, 0),
    "knee_slope": (0.85, 0.18, 0, 0, 0),
    "overlap": (0, 1.4, 0, 0, 0),
    "tail": (-1, 1.3, 0, 0, 0),
    "hierarchy": (-1, 1.5, 0, 0, 0),
    "congestion": (np.log(0.08), 0.6, 0, 0, 0),
    "two_nodes": (0, 0.25, 0, 0, 0),
    "card_scaling": (0.3, 0.27, 0, 0, 0),
    "batch_curvature": (0, 0.04, 0, 0, 0),
}
CORRELATIONS = {("intra_node_time", "inter_node_time"): 0.5, ("fabric_knee", "shard_knee"): 0.8}
# How much likelier a slow network is than `USUAL` says, for large nodes and for small ones.
SLOW_NETWORK_ODDS = (0.6, 1.0)
# Published series are seldom broken, so this chance is not learned, and is left out of learning.
EARLY_KNEE = 0.02


class Draws(NamedTuple):
    """Posterior draws of some series, which lie along the first axis of each field."""

    source: np.ndarray
    features: np.ndarray
    feature_covariance: np.ndarray
    node_class: np.ndarray
    coordinates: np.ndarray
    regime: np.ndarray

    def without(self, source: str) -> "Draws":
        """The draws of every other source's series."""
        return Draws(*(field[self.source != source] for field in self))


def starting_priors() -> Priors:
    """The beliefs before any series is seen."""
    table = np.array([BELIEFS[name] for name in NAMES])
    correlation = np.eye(len(NAMES))
    for pair, value in CORRELATIONS.items():
        places = [NAMES.index(name) for name in pair]
        correlation[places, places[::-1]] = value
    covariance = correlation * np.outer(table[:, 1], table[:, 1])
    chances = np.array(
        [
            [kind.chance * (odds if kind.shifts else 1) for kind in USUAL]
            for odds in SLOW_NETWORK_ODDS
        ]
    )
    return Priors(
        slopes=table[:, [0, 2, 3, 4]].T,
        covariance=covariance,
        chances=_normalised(chances),
        early_knee=np.array(EARLY_KNEE),
        weights=np.full(1 + len(RULES), 1 / (1 + len(RULES))),
        noise_factor=np.array(1.0),
    )


def _normalised(chances: np.ndarray) -> np.ndarray:
    return chances / chances.sum(axis=1, keepdims=True) * sum(kind.chance for kind in USUAL)


def draw(series: list[Series], priors: Priors, seed: int = 0) -> Draws:
    """Fit the series under `priors`."""
    rows, published = [], priors._replace(early_knee=np.array(0.0))
    for index, one in enumerate(thinned(series, MOST_PER_SOURCE)):
        job, runs = one.completed()
        fitted = infer(job, runs, None, published, seed=seed * len(series) + index)
        known = (one.source, *features(job, reference_scales(job, runs)), node_class(job))
        rows.append((*known, fitted.coordinates - SHIFTS[fitted.kinds], fitted.kinds))
    return Draws(*map(np.array, zip(*rows, strict=True)))


def _log_density(draws: Draws, priors: Priors) -> np.ndarray:
    """That of each draw under the priors, taken as normal, but for a constant."""
    covariance = priors.covariance + priors.slopes.T @ draws.feature_covariance @ priors.slopes
    root = np.linalg.cholesky(covariance * TAIL_VARIANCE)
    white = (draws.coordinates - (draws.features @ priors.slopes)[:, None]) @ np.linalg.inv(root).mT
    chances = np.pad(np.log(priors.chances), [(0, 0), (0, len(SHIFTS) - len(USUAL))])
    return chances[draws.node_class[:, None], draws.regime] - np.sum(white**2, axis=-1) / 2


def _slopes(
    start: np.ndarray, inputs: np.ndarray, means: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Ridge regression of the series' mean coordinates on their features, about `start`."""
    slopes, ridge = start.copy(), np.array([MEAN_WEIGHT, *[SLOPE_WEIGHT] * (len(start) - 1)])
    for column, misses in enumerate((means - inputs @ start).T):
        free = np.append(True, start[1:, column] != 0)
        weighted = inputs[:, free].T * weights
        normal = weighted @ inputs[:, free] + np.diag(ridge[free])
        slopes[free, column] += np.linalg.solve(normal, weighted @ misses)
    return slopes


def _maximised(draws: Draws, weights: np.ndarray) -> Priors:
    """The priors that best explain the draws, each at its weight, and the starting beliefs."""
    start, totals = starting_priors(), weights.sum(axis=1)
    means = np.einsum("sd,sdc->sc", weights, draws.coordinates) / (totals[:, None] + 1e-12)
    slopes = _slopes(start.slopes, draws.features, means, totals)
    misses = draws.coordinates - (draws.features @ slopes)[:, None]
    scatter = np.tensordot(misses * weights[..., None], misses, [(0, 1), (0, 1)]) / TAIL_VARIANCE
    scatter -= slopes.T @ np.tensordot(totals, draws.feature_covariance, 1) @ slopes
    scatter += COVARIANCE_WEIGHT * start.covariance
    seen = np.zeros((len(start.chances), len(SHIFTS)))
    np.add.at(seen, (draws.node_class[:, None], draws.regime), weights)
    return start._replace(
        slopes=slopes,
        covariance=scatter / (totals.sum() + COVARIANCE_WEIGHT),
        chances=_normalised(CHANCE_WEIGHT * start.chances + seen[:, : len(USUAL)]),
    )


def improve(draws: Draws, drawn_under: Priors, steps: int = STEPS) -> Priors:
    """Some steps of expectation-maximisation, by importance weights on one set of draws."""
    _, source, sizes = np.unique(draws.source, return_inverse=True, return_counts=True)
    share = (draws.regime < len(LEARNED)) / sizes[source, None]
    priors, before = drawn_under, _log_density(draws, drawn_under)
    for _ in range(steps):
        weights = np.exp(np.clip(_log_density(draws, priors) - before, -30, 4))
        priors = _maximised(draws, share * weights / weights.sum(axis=1, keepdims=True))
    return priors


def _without_each(series: list[Series], priors: Priors) -> tuple[dict[str, Priors], pd.DataFrame]:
    """For each source, the priors that the others support; and the blends' losses under those.

    The series are drawn once, under `priors`, and then reweighted for as many steps as learning
    takes. That is far quicker than learning again for each source.
    """
    draws = draw(series, priors, seed=ROUNDS)
    left_out = {out: improve(draws.without(out), priors, ROUNDS * STEPS) for out in {*draws.source}}
    return left_out, losses_by_source(thinned(series, MOST_PER_SOURCE), left_out)


def learn(series: list[Series]) -> Priors:
    """The priors and the weights that `series` support."""
    priors = starting_priors()
    for seed in range(ROUNDS):
        priors = improve(draw(series, priors, seed), priors)
    return with_blend(priors, _without_each(series, priors)[1])


def leaving_out(series: list[Series]) -> dict[str, Priors]:
    """For each source, the priors and the weights that the others support."""
    left_out, losses = _without_each(series, shipped.learned_priors())
    return {
        out: with_blend(priors, losses.drop(out, errors="ignore"))
        for out, priors in left_out.items()
    }


def markdown(priors: Priors) -> str:
    """The table in docs/model.md."""
    lines = ["| coordinate | mean | sd | on bytes | on step | on micro-step |", "| --- " * 6 + "|"]
    for name, (mean, *slopes), variance in zip(
        NAMES, priors.slopes.T, np.diag(priors.covariance), strict=True
    ):
        cells = [f"{mean:.2f}", f"{variance**0.5:.2f}", *(f"{s:.2f}" if s else "" for s in slopes)]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    """Learn from every source, store the result, and print it."""
    priors = Priors(*(value.round(5) for value in learn(all_series())))
    stored = {name: value.tolist() for name, value in priors._asdict().items()}
    text = json.dumps({"coordinates": NAMES, **stored}).replace("], ", "],\n ")
    write_atomically(Path(shipped.__file__).with_suffix(".json"), text + "\n")
    print(markdown(priors))
    print(f"\nChances of the usual regimes, for large and small nodes:\n{priors.chances.round(2)}")
    print(f"Weights of the law and of {list(RULES)}: {priors.weights.round(2)}")
    print(f"Noise factor: {priors.noise_factor:.2f}")


if __name__ == "__main__":
    main()
