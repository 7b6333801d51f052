"""Each rank's steps, from the recorder or a profiler trace, as one row a rank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale.readers import lateness

# What is known of a step, in the order of the first axis of `rank_table`'s steps.
FIELDS = ("step_time", "samples", "data_time", "sync_time")


class Rank(NamedTuple):
    """A process, or a device that was timed on its own."""

    rank: int
    host: str | None
    devices: int


def _known(values: np.ndarray) -> np.ndarray:
    """`values` with absent steps as zero, unless some rank never recorded them."""
    absent = np.isnan(values).all(axis=1).any()
    return np.full_like(values, np.nan) if absent else np.nan_to_num(values)


def rank_table(ranks: Sequence[Rank], world_size: int, steps: np.ndarray) -> pd.DataFrame:
    """The ranks table, from steps as (`FIELDS`, ranks, steps). What was not timed is NaN."""
    total, samples, data, sync = map(_known, steps)
    if np.isnan(steps[1]).any() or not samples.any():
        samples = np.full_like(total, np.nan)
    if world_size * ranks[0].devices == 1:
        sync = np.zeros_like(total)
    compute = np.maximum(total - np.nan_to_num(data) - sync, 0)
    # The last rank to arrive waits for nobody: all of its sync time is communication.
    wait = sync - sync.min(axis=0) if len(ranks) == world_size else np.full_like(sync, np.nan)
    series = {"samples": samples, "step_time": total, "data_time": data, "compute_time": compute}
    series |= {"sync_time": sync, "wait_time": wait}
    load = np.nan_to_num(samples) / [[rank.devices] for rank in ranks]
    return (
        pd.DataFrame(ranks)
        .assign(**{name: values.mean(axis=1) for name, values in series.items()})
        .assign(**lateness.columns(np.nan_to_num(data), compute, load))
        .round(7)
    )
