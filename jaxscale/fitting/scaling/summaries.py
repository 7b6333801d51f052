"""Tables that describe a fit: its parameters, its runs, and its curve."""

from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Estimate, at_most
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.coordinates import DRIFT, LOGITS, NAMES, SECONDS, SIGNED
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.fitting.scaling.job import Runs
from jaxscale.fitting.scaling.layouts import complete_layouts
from jaxscale.fitting.scaling.prediction import predicted_columns, whole_if_possible
from jaxscale.fitting.scaling.reference import curve_rows, efficiency
from jaxscale.fitting.scaling.training import TrainingFit

PARTS = (
    "compute",
    "contention",
    "stragglers",
    "data_loading",
    "intra_node",
    "inter_node",
    "unexplained",
)
_KNEE_SHAPE = ("fabric_knee", "shard_knee", "knee_slope", "knee_sharpness")
_MOST_SIZES = 64
# A parameter counts as measured when its interval is narrower than this, far inside the prior's.
_MEASURED_RATIO = 3.0
_MEASURED_WIDTH = {"two_nodes": 0.4, "card_scaling": 0.6, "batch_curvature": 0.05}


def parameter_estimates(fit: TrainingFit) -> dict[str, Estimate]:
    """Each fitted parameter. `assumed` means that its interval is mostly the prior's."""
    found, draws = {}, fit.as_parameters(fit.posterior)
    across = (
        "inter_node_time",
        "node_latency",
        "hierarchy",
        "congestion",
        "two_nodes",
        "card_scaling",
        *_KNEE_SHAPE,
    )
    for name in ("sample_time", *NAMES):
        low, middle, high = map(float, np.quantile(getattr(draws, name), [0.05, 0.5, 0.95]))
        positive = name not in (*LOGITS, *SIGNED)
        narrow = (
            high < _MEASURED_RATIO * low
            if positive
            else high - low < _MEASURED_WIDTH.get(name, 0.35)
        )
        nominal = not fit.job.batch_known and name in (
            "sample_time",
            "loader_time",
            "data_time",
            "storage_time",
        )
        unseen = name in across and not fit.boundary_measured
        timed = name in SECONDS or name.endswith("_time")
        unused = name == "shard_knee" and fit.job.sharding == "none"
        if unseen or unused or nominal or (timed and not fit.job.time_known):
            found[name] = UNKNOWN
        elif name == "overlap" and fit.job.overlap is not None:
            found[name] = Estimate(fit.job.overlap, fit.job.overlap, fit.job.overlap, "assumed")
        elif positive and high < 1e-12:
            found[name] = at_most(high)
        else:
            # A knee is stated at a fixed size, which the runs seldom reach.
            measured = narrow and name not in _KNEE_SHAPE
            found[name] = Estimate(middle, low, high, "measured" if measured else "assumed")
    return found


def curve_batch(fit: TrainingFit) -> str | None:
    """Which batch the curve and the serial fraction are for, where the runs mix batches."""
    if not fit.job.batch_known:
        return None
    per_replica = fit.curve.batch_per_device * fit.curve.accumulation
    strong = fit.job.scaling == "strong"
    held = per_replica * (fit.curve.devices / fit.job.model_parallel if strong else 1)
    if np.ptp(np.log(held)) > 0.02:
        return "each run's own batch"
    if curve_rows(fit.job, fit.runs).all():
        return None
    return f"global batch {held[-1]:,.0f}" if strong else f"batch {held[-1]:g} per device"


def _columns(fit: TrainingFit, runs: Runs) -> dict[str, Any]:
    job = fit.job
    samples = runs.layout.global_batch
    fitted = samples * job.units_per_sample / fit.at_best_fit(runs.layout).total
    kept = efficiency(job, fit.runs.take(~fit.outliers), runs.layout, runs.throughput)
    batch_or_nan = 1 if job.batch_known else np.nan
    return {
        "devices": runs.devices.astype(int),
        "nodes": runs.nodes.astype(int),
        "batch_per_device": whole_if_possible(runs.batch_per_device * batch_or_nan),
        "accumulation": whole_if_possible(runs.accumulation * batch_or_nan),
        "global_batch": whole_if_possible(samples * batch_or_nan),
        "throughput": runs.throughput,
        "unit": job.unit,
        "step_time": runs.step_time * (1 if job.time_known else np.nan),
        "fitted": fitted,
        "efficiency": kept,
        "speedup": kept * runs.devices / fit.runs.take(~fit.outliers).devices.min(),
    }


def run_rows(fit: TrainingFit, table: pd.DataFrame) -> pd.DataFrame:
    """The runs as read, completed, each with its fitted throughput."""
    columns = _columns(fit, fit.runs) | {"outlier": fit.outliers}
    columns["on_curve"] = curve_rows(fit.job, fit.runs)
    rest = {name: table[name].to_numpy() for name in table.columns if name not in columns}
    return pd.DataFrame(columns | rest)


def _shares(fit: TrainingFit, layout: Layout) -> list[dict[str, float]]:
    """Where each layout's step goes: shares that add up to one, over the draws near its median."""
    # Drift below the smallest run only sets the level of all of them.
    within_reach = np.arange(DRIFT) > np.log2(fit.runs.devices.min())
    draws = fit.posterior._replace(drift=fit.posterior.drift * within_reach)
    step = fit.over_draws(layout, draws)
    if np.ptp(fit.runs.devices / fit.runs.nodes) == 0:  # no run shows a node any less crowded
        unseen = 0 * step.data_loading
        if np.isnan(fit.runs.data_time).all():
            unshared = draws._replace(storage_time=0 * draws.storage_time)
            unseen = fit.over_draws(layout, unshared).data_loading
        step = step._replace(
            compute=step.compute + step.contention + unseen,
            contention=0 * unseen,
            data_loading=step.data_loading - unseen,
        )
    central = np.argsort(step.total)[:, DRAWS // 4 : -DRAWS // 4]
    seconds = np.array([np.take_along_axis(getattr(step, part), central, 1) for part in PARTS])
    means = np.maximum(seconds.mean(axis=-1), 0)
    return [dict(zip(PARTS, row, strict=True)) for row in (means / means.sum(axis=0)).T]


def measured_curve(fit: TrainingFit) -> pd.DataFrame:
    """One row for each device count that was run, with where its step goes."""
    count = len(fit.curve.devices)
    curve = fit.curve.take(np.unique(np.linspace(0, count - 1, _MOST_SIZES).round().astype(int)))
    return pd.DataFrame(_columns(fit, curve) | {"shares": _shares(fit, curve.layout)})


def fitted_curve(fit: TrainingFit, asked: Layout, keywords: dict[str, Any]) -> pd.DataFrame:
    """Predictions from the smallest run to the largest request, for charts and the slider."""
    job, curve = fit.job, fit.curve
    steps = np.outer(2.0 ** np.arange(21), [1, 1.5]).ravel()
    inside, across = steps * job.model_parallel, steps * job.devices_per_node
    sizes = np.union1d(inside[inside < job.devices_per_node], across[steps % 1 == 0])
    sizes = sizes[sizes % job.model_parallel == 0]
    most = max(asked.devices.max(), curve.devices[-1])
    sizes = sizes[(sizes >= min(curve.devices[0], asked.devices.min())) & (sizes <= most)]
    held = {k: v for k, v in keywords.items() if k not in ("devices", "nodes") and np.size(v) == 1}
    rows = []
    for size in np.union1d(sizes, [*curve.devices[[0, -1]], *asked.devices[:_MOST_SIZES]]):
        try:
            rows.append(np.ravel(complete_layouts(fit, devices=size, **held)))
        except InputError:  # the global batch does not divide among this many devices
            continue
    layouts = Layout(*np.array(rows).T) if rows else asked
    extra = {
        "amdahl": fit.amdahl.throughput(layouts.devices),
        "ideal": curve.throughput[0] / curve.devices[0] * layouts.devices,
        "extrapolated": (layouts.devices > curve.devices[-1])
        | (layouts.devices < curve.devices[0]),
        "shares": _shares(fit, layouts),
    }
    return pd.DataFrame(predicted_columns(fit, layouts) | extra)
