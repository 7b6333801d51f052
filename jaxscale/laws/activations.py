"""The tensors that a layer saves for the backward pass (after Korthikanti et al. 2022)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws import counts


class Saved(NamedTuple):
    """Bytes for one micro-batch in an average layer, on one device.

    Attributes:
        made: all that its backward pass needs.
        kept: the part of that which is not recomputed.
        working: the gradients that are alive beside `made`, at the peak of that pass.
        norm: what one norm and the product after it save, as the last ones of the model do.
        logits: those of the whole model, at the peak of the loss.
    """

    made: jax.Array
    kept: jax.Array
    working: jax.Array
    norm: jax.Array
    logits: jax.Array


def _autocast(habits: Habits, layout: Layout) -> jax.Array:
    """1 where each product casts its operands. FSDP gathers them in 16 bits instead."""
    narrower = 1 - counts.ramp(layout.precision / 16, 1)
    return habits.autocast * narrower * (1 - counts.ramp(layout.sharding, 2))


def casts(habits: Habits, model: Model, layout: Layout) -> jax.Array:
    """1 where each product makes a 16-bit copy of its fp32 weights. A trace has counted its own."""
    return (model.hidden > 0) * _autocast(habits, layout) * counts.ramp(layout.weight_bytes, 3)


def _traced(model: Model, layout: Layout) -> jax.Array:
    """A trace's peak. What is fixed in it is mostly copies of the weights, which FSDP shards."""
    sharded = counts.ramp(layout.sharding, 2) * (1 - 1 / counts.shard_ranks(layout)[0])
    samples = layout.batch_per_device * model.activations_per_sample
    return counts.widening(model, layout) * samples + (1 - sharded) * model.fixed_activations


def saved(habits: Habits, model: Model, layout: Layout) -> Saved:
    """What an average layer saves. A frozen product needs no input, but its adapter does."""
    layout = layout._replace(
        sequence_parallel=jnp.maximum(layout.sequence_parallel, habits.splits_stream)
    )
    tokens, stream = counts.tokens(layout), counts.stream_elements(model, layout)
    split, visits = tokens / layout.tensor_parallel, counts.visits(model)
    element, eager = counts.element_bytes(layout), 1 - habits.fused
    cast = casts(habits, model, layout)
    residual = element + 2 * cast
    eight_bits = habits.saves_fp8 * counts.ramp(16 / layout.precision, 1)
    operand = element - eight_bits

    # Products share their input, unless each casts it: under autocast, or for an fp32 adapter.
    whole = jnp.maximum(counts.trains_all(layout), habits.saves_frozen)
    on_qv, on_attention, on_mlp = ((1 - whole) * one for one in counts.adapted(layout))
    apart = jnp.maximum(cast, on_qv * layout.fp32_state * _autocast(habits, layout))
    readers = 3 * whole + 2 * on_qv + on_attention, (1 + model.gated) * (whole + on_mlp)
    inputs = sum(apart * each + (1 - apart) * jnp.minimum(each, 1) for each in readers)
    # An unfused norm saves its input in fp32, and for its weight's gradient what it normalised.
    # The families that have post-norms keep that in fp32 too.
    normalised = residual + model.post_norms * (4 - residual)
    normed = habits.fused * residual + eager * (4 + whole * normalised)
    norm = stream * normed
    heads = model.qk_norm * split * (model.heads + model.kv_heads) * model.head_dim
    gathered = stream + habits.saves_gathered * (tokens * model.hidden - stream)
    norms = (2 + 2 * model.post_norms) * norm + heads * normed + inputs * operand * gathered

    outputs = model.heads * model.value_width
    copied = eight_bits * whole + on_attention * apart * element * (1 - cast)
    # Another kind of mixer saves what its projections give and take, as attention does.
    projected = model.mixer_params / jnp.maximum(model.hidden, 1)
    mixed = jnp.maximum(counts.attention_width(model), projected)
    attention = split * (element * mixed + copied * outputs)
    scores = split * model.heads * layout.sequence_length * model.attention_share
    scores *= 1 - layout.flash_attention

    # The activation's inputs, an unfused gate's output, and the last product's input.
    inner = element * (1 + model.gated * (1 + eager)) + (whole + on_mlp) * operand
    mlp = split * inner * counts.dense_width(model)
    # An expert saves its input. Unfused, its output is saved too, sorted and not, to be weighted.
    routed = (whole + on_mlp) * operand + 2 * eager * element
    experts = (
        split * visits * (inner * model.expert_ffn + routed * model.hidden * layout.expert_split)
    )

    made = norms + attention + mlp + experts + scores * (element + 3 + eager)
    least = residual * stream
    selective = least + habits.selective_norms * (norms - least) + attention
    selective += habits.selective_mlp * mlp + habits.selective_experts * experts
    expanded = counts.attention_width(model) - outputs - model.query_latent - model.kv_latent
    selective -= (model.kv_latent > 0) * (1 - habits.selective_latent) * split * element * expanded
    kept = made + counts.ramp(layout.recompute, 0) * (selective - made)
    kept += counts.ramp(layout.recompute, 1) * (least - selective)

    widest = jnp.maximum(counts.dense_width(model), visits * model.expert_ffn)
    # The gradients of a gate's two factors, and of their product unless a saved one makes room.
    third = eager * (1 - whole) * jnp.maximum(1 - on_mlp, apart)
    inside = (2 + third) * element * split * widest
    working = 2 * residual * stream + jnp.maximum(inside, 2 * element * scores)
    logit = habits.logit_bytes + layout.fused_loss * (habits.fused_logit_bytes - habits.logit_bytes)
    each = _traced(model, layout) / model.layers
    made, kept = made + each, kept + each
    return Saved(made, kept, working, norm + whole * element * stream, logit * split * model.vocab)
