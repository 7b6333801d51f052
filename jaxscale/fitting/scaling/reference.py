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


def scaling_curve(runs: Runs) -> Runs:
    """One run for each device count, in order: the median of those on the fewest nodes."""
    size = group_rows(runs.devices)
    fewest = np.full(size.max() + 1, np.inf)
    np.minimum.at(fewest, size, runs.nodes)
    packed = runs.nodes == fewest[size]
    chosen, size = runs.take(packed), size[packed]
    # A median of two layouts would be one that nobody ran.
    layout = take(chosen.layout, np.unique(size, return_index=True)[1])
    return Runs(layout, *(group_median(column, size) for column in chosen[1:]))


def efficiency(job: Job, runs: Runs, layout: Layout, throughput: np.ndarray) -> np.ndarray:
    """Throughput per device, relative to the smallest of `runs` at the nearest batch."""
    base = runs.take(runs.devices == runs.devices.min())
    base = base.take(base.nodes == base.nodes.min())
    held = _held(job, base.layout)
    batches, batch = np.unique(held, return_inverse=True)
    per_device = group_median(base.throughput / base.devices, batch)
    nearest = np.searchsorted((batches[1:] + batches[:-1]) / 2, _held(job, layout))
    return throughput / layout.devices / per_device[nearest]
