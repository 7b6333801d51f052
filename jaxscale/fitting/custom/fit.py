"""`jaxscale.fit_law`: least squares in log throughput, with intervals from refitting.

Each draw takes a noise level that the residuals allow, adds such noise to the runs, and fits again.
For a law that is linear in the log this gives Student's t intervals, which hold with very few runs.
Unlike those, it follows a law's curvature and keeps to its bounds.
"""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from jaxscale import readers
from jaxscale.core.errors import InputError, warn
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most
from jaxscale.core.storage import PathLike
from jaxscale.core.tables import Measurements
from jaxscale.core.units import plural
from jaxscale.fitting.custom.identifiability import identifiability
from jaxscale.fitting.custom.law import (
    FITS_AT_ONCE,
    Columns,
    Law,
    LawFunction,
    check_finite,
    trace_law,
)
from jaxscale.fitting.custom.result import MAX_ROWS, LawFitResult
from jaxscale.fitting.custom.solver import Solution

Source = PathLike | Sequence[PathLike] | pd.DataFrame | Measurements
Bounds = Mapping[str, tuple[float | None, float | None]]

DRAWS = 1000
_MAX_PARAMETERS = 20
_REQUIRED = {"devices", "throughput"}
_LEAST_NOISE = 1e-4  # figures are rounded, even where they agree exactly
_ASSUMED_NOISE = (0.03, 0.7)  # log-normal, as (median, log sd), where no run is left to tell


def fit_law(
    law: LawFunction, source: Source, start: Mapping[str, float], bounds: Bounds | None = None
) -> LawFitResult:
    """Fit your own law of throughput to the runs.

    Args:
        law: `law(parameters, runs)`, which JAX can compile. `parameters` is a dict like `start`,
            and `runs` a dict of arrays, a column each. It returns each run's throughput.
        source: files, a DataFrame or Measurements. A DataFrame that has `devices` and `throughput`
            is taken as it is, with any columns of your own.
        start: a first guess at each parameter.
        bounds: for any parameter, its least and greatest value. None leaves a side open.

    >>> def law(parameters, runs):
    ...     return parameters["one"] * runs["devices"] ** parameters["power"]
    >>> runs = pd.DataFrame({"devices": [1, 2, 4, 8], "throughput": [100, 188, 346, 652]})
    >>> own = fit_law(law, runs, start={"one": 1.0, "power": 1.0})
    >>> round(own.parameters["power"].value, 2)
    0.9
    """
    first, limits = _parse_parameters(start, bounds or {})
    table, reading_warnings = _read_runs(source)
    numbers = table.drop(columns="throughput").select_dtypes(["number", "bool"])
    columns = {str(name): numbers[name].to_numpy(float, na_value=np.nan) for name in numbers}
    traced = trace_law(law, dict(zip(start, first, strict=True)), columns, len(table))
    runs = {name: columns[name] for name in traced.columns}
    check_finite(traced, first, runs, "start")

    rng, observed = np.random.default_rng(0), np.log(table["throughput"].to_numpy(float))
    best = _best_fit(traced, first, observed, runs, limits, rng)
    fitted = traced.evaluate(best.position[None], runs)[0]
    jacobian = traced.jacobian(best.position, runs)
    seen = identifiability(jacobian)
    spare = len(table) - seen.rank
    noise = float(np.sqrt(best.squares / spare)) if spare else None
    levels = _noise_levels(noise, spare, rng)
    # Runs that pull hard against a bound would pin every draw to it, which looks like certainty.
    # So the pull is cut to one standard error.
    standard_error = max(noise or _ASSUMED_NOISE[0], _LEAST_NOISE)
    pull = _pull(jacobian / seen.scale, observed - fitted) / standard_error
    centre = fitted + (observed - fitted) / max(pull, 1)
    targets = centre + levels[:, None] * rng.standard_normal((DRAWS, len(table)))
    # The optimum is a poor start where a parameter has run off to where it has no effect.
    starts = [best.position, first] if _ran_off(best, first).any() else [best.position]
    draws = _refit(traced, starts, targets, runs, limits)

    bounded = (best.position == limits).any(axis=0)
    blind = seen.blind_groups()
    estimates = [
        UNKNOWN if any(index in group for group in blind) else _estimate(best, draws, first, index)
        for index in range(len(first))
    ]
    correlated = [
        group for group in seen.correlated_groups() if any(_is_vague(estimates[i]) for i in group)
    ]
    result = LawFitResult(
        parameters=dict(zip(traced.names, estimates, strict=True)),
        optimum=dict(zip(traced.names, best.position.tolist(), strict=True)),
        unidentified=tuple(tuple(traced.names[i] for i in group) for group in blind),
        correlated=tuple(tuple(traced.names[i] for i in group) for group in correlated),
        at_bounds=tuple(traced.names[i] for i in np.flatnonzero(bounded) if pull > 1.65),
        noise=noise,
        converged=bool(best.converged),
        runs=table.assign(fitted=np.exp(fitted)),
        draws=pd.DataFrame(draws.position, columns=traced.names),
        _law=traced,
        _identifiability=seen,
        _run_noise=levels * rng.standard_normal(DRAWS),
        _reading_warnings=reading_warnings,
    )
    warn(result.warnings)
    return result


def _parse_parameters(start: Mapping[str, float], bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """The start as a vector, and the bounds as two: the least values, and the greatest."""
    if not isinstance(start, Mapping) or not 0 < len(start) <= _MAX_PARAMETERS:
        raise InputError(
            f"start: give a dict of 1 to {_MAX_PARAMETERS} parameters, as in {{'serial': 0.01}}."
        )
    if not isinstance(bounds, Mapping):
        raise InputError("bounds: give a dict of ranges, as in {'serial': (0, 1)}.")
    for name in bounds.keys() - start.keys():
        raise InputError(f"bounds: {name!r} is not in start. Check its spelling, or add it there.")
    limits: list[tuple[float, float]] = []
    for name, value in start.items():
        number = np.asarray(value)[()]
        if not isinstance(number, Real) or not np.isfinite(number):
            raise InputError(f"start[{name!r}]: {value!r:.60} is not one finite number. Give one.")
        try:
            low, high = bounds.get(name, (None, None))
            low = float(-np.inf if low is None else low)
            high = float(np.inf if high is None else high)
        except (TypeError, ValueError):
            low = high = np.nan
        if not low < high:
            raise InputError(
                f"bounds[{name!r}]: {bounds[name]!r} is no range. Write (0, 1) or (0, None)."
            )
        if not low <= value <= high:
            raise InputError(
                f"start[{name!r}]: {value} is outside its bounds. Start from {low:g} to {high:g}."
            )
        limits.append((low, high))
    return np.array(list(start.values()), float), np.transpose(limits)


def _read_runs(source: Source) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The runs that have a throughput, and what deserves a look in them."""
    if isinstance(source, pd.DataFrame) and set(source.select_dtypes("number")) >= _REQUIRED:
        source = Measurements(source)
    read = source if isinstance(source, Measurements) else readers.read(source)
    table, notes = read.runs, read.warnings
    if "throughput" not in table or table["throughput"].isna().all():
        raise InputError(
            "No run has a throughput, which is what a law returns. Give that column, or the batch "
            "beside the step time."
        )
    if len(table) > MAX_ROWS:
        raise InputError(f"The table has {len(table):,} runs. Give {MAX_ROWS:,} at most.")
    if "unit" in table and table["unit"].nunique() > 1:
        raise InputError("The runs' throughputs have several units. Fit the runs of one.")
    blank = table["throughput"].isna()
    if blank.any():
        notes = (*notes, f"Left out {plural(blank.sum(), 'run')} with no throughput.")
    rates = table["throughput"][~blank]
    for row, value in rates[~rates.between(0, np.inf, "neither")].items():
        raise InputError(f"row {row}, throughput: {value} is not a number above zero. Mend it.")
    return table[~blank].reset_index(drop=True), notes


def _best_fit(
    law: Law,
    start: np.ndarray,
    observed: np.ndarray,
    runs: Columns,
    bounds: np.ndarray,
    rng: np.random.Generator,
) -> Solution:
    """The fit from `start`, unless one from a point scattered around it is better."""
    scattered = start * rng.lognormal(0, 1.5, (FITS_AT_ONCE - 1, len(start)))
    starts = np.vstack([start, scattered.clip(*bounds)])
    fits = law.fit(starts, np.tile(observed, (FITS_AT_ONCE, 1)), runs, bounds, tolerance=1e-13)
    if np.isinf(fits.squares).all():
        raise InputError(
            "law: its gradient becomes NaN or infinite on the way to the best fit. Give bounds "
            "that keep it from a root or a log of zero."
        )
    chosen = np.argmax(fits.squares <= fits.squares.min() * (1 + 1e-6) + 1e-20)
    return Solution(*(values[chosen] for values in fits))


def _pull(jacobian: np.ndarray, residuals: np.ndarray) -> float:
    """The length of the residuals that a fit with no bounds would remove."""
    return float(np.linalg.norm(jacobian @ np.linalg.lstsq(jacobian, residuals, rcond=1e-7)[0]))


def _noise_levels(noise: float | None, spare: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of the true noise, given its estimate from `spare` degrees of freedom."""
    if noise is None:
        return rng.lognormal(np.log(_ASSUMED_NOISE[0]), _ASSUMED_NOISE[1], DRAWS)
    quantiles = np.sort(rng.chisquare(spare, 20 * DRAWS))[10::20]  # evenly spaced ones vary less
    return max(noise, _LEAST_NOISE) * np.sqrt(spare / quantiles)


def _refit(
    law: Law, starts: list[np.ndarray], targets: np.ndarray, runs: Columns, bounds: np.ndarray
) -> Solution:
    """For each row of `targets`, the best of its fits from `starts`."""
    fits = [law.fit(np.tile(x, (DRAWS, 1)), targets, runs, bounds, tolerance=1e-5) for x in starts]
    better = np.argmin([fit.squares for fit in fits], axis=0)
    return Solution(*(np.stack(both)[better, np.arange(DRAWS)] for both in zip(*fits, strict=True)))


def _ran_off(fits: Solution, start: np.ndarray) -> np.ndarray:
    """Which parameters grew until they had no effect, as a bandwidth does that no run feels."""
    size = abs(fits.position)
    return (start != 0) & (size > 10 * abs(start)) & (size * fits.sensitivity < _LEAST_NOISE)


def _estimate(best: Solution, draws: Solution, start: np.ndarray, index: int) -> Estimate:
    """A parameter's interval, or one bound where many draws ran off to where it has no effect."""
    value, drawn = float(best.position[index]), draws.position[:, index]
    low, high = np.quantile(drawn, [0.05, 0.95]).tolist()
    ran_off = _ran_off(draws, start)[:, index]
    above, below = np.mean(ran_off & (drawn > 0)), np.mean(ran_off & (drawn < 0))
    if min(above, below) > 0.05 or max(above, below) > 0.95:
        return UNKNOWN
    if max(above, below) > 0.05:
        return at_least(low) if above > below else at_most(high)
    return Estimate(value, min(low, value), max(high, value), "measured")


def _is_vague(estimate: Estimate) -> bool:
    value, low, high, _ = estimate
    return value is None or low is None or high is None or high - low > abs(value)
