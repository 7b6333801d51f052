"""LLaMA-Factory's `trainer_log.jsonl`. Its console is the Hugging Face Trainer's."""

import numpy as np

from jaxscale.readers.logs.clock import DURATION, by_clock, to_seconds
from jaxscale.readers.logs.formats import hugging_face
from jaxscale.readers.logs.log import Fact, Format, Log, Run, Series
from jaxscale.readers.measures import SECONDS


def _read(log: Log) -> Run:
    clock = log.keyed("elapsed_time", "current_steps", DURATION, to_seconds)
    tokens = log.keyed("total_tokens", "current_steps")
    if len(set(clock.steps)) == 1:
        steps = float(clock.steps[0])
        facts = {"tokens_per_step": tokens.last() / steps}
        return Run(Series.single(clock.last() / steps), SECONDS, facts)
    # An evaluation's line repeats the step at a later time: the next stretch counts from there.
    pauses = np.where(clock.is_new_step, 0, np.diff(clock.values, prepend=0))
    pace = by_clock("elapsed_time", clock._replace(values=clock.values - np.cumsum(pauses)), 1.0)
    run = Run.by_clock(pace, {}, counter=clock)
    if tokens.size > 1:
        gained = Fact(float(np.ptp(tokens.values)), int(tokens.lines[0]), "total_tokens")
        run.facts["tokens_per_step"] = gained / float(np.ptp(tokens.steps))
    if not log.holds('"loss"', '"epoch"'):
        run.warnings.append(
            "has no loss and no epoch, so it seems to time an evaluation or a prediction. "
            "Give the trainer_log.jsonl of a training run."
        )
    if pace.error > 0.03:
        run.warnings.append(
            f"its clock counts whole seconds, so the step time is within {pace.error:.0%}. "
            "A longer log is safer."
        )
    return run


FORMAT = Format(
    "LLaMA-Factory",
    ('"current_steps"',),
    _read,
    framework="hugging-face",
    priority=hugging_face.FORMAT.priority + 1,
)
