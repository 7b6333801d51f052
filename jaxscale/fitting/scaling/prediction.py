"""Predictions: quantiles over a fit's draws, and the cautions that go with them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core import units
from jaxscale.core.errors import InputError, JaxscaleWarning
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.layouts import complete_layouts
from jaxscale.fitting.scaling.reference import efficiency
from jaxscale.fitting.scaling.training import TrainingFit

# The most GPUs that the priors saw, and the ratio to the largest run that few checks pass.
_LARGEST_LEARNED, _FURTHEST_CHECKED = 2048, 16


def _batch_cautions(fit: TrainingFit, layouts: Layout) -> list[str]:
    least, most = fit.runs.batch_per_device.min(), fit.runs.batch_per_device.max()
    batch, found = layouts.batch_per_device, []
    if batch.max() > most * 1.01:
        found.append(
            f"A batch per device of {batch.max():.0f} is above the largest measured ({most:.0f}), "
            "and may not fit in memory."
        )
    if batch.min() < least / (2 if least == most else 8):
        found.append(
            f"A batch per device of {batch.min():.0f} is far below the smallest measured "
            f"({least:.0f}). One short run at that batch would show how well it fills a device."
        )
    job, steps, fewest = fit.job, layouts.accumulation.min(), fit.runs.accumulation.min()
    if job.model_parallel > 1 and job.pipeline_bubble is None and steps < fewest:
        found.append(
            f"An accumulation of {steps:g} is below the smallest measured ({fewest:g}). If the "
            "model is pipelined, it will idle more than this allows for: fit again with "
            "--pipeline-bubble, which is 0 if it is not."
        )
    return found


def cautions(fit: TrainingFit, layouts: Layout) -> list[str]:
    """Where the request leaves what was measured, in words."""
    largest, asked = fit.runs.devices.max(), layouts.devices.max()
    found = []
    if layouts.nodes.max() > 1 and not fit.boundary_measured:
        found.append(
            "No run sent gradients between nodes, so predictions on more nodes rest on other "
            "people's networks. Measure a two-node run before you rent."
        )
    if asked > _FURTHEST_CHECKED * largest or asked > max(_LARGEST_LEARNED, 2 * largest):
        found.append(
            f"{asked:,.0f} devices is {asked / largest:,.0f} times the largest run, far beyond "
            f"what the priors were learned or checked on (up to {_LARGEST_LEARNED:,} GPUs, "
            f"mostly within {_FURTHEST_CHECKED} times). Even the interval is a guess."
        )
    crowd = np.ceil(layouts.devices / layouts.nodes).max()
    if crowd > fit.job.devices_per_node:
        found.append(
            f"{crowd:.0f} devices on a node is more than the fit's {fit.job.devices_per_node}. If "
            "nodes hold that many, fit again with --devices-per-node."
        )
    return found + (_batch_cautions(fit, layouts) if fit.job.batch_known else [])


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """`values` as integers where all of them are whole."""
    rounded = np.round(values)
    return rounded.astype(int) if np.all(np.abs(values - rounded) < 1e-6) else values


def predicted_columns(fit: TrainingFit, layouts: Layout, level: float = 0.9) -> dict[str, Any]:
    """The columns of the prediction table."""
    job = fit.job
    samples = layouts.global_batch
    shares = [0.5, (1 + level) / 2, (1 - level) / 2]
    times = np.quantile(fit.over_draws(layouts).total, shares, axis=1)
    middle, low, high = samples * job.units_per_sample / times
    batch_or_nan, time_or_nan = (
        1 if known else np.nan for known in (job.batch_known, job.time_known)
    )
    columns = {
        "devices": layouts.devices.astype(int),
        "nodes": layouts.nodes.astype(int),
        "global_batch": whole_if_possible(samples * batch_or_nan),
        "throughput": middle,
        "low": low,
        "high": high,
        "unit": job.unit,
        "efficiency": efficiency(job, fit.runs.take(~fit.outliers), layouts, middle),
        "step_time": times[0] * time_or_nan,
        "batch_per_device": whole_if_possible(layouts.batch_per_device * batch_or_nan),
        "accumulation": whole_if_possible(layouts.accumulation * batch_or_nan),
    }
    if not np.isnan(fit.runs.mfu).all():
        per_rate = np.nanmedian(fit.runs.mfu * fit.runs.devices / fit.runs.throughput)
        columns["mfu"] = per_rate * middle / layouts.devices
    return columns


def parse_level(level: float | str) -> float:
    """The probability that an interval covers."""
    share = units.parse_share(level, "--level")
    if not 0 < share <= 0.99:
        raise InputError(f"--level: the draws cannot give {share:g}. Use above 0, up to 0.99.")
    return share


def predict(
    fit: TrainingFit,
    devices: Any = None,
    nodes: Any = None,
    batch_per_device: Any = None,
    accumulation: Any = None,
    global_batch: Any = None,
    level: float = 0.9,
) -> pd.DataFrame:
    """Median throughput and its interval, a row a layout. See `FitResult.predict`."""
    level = parse_level(level)
    layouts = complete_layouts(
        fit,
        devices=devices,
        nodes=nodes,
        batch_per_device=batch_per_device,
        accumulation=accumulation,
        global_batch=global_batch,
    )
    for caution in cautions(fit, layouts):
        warnings.warn(caution, JaxscaleWarning, stacklevel=3)
    return pd.DataFrame(predicted_columns(fit, layouts, level))
