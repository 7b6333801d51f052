"""What `scale_schedule` returns: an optax schedule, and lines to paste that give the same rates."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import optax
import pandas as pd

from jaxscale.core.evidence import Estimate
from jaxscale.core.numerics import host_float64
from jaxscale.core.results import ChartedResult
from jaxscale.core.storage import header
from jaxscale.learning import words
from jaxscale.learning.batches import Stage

WarmupBasis = Literal["given", "short_run", "usual"]

# Optimisers that normalise their updates follow the square root.
DEFAULT_RULES = {
    **dict.fromkeys(("sgd", "momentum", "lars"), "linear"),
    **dict.fromkeys(("adam", "adamw", "adafactor", "adagrad", "lamb", "rmsprop", "muon"), "sqrt"),
}
WARMUP_STEPS = 2000


@dataclass(frozen=True)
class ScaledSchedule(ChartedResult):
    """A learning rate carried to a new global batch, with its warmup and decay.

    Attributes:
        base_batch, global_batch: in samples. None if given in tokens with no sequence length.
        unit: what `stages` and `critical_batch` count: `samples` or `tokens`.
        scale: the new batch over the base batch.
        learning_rate: the peak rate, by `rule`.
        rates: the peak rate by each rule. `noise` is None without a critical batch.
        stages: the batch and its peak rate from each `first_step` on. With no ramp there is one.
        warmup_basis: whether its length was given, is a tenth of a short run, or is the usual one.
        decay_start: the step at which the rate starts to fall, if it does.
    """

    base_lr: float
    base_batch: float | None
    global_batch: float | None
    sequence_length: int | None
    unit: str
    scale: float
    optimizer: str
    optimizer_assumed: bool
    rule: str
    learning_rate: float
    rates: dict[str, float | None]
    critical_batch: Estimate | None
    stages: tuple[Stage, ...]
    warmup_steps: int
    warmup_basis: WarmupBasis
    start_lr: float
    decay: str
    decay_start: int | None
    decay_steps: int
    final_lr: float
    total_steps: int | None

    @property
    def warmup_reason(self) -> str:
        """Why the warmup has its length, in words."""
        if self.warmup_basis == "given":
            return "As given."
        why = "Early in training the loss is sharply curved, and the full rate can diverge."
        if self.warmup_basis == "short_run":
            return f"{why} The run is short, so it takes a tenth of the {self.total_steps:,} steps."
        why += " The length is a rule of thumb: it outlasts that phase in most recipes."
        if self.total_steps is None:
            why += " For a run under 20,000 steps, give its length to shorten it."
        return why

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, in words."""
        batch, default_rule = self.stages[-1].batch, DEFAULT_RULES[self.optimizer]
        return (
            *words.batch_warnings(batch, self.scale, self.critical_batch, self.unit),
            *words.rule_warnings(self.optimizer, self.rule, default_rule, self.rates),
        )

    def to_optax(self) -> optax.Schedule:
        """The optax schedule, which counts optimiser steps from 0. It follows any batch ramp."""
        phases = [call.run() for call in _phases(self).values()]
        rate = phases[0] if len(phases) == 1 else optax.join_schedules(phases, [self.decay_start])
        if len(self.stages) == 1:
            return rate
        ramp = _ramp(self).run()
        return lambda step: rate(step) * ramp(step)

    def _curve(self) -> pd.DataFrame:
        firsts = np.array([stage.first_step for stage in self.stages])
        end = self.total_steps or 3 * max(self.warmup_steps or WARMUP_STEPS, firsts[-1] // 2)
        corners = [self.warmup_steps, self.decay_start or 0, *firsts, *(firsts[1:] - 1)]
        steps = np.union1d(np.linspace(0, end, 65).round().astype(int), corners)
        with host_float64():
            rates = np.broadcast_to(self.to_optax()(steps.astype(float)), steps.shape)
        curve = pd.DataFrame({"step": steps, "learning_rate": rates})
        if len(self.stages) > 1:
            batches = np.array([stage.batch for stage in self.stages])
            curve[f"batch_{self.unit}"] = batches[np.searchsorted(firsts, steps, "right") - 1]
        return curve

    def _document(self) -> dict[str, Any]:
        return {
            **header("jaxscale.schedule"),
            **vars(self),
            "warmup_reason": self.warmup_reason,
            "warnings": self.warnings,
            "code": {"optax": _optax_code(self), "pytorch": _pytorch_code(self)},
            "curve": self._curve(),
        }


class _Call(NamedTuple):
    """An optax function that makes a schedule, and its keywords."""

    function: str
    keywords: dict[str, Any]

    def run(self) -> optax.Schedule:
        return getattr(optax, self.function)(**self.keywords)

    def code(self) -> str:
        arguments = ", ".join(f"{key}={_literal(value)}" for key, value in self.keywords.items())
        return f"optax.{self.function}({arguments})"


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_literal(item)}" for key, item in value.items()) + "}"
    return repr(value if isinstance(value, int) else float(f"{value:.7g}"))


def _line(first: float, last: float, steps: int) -> _Call:
    keywords = {"init_value": first, "end_value": last, "transition_steps": steps}
    return _Call("linear_schedule", keywords)


def _ramp_factors(schedule: ScaledSchedule) -> dict[int, float]:
    """From each step on, the share of the final batch's rate that suits the batch of that step."""
    peak = schedule.learning_rate
    return {stage.first_step: stage.learning_rate / peak for stage in schedule.stages}


def _start_share(schedule: ScaledSchedule) -> float:
    return schedule.start_lr / schedule.stages[0].learning_rate


def _phases(schedule: ScaledSchedule) -> dict[str, _Call]:
    """The warmup, the decay, or both. A warmup holds its last rate until the decay starts."""
    peak, final, steps = schedule.learning_rate, schedule.final_lr, schedule.decay_steps
    phases = {}
    if schedule.warmup_steps:
        phases["warmup"] = _line(peak * _start_share(schedule), peak, schedule.warmup_steps)
    elif schedule.decay_start != 0:
        phases["stable"] = _Call("constant_schedule", {"value": peak})
    if steps and schedule.decay == "cosine":
        keywords = {"init_value": peak, "decay_steps": steps, "alpha": final / peak}
        phases["decay"] = _Call("cosine_decay_schedule", keywords)
    elif steps:
        phases["decay"] = _line(peak, final, steps)
    return phases


def _ramp(schedule: ScaledSchedule) -> _Call:
    factors = _ramp_factors(schedule)
    rises = {step: factors[step] / factors[before] for before, step in pairwise(factors)}
    keywords = {"init_value": factors[0], "boundaries_and_scales": rises}
    return _Call("piecewise_constant_schedule", keywords)


def _optax_code(schedule: ScaledSchedule) -> str:
    """Python lines that define `schedule`."""
    phases, ramped = _phases(schedule), len(schedule.stages) > 1
    name, lines = "at_full_batch" if ramped else "schedule", ["import optax"]
    if len(phases) == 1:
        lines += [f"{name} = {call.code()}" for call in phases.values()]
    else:
        lines += [f"{phase} = {call.code()}" for phase, call in phases.items()]
        arguments = f"[{', '.join(phases)}], boundaries=[{schedule.decay_start}]"
        lines.append(f"{name} = optax.join_schedules({arguments})")
    if ramped:
        lines += [
            f"ramp = {_ramp(schedule).code()}",
            "def schedule(step):",
            "    return at_full_batch(step) * ramp(step)",
        ]
    return "\n".join(lines)


def _pytorch_code(schedule: ScaledSchedule) -> str:
    """Python lines that define `scheduler` for an existing `optimizer`."""
    warmup, cosine = schedule.warmup_steps, schedule.decay_steps and schedule.decay == "cosine"
    ramped = len(schedule.stages) > 1
    lines = [
        "import math, torch" if cosine else "import torch",
        "def factor(step):" if ramped else "def lr_factor(step):",
    ]
    if warmup:
        rising = _from_floor(_start_share(schedule), f"step / {warmup}")
        lines += [f"    if step < {warmup}:", f"        return {rising}"]
    if schedule.decay_steps:
        elapsed = f"max(step - {schedule.decay_start}, 0)" if schedule.decay_start else "step"
        left = "(1 + math.cos(math.pi * done)) / 2" if cosine else "(1 - done)"
        lines += [
            f"    done = min({elapsed} / {schedule.decay_steps}, 1)",
            f"    return {_from_floor(schedule.final_lr / schedule.learning_rate, left)}",
        ]
    else:
        lines.append("    return 1.0")
    if ramped:
        lines += [
            f"shares = {_literal(_ramp_factors(schedule))}",
            "def lr_factor(step):",
            "    return factor(step) * shares[max(first for first in shares if first <= step)]",
        ]
    lines += [
        "for group in optimizer.param_groups:",
        f'    group["lr"] = group["initial_lr"] = {_literal(schedule.learning_rate)}',
        "scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lr_factor)",
        "# Call scheduler.step() after every optimizer.step().",
    ]
    return "\n".join(lines)


def _from_floor(floor: float, share: str) -> str:
    """The expression that is `floor` where `share` is 0, and 1 where it is 1."""
    return f"{_literal(floor)} + {_literal(1 - floor)} * {share}" if floor else share
