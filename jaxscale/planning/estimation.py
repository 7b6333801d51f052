"""A first estimate for a job that has no logs yet: the law under the prior."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.errors import InputError, flag, warn
from jaxscale.core.results import ChartedResult
from jaxscale.core.storage import PathLike
from jaxscale.fitting import prediction
from jaxscale.fitting.posterior import Parts
from jaxscale.fitting.request import request
from jaxscale.fitting.transformer import without_runs
from jaxscale.planning.estimation_by_size import BY_SIZE, Estimation, estimate_by_size
from jaxscale.planning.offers import Amount


@dataclass(frozen=True, eq=False)
class LayoutEstimation(Estimation, ChartedResult):
    """The estimate for transformers of known shape."""

    breakdown: tuple[Parts, ...]


def _estimate_layouts(hardware: str | None, given: dict[str, Any]) -> LayoutEstimation:
    """`predict`, with no runs."""
    posterior, node = without_runs(), None if hardware is None else catalogue().find(hardware)
    alone = node and node.accelerator and not node.accelerator.inter_node_bandwidth
    if node and alone and not given.keys() & {"link", "devices", "nodes", "layouts"}:
        given["devices"] = node.devices_per_node  # a benchmark of one node
    rows = request(posterior, hardware=node, **given)
    predicted = prediction.predict(posterior, rows)
    return LayoutEstimation(
        params=float(rows.model.params[0]),
        gradient_bytes=float(rows.model.params[0] * rows.layout.gradient_width[0]),
        predictions=pd.DataFrame(predicted),
        assumptions=tuple(posterior.assumptions(rows)),
        warnings=tuple(prediction.cautions(posterior, rows)),
        breakdown=tuple(posterior.breakdown(rows, predicted)),
    )


def estimate(
    params: str | float | None = None,
    *,
    model: PathLike | None = None,
    layouts: pd.DataFrame | PathLike | None = None,
    hardware: str | None = None,
    memory: Amount = None,
    compute_time: Amount = None,
    tokens_per_device: Amount = None,
    utilisation: Amount = None,
    overlap: Amount = None,
    **columns: Any,
) -> Estimation:
    """What a job will give, before any run.

    With a model, a shape or a layout: step time and memory of transformer layouts. With `params`
    alone: all-reduce time at the links' ratings, its ratio to compute, and efficiency.

    Args:
        model: a name from `jaxscale models`, or a Hugging Face config.json.
        layouts: a table with the columns of the runs table, a row for each layout.
        hardware: a node or an accelerator of the catalogue. The columns `devices_per_node`, `link`,
            `intra_node_bandwidth`, `flops` and `device_memory` (or `memory`) override it.
        compute_time: one device's time for one optimiser step, with no communication.
        tokens_per_device: in one optimiser step. It gives compute as 6 * params * tokens FLOPs, at
            `utilisation` of the peak `flops`.
        columns: those of the runs table that hold for every layout, such as `devices`, `sharding`,
            `gradient_dtype`, `sequence_length`, `global_batch` or `tensor_parallel`.

    >>> seven = estimate("7B", gradient_dtype="bf16", devices=8, devices_per_node=1, link="100GB/s")
    >>> round(float(seven.predictions.ring_time[0]), 3)
    0.245
    """
    named = {"params": params, "model": model, "layouts": layouts}
    columns["device_memory"] = columns.get("device_memory") or memory
    given = {name: value for name, value in (named | columns).items() if value is not None}
    compute = {
        "compute_time": compute_time,
        "tokens_per_device": tokens_per_device,
        "utilisation": utilisation,
        "overlap": overlap,
    }
    if not given.keys() & {*named, "layers"}:
        raise InputError("give a model, as --model llama-3.1-8b, or its size, as --params 7B.")
    result: Estimation
    if given.keys() <= BY_SIZE:
        result = estimate_by_size(hardware, given, **compute)
    else:
        for name in (name for name, value in compute.items() if value is not None):
            raise InputError(
                f"{flag(name)} is for an estimate from --params alone. With a shape or a layout, "
                "compute is counted: drop it."
            )
        result = _estimate_layouts(hardware, given)
    warn(result.warnings)
    return result
