"""A first estimate for a job that has no logs yet: the law under the prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.columns import SIZES
from jaxscale.core.errors import InputError, flag, warn
from jaxscale.core.model import Model
from jaxscale.core.results import ChartedResult
from jaxscale.core.storage import PathLike
from jaxscale.fitting import prediction
from jaxscale.fitting.posterior import Parts
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import without_runs
from jaxscale.planning.advice import listed_price, price_warnings, work_warnings
from jaxscale.planning.estimation_by_size import BY_SIZE, Estimation, estimate_by_size
from jaxscale.planning.forecasting import time_columns
from jaxscale.planning.memory_remedies import LIKELY, MemoryRemedy, remedies
from jaxscale.planning.offers import Amount
from jaxscale.planning.reliability import parse_reliability
from jaxscale.planning.workload import parse_workload
from jaxscale.readers.keywords import parse_columns


@dataclass(frozen=True, eq=False)
class LayoutEstimation(Estimation, ChartedResult):
    """The estimate for transformers of known shape.

    Attributes:
        remedies: where no layout is likely to fit, changes to the one that is nearest to it.
        remedied: that layout's row.
    """

    breakdown: tuple[Parts, ...]
    remedies: tuple[MemoryRemedy, ...]
    remedied: int | None


def _remedies(
    rows: Rows, predicted: dict[str, Any], node: Offer | None, given: dict[str, Any]
) -> tuple[tuple[MemoryRemedy, ...], int | None]:
    if "layouts" in given or predicted["fits"].max() >= LIKELY:
        return (), None
    nearest = int(np.argmin(predicted["memory"] / rows.cluster.memory))
    row, posterior = rows.take(nearest), without_runs()
    # Each of the sizes may have been a list.
    sizes = {name: predicted[name][nearest] for name in SIZES if name in {"devices", *given}}
    typed = parse_columns(**given | sizes | {"global_batch_tokens": None})

    def ask(change: Mapping[str, Any]) -> Rows:
        return request(posterior, hardware=node, **given | sizes | dict(change))

    return remedies(posterior, row, typed, ask), nearest


def _estimate_layouts(
    hardware: str | None, given: dict[str, Any], samples: Amount, tokens: Amount
) -> LayoutEstimation:
    """`predict`, with no runs."""
    posterior, node = without_runs(), None if hardware is None else catalogue().find(hardware)
    alone = node and node.accelerator and not node.accelerator.inter_node_bandwidth
    if node and alone and not given.keys() & {"link", "devices", "nodes", "layouts"}:
        given["devices"] = node.devices_per_node  # a benchmark of one node
    rows = request(posterior, hardware=node, **given)
    predicted = prediction.predict(posterior, rows)
    notes, cautions = posterior.assumptions(rows), prediction.cautions(posterior, rows)
    if samples is not None or tokens is not None:
        reliability = parse_reliability(None, None, None, None, True)
        batch = float(rows.layout.global_batch.min())
        work = parse_workload(samples, tokens, None, None, reliability, posterior, rows, batch)[0]
        predicted |= time_columns(posterior, rows, work, node and node.price_per_hour, 0.9)
        notes += ["the usual rate of failures, and no padding", *listed_price(node)]
        cautions += work_warnings(None, posterior, work) + price_warnings([node] if node else [])
    found, remedied = _remedies(rows, predicted, node, given)
    return LayoutEstimation(
        params=float(rows.model.params[0]),
        gradient_bytes=float(predicted["trained_params"][0] * rows.layout.gradient_width[0]),
        predictions=pd.DataFrame(predicted),
        assumptions=tuple(notes),
        warnings=tuple(cautions),
        remedies=found,
        remedied=remedied,
        breakdown=tuple(posterior.breakdown(rows, predicted)),
    )


def estimate(
    params: str | float | None = None,
    *,
    model: Model | PathLike | None = None,
    layouts: pd.DataFrame | PathLike | None = None,
    hardware: str | None = None,
    memory: Amount = None,
    compute_time: Amount = None,
    tokens_per_device: Amount = None,
    utilisation: Amount = None,
    overlap: Amount = None,
    samples: Amount = None,
    tokens: Amount = None,
    **columns: Any,
) -> Estimation:
    """What a job will give, before any run.

    With a model, a shape or a layout: step time and memory of transformer layouts. With `params`
    alone: all-reduce time at the links' ratings, its ratio to compute, and efficiency.

    Args:
        model: a name from `jaxscale models`, a Hugging Face config.json, or a `Model` or its file.
        layouts: a table with the columns of the runs table, a row for each layout.
        hardware: a node or an accelerator of the catalogue. The columns `devices_per_node`, `link`,
            `intra_node_bandwidth`, `flops` and `device_memory` (or `memory`) override it.
        compute_time: one device's time for one optimiser step, with no communication.
        tokens_per_device: in one optimiser step. It gives compute as 6 * params * tokens FLOPs, at
            `utilisation` of the peak `flops`.
        samples: or `tokens`: the work, for the time to train.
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
    if given.keys() <= BY_SIZE and samples is None and tokens is None:
        result = estimate_by_size(hardware, given, **compute)
    else:
        for name in (name for name, value in compute.items() if value is not None):
            raise InputError(
                f"{flag(name)} is for an estimate from --params alone. With a shape or a layout, "
                "compute is counted: drop it."
            )
        result = _estimate_layouts(hardware, given, samples, tokens)
    warn(result.warnings)
    return result
