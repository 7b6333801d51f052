"""Reinforcement learning, whose steps include generation: verl's timers, in a log or a history."""

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import Fact, Facts, Run, Series
from jaxscale.readers.logs.totals import Tags, beside
from jaxscale.readers.measures import SECONDS, Measure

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
