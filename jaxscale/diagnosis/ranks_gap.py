"""One recorded run's gap to ideal scaling, split among its causes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

CAUSES = ("communication", "imbalance", "stragglers", "data_loading", "contention")
# A cause gets an alarm at this share of the step, or at half of it if the small ones add up.
ALARM = 0.10
MANY_RANKS = 4


class Cause(NamedTuple):
    """Seconds of the step, their share of it, and the speedup if this cause alone were mended."""

    time: float
    share: float
    speedup: float


class Gap(NamedTuple):
    """A run, its ranks, and its causes: None for one that the records cannot tell.

    `ideal_step_time` and the causes' times add up to `step_time`. `baseline` is the smaller run
    that contention is measured against.
    """

    source: str
    devices: int
    nodes: int | None
    batch: float | None
    accumulation: float
    gradient_bytes: float
    step_time: float
    ideal_step_time: float | None
    causes: dict[str, Cause | None]
    ranks: pd.DataFrame
    baseline: "Gap | None" = None

    @property
    def load(self) -> pd.Series:
        """Each rank's samples a device in a step."""
        return self.ranks["samples"] / self.ranks["devices"]

    @property
    def uneven(self) -> bool:
        """Whether the counts of samples show an imbalance, whatever the times do."""
        return bool(self.load.mean() < (1 - ALARM) * self.load.max())

    @property
    def lags(self) -> bool:
        """Whether steadily slow ranks take enough of the step to be worth naming."""
        return bool(self.ranks["slow_cost"].sum() >= ALARM / 2 * self.step_time)

    def time(self, name: str) -> float:
        """The seconds that a cause takes, or zero if the records cannot tell."""
        cause = self.causes[name]
        return cause.time if cause else 0.0

    def worst_rank(self, values: pd.Series) -> pd.Series:
        """The row of the rank that has the largest of `values`."""
        return self.ranks.iloc[int(values.argmax())]

    def jitter_blame(self) -> float | None:
        """The share of the jitter that one rank causes, where that is nearly all of it."""
        blame = self.ranks["jitter_cost"].max() / max(self.ranks["jitter_cost"].sum(), 1e-12)
        return blame if blame > 0.7 + 0.3 / len(self.ranks) else None

    def lasting_time(self, name: str) -> float:
        """The part of a cause's time that chance does not explain.

        Noise on a host looks like jitter that no rank is to blame for, or like contention. So those
        two count only as far as they show in every spell of the run. A stored fit that lacks the
        spells' columns counts them whole.
        """
        passing = 0.0
        if name == "stragglers" and not (self.lags or self.jitter_blame()):
            passing = (self.ranks["jitter_cost"] * (1 - self.ranks["lasting_jitter"])).sum()
        if name == "contention" and self.baseline:
            ours, theirs = self.ranks, self.baseline.ranks
            quicker = (ours["compute_time"] - ours["least_compute_time"]).fillna(0).mean()
            slower = (theirs["most_compute_time"] - theirs["compute_time"]).fillna(0).mean()
            passing = quicker + slower
        return max(self.time(name) - passing, 0.0)

    def large_causes(self) -> list[str]:
        """The causes that take enough of the step to act on, largest first."""
        shares = {name: self.lasting_time(name) / self.step_time for name in CAUSES}
        shares["contention"] /= 2  # two runs also differ in ways that neither shows alone
        small = sum(share for share in shares.values() if share < ALARM)
        least = dict.fromkeys(CAUSES, ALARM / 2 if small >= 2 * ALARM else ALARM)
        # Where several ranks agree on what is normal, a smaller steady lag is already telling.
        if len(self.ranks) >= MANY_RANKS and self.lags:
            least["stragglers"] = ALARM / 2
        if self.uneven:
            least["imbalance"] = ALARM / 2
        large = [name for name in CAUSES if shares[name] >= least[name]]
        return sorted(large, key=lambda name: -shares[name])

    def slow_rank(self) -> int | None:
        """The rank that is slowest step after step, where that matters and outweighs jitter."""
        steady, jitter = self.ranks["slow_cost"].sum(), self.ranks["jitter_cost"].sum()
        if "stragglers" not in self.large_causes() or steady <= jitter:
            return None
        return int(self.worst_rank(self.ranks["slow_time"])["rank"])


class Alarm(NamedTuple):
    """A finding's code, its cause, and the run that shows it."""

    code: str
    cause: str
    gap: Gap


def split_gap(run: pd.Series, ranks: pd.DataFrame, smaller: Sequence[Gap]) -> Gap:
    """The gap of `run`. `smaller` holds runs with no more devices, the fewest first."""
    step_time = float(ranks["step_time"].mean())
    total = ranks.sum(numeric_only=True, min_count=1)

    def cause(time: float, gain: float) -> Cause:
        return Cause(time, time / step_time, step_time / max(step_time - gain, 1e-3 * step_time))

    causes: dict[str, Cause | None] = dict.fromkeys(CAUSES)
    if ranks["data_time"].notna().all():
        causes["data_loading"] = cause(total["data_cost"], total["data_gain"])
    accumulation, gradient_bytes = run[["accumulation", "gradient_bytes"]].astype(float).fillna(0)
    gap = Gap(
        source=str(run["source"]),
        devices=int(run["devices"]),
        nodes=None if math.isnan(run["nodes"]) else int(run["nodes"]),
        batch=None if math.isnan(run["batch_per_device"]) else float(run["batch_per_device"]),
        accumulation=accumulation,
        gradient_bytes=gradient_bytes,
        step_time=step_time,
        ideal_step_time=None,
        causes=causes,
        ranks=ranks,
    )
    if ranks["wait_time"].isna().any():
        return gap

    exchange = max(float((ranks["sync_time"] - ranks["wait_time"]).mean()), 0.0)
    causes["communication"] = cause(exchange, exchange)
    causes["stragglers"] = cause(total["slow_cost"] + total["jitter_cost"], total["straggler_gain"])
    if gap.batch is not None:
        causes["imbalance"] = cause(total["imbalance_cost"], total["imbalance_gain"])
    ideal = max(step_time - sum(known.time for known in causes.values() if known), 0.0)
    for other in smaller:
        if other.ideal_step_time and other.devices < gap.devices and same_work(other, gap):
            stretch = max(ideal - other.ideal_step_time, 0.0)
            causes["contention"] = cause(stretch, stretch)
            return gap._replace(ideal_step_time=ideal - stretch, baseline=other)
    return gap._replace(ideal_step_time=ideal)


def same_work(one: Gap, other: Gap) -> bool:
    """Whether a device has the same to compute in a step of either run."""
    if one.batch is None or other.batch is None:
        return False
    same_step = (one.accumulation, one.gradient_bytes) == (other.accumulation, other.gradient_bytes)
    return same_step and math.isclose(one.batch, other.batch, rel_tol=0.02)
