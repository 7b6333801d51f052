"""Findings about timed runs: the evidence, what it costs, and what to try."""

import math

import pandas as pd

from jaxscale.core.evidence import Finding
from jaxscale.core.units import format_duration, format_number, plural
from jaxscale.diagnosis.ranks_gap import ALARM, Alarm, Gap

_MOST_NAMED = 4


def healthy(gap: Gap) -> Finding:
    """The finding for a run in which no cause stands out."""
    known = {name.replace("_", " "): cause for name, cause in gap.causes.items() if cause}
    shares = ", ".join(f"{name} {cause.share:.0%}" for name, cause in known.items())
    useful = 1 - sum(cause.share for cause in known.values())
    verdict = "Nothing stands out; record a larger run to see whether that holds."
    passing = [name for name, cause in known.items() if cause.share >= ALARM]
    if passing:
        verdict = (
            f"The time lost to {' and '.join(passing)} is within what noise can cause, and no rank "
            "is slow throughout. Record a minute or more to be sure."
        )
    message = f"{_where(gap)}, the step is {useful:.0%} useful compute ({shares}). {verdict}"
    return Finding("healthy", message)


def finding(alarm: Alarm, main: Gap) -> Finding:
    """The finding for one alarm. `main` is the run with the most devices."""
    gap, cause = alarm.gap, alarm.gap.causes[alarm.cause]
    if alarm.cause == "communication":
        evidence, remedy = _communication(alarm.code, gap, main)
    elif alarm.code == "jitter":
        evidence, remedy = _JITTER
    else:
        evidence, remedy = _EXPLAIN[alarm.cause](gap)
    if cause is None:
        speedup = gap.load.max() / gap.load.mean()
        cost = f"Even shares would make the job up to {speedup:.2f}x as fast"
    else:
        cost = (
            f"That costs {format_duration(cause.time)} of the {format_duration(gap.step_time)} "
            f"step ({cause.share:.0%}); mending it would make the job {cause.speedup:.2f}x as fast"
        )
        if 1 - 1 / cause.speedup < 0.6 * cause.share:
            cost += ", since another delay hides behind it"
    return Finding(alarm.code, f"{_where(gap)}, {evidence}. {cost}. {remedy}")


def note(gap: Gap) -> str | None:
    """What the records cannot tell, and how to record it."""
    if gap.timed_by != "recorder":
        return _note_on_timers(gap)
    if gap.ranks["sync_time"].isna().any():
        return (
            "Compute was not timed apart from synchronising, so communication cannot be told from "
            "a slow rank. Call recorder.computed() where the gradients are ready."
        )
    if gap.ideal_step_time is None:
        return (
            f"Synchronising takes {gap.ranks['sync_time'].mean() / gap.step_time:.0%} of the step. "
            "Give every rank's file to tell communication from waiting for a slow rank."
        )
    if gap.causes["data_loading"] is None:
        return "Loading was not timed and counts as compute. Loop over recorder.batches(loader)."
    if gap.batch is None:
        return "Samples were not counted, so a larger batch looks like a slow rank. Pass samples=."
    return None


def _note_on_timers(gap: Gap) -> str | None:
    notes = []
    if gap.causes["communication"] is None:
        notes.append("The gradient sync was not timed: a profiler trace would show it.")
    elif not gap.is_split:
        more = "Every rank's trace" if gap.timed_by == "trace" else "A trace of every rank"
        notes.append(f"Communication includes any wait for a slower rank. {more} would split it.")
    if gap.ideal_step_time is not None and math.isnan(gap.run["idle_time"]):
        loading = "" if gap.causes["data_loading"] else ", and so does data loading"
        notes.append(f"Traffic inside the forward and backward passes counts as compute{loading}.")
    hidden = gap.run["communication_time"] - gap.run["sync_time"]
    if hidden > 0.005 * gap.step_time:
        notes.append(
            f"Compute hides {hidden / gap.run['communication_time']:.0%} of the "
            f"{format_duration(gap.run['communication_time'])} that communication takes."
        )
    return " ".join(notes) or None


def _where(gap: Gap) -> str:
    batch = "" if gap.batch is None else f" at a batch of {format_number(gap.batch)} each"
    return f"On {plural(gap.devices, 'device')}{batch}"


def _name(rank: pd.Series) -> str:
    host = f" ({rank['host']})" if isinstance(rank["host"], str) else ""
    return f"rank {rank['rank']:.0f}{host}"


def _typical_rank(gap: Gap) -> str:
    return "the other rank" if len(gap.ranks) == 2 else "the median rank"


def _communication(code: str, gap: Gap, main: Gap) -> tuple[str, str]:
    if code == "batch_too_small":
        return (
            "there is too little compute for each gradient exchange",
            f"At {format_number(main.batch or 0)} samples a device it takes "
            f"{main.time('communication') / main.step_time:.0%}: use that batch, or accumulate "
            "gradients.",
        )
    remedy = (
        "Measure the link with `jaxscale bench`. If it is sound, raise the batch, accumulate "
        "gradients or send them in bf16."
    )
    what = "communication" if gap.timed_by == "trace" else "the gradient exchange"
    if not gap.is_split:
        return f"the step waits for {what}, or else for a slower rank", remedy
    where = " between nodes" if code == "inter_node_communication" else " inside a node"
    return f"{what}{where * bool(gap.nodes)} holds up even the rank that arrives last", remedy


def _imbalance(gap: Gap) -> tuple[str, str]:
    load = gap.load
    if load.max() < 1.03 * load.mean():
        evidence = "ranks have equal samples on average, but not in each step"
    else:
        evidence = (
            f"{_name(gap.worst_rank(load))} has {format_number(load.max())} samples a "
            f"device in each step, where the mean is {format_number(load.mean())}"
        )
    remedy = "Give every rank the same work in each step."
    pace = gap.ranks["compute_time"] / load
    if pace.iloc[int(load.argmax())] > 1.1 * pace.min():
        remedy += " Then record again: that rank also takes longer for each sample."
    return evidence, remedy


def _stragglers(gap: Gap) -> tuple[str, str]:
    ranks = gap.ranks
    if gap.timed_by == "log":
        return (
            "the timers differ between ranks, and the quickest waits for the slowest",
            "Find the rank with a trace of each, or with Megatron's --timing-log-option all.",
        )
    if gap.slow_rank() is not None:
        worst = gap.worst_rank(ranks["slow_time"])
        same = "for the same samples" if gap.batch else "(samples were not counted)"
        evidence = (
            f"{_name(worst)} is slow in step after step: it computes for "
            f"{format_duration(worst['slow_time'])} longer than {_typical_rank(gap)} {same}"
        )
        alike = ranks[ranks["slow_time"] > worst["slow_time"] / 2].drop(index=worst.name)
        if len(alike):
            named = ", ".join(_name(rank) for _, rank in alike.head(_MOST_NAMED).iterrows())
            more = f" and {len(alike) - _MOST_NAMED:,} more" if len(alike) > _MOST_NAMED else ""
            evidence += f", and so nearly {'do' if len(alike) > 1 else 'does'} {named}{more}"
        remedy = "Check its device's clocks and temperature and what shares it, or replace it."
        return evidence, remedy
    worst = gap.worst_rank(ranks["jitter_cost"])
    blame = gap.jitter_blame()
    evidence = f"{_name(worst)} is slow now and then, and causes {blame:.0%} of the jitter"
    return evidence, "Look for logging, garbage collection or another job on it."


def _data_loading(gap: Gap) -> tuple[str, str]:
    waits = gap.ranks["data_time"]
    if waits.max() > 2 * waits.quantile(0.5, interpolation="lower"):
        evidence = (
            f"{_name(gap.worst_rank(waits))} waits {format_duration(waits.max())} a step "
            f"for data, far longer than {_typical_rank(gap)}, and the step waits for it"
        )
    else:
        evidence = f"each step waits {format_duration(waits.mean())} for data"
    return evidence, "Add loader workers, prefetch, or move the data closer."


def _contention(gap: Gap) -> tuple[str, str]:
    fewer = plural((gap.baseline or gap).devices, "device")
    remedy = "The devices may share cores, memory bandwidth or a power limit"
    if gap.ranks["devices"].max() > 1:
        remedy += ", or one may be slow: a process for each device would tell"
    return (
        f"a typical rank computes the same batch more slowly than on {fewer}",
        remedy + ". Check each one's clocks, and give it its own cores.",
    )


def _idle(gap: Gap) -> tuple[str, str]:
    loader = "" if gap.causes["data_loading"] else "a slow loader, "
    return (
        "the device runs nothing while it waits for the host",
        f"Look for {loader}many small kernels, or calls such as `.item()` that stop the host from "
        "running ahead. The profiler adds to this time: check the step against one without it.",
    )


_JITTER = (
    "no rank is always slow, but random jitter makes each step wait for its slowest",
    "It grows with the ranks. Even out the samples' lengths, pin each rank to its own cores, or "
    "accumulate gradients.",
)
_EXPLAIN = {
    "idle": _idle,
    "imbalance": _imbalance,
    "stragglers": _stragglers,
    "data_loading": _data_loading,
    "contention": _contention,
}
