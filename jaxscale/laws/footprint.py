"""The law of a transformer's peak memory, on the fullest device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import MOMENT_BYTES, Layout
from jaxscale.core.model import Model
from jaxscale.core.transformer import MemoryCoefficients
from jaxscale.laws import counts
from jaxscale.laws.arrays import as_real

# Bytes for each parameter of a gathered layer: 16-bit weights, and a gradient on its way out.
_GATHERED_BYTES = 4


class Memory(NamedTuple):
    """Where the bytes go. The first six fields add up to `allocated`.

    Attributes:
        buffers: gathered layers and the libraries' scratch space.
        reserved: `allocated`, and what the allocator caches beside it.
        device: `reserved`, and what the driver and the collectives hold.
        needed: the least memory of a device on which the run does not run out.
    """

    weights: jax.Array
    gradients: jax.Array
    optimiser: jax.Array
    activations: jax.Array
    logits: jax.Array
    buffers: jax.Array
    allocated: jax.Array
    reserved: jax.Array
    device: jax.Array
    needed: jax.Array


def _state(m: MemoryCoefficients, layout: Layout, dense: jax.Array, experts: jax.Array) -> tuple:
    """Bytes of weights, gradients and optimiser state (Rajbhandari et al. 2020)."""
    dense_ranks, expert_ranks = counts.shard_ranks(layout)
    whole, owned = dense + experts, dense / dense_ranks + experts / expert_ranks

    def held(stage: int) -> jax.Array:
        return whole + counts.ramp(layout.sharding, stage - 1) * (owned - whole)

    # Weights that are trained in fp32 are their own master copy.
    widened = counts.ramp(layout.precision / 16, 1) * jnp.maximum(4 - m.weight_bytes, 0)
    copies = counts.ramp(16 / layout.precision, 1) * m.low_precision_bytes
    weights = (m.weight_bytes + widened + copies) * held(3)
    # A pipeline keeps its stage gathered from one micro-batch to the next.
    kept = counts.ramp(layout.pipeline_parallel, 1) * (whole - held(3))
    return (
        weights + 2 * kept,
        m.gradient_bytes * (held(2) + kept),
        (m.optimiser_bytes + layout.moment_bytes - MOMENT_BYTES["adam"] - 2 * widened) * held(1),
    )


def _layer_bytes(m: MemoryCoefficients, model: Model, layout: Layout) -> tuple:
    """What a layer makes of one micro-batch, and what it keeps (Korthikanti et al. 2022)."""
    tokens, tensor = counts.tokens(layout), layout.tensor_parallel
    stream, visits = counts.stream_elements(model, layout), counts.visits(model)
    mlp = (2 + model.gated) * (counts.dense_width(model) + visits * model.expert_ffn)
    inner = m.inner_bytes * (counts.attention_width(model) + mlp)
    split = tokens / tensor * (inner + m.routed_bytes * visits * model.hidden)
    gathered = m.gathered_bytes * (tokens * model.hidden - stream)
    narrow = 1 + counts.ramp(16 / layout.precision, 1) * (m.low_precision_share - 1)
    unscored = narrow * (m.stream_bytes * stream + gathered + split)
    scores = (1 - layout.flash_attention) * model.heads * layout.sequence_length
    made = unscored + m.score_bytes * scores * tokens / tensor

    inputs = jnp.minimum(2 * stream, unscored)
    selective = inputs + jnp.minimum(m.selective_share, 1) * (unscored - inputs)
    kept = made + counts.ramp(layout.recompute, 0) * (selective - made)
    kept += counts.ramp(layout.recompute, 1) * (inputs - selective)
    wide = jnp.maximum(layout.precision / 16, 1)
    return made * wide, kept * wide


def memory(coefficients: Coefficients, model: Model, layout: Layout) -> Memory:
    """The peak on the fullest device, in bytes. docs/transformer-model.md gives each formula.

    A pipeline's first stage holds the most micro-batches, and its last the logits. The parts are
    those of the fuller one.

    >>> shape = dict(layers=32, hidden=4096, heads=32, kv_heads=8, ffn=14336, vocab=128256)
    >>> layout = Layout.of(devices=64, sequence_length=8192, sharding="zero1")
    >>> held = memory(Coefficients(), Model.of(**shape, gated=1), layout)
    >>> round(float(held.weights) / 1e9, 1), round(float(held.optimiser) / 1e9, 1)
    (16.1, 1.5)
    """
    m = as_real(coefficients.memory or MemoryCoefficients())
    model, layout = as_real(model), as_real(layout)
    stages, tensor = layout.pipeline_parallel, layout.tensor_parallel
    piped = counts.ramp(stages, 1)
    experts = counts.held_params(model, layout)[1] * stages / model.layers
    blocks = jnp.maximum(model.params - model.expert_params - model.embedding_params, 0)
    dense = blocks / (tensor * model.layers)
    table = model.vocab * model.hidden / tensor
    tables = table * (1 + (1 - piped) * (1 - model.tied))
    made, kept = _layer_bytes(m, model, layout)
    whole_layers = m.gathered_layers * (dense + experts) + table
    buffers = m.workspace + counts.ramp(layout.sharding, 1) * _GATHERED_BYTES * whole_layers
    logits = m.logit_bytes * counts.tokens(layout) * model.vocab / tensor

    def stage(layers: jax.Array, in_flight: jax.Array, logits: jax.Array) -> tuple:
        stored = jnp.maximum(layers * jnp.minimum(in_flight, layout.accumulation), 1) * kept
        # The loss is freed before the backward pass reaches a layer, so only the larger counts.
        working = jnp.maximum(made - kept + m.working_layers * made - logits, 0)
        state = _state(m, layout, layers * dense + tables, layers * experts)
        return tuple(m.scale * part for part in (*state, stored + working, logits, buffers))

    most, fewest = counts.stage_layers(model, layout)
    # Interleaved stages start more micro-batches before the first one comes back.
    chunks = layout.virtual_stages
    interleaved = counts.ramp(chunks, 1) * (stages - 1)
    first = stage(most, stages + interleaved / chunks, (1 - piped) * logits)
    last = stage(fewest, 1 + interleaved * (1 - 1 / chunks), logits)
    # The margin keeps rounding from deciding a tie differently for each part.
    fuller = sum(first) > sum(last) * (1 + 1e-5)
    parts = [jnp.where(fuller, one, other) for one, other in zip(first, last, strict=True)]

    allocated = jnp.maximum(sum(first), sum(last))
    cached = jnp.maximum(*(sum(end) + m.cache_share * sum(end[3:]) for end in (first, last)))
    # An allocator that is short of room gives back about half of its cache.
    needed = ((allocated + cached) / 2 + m.runtime) * (1 + m.headroom)
    return Memory(*jnp.broadcast_arrays(*parts, allocated, cached, cached + m.runtime, needed))
