"""A Gauss-Newton optimiser, as an optax chain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxscale.core.numerics import Optimum

SKIP = -1


class Expansion(NamedTuple):
    """A loss near a position. `curvature` is a positive-definite stand-in for its Hessian."""

    value: jax.Array
    gradient: jax.Array
    curvature: jax.Array
    extras: Any = None


def scale_by_curvature() -> optax.GradientTransformationExtraArgs:
    """Turn a gradient into a Newton step. The state is the loss that the step expects to save."""

    def update(
        gradient: Any, state: Any, params: Any = None, **extra: Any
    ) -> tuple[jax.Array, jax.Array]:
        factor = jnp.linalg.cholesky(extra["curvature"], symmetrize_input=False)
        step = jax.scipy.linalg.cho_solve((factor, True), gradient)
        return step, step @ gradient / 2

    return optax.GradientTransformationExtraArgs(lambda _: jnp.asarray(jnp.inf), update)


def gauss_newton(
    loss: Callable[[jax.Array], jax.Array],
    expand: Callable[[jax.Array], Expansion],
    start: jax.Array,
    max_steps: jax.Array | int,
    tolerance: jax.Array | float,
) -> tuple[Optimum, Expansion]:
    """Minimise `loss` until a step would save less than `tolerance`. Call it inside `jit`.

    Returns the optimum and the expansion there. With `max_steps` of `SKIP` nothing is evaluated,
    and the loss is infinite.
    """
    solver = optax.chain(
        scale_by_curvature(),
        optax.clip_by_global_norm(3.0),
        optax.scale(-1.0),
        optax.scale_by_backtracking_linesearch(
            8, slope_rtol=0.1, decrease_factor=0.4, increase_factor=2.5
        ),
    )

    def value_fn(position: jax.Array, curvature: jax.Array) -> jax.Array:
        return loss(position)  # the line search insists on handing over every extra argument

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        position, state, count = carry[:3]
        here = expand(position)
        updates, state = solver.update(
            here.gradient,
            state,
            position,
            value=here.value,
            grad=here.gradient,
            value_fn=value_fn,
            curvature=here.curvature,
        )
        return optax.apply_updates(position, updates), state, count + 1, position, here

    def unfinished(carry: tuple[Any, ...]) -> jax.Array:
        return (carry[1][0] > tolerance) & (carry[2] <= max_steps)

    # The last step is dropped for the expansion before it, so that `expand` is compiled once.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(expand, start))
    first = (start, solver.init(start), 0, start, blank)
    _, state, count, position, here = jax.lax.while_loop(unfinished, step, first)
    finite = jnp.isfinite(here.value) & (count > 0)
    # A NaN gradient ends the loop too, and fails this comparison.
    converged = finite & (state[0] <= 100 * tolerance)
    return Optimum(position, jnp.where(finite, here.value, jnp.inf), converged), here
