"""The unconstrained coordinates in which the coefficients are fitted."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.model import Model

DRIFT = 16
TAIL_VARIANCE = 1.3375  # of a standard normal value after `heavy_tailed`


class Coordinates(NamedTuple):
    """A point in the space of the prior. A time is a share of the reference step's compute."""

    # Logarithms
    fixed_time: Array
    intra_node_time: Array
    inter_node_time: Array
    latency: Array
    node_latency: Array
    contention: Array
    jitter: Array
    slowdown: Array
    loader_time: Array
    data_time: Array
    congestion: Array
    fabric_knee: Array
    shard_knee: Array
    storage_time: Array
    knee_sharpness: Array
    # Logits
    overlap: Array
    tail: Array
    hierarchy: Array
    # As they stand
    two_nodes: Array
    card_scaling: Array
    batch_curvature: Array
    knee_slope: Array


NAMES = Coordinates._fields
SIZE = len(NAMES)
LOGITS = ("overlap", "tail", "hierarchy")
SIGNED = ("two_nodes", "card_scaling", "batch_curvature", "knee_slope")
KNEES = ("fabric_knee", "shard_knee", "storage_time")
SECONDS = (
    "sample_time",
    "fixed_time",
    "latency",
    "node_latency",
    "loader_time",
    "data_time",
    *KNEES,
)
LINK_SHARES = ("intra_node_share", "inter_node_share")


class Scales(NamedTuple):
    """The reference step, which turns coordinates into coefficients.

    Attributes:
        seconds: its compute time.
        batch: its micro-batch.
        accumulation: its micro-steps, with any pipeline bubble.
        moved: the bytes that one device's ring exchanges in it, as those of one all-reduce.
        passes: of sharded collectives in it, where an all-reduce is one.
        knee_scale: `laws.knees.size_factor` of one device's gradient.
        rings: how many such rings share a node's link.
        replicas_per_node: in a full node.
        overlap: the overlap that the user gave, or -1.
    """

    model: Model
    cluster: Cluster
    seconds: float
    batch: float
    accumulation: float
    moved: float
    passes: float
    knee_scale: float
    rings: float
    replicas_per_node: float
    overlap: float


def heavy_tailed(normal: Array) -> Array:
    """Stretch standard normal values so that their tails are about those of Student's t(6)."""
    return normal * (1 + 0.05 * normal**2)


def to_coefficients(vector: Array, scales: Scales) -> Coefficients:
    """Coefficients from coordinates along the first axis, with `scales.seconds` as the second."""
    xp = np if isinstance(vector, np.ndarray) else jnp
    plain = Coordinates(*vector)
    size = Coordinates(*xp.exp(xp.clip(vector, -60, 20)))
    per_sample = 1 / (scales.accumulation * scales.batch)
    fixed, cluster = _share(size.fixed_time), scales.cluster
    return Coefficients(
        sample_time=(1 - fixed) * per_sample,
        fixed_time=fixed / scales.accumulation,
        batch_curvature=plain.batch_curvature,
        reference_batch=scales.batch,
        reference_flops=cluster.flops,
        intra_node_share=scales.moved / cluster.intra_node_bandwidth / size.intra_node_time,
        inter_node_share=scales.moved * scales.rings / cluster.link / size.inter_node_time,
        latency=size.latency,
        node_latency=size.node_latency,
        hierarchy=_share(size.hierarchy),
        congestion=size.congestion,
        two_nodes=plain.two_nodes,
        card_scaling=plain.card_scaling,
        overlap=xp.where(scales.overlap < 0, _share(size.overlap), scales.overlap),
        tail=_share(size.tail),
        contention=size.contention,
        jitter=size.jitter,
        slowdown=size.slowdown,
        loader_time=size.loader_time * per_sample / scales.replicas_per_node,
        data_time=size.data_time * per_sample,
        shard_knee=size.shard_knee / (scales.knee_scale * scales.passes),
        fabric_knee=size.fabric_knee / scales.knee_scale,
        knee_slope=plain.knee_slope,
        knee_sharpness=size.knee_sharpness,
        storage_time=size.storage_time * per_sample / scales.replicas_per_node,
    )


def _share(odds: Array) -> Array:
    return odds / (1 + odds)


def in_seconds(coefficients: Coefficients, unit: Array) -> Coefficients:
    """`coefficients` whose times were in units of `unit` seconds."""
    times = {name: getattr(coefficients, name) * unit for name in SECONDS}
    shares = {name: getattr(coefficients, name) / unit for name in LINK_SHARES}
    return coefficients._replace(**times, **shares)
