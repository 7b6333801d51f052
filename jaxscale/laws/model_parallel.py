"""Model parallelism: seconds that the devices of one replica wait on what they send each other.

Each group's traffic runs on the links that it crosses, which the size of the fast domain decides.
"""

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import soft_min
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.transformer import TransformerCoefficients
from jaxscale.laws import counts
from jaxscale.laws.network import Network, allreduce


def _element_bytes(layout: Layout) -> jax.Array:
    return jnp.maximum(layout.precision / 8, 2)


def _latency(t: TransformerCoefficients, ranks: jax.Array, local: jax.Array) -> jax.Array:
    """Seconds to start one collective among `ranks`, of which `local` share a domain."""
    return t.collective_latency * jnp.log2(ranks) + t.crossing_latency * jnp.log2(ranks / local)


def _all_to_all(ranks: jax.Array, local: jax.Array, network: Network) -> jax.Array:
    """Seconds for each byte that a device spreads evenly over `ranks`."""
    far = (ranks - local) * network.per_domain / network.across
    return ((local - 1) / network.inside + far) / ranks


def tensor_time(
    t: TransformerCoefficients, hierarchy: jax.Array, model: Model, layout: Layout, network: Network
) -> jax.Array:
    """For one layer: two all-reduces of the stream in each direction (Shoeybi et al. 2019)."""
    ranks = layout.tensor_parallel
    size = counts.tokens(layout) * model.hidden * _element_bytes(layout)
    links = network.inside, network.across
    transfer = sum(allreduce(hierarchy, size, ranks, network.per_domain, *links))
    # Sequence parallelism makes each all-reduce a reduce-scatter and an all-gather.
    delay = (1 + layout.sequence_parallel) * _latency(
        t, ranks, jnp.minimum(ranks, network.per_domain)
    )
    return (4 + 2 * counts.recomputed(layout)) * (t.tensor_exposed * transfer + delay)


def context_time(
    t: TransformerCoefficients, model: Model, layout: Layout, network: Network
) -> jax.Array:
    """For one layer: keys and values go round a ring, or heads are swapped, whichever is less.

    These are the schemes of Liu et al. 2023 and Jacobs et al. 2023.
    """
    ranks = layout.context_parallel
    local = jnp.clip(network.per_domain / layout.tensor_parallel, 1, ranks)
    per_element = counts.tokens(layout) * _element_bytes(layout) / layout.tensor_parallel
    again = counts.recomputed(layout)
    crosses = counts.beyond(ranks / local, 1)
    hop = (1 - crosses) / network.inside + crosses * network.per_domain / network.across
    key_value = model.kv_heads * (model.head_dim + model.value_width)
    ring = (3 + again) * (ranks - 1) * key_value * hop
    swap = (2 + again) * counts.attention_width(model) * _all_to_all(ranks, local, network)
    transfer = soft_min(per_element * ring, per_element * swap)
    return t.context_exposed * transfer + 2 * (2 + again) * _latency(t, ranks, local)


def expert_time(
    t: TransformerCoefficients, model: Model, layout: Layout, network: Network
) -> jax.Array:
    """For an average layer: tokens go to their experts and back, in each direction."""
    ranks = layout.expert_parallel
    local = jnp.clip(network.per_domain * ranks / counts.expert_ranks(layout), 1, ranks)
    size = counts.tokens(layout) / layout.tensor_parallel * model.hidden * _element_bytes(layout)
    # In fp8 training, tokens go out in 8 bits and come back in 16.
    size *= 1 - counts.beyond(16 / layout.precision, 1) / 4
    # A token crosses to a domain once, however many of its experts are there.
    domains, visited = ranks / local, jnp.maximum(model.experts_per_token, 1)
    missed = jnp.maximum(1 - 1 / domains, 1e-9) ** visited
    far = (domains - 1) * (1 - missed) * network.per_domain / network.across
    transfer = size * (visited * (1 - 1 / local) / network.inside + far)
    calls = (4 + 2 * counts.recomputed(layout)) * counts.expert_share(model)
    return calls * (t.expert_exposed * transfer + _latency(t, ranks, local))


def pipeline_time(
    t: TransformerCoefficients, model: Model, layout: Layout, network: Network
) -> jax.Array:
    """For one micro-batch on one stage: each chunk passes on activations, then their gradients."""
    size = counts.tokens(layout) / layout.tensor_parallel * model.hidden * _element_bytes(layout)
    crosses = counts.beyond(network.domains, 1)
    near = t.pipeline_exposed * size / network.inside + t.collective_latency
    far = t.pipeline_exposed * size * network.per_domain / network.across + t.crossing_latency
    sends = 2 * layout.virtual_stages * counts.beyond(layout.pipeline_parallel, 1)
    return sends * ((1 - crosses) * near + crosses * far)
