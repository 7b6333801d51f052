"""Failures and checkpoints: the share of wall time that a job spends training."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.laws.arrays import Values, as_real, real


class Failures(NamedTuple):
    """How often a job stops, and what each stop and each checkpoint cost, in seconds.

    Attributes:
        mtbf: the mean time between the failures of one device. Any one stops the whole job.
        checkpoint_time: for which training pauses to save.
        restart_time: from a failure until training runs again from the last checkpoint.
    """

    mtbf: Array
    checkpoint_time: Array
    restart_time: Array


def checkpoint_interval(failures: Failures, devices: Values) -> jax.Array:
    """The best seconds of training between two checkpoints.

    Young (1974) gives sqrt(2 * checkpoint_time * mtbf / devices), and Daly (2006) the next terms.

    >>> round(float(checkpoint_interval(Failures(1.8e8, 30.0, 600.0), 1024)))
    3228
    """
    f = as_real(failures)
    between = f.mtbf / real(devices)
    save = jnp.minimum(f.checkpoint_time, 2 * between)
    ratio = save / (2 * between)
    return jnp.sqrt(2 * save * between) * (1 + jnp.sqrt(ratio) / 3 + ratio / 9) - save


def goodput(failures: Failures, devices: Values, interval: Values | None = None) -> jax.Array:
    """The share of wall time that goes to training which is kept (Daly 2006).

    Failures come at random, also while saving or restarting. `interval` defaults to the best.

    >>> round(float(goodput(Failures(1.8e8, 30.0, 600.0), 1024)), 3)
    0.978
    """
    f = as_real(failures)
    between = f.mtbf / real(devices)
    interval = checkpoint_interval(f, devices) if interval is None else real(interval)
    # Past these bounds a job makes no progress, and the exponentials would overflow.
    restart = jnp.minimum(f.restart_time / between, 30)
    stretch = jnp.minimum((interval + f.checkpoint_time) / between, 30)
    return interval / (between * jnp.exp(restart) * jnp.expm1(stretch))
