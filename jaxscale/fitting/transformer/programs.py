"""The two laws as compiled programs of a few fixed shapes, and how rows are fed through them.

Coordinates lie along the first axis, and so do the fields of the rows in a `table`, which is
quicker to pass than many small arrays. Each law has an outcome: the log of what a run would
measure, and the share of that which is overhead, where noise falls.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale import laws
from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.compilation import compiled
from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.blanks import each
from jaxscale.fitting.rows import WITHOUT_SYNC, Guesswork, Inputs, Rows
from jaxscale.fitting.transformer.coordinates import (
    LawCoordinates,
    memory_coefficients,
    time_coefficients,
    varied,
)
from jaxscale.laws.footprint import Memory
from jaxscale.laws.timing import Step

# Rows in one call: at the best fit, for a Jacobian, and under all the draws.
BEST_ROWS, SLOPE_ROWS, DRAWN_ROWS = 256, 16, 4
_FIELDS: Any = jax.tree.structure(Inputs(Model(0), Layout(0), Cluster(), Guesswork(), 0, Habits()))


def _step(coordinates: Array, table: Array) -> tuple[Step, Array, Array]:
    inputs = varied(coordinates, _FIELDS.unflatten(table))
    step = laws.step(time_coefficients(coordinates)._replace(habits=inputs.habits), *inputs[:3])
    useful = step.matmul + step.attention + step.elementwise + step.recompute
    modelled = step.total - step.unexplained
    left_out = (inputs.memory_kind == WITHOUT_SYNC) * (step.intra_node + step.inter_node)
    timed = step.total * (1 - left_out / modelled)
    return step, jnp.log(timed), 1 - useful / (modelled - left_out)


def _memory(coordinates: Array, table: Array) -> tuple[Memory, Array, Array]:
    inputs = varied(coordinates, _FIELDS.unflatten(table))
    model, layout, cluster = inputs[:3]
    known = Coefficients(memory=memory_coefficients(coordinates), habits=inputs.habits)
    held = laws.memory(known, model, layout)
    peaks = held.allocated, held.reserved, held.device, held.needed / cluster.memory
    peak = sum(jnp.where(inputs.memory_kind == kind, one, 0) for kind, one in enumerate(peaks))
    return held, jnp.log(peak), (inputs.memory_kind > 0) * (1 - held.allocated / held.device)


_LAWS = {"time": _step, "memory": _memory}
_PARTS = {"time": Step, "memory": Memory}


@jax.tree_util.register_static
class _LawName(str):
    """A key of `_LAWS`, as an argument that is not traced: each law gets its own program."""


@compiled
def _parts(law: _LawName, coordinates: Array, table: Array) -> Array:
    """For each row, the fields of its `Step` or `Memory`, and then the outcome."""
    return jnp.stack(jax.tree.leaves(_LAWS[law](coordinates, table)[:2]), axis=1)


@compiled
def _outcome(law: _LawName, coordinates: Array, table: Array) -> tuple[Array, Array]:
    """The outcome alone."""
    return _LAWS[law](coordinates, table)[1:]


@compiled
def _slopes(law: _LawName, coordinates: Array, table: Array) -> tuple[Array, ...]:
    """The outcome and its Jacobian. Each row has its own coordinates, so one pass gives that."""
    value, pull_back, overhead = jax.vjp(
        lambda at: _LAWS[law](at, table)[1:], coordinates, has_aux=True
    )
    return value, overhead, pull_back(jnp.ones_like(value))[0].T


def _in_chunks(call: Callable[..., Any], inputs: Inputs, size: int) -> Any:
    """`call(index, table)` on each chunk of rows. The last is filled up with its last row."""
    table, count = np.array(jax.tree.leaves(inputs), float), len(inputs.memory_kind)
    chunks = [np.minimum(np.arange(at, at + size), count - 1) for at in range(0, count, size)]
    results = [call(index, table[:, index]) for index in chunks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def parts(law: str, coordinates: np.ndarray, inputs: Inputs) -> Any:
    """A law's parts and then its outcome, with a column of coordinates for each row."""
    program = partial(_parts, _LawName(law))
    found = _in_chunks(lambda at, table: program(coordinates[:, at], table), inputs, BEST_ROWS).T
    return _PARTS[law](*found[:-1]), found[-1]


def usual_parts(space: LawCoordinates, rows: Rows) -> Any:
    """The same by the habits of each row's framework, before anything is learned."""
    return parts(space.name, each(rows.framework, space.usual).T, rows.inputs)


def slopes(law: str, coordinates: np.ndarray, inputs: Inputs) -> Any:
    """The same for its outcome and then its Jacobian."""
    program = partial(_slopes, _LawName(law))
    return _in_chunks(lambda at, table: program(coordinates[:, at], table), inputs, SLOPE_ROWS)


def outcomes(law: str, draws: np.ndarray, inputs: Inputs) -> Any:
    """Each row's outcome under each column of `draws`. Draws lie along the last axis."""
    program = partial(_outcome, _LawName(law))
    return _in_chunks(lambda _, table: program(draws, table[..., None]), inputs, DRAWN_ROWS)
