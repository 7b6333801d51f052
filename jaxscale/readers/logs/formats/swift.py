"""ms-swift's `logging.jsonl` and console: the Hugging Face Trainer's, with a clock in each entry.

Its `train_speed` is a mean since the start, and in iter/s it counts the steps before a resume too.
So the pace is the growth of `elapsed_time`, or in versions without it, of the clock in that mean.
"""

import numpy as np

from jaxscale.readers.logs.clock import by_elapsed, by_mean_rate, steady_time
from jaxscale.readers.logs.formats import hugging_face
from jaxscale.readers.logs.log import WHOLE, Fact, Log, Run, Series
from jaxscale.readers.logs.reinforcement import with_generation
from jaxscale.readers.measures import SAMPLES, TIME_SUFFIXES

_STEP = "global_step/max_steps|global_step|iteration"
_SPAN = r"""(?:\d{1,6}[dhm] ){0,3}\d{1,2}s(?=['"])"""


def _seconds(span: str) -> float:
    return sum(int(part[:-1]) * TIME_SUFFIXES[part[-1]] for part in span.split())


def _read(log: Log) -> Run:
    def entries(series: Series) -> Series:
        """Less the copy of them all that ends a finished log."""
        is_copy = np.isin(series.lines, log.lines_with(["log_history"]))
        return series.where(~is_copy & np.isfinite(series.steps))

    trainer = hugging_face.read(log)
    clock = entries(log.keyed("elapsed_time", _STEP, _SPAN, _seconds))
    pace, warnings = by_elapsed("elapsed_time", clock)
    if not clock.size:
        clock = entries(log.keyed(r"train_speed\(iter/s\)", _STEP))
        pace = by_mean_rate("train_speed", clock)
    if trainer.is_timed and (warnings or not pace.series.size):
        return trainer
    facts = trainer.facts | {"step_time": steady_time(pace.series, warm_up=0)}
    ranks = log.number(rf" world_size: ({WHOLE}), local_world_size")
    facts["devices"] = facts["devices"] or ranks
    if not log.holds("global_step"):
        facts = {"devices": ranks, "framework": Fact("megatron")}
    run = Run.by_clock(pace, facts, counter=clock, warnings=warnings)
    if not pace.series.size:  # one entry, whose mean includes start-up
        run.pace, run.first_step = clock, int(clock.steps.max(initial=0)) + 1
    elif log.holds("completions/mean_length", "completion_length"):  # GRPO
        run.facts = {"devices": facts["devices"]}
        return with_generation(run, Fact())
    elif (samples := facts.get("samples_per_step", Fact())).value > 0:
        run.pace, run.measure = run.pace._replace(values=samples.value / run.pace.values), SAMPLES
    return run


FORMAT = hugging_face.FORMAT._replace(
    name="ms-swift",
    marks=("train_speed(", "global_step/max_steps"),
    read=_read,
    context=(),
    progress=(),
    priority=hugging_face.FORMAT.priority + 1,
)
