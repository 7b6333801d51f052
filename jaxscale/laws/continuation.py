"""Past the largest run: simple rules that carry on its trend, blended with the law's own terms."""

import jax
import jax.numpy as jnp

from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Continuation
from jaxscale.core.layout import Layout
from jaxscale.laws.arrays import Values, real


def continued_step(growth: Values, slope: Values, curvature: Values) -> jax.Array:
    """How many times as long a step is on x = `growth` times the devices: 1 + s (x^c - 1) / c.

    The batch per device is held, and s is the `slope` of log step time against log devices at
    x = 1. The `curvature` c chooses the rule (Box and Cox 1964). At 0 each doubling adds the same
    seconds, as in a tree. At s it adds the same share: a power law. At 1 each device adds the same
    seconds, as in Amdahl's law. With no slope, all three keep the last efficiency.

    >>> [round(float(continued_step(16, 0.1, curvature)), 2) for curvature in (0, 0.1, 1)]
    [1.28, 1.32, 2.5]
    """
    power = jnp.maximum(real(curvature), 1e-9)
    return 1 + real(slope) * jnp.expm1(power * jnp.log(real(growth))) / power


def modelled_part(rule: Continuation, layout: Layout, cluster: Cluster) -> Layout:
    """The layout, shrunk to the size up to which the law's own terms carry it. Nodes stay as full.

    It keeps two nodes if it had them, so that it still pays for the network.
    """
    nodes = jnp.where(layout.nodes > 0, layout.nodes, layout.devices / cluster.devices_per_node)
    share = jnp.maximum(layout.devices / rule.horizon, 1) ** (rule.model_weight - 1)
    share = jnp.maximum(share, jnp.minimum(2 / nodes, 1))
    return layout._replace(devices=layout.devices * share, nodes=layout.nodes * share)


def overhead_factor(rule: Continuation, growth: jax.Array, overhead: jax.Array) -> jax.Array:
    """What the rule multiplies a step's `overhead` share by, on `growth` times the devices.

    Where that share is below the largest run's, as with more accumulation, the rise is less too.
    """
    rise = continued_step(growth, rule.slope, rule.curvature) - 1
    return 1 + rise / jnp.maximum(jnp.maximum(overhead, rule.overhead), 1e-9)
