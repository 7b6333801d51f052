"""Throughput, time to train and cost on layouts that the user names."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.analysis import FitResult
from jaxscale.analysis.transformers.predictions import Parts
from jaxscale.core.errors import InputError, JaxscaleWarning
from jaxscale.core.results import Result
from jaxscale.core.storage import PathLike
from jaxscale.fitting.scaling.prediction import parse_level
from jaxscale.planning import advice
from jaxscale.planning.basis import knows_hardware
from jaxscale.planning.offers import Amount, optional, parse_price
from jaxscale.planning.outlooks import Outlook, by_shape, by_trend, with_interval
from jaxscale.planning.reliability import parse_reliability
from jaxscale.planning.remedies import Suggestion
from jaxscale.planning.scenario import refuse_shape_flags
from jaxscale.planning.what_ifs import WhatIf, what_if
from jaxscale.planning.workload import WorkRequest, parse_workload


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecast(Result):
    """What `forecast` returns.

    Attributes:
        predictions: a row for each layout.
        goodput: None where it follows from failures, and each row gives its own.
        changes: what differs from the measured job, in words.
        remedies: changes that would speed up the largest layout.
        breakdown: for a transformer, where the seconds and the bytes go.
    """

    predictions: pd.DataFrame
    work: WorkRequest
    level: float
    goodput: float | None
    price_per_hour: float | None
    changes: tuple[str, ...]
    remedies: tuple[Suggestion, ...]
    breakdown: tuple[Parts, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]

    def _document(self) -> dict[str, Any]:
        asked = {name: getattr(self, name) for name in ("goodput", "level", "price_per_hour")}
        listed = ("predictions", "remedies", "breakdown", "assumptions", "warnings")
        return {
            "format": "jaxscale.predictions",
            "version": 1,
            "request": self.work._asdict() | asked,
            "what_if": self.changes,
            **{name: getattr(self, name) for name in listed},
        }


def _time_columns(outlook: Outlook, price: float | None, level: float) -> dict[str, Any]:
    work, layouts = outlook.work, outlook.layouts
    times = work.seconds(layouts, outlook.step_times)
    steps = np.median(work.steps(layouts.global_batch[:, None]), axis=1)
    hourly = (price or np.nan) * outlook.table["nodes"].to_numpy()[:, None] / 3600
    columns = with_interval("time", times, level)
    return {
        "steps": None if outlook.request.base_batch is None else steps,
        **columns,
        "days": columns["time"] / 86400,
        "device_hours": columns["time"] / 3600 * layouts.devices,
        **with_interval("cost", times * hourly, level),
        "goodput": np.median(work.goodputs(layouts.devices), axis=1),
    }


def forecast(
    fit: FitResult | WhatIf,
    devices: Any = None,
    *,
    nodes: Any = None,
    batch_per_device: Any = None,
    accumulation: Any = None,
    global_batch: Any = None,
    level: str | float = 0.9,
    samples: Amount = None,
    tokens: Amount = None,
    price_per_hour: Amount = None,
    goodput: Amount = None,
    mtbf: Amount = None,
    checkpoint_time: Amount = None,
    restart_time: Amount = None,
    critical_batch: Any = None,
    base_batch: Amount = None,
    target_efficiency: Amount = None,
    layouts: pd.DataFrame | PathLike | None = None,
    **columns: Any,
) -> Forecast:
    """`FitResult.predict`, and the time and cost to train: steps times step time, over goodput.

    Args:
        fit: a fit, or a `what_if` of one.
        samples: or `tokens`: the work. With `critical_batch`, it is the work at `base_batch`.
        price_per_hour: of one node.
        goodput: the share of wall time spent training, after checkpoints and failures.
        mtbf: with `checkpoint_time` and `restart_time`, gives the goodput, as in `plan`.
        critical_batch: a number, a stored fit or a result. Its uncertainty joins the fit's.
        base_batch: by default the smallest measured global batch.
        target_efficiency: adds the bandwidth at which each layout would reach it.
        layouts: or `columns`: for a transformer's fit, any layouts, as in `FitResult.predict`.
    """
    changed = fit if isinstance(fit, WhatIf) else what_if(fit)
    share, has_work = parse_level(level), samples is not None or tokens is not None
    if price_per_hour is not None and not has_work:
        raise InputError("--price-per-hour needs the work to price. Give --samples or --tokens.")
    if base_batch is not None and critical_batch is None:
        raise InputError("--base-batch changes nothing without --critical-batch. Give that too.")
    asked = {name: value for name, value in columns.items() if value is not None}
    sizes = {
        "devices": devices,
        "nodes": nodes,
        "batch_per_device": batch_per_device,
        "accumulation": accumulation,
        "global_batch": global_batch,
        "global_batch_tokens": asked.pop("global_batch_tokens", None),
    }
    if layouts is not None:
        asked["layouts"] = layouts
    if changed.fit.transformer is None:
        refuse_shape_flags(asked)
    shaped = changed.needs_shape or bool(asked)
    by_default = shaped or knows_hardware(changed.fit)
    reliability = parse_reliability(goodput, mtbf, checkpoint_time, restart_time, by_default)
    work = partial(parse_workload, samples, tokens, critical_batch, base_batch, reliability)
    if shaped:
        outlook = by_shape(changed, sizes | asked, work, share, target_efficiency)
    else:
        outlook = by_trend(changed, sizes, work, share, target_efficiency)

    price = optional(parse_price, price_per_hour, "--price-per-hour")
    notes, cautions = [*outlook.assumptions, *outlook.request.assumptions], outlook.warnings
    table, node = outlook.table, outlook.node
    listed = node.price_per_hour if node else None
    if has_work:
        if price is None and node is not None and node.provider is not None:
            notes.append(advice.listed_price(node))
        table = table.assign(**_time_columns(outlook, price or listed, share))
        notes, cautions = notes + reliability.assumptions, cautions + reliability.warnings
    for caution in cautions:
        warnings.warn(caution, JaxscaleWarning, stacklevel=2)
    return Forecast(
        predictions=table,
        work=outlook.request,
        level=share,
        goodput=None if reliability.counted else reliability.goodput,
        price_per_hour=price or listed,
        changes=outlook.changes,
        remedies=outlook.remedies,
        breakdown=outlook.breakdown,
        assumptions=tuple(notes),
        warnings=tuple(cautions),
    )
