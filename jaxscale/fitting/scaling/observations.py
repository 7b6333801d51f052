"""From runs to the fixed-size arrays that the jitted core takes."""

from typing import NamedTuple

import numpy as np

from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.coordinates import DRIFT, Scales
from jaxscale.fitting.scaling.evaluation import as_matrix, take
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.rounding import rounding_noise
from jaxscale.fitting.scaling.solver import CHUNKS, Observations
from jaxscale.laws.knees import size_factor

_MAX_STEPS, _MAX_PARTS = 256, 60
_POOLED = ("devices", "nodes", "batch_per_device", "accumulation")
# Runs on one layout share much of what the model misses, so each counts for less than one.
_CORRELATION = 0.4
# So do layouts: past this many runs' worth of one kind of observation, more add no certainty.
_MOST_WEIGHT = 25.0
_OUTLIER_PRIOR, _LAST_OUTLIER_PRIOR = 0.02, 0.002
_FAR_APART = 0.4  # in log time: of two repeats this far apart, one is bad

# Weights on compute, stragglers, data loading, exposed communication, and one whole all-reduce.
_STEP = np.array([1.0, 1, 1, 1, 0])
_ALLREDUCE = np.array([0.0, 0, 0, 0, 1])
# A logged part of a step may be zero, so it is compared after adding this share of the step.
_FLOOR = 0.25
_ANCHOR_NOISE = 0.15  # a job's bucketed all-reduce against a benchmark's single one


class Anchors(NamedTuple):
    """Benchmarked seconds for an all-reduce of this job's gradient, on a few layouts."""

    devices: np.ndarray
    nodes: np.ndarray
    time: np.ndarray


class Problem(NamedTuple):
    """A table made ready for the core.

    Attributes:
        cell: for each run, the observation that holds its step time.
        repeats: for each step-time observation, the runs in it. These observations come first.
        own_noise: the noise of each other observation; 0 for step times and padding.
        scatter: the spread of log step time among repeats, and its degrees of freedom.
        rounding: for each step-time observation, the noise that its figures' rounding gives.
    """

    data: Observations
    scales: Scales
    cell: np.ndarray
    repeats: np.ndarray
    own_noise: np.ndarray
    scatter: tuple[float, int]
    rounding: np.ndarray


def group_rows(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of `columns` from zero, in sorted order."""
    order = np.lexsort(columns[::-1])
    changes = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    group = np.empty(len(order), int)
    group[order] = np.concatenate([[0], np.cumsum(changes)])
    return group


def group_median(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The median of `values` in each group that `group_rows` numbered."""
    ordered, counts = values[np.lexsort((values, group))], np.bincount(group)
    starts = np.cumsum(counts) - counts
    return (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2


def group_mean(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The mean of `values` in each group that `group_rows` numbered."""
    return np.bincount(group, values) / np.bincount(group)


def _pool(runs: Runs, values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge repeats, and then near neighbours, into at most `most` cells.

    Returns each run's cell, and each cell's layout (as a matrix) and median of `values`.
    """
    logs = np.log2([getattr(runs.layout, name) for name in _POOLED])
    cell, width = group_rows(*logs), 0.125
    while cell.max() >= most:
        cell = group_rows(runs.nodes > 1, runs.devices > 1, *np.round(logs / width))
        width *= 1.3
    means = {name: np.exp2(group_mean(row, cell)) for name, row in zip(_POOLED, logs, strict=True)}
    layout = take(runs.layout, np.unique(cell, return_index=True)[1])._replace(**means)
    return cell, as_matrix(layout), group_median(values, cell)


def _part_repeats(
    cell: np.ndarray, layout: np.ndarray, value: np.ndarray, log_time: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Split each cell whose runs fall into two distant halves, with a median that neither ran.

    Returns what `_pool` does, and a mask of the halves.
    """
    nearest = np.full(len(value), np.inf)
    np.minimum.at(nearest, cell, np.abs(log_time - value[cell]))
    split = nearest > _FAR_APART / 2
    if not split.any() or len(value) + split.sum() > _MAX_STEPS:
        return cell, layout, value, np.zeros(len(value), bool)
    halves = group_rows(cell, split[cell] & (log_time > value[cell]))
    whole = cell[np.unique(halves, return_index=True)[1]]
    return halves, layout[:, whole], group_median(log_time, halves), split[whole]


def _outlier_priors(layout: Layout, log_time: np.ndarray) -> np.ndarray:
    """A run can be called bad only where other runs can stand in for it."""
    devices, spans = layout.devices, layout.nodes > 1
    company = np.where(spans, spans.sum(), len(spans) - spans.sum()) - 1
    last = (devices == devices.max()) & (np.sum(devices == devices.max()) == 1)
    # The largest run may be too good to be true. If it is slow, that is what its size gives.
    per_sample = log_time - np.log(layout.batch_per_device * layout.accumulation)
    doubted = (company >= 2) & (per_sample == per_sample.min())
    chance = np.where(last, _LAST_OUTLIER_PRIOR * doubted, _OUTLIER_PRIOR * (company >= 1))
    return chance * (len(devices) >= 4)


def _logged_parts(runs: Runs) -> list[tuple[np.ndarray, list[float], float]]:
    """The seconds of each part of a step that was logged, its weights, and its noise."""
    return [
        (runs.step_time - runs.sync_time, [1, 0, 1, 0, 0], 0.08),
        (runs.sync_time - runs.straggler_time, [0, 0, 0, 1, 0], 0.02),
        (runs.straggler_time, [0, 1, 0, 0, 0], 0.1),
        (runs.data_time, [0, 0, 1, 0, 0], 0.1),
    ]


def reference_scales(job: Job, runs: Runs) -> Scales:
    """The reference step: one at a typical run's batch, as quick as on the fewest devices."""
    batch = float(np.exp(np.log(runs.batch_per_device).mean()))
    steps = float(np.exp(np.log(runs.accumulation).mean()))
    smallest = runs.devices == runs.devices.min()
    bubble = job.pipeline_bubble or 0.0
    per_sample = (runs.step_time / runs.batch_per_device / (runs.accumulation + bubble))[smallest]
    layout = take(runs.layout, runs.devices.argmax())
    gradient, weights = layout.gradient_width, layout.weight_width
    # As in `laws.sharded_communication_time`, for each ZeRO stage.
    widths = gradient, gradient, (steps * gradient + weights) / 2, steps * (weights + gradient / 2)
    return Scales(
        model=job.model,
        cluster=job.cluster,
        seconds=float(np.median(per_sample) * batch * (steps + bubble)),
        batch=batch,
        accumulation=steps + bubble,
        moved=job.model.params * widths[int(layout.sharding)] / layout.weight_ranks,
        passes=(1.0, 1.0, (steps + 1) / 2, 1.5 * steps)[int(layout.sharding)],
        knee_scale=size_factor(job.model.params * gradient / layout.weight_ranks),
        rings=min(layout.tensor_parallel, float(job.devices_per_node)),
        replicas_per_node=max(job.devices_per_node / job.model_parallel, 1.0),
        overlap=-1.0 if job.overlap is None else float(job.overlap),
    )


def prepare(job: Job, runs: Runs, anchors: Anchors | None) -> Problem:
    """Pool the runs, add the logged parts of their steps and any benchmark, and pad."""
    scales = reference_scales(job, runs)
    log_time = np.log(runs.step_time / scales.seconds)
    cell, layout, value, halves = _part_repeats(*_pool(runs, log_time, _MAX_STEPS), log_time)
    repeats = np.bincount(cell)
    blocks = [(layout, _STEP, value, 0.0)]
    for part, parts, noise in _logged_parts(runs):
        share = np.clip(part / runs.step_time, 0, 1)
        logged = ~np.isnan(share)
        if logged.any():
            observed = (log_time + np.log(share + _FLOOR))[logged]
            _, where, pooled = _pool(runs.take(logged), observed, _MAX_PARTS)
            blocks.append((where, np.add(parts, _FLOOR * _STEP), pooled, noise))
    if anchors is not None and len(anchors.time):
        benchmarked = take(runs.layout, runs.devices.argmax())._replace(
            devices=anchors.devices, nodes=anchors.nodes
        )
        log_seconds = np.log(anchors.time / scales.seconds)
        blocks.append((as_matrix(benchmarked), _ALLREDUCE, log_seconds, _ANCHOR_NOISE))

    sizes = [len(block[2]) for block in blocks]
    length = next(length for length in CHUNKS if length >= sum(sizes))
    rows = np.minimum(np.arange(length), sum(sizes) - 1)
    block_of = np.repeat(np.arange(len(blocks)), sizes)[rows]
    padded = np.concatenate([block[0] for block in blocks], axis=1)[:, rows]
    devices, nodes = Layout(*padded).devices, Layout(*padded).nodes
    basis = np.clip(np.log2(devices) + 1 - np.arange(DRIFT)[:, None], 0, 1)
    basis[1:, block_of > 0] = 0
    real, same_layout = np.arange(length) < sum(sizes), group_rows(block_of, devices, nodes)
    weight = real / (1 + _CORRELATION * (np.bincount(same_layout, real)[same_layout] - 1))
    weight *= np.minimum(_MOST_WEIGHT / np.bincount(block_of, weight), 1)[block_of]
    outlier_prior = np.zeros(length)
    outlier_prior[: sizes[0]] = np.where(
        halves, 0.5, _outlier_priors(Layout(*layout), value) / repeats**2
    )
    data = Observations(
        layout=padded,
        parts=np.array([block[1] for block in blocks])[block_of].T,
        value=np.concatenate([block[2] for block in blocks])[rows],
        basis=basis,
        weight=weight,
        outlier_prior=outlier_prior,
        # A run that nothing can stand in for is believed: its tails are nearly normal.
        degrees=np.where((outlier_prior > _LAST_OUTLIER_PRIOR) | (block_of > 0), 4.0, 15.0),
    )
    freedom = len(cell) - len(repeats)
    deviation = np.minimum(np.abs(log_time - value[cell]), 0.3)
    scatter = float(np.sqrt(np.sum(deviation**2) / max(freedom, 1)))
    own_noise = np.array([block[3] for block in blocks])[block_of]
    rounding = group_mean(rounding_noise(job, runs), cell)
    return Problem(data, scales, cell, repeats, own_noise, (scatter, freedom), rounding)
