"""The sections of a fit's JSON document that come from its training runs."""

from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.columns import SIZES
from jaxscale.diagnosis import next_run
from jaxscale.diagnosis.checks import check_amdahl, other_reading
from jaxscale.diagnosis.utilisation import Standing
from jaxscale.fitting import prediction
from jaxscale.fitting.blanks import Columns
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.rules import splits_evenly
from jaxscale.fitting.scaling import TrainingFit, packing, summaries
from jaxscale.fitting.scaling.reference import curve_rows
from jaxscale.fitting.transformer import TransformerFit, figures
from jaxscale.fitting.transformer import packing as transformer_packing
from jaxscale.fitting.transformer.fit import timed
from jaxscale.fitting.transformer.utilisation import converted_mfu, mfu

FORMAT = "jaxscale.fit"
WITHOUT_TRAINING: dict[str, Any] = {
    **dict.fromkeys(("amdahl", "next_run", "other_reading", "job", "model", "transformer")),
    **dict.fromkeys(("bandwidth_by_layout", "predictions", "assumptions", "warnings"), ()),
    **dict.fromkeys(("measured", "pinned_shares", "curve"), ()),
    "parameters": {},
}
_MOST_SIZES = 64


def _prediction_sections(posterior: Posterior, rows: Rows, changed: bool) -> dict[str, Any]:
    """The predictions, and what to weigh beside them. `changed` rows are of another layout."""
    largest, runs = rows.take(int(rows.layout.devices.argmax())), posterior.runs
    notes = posterior.assumptions(runs) + (posterior.assumptions(rows) if changed else [])
    described = [
        run._asdict() | {"message": next_run.in_words(run, runs.layout.accumulation.max() > 1)}
        for run in next_run.next_runs(posterior, largest)[:1]
    ]
    predicted = prediction.predict(posterior, rows)
    return {
        "predictions": pd.DataFrame(predicted),
        "transformer": {
            "breakdown": posterior.breakdown(rows, predicted),
            "sets_speed": posterior.known.shape,
        },
        "next_run": described[0] if described else None,
        "assumptions": list(dict.fromkeys(notes)),
        "warnings": prediction.cautions(posterior, rows),
    }


def _fitted_rates(posterior: Posterior) -> np.ndarray:
    """The best fit's throughput for each run of the series."""
    rates = prediction.step_units(posterior, posterior.runs) / posterior.fitted
    return rates[posterior.usual.runs]


def _run_rows(fit: TrainingFit, posterior: Posterior, table: pd.DataFrame) -> pd.DataFrame:
    """The runs as read, completed, each with its fitted throughput."""
    columns = summaries.run_columns(fit, fit.runs) | {"fitted": _fitted_rates(posterior)}
    columns |= {"outlier": fit.outliers, "on_curve": curve_rows(fit.job, fit.runs)}
    ran = timed(table)
    rest = {name: table[name].to_numpy()[ran] for name in table.columns if name not in columns}
    fitted, others = pd.DataFrame(columns | rest), table[~ran].assign(outlier=False, on_curve=False)
    return pd.concat([fitted, others], ignore_index=True) if len(others) else fitted


def _measured(fit: TrainingFit, posterior: Posterior) -> pd.DataFrame:
    """One row for each device count that was run, with where its step goes."""
    shown = np.unique(np.linspace(0, len(fit.curve.devices) - 1, _MOST_SIZES).round().astype(int))
    extra = {
        "fitted": _fitted_rates(posterior)[fit.on_curve[shown]],
        "shares": prediction.shares(posterior, posterior.runs.take(posterior.usual.curve[shown])),
    }
    return pd.DataFrame(summaries.run_columns(fit, fit.curve.take(shown)) | extra)


def _curve(
    fit: TrainingFit, posterior: Posterior, asked: Rows, keywords: dict[str, Any]
) -> pd.DataFrame:
    """Predictions from the smallest run to the largest request, for charts and the slider."""
    job, curve, devices = fit.job, fit.curve, asked.layout.devices
    steps = np.outer(2.0 ** np.arange(21), [1, 1.5]).ravel()
    inside, across = steps * job.model_parallel, steps * job.devices_per_node
    sizes = np.union1d(inside[inside < job.devices_per_node], across[steps % 1 == 0])
    ends = np.array([*curve.devices[[0, -1]], *devices[:_MOST_SIZES]])
    sizes = np.union1d(sizes[(sizes >= ends.min()) & (sizes <= max(*ends, *devices))], ends)
    if "global_batch_tokens" in keywords:
        keywords = keywords | {"global_batch": asked.layout.global_batch[0]}
    held = {
        name: getattr(asked.layout, name)[0]
        for name in SIZES[2:]
        if name in keywords and np.ptp(getattr(asked.layout, name)) == 0
    }
    batches = (held.get(name, np.nan) for name in SIZES[2:])
    sizes = sizes[
        (sizes % job.model_parallel == 0) & splits_evenly(sizes / job.model_parallel, *batches)
    ]
    rows = request(posterior, checked=False, devices=sizes, **held) if len(sizes) else asked
    sizes = rows.layout.devices
    extra = {
        "amdahl": fit.amdahl.throughput(sizes),
        "ideal": curve.throughput[0] / curve.devices[0] * sizes,
        "extrapolated": (sizes > curve.devices[-1]) | (sizes < curve.devices[0]),
        "shares": prediction.shares(posterior, rows),
    }
    return pd.DataFrame(prediction.predict(posterior, rows) | extra)


def _scaling_sections(
    fit: TrainingFit, posterior: Posterior, table: pd.DataFrame, rows: Rows, held: dict[str, Any]
) -> dict[str, Any]:
    """What runs of one job at several sizes show. The curve reaches `rows`, at `held` batches."""
    borne_out, note = check_amdahl(fit)
    return {
        "amdahl": {
            "batch": summaries.curve_batch(fit),
            "least_squares": fit.amdahl.least_squares,
            "one_device_throughput": fit.amdahl.one_device,
            "borne_out": borne_out,
            "note": note,
        },
        "bandwidth_by_layout": fit.bandwidths,
        "other_reading": other_reading(fit),
        "job": fit.job,
        "parameters": summaries.parameter_estimates(fit),
        "runs": _run_rows(fit, posterior, table),
        "runs_as_read": table,
        "measured": _measured(fit, posterior),
        "pinned_shares": prediction.pinned_shares(
            posterior, posterior.runs.take(posterior.usual.curve[-1])
        ),
        "curve": _curve(fit, posterior, rows, held),
        "model": packing.pack(fit),
    }


def transformer_section(fit: TransformerFit, standings: tuple[Standing, ...]) -> dict[str, Any]:
    """The runs of known shapes beside the fit and the usual, and all that `load` needs."""
    rows, table = fit.runs, Columns(fit.table)
    runs = pd.DataFrame(figures.layout_columns(rows)).assign(
        status=table.texts("status", "ok"),
        step_time=fit.step_times,
        fitted_step_time=fit.fitted,
        mfu=np.where(rows.doubt.flops, np.nan, mfu(rows, fit.step_times)),
        logged_mfu=converted_mfu(rows, table.numbers("mfu")),
        memory=table.numbers("memory"),
        fitted_memory=fit.calibration.peak(rows),
    )
    usual = pd.DataFrame(standings, columns=Standing._fields).set_index("row")
    return {
        "runs": runs.join(usual[["usual_mfu", "usual_mfu_low", "usual_mfu_high"]]),
        "reference": fit.reference,
        "pinned": fit.calibration.pinned(),
        "table": fit.table,
        "calibration": transformer_packing.pack(fit.calibration),
    }


def training_sections(
    posterior: Posterior,
    training: TrainingFit | None,
    table: pd.DataFrame,
    asked: dict[str, Any],
) -> dict[str, Any]:
    """The sections, with the predictions that `asked` chooses: the keywords of `predict`."""
    rows = request(posterior, **asked)
    sizes_alone = asked.keys() <= {*SIZES, "global_batch_tokens"}
    sections = _prediction_sections(posterior, rows, not sizes_alone)
    if training is None:
        return sections
    if posterior.known.shape and (notes := ", ".join(training.job.assumptions)):
        sections["assumptions"].append(f"for the serial fraction and the bandwidth, {notes}")
    along = (rows, asked) if sizes_alone else (request(posterior), {})
    return sections | _scaling_sections(training, posterior, table, *along)
