"""The law of a transformer's peak memory: the fullest moment of a step, on the fullest stage."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.transformer import MemoryCoefficients
from jaxscale.laws import activations, counts, groups, schedules
from jaxscale.laws.arrays import as_real
from jaxscale.laws.parallelism import AXES
from jaxscale.laws.state import copies, resident

_USABLE = 0.99  # of a device's nominal size: PyTorch sees 79.2 GiB of an 80 GB card


class Memory(NamedTuple):
    """Where the bytes go. The first six fields are those at the peak, and add up to `allocated`.

    Attributes:
        buffers: gathered layers, casts, the update's temporaries and the libraries' workspace.
        reserved: `allocated`, and what the allocator caches beside it.
        device: `reserved`, and what the driver and the collectives hold.
        needed: the least memory of a device on which the run does not run out.
        least: weights, gradients and optimiser state, when all are there. No peak is lower.
        host: what one device has offloaded to its host.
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
    least: jax.Array
    host: jax.Array


class _Moment(NamedTuple):
    """The first fields of `Memory`, at one moment of a step."""

    weights: jax.Array
    gradients: jax.Array
    optimiser: jax.Array
    activations: Array
    logits: Array
    buffers: Array


class _Stage(NamedTuple):
    """A stage's moments, what its allocator reserves, and its state on the device and the host."""

    moments: list[_Moment]
    reserved: jax.Array
    least: jax.Array
    host: jax.Array


def _stage(
    m: MemoryCoefficients, habits: Habits, model: Model, layout: Layout, last: bool
) -> _Stage:
    """A pipeline's first or last stage. Without a pipeline, both are the whole model."""
    stages, mirrored = layout.pipeline_parallel, schedules.weight_copies(layout)
    alone, layers = 1 - counts.ramp(stages, 1), counts.stage_layers(model, layout)[last]
    head, each = 1.0 if last else alone, groups.parameter_groups(habits, model, layout)
    # A stage may have none of the dense layers that come first.
    routed = jnp.minimum(layers / jnp.maximum(model.expert_layers, 1), 1) * model.layers
    tables = 1 + alone * (1 - model.tied)
    state = resident(
        habits, layout, each, (mirrored * layers, mirrored * routed, mirrored * tables)
    )

    saved = activations.saved(habits, model, layout)
    made, kept, working, norm, logits = (m.activation_factor * size for size in saved)
    stored = jnp.maximum(layers * schedules.in_flight(layout, last), 1) * kept
    one_layer, logits = made - kept + working, head * logits
    copied = copies(habits, model, layout, each, layers, made + working)

    replicas = layout.devices / layout.weight_ranks
    replicated = counts.ramp(replicas, 1) * (1 - counts.ramp(layout.sharding, 0))
    buckets = habits.copied_buckets * replicated * state.gradients
    always = m.workspace + model.constant_bytes + buckets
    always += habits.bucket_bytes * counts.ramp(layout.sharding, 0)

    def moment(gradients: Array, saved: Array, logits: Array, buffers: Array) -> _Moment:
        held = state.weights, gradients * state.gradients, state.optimiser
        return _Moment(*held, saved, logits, always + buffers)

    # Gradients are there from the start if they have a buffer, or add up over micro-steps.
    early = jnp.maximum(habits.gradient_buffer, counts.ramp(layout.accumulation, 1))
    # The embedding's comes last, and FSDP scatters the output layer's with it.
    waits = 1 + habits.wraps_layers * counts.ramp(layout.sharding, 1) * (tables - 1)
    trained = (
        layers * each.dense.trained + routed * each.experts.trained + tables * each.table.trained
    )
    nearly_all = 1 - (1 - early) * waits * each.table.trained / trained
    passes = [
        moment(early, stored + working, 0.0, copied.forward),
        moment(early, stored + head * norm, logits, copied.loss),
        moment(early, stored + one_layer, 0.0, copied.last_layer),
        moment(nearly_all, kept + one_layer, 0.0, copied.first_layer),
        moment(1.0, 0.0, 0.0, copied.embedding),
    ]
    update, fullest = moment(1.0, 0.0, 0.0, state.update), reduce(jnp.maximum, map(sum, passes))
    # One flat tensor fits none of the blocks that the passes have left.
    both = jnp.maximum(fullest + habits.flattens * state.update, sum(update))
    largest = reduce(jnp.maximum, (copied.last_layer, copied.embedding, state.update))
    moving = logits + one_layer + largest
    streams = m.stream_slack * counts.ramp(layout.devices, 1)
    cached = both + (m.working_slack + streams) * moving + (m.stored_slack + streams) * stored
    least = state.weights + state.gradients + state.optimiser
    return _Stage([*passes, update], cached, least, state.host)


def memory(coefficients: Coefficients, model: Model, layout: Layout) -> Memory:
    """The peak on the fullest device, in bytes. docs/transformer-model.md gives each count.

    >>> shape = dict(layers=32, hidden=4096, heads=32, kv_heads=8, ffn=14336, vocab=128256)
    >>> layout = Layout.of(devices=64, sequence_length=8192, sharding="zero1")
    >>> held = memory(Coefficients(), Model.of(**shape, gated=1), layout)
    >>> round(float(held.weights) / 1e9, 1), round(float(held.optimiser) / 1e9, 1)
    (16.1, 1.5)
    """
    m = as_real(coefficients.memory or MemoryCoefficients())
    habits = as_real(coefficients.habits or Habits())
    model, layout = as_real(model), as_real(layout)
    first, last = (_stage(m, habits, model, layout, end) for end in (False, True))
    moments = first.moments + last.moments

    def fuller(one: _Moment, other: _Moment) -> _Moment:
        # The margin keeps rounding from deciding a tie differently for each part.
        later = sum(other) > sum(one) * (1 + 1e-6)
        return _Moment(*(jnp.where(later, *pair) for pair in zip(other, one, strict=True)))

    counted, least = reduce(jnp.maximum, map(sum, moments)), jnp.maximum(first.least, last.least)
    allocated, peak = jnp.maximum(m.scale * counted, least + m.workspace), reduce(fuller, moments)
    # What the count misses is not state.
    rest = [part * (allocated - sum(peak[:3])) / (sum(peak[3:]) + 1e-9) for part in peak[3:]]

    sizes = [getattr(layout, axis.column) for axis in AXES] + [
        layout.devices / layout.model_parallel
    ]
    outside = m.runtime + m.communicator * sum(counts.ramp(size, 1) for size in sizes)
    cache = m.scale * (jnp.maximum(first.reserved, last.reserved) - counted)
    needed = (allocated + m.fragmented * cache + outside) / _USABLE
    peaks = allocated, allocated + cache, allocated + cache + outside, needed
    return Memory(*jnp.broadcast_arrays(*peak[:3], *rest, *peaks, least, first.host))
