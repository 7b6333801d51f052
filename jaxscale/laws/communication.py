"""Seconds taken to exchange gradients and weights."""

import jax
import jax.numpy as jnp

from jaxscale.core.layout import SHARDING_STAGES
from jaxscale.laws.arrays import Values, real


def ring_factor(devices: Values) -> jax.Array:
    """Times each device sends the buffer in a ring all-reduce: 2 (N - 1) / N.

    >>> ring_factor([1, 2, 8]).tolist()
    [0.0, 1.0, 1.75]
    """
    return 2 - 2 / real(devices)


def ring_allreduce_time(
    gradient_bytes: Values, devices: Values, bandwidth: Values, latency: Values = 0.0
) -> jax.Array:
    """2 (N - 1) / N * |g| / B + 2 (N - 1) * latency (Patarasuk and Yuan 2009).

    `latency` is that of one hop.

    >>> round(float(ring_allreduce_time(14e9, 8, 100e9)), 3)
    0.245
    """
    transfer = ring_factor(devices) * (real(gradient_bytes) / real(bandwidth))
    return transfer + 2 * (real(devices) - 1) * real(latency)


def tree_allreduce_time(
    gradient_bytes: Values, devices: Values, bandwidth: Values, latency: Values = 0.0
) -> jax.Array:
    """2 |g| / B + 2 log2(N) * latency, for two pipelined binary trees (Sanders et al. 2009).

    Two devices send the buffer once, and one device not at all.

    >>> round(float(tree_allreduce_time(1e9, 1024, 10e9, latency=1e-3)), 3)
    0.22
    """
    n = real(devices)
    transfer = jnp.minimum(n - 1, 2) * (real(gradient_bytes) / real(bandwidth))
    return transfer + 2 * jnp.log2(n) * real(latency)


def two_level_allreduce_time(
    gradient_bytes: Values,
    devices: Values,
    nodes: Values,
    intra_node_bandwidth: Values,
    inter_node_bandwidth: Values,
    intra_node_latency: Values = 0.0,
    inter_node_latency: Values = 0.0,
) -> jax.Array:
    """A ring among each node's devices, then a ring among nodes (Jia et al. 2018).

    `inter_node_bandwidth` is that of a whole node.

    >>> round(float(two_level_allreduce_time(1e9, 16, 2, 100e9, 10e9)), 4)
    0.1175
    """
    local = real(devices) / real(nodes)
    inside = ring_allreduce_time(gradient_bytes, local, intra_node_bandwidth, intra_node_latency)
    across = ring_allreduce_time(gradient_bytes, nodes, inter_node_bandwidth, inter_node_latency)
    return inside + across


def sharded_traffic(stage: Values, accumulation: Values, weight_ratio: Values) -> jax.Array:
    """Bytes that a ZeRO stage moves in one optimiser step, over those of one all-reduce."""
    micro_steps, weights = real(accumulation), real(weight_ratio)
    zero2, zero3 = (micro_steps + weights) / 2, micro_steps * (2 * weights + 1) / 2
    return jnp.where(real(stage) > 2.5, zero3, jnp.where(real(stage) > 1.5, zero2, 1))


def sharded_communication_time(
    gradient_bytes: Values,
    weight_bytes: Values,
    devices: Values,
    bandwidth: Values,
    sharding: str = "fsdp",
    accumulation: Values = 1.0,
    shard_size: Values | None = None,
    model_parallel: Values = 1.0,
) -> jax.Array:
    """Communication in one optimiser step of sharded training (Rajbhandari et al. 2020).

    In a group of S replicas, `fsdp` moves (S - 1) / S * (2 |w| + |g|) each micro-step. `zero2`
    reduce-scatters |g| each micro-step and gathers |w| once. `zero1` and `none` move what a ring
    does. Groups of `shard_size` then all-reduce their shards. `model_parallel` devices make one
    replica and split its bytes. `sharding` is static under `jit`.

    >>> round(float(sharded_communication_time(14e9, 14e9, 8, 100e9, "fsdp")), 4)
    0.3675
    """
    if sharding not in SHARDING_STAGES:
        raise ValueError(f"sharding is {sharding!r}; use one of {', '.join(SHARDING_STAGES)}")
    replicas = real(devices) / real(model_parallel)
    group = replicas if shard_size is None else jnp.minimum(real(shard_size), replicas)
    share = real(gradient_bytes) / real(model_parallel)
    weight_ratio = real(weight_bytes) / real(gradient_bytes)
    traffic = sharded_traffic(SHARDING_STAGES[sharding], accumulation, weight_ratio)
    between_groups = ring_allreduce_time(share / group, replicas / group, bandwidth)
    return traffic * ring_allreduce_time(share, group, bandwidth) + between_groups
