"""A first estimate for a job that has no logs yet: the law under the prior."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.analysis.transformers import predictions
from jaxscale.analysis.transformers.requests import Request, as_chosen, make_request
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.errors import InputError, JaxscaleWarning, flag
from jaxscale.core.results import ChartedResult
from jaxscale.core.storage import PathLike
from jaxscale.fitting.transformer import prior
from jaxscale.planning.estimation_by_size import Amount, Estimation, estimate_by_size

_USUAL_DEVICES = [8, 16, 32, 64, 128, 512]


@dataclass(frozen=True, eq=False, kw_only=True)
class LayoutEstimation(Estimation, ChartedResult):
    """The estimate for transformers of known shape."""

    request: Request

    def _document(self) -> dict[str, Any]:
        parts = predictions.breakdowns(prior(), self.request.rows, self.predictions)
        return super()._document() | {"breakdown": parts}


def _exchange_columns(request: Request, predicted: pd.DataFrame) -> dict[str, Any]:
    """The figures that an estimate from a model's size gives too."""
    layout, cluster, step = request.rows.layout, request.rows.cluster, prior().step(request.rows)
    across = layout.devices > np.maximum(cluster.devices_per_node, cluster.fast_domain)
    rating = np.where(across, cluster.link, cluster.intra_node_bandwidth)
    size = request.rows.model.params * layout.gradient_width / layout.weight_ranks
    ends = {end: predicted[end] / predicted["throughput"] for end in ("low", "high")}
    return {
        "bandwidth": rating,
        "ring_time": (2 - 2 * layout.weight_ranks / layout.devices) * size / rating,
        "allreduce_time": step.allreduce,
        "communication_time": step.communication,
        "ratio": step.communication / step.compute,
        **{f"efficiency_{k}": np.minimum(predicted["efficiency"] * v, 1) for k, v in ends.items()},
        "status": "assumed",
    }


def _with_typed(request: Request, gradient_dtype: str | None, **ratings: Amount) -> Request:
    """The request, with what was typed that the runs table has no column for."""
    rows, parsers = request.rows, {"flops": units.parse_count}
    typed = {
        name: parsers.get(name, units.parse_bandwidth)(value, flag(name))
        for name, value in ratings.items()
        if value is not None
    }
    if typed:
        sure = rows.doubt._replace(**dict.fromkeys(typed, 0.0))
        rows = rows.replace(cluster=rows.cluster._replace(**typed), doubt=sure)
    if gradient_dtype is not None:
        width = float(units.dtype_bytes(gradient_dtype, "--gradient-dtype"))
        rows = rows.replace(layout=rows.layout._replace(gradient_width=width))
    return request._replace(rows=rows)


def _estimate_layouts(request: Request, hardware: str | None) -> Estimation:
    rows, predicted = request.rows, predictions.predict_layouts(prior(), request)
    first = rows.take(0)
    ratings = ("devices_per_node", "intra_node_bandwidth", "memory")
    return LayoutEstimation(
        params=float(first.model.params[0]),
        gradient_bytes=float(first.model.params[0] * first.layout.gradient_width[0]),
        compute_time=None,
        sharding=predicted["sharding"].iloc[0],
        optimizer="adam",
        hardware={"name": hardware, "inter_node_bandwidth": first.cluster.link[0]}
        | {name: getattr(first.cluster, name)[0] for name in ratings},
        predictions=predicted.assign(**_exchange_columns(request, predicted)),
        assumptions=tuple(predictions.assumptions(rows)),
        warnings=tuple(predictions.cautions(prior(), request, predicted)),
        request=request,
    )


def estimate(
    params: str | float | None = None,
    *,
    model: PathLike | None = None,
    layouts: pd.DataFrame | PathLike | None = None,
    gradient_dtype: str | None = None,
    compute_time: Amount = None,
    tokens_per_device: Amount = None,
    utilisation: Amount = None,
    devices: int | str | Sequence[int] | None = None,
    hardware: str | None = None,
    devices_per_node: Amount = None,
    link: Amount = None,
    intra_node_bandwidth: Amount = None,
    flops: Amount = None,
    memory: Amount = None,
    sharding: str | None = None,
    accumulation: str | int | None = None,
    overlap: Amount = None,
    optimizer: str | None = None,
    **columns: Any,
) -> Estimation:
    """What a job will give, before any run.

    With `model`, `layouts` or any of `columns`: step time and memory of transformer layouts. With
    `params` alone: all-reduce time at the links' ratings, its ratio to compute, and efficiency.

    Args:
        model: a name from `jaxscale models`, or a Hugging Face config.json.
        layouts: a table with the columns of the runs table, a row for each layout.
        compute_time: one device's time for one optimiser step, with no communication.
        tokens_per_device: in one optimiser step. It gives compute as 6 * params * tokens FLOPs, at
            `utilisation` of the peak `flops`.
        hardware: a node or an accelerator of the catalogue. The next five arguments override it.
        link: the rating of a node's whole network, in one direction.
        memory: that of one device.
        columns: columns of the runs table that hold for every layout, such as `sequence_length`,
            `global_batch` or `tensor_parallel`; and `global_batch_tokens`.

    >>> seven = estimate("7B", gradient_dtype="bf16", devices=8, devices_per_node=1, link="100GB/s")
    >>> round(float(seven.predictions.ring_time[0]), 3)
    0.245
    """
    by_size = {
        "compute_time": compute_time,
        "tokens_per_device": tokens_per_device,
        "utilisation": utilisation,
        "overlap": overlap,
        "optimizer": optimizer,
    }
    shared: dict[str, Any] = {
        "devices": devices,
        "devices_per_node": devices_per_node,
        "link": link,
        "sharding": sharding,
        "accumulation": accumulation,
    }
    ratings = {"intra_node_bandwidth": intra_node_bandwidth, "flops": flops}
    if all(one is None for one in (params, model, layouts, columns.get("layers"))):
        raise InputError("give a model, as --model llama-3.1-8b, or its size, as --params 7B.")
    if params is not None and all(one is None for one in (model, layouts, *columns.values())):
        typed: dict[str, Any] = by_size | shared | ratings
        result = estimate_by_size(params, hardware, gradient_dtype, memory=memory, **typed)
    else:
        for name in (name for name, value in by_size.items() if value is not None):
            raise InputError(
                f"{flag(name)} is for an estimate from --params alone. With a shape or a layout, "
                "compute is counted and the optimiser is Adam: drop it."
            )
        node = None if hardware is None else catalogue().find(hardware)
        columns = {"device_memory": memory, "model": model, "params": params} | shared | columns
        usual = _USUAL_DEVICES
        if node and node.accelerator and not (link or node.accelerator.inter_node_bandwidth):
            usual = [node.devices_per_node]  # a benchmark of one node
        request = make_request(layouts, {"devices": usual}, node, **columns)
        if layouts is None:
            request = as_chosen(request, node)
        result = _estimate_layouts(_with_typed(request, gradient_dtype, **ratings), hardware)
    for message in result.warnings:
        warnings.warn(message, JaxscaleWarning, stacklevel=2)
    return result
