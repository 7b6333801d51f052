"""Tables that describe a fit: its parameters and its runs."""

from typing import Any

import numpy as np

from jaxscale.core.evidence import UNKNOWN, Estimate, at_most
from jaxscale.fitting.rows import whole_if_possible
from jaxscale.fitting.scaling.coordinates import LOGITS, NAMES, SECONDS, SIGNED
from jaxscale.fitting.scaling.job import Runs
from jaxscale.fitting.scaling.reference import curve_rows, efficiency
from jaxscale.fitting.scaling.training import TrainingFit

_KNEE_SHAPE = ("fabric_knee", "shard_knee", "knee_slope", "knee_sharpness")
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


def run_columns(fit: TrainingFit, runs: Runs) -> dict[str, Any]:
    """What these runs of the fit measured, with their speedup and their efficiency."""
    job, good = fit.job, fit.runs.take(~fit.outliers)
    kept = efficiency(job, good, runs.layout, runs.throughput)
    batch_or_nan = 1 if job.batch_known else np.nan
    return {
        "devices": runs.devices.astype(int),
        "nodes": runs.nodes.astype(int),
        "batch_per_device": whole_if_possible(runs.batch_per_device * batch_or_nan),
        "accumulation": whole_if_possible(runs.accumulation * batch_or_nan),
        "global_batch": whole_if_possible(runs.layout.global_batch * batch_or_nan),
        "throughput": runs.throughput,
        "unit": job.unit,
        "step_time": runs.step_time * (1 if job.time_known else np.nan),
        "efficiency": kept,
        "speedup": kept * runs.devices / good.devices.min(),
    }
