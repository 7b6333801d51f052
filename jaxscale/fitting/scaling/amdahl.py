"""Amdahl's law, by least squares on log throughput with the one-device throughput free."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale import laws
from jaxscale.core.compilation import compiled
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most
from jaxscale.core.numerics import Optimum
from jaxscale.fitting.scaling.gauss_newton import Expansion, gauss_newton
from jaxscale.fitting.scaling.observations import group_rows

_LENGTH = 64
_STARTS = np.array([-9.0, -4.0, 1.0])
_OFFSETS = np.geomspace(1e-9, 1, 240)
_CLOSE_FIT = 0.005  # the root mean square of the misses in log throughput
_PRIOR_FREEDOM = 2  # the step-time model's noise counts as this many residuals


class Amdahl(NamedTuple):
    """The fitted law.

    Attributes:
        least_squares: the serial fraction at the optimum, even where only a bound is reported.
        one_device: the fitted throughput of one device.
    """

    serial_fraction: Estimate
    max_speedup: Estimate
    least_squares: float
    one_device: float
    converged: bool

    def throughput(self, devices: np.ndarray) -> np.ndarray:
        """The law's throughput at `devices`."""
        return self.one_device * devices / (1 + self.least_squares * (devices - 1))


@compiled
def _optimise(devices: jax.Array, log_rate: jax.Array, weight: jax.Array) -> Optimum:
    def residual(logit: jax.Array) -> jax.Array:
        miss = log_rate - jnp.log(laws.amdahl_speedup(devices, jax.nn.sigmoid(logit)))
        return jnp.sqrt(weight) * (miss - weight @ miss / weight.sum())

    def expand(logit: jax.Array) -> Expansion:
        miss, slope = jax.jvp(residual, (logit,), (jnp.ones(1),))
        return Expansion(miss @ miss / 2, (slope @ miss)[None], (slope @ slope + 1e-18)[None, None])

    def solve(start: jax.Array) -> Optimum:
        return gauss_newton(lambda logit: expand(logit).value, expand, start[None], 50, 1e-14)[0]

    return jax.lax.map(solve, jnp.asarray(_STARTS))


def t_quantile(freedom: int) -> float:
    """The 95% point of Student's t (Abramowitz and Stegun 26.7.5). SciPy's is slow to import."""
    return float(np.polyval([0.4340, 0.9830, 1.4202, 1.5238, 1.6449], 1 / freedom))


def _estimates(
    best: float, low: float, high: float, ceiling_seen: bool
) -> tuple[Estimate, Estimate]:
    if best == 0:
        return at_most(high), at_least(1 / high)
    if best == 1:
        return at_least(low), at_most(1 / low) if low else UNKNOWN
    ceiling = Estimate(
        1 / best, 1 / high, 1 / low if low else None, "measured" if ceiling_seen else "assumed"
    )
    return Estimate(best, low, high, "measured"), ceiling


def fit_amdahl(devices: np.ndarray, throughput: np.ndarray, noise: float) -> Amdahl:
    """Fit the law. The interval is the profile likelihood's; `noise` steadies it on few runs."""
    size = group_rows(devices)
    if size.max() == 0:
        return Amdahl(UNKNOWN, UNKNOWN, 0.0, float(np.median(throughput / devices)), True)
    if size.max() >= _LENGTH:
        logs = np.log(devices / devices.min())
        size = group_rows(np.round(logs / logs.max() * (_LENGTH - 1)))
    weight = np.bincount(size).astype(float)
    counts, log_rate = (np.bincount(size, x) / weight for x in (devices, np.log(throughput)))

    def fitted(serial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        miss = log_rate - np.log(counts / (1 + serial[:, None] * (counts - 1)))
        level = miss @ weight / weight.sum()
        return level, (miss - level[:, None]) ** 2 @ weight

    padded = np.array([np.ones(_LENGTH), np.zeros(_LENGTH), np.zeros(_LENGTH)])
    padded[:, : len(weight)] = counts, log_rate, weight
    optima = _optimise(*padded)
    # The logit never reaches the ends of [0, 1], where the optimum of odd data lies.
    inside = 1 / (1 + np.exp(-np.clip(np.nan_to_num(optima.position[:, 0]), -40, 40)))
    candidates = np.concatenate([[0.0, 1.0], inside])
    levels, squares = fitted(candidates)
    pick = int(np.argmax(squares <= squares.min() + 1e-13))
    best = float(candidates[pick])

    freedom = len(devices) - 2 + _PRIOR_FREEDOM
    repeats = np.sum((np.log(throughput) - log_rate[size]) ** 2)
    misfit = 0 if best == 1 else squares[pick]  # a job that slows down is not a noisy one
    variance = (misfit + repeats + _PRIOR_FREEDOM * noise**2) / freedom
    limit = squares[pick] + variance * t_quantile(freedom) ** 2
    ends = []
    for side in (-1, 1):
        trials = np.clip(best + side * _OFFSETS, 0, 1)
        beyond = fitted(trials)[1] > limit
        ends.append(float(trials[beyond.argmax() if beyond.any() else -1]))
    converged = pick < 2 or bool(optima.converged.any())
    # The ceiling is an extrapolation, unless the runs near it or follow the law closely.
    lawful = len(weight) > 3 and squares[pick] / weight.sum() < _CLOSE_FIT**2
    estimates = _estimates(best, ends[0], ends[1], lawful or best * counts.max() >= 1)
    return Amdahl(*estimates, best, float(np.exp(levels[pick])), converged)
