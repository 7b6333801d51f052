"""How a larger batch changes the learning rate and the number of steps."""

import jax
import jax.numpy as jnp

from jaxscale.laws.arrays import Values, real


def scaled_learning_rate(
    base_lr: Values, scale: Values, rule: str = "linear", *, noise_ratio: Values | None = None
) -> jax.Array:
    """The learning rate for a global batch `scale` times the one that `base_lr` was tuned at.

    `linear` is a * k (Goyal et al. 2017) and `sqrt` is a * sqrt(k) (Krizhevsky 2014). `noise`
    follows a_max / (1 + B_noise / batch) (McCandlish et al. 2018) through the base point, and
    needs `noise_ratio`, B_noise over the base batch. `rule` is static under `jit`.

    >>> round(float(scaled_learning_rate(0.1, 32)), 3)
    3.2
    """
    if rule == "linear":
        return real(base_lr) * real(scale)
    if rule == "sqrt":
        return real(base_lr) * jnp.sqrt(real(scale))
    if rule == "noise" and noise_ratio is not None:
        return real(base_lr) * (1 + real(noise_ratio)) / (1 + real(noise_ratio) / real(scale))
    raise ValueError(f"rule is {rule!r}; use 'linear', 'sqrt', or 'noise' with noise_ratio")


def warmup_learning_rate(
    step: Values, peak_lr: Values, warmup_steps: Values, start_lr: Values = 0.0
) -> jax.Array:
    """A straight line from `start_lr` to `peak_lr`, then constant (Goyal et al. 2017).

    >>> float(warmup_learning_rate(250, peak_lr=2.0, warmup_steps=1000))
    0.5
    """
    length = real(warmup_steps)
    done = jnp.where(real(step) < length, real(step) / jnp.where(length > 0, length, 1), 1)
    return real(start_lr) + (real(peak_lr) - real(start_lr)) * done


def steps_to_target(global_batch: Values, min_steps: Values, critical_batch: Values) -> jax.Array:
    """Steps S_min * (1 + B_crit / batch) to reach a fixed quality (McCandlish et al. 2018).

    >>> float(steps_to_target(4096, min_steps=1000, critical_batch=4096))
    2000.0
    """
    return real(min_steps) * (1 + real(critical_batch) / real(global_batch))
