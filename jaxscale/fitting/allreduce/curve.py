"""The time of an all-reduce against its size, on one layout.

log time = log(latency + bytes / bandwidth) + a detour. Libraries switch algorithm with size, so no
straight line fits. The detour is a mean-reverting random walk over log2 size: it follows the sweep
where there are measurements, and vanishes on data that are a straight line.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxscale import laws
from jaxscale.core.compilation import compiled
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most
from jaxscale.core.numerics import host_float64

MAX_SIZE = 2.0**47
_ROWS = 96  # a sweep is thinned or padded to this, so that one compiled program fits them all
_KNOTS = 48  # one for each doubling of the size
_STEPS = 600
_NOISE = 0.03  # of one measurement, in log time
_WALK_STEP = 0.12  # of the detour, over one doubling
_WALK_DECAY = 0.8  # share of the detour that survives a doubling
_STILL_RISING = 1.1  # bandwidth that gained this much in the last doubling has not levelled off


@cache
def ring_factor(devices: int) -> float:
    """`laws.ring_factor` as a Python number."""
    with host_float64():
        return float(laws.ring_factor(devices))


class Curve(NamedTuple):
    """A fitted sweep: `times` at `sizes`, which span the sizes measured.

    Attributes:
        plateau: bus bandwidth at the largest sizes.
        latency: seconds for the smallest message.
        marginal_bandwidth: bus bandwidth of each byte past the largest size.
        error: mean distance of the measurements from the curve, as a share.
    """

    devices: int
    nodes: int
    sizes: tuple[float, ...]
    times: tuple[float, ...]
    plateau: Estimate
    latency: Estimate
    marginal_bandwidth: float
    error: float

    @property
    def per_node(self) -> float:
        """Devices in each node."""
        return self.devices / self.nodes

    @property
    def bandwidth(self) -> float:
        """The plateau's value, which may be a lower bound."""
        return self.plateau.value or 0.0

    @property
    def bus_bandwidths(self) -> np.ndarray:
        """Bus bandwidth at each of `sizes`."""
        return ring_factor(self.devices) * np.divide(self.sizes, self.times)

    @property
    def half_plateau_size(self) -> Estimate:
        """The size from which bus bandwidth is at least half the plateau."""
        rates, half = np.maximum.accumulate(self.bus_bandwidths), self.bandwidth / 2
        reached = self.plateau.status == "measured"
        if rates[0] >= half:
            return at_most(self.sizes[0]) if reached else UNKNOWN
        targets = np.array([half, (self.plateau.low or 0) / 2, (self.plateau.high or 2 * half) / 2])
        spread = np.exp([0, -2 * self.error, 2 * self.error])
        sizes = np.exp(np.interp(np.log(targets * spread), np.log(rates), np.log(self.sizes)))
        value, low, high = map(float, sizes)
        return Estimate(value, low, high, "measured") if reached else at_least(value)

    def time(self, size: np.ndarray) -> np.ndarray:
        """Seconds at any size. Outside the sweep, time is a straight line in size."""
        first, last = self.sizes[0], self.sizes[-1]
        inside = np.log(np.clip(size, first, last))
        seconds = np.exp(np.interp(inside, np.log(self.sizes), np.log(self.times)))
        floor = min(self.latency.value or 0, self.times[0])
        below = (self.times[0] - floor) * np.maximum(1 - size / first, 0)
        beyond = np.maximum(size - last, 0) * ring_factor(self.devices) / self.marginal_bandwidth
        return seconds - below + beyond

    def to_dict(self) -> dict[str, Any]:
        """One entry of the stored section's `layouts`."""
        return {
            "devices": self.devices,
            "nodes": self.nodes,
            "bandwidth": self.plateau,
            "latency": self.latency,
            "half_plateau_size": self.half_plateau_size,
            "marginal_bandwidth": self.marginal_bandwidth,
            "error": self.error,
            "curve": {
                "size_bytes": self.sizes,
                "time": self.times,
                "bus_bandwidth": self.bus_bandwidths,
            },
        }

    @classmethod
    def from_dict(cls, layout: Mapping[str, Any]) -> "Curve":
        """The inverse of `to_dict`. Raises KeyError, TypeError or ValueError if it is damaged."""
        sizes, times = (tuple(map(float, layout["curve"][key])) for key in ("size_bytes", "time"))
        curve = cls(
            int(layout["devices"]),
            int(layout["nodes"]),
            sizes,
            times,
            Estimate(**layout["bandwidth"]),
            Estimate(**layout["latency"]),
            float(layout["marginal_bandwidth"]),
            float(layout["error"]),
        )
        figures = [curve.plateau.value, curve.latency.value, curve.marginal_bandwidth]
        positive = np.array([*sizes, *times, *figures, curve.nodes, curve.devices - 1], float)
        usable = np.all(np.isfinite(positive) & (positive > 0)) and np.all(np.diff(sizes) > 0)
        if not usable or not 0 < len(sizes) == len(times):
            raise ValueError("a curve holds impossible figures")
        return curve


def fit_curve(sizes: np.ndarray, times: np.ndarray, devices: int, nodes: int) -> Curve:
    """Fit the measurements of one layout. Sizes may repeat."""
    octaves, logs = _medians(np.log2(sizes), np.log(times))
    start = np.zeros(2 + _KNOTS)
    start[:2] = logs.min() - 0.1, np.min(logs - np.log(2) * octaves)
    padding = (0, _ROWS - len(logs))
    grid = np.linspace(octaves[0], octaves[-1], int(2 * np.ptp(octaves) + 0.999) + 1)
    fitted = _fit(
        start,
        np.pad(octaves, padding, "edge"),
        np.pad(logs, padding, "edge"),
        np.pad(np.ones(len(logs)), padding),
        np.pad(grid, (0, _ROWS - len(grid)), "edge"),
    )
    curve = np.asarray(fitted)[: len(grid)]
    # A larger message is never quicker: meet halfway where a change of algorithm made it so.
    curve = (np.maximum.accumulate(curve) + np.minimum.accumulate(curve[::-1])[::-1]) / 2
    misses = np.log(times) - np.interp(np.log2(sizes), grid, curve)
    knots, seconds = np.exp2(grid), np.exp(curve)
    plateau, marginal = _plateau(knots, seconds, sizes, times, ring_factor(devices))
    latency = _latency(knots, seconds, sizes, times, ring_factor(devices) / marginal)
    points = tuple(knots.tolist()), tuple(seconds.tolist())
    return Curve(devices, nodes, *points, plateau, latency, marginal, float(np.abs(misses).mean()))


def _medians(octaves: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median of each half-doubling, without spikes: times well above those of larger sizes."""
    bins = np.round(2 * octaves)
    groups = [bins == value for value in np.unique(bins)]
    where = np.array([np.median(octaves[group]) for group in groups])
    typical = np.array([np.median(logs[group]) for group in groups])
    later = [np.median(typical[index + 1 : index + 4]) for index in range(len(groups) - 1)]
    keep = typical < np.append(later, np.inf) + np.log(1.5)
    return where[keep], typical[keep]


def _log_time(position: jax.Array, octaves: jax.Array) -> jax.Array:
    line = jnp.logaddexp(position[0], position[1] + np.log(2) * octaves)
    lag = np.subtract.outer(np.arange(_KNOTS), np.arange(_KNOTS))
    walk = _WALK_STEP * np.tril(_WALK_DECAY ** np.abs(lag))
    nearness = jnp.maximum(1 - jnp.abs(octaves[:, None] - np.arange(_KNOTS)), 0)
    return line + nearness @ (walk @ position[2:])


@compiled
def _fit(
    start: jax.Array, octaves: jax.Array, logs: jax.Array, weights: jax.Array, grid: jax.Array
) -> jax.Array:
    """Log time at `grid`, by the most probable parameters."""
    # A unit step of each parameter moves log time alike.
    scale = np.append([_WALK_STEP, _WALK_STEP], np.ones(_KNOTS))

    def loss(offset: jax.Array) -> jax.Array:
        misses = (_log_time(start + scale * offset, octaves) - logs) / _NOISE
        prior = jnp.sum(offset[2:] ** 2) + jnp.sum((offset[:2] * _WALK_STEP / 10) ** 2)
        return jnp.sum(weights * optax.huber_loss(misses, delta=1.5)) + prior / 2

    # Adam for a fixed number of steps ends where L-BFGS does, and compiles several times sooner.
    solver = optax.adam(optax.cosine_decay_schedule(0.3, _STEPS), b1=0.95)

    def step(_: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        updates, state = solver.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    zero = jnp.zeros_like(start)
    best, _ = jax.lax.fori_loop(0, _STEPS, step, (zero, solver.init(zero)))
    return _log_time(start + scale * best, grid)


def _plateau(
    grid: np.ndarray, fitted: np.ndarray, sizes: np.ndarray, times: np.ndarray, traffic: float
) -> tuple[Estimate, float]:
    """The plateau, and the bus bandwidth of bytes beyond the sweep."""
    rates = traffic * grid / fitted
    last, before, earlier = np.interp(np.log2(grid[-1]) - np.arange(3), np.log2(grid), rates)
    if grid[-1] < 1.9 * grid[0]:  # one size shows no trend: only a very large one is a plateau
        rising = grid[-1] < 2**28
    else:
        rising = last > _STILL_RISING * before and last > _STILL_RISING * earlier
    # On a straight line, 1 / rate falls to its limit by halves with each doubling.
    limit = 1 / max(2 / last - 1 / before, 0.5 / last)
    if rising:
        return at_least(rates.max()), float(max(limit, last))
    climbing = last >= before >= earlier
    if climbing:
        value = min(limit, 1.05 * last)
    elif last < before < earlier * (1 - _NOISE):  # sinking, as when buffers outgrow a cache
        value = last
    else:
        value = np.median([last, before, earlier])
    top = (traffic * sizes / times)[sizes > grid[-1] / 2.1]
    low, high = np.quantile(top, [0.05, 0.95])
    return _measured(value, low, max(high, limit) if climbing else high), float(value)


def _latency(
    grid: np.ndarray, fitted: np.ndarray, sizes: np.ndarray, times: np.ndarray, per_byte: float
) -> Estimate:
    """Time less transfer at the smallest size. Only a bound if transfer is much of that time."""
    value = float(max(fitted[0] - grid[0] * per_byte, 0.02 * fitted[0]))
    if grid[0] > 2**16 or value < 0.5 * fitted[0]:
        return at_most(value)
    low, high = np.quantile((times - sizes * per_byte)[sizes < 8.1 * grid[0]], [0.05, 0.95])
    return _measured(value, max(low, value / 2), high)


def _measured(value: float, low: float, high: float) -> Estimate:
    """An Estimate whose interval is at least 2% either way."""
    low, high = min(low, 0.98 * value), max(high, 1.02 * value)
    return Estimate(float(value), float(low), float(high), "measured")
