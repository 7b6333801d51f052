"""How exact the runs' figures are, by the digits that they were typed or printed with."""

import numpy as np

from jaxscale.fitting.scaling.job import Job, Runs

_FEWEST_DIGITS, _MOST_DIGITS = 2, 5


def _rounding_error(figures: np.ndarray, share: float) -> np.ndarray:
    """The standard deviation of each figure's log, at the digits that `share` of them have."""
    leading = figures / 10 ** np.floor(np.log10(figures) + 1e-9)
    digits = np.arange(_FEWEST_DIGITS, _MOST_DIGITS + 1)
    counts = leading * 10.0 ** (digits[:, None] - 1)
    whole = np.abs(counts - np.round(counts)) < 1e-9 * counts
    usual = whole.mean(axis=1) >= share
    return 1 / (12**0.5 * counts[usual.argmax()]) if usual.any() else np.zeros(len(figures))


def rounding_noise(job: Job, runs: Runs) -> np.ndarray:
    """The scatter that rounding gives each run's log time: 2.1 s means 2.05 to 2.15.

    A rate may have been given for one device, and a step time as steps a second. The form with
    the fewest digits is taken to be the one that was.
    """
    if job.rates_given:
        forms = runs.throughput, runs.throughput / runs.devices
    else:
        forms = runs.step_time, 1 / runs.step_time
    # One figure may end in a zero, or have a digit more, and one quotient be round by chance.
    return max(map(_rounding_error, forms, (0.5, 1)), key=np.sum)
