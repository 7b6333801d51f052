"""Evaluate the law on NumPy arrays of any length, with one compiled program."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxscale import laws
from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients, Continuation
from jaxscale.core.compilation import compiled
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws.timing import Step

DRAWS = 512
_ROWS = 4
_LAW_ALONE = Continuation(*np.ones((len(Continuation._fields), DRAWS)))  # saves a second program


@compiled
def _steps(draws: Coefficients, model: Model, layout: Array, cluster: Array) -> jax.Array:
    return jax.numpy.stack(laws.step(draws, model, Layout(*layout[..., None]), Cluster(*cluster)))


def quantiles(draws: Array, shares: ArrayLike) -> Array:
    """`np.quantile` of a vector, without the checks that take ten times as long as the sort."""
    return np.interp(np.multiply(shares, len(draws) - 1), np.arange(len(draws)), np.sort(draws))


def as_matrix(fields: tuple[Array, ...], length: int | None = None) -> np.ndarray:
    """A row for each field, with single values repeated."""
    matrix = np.empty((len(fields), length or max(map(np.size, fields))))
    for row, field in zip(matrix, fields, strict=True):
        row[:] = field
    return matrix


def take(layout: Layout, rows: Array) -> Layout:
    """The layouts that a mask or an index picks."""
    return Layout(*as_matrix(layout)[:, rows])


def over_draws(draws: Coefficients, model: Model, layout: Layout, cluster: Cluster) -> Step:
    """Each layout's step under each draw: arrays of shape (layouts, draws).

    A field of `cluster` may have a value for each draw.
    """
    draws = draws._replace(continuation=draws.continuation or _LAW_ALONE)
    matrix, ratings = as_matrix(layout), as_matrix(cluster, DRAWS)
    count, model = matrix.shape[1], Model(*map(float, model))
    padded = matrix[:, np.minimum(np.arange(-(-count // _ROWS) * _ROWS), count - 1)]
    blocks = [
        _steps(draws, model, padded[:, at : at + _ROWS], ratings) for at in range(0, count, _ROWS)
    ]
    return Step(*np.concatenate(blocks, axis=1)[:, :count])


def at_point(coefficients: Coefficients, model: Model, layout: Layout, cluster: Cluster) -> Step:
    """Each layout's step under one set of coefficients."""
    copies = jax.tree.map(lambda leaf: np.asarray(leaf)[None].repeat(DRAWS, axis=0), coefficients)
    distinct, which = np.unique(as_matrix(layout), axis=1, return_inverse=True)
    firsts = [
        np.array(over_draws(copies, model, Layout(*block), cluster))[..., 0]
        for block in np.array_split(distinct, -(-distinct.shape[1] // 256), axis=1)
    ]
    return Step(*np.concatenate(firsts, axis=1)[:, which.ravel()])
