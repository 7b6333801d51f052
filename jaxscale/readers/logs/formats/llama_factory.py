"""LLaMA-Factory's `trainer_log.jsonl`. Its console is the Hugging Face Trainer's."""

import numpy as np

from jaxscale.readers.logs.clock import DURATION, by_elapsed, to_seconds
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
    pace, warnings = by_elapsed("elapsed_time", clock)
    run = Run.by_clock(pace, {}, counter=clock, warnings=warnings)
    if tokens.size > 1:
        gained = Fact(float(np.ptp(tokens.values)), int(tokens.lines[0]), "total_tokens")
        run.facts["tokens_per_step"] = gained / float(np.ptp(tokens.steps))
    if not log.holds('"loss"', '"epoch"'):
        run.warnings.append(
            "has no loss and no epoch, so it seems to time an evaluation or a prediction. "
            "Give the trainer_log.jsonl of a training run."
        )
    return run


FORMAT = Format(
    "LLaMA-Factory",
    ('"current_steps"',),
    _read,
    framework="hugging-face",
    priority=hugging_face.FORMAT.priority + 1,
)
