"""The law of step time for one job, with all that describes it in one flat tuple."""

from typing import NamedTuple

import jax

from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients, Continuation
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.laws.arrays import Values, as_real, real
from jaxscale.laws.knees import size_factor
from jaxscale.laws.timing import step

_INSTANT = 1e-12  # seconds added to a link's time, so that one of zero has a finite speed


class Parameters(NamedTuple):
    """One job on one cluster. The defaults describe a job that scales perfectly.

    Most fields are those of `Coefficients`, and may be arrays that broadcast. Links are given as
    the seconds to send one device's gradient over them once, so that no |g| is needed.

    Attributes:
        intra_node_time: |g| / B inside a node.
        inter_node_time: |g| / B between two full nodes.
        devices_per_node: devices in a full node.
        model_parallel: devices that make one replica.
        sharding_stage: 0 none, 1 zero1, 2 zero2, 3 fsdp.
        shard_size: replicas in a sharding group.
        weight_ratio: |w| / |g|.
        pipeline_bubble: micro-steps' worth of idle time in each step of a pipelined replica.
        pipeline_parallel: the stages among `model_parallel`.
        context_parallel: the context ranks among `model_parallel`.
        shard_knee: as in `Coefficients`, but for this job's own gradient.
        fabric_knee: likewise.
        tokens_per_sample: tokens in one of the samples that these times are for, if known.
    """

    sample_time: Values
    fixed_time: Values = 0.0
    intra_node_time: Values = 0.0
    inter_node_time: Values = 0.0
    latency: Values = 0.0
    node_latency: Values = 0.0
    hierarchy: Values = 0.0
    congestion: Values = 0.0
    two_nodes: Values = 0.0
    card_scaling: Values = 0.0
    overlap: Values = 0.0
    tail: Values = 0.0
    contention: Values = 0.0
    jitter: Values = 0.0
    slowdown: Values = 0.0
    loader_time: Values = 0.0
    data_time: Values = 0.0
    batch_curvature: Values = 0.0
    reference_batch: Values = 1.0
    devices_per_node: Values = 8.0
    model_parallel: Values = 1.0
    sharding_stage: Values = 0.0
    shard_size: Values = 1e9
    weight_ratio: Values = 1.0
    pipeline_bubble: Values = 0.0
    drift: Values | None = None
    pipeline_parallel: Values = 1.0
    context_parallel: Values = 1.0
    shard_knee: Values = 0.0
    fabric_knee: Values = 0.0
    knee_slope: Values = 1.0
    knee_sharpness: Values = 0.0
    storage_time: Values = 0.0
    tokens_per_sample: Values | None = None
    continuation: Continuation | None = None


class Breakdown(NamedTuple):
    """Where one optimiser step's seconds go.

    The first seven fields add up to `total`. `intra_node` and `inter_node` are exposed
    communication. `communication` is its whole duration, hidden or not, and `allreduce` is that of
    one plain all-reduce of the gradient.
    """

    compute: jax.Array
    contention: jax.Array
    stragglers: jax.Array
    data_loading: jax.Array
    intra_node: jax.Array
    inter_node: jax.Array
    unexplained: jax.Array
    total: jax.Array
    communication: jax.Array
    allreduce: jax.Array


_KNEES = ("shard_knee", "fabric_knee")
_SHARED = [name for name in Parameters._fields if name in {*Coefficients._fields} - {*_KNEES}]


def _seconds_at_rating(model: Model, layout: Layout, cluster: Cluster) -> tuple[Array, Array]:
    """Seconds for one device's gradient inside a node and between nodes."""
    size = model.params * layout.gradient_width / layout.weight_ranks
    stride, full = layout.tensor_parallel, cluster.devices_per_node
    rings = (stride + full - abs(stride - full)) / 2  # the lesser, in NumPy as in JAX
    return size / cluster.intra_node_bandwidth, size * rings / cluster.link


def _knee_scale(model: Model, layout: Layout) -> Array:
    return size_factor(model.params * layout.gradient_width / layout.weight_ranks)


def from_parameters(
    parameters: Parameters, model: Model, layout: Layout, cluster: Cluster
) -> Coefficients:
    """The coefficients that give these parameters' times to that model, layout and cluster."""
    inside, across = _seconds_at_rating(model, layout, cluster)
    return Coefficients(
        **{name: getattr(parameters, name) / _knee_scale(model, layout) for name in _KNEES},
        **{name: getattr(parameters, name) for name in _SHARED},
        reference_flops=cluster.flops,
        intra_node_share=inside / (parameters.intra_node_time + _INSTANT),  # type: ignore[operator]
        inter_node_share=across / (parameters.inter_node_time + _INSTANT),  # type: ignore[operator]
    )


def to_parameters(
    coefficients: Coefficients, model: Model, layout: Layout, cluster: Cluster
) -> Parameters:
    """One job in one tuple, for any device count and batch. Every field has one shape."""
    c, (inside, across) = coefficients, _seconds_at_rating(model, layout, cluster)
    speed, each = cluster.flops / c.reference_flops, 0 * c.sample_time
    whole: dict = {"drift": c.drift, "continuation": c.continuation}
    fields = {name: getattr(c, name) for name in _SHARED if name not in whole} | {
        **{name: getattr(c, name) * _knee_scale(model, layout) for name in _KNEES},
        "sample_time": c.sample_time / speed,
        "fixed_time": c.fixed_time / speed,
        "intra_node_time": inside / c.intra_node_share,
        "inter_node_time": across / c.inter_node_share,
        "devices_per_node": cluster.devices_per_node,
        "model_parallel": layout.model_parallel,
        "sharding_stage": layout.sharding,
        "shard_size": layout.shard_size / layout.model_parallel or 1e9,
        "weight_ratio": layout.weight_width / layout.gradient_width,
        "pipeline_bubble": layout.idle_micro_steps,
        "pipeline_parallel": layout.pipeline_parallel,
        "context_parallel": layout.context_parallel,
    }
    return Parameters(**{name: value + each for name, value in fields.items()}, **whole)


def as_job(
    parameters: Parameters,
    devices: Values,
    nodes: Values,
    batch_per_device: Values,
    accumulation: Values,
) -> tuple[Coefficients, Model, Layout, Cluster]:
    """The arguments of `step` for a job given as `Parameters`."""
    p: Array = as_real(parameters)
    layout = Layout(
        devices=real(devices),
        batch_per_device=real(batch_per_device),
        accumulation=real(accumulation),
        nodes=real(nodes),
        tensor_parallel=p.model_parallel / (p.pipeline_parallel * p.context_parallel),
        pipeline_parallel=p.pipeline_parallel,
        context_parallel=p.context_parallel,
        sharding=p.sharding_stage,
        shard_size=p.shard_size * p.model_parallel,
        gradient_width=1.0,
        weight_width=p.weight_ratio,
        pipeline_bubble=p.pipeline_bubble - (p.pipeline_parallel - 1),
    )
    # Only the ratio of the gradient's size to a link's rating counts, and the times give that.
    model = Model(params=1.0)
    cluster = Cluster(1.0, intra_node_bandwidth=1.0, link=1.0, devices_per_node=p.devices_per_node)
    return from_parameters(p, model, layout, cluster), model, layout, cluster


def step_breakdown(
    parameters: Parameters,
    devices: Values,
    nodes: Values,
    batch_per_device: Values,
    accumulation: Values = 1.0,
) -> Breakdown:
    """The parts of one optimiser step, in seconds: `step`, for a job given as `Parameters`.

    >>> job = Parameters(sample_time=0.01, inter_node_time=0.14)
    >>> round(float(step_breakdown(job, devices=8, nodes=8, batch_per_device=32).inter_node), 3)
    0.245
    """
    parts = step(*as_job(parameters, devices, nodes, batch_per_device, accumulation))
    return Breakdown(*(getattr(parts, name) for name in Breakdown._fields))


def step_time(
    parameters: Parameters,
    devices: Values,
    nodes: Values,
    batch_per_device: Values,
    accumulation: Values = 1.0,
) -> jax.Array:
    """Seconds for one optimiser step at a given batch per device (weak scaling).

    >>> job = Parameters(sample_time=0.01, inter_node_time=0.14)
    >>> round(float(step_time(job, devices=8, nodes=8, batch_per_device=32)), 3)
    0.565
    """
    return step_breakdown(parameters, devices, nodes, batch_per_device, accumulation).total


def strong_step_time(
    parameters: Parameters,
    devices: Values,
    nodes: Values,
    global_batch: Values,
    accumulation: Values = 1.0,
) -> jax.Array:
    """Seconds for one optimiser step at a fixed global batch (strong scaling).

    With compute alone this is Amdahl's law, and `fixed_time` is its serial part.

    >>> job = Parameters(sample_time=0.01, fixed_time=0.04)
    >>> round(float(strong_step_time(job, devices=8, nodes=1, global_batch=96)), 3)
    0.16
    """
    replicas = real(devices) / real(parameters.model_parallel)
    batch = real(global_batch) / (replicas * real(accumulation))
    return step_time(parameters, devices, nodes, batch, accumulation)
