"""The critical batch: where a larger batch stops saving steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core import storage
from jaxscale.core.errors import InputError, warn
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most
from jaxscale.core.results import ChartedResult
from jaxscale.core.units import format_number, parse_share
from jaxscale.learning import steps_table
from jaxscale.learning.posterior import Draws, Posterior, infer, least_squares, pool
from jaxscale.learning.steps_table import FORMAT, Source, StepsTable, Where, parse_batch

Batches = float | str | Sequence[float | str] | np.ndarray

# A value is ruled out once its log likelihood is this far below the best: 2.5% in one tail.
_RULED_OUT = -1.92
# Further than this from every run, the bend in the curve is smaller than the law's own error.
_REACH = 10
_POOR_FIT = 0.15
_MAX_PREDICTIONS = 10_000


@dataclass(frozen=True, eq=False)
class CriticalBatchResult(ChartedResult):
    """The law steps = min_steps * (1 + critical_batch / batch), fitted to one workload.

    Attributes:
        critical_batch: the batch that takes twice the fewest steps and twice the fewest samples.
        min_steps: the steps that no batch can go below.
        min_samples: the samples that the smallest batches need.
        residual: the runs' root mean square distance from the law, as a share.
        runs: the rows that were fitted.
    """

    critical_batch: Estimate
    min_steps: Estimate
    min_samples: Estimate
    residual: float
    runs: pd.DataFrame = field(repr=False)
    _reading_warnings: tuple[str, ...] = field(repr=False)
    _posterior: Posterior = field(repr=False)

    @property
    def next_run(self) -> str | None:
        """What to measure next, where the critical batch is not pinned down."""
        smallest, largest = self.runs.global_batch.agg(["min", "max"])
        larger = f"Train to the same target at a batch of {format_number(4 * largest)}."
        smaller = f"Train to the same target at a batch of {format_number(max(smallest // 4, 1))}."
        critical, rests = self.critical_batch, "so it rests on the law's shape"
        if critical.status == "upper_bound":
            return f"A larger batch saved these runs too few steps to tell from none. {smaller}"
        if critical.status == "lower_bound":
            return f"These runs cannot be told from perfect scaling, which has no limit. {larger}"
        if critical.value is None:
            return (
                f"These batches are too close together, or their steps too noisy, to tell. {larger}"
            )
        if critical.value > largest:
            return f"The critical batch lies past every run, {rests}. {larger}"
        if critical.value < smallest and smallest > 1:
            return f"The critical batch lies below every run, {rests}. {smaller}"
        return None

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, in words."""
        found, steps = list(self._reading_warnings), np.exp(self._posterior.points.log_steps)
        if (extra := steps[-1] / steps.min() - 1) > max(_POOR_FIT, self.residual):
            found.append(
                f"The largest batch took {extra:.0%} more steps than a smaller one, which the law "
                "cannot follow. Tune its learning rate and warmup again, or stay below it."
            )
        if self.residual > _POOR_FIT:
            found.append(
                f"The runs stray {self.residual:.0%} from the law. Check that they share one model "
                "and one target, and that the learning rate was tuned at each batch."
            )
        return tuple(found)

    @property
    def draws(self) -> Draws:
        """Joint draws of `min_steps` and `critical_batch`, for `laws.steps_to_target`."""
        return self._posterior.draws

    def predict(self, global_batch: Batches, level: float = 0.9) -> pd.DataFrame:
        """Steps to the target at each batch: the median, and an interval for one new run.

        `samples` is steps times batch, and `extra_samples` its share over the smallest run's.
        """
        batches = _parse_batches(global_batch)
        warn(_extrapolation_warnings(batches, self.runs.global_batch.max()))
        return self._predict(batches, parse_share(level, "level"))

    def _predict(self, batches: np.ndarray, level: float = 0.9) -> pd.DataFrame:
        batches = np.append(self.runs.global_batch.min(), batches)
        shares = [0.5, (1 - level) / 2, (1 + level) / 2]
        steps, low, high = self._posterior.steps_quantiles(batches, shares)
        table = pd.DataFrame({"global_batch": batches, "steps": steps, "low": low, "high": high})
        table["samples"] = samples = steps * batches
        table["extra_samples"] = samples / samples[0] - 1
        return _whole_batches(table[1:].reset_index(drop=True))

    def to_dict(self, predict: Batches | None = None) -> dict[str, Any]:
        """The JSON document. `predict` defaults to doublings, up to 4 times the largest run."""
        return storage.plain(self._document(predict))

    def _document(self, predict: Batches | None = None) -> dict[str, Any]:
        smallest, largest = self.runs.global_batch.agg(["min", "max"])
        if predict is None:
            doublings = np.arange(np.ceil(np.log2(smallest)), np.floor(np.log2(largest)) + 3)
            batches = 2**doublings
        else:
            batches = _parse_batches(predict)
        span = np.append(batches, [smallest, 4 * largest])
        return {
            **storage.header(FORMAT),
            "critical_batch": self.critical_batch,
            "min_steps": self.min_steps,
            "min_samples": self.min_samples,
            "residual": self.residual,
            "runs": self.runs,
            "predictions": self._predict(batches),
            "curve": self._predict(np.geomspace(span.min(), span.max(), 49)),
            "next_run": self.next_run,
            "warnings": [*self.warnings, *_extrapolation_warnings(batches, largest)],
        }


def _extrapolation_warnings(batches: np.ndarray, largest: float) -> Iterator[str]:
    """Where a predicted batch is far past the largest measured."""
    if (batch := max(batches, default=0)) > 4 * largest:
        yield (
            f"A batch of {format_number(batch)} is {format_number(batch / largest)} times the "
            "largest measured. The law assumes that a well-tuned run still converges there, and "
            "often none does: try it before you rely on it."
        )


def _parse_batches(batches: Batches) -> np.ndarray:
    values = batches.split(",") if isinstance(batches, str) else np.ravel(batches)
    if len(values) > _MAX_PREDICTIONS:
        raise InputError(f"--predict: {len(values):,} batches. Give {_MAX_PREDICTIONS:,} at most.")
    return np.array([parse_batch(value, "--predict") for value in values], float)


def _whole_batches(table: pd.DataFrame) -> pd.DataFrame:
    return table if (table.global_batch % 1).any() else table.astype({"global_batch": int})


def critical_batch(
    source: Source, *, where: Where = None, table: int | str | None = None
) -> CriticalBatchResult:
    """Fit steps = S_min * (1 + B_crit / batch) to one workload (McCandlish et al. 2018).

    Args:
        source: a path or DataFrame with the columns `global_batch` and `steps`, each run trained to
            the same target at a well-tuned rate; or the path of a stored result.
        where: `COLUMN=VALUE`, or several, to choose one workload from a table of many.
        table: which table, counted from 1, in a file that holds several.

    >>> runs = pd.DataFrame({"global_batch": [256, 1024, 4096], "steps": [9000, 3000, 1500]})
    >>> round(critical_batch(runs).critical_batch.value)
    2048
    """
    result = _fit(steps_table.read_steps(source, where, table))
    warn(result.warnings)
    return result


def critical_batch_by(
    source: Source, by: str, *, where: Where = None, table: int | str | None = None
) -> dict[str, CriticalBatchResult | InputError]:
    """Fit each workload that the column `by` names. One that is refused maps to its InputError."""
    results: dict[str, CriticalBatchResult | InputError] = {}
    for name, rows in steps_table.read_groups(source, by, where, table).items():
        try:
            results[name] = _fit(steps_table.steps_from_rows(rows))
        except InputError as error:
            results[name] = error
    return results


def _fit(table: StepsTable) -> CriticalBatchResult:
    batch, steps = table.runs.global_batch.to_numpy(), table.runs.steps.to_numpy()
    if len(batch) == 0 or batch.max() < 1.1 * batch.min():
        raise InputError(
            "The critical batch needs finished runs at two batch sizes or more, and these have "
            f"{'one' if len(batch) else 'none'}. Train to the same target at 4 times the batch."
        )
    posterior = infer(pool(batch, steps))
    min_steps, critical, residual = least_squares(posterior)
    estimates = _estimates(posterior, min_steps, critical)
    runs = _whole_batches(table.runs)
    return CriticalBatchResult(*estimates, residual, runs, table.warnings, posterior)


def _estimates(
    posterior: Posterior, min_steps: float, critical: float
) -> tuple[Estimate, Estimate, Estimate]:
    """The critical batch, the fewest steps and the fewest samples: each measured, or a bound."""

    def interval(value: float, draws: np.ndarray) -> Estimate:
        low, high = np.quantile(draws, [0.05, 0.95])
        return Estimate(float(value), float(min(low, value)), float(max(high, value)), "measured")

    draws = posterior.draws
    sample_draws = draws.min_steps * draws.critical_batch
    smallest, largest = np.exp(posterior.points.log_batch[[0, -1]])
    allowed = posterior.log_likelihood > _RULED_OUT
    open_above = allowed[-1] or critical > _REACH * largest
    open_below = allowed[0] or critical < smallest / _REACH
    if not (open_above or open_below):
        batch = interval(critical, draws.critical_batch)
        steps = interval(min_steps, draws.min_steps)
        return batch, steps, interval(min_steps * critical, sample_draws)

    most_steps = at_most(np.quantile(draws.min_steps, 0.95))
    most_samples = at_most(np.quantile(sample_draws, 0.95))
    if open_above and open_below:
        return UNKNOWN, most_steps, most_samples
    # A bound must not rest on the prior, so it is no tighter than the likelihood alone allows.
    low, high = np.exp(posterior.grid[allowed][[0, -1]])
    # Least squares has run off to a limit, so what is still measured is given at its median.
    if open_above:
        low = min(low, np.quantile(draws.critical_batch, 0.05), _REACH * largest)
        return at_least(low), most_steps, interval(np.median(sample_draws), sample_draws)
    high = max(high, np.quantile(draws.critical_batch, 0.95), smallest / _REACH)
    return at_most(high), interval(np.median(draws.min_steps), draws.min_steps), most_samples
