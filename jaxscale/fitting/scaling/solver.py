"""The jitted core: find each regime's mode with optax, then draw around the modes.

A position holds standard normal values: first those behind the drift, then those behind the
coordinates. The log of each observation is linear in the drift, which is therefore integrated out
exactly while drawing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxscale import laws
from jaxscale.core.arrays import Array
from jaxscale.core.compilation import compiled
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.coordinates import DRIFT, SIZE, Scales, heavy_tailed, to_coefficients
from jaxscale.fitting.scaling.gauss_newton import Expansion, gauss_newton

OUTLIER_SCALE = 0.6  # of a bad run's log time
# Observations are padded to one of these lengths, so that a new table compiles nothing new. They
# are worked through in chunks of the size given, so that padding costs nothing.
CHUNKS = {64: 8, 512: 128}


class Observations(NamedTuple):
    """What was measured, along the last axis, padded with copies of weight zero.

    Attributes:
        layout: the fields of a `Layout`, one row each.
        parts: how much of compute, stragglers, data loading, exposed communication and one whole
            all-reduce each observation adds up, one row each.
        value: its log, in units of the reference compute time.
        basis: how much of each entry of the drift applies to it, one row each.
        weight: how much it counts: at most 1, and 0 for padding.
        outlier_prior: the prior probability that it is a bad run.
        degrees: those of the Student's t that it otherwise scatters by.
    """

    layout: Array
    parts: Array
    value: Array
    basis: Array
    weight: Array
    outlier_prior: Array
    degrees: Array


class Regime(NamedTuple):
    """One kind of job: a prior on the coordinates, and the sizes of noise and drift."""

    mean: Array
    factor: Array
    noise: Array
    walk: Array


class Mode(NamedTuple):
    """The best fit under one regime.

    Attributes:
        log_evidence: Laplace's approximation to the probability of the observations.
        root: the Cholesky factor of the curvature, with the drift's rows first.
        precision: the weight of each observation's squared residual, low for a bad run.
        residual: each observation's log, less the fit's.
        outlier_posterior: the probability that each observation is a bad run.
        overhead: the share of each observation's step that is not compute.
    """

    position: Array
    loss: Array
    converged: Array
    log_evidence: Array
    root: Array
    precision: Array
    residual: Array
    outlier_posterior: Array
    overhead: Array


def _fold(step: Callable[..., Any], first: Any, data: Observations, *others: Array) -> Any:
    """Apply `step(state, offset, data, *others)` to each chunk that holds a real observation."""
    size = CHUNKS[len(data.value)]

    def body(index: Array, state: Any) -> Any:
        cut = partial(
            jax.lax.dynamic_slice_in_dim, start_index=index * size, slice_size=size, axis=-1
        )
        return step(state, index * size, *jax.tree.map(cut, (data, *others)))

    return jax.lax.fori_loop(0, -(-jnp.count_nonzero(data.weight) // size), body, first)


def _modelled(coordinates: Array, scales: Scales, data: Observations) -> tuple[Array, Array]:
    """The log of each observation before drift, and its step's overhead share."""
    coefficients = to_coefficients(coordinates, scales)
    step = laws.step(coefficients, scales.model, Layout(*data.layout), scales.cluster)
    parts = (
        step.compute + step.contention,
        step.stragglers,
        step.data_loading,
        step.intra_node + step.inter_node,
        step.allreduce,
    )
    total = sum(weight * part for weight, part in zip(data.parts, parts, strict=True))
    return jnp.log(total), 1 - step.compute / step.total


def _misfit(residual: Array, noise: Array, data: Observations) -> tuple[Array, Array, Array]:
    """Negative log-likelihood, with each row's precision and its probability of being bad."""
    spread = data.degrees * noise**2 + residual**2
    # The last term is the log of the t density's constant, to within 0.001.
    ordinary = (
        jnp.log((1 - data.outlier_prior) / noise)
        - (data.degrees + 1) / 2 * jnp.log(spread / (data.degrees * noise**2))
        - 1 / (4 * data.degrees)
    )
    bad = jnp.log(data.outlier_prior / OUTLIER_SCALE) - (residual / OUTLIER_SCALE) ** 2 / 2
    either = jnp.logaddexp(ordinary, bad)
    outlier_posterior = jnp.exp(bad - either)
    precision = (1 - outlier_posterior) * (data.degrees + 1) / spread
    precision += outlier_posterior / OUTLIER_SCALE**2
    return -data.weight @ either, data.weight * precision, outlier_posterior


def loss(position: Array, regime: Regime, scales: Scales, data: Observations) -> Array:
    """The negative log posterior that optax minimises."""
    coordinates = regime.mean + regime.factor @ heavy_tailed(position[DRIFT:])
    drift = regime.walk * position[:DRIFT]

    def add(total: Array, _: Array, rows: Observations, noise: Array) -> Array:
        residual = rows.value - drift @ rows.basis - _modelled(coordinates, scales, rows)[0]
        return total + _misfit(residual, noise, rows)[0]

    return _fold(add, position @ position / 2, data, regime.noise)


def expand(position: Array, regime: Regime, scales: Scales, data: Observations) -> Expansion:
    """The loss, its gradient and its Gauss-Newton curvature, with the last fields of `Mode`."""
    normal = position[DRIFT:]
    stretched, slope = jax.jvp(heavy_tailed, (normal,), (jnp.ones_like(normal),))
    coordinates = regime.mean + regime.factor @ stretched

    def add(total: Expansion, offset: Array, rows: Observations, noise: Array) -> Expansion:
        # With its own copy of the coordinates for each row, one backward pass gives the Jacobian.
        copies = jnp.broadcast_to(coordinates[:, None], (SIZE, len(noise)))
        model = partial(_modelled, scales=scales, data=rows)
        fitted, pull_back, overhead = jax.vjp(model, copies, has_aux=True)
        drift_part = regime.walk[:, None] * rows.basis
        model_part = (regime.factor * slope).T @ pull_back(jnp.ones_like(fitted))[0]
        jacobian = jnp.concatenate([drift_part, model_part])
        residual = rows.value - fitted - position[:DRIFT] @ drift_part
        misfit, precision, outlier_posterior = _misfit(residual, noise, rows)
        extras = jnp.stack([precision, residual, outlier_posterior, overhead])
        return Expansion(
            total.value + misfit,
            total.gradient - jacobian @ (precision * residual),
            total.curvature + (jacobian * precision) @ jacobian.T,
            jax.lax.dynamic_update_slice_in_dim(total.extras, extras, offset, axis=1),
        )

    blank = jnp.zeros((4, len(data.value)))
    prior = Expansion(position @ position / 2, position, jnp.eye(DRIFT + SIZE), blank)
    return _fold(add, prior, data, regime.noise)


@compiled
def find_modes(
    starts: Array,
    regimes: Regime,
    scales: Scales,
    data: Observations,
    max_steps: Array,
    tolerance: Array,
) -> Mode:
    """The mode of each regime, from its start and within its own number of steps."""

    def solve(problem: tuple[Array, Regime, Array]) -> Mode:
        start, regime, steps = problem
        fixed: dict[str, Any] = {"regime": regime, "scales": scales, "data": data}
        near = jax.jit(partial(expand, **fixed))  # traced once, though used twice
        best, here = gauss_newton(partial(loss, **fixed), near, start, steps, tolerance)
        root = jnp.linalg.cholesky(here.curvature, symmetrize_input=False)
        evidence = -best.loss - jnp.sum(jnp.log(jnp.diagonal(root)))
        return Mode(*best, evidence, root, *here.extras)

    return jax.lax.map(solve, (starts, regimes, max_steps))


class Randomness(NamedTuple):
    """The random numbers behind one block of chains. Chains lie along the last axis."""

    kicks: Array
    thresholds: Array
    drift: Array


class Proposal(NamedTuple):
    """A mode in the form that the sampler needs.

    Attributes:
        centre: the normal values behind the mode's coordinates.
        spread: a square root of their covariance, with the drift integrated out.
        gain: from residuals to the drift's whitened conditional mean.
        drift_spread: from whitened values to the drift.
    """

    mean: Array
    factor: Array
    centre: Array
    spread: Array
    precision: Array
    gain: Array
    drift_spread: Array


@compiled
def draw(
    proposals: Proposal,
    scales: Scales,
    data: Observations,
    randomness: Randomness,
    strides: Array,
) -> tuple[Array, Array]:
    """Coordinates and drift at the ends of short Markov chains, one block to each proposal.

    The steps are preconditioned Crank-Nicolson (Cotter et al. 2013) about the Laplace
    approximation, so they correct it where the posterior is not normal.
    """

    def add(
        coordinates: Array, total: Any, _: Array, rows: Observations, *weights: Array
    ) -> tuple[Array, Array]:
        gain, precision = weights
        by_chain = rows._replace(layout=rows.layout[..., None], parts=rows.parts[..., None])
        residual = rows.value[:, None] - _modelled(coordinates, scales, by_chain)[0]
        return total[0] + gain @ residual, total[1] + precision @ residual**2

    def block(inputs: tuple[Proposal, Randomness]) -> tuple[Array, Array]:
        proposal, random = inputs
        nothing = jnp.zeros_like(random.drift), jnp.zeros_like(random.drift[0])

        def step(state: tuple[Array, ...], variates: tuple[Array, ...]) -> tuple[tuple, None]:
            kick, threshold, stride = variates
            white = jnp.sqrt(1 - stride**2) * state[1] + stride * kick
            normal = proposal.centre[:, None] + proposal.spread @ white
            coordinates = proposal.mean[:, None] + proposal.factor @ heavy_tailed(normal)
            explained, misfit = _fold(
                partial(add, coordinates), nothing, data, proposal.gain, proposal.precision
            )
            misfit -= jnp.sum(explained**2, axis=0)
            weight = (jnp.sum(white**2 - normal**2, axis=0) - misfit) / 2
            accept = weight - state[0] > threshold
            candidate = (weight, white, coordinates, explained)
            return tuple(map(partial(jnp.where, accept), candidate, state)), None

        zeros = jnp.zeros_like(random.kicks[0])
        first = (jnp.full(zeros.shape[1], -jnp.inf), zeros, zeros, nothing[0])
        last, _ = jax.lax.scan(step, first, (random.kicks, random.thresholds, strides))
        return last[2], proposal.drift_spread @ (last[3] + random.drift)

    return jax.vmap(block)((proposals, randomness))
