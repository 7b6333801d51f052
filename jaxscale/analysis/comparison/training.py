"""Two training fits, at the same device counts and the same batch."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from jaxscale.analysis.comparison.differences import (
    LEAST_NOISE,
    PRIOR_FREEDOM,
    Difference,
    between,
    change_in_draws,
    judge,
    of_draws,
)
from jaxscale.analysis.comparison.matching import (
    FitPair,
    Match,
    RunShape,
    batches_match,
    runs_of,
    shapes,
)
from jaxscale.core.columns import SIZES
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Bandwidth
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.prediction import step_units
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.bandwidth import summarise
from jaxscale.fitting.scaling.inference import run_noise
from jaxscale.fitting.scaling.observations import group_mean, group_rows


def check_units(fits: FitPair) -> None:
    """Refuse throughputs that do not count the same thing."""
    a, b = (fit.known.unit for fit in fits)
    if a != b:
        raise InputError(
            f"A is in {a} and B in {b}, which cannot be compared. Fit both in one unit: see --unit "
            "and --batch-per-device in `jaxscale fit --help`."
        )


def _row(fit: Posterior, layout: RunShape) -> Rows:
    return fit.runs.take(fit.usual.curve[-1]).at(**dict(zip(SIZES, layout, strict=False)))


def _log_rates(fit: Posterior, layout: RunShape, repeat: int | None) -> np.ndarray:
    row = _row(fit, layout)
    return np.log(step_units(fit, row) / fit.time_draws(row, repeat)[0])


def _logs(fit: Posterior) -> np.ndarray:
    """Log throughput of each run."""
    return np.log(step_units(fit, runs_of(fit)) / fit.step_times[fit.usual.runs])


def _measured(fit: Posterior, layout: RunShape) -> np.ndarray:
    return _logs(fit)[np.all(shapes(runs_of(fit).layout) == layout, axis=1)]


def _run_noise(fits: FitPair, modelled: float) -> float:
    """The scatter of one run's log throughput.

    Repeats measure it. Failing those, it is `modelled`.
    """
    squares, freedom = PRIOR_FREEDOM * max(modelled, LEAST_NOISE) ** 2, PRIOR_FREEDOM
    for fit in fits:
        good = ~fit.outliers[fit.usual.runs]
        cell, logs = group_rows(*runs_of(fit).take(good).layout), _logs(fit)[good]
        squares += np.sum((logs - group_mean(logs, cell)[cell]) ** 2)
        freedom += len(cell) - cell.max() - 1
    return float(np.sqrt(squares / freedom))


def _draws(fits: FitPair, match: Match, tolerance: float) -> list[np.ndarray]:
    """Draws of each side's log throughput.

    Where both ran the match, those runs decide. If they leave it unclear, the fits may
    settle it from the other runs: the model's misfit there cancels, so draws of the job serve.
    """
    sides = list(zip(fits, (match.a, match.b), strict=True))
    predicted = [_log_rates(fit, at, 0) for fit, at in sides]
    if not match.both_ran:
        return predicted
    fitted = [_log_rates(fit, at, None) for fit, at in sides]
    # The smoother fit's noise, because a real loss at one device count makes the other look noisy.
    noise = _run_noise(fits, np.subtract(predicted, fitted).std(axis=1).min()) * run_noise()
    direct = [np.median(runs) + noise / np.sqrt(len(runs)) for runs in starmap(_measured, sides)]
    # With no other size, only the noise is known.
    if all(len(fit.usual.curve) == 1 for fit in fits):
        fitted = [
            draws + np.median(own) - np.median(draws)
            for draws, own in zip(fitted, direct, strict=True)
        ]
    first, second = (judge(change_in_draws(*draws), tolerance) for draws in (direct, fitted))
    return fitted if first == "unclear" and second in ("better", "worse") else direct


def throughput(fits: FitPair, match: Match, tolerance: float) -> Difference:
    """Throughput at one device count."""
    a, b = _draws(fits, match, tolerance)
    return of_draws(
        "throughput",
        fits[0].known.unit,
        a,
        b,
        tolerance,
        extrapolated=match.extrapolated,
        devices=int(match.a[0]),
        global_batch=_row(fits[0], match.a).layout.global_batch[0] if batches_match(fits) else None,
    )


def derived(fits: tuple[TrainingFit, TrainingFit], tolerance: float) -> Iterator[Difference]:
    """The serial fraction and the bandwidths. Faster compute alone can worsen them."""
    a, b = (fit.amdahl.serial_fraction for fit in fits)
    yield between("serial_fraction", "share", a, b, tolerance, guards=False)
    for link, a, b in zip(Bandwidth._fields, *(summarise(f.bandwidths) for f in fits), strict=True):
        if not a == b == UNKNOWN:
            yield between(f"{link}_bandwidth", "bytes/s", a, b, tolerance, guards=False)


def cautions(fits: FitPair) -> Iterator[str]:
    """Where the two may not be like for like."""
    if not batches_match(fits) and any(fit.known.batch for fit in fits):
        yield "The batches cannot be matched, so each fit is taken at its own."
    for key in ("params", "sequence_length", "model_parallel", "devices_per_node"):
        ours, theirs = (fit.usual.columns.get(key) for fit in fits)
        if ours and theirs and ours != theirs:
            yield f"The fits differ in {key}: {ours:,.0f} in A and {theirs:,.0f} in B."
    for side, fit in zip("AB", fits, strict=True):
        if not fit.converged:
            yield f"{side} did not converge, so do not rely on it."
        if fit.outliers.any():
            bad = np.unique(fit.runs.layout.devices[fit.outliers])
            counts = ", ".join(f"{n:,.0f}" for n in bad[:6])
            yield f"{side} has runs on {counts} devices that lie far from its others. Repeat them."
