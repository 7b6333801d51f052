"""Which condition of ideal scaling fails, from each rank's times or from a log's timers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxscale.core.evidence import Finding
from jaxscale.core.results import Result
from jaxscale.diagnosis import ranks_words as words
from jaxscale.diagnosis.ranks_gap import (
    RANK_COLUMNS,
    RUN_COLUMNS,
    Alarm,
    Gap,
    as_floats,
    same_work,
    split_gap,
)
from jaxscale.fitting.scaling.job import USUAL_NODE

_CODES = {"imbalance": "load_imbalance", "stragglers": "straggler", "idle": "device_idle"}


@dataclass(frozen=True)
class RankDiagnosis(Result):
    """Each timed run's gap to ideal scaling, the main run first, and the causes that stand out.

    The main run has the most devices, and among those the largest batch.
    """

    gaps: tuple[Gap, ...] = ()
    alarms: tuple[Alarm, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        """Empty where the records show nothing wrong but are too coarse to call the job healthy."""
        if self.alarms or not self.gaps:
            return [words.finding(alarm, self.gaps[0]) for alarm in self.alarms]
        main = self.gaps[0]
        is_coarse = main.ideal_step_time is None or main.timed_by == "log" or main.is_whole_capture
        return [] if is_coarse or main.devices == 1 else [words.healthy(main)]

    def _document(self) -> dict[str, Any]:
        return {"runs": [_describe(gap) for gap in self.gaps]}


def gaps_of(runs: pd.DataFrame, ranks: pd.DataFrame) -> list[Gap]:
    """The gap of each of `runs`, the fewest devices first."""
    runs, ranks = as_floats(runs, RUN_COLUMNS), as_floats(ranks, RANK_COLUMNS)
    by_source = dict(iter(ranks.groupby("source")))
    gaps: list[Gap] = []
    for _, run in runs.sort_values("devices", kind="stable").iterrows():
        gaps.append(split_gap(run, by_source.get(run["source"]), smaller=gaps))
    return gaps


def diagnose_ranks(runs: pd.DataFrame, ranks: pd.DataFrame) -> RankDiagnosis:
    """Split each run's gap to ideal scaling among its causes.

    The runs are those with rows in `ranks`, or else the largest that has timers. One run is enough.
    A run on fewer devices at the same batch also shows whether compute itself slows down as devices
    are added.
    """
    runs = as_floats(runs, RUN_COLUMNS)
    chosen = runs[runs["source"].isin(ranks.get("source", ()))].drop_duplicates("source")
    if chosen.empty:
        timed = runs.dropna(subset="step_time").dropna(subset=["data_time", "sync_time"], how="all")
        chosen = timed.sort_values(["devices", "batch_per_device", "step_time"]).tail(1)
    gaps = gaps_of(chosen, ranks)
    gaps.sort(key=lambda gap: (gap.devices, round(gap.batch or 0), gap.step_time), reverse=True)
    return RankDiagnosis(tuple(gaps), _alarms(gaps))


def _alarms(gaps: Sequence[Gap]) -> tuple[Alarm, ...]:
    """The main run's alarms, largest first, then those that only the other runs raise."""
    found: dict[str, Alarm] = {}
    for gap in (gap for gap in gaps if not gap.is_whole_capture):
        for cause in gap.large_causes():
            by_chance = cause == "contention" or (cause == "stragglers" and gap.slow_rank() is None)
            if gap is gaps[0] or not by_chance:
                found.setdefault(cause, Alarm(_code(cause, gap, gaps), cause, gap))
        # Uneven samples are evidence even where compute was not timed.
        if gap.causes["imbalance"] is None and gap.uneven:
            found.setdefault("imbalance", Alarm("load_imbalance", "imbalance", gap))
    if gaps and gaps[0].is_jittery:
        found.setdefault("stragglers", Alarm("jitter", "stragglers", gaps[0]))
    return tuple(found.values())


def _code(cause: str, gap: Gap, gaps: Sequence[Gap]) -> str:
    if cause != "communication":
        return _CODES.get(cause, cause)
    main = gaps[0]
    if main.causes[cause] and gap.batch and main.batch and main.batch > 1.02 * gap.batch:
        return "batch_too_small"
    inside = [other.time(cause) for other in gaps if other.nodes == 1 and same_work(other, gap)]
    nodes = gap.nodes or (1 if gap.timed_by == "recorder" else gap.devices / USUAL_NODE)
    across = nodes > 1 and max(inside, default=0) <= 0.6 * gap.time(cause)
    return "inter_node_communication" if across else "intra_node_communication"


def _describe(gap: Gap) -> dict[str, Any]:
    ranks = gap.ranks.dropna(subset="rank").astype({"rank": int})
    ranks = ranks.assign(communication_time=(ranks["sync_time"] - ranks["wait_time"]).round(7))
    times = ["data_time", "compute_time", "wait_time", "communication_time", "step_time"]
    return {
        "source": gap.source,
        "timed_by": gap.timed_by,
        "devices": gap.devices,
        "nodes": gap.nodes,
        "batch_per_device": gap.batch,
        "step_time": gap.step_time,
        "ideal_step_time": gap.ideal_step_time,
        "causes": gap.causes,
        "hidden_communication": gap.run["communication_time"] - gap.run["sync_time"],
        "slow_rank": gap.slow_rank(),
        "note": words.note(gap),
        "ranks": ranks[["rank", "host", "samples", *times]],
    }
