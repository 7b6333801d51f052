"""The measurement tables: what readers and benchmarks produce, and what fits consume."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.units import format_duration, format_number

# What `bench` times beside the all-reduce.
OTHER_COLLECTIVES = ("all_gather", "reduce_scatter", "all_to_all", "send_recv")
# Other work on a host slows a rank in spells of up to this long.
NOISY_SECONDS = 30.0


def steps_shorten(step_time: np.ndarray, replicas: np.ndarray) -> bool:
    """Whether steps shorten with more replicas, as they do not at a fixed batch per device."""
    return bool(step_time[replicas.argmax()] < 0.8 * step_time[replicas.argmin()])


class Doubt(NamedTuple):
    """Figures that can be read in two ways, each of which would tell another story.

    Attributes:
        code: `whole_job`, `one_device` or `no_unit` for a rate, `no_batch` for step times.
        source: the file.
        column: the column or the series, by its own name.
        remedy: what to type for the other reading.
        settled_by: the keywords of `fit`, any of which ends the doubt.
    """

    code: str
    source: str
    column: str
    remedy: str
    settled_by: tuple[str, ...] = ()


class PaceChange(NamedTuple):
    """A run whose pace changed.

    Attributes:
        kind: `sudden`, `gradual`, `passing` (it recovered) or `quicker`.
        step, line: where the first figure off the earlier pace is, as far as the file says.
        before, after: `step_time`, `throughput` and the timers, those of them that are known.
        taken: the same, for the pace that the run's row has.
    """

    source: str
    kind: str
    step: int | None
    line: int | None
    before: dict[str, float]
    after: dict[str, float]
    taken: dict[str, float]
    unit: str | None = None

    @property
    def place(self) -> str:
        """Where it starts, in words."""
        line = f"line {self.line}" if self.line else "part way"
        return line if self.step is None else f"step {self.step}" + f" ({line})" * bool(self.line)

    @property
    def ratio(self) -> float:
        """A step's time after the change, over that before it."""
        if "step_time" in self.before:
            return self.after["step_time"] / self.before["step_time"]
        return self.before["throughput"] / self.after["throughput"]

    def pace(self, side: dict[str, float]) -> str:
        """One of its paces, in words."""
        if "step_time" in side:
            return f"{format_duration(side['step_time'])} a step"
        return f"{format_number(side['throughput'])} {self.unit or 'a second'}"

    @property
    def summary(self) -> str:
        """What happened, to follow "the pace"."""
        verb = "drifts from" if self.kind == "gradual" else "changes at"
        paces = f"from {self.pace(self.before).removesuffix(' a step')} to {self.pace(self.after)}"
        return f"{verb} {self.place}, {paces}" + ", and then recovers" * (self.kind == "passing")

    @property
    def warning(self) -> str:
        """That, and which pace was taken."""
        return f"{self.source}: the pace {self.summary}. Took {self.pace(self.taken)}."


@dataclass(frozen=True)
class Measurements:
    """What was read.

    Attributes:
        runs: the runs table.
        collectives: the collectives table.
        ranks: for recorded and traced runs, one row a rank, joined to `runs` by `source`.
        files: for each file, its `path`, its `format`, and what was `understood` from which line.
        warnings: what deserves a look, in words.
        doubts: what could be read in another way. `warnings` has a sentence for each.
        other_collectives: rows like those of `collectives`, with a `collective` that says which.
        changes: the runs whose pace changed. `warnings` has a sentence for each.
        set_aside: runs that a fit left out, because others of their layout disagree with them.
    """

    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
    collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
    ranks: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: tuple[dict[str, Any], ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    other_collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
    changes: tuple[PaceChange, ...] = ()
    set_aside: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def all_runs(self) -> pd.DataFrame:
        """`runs`, and then those that were set aside."""
        if self.set_aside.empty:
            return self.runs
        return pd.concat([self.runs, self.set_aside], ignore_index=True)
