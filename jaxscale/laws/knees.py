"""Knees: the second fall in efficiency, where the cost of an exchange grows with the job's size.

Two causes are told apart, because their remedies differ. In a large shard group each message
shrinks as the hops grow in number, until latency sets the pace. Beyond one switch or rack, the
fabric slows every collective that spans it. Either is a floor under the step's time, which shows
only as it nears the compute that it runs beside.
"""

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import Layout
from jaxscale.laws.communication import sharded_traffic

# The sizes at which `Coefficients.shard_knee` and `fabric_knee` are stated.
REFERENCE_RANKS, REFERENCE_DOMAINS, REFERENCE_BYTES = 256, 64, 1e9
_LEAST_SLOPE = 0.2


def size_factor(gradient_bytes: Array) -> Array:
    """A larger model has more layers, and so more collectives: about as the root of its bytes."""
    return (gradient_bytes / REFERENCE_BYTES) ** 0.5


def _growth(c: Coefficients, relative_size: jax.Array, domains: jax.Array) -> jax.Array:
    """The knee's power law. It is zero for a group that stays in one domain."""
    power = jnp.exp(jnp.maximum(c.knee_slope, _LEAST_SLOPE) * jnp.log(relative_size))
    return power * jnp.maximum(1 - 1 / domains, 0)


def shard_floor(
    c: Coefficients, layout: Layout, size: jax.Array, group: jax.Array, neighbours: jax.Array
) -> jax.Array:
    """Seconds for a step's collectives in a shard group of `group` ranks, `neighbours` a domain."""
    # Latency is paid for each collective, however wide its numbers are.
    passes = sharded_traffic(layout.sharding, layout.accumulation, 1.0)
    growth = _growth(c, group / REFERENCE_RANKS, group / neighbours)
    return jnp.where(layout.sharding > 0.5, c.shard_knee * size_factor(size) * passes * growth, 0)


def fabric_floor(c: Coefficients, size: jax.Array, domains: jax.Array) -> jax.Array:
    """Seconds that the fabric adds to an all-reduce of `size` bytes among `domains`."""
    return c.fabric_knee * size_factor(size) * _growth(c, domains / REFERENCE_DOMAINS, domains)


def exposed_knee(c: Coefficients, floor: jax.Array, cover: jax.Array) -> jax.Array:
    """Seconds that `floor` adds to the `cover` seconds of compute that it runs beside.

    The two join in a p-norm with p = 1 + `knee_sharpness`: a sum at 1, and the larger as p grows.

    >>> round(float(exposed_knee(Coefficients(knee_sharpness=1.0), 4.0, 3.0)), 3)
    2.0
    """
    power = 1 + c.knee_sharpness
    return cover * jnp.expm1(
        jax.nn.softplus(power * jnp.log(floor / (cover + 1e-12) + 1e-18)) / power
    )
