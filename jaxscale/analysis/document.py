"""The sections of a fit's JSON document that come from its training runs."""

from typing import Any

import pandas as pd

from jaxscale.analysis import words
from jaxscale.analysis.transformers import predictions
from jaxscale.analysis.transformers.fit import TransformerFit
from jaxscale.diagnosis.checks import check_amdahl, other_reading
from jaxscale.diagnosis.next_run import next_run
from jaxscale.fitting.scaling import TrainingFit, packing, summaries
from jaxscale.fitting.scaling.layouts import complete_layouts
from jaxscale.fitting.scaling.prediction import cautions, predicted_columns

FORMAT = "jaxscale.fit"
_FOR_MEMORY = ("sharding", "recompute", "batch_per_device", "sequence_length", "device_memory")
WITHOUT_TRAINING: dict[str, Any] = {
    "amdahl": None,
    "bandwidth_by_layout": [],
    "predictions": [],
    "next_run": None,
    "other_reading": None,
    "assumptions": [],
    "warnings": [],
    "converged": True,
    "job": None,
    "parameters": {},
    "measured": [],
    "curve": [],
    "model": None,
    "transformer": None,
}


def timed(table: pd.DataFrame) -> pd.DataFrame:
    """The runs that have a rate or a step time. Others have a peak memory, or ran out of it."""
    if "status" not in table and "memory" not in table:
        return table
    return table[table.reindex(columns=["throughput", "step_time"]).notna().any(axis=1)]


def _run_rows(fit: TrainingFit, table: pd.DataFrame) -> pd.DataFrame:
    fitted = summaries.run_rows(fit, timed(table))
    others = table.drop(timed(table).index).assign(outlier=False, on_curve=False)
    return pd.concat([fitted, others], ignore_index=True) if len(others) else fitted


def transformer_sections(fit: TransformerFit, keywords: dict[str, Any]) -> dict[str, Any]:
    """The sections of a fit of known shapes, with predictions for `keywords`."""
    request = fit.request(**keywords)
    predicted = fit.predict(request)
    return {
        "predictions": predicted,
        "next_run": fit.next_run(request),
        "assumptions": predictions.assumptions(fit.rows),
        "warnings": predictions.cautions(fit.calibration, request, predicted),
        "transformer": fit.section(request, predicted),
    }


def memory_sections(fit: TransformerFit, scaling: dict[str, Any]) -> dict[str, Any]:
    """What knowing the shape adds to the sections of a `scaling` fit."""
    request, predicted = fit.beside(scaling["predictions"])
    guessed = (f"for memory, {note}" for note in predictions.assumptions(fit.rows, _FOR_MEMORY))
    return {
        "predictions": predicted,
        "assumptions": [*scaling["assumptions"], *guessed],
        "transformer": fit.section(request, predicted),
    }


def training_sections(
    fit: TrainingFit, table: pd.DataFrame, keywords: dict[str, Any]
) -> dict[str, Any]:
    """The sections, with predictions for `keywords`: those of `predict`."""
    asked = complete_layouts(fit, **keywords)
    law, run, reading = check_amdahl(fit), next_run(fit, asked), other_reading(fit)
    accumulates = fit.runs.accumulation.max() > 1
    return {
        "amdahl": {
            "batch": summaries.curve_batch(fit),
            "least_squares": fit.amdahl.least_squares,
            "one_device_throughput": fit.amdahl.one_device,
            "borne_out": law.borne_out,
            "note": words.amdahl_note(law),
        },
        "bandwidth_by_layout": fit.bandwidths,
        "predictions": pd.DataFrame(predicted_columns(fit, asked)),
        "next_run": run and run._asdict() | {"message": words.next_run(run, accumulates)},
        "other_reading": reading and reading._asdict() | {"message": words.other_reading(reading)},
        "assumptions": fit.job.assumptions,
        "warnings": cautions(fit, asked),
        "converged": fit.converged,
        "job": fit.job,
        "parameters": summaries.parameter_estimates(fit),
        "runs": _run_rows(fit, table),
        "measured": summaries.measured_curve(fit),
        "curve": summaries.fitted_curve(fit, asked, keywords),
        "model": packing.pack(fit),
        "transformer": None,
    }
