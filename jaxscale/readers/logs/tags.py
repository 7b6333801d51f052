"""A run from named series, such as TensorBoard's scalars or the columns of `metrics.csv`."""

import re
from collections.abc import Sequence

import numpy as np

from jaxscale.core.columns import DEGREES, SHAPE_COLUMNS, canonical
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Doubt
from jaxscale.core.units import byte_scale, listing
from jaxscale.readers import measures
from jaxscale.readers.checks import LEAST_TOKEN_BATCH
from jaxscale.readers.logs import totals
from jaxscale.readers.logs.clock import by_mean_rate, steady_time
from jaxscale.readers.logs.log import RATE_TOLERANCE, Fact, Facts, Pace, Run, Series
from jaxscale.readers.logs.reinforcement import PACES, reinforcement_run
from jaxscale.readers.logs.totals import WALL_CLOCK, Tags
from jaxscale.readers.measures import Measure
from jaxscale.readers.request import choose_one, flag
from jaxscale.readers.tabular.headers import role_of
from jaxscale.readers.tabular.roles import METRIC_ROLES, chosen_measure
from jaxscale.readers.tabular.sheet import squeezed

# Tags whose writers mean something that the words do not say.
_KNOWN = {
    "throughput(tps)": measures.TOKENS_PER_DEVICE,  # torchtitan
    "throughput(wps)": measures.TOKENS_PER_DEVICE,
    "tps": measures.TOKENS_PER_DEVICE,
    "wps": measures.TOKENS_PER_DEVICE,
    "time_metrics/end_to_end(s)": measures.SECONDS,
}
_FACT_ROLES = ("devices", "nodes", "global_batch", "sequence_length")
LOGGED_TIMERS = ("data_time", "sync_time", "compute_time")
OF_ONE_BATCH = (
    "its time is that of one batch, and it does not say how many make an optimiser step. If "
    "gradients were accumulated, give the run's text log."
)
_MEAN_RATE = "train_speed(iter/s)"  # ms-swift's
_NOT_OF_STEPS = ("runs/s", "epochs/s", measures.FLOPS, measures.BYTES)
# These count only if they never change: `layers` may as well be a norm that is logged.
_SETTINGS = (
    *DEGREES,
    *SHAPE_COLUMNS,
    "expert_parallel",
    "batch_per_device",
    "accumulation",
    "lora_rank",
)
_HALF = 1.8  # a rate this far below a total's is of a part of the job


def _by_context(tag: str, tags: Tags) -> Measure | None:
    """What a bare name means beside Megatron-LM's other tags, or MMEngine's."""
    if tag == "throughput" and any("iteration-time" in other for other in tags):
        return METRIC_ROLES["tflops_per_device"]
    is_timer = tag == "time" and tags.keys() >= {tag, "data_time"}
    return measures.SECONDS if is_timer and totals.are_durations(tags[tag]) else None


def _measure(tag: str, tags: Tags) -> Measure | None:
    if tag in _KNOWN and (len(tag) > 3 or any("loss_metrics/" in other for other in tags)):
        return _KNOWN[tag]
    if " vs " in tag or _by_context(tag, tags):  # Megatron-LM repeats each tag against samples
        return None
    measure = measures.measure_of(tag) if role_of(tag) == "metric" else None
    return measure if measure and measure.unit not in _NOT_OF_STEPS else None


def _rank(tag: str, measure: Measure) -> tuple[bool, ...]:
    """Lower is better: a stated unit, the whole job, samples, and the latest and not a mean."""
    mean = re.search(r"\b(?:avg|average|mean|running|overall)\b", measures.phrase(tag))
    is_known = measure.unit in ("samples/s", "tokens/s", "items/s")
    plain = not is_known and measure.column == "throughput"
    counts = measure.unit != "samples/s", measure.unit == "items/s"
    return plain, measure.inverse, bool(measure.per), *counts, bool(mean)


def _best(name: str, found: dict[str, Measure], tags: Tags) -> str | None:
    if not found:
        return None
    top = min(_rank(tag, measure) for tag, measure in found.items())
    tied = [tag for tag, measure in found.items() if _rank(tag, measure) == top]
    figures = [found[tag].apply(np.median(tags[tag].values)) for tag in tied]
    if max(figures) > 1.02 * min(figures):
        raise choose_one(f"{name}: several series could be the run's pace.", tied)
    return tied[0]


def _chosen(name: str, tags: Tags, choice: str, clocked: dict[str, Pace]) -> Pace:
    role, _, wanted = choice.partition("=")
    if role not in METRIC_ROLES or choice in tags:
        role, wanted = "", choice
    spelt = {squeezed(tag): tag for tag in reversed(list(tags))}
    if (tag := wanted if wanted in tags else spelt.get(squeezed(wanted.split(" - ")[-1]))) is None:
        raise InputError(
            f"{name}: --column names {wanted!r}, which it does not hold. "
            f"It holds: {listing(tags, 30)}."
        )
    if tag in clocked:
        return clocked[tag]
    known = None if role else _KNOWN.get(tag) or _by_context(tag, tags)
    return Pace(tag, tags[tag], known or chosen_measure(name, tag, role))


def _peak_memory(tags: Tags) -> Facts:
    """From a series such as `memory/max_reserved(GiB)`. Reserved memory goes first."""
    found = {}
    for tag, series in tags.items():
        unit = re.search(r"(?i)(?<![a-z])([mg]i?b|bytes)\W?$", tag)
        is_peak = re.search("(?i)mem", tag) and re.search("(?i)peak|max|reserved", tag)
        if unit and is_peak and series.size and not re.search("(?i)cpu|host|rss", tag):
            word = re.findall("(?i)reserved|allocated|active|$", tag)[0]
            scale = byte_scale(unit[1].removesuffix("b").removesuffix("B") + "B") or 1
            peak = series.where(np.array([series.values.argmax()])).last() * scale
            found[canonical("memory_kind", word) or ""] = peak
    kind = max(found, default="")
    memory = found.get(kind, Fact())
    return {"memory": memory, "memory_kind": memory.means(kind or None)}


def at_last_batch(tags: Tags) -> Tags:
    """Only the figures at the final batch size, where it ramps up."""
    named = (tags[tag] for tag in tags if role_of(tag.rpartition("/")[2]) == "global_batch")
    batch = next(named, Series.of([]))
    final = batch.where(batch.values == batch.last().value)
    if not 1 < final.size < batch.size or (np.diff(batch.values) < 0).any():
        return tags

    def since(series: Series) -> Series:
        early = (series.steps < final.steps[0]) | (series.lines < final.lines[0])
        return series if early.all() else series.where(~early)

    return {tag: since(series) for tag, series in tags.items()}


def stated_facts(tags: Tags, roles: Sequence[str] = _FACT_ROLES) -> Facts:
    """The typical value of each tag that names one of `roles`, or a setting."""
    facts: Facts = {}
    for tag, series in tags.items():
        last = tag.rpartition("/")[2]
        role = role_of(last) or ""
        if role == "mfu" and (mfu := series.where(series.values > 0).median()):
            facts[role] = mfu * (0.01 if "%" in tag or mfu.value > 1 else 1)
        elif role in roles or (role in _SETTINGS and len(set(series.values)) == 1):
            facts[role] = series.median()
        elif role == "batch" and any("iteration-time" in other for other in tags):
            facts["global_batch"] = series.median()
    return facts


def _megatron_timers(tags: Tags) -> dict[str, Series]:
    """Its seconds a step on the slowest rank, which it writes beside `iteration-time`."""
    timers, logged = {}, tags["iteration-time"].steps
    for name, tag in (("data_time", "batch-generator-time"), ("sync_time", "all-grads-sync-time")):
        if series := tags.get(tag):
            gather = tags.get("params-all-gather-time") if name == "sync_time" else None
            total = series.values + np.nan_to_num(totals.beside(gather, series))
            # Some versions restart a timer at each write, yet divide by all steps since a log line.
            first = np.unique(np.searchsorted(series.steps, logged, side="right"))
            timers[name] = series._replace(values=total).where(first[first < series.size])
    return timers


def stated_timers(tags: Tags) -> dict[str, Series]:
    """The seconds of each step that went to a part of it, as `Run.timers` has them."""
    timers = _megatron_timers(tags) if "iteration-time" in tags else {}
    for tag, series in tags.items():
        last = tag.rpartition("/")[2]
        if (role := role_of(last)) in LOGGED_TIMERS and not re.match(
            "eval|val|test", squeezed(tag)
        ):
            timers[str(role)] = series.scaled(measures.time_scale(last) or 1)
    # torchtitan's seconds are of one micro-batch, and its share is of the whole step.
    share, step = tags.get("time_metrics/data_loading(%)"), tags.get("time_metrics/end_to_end(s)")
    if share and step:
        timers["data_time"] = share._replace(values=share.values * totals.beside(step, share) / 100)
    elif waits := tags.get("time_metrics/data_loading(s)"):
        timers["data_time"] = waits.scaled(
            (stated_facts(tags).get("accumulation") or Fact(1)).value
        )
    elif waits := tags.get("throughput/device/data loading (s)"):  # OLMo-core
        timers["data_time"] = waits
    timers = {name: series.where(series.values >= 0) for name, series in timers.items()}
    return {name: series for name, series in timers.items() if series.size}


def _devices_by_rates(rates: dict[str, Measure], tags: Tags) -> Fact:
    """The whole job's rate over one device's, where both are logged."""
    medians = {(m.unit, m.per): tags[tag].median() for tag, m in rates.items() if m.scale == 1}
    for (unit, per), each in medians.items():
        count = medians.get((unit, ""), Fact()) / each
        if per == "device" and count and abs(count.value - round(count.value)) < 0.01:
            return count.map(round).by("the job's rate over one device's")
    return Fact()


def _typical(pace: Pace) -> float:
    return float(pace.measure.apply(pace.series.median().value))


def _add_batch(facts: Facts, pace: Pace, gains: dict[str, Fact]) -> None:
    """What a step holds, by the running totals. A batch that counts tokens is taken as that."""
    batch, tokens = facts.get("global_batch", Fact()), gains.get("tokens/s", Fact())
    if pace.measure.unit == "tokens/s" and not pace.measure.per:
        tokens = tokens or facts.get("step_time", Fact()) * _typical(pace)
    counts_tokens = "tokens/s" in (pace.measure.unit, *gains) and batch.value >= LEAST_TOKEN_BATCH
    if counts_tokens or abs(batch.value / tokens.value - 1) < 0.05:
        facts["tokens_per_step"] = facts.pop("global_batch").by("a batch that counts tokens")
    elif not batch and "samples/s" in gains:
        facts["global_batch"] = gains["samples/s"]
    elif not batch and "tokens/s" in gains:
        facts["tokens_per_step"] = gains["tokens/s"]


def _checking(pace: Pace, other: Pace) -> Pace:
    """A pace by the clock, ready to check the stated one."""
    # One figure for a whole run includes start-up, and steps that a resumed run never took.
    is_summary = pace.series.size == 1
    alike = pace.measure.unit == other.measure.unit is not None and not pace.measure.per
    is_share = alike and _typical(other) > _HALF * _typical(pace)
    if is_summary or is_share:
        return other._replace(overrules=RATE_TOLERANCE)
    return other._replace(is_counted=True)


def run_from_tags(
    name: str, tags: Tags, columns: Sequence[str] = (), counter: str = "global_step"
) -> Run | None:
    """The run that `tags` describe, or None if nothing in them gives a pace.

    `counter` names what their steps are numbered by.
    """
    tags, may_count_calls = totals.by_optimiser_step(at_last_batch(tags), counter)
    if set(columns) <= PACES and (run := reinforcement_run(tags, {})).is_timed:
        return run
    sums = totals.running_totals(tags)
    clocked = {}
    if clock := tags.get(WALL_CLOCK):
        clocked = {
            t: totals.total_pace(t, tags[t], unit, clock) for t, unit in sums.items() if unit
        }
        clocked[WALL_CLOCK] = totals.step_pace(clock)
    timed = {tag: series.positive() for tag, series in tags.items()}
    found = {t: m for t in tags if timed[t].size and t not in sums and (m := _measure(t, tags))}
    steps = {tag: measure for tag, measure in found.items() if measure.column == "step_time"}
    rates = {tag: measure for tag, measure in found.items() if tag not in steps}
    by_totals = [pace for tag, pace in clocked.items() if tag != WALL_CLOCK and pace.series.size]
    if columns:
        pace = _chosen(name, tags, columns[0], clocked)
    elif by_totals and not any(measure.unit for measure in rates.values()) and not steps:
        pace = by_totals[0]
    elif best := _best(name, rates, timed) or _best(name, steps, timed):
        pace = Pace(best, tags[best], found[best])
    elif measure := _by_context("time", tags):
        pace = Pace("time", tags["time"], measure)
    else:
        return None
    if pace.name.endswith(_MEAN_RATE) and (own := by_mean_rate(pace.name, pace.series)).series.size:
        pace = own
    facts = stated_facts(tags) | _peak_memory(tags) | {"series": Fact(pace.name)}
    facts["devices"] = facts.get("devices") or _devices_by_rates(rates, timed)
    step_times = [Pace(tag, timed[tag], measure) for tag, measure in steps.items()]
    seconds = [step for step in step_times if not step.measure.inverse]
    if pace.measure.column == "throughput" and len(seconds) == 1:
        facts["step_time"] = steady_time(seconds[0].series) * seconds[0].measure.scale
    if pace.measure == measures.SAMPLES and pace.series.size == 1 and len(step_times) == 1:
        facts["samples_per_step"] = Fact(_typical(pace) * _typical(step_times[0]))
    gains = {unit: totals.gain_per_step(tags[tag]) for tag, unit in sums.items() if unit}
    _add_batch(facts, pace, {} if may_count_calls else gains)
    run = Run(pace.series, pace.measure, facts, int(pace.series.size > 1), pace_name=pace.name)
    run.timers = stated_timers(tags)
    if pace.name == "time" and _by_context("time", tags):
        run.warnings.append(OF_ONE_BATCH)
    checks = by_totals if may_count_calls else clocked.values()
    if not any(pace is other for other in clocked.values()):
        run.others = [_checking(pace, other) for other in checks if other.series.size]
    elif may_count_calls and pace.measure == measures.SECONDS:
        run.warnings.append(
            f"its steps are numbered by {counter}, which may count calls to wandb.log. If a call "
            "covers several steps, export train/global_step too."
        )
    return run


def unit_doubts(name: str, runs: Sequence[Run]) -> list[Doubt]:
    """For a series with a bare name such as `throughput`, which frameworks give many meanings."""
    roles = "samples_per_second, tokens_per_second, throughput_per_device, tflops_per_device"
    doubts = []
    for tag in dict.fromkeys(run.pace_name for run in runs if run.measure == measures.RATE):
        remedy = f"add {flag('--column', f'ROLE={tag}')}, where ROLE is one of {roles}"
        doubts.append(Doubt("no_unit", name, tag, remedy, ("unit",)))
    return doubts


def no_timing(name: str, tags: Tags) -> InputError:
    """The error for a history that holds no rate."""
    others = [tag for tag in tags if tag != WALL_CLOCK]
    clock = f" Or time its steps by when they were logged: --column {WALL_CLOCK}"
    return InputError(
        f"{name}: holds no timing data, only {listing(others, 6) or 'steps'}. Log a throughput or "
        "a step time (in Lightning, add ThroughputMonitor), or name one with --column."
        + (clock if WALL_CLOCK in tags else "")
    )
