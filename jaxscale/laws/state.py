"""Weights, gradients and optimiser state on a device, and the copies that a step makes of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws import activations, counts, groups
from jaxscale.laws.groups import Groups


class State(NamedTuple):
    """Bytes on one stage (Rajbhandari et al. 2020). `update` is the optimiser's temporaries."""

    weights: jax.Array
    gradients: jax.Array
    optimiser: jax.Array
    update: jax.Array
    host: jax.Array


class Copies(NamedTuple):
    """Bytes of gathered or cast weights, and of gradients that are still whole, at each moment."""

    forward: jax.Array
    loss: jax.Array
    last_layer: jax.Array
    first_layer: jax.Array
    embedding: jax.Array


def resident(habits: Habits, layout: Layout, each: Groups, numbers: tuple) -> State:
    """The state of these `numbers` of each group."""

    def total(field: str, stage: int = 0) -> jax.Array:
        """A field's sum over the groups. It is sharded from this ZeRO stage on, if any."""
        sharded = counts.ramp(layout.sharding, stage - 1) if stage else 0
        return sum(
            count * getattr(one, field) * (1 - sharded + sharded / one.ranks)
            for one, count in zip(each, numbers, strict=True)
        )  # type: ignore[return-value]

    width, owned = groups.gradient_width(layout), total("trained", 1)
    spare = habits.spare_gradient_bytes * (1 - groups.narrow(width))
    weights, gradients = total("weights", 3), (width + spare) * total("trained", 2)
    optimiser = groups.optimiser_width(layout) * owned
    # An update with a master copy first widens 16-bit gradients.
    at_once = owned + counts.ramp(layout.sharding, 2) * jnp.minimum(habits.update_group - owned, 0)
    widened = (4 + 2 * habits.flattens) * layout.fp32_state * groups.narrow(width)
    update = at_once * (layout.scratch_bytes + widened)

    state_gone, weights_gone = counts.ramp(layout.offload, 0), counts.ramp(layout.offload, 1)
    following = state_gone * counts.ramp(layout.sharding, habits.offloads_gradients - 1)
    gradients_gone = jnp.maximum(following, weights_gone)
    # A pipeline keeps its stage gathered from one micro-batch to the next.
    piped = counts.ramp(layout.pipeline_parallel, 1) * counts.ramp(layout.sharding, 2)
    unsent = layout.gradient_width * total("trained")
    return State(
        weights=(1 - weights_gone) * weights + piped * total("gathered"),
        gradients=(1 - gradients_gone) * gradients + piped * unsent,
        optimiser=(1 - state_gone) * optimiser,
        update=(1 - state_gone) * update,
        host=weights_gone * weights + gradients_gone * gradients + state_gone * optimiser,
    )


def copies(
    habits: Habits, model: Model, layout: Layout, each: Groups, layers: Array, at_work: Array
) -> Copies:
    """The copies on a stage of so many `layers`, one of which has `at_work` bytes of activations.

    FSDP gathers the layer at work and the next, and a gradient is whole until it has been sent.
    """
    alone = 1 - counts.ramp(layout.pipeline_parallel, 1)
    gathers = jnp.maximum(counts.ramp(layout.sharding, 2) * alone, counts.ramp(layout.offload, 1))
    scatters, sent = counts.ramp(layout.sharding, 1) * alone, 2 + layout.gradient_width
    layer, table = each.dense.gathered + each.experts.gathered, each.table.gathered
    tables = 1 + habits.wraps_layers * (1 - model.tied)
    root = gathers * tables * table
    sending = scatters * layout.gradient_width * (each.dense.trained + each.experts.trained)
    # A layer's gradient grows as its activations go. At their peak, only its last matrix has one.
    unpadded = each.dense.trained + each.experts.trained / groups.padding(habits, model, layout)
    sending += scatters * jnp.maximum(2 * unpadded - at_work, unpadded / 2)
    in_layer = root + habits.gathered_share * (gathers * 2 * layer + sending)
    # The forward pass holds a third layer, in the buffer of the gather that it has just used.
    in_forward = root + habits.gathered_share * gathers * 3 * layer

    # A product saves the copy of its weights that it casts, but widens 4-bit ones for a moment.
    cast = activations.casts(habits, model, layout)
    dropped = counts.ramp(layout.recompute, 1)
    saved_casts = cast * layer * (layers - 1) * (1 - dropped)
    in_layer += cast * layer + layout.quantised * 2 * model.hidden * counts.dense_width(model)
    # Autocast caches the copies of trained weights until the forward pass ends, saved or not.
    cached = layers * layer * (1 - dropped * (1 - counts.trains_all(layout)))
    at_loss = root + habits.gathered_share * gathers * layer + cast * (table + cached)

    # The output layer's gradient comes first. It stays whole if the embedding's has to join it.
    fresh = each.table.trained * (1 - habits.gradient_buffer)
    waiting = 2 * fresh * jnp.maximum(habits.wraps_layers * scatters, model.tied * alone)
    added = counts.ramp(layout.accumulation, 1) + (2 - cast) * model.tied
    whole = root + scatters * each.table.trained * (2 * tables + 4 * model.tied)
    in_embedding = jnp.maximum(whole, scatters * each.table.trained * tables * sent)
    in_embedding += (1 - scatters) * fresh * added * groups.gradient_width(layout)
    # A step begins with the buffers of the tables' gather and of the first layer's still held.
    at_ends = jnp.maximum(in_embedding, habits.wraps_layers * 2 * (root + gathers * layer))
    return Copies(
        in_forward, at_loss, in_layer + saved_casts + waiting, in_layer + waiting, at_ends
    )
