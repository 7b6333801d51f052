"""How much there is to train, and how much of the wall time goes to it."""

from typing import Any, NamedTuple

import numpy as np

from jaxscale.core import units
from jaxscale.core.arrays import Array
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import Estimate
from jaxscale.core.layout import Layout
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.prediction import known_of, units_per_sample
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.laws.failures import Failures
from jaxscale.learning.given import critical_batch_draws
from jaxscale.learning.words import CRITICAL_BATCH_ASSUMPTIONS
from jaxscale.planning.offers import Amount, optional
from jaxscale.planning.reliability import Reliability, goodput_draws

# A critical batch so large that a growing batch costs nothing.
NO_CRITICAL_BATCH = 1e18
_MOST_WORK = 1e24


class Workload(NamedTuple):
    """The work in numbers. `critical_batch` and `failures` have a value for each draw.

    Attributes:
        samples: the law's own, at a global batch of `base_batch`. It may have a line a layout.
        goodput: holds where there are no `failures`.
    """

    samples: Array
    critical_batch: Array
    base_batch: float
    goodput: float = 1.0
    failures: Failures | None = None

    def steps(self, global_batch: Array) -> Array:
        """Optimiser steps at `global_batch`, for each draw (McCandlish et al. 2018)."""
        growth = (global_batch + self.critical_batch) / (self.base_batch + self.critical_batch)
        return growth * self.samples / global_batch

    def goodputs(self, devices: np.ndarray) -> np.ndarray:
        """The share of wall time spent training: a line for each count, a column for each draw."""
        if self.failures is None:
            return np.full((len(devices), 1), self.goodput)
        return goodput_draws(self.failures, devices)[0]

    def seconds(self, layouts: Layout, step_times: np.ndarray) -> np.ndarray:
        """The time to train, from the draws of each layout's step time."""
        steps = self.steps(layouts.global_batch[:, None])
        return steps * step_times / self.goodputs(layouts.devices)


class WorkRequest(NamedTuple):
    """The work as the user gave it.

    Attributes:
        base_batch: the global batch that the work is for, where batches are known.
    """

    samples: float | None
    tokens: float | None
    critical_batch: Estimate | None
    base_batch: float | None

    @property
    def assumptions(self) -> list[str]:
        """What a critical batch takes for granted."""
        if self.critical_batch is None:
            return []
        return [
            CRITICAL_BATCH_ASSUMPTIONS[self.critical_batch.status],
            f"the work is that at a global batch of {self.base_batch:,.0f} (--base-batch)",
        ]


def require_batch(posterior: Posterior, flag: str) -> None:
    """Refuse `flag` for a fit whose batch sizes are only nominal."""
    if not posterior.known.batch:
        raise InputError(
            f"{flag} needs the batch size of the measured runs, which this fit lacks. Fit again "
            "with --batch-per-device."
        )


def _in_samples(
    posterior: Posterior, rows: Rows, samples: float | None, tokens: float | None
) -> Array:
    """The work in each row's own samples, which are nominal where the batch is unknown."""
    known, length = known_of(posterior, rows), rows.layout.sequence_length
    flag, amount = ("--samples", samples or 1.0) if tokens is None else ("--tokens", tokens)
    if (samples is None and tokens is None) or known.unit == f"{flag[2:]}/s":
        return amount / units_per_sample(posterior, rows)
    if known.unit not in ("samples/s", "tokens/s"):
        raise InputError(
            f"{flag}: this fit counts {known.unit}, and nothing converts that. Fit runs in samples "
            "or tokens a second, or step times with --batch-per-device."
        )
    if not known.length and rows.model.traced.any():
        raise InputError("--tokens: a traced model counts samples. Give --samples.")
    if not known.length:
        other = known.unit.removesuffix("/s")
        raise InputError(
            f"{flag}: this fit counts {other}. Give --{other}, or fit again with --sequence-length."
        )
    return amount * (length if tokens is None else 1 / length) / units_per_sample(posterior, rows)


def _parse_work(value: str | float, flag: str) -> float:
    amount = units.parse_count(value, flag)
    if amount > _MOST_WORK:
        raise InputError(f"{flag}: {amount:g} is too large. Write a count such as 300B.")
    return amount


def parse_workload(
    samples: Amount,
    tokens: Amount,
    critical_batch: Any,
    base_batch: Amount,
    reliability: Reliability,
    posterior: Posterior,
    rows: Rows,
    usual_batch: float,
) -> tuple[Workload, WorkRequest]:
    """Check the user's figures. With neither `samples` nor `tokens`, the work is one unit."""
    if samples is not None and tokens is not None:
        raise InputError("--samples and --tokens both give the work. Give one of them.")
    samples = optional(_parse_work, samples, "--samples")
    tokens = optional(_parse_work, tokens, "--tokens")
    base = optional(units.parse_count, base_batch, "--base-batch") or usual_batch
    estimate, draws = None, np.full(DRAWS, NO_CRITICAL_BATCH)
    if critical_batch is not None:
        require_batch(posterior, "--critical-batch")
        estimate, draws = critical_batch_draws(critical_batch, DRAWS)
    failures = reliability.draws if reliability.counted else None
    amounts = _in_samples(posterior, rows, samples, tokens)
    amount = amounts[:, None] if np.ptp(amounts) else float(amounts[0])
    asked = WorkRequest(samples, tokens, estimate, base if posterior.known.batch else None)
    return Workload(amount, draws, base, reliability.goodput, failures), asked
