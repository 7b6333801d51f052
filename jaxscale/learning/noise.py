"""The gradient noise scale, estimated inside a data-parallel step."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxscale.core.errors import InputError
from jaxscale.core.units import parse_number


class NoiseScaleState(NamedTuple):
    """The running estimate. Read a field with `optax.tree.get(opt_state, "noise_scale")`.

    Attributes:
        noise_scale: `gradient_noise` over `gradient_signal`, in samples. Infinite while the signal
            cannot be told from zero.
        gradient_noise: tr(Sigma), the variance of one sample's gradient, summed over parameters.
        gradient_signal: |G|^2, the squared norm of the true gradient.
        smoothing_weight: the total weight of the steps seen, which rises from 0 to 1.
    """

    noise_scale: jax.Array
    gradient_noise: jax.Array
    gradient_signal: jax.Array
    smoothing_weight: jax.Array


def noise_scale(
    axis_name: Hashable, batch_per_device: float, *, decay: float = 0.99
) -> optax.GradientTransformation:
    """Average gradients over devices, and estimate their noise scale tr(Sigma) / |G|^2 on the way.

    Put it first in the optimiser's chain, in place of the step's own `pmean`. It takes the gradient
    of each device's mean loss and passes on the average; its own traffic is one more scalar. From
    N gradients g_i of b samples each, with mean g (McCandlish et al. 2018, appendix A.1):

        tr(Sigma) = b * sum |g_i - g|^2 / (N - 1)        |G|^2 = |g|^2 - tr(Sigma) / (N * b)

    Both are unbiased and their ratio is not, so each is smoothed before they are divided. A step
    whose gradient is not finite leaves the estimate as it was.

    `shard_map` sums the gradient of a replicated parameter before the step can see it. Take the
    gradient at `jax.lax.pcast(params, axis_name, to="varying")` to keep each device's own.

    Args:
        axis_name: the data-parallel axis of `pmap` or `shard_map`, or a tuple of axes.
        batch_per_device: samples behind one device's gradient, accumulated ones included.
        decay: of the moving averages, which span about 1 / (1 - decay) steps.

    >>> optimizer = optax.chain(noise_scale("data", batch_per_device=8), optax.sgd(0.1))
    >>> update = jax.vmap(optimizer.update, (0, None), None, axis_name="data")
    >>> _, state = update(jnp.array([1.0, 3.0]), optimizer.init(0.0))
    >>> round(float(optax.tree.get(state, "noise_scale")), 2)
    5.33
    """
    batch = parse_number(batch_per_device, "batch_per_device")
    if not 0 <= decay < 1:
        raise InputError(f"decay: {decay} is not from 0 to below 1. Try 0.99.")

    def init(params: Any) -> NoiseScaleState:
        return NoiseScaleState(*(jnp.zeros((), jnp.float32) for _ in NoiseScaleState._fields))

    def update(gradient: Any, state: NoiseScaleState, params: Any = None) -> tuple[Any, Any]:
        devices = _count_devices(axis_name)
        _check_not_summed(gradient, axis_name)
        mean = jax.lax.pmean(gradient, axis_name)
        scatter = jax.lax.psum(_squared_norm(optax.tree.sub(gradient, mean)), axis_name)
        noise = batch * scatter / (devices - 1)
        signal = _squared_norm(mean) - noise / (devices * batch)
        return mean, _smooth(state, noise, signal, decay)

    return optax.GradientTransformation(init, update)


def _squared_norm(tree: Any) -> jax.Array:
    """In float32, since squares of half-precision numbers overflow or vanish."""
    squares = (jnp.abs(leaf).astype(jnp.float32) ** 2 for leaf in jax.tree.leaves(tree))
    return sum(map(jnp.sum, squares), jnp.float32(0))


def _smooth(
    state: NoiseScaleState, noise: jax.Array, signal: jax.Array, decay: float
) -> NoiseScaleState:
    weight = state.smoothing_weight + (1 - decay) * (1 - state.smoothing_weight)
    share = (1 - decay) / weight  # 1 on the first step, so the zeros of `init` leave no trace
    noise = state.gradient_noise + share * (noise - state.gradient_noise)
    signal = state.gradient_signal + share * (signal - state.gradient_signal)
    ratio = jnp.where(signal > 0, noise / jnp.where(signal > 0, signal, 1), jnp.inf)
    usable = jnp.isfinite(noise) & jnp.isfinite(signal)
    return optax.tree.where(usable, NoiseScaleState(ratio, noise, signal, weight), state)


def _count_devices(axis_name: Hashable) -> int:
    try:
        devices = jax.lax.axis_size(axis_name)
    except NameError:
        raise InputError(
            f"noise_scale: no axis is named {axis_name!r} here. Call the optimiser's update inside "
            "pmap or shard_map, and give noise_scale the name of its data axis."
        ) from None
    if devices < 2:
        raise InputError(
            f"noise_scale: the axis {axis_name!r} has one device, so there is nothing to compare. "
            "Use two or more, or split the batch with jax.vmap(..., axis_name=...)."
        )
    return devices


def _check_not_summed(gradient: Any, axis_name: Hashable) -> None:
    """Refuse a gradient that `shard_map` knows to be the same on every device."""

    def varies_over(value: Any) -> frozenset[Hashable]:
        return jax.typeof(value).manual_axis_type.varying

    # Empty under pmap and vmap, and with check_vma=False: none of them sums a gradient unasked.
    axes = varies_over(jax.lax.axis_index(axis_name))
    if axes and not any(axes <= varies_over(leaf) for leaf in jax.tree.leaves(gradient)):
        raise InputError(
            f"noise_scale: the gradient is already reduced over {axis_name!r}, so its noise is "
            f'lost. Take it at jax.lax.pcast(params, {axis_name!r}, to="varying"), and remove the '
            "step's own pmean or psum."
        )
