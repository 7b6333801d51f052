"""Multiples of what was measured, and a job changed by them."""

from typing import NamedTuple

from jaxscale.core.arrays import Array
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import Layout


class Scale(NamedTuple):
    """Multiples of what was measured. `Scale(inter_node_bandwidth=2)` doubles the network."""

    inter_node_bandwidth: Array = 1.0
    intra_node_bandwidth: Array = 1.0
    compute_speed: Array = 1.0
    loader_speed: Array = 1.0
    latency: Array = 1.0
    gradient_bytes: Array = 1.0
    memory_bandwidth: Array = 1.0


def scaled(
    by: Scale, c: Coefficients, layout: Layout, cluster: Cluster
) -> tuple[Coefficients, Layout, Cluster]:
    """A job changed by these multiples."""
    coefficients = c._replace(
        latency=c.latency * by.latency,
        node_latency=c.node_latency * by.latency,
        loader_time=c.loader_time / by.loader_speed,
        data_time=c.data_time / by.loader_speed,
    )
    cluster = cluster._replace(
        flops=cluster.flops * by.compute_speed,
        memory_bandwidth=cluster.memory_bandwidth * by.memory_bandwidth,
        intra_node_bandwidth=cluster.intra_node_bandwidth * by.intra_node_bandwidth,
        link=cluster.link * by.inter_node_bandwidth,
    )
    width = layout.gradient_width * by.gradient_bytes
    return coefficients, layout._replace(gradient_width=width), cluster
