"""verl's console: reinforcement learning, and its trainers for supervised fine-tuning."""

import re

from jaxscale.readers.logs.formats import lightning
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run, Series
from jaxscale.readers.logs.reinforcement import reinforcement_run
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.totals import Tags
from jaxscale.readers.measures import SECONDS

_FIGURE = re.compile(
    r" - ((?:timing(?:_s)?|perf)/\w{1,40}|train/time\(s\)|response_length/mean)"
    rf":(?:np\.\w{{1,9}}\()?({NUMBER})",
    re.ASCII,
)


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
