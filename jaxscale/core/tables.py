"""The measurement tables: what readers and benchmarks produce, and what fits consume."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# What `bench` times beside the all-reduce.
OTHER_COLLECTIVES = ("all_gather", "reduce_scatter", "all_to_all", "send_recv")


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


@dataclass(frozen=True)
class Measurements:
    """What was read.

    Attributes:
        runs: the runs table.
        collectives: the collectives table.
        ranks: for recorded runs, one row a rank, joined to `runs` by `source`.
        files: for each file, its `path`, its `format`, and what was `understood` from which line.
        warnings: what deserves a look, in words.
        doubts: what could be read in another way. `warnings` has a sentence for each.
        other_collectives: rows like those of `collectives`, with a `collective` that says which.
    """

    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
    collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
    ranks: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: tuple[dict[str, Any], ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    other_collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
