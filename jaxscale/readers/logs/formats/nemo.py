"""NeMo: the progress bar of version 1, and the progress lines of version 2."""

import re

import numpy as np

from jaxscale.readers.logs.formats import lightning, megatron
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Facts, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.measures import SECONDS

_TIMING = rf"train_step_timing(?: in s)?[=:] ?(?P<value>{NUMBER})"
_LINE = r"Training epoch \d{1,9}, iteration (?P<step>\d{1,12}+)/[^\n]{0,900}?"
_BAR = r"\| *+(?P<step>\d{1,12}+)/\d{1,12}+ \[[^\n\r\]]{0,900}?"


def _listed(log: Log) -> Series:
    """The list of every step's time, which the launcher's FLOPs callback prints at the end."""
    listed = log.words(r"train_step_timing in s: \[([\d., ]{1,100000})\]")
    times = re.findall(NUMBER, f"{listed.value}]")
    return Series.of([(float(time), np.nan, listed.line or 0) for time in times])


def _steps(log: Log) -> Series:
    found = (log.series(start + _TIMING) for start in (_LINE, _BAR, ""))
    return next((series for series in found if series.size), None) or _listed(log)


def _batch(log: Log) -> Fact:
    """From the step lines, which hold for the training data whatever else is configured."""
    stated = log.series(rf"\| global_batch_size: (?P<value>{WHOLE})").last()
    seen = log.series(
        r"global_step[=:] ?(?P<step>\d{1,12}+)(?:\.0*+)?[, ][^\n\r]{0,300}?"
        r"consumed_samples[=:] ?(?P<value>\d{1,18}+)(?:\.0*+)?[,\] \n]"
    )
    seen = seen.where(np.diff(seen.steps, prepend=-1) > 0)
    if stated or not seen.size:
        return stated
    if seen.size > 1:
        batches = np.diff(seen.values[-2:]) / np.diff(seen.steps[-2:])
    else:  # some versions have counted the samples of the step that they print, and some not
        batches = seen.values / np.maximum(seen.steps + np.array([0, 1]), 1)
    whole = batches[batches == np.round(batches)]
    return seen.last().means(float(whole[0])).by("consumed_samples") if len(whole) == 1 else Fact()


def _batches_a_step(log: Log) -> Fact:
    """Where Lightning accumulates, the bar and the timer count batches and not optimiser steps."""
    counts = log.series(rf"{_BAR}global_step=(?P<value>{NUMBER})")
    counts = counts.where(np.diff(counts.values, prepend=np.inf) > 0)
    ratios = counts.where(slice(1, None))._replace(
        values=np.diff(counts.steps) / np.diff(counts.values)
    )
    ratio = ratios.median().by("the bar's batches over global_step")
    return ratio.map(round) if 1.5 < ratio.value < 1e6 else Fact()


def _groups(settings: Settings) -> Facts:
    """The degrees, by the ranks that are listed in the first rank's groups."""
    kinds = {"tensor": "tensor model", "pipeline": "pipeline model", "context": "context"}
    facts = {}
    for kind, words in kinds.items():
        if ranks := settings.phrase(rf" has {words} parallel group ?: \[([\d, ]{{1,9000}})\]"):
            facts[f"{kind}_parallel"] = ranks.means(ranks.value.count(",") + 1)
    return facts


def _read(log: Log) -> Run:
    pace, bar = _steps(log), lightning.epoch_bar(log)
    settings = Settings(log, pace if pace.size else bar.clock)
    facts = megatron.core_facts(settings) | _groups(settings)
    by_nodes = settings.number("devices") * settings.number("num_nodes")
    facts["likely_devices"] = by_nodes.by("the settings `devices` and `num_nodes`")
    # Fine-tuning sets the batches for each data set, and training's come first.
    for column, name in (("batch_per_device", "micro"), ("global_batch", "global")):
        own = log.number(rf"train_ds:\n(?:[^\n]*+\n){{0,20}}?[^\n#]*? {name}_batch_size: ({WHOLE})")
        facts[column] = own or facts[column]
    if not settings.word("micro_batch_size"):
        del facts["batch_per_device"]
    facts["global_batch"] = _batch(log) or facts["global_batch"]
    facts |= log.peak_memory(
        "reserved", rf"(?:peak_memory_usage|max_memory_reserved)[=:] ?(?P<value>{NUMBER})", 1
    )
    by_bar = bar.run(log, facts)
    if not pace.size:  # before 2023 the bar's rate was all, and it counted optimiser steps
        return by_bar if "reduced_train_loss" in log.text else Run(pace, SECONDS, facts)
    if batches := _batches_a_step(log):
        pace, facts["accumulation"] = pace.scaled(batches.value), batches
    # The timer leaves out the wait for data where a model does not fetch its own batches.
    others = [other._replace(overrules=1.5, is_counted=True) for other in by_bar.others]
    return Run(pace, SECONDS, facts, others=others, pace_name="train_step_timing")


FORMAT = Format(
    "NeMo",
    ("train_step_timing", "reduced_train_loss="),
    _read,
    start=lightning.START,
    framework="nemo",
    signs=("train_step_timing", "reduced_train_loss=", "[NeMo "),
    progress=("train_step_timing in s=", "train_step_timing in s:", "reduced_train_loss="),
    opens_last=True,
    priority=20,  # its log may also hold another trainer's lines
)
