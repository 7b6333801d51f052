"""What `scale_schedule` returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import optax
import pandas as pd

from jaxscale.core.evidence import Estimate
from jaxscale.core.numerics import host_float64
from jaxscale.core.results import ChartedResult
from jaxscale.learning import shapes, words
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
        return words.warmup_reason(self)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, in words."""
        about_batch = words.batch_warnings(self.stages[-1].batch, self.critical_batch, self.unit)
        return (*about_batch, *words.rule_warnings(self, DEFAULT_RULES[self.optimizer]))

    def to_optax(self) -> optax.Schedule:
        """The optax schedule, which counts optimiser steps from 0. It follows any batch ramp."""
        return shapes.to_optax(self)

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
            "format": "jaxscale.schedule",
            "version": 1,
            **vars(self),
            "warmup_reason": self.warmup_reason,
            "warnings": self.warnings,
            "code": {"optax": shapes.optax_code(self), "pytorch": shapes.pytorch_code(self)},
            "curve": self._curve(),
        }
