"""Least squares inside bounds: Levenberg-Marquardt, as an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_MAX_STEPS = 300
_MAX_DAMPING = 1e10


class DampingState(NamedTuple):
    """The damping, each parameter's largest sensitivity so far, and whether to stop."""

    damping: jax.Array
    scale: jax.Array
    finished: jax.Array


def levenberg_marquardt(
    low: jax.Array, high: jax.Array, tolerance: jax.Array
) -> optax.GradientTransformationExtraArgs:
    """Damped Gauss-Newton steps for half a sum of squares (More 1978), kept from `low` to `high`.

    `update` takes `jacobian`, `value` and `value_fn`. A step that does not lower the value is not
    taken, and the next is damped more. The parameters' units do not matter.
    """

    def init(position: jax.Array) -> DampingState:
        return DampingState(jnp.asarray(1e-6), jnp.zeros_like(position), jnp.asarray(False))

    def update(gradient: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        held = ((params <= low) & (gradient > 0)) | ((params >= high) & (gradient < 0))
        norms = jnp.linalg.norm(extra["jacobian"], axis=0)
        scale = jnp.maximum(state.scale, norms)
        inverse = jnp.where(held | (scale == 0), 0, 1 / scale)
        jacobian, slope = extra["jacobian"] * inverse, gradient * inverse
        # The second term keeps the matrix invertible where two parameters do the same thing.
        curvature = jacobian.T @ jacobian + jnp.diag(1e-13 * (norms * inverse) ** 2 + 1e-30)
        step = -jnp.linalg.solve(curvature + state.damping * jnp.eye(len(slope)), slope)
        target = optax.projections.projection_box(params + step * inverse, low, high)
        better = extra["value_fn"](target) < extra["value"]  # false for NaN
        # By the undamped step, since damping hides what lies along a narrow valley.
        settled = slope @ jnp.linalg.solve(curvature, slope) <= tolerance * extra["value"]
        next_damping = jnp.maximum(state.damping * jnp.where(better, 0.1, 5), 1e-30)
        finished = settled | (next_damping > _MAX_DAMPING)
        return jnp.where(better, target - params, 0), DampingState(next_damping, scale, finished)

    return optax.GradientTransformationExtraArgs(init, update)


class Solution(NamedTuple):
    """Where a fit ended, its sum of squares, and the length of each column of its Jacobian."""

    position: Any
    squares: Any
    sensitivity: Any
    converged: Any


def solve(
    residuals: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    low: jax.Array,
    high: jax.Array,
    tolerance: jax.Array,
) -> Solution:
    """Minimise the squares of `residuals`, until a step would save under `tolerance` of them."""
    solver = levenberg_marquardt(low, high, tolerance)

    def loss(position: jax.Array) -> jax.Array:
        return jnp.sum(residuals(position) ** 2) / 2

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        position, state, count = carry
        jacobian = jax.jacfwd(residuals)(position)
        gradient, value = residuals(position) @ jacobian, loss(position)
        updates, state = solver.update(
            gradient, state, position, jacobian=jacobian, value=value, value_fn=loss
        )
        moved = optax.apply_updates(position, updates)
        return optax.projections.projection_box(moved, low, high), state, count + 1

    def unfinished(carry: tuple[Any, ...]) -> jax.Array:
        return ~carry[1].finished & (carry[2] < _MAX_STEPS)

    position, state, _ = jax.lax.while_loop(unfinished, step, (start, solver.init(start), 0))
    squares = 2 * loss(position)
    sensitivity = jnp.linalg.norm(jax.jacfwd(residuals)(position), axis=0)
    finite = jnp.isfinite(squares) & jnp.isfinite(sensitivity).all()
    return Solution(position, jnp.where(finite, squares, jnp.inf), sensitivity, state.finished)
