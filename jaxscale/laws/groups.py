"""A model's parameters in groups, trained or frozen, and the bytes that each group takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws import counts
from jaxscale.laws.schedules import weight_copies


class Group(NamedTuple):
    """Parameters that are stored and sharded alike, as one device has them before sharding.

    Attributes:
        trained: those that have a gradient: all of them, or only their adapters.
        weights: their bytes as stored, adapters and 8-bit copies included.
        gathered: their bytes as FSDP gathers them.
        ranks: those that can shard them.
    """

    trained: jax.Array
    weights: jax.Array
    gathered: jax.Array
    ranks: jax.Array


class Groups(NamedTuple):
    """An average layer's dense weights and routed experts, and one table of the vocabulary."""

    dense: Group
    experts: Group
    table: Group


def narrow(width: Array) -> jax.Array:
    """1 for 2 bytes or fewer, and 0 for fp32."""
    return 1 - counts.ramp(width / 2, 1)


def trained_width(layout: Layout) -> jax.Array:
    """Bytes of a weight that is trained. An adapter's are as wide as its optimiser's state."""
    return jnp.where(layout.lora_rank > 0, 2 + 2 * layout.fp32_state, layout.weight_bytes)


def gradient_width(layout: Layout) -> jax.Array:
    """Bytes of its gradient. Beside a master copy, that is kept as wide as it is sent."""
    mixed = 2 + layout.fp32_state * jnp.maximum(layout.gradient_width - 2, 0)
    return jnp.maximum(trained_width(layout), mixed)


def optimiser_width(layout: Layout) -> jax.Array:
    """Bytes of its moments, and of a master copy if the weight is not that itself."""
    return layout.moment_bytes + 4 * layout.fp32_state * narrow(trained_width(layout))


def update_size(layout: Layout) -> jax.Array:
    """The bytes that an update works on, over the 16 of Adam in mixed precision."""
    return (trained_width(layout) + gradient_width(layout) + optimiser_width(layout)) / 16


def padding(habits: Habits, model: Model, layout: Layout) -> jax.Array:
    """The factor by which FSDP2 pads a layer's experts, to have a whole one for each rank."""
    each = counts.shard_ranks(layout)[1] / jnp.maximum(model.experts, 1)
    return 1 + counts.ramp(layout.sharding, 2) * habits.wraps_layers * jnp.maximum(each - 1, 0)


def parameter_groups(habits: Habits, model: Model, layout: Layout) -> Groups:
    """The groups of one device."""
    tensor = layout.tensor_parallel
    whole = counts.trains_all(layout) * (1 - model.frozen_params / model.params)
    dense_ranks, expert_ranks = (n * weight_copies(layout) for n in counts.shard_ranks(layout))
    # Weights that are stored in 8 bits have a transposed copy, and so take 2 bytes all the same.
    stored = jnp.maximum(layout.weight_bytes, 2)
    copies = counts.ramp(16 / layout.precision, 1) * counts.ramp(layout.weight_bytes, 1)

    def group(params: Array, adapters: Array, ranks: Array, quantised: Array, cast: Array) -> Group:
        packed = quantised * habits.quantised_bits / 8
        weights = params * (packed + (1 - quantised) * stored + cast * habits.fp8_copy_bytes)
        gathered = params * (packed + (1 - quantised) * layout.weight_width)
        weights += adapters * trained_width(layout)
        return Group(whole * params + adapters, weights, gathered + 2 * adapters, ranks)

    tables = model.embedding_params + model.lookup_params
    blocks = jnp.maximum(model.params - model.expert_params - tables, 0)
    on_dense, on_experts = counts.adapter_params(model, layout)
    dense = blocks / model.layers / tensor, on_dense / tensor
    split = counts.expert_ranks(layout) / padding(habits, model, layout)
    experts = model.expert_params / model.layers / split, on_experts / split
    return Groups(
        dense=group(*dense, dense_ranks, layout.quantised, copies),
        experts=group(*experts, expert_ranks, layout.quantised_experts, copies),
        table=group(tables / (2 - model.tied) / tensor, 0.0, dense_ranks, 0.0, 0.0),
    )
