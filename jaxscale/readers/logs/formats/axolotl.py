"""Axolotl: the Hugging Face Trainer, with tokens and memory in each loss line."""

import numpy as np

from jaxscale.readers.logs import progress
from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.formats import hugging_face
from jaxscale.readers.logs.formats.hugging_face import IS
from jaxscale.readers.logs.log import NUMBER, RATE_TOLERANCE, Fact, Log, Pace, Run
from jaxscale.readers.measures import SECONDS, TOKENS_PER_DEVICE


def _tokens_a_step(log: Log) -> Fact:
    """From a running total of the whole job, and the bar's step beside it."""
    totals = log.series(rf"'tokens/trainable{IS}(?P<value>{NUMBER})")
    clock = progress.bars(log, progress.TQDM, hugging_face.TRAINING)[0].clock
    if totals.size < 2 or not clock.size:
        return Fact()
    steps = clock.steps[np.searchsorted(clock.lines, totals.lines[[0, -1]], side="right") - 1]
    return totals.last().means(float(np.ptp(totals.values))) / float(steps[1] - steps[0])


def _read(log: Log) -> Run:
    run = hugging_face.read(log)
    run.facts |= log.peak_memory(
        "allocated",
        rf"memory/max_(?:mem_)?a[a-z]{{5,8}} ?\([GgiBb]{{3}}\){IS}(?P<value>{NUMBER})",
        2**30,
    )
    rates = log.series(rf"_per_sec(?:ond)?_per_gpu{IS}(?P<value>{NUMBER})")
    if run.measure != SECONDS or not rates.values.any():
        return run
    # Some versions print the whole job's rate under this name, which the totals then show.
    by_bar = Pace(run.pace_name, run.pace, SECONDS, run.error, RATE_TOLERANCE)
    steps = next((other for other in run.others if other.series.size), by_bar)
    facts = run.facts | {
        "tokens_per_step": _tokens_a_step(log),
        "step_time": steady_time(steps.series),
    }
    name = "its tokens a second per GPU"
    run = Run(rates, TOKENS_PER_DEVICE, facts, others=[steps], pace_name=name, counter=run.counter)
    if not (facts["tokens_per_step"] and steps.series.size):
        run.warnings.append(
            f"nothing in it checks {name}, which some versions of Axolotl give for the whole job, "
            "or divide by logging_steps. Give the log of a finished run if you can."
        )
    return run


FORMAT = hugging_face.FORMAT._replace(
    name="Axolotl",
    read=_read,
    signs=("[axolotl.", "train_per_sec_per_gpu'", "'tokens_per_second_per_gpu'", "'memory/max_"),
    priority=hugging_face.FORMAT.priority + 1,
)
