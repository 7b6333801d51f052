"""verl's console: reinforcement learning, and its trainers for supervised fine-tuning."""

import re

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.formats import lightning
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Facts, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.totals import Tags, beside
from jaxscale.readers.measures import SECONDS, Measure

_FIGURE = re.compile(
    r" - ((?:timing(?:_s)?|perf)/\w{1,40}|train/time\(s\)|response_length/mean)"
    rf":(?:np\.\w{{1,9}}\()?({NUMBER})",
    re.ASCII,
)
# The timers that lie inside no other but `step`.
_PHASES = (
    "gen", "reward", "old_log_prob", "ref", "values", "adv", "update_critic", "update_actor",
    "update_weights",
)  # fmt: skip
PACES = {"timing_s/step", "perf/time_per_step", "perf/throughput"}
_GROWTH = 1.1  # of the responses' length, past which steps are not alike


def with_generation(run: Run, prompts: Fact) -> Run:
    """A run of step times, in a unit of its own so that nothing takes it for plain training."""
    unit, each = ("prompts/s", prompts.value) if prompts.value > 0 else ("rounds/s", 1)
    run.measure = Measure("throughput", unit, 1 / each, inverse=True)
    run.facts["step_time"] = steady_time(run.pace, run.warm_up)
    run.warnings.append(
        f"its steps include generation, so its rate is in {unit}. Set it against runs of the same "
        "job only: a model's FLOPs and a link's rating do not explain it."
    )
    return run


def reinforcement_run(tags: Tags, facts: Facts, prompts: Fact | None = None) -> Run:
    """The run that verl's timers describe, less validation and checkpoints. It may have no pace."""
    prefix = "timing_s/" if "timing_s/update_actor" in tags else "timing/"
    # While the critic warms up, steps do not update the actor.
    if not (updates := tags.get(f"{prefix}update_actor")):
        return Run(Series.of([]), SECONDS)

    def logged(tag: str) -> np.ndarray:
        return beside(tags.get(tag), updates)

    phases = np.nansum([logged(prefix + name) for name in _PHASES], axis=0)
    whole = np.fmax(logged(f"{prefix}step"), logged("perf/time_per_step"))
    if f"{prefix}step" not in tags and "perf/time_per_step" not in tags:
        whole = phases if f"{prefix}gen" in tags else whole
    count = logged("perf/total_num_tokens") / logged("perf/throughput") / whole
    if devices := updates._replace(values=count).positive().median():
        facts = facts | {"devices": devices.map(round).by("its tokens over one device's")}
    for name in ("testing", "save_checkpoint"):  # `step` holds these in some versions only
        rest = whole - logged(prefix + name)
        whole = np.where(rest > 0.99 * phases, rest, whole)
    pace = updates._replace(values=whole).positive()
    run = Run(pace, SECONDS, facts | {"framework": Fact("verl")}, counter=pace)
    lengths = beside(tags.get("response_length/mean"), pace)
    early, late = map(np.median, np.array_split(lengths, 2)) if pace.size > 5 else (1, 1)
    if max(early, late) > _GROWTH * min(early, late):
        run.warnings.append(
            f"its responses go from {early:,.0f} to {late:,.0f} tokens, which changes the pace."
        )
    return with_generation(run, prompts or Fact())


def _tags(log: Log) -> Tags:
    rows: dict[str, list[tuple[float, float, int]]] = {}
    for line in log.matches(r"step:(?<!\wstep:)(?<!/step:)(\d{1,12}+)( - [^\n]*+\n?)"):
        # A line that was cut off would lack some of its timers.
        for tag, value in _FIGURE.findall(line[2]) if line[2].endswith("\n") else ():
            rows.setdefault(tag, []).append((float(value), float(line[1]), line.start()))
    return {tag: log.series_at(found) for tag, found in rows.items()}


def _supervised(log: Log, times: Series | None) -> Run:
    """By the step's own timer, in the versions that have one, or else by the bar."""
    run = Run(times, SECONDS, counter=times) if times else lightning.read(log)
    settings = Settings(log, run.pace)
    replicas = settings.figure(rf"Normalize batch size by dp ({WHOLE})")
    degree = settings.figure(rf"Using sequence parallel size: ({WHOLE})")
    run.warnings = []  # this bar counts optimiser steps
    run.facts = {
        "devices": replicas * (degree or 1),
        "context_parallel": degree,
        # The settings are printed after the batch is divided.
        "global_batch": settings.figure(rf"'train_batch_size': ({WHOLE})") * replicas
        or settings.number("data.train_batch_size"),
        "batch_per_device": settings.number("micro_batch_size_per_gpu"),
        "framework": Fact("verl-sft"),
    }
    return run


def _read(log: Log) -> Run:
    tags = _tags(log)
    if not next(log.matches(r"step:\d{1,12}+ - "), None):
        return Run(Series.of([]), SECONDS)
    if not log.holds(" - timing"):
        return _supervised(log, tags.get("train/time(s)"))
    settings = Settings(log, next(iter(tags.values()), Series.of([])))

    def of_trainer(name: str) -> Fact:
        """The reward model and the rollout have settings of the same names."""
        printed = rf"'trainer': \{{(?s:.){{0,8000}}?'{name}': ({WHOLE})"
        return settings.figure(printed, rf"trainer\.{name}=({WHOLE})")

    nodes = of_trainer("nnodes")
    each = settings.number("n_gpus_per_node") * (settings.number("nnodes") or 1)
    facts = {
        "devices": of_trainer("n_gpus_per_node") * nodes,
        "nodes": nodes,
        "likely_devices": each.by("n_gpus_per_node"),
    }
    return reinforcement_run(tags, facts, settings.number("train_batch_size"))


FORMAT = Format("verl", (" - timing/", " - timing_s/", " - train/loss:"), _read)
