"""Seconds that one device computes for, on one micro-batch of a shape or of a trace."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.transformer import TransformerCoefficients
from jaxscale.laws import counts, groups

# Flash attention's backward pass computes the scores again: five products to the forward's two.
_FLASH_PASSES = 3.5
# The head width at which attention's share of the peak is stated, and the width's worth of time
# that the softmax takes.
_USUAL_HEAD, _SOFTMAX_WIDTH = 128, 48
# A fused loss makes no fp32 copies, and so moves half the bytes.
_FUSED_SAVING = 0.5


class Layer(NamedTuple):
    """Seconds for one average layer, forward and backward.

    Attributes:
        matmul: products with the weights.
        attention: products with keys and values, and the softmax between them.
        elementwise: work at the speed of memory.
        recompute: all three, run again for the backward pass.
        launch: what the host needs to launch it all, while the device works.
        forward: the forward pass's part of the first three.
        weights: the part of `matmul` that makes the weights' gradients.
        waiting: for the traffic that has been counted so far.
    """

    matmul: jax.Array
    attention: jax.Array
    elementwise: jax.Array
    recompute: jax.Array
    launch: jax.Array
    forward: jax.Array
    weights: jax.Array
    waiting: Array = 0.0

    @property
    def busy(self) -> jax.Array:
        """All that the device computes."""
        return self.matmul + self.attention + self.elementwise + self.recompute

    @property
    def elapsed(self) -> jax.Array:
        """The window for more traffic, which also runs while the device waits on other links."""
        return self.busy + self.waiting


def _speedup(t: TransformerCoefficients, layout: Layout, cluster: Cluster) -> jax.Array:
    """How much faster a product is than at 16 bits."""
    halvings = jnp.log2(16 / layout.precision)
    rated = counts.ramp(halvings, 0) * jnp.log(cluster.fp8_speedup)
    rated += counts.ramp(halvings, 1) * jnp.log(cluster.fp4_speedup / cluster.fp8_speedup)
    return jnp.exp(t.low_precision_gain * rated) * cluster.fp32_speedup ** counts.ramp(-halvings, 0)


def _products(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> tuple:
    """Seconds for one pass of a layer's products and of its adapters, and the former's operands."""
    tokens, tensor = counts.tokens(layout), layout.tensor_parallel
    matrices, visits = 2 + model.gated, counts.visits(model)
    dense = (model.attention_params + model.mlp_params(counts.dense_width(model))) / tensor
    inner = counts.attention_width(model) + matrices * counts.dense_width(model)
    expert = model.mlp_params(model.expert_ffn)
    routed = tokens * visits / tensor
    held = counts.expert_share(model) * model.experts * expert / counts.expert_ranks(layout)
    operands = tokens * (4 * model.hidden + inner / tensor)
    operands += routed * (2 * model.hidden * layout.expert_split + matrices * model.expert_ffn)

    busiest = t.expert_slowdown * (1 + t.expert_imbalance * jnp.log2(layout.expert_parallel))
    flops = 2 * (tokens * dense + routed * expert * busiest)
    rate = cluster.flops * t.matmul_share * _speedup(t, layout, cluster)
    moved = t.weight_traffic * (dense + held) + t.operand_traffic * operands
    moved += t.dequantise_traffic * (layout.quantised * dense + layout.quantised_experts * held)
    # An adapter's products are so thin that their operands take longer than their FLOPs.
    on_dense, on_expert = counts.adapter_widths(model, layout)
    adapted = tokens * on_dense / tensor + routed * on_expert
    adapters = adapted * (
        2 * layout.lora_rank / rate + t.adapter_traffic / cluster.memory_bandwidth
    )
    return flops / rate + moved / cluster.memory_bandwidth, adapters, operands


def _attention_slowness(t: TransformerCoefficients, model: Model, cluster: Cluster) -> Array:
    """The time of flash attention's products, over that at the peak."""
    width = jnp.where(model.head_dim > 0, model.head_dim, _USUAL_HEAD)
    narrow = (1 + _SOFTMAX_WIDTH / width) / (1 + _SOFTMAX_WIDTH / _USUAL_HEAD)
    return narrow * (1 / t.attention_share + cluster.flops / t.attention_ceiling)


def _attention(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> tuple:
    """Seconds for one pass of flash attention, and for one pass that keeps the scores."""
    queries = counts.tokens(layout) / layout.tensor_parallel
    wide = 1 + counts.ramp(layout.precision / 16, 1)
    per_key = queries * counts.flops_per_key(model) * wide / cluster.flops
    keys = counts.keys_seen(model, layout.sequence_length)
    keys += t.attention_ramp * layout.context_parallel
    uneven = 1 + t.context_imbalance * jnp.log2(layout.context_parallel)
    flash = per_key * keys * uneven * _attention_slowness(t, model, cluster)
    moved = (
        queries
        * model.heads
        * model.attention_share
        * t.score_traffic
        * wide
        / cluster.memory_bandwidth
    )
    return flash, layout.sequence_length * (per_key / t.matmul_share + moved)


def _traced(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> Layer:
    """The time of all a trace's kernels. Its bytes grow with the precision."""
    batch, speed = layout.batch_per_device, cluster.memory_bandwidth
    widened, slowdown = counts.widening(model, layout), 1 / _speedup(t, layout, cluster)
    tiles = batch * (model.product_flops + t.padding_share * model.padding_flops)
    # The vector units, which run grouped convolutions, are no faster for narrower operands.
    grouped = batch * model.grouped_flops * t.grouped_slowdown
    matmul = ((tiles + model.fixed_flops) * slowdown + grouped) / (cluster.flops * t.matmul_share)
    per_operand = t.operand_traffic + counts.ramp(16 / layout.precision, 1) * t.cast_traffic / 2
    matmul += batch * model.operand_bytes * widened * per_operand / 2 / speed
    attention = batch * model.attention_flops * _FLASH_PASSES / 3 * jnp.maximum(slowdown, 1)
    attention *= _attention_slowness(t, model, cluster) / cluster.flops
    moved = batch * (model.bytes_per_sample - model.operand_bytes) + model.fixed_bytes
    kernels = batch * model.kernels_per_sample + model.fixed_kernels
    elementwise = moved * widened * t.kernel_traffic / speed + kernels * t.kernel_time
    parts = matmul, attention, elementwise
    again = model.recomputed_flops / (model.flops_per_sample + 1)
    once = [(1 - again) * part for part in parts]
    launch = model.eager * kernels * t.dispatch_time
    return Layer(*once, again * sum(parts), launch, sum(once) / 3, once[0] / 3)  # type: ignore[call-arg]


def layer(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> Layer:
    """An average layer's time on one device. A model has a shape or a trace; the other adds 0."""
    parts = _shaped(t, model, layout, cluster), _traced(t, model, layout, cluster)
    return jax.tree.map(lambda shaped, traced: shaped + traced / model.layers, *parts)


def _shaped(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> Layer:
    matmul, adapters, operands = _products(t, model, layout, cluster)
    flash, plain = _attention(t, model, layout, cluster)
    flash, plain = layout.flash_attention * flash, (1 - layout.flash_attention) * plain

    tokens = counts.tokens(layout) / layout.tensor_parallel
    mlp = counts.dense_width(model) + counts.visits(model) * model.expert_ffn
    inner = counts.attention_width(model) / 2 + (1 + model.gated / 2) * mlp
    moved = t.stream_traffic * counts.stream_elements(model, layout)
    routed = counts.visits(model) * model.hidden * layout.expert_split
    moved += tokens * (t.inner_traffic * inner + t.routing_traffic * routed)
    casts = counts.ramp(16 / layout.precision, 1)
    moved = moved * jnp.maximum(layout.precision / 16, 1) + casts * t.cast_traffic * operands
    elementwise = moved / cluster.memory_bandwidth

    selective, full = counts.ramp(layout.recompute, 0), counts.recomputed(layout)
    again = full + (selective - full) * t.selective_share
    on_qv, on_attention, on_mlp = counts.adapted(layout)
    wrapped = (
        2 * (on_qv + on_attention)
        + (2 + model.gated) * on_mlp
        + (6 + model.gated) * layout.quantised
    )
    launch = (model.hidden > 0) * t.launch_time * (1 + casts / 2 + t.adapter_launches * wrapped)
    launch += t.expert_launch_time * counts.expert_share(model)
    launch += t.tensor_launch_time * counts.ramp(layout.tensor_parallel, 1)
    launch += t.gather_launch_time * counts.ramp(layout.sharding, 2)
    piped = counts.ramp(layout.pipeline_parallel, 1)
    launch += t.stage_launch_time * piped * layout.tensor_parallel
    return Layer(
        matmul=counts.passes(layout) * matmul + 3 * adapters,
        attention=_FLASH_PASSES * flash + 3 * plain,
        elementwise=3 * elementwise,
        recompute=again * (matmul + adapters + elementwise + flash) + selective * plain,
        launch=(3 + again) * launch,
        forward=matmul + adapters + elementwise + flash + plain,
        weights=counts.trains_all(layout) * matmul + adapters,
    )


def output_layer(
    t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster
) -> jax.Array:
    """Seconds for the logits and the loss, forward and backward. They stay at 16 bits or more."""
    columns, tokens = model.vocab / layout.tensor_parallel, counts.tokens(layout)
    speed = cluster.memory_bandwidth
    rate = cluster.flops * t.matmul_share * jnp.minimum(_speedup(t, layout, cluster), 1)
    moved = t.logit_traffic * tokens * (1 - _FUSED_SAVING * layout.fused_loss)
    product = 2 * tokens * model.hidden / rate + t.weight_traffic * model.hidden / speed
    return columns * (counts.passes(layout) * product + 3 * moved / speed)


def update(t: TransformerCoefficients, model: Model, layout: Layout, cluster: Cluster) -> jax.Array:
    """Seconds for the optimiser's update of the parameters that one device owns, on the device."""
    moved = t.optimiser_traffic * groups.update_size(layout)
    here = counts.owned_params(model, layout) * (1 - counts.ramp(layout.offload, 0))
    overhead = jnp.where(model.traced, t.loop_time, t.step_overhead)
    return overhead + here * moved / cluster.memory_bandwidth
