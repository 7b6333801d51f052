"""How often devices fail: the published fleets' rates, the user's own, and what they cost."""

from typing import NamedTuple

import jax
import numpy as np

from jaxscale.core import units
from jaxscale.core.compilation import compiled
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import Estimate, summarise
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.fitting.scaling.priors import normal_draws
from jaxscale.laws.failures import Failures, checkpoint_interval, goodput
from jaxscale.planning.offers import Amount, optional

# One device's hours between failures: 51,000 in the Llama 3 report (419 unplanned stops in 54 days
# on 16,384 GPUs), and 30,000 and 82,000 on Meta's two research clusters, with 11,000 in the worst
# month (Kokolis et al. 2025). That study restarts in 5 to 20 minutes. The pause to save is a guess
# between an asynchronous checkpoint and a blocking one.
TYPICAL = Failures(mtbf=35_000 * 3600.0, checkpoint_time=30.0, restart_time=600.0)
_SPREADS = Failures(mtbf=0.7, checkpoint_time=1.0, restart_time=0.5)  # of the logs
_FLAGS = Failures("--mtbf", "--checkpoint-time", "--restart-time")
_LEAST_USUAL_MTBF = 30 * 86400
_COUNTS = 16  # device counts in one compiled call


class FailureCost(NamedTuple):
    """What failures and checkpoints take from one run. Times are in seconds.

    Attributes:
        counted: whether the figures beside it include them.
        mtbf: of one device; with the next two, the user's or the typical.
        job_mtbf: between the stops of the whole job.
        goodput: with a checkpoint every `checkpoint_interval`.
    """

    counted: bool
    mtbf: float
    checkpoint_time: float
    restart_time: float
    job_mtbf: float
    checkpoint_interval: float
    goodput: Estimate


@compiled
def _goodputs(draws: Failures, devices: jax.Array) -> tuple[jax.Array, jax.Array]:
    # One interval has to be chosen before the true rates are known.
    typical = Failures(*(jax.numpy.exp(jax.numpy.log(field).mean()) for field in draws))
    interval = checkpoint_interval(typical, devices)
    return goodput(draws, devices[:, None], interval[:, None]), interval


def goodput_draws(draws: Failures, devices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each device count, the goodput under each draw, and the checkpoint interval."""
    counts, which = np.unique(np.asarray(devices, float), return_inverse=True)
    blocks = np.pad(counts, (0, -len(counts) % _COUNTS), mode="edge").reshape(-1, _COUNTS)
    shares, intervals = zip(*(_goodputs(draws, block) for block in blocks), strict=True)
    return np.concatenate(shares)[which], np.concatenate(intervals)[which]


class Reliability(NamedTuple):
    """What the user says of failures. A field of `given` is None where they say nothing.

    Attributes:
        goodput: holds where failures are not `counted`.
    """

    given: Failures
    counted: bool
    goodput: float

    @property
    def typical(self) -> Failures:
        """The user's figures, and the fleets' for the rest."""
        return Failures(*(own or usual for own, usual in zip(self.given, TYPICAL, strict=True)))

    @property
    def draws(self) -> Failures:
        """A figure that the user gave is taken as exact."""
        normal = np.random.default_rng(1).permuted(normal_draws(len(TYPICAL), DRAWS), axis=1)
        spreads = np.where([own is None for own in self.given], _SPREADS, 0)
        return Failures(*(np.array(self.typical)[:, None] * np.exp(spreads[:, None] * normal)))

    @property
    def assumptions(self) -> list[str]:
        """The typical figures that the result uses."""
        notes = Failures(
            f"a device fails about every {TYPICAL.mtbf / 3600:,.0f} hours, as in published fleets",
            f"a checkpoint pauses training for about {TYPICAL.checkpoint_time:.0f} s",
            f"a restart takes about {units.format_duration(TYPICAL.restart_time)}",
        )
        each = zip(notes, _FLAGS, self.given, strict=True)
        return [f"{note} ({flag})" for note, flag, own in each if self.counted and own is None]

    @property
    def warnings(self) -> list[str]:
        """A rate that looks like the whole job's, or that goes unused."""
        if not self.counted and any(self.given):
            return ["--goodput overrides --mtbf, --checkpoint-time and --restart-time."]
        if self.typical.mtbf < _LEAST_USUAL_MTBF:
            return [
                f"--mtbf is for one device, and {units.format_duration(self.typical.mtbf)} is far "
                "below any published fleet. If that is the job's, multiply it by the devices."
            ]
        return []

    def cost(self, devices: float) -> FailureCost:
        """What failures take from a job on `devices`."""
        (shares,), (interval,) = goodput_draws(self.draws, np.array([devices]))
        between = self.typical.mtbf / devices
        kept = summarise(shares, "assumed")
        return FailureCost(self.counted, *self.typical, between, float(interval), kept)


def parse_reliability(
    goodput: Amount, mtbf: Amount, checkpoint_time: Amount, restart_time: Amount, by_default: bool
) -> Reliability:
    """Failures count if any of their flags is given, or `by_default`, unless `goodput` is given."""
    typed = zip((mtbf, checkpoint_time, restart_time), _FLAGS, strict=True)
    given = Failures(*(optional(units.parse_duration, value, flag) for value, flag in typed))
    for seconds, flag in zip(given, _FLAGS, strict=True):
        if seconds is not None and not 1e-6 <= seconds <= 1e18:
            raise InputError(f"{flag}: {seconds:g} s is out of range. Write 20s, 10min or 50000h.")
    if goodput is None:
        return Reliability(given, by_default or any(given), 1.0)
    share = units.parse_share(goodput, "--goodput")
    if share < 1e-3:
        raise InputError(
            f"--goodput: {goodput} leaves no time to train. Write a share such as 0.9."
        )
    return Reliability(given, False, share)
