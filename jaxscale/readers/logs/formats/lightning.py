"""Lightning's progress bars. Its `metrics.csv` is read as a history, like other tables of steps."""

from jaxscale.readers.logs import progress
from jaxscale.readers.logs.log import Format, Log, Pace, Run, Series
from jaxscale.readers.measures import SECONDS

START = r"registered\. Starting with \d+"
_EPOCH = r"Epoch \d{1,9}(?:/-?\d{1,9})?[: ]*+(?:[━╸╺ -]*|\d{1,3})$"


def epoch_bar(log: Log) -> progress.Bar:
    """The bar of training, and not one of validation."""
    styles = [progress.TQDM, progress.ENDLESS] + ([progress.RICH] if " • " in log.text else [])
    found = (progress.bars(log, style, _EPOCH)[0] for style in styles)
    return next((bar for bar in found if bar.clock.size), progress.NO_BAR)


def _less_redrawn(log: Log, states: Series) -> Series:
    """Less any state that repeats a step after validation, whose time its clock then includes."""
    return states.where(states.is_new_step | ~log.follows(["Validation"], states.lines))


def read(log: Log) -> Run:
    """The run that a bar for each epoch shows."""
    bar = epoch_bar(log)
    bar = bar._replace(clock=_less_redrawn(log, bar.clock), pace=_less_redrawn(log, bar.pace))
    # A bar shows the mean since its epoch began, which starts slowly.
    settled = bar.pace.where(bar.pace.steps >= bar.pace.steps.max(initial=0) / 2)
    run = bar._replace(pace=settled).run(log, {})
    if bar.clock.size and not run.others[0].series.size:  # only the last state of each bar
        mean = Series.single(bar.clock.last() / float(bar.clock.steps[-1]))
        run.others = [Pace("the bar's clock", mean, SECONDS, 1 / max(bar.clock.values[-1], 1))]
    run.warnings = [
        "the step time is a progress bar's, which counts batches and not optimiser steps."
    ]
    return run


FORMAT = Format(
    "Lightning",
    tuple(f"Epoch {digit}" for digit in range(10)),
    read,
    START,
    framework="lightning",
    signs=("v_num", "registered. Starting", "GPU available: ", "ightning", "DataLoader 0", " • "),
    priority=-20,  # a progress bar is the last resort
)
