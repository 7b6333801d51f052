"""Draws of one law's coordinates and residual, from its prior or about its best fit."""

import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxscale.fitting.scaling.inference import DRAWS
from jaxscale.fitting.transformer import programs
from jaxscale.fitting.transformer.conditioning import (
    USUAL_OVERHEAD,
    Conditioned,
    Evidence,
    residual_spreads,
)
from jaxscale.fitting.transformer.coordinates import LawCoordinates
from jaxscale.fitting.transformer.priors import Belief, Regimes, Setup

# Each chain's steps. At 1 a step is a fresh draw from the Laplace approximation.
_STRIDES = (1.0, 1.0, 1.0, 1.0, 0.7, 0.5, 0.7, 0.3)
# What runs teach of a site carries over only in part to a framework or a device that they did not
# use, so the spread of what that one adds is this much wider.
_TRANSFER = 1.7


class LawDraws(NamedTuple):
    """Draws along the last axis.

    Attributes:
        normals: the values behind the coordinates, for each source of variation that runs showed.
        weights: those of the residual's features.
        regimes: the regime of each draw.
    """

    normals: Mapping[str, np.ndarray]
    weights: np.ndarray
    regimes: Regimes


@lru_cache(maxsize=32)
def _normal(key: str, size: int) -> np.ndarray:
    """Fixed standard normal values in opposite pairs. The same key gives the same ones."""
    random = np.random.RandomState(zlib.crc32(key.encode()))
    half = random.standard_normal((size, DRAWS // 2))
    return np.stack([half, -half], axis=-1).reshape(size, DRAWS)


def _assign(regimes: Regimes) -> np.ndarray:
    """A regime for each pair of draws, in proportion to the chances."""
    edges = np.cumsum(regimes.chance) / regimes.chance.sum()
    return np.repeat(np.searchsorted(edges, (np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2)), 2)


def from_prior(space: LawCoordinates, belief: Belief) -> LawDraws:
    """Draws for a cluster of which nothing is known."""
    regimes = Regimes(*(field[_assign(belief.regimes)] for field in belief.regimes))
    spreads = residual_spreads(belief, regimes, USUAL_OVERHEAD).T
    return LawDraws({}, spreads * _normal(f"{space.name} residual", len(spreads)), regimes)


def coordinates(space: LawCoordinates, belief: Belief, draws: LawDraws, setup: Setup) -> np.ndarray:
    """A column of coordinates for each draw. What no run has shown is drawn from the prior."""
    total = belief.centre(setup)[:, None]
    breadth = draws.regimes.breadth * (_TRANSFER if draws.normals else 1)
    for key, factor in belief.factors(setup).items():
        unseen = breadth * _normal(f"{space.name} {key}", factor.shape[1])
        total = total + factor @ draws.normals.get(key, unseen)
    return total


def _misses(
    space: LawCoordinates, evidence: Evidence, fit: Conditioned, positions: np.ndarray
) -> np.ndarray:
    """Each observation less the law itself, at each column of `positions`."""
    values = np.empty((len(fit.law.observed), DRAWS))
    for index, centre, matrix in fit.blocks.maps:
        drawn, inputs = centre[:, None] + matrix @ positions, evidence.rows.take(index).inputs
        values[index] = programs.outcomes(space.name, drawn, inputs)[0]
    return fit.law.observed[:, None] - values


def from_posterior(space: LawCoordinates, evidence: Evidence, fit: Conditioned) -> LawDraws:
    """The ends of short Markov chains, one for each draw.

    As for any other job, the steps are preconditioned Crank-Nicolson about the Laplace
    approximation, so they correct it where the law is not linear, as it is not at a knee.
    """
    chosen = _assign(fit.regimes)
    regimes = Regimes(*(field[chosen] for field in fit.regimes))
    used, design, features = np.unique(chosen), fit.design, fit.law.features
    (count, size), spreads = design.shape, fit.spreads[chosen].T
    noise = np.sqrt(fit.variances[chosen].T)
    # The precision of the observations where the position is known.
    held = {
        at: np.linalg.inv((features * fit.spreads[at] ** 2) @ features.T + np.diag(variance))
        for at, variance in zip(used, fit.variances[used], strict=True)
    }

    def times(matrices: Mapping[int, np.ndarray] | np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.hstack([matrices[at] @ columns[:, chosen == at] for at in used])

    def errors(key: str) -> tuple[np.ndarray, np.ndarray]:
        """A prior draw of the residual's weights, and of all the error in each observation."""
        weights = spreads * _normal(f"{key} residual", len(spreads))
        return weights, features @ weights + noise * _normal(f"{key} noise", count)

    def conditioned(position: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """Matheron's rule, which turns a prior draw into a posterior one."""
        return position + regimes.breadth**2 * (design.T @ times(fit.inverses, misses))

    def misfit(misses: np.ndarray) -> np.ndarray:
        return np.sum(misses * times(held, misses), axis=0) / 2

    centre = conditioned(np.zeros((size, DRAWS)), np.repeat(fit.target[:, None], DRAWS, axis=1))
    offset, score, misses = np.zeros_like(centre), np.full(DRAWS, -np.inf), np.zeros_like(noise)
    thresholds = np.log(np.random.RandomState(0).uniform(size=(len(_STRIDES), DRAWS)))
    for number, (stride, threshold) in enumerate(zip(_STRIDES, thresholds, strict=True)):
        key = f"{space.name} step {number}"
        kick = regimes.breadth * _normal(key, size)
        kick = conditioned(kick, -design @ kick - errors(key)[1])
        tried = np.sqrt(1 - stride**2) * offset + stride * kick
        missed = _misses(space, evidence, fit, centre + tried)
        gain = misfit(fit.target[:, None] - design @ (centre + tried)) - misfit(missed)
        accept = gain - score > threshold
        offset, score = np.where(accept, tried, offset), np.where(accept, gain, score)
        misses = np.where(accept, missed, misses)

    weights, error = errors(space.name)
    weights = weights + spreads**2 * (features.T @ times(held, misses - error))
    position = centre + offset
    return LawDraws({key: position[at] for key, at in fit.blocks.slices.items()}, weights, regimes)
