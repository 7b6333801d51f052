"""What a transformer computes, and how a layout divides it among devices."""

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.habits import QUANTISED_BITS
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model


def ramp(level: Array, threshold: float) -> jax.Array:
    """A differentiable `level > threshold`: 0 up to it, and 1 from the next whole number on."""
    return jnp.clip(level - threshold, 0, 1)


def recomputed(layout: Layout) -> jax.Array:
    """The share of a forward pass that recompute runs again, beyond what `selective` does.

    Between `selective` and `full`, the activations that are cheapest to make are dropped first.
    """
    return ramp(layout.recompute, 1) ** 2


def trains_all(layout: Layout) -> Array:
    """1 where every weight is trained, and 0 where only adapters are."""
    return 1.0 * (layout.lora_rank == 0)


def passes(layout: Layout) -> Array:
    """Products with each weight, forward and backward. A frozen one needs no gradient."""
    return 2 + trains_all(layout)


def adapted(layout: Layout) -> tuple[Array, Array, Array]:
    """1 where there are adapters on queries and values, on the rest of attention, and on MLPs."""
    some = 1 - trains_all(layout)
    return some, some * (layout.lora_targets > 0.5), some * (layout.lora_targets > 1.5)


def adapter_widths(model: Model, layout: Layout) -> tuple[Array, Array]:
    """Inputs and outputs of an average layer's adapters: the dense ones, and one expert's."""
    on_qv, on_attention, on_mlp = adapted(layout)
    queries, values = model.heads * model.head_dim, model.kv_heads * model.value_width
    dense = on_qv * (2 * model.hidden + queries + values)
    dense += on_attention * (2 * model.hidden + attention_width(model) - queries - values)
    matrices = on_mlp * (2 + model.gated)
    dense = dense + matrices * (mlp_share(model) * model.hidden + dense_width(model))
    return dense, matrices * (model.hidden + model.expert_ffn)


def adapter_params(model: Model, layout: Layout) -> tuple[Array, Array]:
    """Parameters in an average layer's adapters: the dense ones, and all the routed experts'."""
    dense, expert = adapter_widths(model, layout)
    return layout.lora_rank * dense, layout.lora_rank * expert * expert_share(model) * model.experts


def trained_params(model: Model, layout: Layout) -> Array:
    """Parameters that have a gradient.

    >>> trained_params(Model.load("llama-3.1-8b"), Layout.of(devices=1, lora_rank=16))
    41943040.0
    """
    adapters = model.layers * sum(adapter_params(model, layout))
    return trains_all(layout) * (model.params - model.frozen_params) + adapters


def expert_share(model: Model) -> Array:
    """The share of the layers that have experts."""
    return model.expert_layers / model.layers


def mlp_share(model: Model) -> Array:
    """The share of the layers that have an MLP which every token meets."""
    return 1 - expert_share(model) * (model.shared_expert_ffn == 0)


def dense_width(model: Model) -> Array:
    """The MLP width that every token meets in an average layer, routed experts aside."""
    share = expert_share(model)
    return (1 - share) * model.ffn + share * model.shared_expert_ffn


def visits(model: Model) -> Array:
    """Routed experts that a token visits in an average layer."""
    return expert_share(model) * model.experts_per_token


def attention_width(model: Model) -> Array:
    """Elements in one token's queries, keys, values and attention output."""
    return (model.heads + model.kv_heads) * (model.head_dim + model.value_width)


def keys_seen(model: Model, sequence_length: Array) -> Array:
    """Keys that an average query attends to, under any causal mask and sliding window."""
    # An encoder's window lies half on each side.
    reach = model.window * (1 + model.causal) / 2
    outside = (sequence_length - reach) * (sequence_length > reach)
    windowed = (
        (model.window > 0) * model.window_layers / (model.layers * model.attention_share + 1e-9)
    )
    return (sequence_length - windowed * outside**2 / sequence_length) / (1 + model.causal)


def flops_per_key(model: Model) -> Array:
    """FLOPs in an average layer's forward pass for one token and one key that it attends to."""
    return 2 * model.attention_share * model.heads * (model.head_dim + model.value_width)


def weight_flops(model: Model) -> Array:
    """FLOPs for one token, forward and backward: 6 for each weight that it is multiplied by."""
    mlps = model.mlp_params(dense_width(model) + visits(model) * model.expert_ffn)
    return 6 * (model.layers * (model.attention_params + mlps) + model.vocab * model.hidden)


def attention_flops(model: Model, sequence_length: Array, causal: bool = True) -> Array:
    """The same for attention: over the keys that the mask lets through, or else over all."""
    keys = keys_seen(model, sequence_length) if causal else sequence_length
    return 3 * model.layers * flops_per_key(model) * keys


def flops_per_token(model: Model, sequence_length: Array) -> Array:
    """FLOPs that one token needs, forward and backward. This is the count behind `mfu`.

    Attention counts only what its mask lets through, and recomputed work is not counted.

    >>> round(flops_per_token(Model.load("llama-3.1-8b"), 8192) / 1e9, 1)
    51.5
    """
    return weight_flops(model) + attention_flops(model, sequence_length)


def tokens(layout: Layout) -> Array:
    """Tokens of one micro-batch that a device's tensor group works on."""
    return layout.batch_per_device * layout.sequence_length / layout.context_parallel


def sample_tokens(model: Model, sequence_length: Array) -> Array:
    """The tokens in a sample; for a trace, how often a sample meets an average weight."""
    uses = 1 + model.flops_per_sample / (6 * model.params)
    return sequence_length + model.traced * (uses - sequence_length)


def widening(model: Model, layout: Layout) -> jax.Array:
    """The bytes of a trace's activations in this precision, over those that were traced."""
    return element_bytes(layout) / jnp.maximum(model.traced_precision / 8, 2)


def element_bytes(layout: Layout) -> jax.Array:
    """Bytes in an element of the activations. Only products are narrower than 16 bits."""
    return jnp.maximum(layout.precision / 8, 2)


def stream_elements(model: Model, layout: Layout) -> Array:
    """Elements of the residual stream on one device. Sequence parallelism splits them."""
    split = 1 + layout.sequence_parallel * (layout.tensor_parallel - 1)
    return tokens(layout) * model.hidden / split


def expert_ranks(layout: Layout) -> jax.Array:
    """Devices of a stage that split one copy of the routed experts."""
    stage = jnp.maximum(layout.devices / layout.pipeline_parallel, layout.tensor_parallel)
    return jnp.minimum(layout.expert_split * layout.expert_parallel, stage)


def stage_layers(model: Model, layout: Layout) -> tuple[jax.Array, jax.Array]:
    """Layers on the fullest stage and on the emptiest. Fractions of a stage share them evenly."""
    even = model.layers / layout.pipeline_parallel
    whole = (layout.pipeline_parallel % 1 == 0) & (model.layers % 1 == 0)
    more, fewer = jax.lax.stop_gradient((jnp.ceil(even) - even, even - jnp.floor(even)))
    return even + whole * more, even - whole * fewer


def held_params(model: Model, layout: Layout) -> tuple[jax.Array, jax.Array]:
    """Parameters on an average device before any sharding: dense ones, and routed experts."""
    dense = jnp.maximum(model.params - model.expert_params, 0) / layout.weight_ranks
    return dense, model.expert_params / (expert_ranks(layout) * layout.pipeline_parallel)


def shard_ranks(layout: Layout) -> tuple[jax.Array, jax.Array]:
    """Ranks that can shard a device's dense parameters, and those that can shard its experts."""
    stated = jnp.minimum(layout.shard_size, layout.devices)
    stage = jnp.where(stated > 0, stated, layout.devices) / layout.pipeline_parallel
    dense, experts = stage / layout.tensor_parallel, stage / expert_ranks(layout)
    return jnp.maximum(dense, 1), jnp.maximum(experts, 1)


def owned_params(model: Model, layout: Layout) -> jax.Array:
    """Parameters that an average device updates."""
    sharded, trained = ramp(layout.sharding, 0), trained_params(model, layout) / model.params
    parts = zip(held_params(model, layout), shard_ranks(layout), strict=True)
    return trained * sum(held * (1 - sharded + sharded / ranks) for held, ranks in parts)


def gathered_width(model: Model, layout: Layout) -> Array:
    """Bytes that are fetched for an average weight. A 4-bit one comes as it is, with its scale."""
    dense = model.params - model.expert_params - model.embedding_params - model.lookup_params
    packed = (
        layout.quantised * dense + layout.quantised_experts * model.expert_params
    ) / model.params
    return layout.weight_width + packed * (QUANTISED_BITS / 8 - layout.weight_width)
