"""One run's gap to ideal scaling, split among its causes."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.columns import TIMERS
from jaxscale.core.tables import NOISY_SECONDS
from jaxscale.fitting.scaling.job import USUAL_NODE

CAUSES = ("communication", "imbalance", "stragglers", "data_loading", "contention")
# A cause gets an alarm at this share of the step, or at half of it if the small ones add up.
ALARM = 0.10
MANY_RANKS = 4
RUN_COLUMNS = [
    *("devices", "nodes", "batch_per_device", "accumulation", "gradient_bytes", "step_time"),
    *("steady_steps", *TIMERS),
]
RANK_COLUMNS = [
    *("rank", "devices", "samples", "step_time", "data_time", "compute_time", "sync_time"),
    *("wait_time", "slow_time", "data_cost", "imbalance_cost", "slow_cost", "jitter_cost"),
    *("data_gain", "imbalance_gain", "straggler_gain"),
    *("lasting_jitter", "least_compute_time", "most_compute_time"),
]


class Cause(NamedTuple):
    """Seconds of the step, their share of it, and the speedup if this cause alone were mended."""

    time: float
    share: float
    speedup: float


class Gap(NamedTuple):
    """A run, its ranks, and its causes: None for one that the records cannot tell.

    `ideal_step_time` and the causes' times add up to `step_time`. `baseline` is the smaller run
    that contention is measured against. `run` has its `RUN_COLUMNS`. A log's timers make one rank
    with no number.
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
    run: pd.Series
    timed_by: Literal["recorder", "trace", "log"]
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
        """Whether steadily slow ranks cost more than jitter, and enough to be worth naming."""
        least = max(ALARM / 2 * self.step_time, self.ranks["jitter_cost"].sum())
        return bool(self.ranks["slow_cost"].sum() >= least)

    @property
    def is_whole_capture(self) -> bool:
        """Whether it is of a trace with no steps, in which waiting may be anything."""
        return self.run["steady_steps"] == 0 and not math.isnan(self.run["communication_time"])

    @property
    def is_split(self) -> bool:
        """Whether the wait for a slow rank can be told from communication."""
        return bool(self.ranks["wait_time"].notna().all())

    @property
    def lasting_jitter(self) -> float:
        """The seconds that jitter takes in the calmest spell. A stored fit may lack the spells."""
        return float((self.ranks["jitter_cost"] * self.ranks["lasting_jitter"].fillna(1)).sum())

    @property
    def is_jittery(self) -> bool:
        """Whether jitter that no rank is to blame for is large, and more than one host's noise."""
        is_long = self.run["steady_steps"] * self.step_time >= NOISY_SECONDS
        is_large = self.lasting_jitter >= ALARM * self.step_time and not self.jitter_blame()
        return is_large and (is_long or len(self.ranks) > USUAL_NODE)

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

        A straggler is a rank that trails throughout the run, steadily or now and then. Noise on a
        host also looks like contention, which therefore counts only as far as it shows in every
        spell of the run.
        """
        if name == "stragglers":
            now_and_then = self.lasting_jitter if self.jitter_blame() else 0.0
            return float(self.ranks["slow_cost"].sum()) + now_and_then
        passing = 0.0
        if name == "contention" and self.baseline:
            ours, theirs = self.ranks, self.baseline.ranks
            quicker = (ours["compute_time"] - ours["least_compute_time"]).fillna(0).mean()
            slower = (theirs["most_compute_time"] - theirs["compute_time"]).fillna(0).mean()
            passing = quicker + slower
        return max(self.time(name) - passing, 0.0)

    def large_causes(self) -> list[str]:
        """The causes that take enough of the step to act on, largest first."""
        shares = {name: self.lasting_time(name) / self.step_time for name in self.causes}
        shares["contention"] /= 2  # two runs also differ in ways that neither shows alone
        small = sum(share for share in shares.values() if share < ALARM)
        least = dict.fromkeys(shares, ALARM / 2 if small >= 2 * ALARM else ALARM)
        # Where several ranks agree on what is normal, a smaller steady lag is already telling.
        if len(self.ranks) >= MANY_RANKS and self.lags:
            least["stragglers"] = ALARM / 2
        if self.uneven:
            least["imbalance"] = ALARM / 2
        large = [name for name in shares if shares[name] >= least[name]]
        return sorted(large, key=lambda name: -shares[name])

    def slow_rank(self) -> int | None:
        """The rank that is slowest step after step, where that is most of what stragglers cost."""
        is_steady = self.ranks["slow_cost"].sum() > self.lasting_time("stragglers") / 2
        if self.timed_by == "log" or not is_steady or "stragglers" not in self.large_causes():
            return None
        return int(self.worst_rank(self.ranks["slow_time"])["rank"])


class Alarm(NamedTuple):
    """A finding's code, its cause, and the run that shows it."""

    code: str
    cause: str
    gap: Gap


def as_floats(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """`source`, `host`, and all of `columns` as floats, NaN where unknown."""
    return table.reindex(columns=["source", "host", *columns]).astype(dict.fromkeys(columns, float))


def _as_one_rank(run: pd.Series) -> pd.DataFrame:
    """A log's timers, as the ranks table would have them."""
    data, sync, wait = run[["data_time", "sync_time", "straggler_time"]]
    if run["devices"] == 1:
        sync = wait = 0.0
    # Ranks also wait for one whose loader is slow, and that is counted already.
    late = np.maximum(wait - np.nan_to_num(data), 0)
    rank = {"step_time": run["step_time"], "data_time": data, "sync_time": sync, "wait_time": wait}
    rank |= {"data_cost": data, "data_gain": data, "jitter_cost": 0}
    rank |= {"slow_cost": late, "straggler_gain": late}
    return as_floats(pd.DataFrame([rank]), RANK_COLUMNS)


def split_gap(run: pd.Series, ranks: pd.DataFrame | None, smaller: Sequence[Gap] = ()) -> Gap:
    """The gap of `run`, by its ranks or else by its own timers.

    `smaller` holds runs with no more devices, the fewest first.
    """
    is_traced, is_logged = not math.isnan(run["communication_time"]), ranks is None
    ranks = _as_one_rank(run) if ranks is None else ranks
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
        run=run,
        timed_by="log" if is_logged else "trace" if is_traced else "recorder",
    )
    sync = ranks["sync_time"]
    if sync.isna().any() or (gap.timed_by == "recorder" and not gap.is_split):
        return gap

    # Of some ranks, the one that synchronises least has waited least.
    exchange = max(float((sync - ranks["wait_time"]).mean() if gap.is_split else sync.min()), 0.0)
    causes["communication"] = cause(exchange, exchange)
    if gap.is_split:
        late = total["slow_cost"] + total["jitter_cost"]
        causes["stragglers"] = cause(late, total["straggler_gain"])
    if gap.is_split and gap.batch is not None and not math.isnan(total["imbalance_cost"]):
        causes["imbalance"] = cause(total["imbalance_cost"], total["imbalance_gain"])
    ideal = max(step_time - sum(known.time for known in causes.values() if known), 0.0)
    if not math.isnan(run["idle_time"]):
        # One rank's idle time is another's wait, which is counted already.
        idle = run["idle_time"] - np.nan_to_num(run["data_time"])
        idle = max(float(np.fmin(idle, ideal - run["compute_time"])), 0.0)
        causes["idle"], ideal = cause(idle, idle), ideal - idle
    for other in smaller if gap.timed_by == "recorder" else ():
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
