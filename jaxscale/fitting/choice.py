"""Which solver answers for a fit. This is asked once, and nothing after it asks again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import Offer
from jaxscale.fitting.posterior import Parts, Posterior
from jaxscale.fitting.prediction import step_units
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.trend import Trend
from jaxscale.fitting.transformer import TransformerFit, words

MISSED = 0.1  # in log time: a fit that is this far from one of its own runs lacks some cause
_WHAT_IFS = ("sharding", "shard_size", "gradient_width", "moment_bytes")
_FOR_MEMORY = ("sharding", "recompute", "batch_per_device", "sequence_length", "device_memory")


@dataclass(frozen=True, eq=False, kw_only=True)
class TrendWithMemory(Trend):
    """The trend of runs that their model's shape does not explain. The shape still gives memory."""

    shaped: TransformerFit

    WHY_ONE_LAYOUT: ClassVar[str] = (
        "the model's shape does not explain these runs, so their own trend predicts the measured "
        "layout alone. Give their batch, or mend what `fit` found; or use `jaxscale estimate`."
    )

    def _shaped_rows(self, rows: Rows) -> Rows | None:
        """The same layouts for the shape. None where the batch shrinks by an unknown amount."""
        layout, was = rows.layout, self.fit.layout
        if self.usual.scaling == "strong" and not self.known.batch:
            return None
        sizes = ["devices", "nodes", *("batch_per_device", "accumulation") * self.known.batch]
        whole = {name: np.maximum(getattr(layout, name).round(), 1) for name in sizes}
        fields = {name: getattr(layout, name) for name in _WHAT_IFS}
        changed = {name: new for name, new in fields.items() if np.any(new != getattr(was, name))}
        shaped = request(self.shaped, hardware=rows.node, checked=False, **whole)
        return shaped.at(nodes=layout.nodes, **changed).scaled(rows.scale)

    def columns(self, rows: Rows, step_time: np.ndarray, level: float) -> dict[str, Any]:
        own, shaped = super().columns(rows, step_time, level), self._shaped_rows(rows)
        if shaped is None:
            return own
        seconds = step_time * step_units(self.shaped, shaped) / step_units(self, rows)
        found = self.shaped.columns(shaped, seconds, level) | {"step_time": seconds}
        return found | own | ({"mfu": found["mfu"]} if self.shaped.known.hardware else {})

    def breakdown(self, rows: Rows, predicted: Mapping[str, Any]) -> list[Parts]:
        shaped = self._shaped_rows(rows)
        return [] if shaped is None else self.shaped.breakdown(shaped, predicted)

    def assumptions(self, rows: Rows) -> list[str]:
        guessed = {
            name: put for name, put in self.shaped.runs.assumed.items() if name in _FOR_MEMORY
        }
        return [
            "the runs' own trend sets the speed, since the model's shape does not explain them",
            *super().assumptions(rows),
            *(f"for memory, {note}" for note in words.assumptions(guessed)),
        ]

    def measured_on(self, node: Offer | None, memory: float | None) -> Self:
        shaped = self.shaped.measured_on(node, memory)
        return replace(super().measured_on(node, memory), shaped=shaped)


def misses(posterior: Posterior) -> np.ndarray:
    """How far the best fit is from each run that was timed, in log time."""
    return np.abs(np.log(posterior.fitted / posterior.step_times))[posterior.step_times > 0]


def shape_explains(shaped: TransformerFit, training: TrainingFit) -> bool:
    """Whether the laws of a transformer can give these runs of one job at several sizes.

    They have no term for a slow loader, nor for a batch that shrinks by an unknown amount.
    """
    if training.job.scaling == "strong" and not training.job.batch_known:
        return False
    kept = ~training.outliers
    by_trend = misses(Trend(training, shaped.table))[kept].max(initial=0)
    return bool(misses(shaped)[kept].max(initial=0) <= max(MISSED, 2 * by_trend))


def choose(
    training: TrainingFit | None,
    shaped: TransformerFit | None,
    table: pd.DataFrame,
    by_shape: bool | None = None,
) -> Posterior | None:
    """A known shape answers, unless it misses its own runs. `by_shape` is a stored fit's choice."""
    if training is None:
        return shaped
    if shaped is None:
        return Trend(training, table)
    shaped = replace(shaped, series=training)
    if shape_explains(shaped, training) if by_shape is None else by_shape:
        return shaped
    return TrendWithMemory(training, table, shaped=shaped)
