"""Step time, memory and their parts, for any layouts."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.analysis.transformers.requests import Request
from jaxscale.core.layout import PRECISION_BITS, RECOMPUTE_LEVELS, SHARDING_STAGES
from jaxscale.core.tables import DEGREES
from jaxscale.diagnosis import layout_words as words
from jaxscale.fitting.scaling.prediction import parse_level, whole_if_possible
from jaxscale.fitting.transformer import Calibration, Rows, mfu
from jaxscale.fitting.transformer.rows import MEMORY_KINDS

# What one device would take for its share of the work, with no other to wait for.
OWN_WORK = ("matmul", "attention", "elementwise", "recompute", "launch", "optimiser")
TIME_PARTS = (
    *OWN_WORK, "tensor", "context", "expert", "pipeline", "bubble", "intra_node", "inter_node",
    "contention", "stragglers", "data_loading",
)  # fmt: skip
MEMORY_PARTS = ("weights", "gradients", "optimiser", "activations", "logits", "buffers")
_MOST_BROKEN_DOWN = 64
# The most devices in any run that the priors saw, and how far a fit's own runs vouch beyond theirs.
_LARGEST_LEARNED, _FURTHEST_CHECKED = 2048, 16


class Parts(NamedTuple):
    """Where one layout's step goes, and its fullest device's memory. Each adds up to the median.

    Attributes:
        row: its position among the predictions.
    """

    row: int
    seconds: dict[str, float]
    bytes: dict[str, float]


def _word(levels: dict[str, int], values: np.ndarray) -> np.ndarray:
    names = {level: name for name, level in reversed(levels.items())}
    return np.array([names[level] for level in np.ceil(values)])


def layout_columns(table: pd.DataFrame, rows: Rows) -> dict[str, Any]:
    """The columns of the runs table, as the law took them."""
    layout, cluster = rows.layout, rows.cluster
    counts = {
        "devices": layout.devices,
        "nodes": np.maximum(layout.nodes, np.ceil(layout.devices / cluster.devices_per_node)),
        "global_batch": layout.global_batch,
        "shard_size": np.where(layout.shard_size > 0, layout.shard_size, layout.devices),
    }
    names = ("batch_per_device", "accumulation", "sequence_length", *DEGREES)
    counts |= {
        name: getattr(layout, name) for name in (*names, "virtual_stages", "expert_parallel")
    }
    stated = table.reindex(columns=["model", "precision"]).astype(object)
    guessed = _word(PRECISION_BITS, layout.precision)
    return {
        "model": stated["model"].where(stated["model"].notna(), None).to_numpy(),
        "params": rows.model.params,
        **{name: whole_if_possible(values) for name, values in counts.items()},
        "sharding": _word(SHARDING_STAGES, layout.sharding),
        "recompute": _word(RECOMPUTE_LEVELS, layout.recompute),
        "precision": np.where(stated["precision"].notna(), stated["precision"], guessed),
        "framework": np.where(rows.framework == "", np.array(None), rows.framework),
        "accelerator": np.where(rows.accelerator == "", np.array(None), rows.accelerator),
        "device_memory": cluster.memory,
    }


def memory_columns(calibration: Calibration, rows: Rows, level: float = 0.9) -> dict[str, Any]:
    """The peak on the fullest device, and the probability that the run does not run out."""
    shares = [0.5, (1 - level) / 2, (1 + level) / 2]
    middle, low, high = np.quantile(calibration.memory_draws(rows), shares, axis=1)
    return {
        "memory": middle,
        "memory_low": low,
        "memory_high": high,
        "memory_kind": np.array(MEMORY_KINDS)[rows.memory_kind],
        "fits": calibration.fits(rows),
    }


def predict_layouts(
    calibration: Calibration,
    request: Request,
    level: float | str = 0.9,
    unit: str = "tokens/s",
    usual_mfu: float | None = None,
) -> pd.DataFrame:
    """A row for each layout.

    Efficiency is the MFU over `usual_mfu`; with none, the share of a step that is own work.
    """
    rows, share = request.rows, parse_level(level)
    quantiles = [0.5, (1 - share) / 2, (1 + share) / 2]
    middle, quick, slow = np.quantile(calibration.time_draws(rows), quantiles, axis=1)
    work = rows.layout.global_batch * (rows.layout.sequence_length if unit == "tokens/s" else 1)
    utilisation = mfu(rows, middle)
    if usual_mfu is None:
        step = calibration.step(rows)
        efficiency = sum(getattr(step, part) for part in OWN_WORK) / (step.total - step.unexplained)
    else:
        efficiency = utilisation / usual_mfu
    figures = {
        "throughput": work / middle,
        "low": work / slow,
        "high": work / quick,
        "unit": unit,
        "efficiency": efficiency,
        "step_time": middle,
        "step_time_low": quick,
        "step_time_high": slow,
        "mfu": np.where(rows.doubt.flops == 0, utilisation, np.nan),
    }
    held = memory_columns(calibration, rows, share)
    return pd.DataFrame(layout_columns(request.table, rows) | figures | held)


def breakdowns(calibration: Calibration, rows: Rows, predicted: pd.DataFrame) -> list[Parts]:
    """The parts of the first layouts, in the proportions of the best fit."""
    first = rows.take(slice(_MOST_BROKEN_DOWN))
    step, held, peak = calibration.step(first), calibration.memory(first), calibration.peak(first)
    seconds = pd.DataFrame({part: np.maximum(getattr(step, part), 0) for part in TIME_PARTS})
    sizes = pd.DataFrame({part: getattr(held, part) for part in MEMORY_PARTS})
    sizes["overhead"] = np.maximum(peak - held.allocated, 0)
    seconds, sizes = (
        parts.mul(predicted[total].iloc[: len(first)].to_numpy() / parts.sum(axis=1), axis=0)
        for parts, total in ((seconds, "step_time"), (sizes, "memory"))
    )
    pairs = zip(seconds.to_dict("records"), sizes.to_dict("records"), strict=True)
    return [Parts(row, *pair) for row, pair in enumerate(pairs)]  # type: ignore[arg-type]


def cautions(calibration: Calibration, request: Request, predicted: pd.DataFrame) -> list[str]:
    """Where the request leaves what has been measured, or fits nowhere."""
    rows, found = request.rows, list(request.misfits)
    unseen = ~calibration.knows_accelerator(rows)
    found += map(words.unseen_accelerator, np.unique(rows.accelerator[unseen]))
    own = 0 if calibration.runs is None else calibration.runs.layout.devices.max()
    if (asked := rows.layout.devices.max()) > max(2 * _LARGEST_LEARNED, _FURTHEST_CHECKED * own):
        found.append(words.beyond_the_data(asked, _LARGEST_LEARNED))
    if predicted["fits"].max() < 0.5:
        least = predicted.iloc[int(predicted["memory"].argmin())]
        found.append(words.fits_nowhere(least["memory"], least["device_memory"]))
    return found


def assumptions(rows: Rows, only: Container[str] | None = None) -> list[str]:
    """What was put in the blanks, each with the flag that would say otherwise."""
    guesses = {name: pd.unique(put[pd.notna(put)]).tolist() for name, put in rows.assumed.items()}
    return words.assumptions(
        {name: values for name, values in guesses.items() if values and name in (only or guesses)}
    )
