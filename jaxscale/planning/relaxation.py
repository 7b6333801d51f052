"""A smooth surrogate of the planning problem, and its descent with optax.

Every field of a layout becomes a real number. The time at a confidence becomes that of a log-normal
with the mean and spread of a few draws, and each limit becomes a steep penalty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxscale import laws
from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.compilation import compiled
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws.failures import goodput
from jaxscale.planning.goals import Candidate, Goal
from jaxscale.planning.space import COLUMN
from jaxscale.planning.workload import Workload

FEW_DRAWS = 32
_LANES = 16  # descents in one compiled call
_BLOCK = 256  # layouts in one compiled call
_STEPS = 80
_PENALTY = 10.0
_CORNER = 0.01  # width of the penalty's bend, in the log of what is limited


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Structure:
    tree: Any
    shapes: tuple[tuple[int, ...], ...]


class Surrogate(NamedTuple):
    """All that the smooth law needs of one candidate.

    It is one vector, since passing a hundred small arrays would take longer than the law does.
    """

    numbers: Array
    structure: _Structure

    def parts(self) -> tuple[Coefficients, Model, Cluster, Workload, jax.Array]:
        """The draws, the model, the cluster, the work, and the confidence in sigmas."""
        shapes = self.structure.shapes
        pieces = jnp.split(self.numbers, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return jax.tree.unflatten(self.structure.tree, map(jnp.reshape, pieces, shapes))


def few_of(draws: np.ndarray, count: int = FEW_DRAWS) -> np.ndarray:
    """An even spread of `draws`."""
    return draws[np.arange(count) * len(draws) // count]


def surrogate_of(candidate: Candidate, work: Workload, goal: Goal) -> Surrogate:
    """The surrogate of one candidate, with the typical failures and as few critical batches."""
    count = len(jax.tree.leaves(candidate.few_draws)[0])
    critical = few_of(work.critical_batch) if count > 1 else np.median(work.critical_batch)
    work = work._replace(critical_batch=critical, failures=jax.tree.map(np.median, work.failures))
    sigmas = NormalDist().inv_cdf(goal.confidence)
    parts = candidate.few_draws, candidate.model, candidate.cluster, work, sigmas
    leaves, tree = jax.tree.flatten(parts)
    numbers = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
    return Surrogate(numbers, _Structure(tree, tuple(map(np.shape, leaves))))


def _logs(surrogate: Surrogate, layout: Layout) -> jax.Array:
    """The logs of the share of memory in use, and of the time to train."""
    draws, model, cluster, work, sigmas = surrogate.parts()
    seconds = work.steps(layout.global_batch) * laws.step(draws, model, layout, cluster).total
    share = work.goodput if work.failures is None else goodput(work.failures, layout.devices)
    times = jnp.log(seconds / share)
    memory = jnp.array(-1.0)
    if draws.memory is not None:
        memory = jnp.log(laws.memory(draws, model, layout).needed / cluster.memory).mean()
    return jnp.stack([memory, times.mean() + sigmas * jnp.sqrt(times.var() + 1e-12)])


@compiled
def _block_logs(surrogate: Surrogate, rows: jax.Array) -> jax.Array:
    return jax.vmap(lambda fields: _logs(surrogate, Layout(*fields)), in_axes=1)(rows)


def screen(surrogate: Surrogate, rows: np.ndarray) -> np.ndarray:
    """For each row, the surrogate's logs of the share of memory and of the time."""
    padded = rows[np.arange(math.ceil(len(rows) / _BLOCK) * _BLOCK).clip(max=len(rows) - 1)]
    blocks = padded.reshape(-1, _BLOCK, len(COLUMN)).transpose(0, 2, 1)
    return np.concatenate([_block_logs(surrogate, block) for block in blocks])[: len(rows)]


class Descent(NamedTuple):
    """One descent in a box of layouts.

    Attributes:
        margins: what the surrogate's two logs lack, as far as is known.
        position: where it starts along each field, from 0 to 1.
        growth: the log of each field's range, after adding 1 to both ends.
        global_batch: 0 where it is free.
        limits: the logs of the deadline and the budget.
    """

    surrogate: Surrogate
    margins: np.ndarray
    position: np.ndarray
    low: np.ndarray
    growth: np.ndarray
    global_batch: float
    devices_per_node: float
    price_per_second: float
    cheapest: bool
    limits: np.ndarray

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        surrogate: Surrogate,
        margins: np.ndarray,
        goal: Goal,
        start: Layout,
    ) -> "Descent":
        """The descent over a candidate's whole space, from the position `start`."""
        low, high = candidate.space.bounds
        return cls(
            surrogate,
            margins,
            np.array(start, float),
            low,
            np.log1p((high - low) / (np.abs(low) + 1)),
            float(candidate.space.global_batch or 0),
            float(candidate.cluster.devices_per_node),
            candidate.price_per_second,
            goal.cheapest,
            np.log(np.minimum(goal[:2], 1e300)),
        )


def _layout(position: jax.Array, descent: Descent) -> tuple[Layout, jax.Array]:
    """The layout at a point of the unit cube, and logs that are above zero where it cannot be."""
    low = descent.low
    asked = Layout(*(low + (jnp.abs(low) + 1) * jnp.expm1(position * descent.growth)))
    devices = jnp.maximum(asked.devices, asked.model_parallel)
    micro_batches = devices / asked.model_parallel * asked.batch_per_device
    held = descent.global_batch > 0
    steps = jnp.where(held, descent.global_batch / micro_batches, asked.accumulation)
    layout = asked._replace(
        devices=devices,
        nodes=jnp.maximum(devices / descent.devices_per_node, 1),
        accumulation=jnp.maximum(steps, 1),
    )
    # A whole replica and a whole micro-step are allowed, so the penalty starts a little past them.
    shortfall = jnp.log(jnp.stack([asked.model_parallel / asked.devices, 1 / steps]))
    return layout, shortfall - 5 * _CORNER


def _loss(position: jax.Array, descent: Descent) -> jax.Array:
    layout, impossible = _layout(position, descent)
    memory, time = _logs(descent.surrogate, layout) + descent.margins
    cost = time + jnp.log(layout.nodes * descent.price_per_second)
    excess = jnp.concatenate([impossible, memory[None], jnp.stack([time, cost]) - descent.limits])
    penalty = _PENALTY * _CORNER * jax.nn.softplus(excess / _CORNER).sum()
    return jnp.where(descent.cheapest, cost, time) + penalty


@compiled
def _descend(descents: Descent) -> jax.Array:
    """For each descent, the best layout on its path."""
    # Short memories, since the penalty's slope comes and goes and dwarfs the objective's.
    solver = optax.adam(optax.exponential_decay(0.1, _STEPS, 0.03), b1=0.7, b2=0.85)

    def one(descent: Descent) -> jax.Array:
        def step(carry: tuple, _: None) -> tuple[tuple, tuple[jax.Array, jax.Array]]:
            position, state = carry
            loss, gradient = jax.value_and_grad(_loss)(position, descent)
            update, state = solver.update(jnp.nan_to_num(gradient), state)
            return (jnp.clip(position + update, 0, 1), state), (loss, position)

        first = descent.position, solver.init(descent.position)
        losses, path = jax.lax.scan(step, first, length=_STEPS)[1]
        return jnp.stack(_layout(path[jnp.nanargmin(losses)], descent)[0])

    return jax.vmap(one)(descents)


def descend(descents: Sequence[Descent]) -> list[np.ndarray]:
    """The fractional row that each descent reaches. All offers share the same compiled calls."""
    points: list[np.ndarray] = []
    for first in range(0, len(descents), _LANES):
        lanes = list(descents[first : first + _LANES])
        padded = lanes + lanes[-1:] * (_LANES - len(lanes))
        points.extend(_descend(jax.tree.map(lambda *each: np.array(each), *padded))[: len(lanes)])
    return points
