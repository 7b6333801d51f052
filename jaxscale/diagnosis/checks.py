"""How far to trust a fit: a test on its own largest run, and a test of Amdahl's law."""

from typing import NamedTuple

import numpy as np

from jaxscale.core.units import format_number
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.prediction import step_units
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.completion import NO_BATCH_UNITS


class SelfCheck(NamedTuple):
    """The largest run, predicted from the others. `error` is predicted / measured - 1."""

    devices: int
    measured: float
    predicted: float
    low: float
    high: float
    error: float
    inside_interval: bool


def self_check(posterior: Posterior, fit: TrainingFit) -> SelfCheck | None:
    """Leave out the largest device count and predict it. None with fewer than three counts."""
    devices, measured = fit.curve.devices[-1], float(fit.curve.throughput[-1])
    if len(np.unique(fit.runs.devices[fit.runs.devices < devices])) < 2:
        return None
    last = posterior.runs.take(posterior.usual.curve[-1])
    times = np.quantile(posterior.below(devices).time_draws(last), [0.5, 0.95, 0.05])
    middle, low, high = (step_units(posterior, last) / times).tolist()
    error, inside = middle / measured - 1, low <= measured <= high
    return SelfCheck(int(devices), measured, middle, low, high, error, inside)


def check_amdahl(fit: TrainingFit) -> tuple[bool | None, str | None]:
    """Whether the runs bear out Amdahl's ceiling (None: they cannot tell), and why not."""
    curve, law = fit.curve, fit.amdahl
    if len(curve.devices) < 2:
        return None, "One device count cannot give a serial fraction."
    if curve.throughput[-1] < curve.throughput[0] or law.least_squares == 1:
        return False, "Amdahl's law does not apply: more devices did not make the job faster."
    if law.least_squares == 0:
        return None, "The runs show no ceiling."
    if len(curve.devices) < 3:
        return None, "Two device counts cannot test Amdahl's law."
    miss = np.log(curve.throughput / law.throughput(curve.devices))
    # Under the law each doubling costs more than the last. On a real network it costs less.
    cost = -np.diff(np.log(law.throughput(curve.devices) / curve.devices))[-1]
    if miss[-1] - miss[-2] > max(cost / 2, 0.01):
        return False, "Efficiency levels off, so Amdahl's ceiling does not apply."
    if np.abs(miss).max() > 0.05:
        worst = np.abs(np.expm1(miss)).max()
        return False, f"Amdahl's law misses a run by {worst:.0%}, so its ceiling does not apply."
    return True, None


class OtherReading(NamedTuple):
    """What bare step times would mean under the kind of scaling that was not assumed."""

    scaling: str
    speedup: float
    efficiency: float
    message: str


def other_reading(fit: TrainingFit) -> OtherReading | None:
    """The other reading, where the runs allow two."""
    job, curve = fit.job, fit.curve
    if job.unit not in NO_BATCH_UNITS.values() or not job.scaling_assumed or len(curve.devices) < 2:
        return None
    growth = curve.devices[-1] / curve.devices[0]
    speedup = curve.step_time[0] / curve.step_time[-1]
    other, held = (
        ("strong", "global batch") if job.scaling == "weak" else ("weak", "batch per device")
    )
    speedup *= growth if other == "weak" else 1
    message = (
        f"If the {held} was fixed instead, the speedup is {format_number(speedup)} "
        f"({speedup / growth:.0%} efficiency): use --scaling {other}."
    )
    return OtherReading(other, speedup, speedup / growth, message)
