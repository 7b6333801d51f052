"""Which runs form the scaling curve, when a table mixes batch sizes."""

import numpy as np

from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.evaluation import take
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import group_median, group_rows


def _held(job: Job, layout: Layout) -> np.ndarray:
    """The log of what the job's kind of scaling holds fixed."""
    per_replica = layout.batch_per_device * layout.accumulation
    return np.log(layout.global_batch if job.scaling == "strong" else per_replica)


def curve_rows(job: Job, runs: Runs) -> np.ndarray:
    """A mask of the runs at the batch that most device counts share; the largest such batch.

    Where no device count was run at two batches, or no batch at two counts, it is every run.
    """
    held = np.round(_held(job, runs.layout), 2)
    batch = group_rows(held)
    _, first = np.unique(group_rows(batch, runs.devices), return_index=True)
    sizes = np.bincount(batch[first])
    if len(first) == len(np.unique(runs.devices)) or sizes.max() < 2:
        return np.ones(len(held), bool)
    return batch == len(sizes) - 1 - sizes[::-1].argmax()


def _packed(runs: Runs) -> np.ndarray:
    """A mask of the runs that are on the fewest nodes for their device count."""
    size = group_rows(runs.devices)
    fewest = np.full(size.max() + 1, np.inf)
    np.minimum.at(fewest, size, runs.nodes)
    return runs.nodes == fewest[size]


def curve_positions(runs: Runs) -> np.ndarray:
    """The runs whose layouts `scaling_curve` has. A median of two would be one that nobody ran."""
    packed = np.flatnonzero(_packed(runs))
    return packed[np.unique(runs.devices[packed], return_index=True)[1]]


def scaling_curve(runs: Runs) -> Runs:
    """One run for each device count, in order: the median of those on the fewest nodes."""
    chosen = runs.take(_packed(runs))
    figures = (group_median(column, group_rows(chosen.devices)) for column in chosen[1:])
    return Runs(take(runs.layout, curve_positions(runs)), *figures)


def efficiency(job: Job, runs: Runs, layout: Layout, throughput: np.ndarray) -> np.ndarray:
    """Throughput per device, relative to the smallest of `runs` at the nearest batch."""
    base = runs.take(runs.devices == runs.devices.min())
    base = base.take(base.nodes == base.nodes.min())
    held = _held(job, base.layout)
    batches, batch = np.unique(held, return_inverse=True)
    per_device = group_median(base.throughput / base.devices, batch)
    nearest = np.searchsorted((batches[1:] + batches[:-1]) / 2, _held(job, layout))
    return throughput / layout.devices / per_device[nearest]
