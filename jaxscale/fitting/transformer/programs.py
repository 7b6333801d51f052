"""The two laws as compiled programs of a few fixed shapes, and how rows are fed through them.

Coordinates lie along the first axis, and so do the fields of the rows in a `table`, which is
quicker to pass than many small arrays. Each law has an outcome: the log of what a run would
measure, and the share of that which is overhead, where noise falls.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale import laws
from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.compilation import compiled
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.rows import Guesswork, Inputs
from jaxscale.fitting.transformer.coordinates import memory_coefficients, time_coefficients, varied
from jaxscale.laws.footprint import Memory
from jaxscale.laws.timing import Step

# Rows in one call: at the best fit, for a Jacobian, and under all the draws.
BEST_ROWS, SLOPE_ROWS, DRAWN_ROWS = 256, 16, 4
_FIELDS: Any = jax.tree.structure(Inputs(Model(0), Layout(0), Cluster(), Guesswork(), 0))


def _step(coordinates: Array, table: Array) -> tuple[Step, Array, Array]:
    step = laws.step(time_coefficients(coordinates), *varied(coordinates, _FIELDS.unflatten(table)))
    useful = step.matmul + step.attention + step.elementwise + step.recompute
    return step, jnp.log(step.total), 1 - useful / (step.total - step.unexplained)


def _memory(coordinates: Array, table: Array) -> tuple[Memory, Array, Array]:
    inputs = _FIELDS.unflatten(table)
    model, layout, cluster = varied(coordinates, inputs)
    held = laws.memory(Coefficients(memory=memory_coefficients(coordinates)), model, layout)
    peaks = held.allocated, held.reserved, held.device, held.needed / cluster.memory
    peak = sum(jnp.where(inputs.memory_kind == kind, one, 0) for kind, one in enumerate(peaks))
    return held, jnp.log(peak), jnp.zeros_like(peak)


def _slopes(law: Callable[..., Any], coordinates: Array, table: Array) -> tuple[Array, ...]:
    """The outcome and its Jacobian. Each row has its own coordinates, so one pass gives that."""
    value, pull_back, overhead = jax.vjp(lambda at: law(at, table)[1:], coordinates, has_aux=True)
    return value, overhead, pull_back(jnp.ones_like(value))[0].T


@compiled
def time_parts(coordinates: Array, table: Array) -> Array:
    """For each row, the fields of its `Step` and then the outcome."""
    return jnp.stack(jax.tree.leaves(_step(coordinates, table)[:2]), axis=1)


@compiled
def memory_parts(coordinates: Array, table: Array) -> Array:
    """For each row, the fields of its `Memory` and then the outcome."""
    return jnp.stack(jax.tree.leaves(_memory(coordinates, table)[:2]), axis=1)


@compiled
def time_outcome(coordinates: Array, table: Array) -> tuple[Array, Array]:
    """The outcome alone."""
    return _step(coordinates, table)[1:]


@compiled
def memory_outcome(coordinates: Array, table: Array) -> tuple[Array, Array]:
    """The outcome alone."""
    return _memory(coordinates, table)[1:]


@compiled
def time_slopes(coordinates: Array, table: Array) -> tuple[Array, ...]:
    """The outcome, and its Jacobian with a row for each row."""
    return _slopes(_step, coordinates, table)


@compiled
def memory_slopes(coordinates: Array, table: Array) -> tuple[Array, ...]:
    """The outcome, and its Jacobian with a row for each row."""
    return _slopes(_memory, coordinates, table)


_OUTCOME = {"time": time_outcome, "memory": memory_outcome}
_SLOPES = {"time": time_slopes, "memory": memory_slopes}
_PARTS = {"time": (time_parts, Step), "memory": (memory_parts, Memory)}


def _in_chunks(call: Callable[..., Any], inputs: Inputs, size: int) -> Any:
    """`call(index, table)` on each chunk of rows. The last is filled up with its last row."""
    table, count = np.array(jax.tree.leaves(inputs), float), len(inputs.memory_kind)
    chunks = [np.minimum(np.arange(at, at + size), count - 1) for at in range(0, count, size)]
    results = [call(index, table[:, index]) for index in chunks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def parts(law: str, coordinates: np.ndarray, inputs: Inputs) -> Any:
    """A law's parts and then its outcome, with a column of coordinates for each row."""
    program, kind = _PARTS[law]
    found = _in_chunks(lambda at, table: program(coordinates[:, at], table), inputs, BEST_ROWS).T
    return kind(*found[:-1]), found[-1]


def slopes(law: str, coordinates: np.ndarray, inputs: Inputs) -> Any:
    """The same for its outcome and then its Jacobian."""
    return _in_chunks(lambda at, table: _SLOPES[law](coordinates[:, at], table), inputs, SLOPE_ROWS)


def outcomes(law: str, draws: np.ndarray, inputs: Inputs) -> Any:
    """Each row's outcome under each column of `draws`. Draws lie along the last axis."""
    return _in_chunks(lambda _, table: _OUTCOME[law](draws, table[..., None]), inputs, DRAWN_ROWS)
