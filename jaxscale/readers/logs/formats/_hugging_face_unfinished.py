"""The pace of a Hugging Face Trainer's log that has no summary, from whatever clock it holds."""

from contextlib import suppress
from datetime import datetime

import numpy as np

from jaxscale.readers.logs import progress
from jaxscale.readers.logs.clock import by_clock, by_time_stamps, time_stamps
from jaxscale.readers.logs.log import Fact, Facts, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.measures import SECONDS

START = r"\*{5} Running training \*{5}"
_DATED = r"(20\d\d-\d\d-\d\d \d\d:\d\d:\d\d)[^\n]{0,80}?>> "
_EPOCH_ROUNDING = 0.01  # of the span between two epochs that are printed to two places


def epoch_steps(settings: Settings, facts: Facts) -> float:
    """The steps of one epoch, whose last batch may be short."""
    return float(np.ceil((settings.number("Num examples") / facts["global_batch"]).value))


def _by_losses(settings: Settings, losses: Series, facts: Facts) -> Run:
    """By a logger's time stamps on the losses, which several loggers or ranks may each print."""
    stamps = time_stamps(settings.log, losses)
    losses = losses.where(np.isin(losses.lines, stamps.lines))
    if not 1 < losses.size == stamps.size:
        return Run(Series.of([]), SECONDS, facts)
    is_copy = (np.diff(losses.values) == 0) & (np.abs(np.diff(stamps.values)) <= 1)
    losses = losses.where(np.append(True, ~is_copy))
    per_epoch = epoch_steps(settings, facts) / max(losses.size - 1, 1)
    epochs = np.ptp(losses.steps)
    is_clear = _EPOCH_ROUNDING * per_epoch < 0.5 or epochs > 20 * _EPOCH_ROUNDING
    interval = np.round(epochs * per_epoch) if is_clear else np.nan
    steps = np.arange(losses.size) * (settings.number("logging_steps") or Fact(interval)).value
    return Run.by_clock(by_time_stamps(settings.log, losses._replace(steps=steps)), facts)


def _by_checkpoints(settings: Settings, facts: Facts) -> Run:
    """By the time from the start of training to its last checkpoint."""
    log, run = settings.log, Run(Series.of([]), SECONDS, facts, warm_up=0)
    saving = r"Saving model checkpoint to [^\n]{0,500}?checkpoint-(\d{1,12})\s"
    saves = list(log.matches(_DATED + saving)) if log.holds("Saving model checkpoint") else []
    if saves and (start := log.words(_DATED + START)):
        first = settings.number("Continuing training from global step") or Fact(0)
        with suppress(ValueError):  # no such date
            span = datetime.fromisoformat(saves[-1][1]) - datetime.fromisoformat(start.value)
            seconds = log.fact(span.total_seconds(), saves[-1].start())
            run.pace = Series.single(seconds / (int(saves[-1][2]) - first.value))
        run.warnings.append(
            "its only clock runs from the start of training to the last checkpoint, so the step "
            "time includes start-up and any evaluations."
        )
    return run


def unfinished(settings: Settings, losses: Series, bar: progress.Bar, facts: Facts) -> Run:
    """The run, by the best clock that the log has."""
    log = settings.log
    if bar.pace.size and (losses.size or facts["global_batch"]):
        return bar._replace(pace=bar.pace.where(slice(bar.pace.size > 1, None))).run(log, facts)
    # When it counts tokens, the Trainer saves the runtime so far with each loss.
    if (running := log.keyed("train_runtime", "step")).size:
        return Run.by_clock(by_clock("train_runtime", running, 0.01, log), facts)
    run = _by_losses(settings, losses, facts)
    return run if run.pace.size else _by_checkpoints(settings, facts)
