"""The step times behind a forecast: by the measured runs' trend, or by a transformer's shape."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.analysis.transformers import predictions
from jaxscale.analysis.transformers.predictions import Parts
from jaxscale.analysis.transformers.requests import Request
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, pod_warnings
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import InputError
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.layouts import at_sizes, complete_layouts
from jaxscale.fitting.scaling.prediction import predicted_columns
from jaxscale.planning import advice
from jaxscale.planning.basis import on_known_hardware, with_speed
from jaxscale.planning.objective import scaled
from jaxscale.planning.offers import Amount, optional, parse_memory
from jaxscale.planning.remedies import Suggestion, suggestions
from jaxscale.planning.scenario import Scenario, smallest_run, throughput_columns
from jaxscale.planning.sensitivity import bandwidth_needed, parse_target
from jaxscale.planning.space import as_rows
from jaxscale.planning.what_ifs import WhatIf
from jaxscale.planning.workload import Workload, WorkRequest, in_sequences, model_samples
from jaxscale.readers.keywords import global_batch_of

_MOST_TARGETS = 200


class Outlook(NamedTuple):
    """Predictions, with what it takes to add their time and cost.

    Attributes:
        step_times: a line for each layout, and a column for each draw.
        node: that of the predictions, where it is known.
    """

    table: pd.DataFrame
    layouts: Layout
    step_times: np.ndarray
    work: Workload
    request: WorkRequest
    node: Offer | None
    changes: tuple[str, ...]
    assumptions: list[str]
    warnings: list[str]
    remedies: tuple[Suggestion, ...] = ()
    breakdown: tuple[Parts, ...] = ()


def with_interval(name: str, draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Columns for the median of each line of `draws`, and for its interval."""
    value, low, high = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=1)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _as_measured_rate(scenario: Scenario, layouts: Layout) -> np.ndarray:
    """The throughput of as many devices with nothing changed."""
    nodes = layouts.nodes
    if scenario.offer.devices_per_node != scenario.origin.devices_per_node:
        nodes = np.ceil(layouts.devices / scenario.origin.devices_per_node)
    sizes = layouts.devices, nodes, layouts.batch_per_device, layouts.accumulation
    return predicted_columns(scenario.measured, at_sizes(scenario.measured, *sizes))["throughput"]


def _speedup_columns(
    scenario: Scenario, work: Workload, layouts: Layout, steps: np.ndarray, level: float
) -> dict[str, Any]:
    """Over the smallest run: in throughput, and in time to the target."""
    first = smallest_run(scenario)
    first_steps = np.asarray(scenario.training.over_draws(first).total)
    rates = layouts.global_batch[:, None] / steps / (first.global_batch / first_steps)
    to_target = work.seconds(first, first_steps) / work.seconds(layouts, steps)
    return {
        "speedup": np.median(rates, axis=1),
        **with_interval("speedup_to_target", to_target, level),
    }


def by_trend(
    changed: WhatIf,
    sizes: dict[str, Any],
    parse_work: Callable[..., Any],
    level: float,
    target: Amount,
) -> Outlook:
    """The measured layout at other sizes."""
    scenario = changed.scenario
    training, job = scenario.training, scenario.training.job
    smallest = float(training.runs.layout.global_batch.min())
    work, request = parse_work(partial(model_samples, job), smallest, job)
    batch = global_batch_of(
        sizes.pop("global_batch_tokens"), job.sequence_length, sizes["global_batch"]
    )
    layouts = complete_layouts(training, **sizes | {"global_batch": batch})
    each = list(map(Layout._make, as_rows(layouts).tolist()))
    table = pd.DataFrame(throughput_columns(scenario, layouts, level))
    steps = np.asarray(training.over_draws(layouts).total)
    parts = []
    if scenario.changes:
        table["gain"] = table["throughput"] / _as_measured_rate(scenario, layouts)
    elif (shaped := changed.fit.transformer) is not None:
        described, table = shaped.beside(table)
        parts = predictions.breakdowns(shaped.calibration, described.rows, table)
    if request.critical_batch is not None:
        table = table.assign(**_speedup_columns(scenario, work, layouts, steps, level))
    if target is not None:
        if len(each) > _MOST_TARGETS:
            raise InputError(
                f"--target-efficiency takes up to {_MOST_TARGETS} layouts. Give fewer."
            )
        needed = [
            bandwidth_needed(training, one, now, parse_target(target))._asdict()
            for one, now in zip(each, table["efficiency"], strict=True)
        ]
        table["bandwidth_needed"] = pd.Series(needed)
    has_work = bool(request.samples or request.tokens)
    grows = has_work and batch is None and job.scaling == "weak"
    cautions = advice.layout_warnings(scenario, request, layouts, grows)
    if has_work:
        cautions += advice.work_warnings(scenario, work)
    notes = [*scenario.measured.job.assumptions, *scenario.assumptions]
    found = suggestions(scenario, each[layouts.devices.argmax()], batch_is_held=batch is not None)
    return Outlook(
        table,
        layouts,
        steps,
        work,
        request,
        scenario.offer,
        scenario.changes,
        notes,
        cautions,
        found,
        tuple(parts),
    )


def _rescaled(request: Request, changed: WhatIf) -> Request:
    """The request, with the what-ifs that the runs table has no column for."""
    rows, by = with_speed(request.rows, changed.node), changed.scale
    if (by.latency, by.loader_speed) != (1, 1):
        raise InputError(
            "--scale: latency and loader_speed apply only to the measured layout at other sizes. "
            "Drop them, or the flags that change the layout."
        )
    layout = rows.layout
    if changed.gradient_dtype is not None:
        width = float(units.dtype_bytes(changed.gradient_dtype, "--gradient-dtype"))
        layout = layout._replace(gradient_width=width)
    _, layout, cluster = scaled(by, Coefficients(), layout, rows.cluster)
    return request._replace(rows=rows.replace(layout=layout, cluster=cluster))


def by_shape(
    changed: WhatIf,
    asked: dict[str, Any],
    parse_work: Callable[..., Any],
    level: float,
    target: Amount,
) -> Outlook:
    """Any layouts of any transformer, on any hardware."""
    if target is not None:
        raise InputError(
            "--target-efficiency needs runs of one layout at several sizes, and no flag that "
            "changes it. Try a faster network with --link."
        )
    fit = on_known_hardware(changed.fit, changed.measured_on)
    layouts, node = asked.pop("layouts", None), changed.node
    own = {"sharding": changed.sharding, "shard_size": changed.shard_size, "link": changed.link}
    if node is None:
        own["device_memory"] = optional(parse_memory, changed.memory, "--memory")
    plain = fit.request(layouts, node, **own | asked)
    request = _rescaled(plain, changed)
    rows, table = request.rows, fit.predict(request, level)
    changes = changed.hardware_changes
    changes += [f"{name} x{by:g}" for name, by in changed.scale._asdict().items() if by != 1]
    if changed.gradient_dtype is not None:
        changes.append(f"{changed.gradient_dtype} gradients")
    if changes:
        before = fit.request(layouts, None, **own | {"link": None} | asked)
        table["gain"] = table["throughput"] / fit.predict(before, level)["throughput"]
    lengths = rows.layout.sequence_length[:, None]
    base = float(fit.rows.layout.global_batch.min())
    work, work_request = parse_work(partial(in_sequences, lengths), base)
    cautions = [*changed.fit.warnings, *predictions.cautions(fit.calibration, request, table)]
    cautions += pod_warnings(node, rows.layout.devices.max()) if node else []
    return Outlook(
        table,
        rows.layout,
        fit.calibration.time_draws(rows),
        work,
        work_request,
        node,
        tuple(changes),
        predictions.assumptions(rows),
        cautions,
        breakdown=tuple(predictions.breakdowns(fit.calibration, rows, table)),
    )
