"""Which parameters, and which predictions, the runs can tell. All from the Jacobian of the fit."""

from typing import NamedTuple

import numpy as np

# With each column of the Jacobian scaled to length one, less than this is rounding error.
_NEGLIGIBLE = 1e-7
_HIGH_CORRELATION = 0.99


class Identifiability(NamedTuple):
    """Matrices with a row and a column for each parameter, in units of 1 / `scale`.

    Attributes:
        rank: how many combinations of the parameters the runs tell.
        blind: the projection on the directions in which no run's throughput changes.
        correlation: of the parameters' estimates.
    """

    rank: int
    scale: np.ndarray
    blind: np.ndarray
    correlation: np.ndarray

    def blind_groups(self) -> list[tuple[int, ...]]:
        """Each set of parameters that can change together, or alone, and leave the fit as it is."""
        return _groups(abs(self.blind) > _NEGLIGIBLE)

    def correlated_groups(self) -> list[tuple[int, ...]]:
        """Each set of parameters that can nearly make up for one another."""
        groups = _groups(abs(self.correlation) > _HIGH_CORRELATION)
        return [group for group in groups if len(group) > 1]

    def can_predict(self, jacobian: np.ndarray) -> np.ndarray:
        """For each row of a new Jacobian, whether no blind direction changes that prediction."""
        slopes = jacobian / self.scale
        unseen = np.linalg.norm(slopes @ self.blind, axis=1)
        return unseen <= np.sqrt(_NEGLIGIBLE) * np.linalg.norm(slopes, axis=1)


def identifiability(jacobian: np.ndarray) -> Identifiability:
    """From the Jacobian at the optimum: a row for each run, a column for each parameter."""
    norms = np.linalg.norm(jacobian, axis=0)
    # A parameter that no run feels gets a tiny scale, so that any effect on a prediction shows.
    scale = np.where(norms > 0, norms, 1e-100)
    _, singular, directions = np.linalg.svd(jacobian / scale, full_matrices=False)
    rank = int(np.sum(singular > _NEGLIGIBLE))
    seen = directions[:rank]
    blind = np.eye(len(scale)) - seen.T @ seen
    covariance = seen.T / singular[:rank] ** 2 @ seen
    deviation = np.where(np.diag(blind) > _NEGLIGIBLE, np.inf, np.sqrt(np.diag(covariance)))
    return Identifiability(rank, scale, blind, covariance / np.outer(deviation, deviation))


def _groups(linked: np.ndarray) -> list[tuple[int, ...]]:
    """The connected sets of a symmetric relation."""
    reached = np.linalg.matrix_power(linked, len(linked))
    return sorted({tuple(np.flatnonzero(row).tolist()) for row in reached if row.any()})
