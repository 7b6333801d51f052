"""Effective bandwidth from a fit, and whether the runs measure it or only bound it."""

from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Bandwidth, Estimate, at_least
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.evaluation import over_draws, quantiles, take
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import Anchors
from jaxscale.laws.timing import Step

_MOST_LAYOUTS = 8
_VISIBLE = 0.025  # the least share of a step that can be told from other overheads
# Overlap of each draw, where the runs cannot tell it: any share is as likely as another.
_ANY_OVERLAP = (np.arange(512) * 0.6180339887) % 1


class LayoutBandwidth(NamedTuple):
    """The effective bandwidth on one layout."""

    devices: int
    nodes: int
    bandwidth: Estimate


def _layouts(job: Job, runs: Runs, anchors: Anchors | None) -> list[tuple[float, float]]:
    """The fullest layout on each number of nodes: one node, and the largest few."""
    devices, nodes = runs.devices, runs.nodes
    if anchors is not None:
        devices, nodes = np.append(devices, anchors.devices), np.append(nodes, anchors.nodes)
    several = devices > job.model_parallel
    counts = np.unique(nodes[several])
    kept = np.union1d(counts[-_MOST_LAYOUTS + 1 :], counts[counts == 1])
    return [(devices[nodes == count].max(), count) for count in kept]


def _has_baseline(runs: Runs, devices: float, nodes: float) -> bool:
    """Whether something shows how long the step would take without this layout's link."""
    quieter = runs.nodes == 1 if nodes > 1 else runs.devices < devices
    work = runs.batch_per_device * runs.accumulation
    return bool(quieter.any() or work.max() > 1.5 * work.min() or (runs.sync_time > 0).any())


def _with_drift(step: Step) -> Any:
    """The all-reduce's duration in a job, which the drift stretches with the whole step."""
    return step.allreduce * step.total / (step.total - step.unexplained)


def _estimate(
    job: Job, step: Step, sent: float, micro_steps: float, anchored: bool, baseline: bool
) -> Estimate:
    """The estimate from one layout's breakdown, whose fields hold draws."""
    duration = step.allreduce if anchored else _with_drift(step)
    low, middle, high = quantiles(sent / duration, [0.05, 0.5, 0.95])
    exposed = step.intra_node + step.inter_node
    least, most = quantiles(exposed / step.total, [0.05, 0.95])
    sharp = most < 1.3 * least and (job.overlap is not None or least > _VISIBLE)
    window = step.compute / (1 if job.sharding in ("zero2", "fsdp") else micro_steps)
    moved = sent * step.communication / step.allreduce
    if anchored or sharp or (baseline and least > _VISIBLE and most < 6 * least):
        if not anchored and job.overlap is None and np.ptp(np.log([low, high])) > 0.1:
            hidden = np.resize(_ANY_OVERLAP, len(window)) * window
            low = min(low, quantiles(moved / (exposed + hidden), 0.1))
            high = max(high, quantiles(moved / exposed, 0.5))
        return Estimate(float(middle), float(low), float(high), "measured")
    # All the time that was lost, and all that could have been hidden, may be communication.
    unseen = window * (1 if job.overlap is None else job.overlap)
    longest = np.maximum(step.total - step.compute, exposed) + unseen if baseline else step.total
    return at_least(min(low, quantiles(moved / longest, 0.05)))


def by_layout(
    job: Job, runs: Runs, draws: Coefficients, anchors: Anchors | None
) -> tuple[LayoutBandwidth, ...]:
    """The B that puts each layout's all-reduce into 2 (N - 1) / N * |g| / B."""
    layouts = _layouts(job, runs, anchors)
    if job.gradient_bytes is None or not job.time_known or not layouts:
        return ()
    # Communication shows most in a layout's shortest step.
    work = runs.batch_per_device * runs.accumulation
    rows = [
        np.where((runs.devices == devices) & (runs.nodes == nodes), work, work.max() + 1).argmin()
        for devices, nodes in layouts
    ]
    counts, hosts = np.transpose(layouts)
    shortest = take(runs.layout, rows)._replace(devices=counts, nodes=hosts)
    # A large shard group waits on latency, which says nothing of a plain all-reduce's bandwidth.
    plain = draws._replace(shard_knee=0 * draws.shard_knee)
    steps = over_draws(plain, job.model, shortest, job.cluster)
    found = []
    for index, (devices, nodes) in enumerate(layouts):
        split = shortest.weight_ranks[index]
        estimate = _estimate(
            job,
            Step(*(field[index] for field in steps)),
            sent=2 * (1 - split / devices) * job.gradient_bytes / split,
            micro_steps=runs.accumulation[rows[index]] + (job.pipeline_bubble or 0),
            anchored=anchors is not None and bool(((anchors.nodes > 1) == (nodes > 1)).any()),
            baseline=_has_baseline(runs, devices, nodes),
        )
        found.append(LayoutBandwidth(int(devices), int(nodes), estimate))
    return tuple(found)


def summarise(layouts: tuple[LayoutBandwidth, ...]) -> Bandwidth:
    """The bandwidth inside a node, and that of the largest layout across nodes."""
    inside = [layout.bandwidth for layout in layouts if layout.nodes == 1]
    across = [layout.bandwidth for layout in layouts if layout.nodes > 1]
    return Bandwidth(inside[-1] if inside else UNKNOWN, across[-1] if across else UNKNOWN)


def allreduce_time(
    job: Job, draws: Coefficients, size_bytes: Any, devices: Any, nodes: Any
) -> np.ndarray:
    """Median seconds to all-reduce `size_bytes`, at the effective bandwidth of each layout."""
    size, devices, nodes = np.broadcast_arrays(size_bytes, devices, nodes)
    if not np.all((size >= 0) & (nodes >= 1) & (devices >= nodes)):
        raise InputError("allreduce_time needs size_bytes >= 0 and devices >= nodes >= 1.")
    layouts, layout_of = np.unique([devices.ravel(), nodes.ravel()], axis=1, return_inverse=True)
    plain = Layout(layouts[0], nodes=layouts[1], gradient_width=1.0)
    steps = over_draws(draws._replace(continuation=None), job.model, plain, job.cluster)
    whole = np.median(_with_drift(steps), axis=1)
    share = size / job.model.params
    return whole[layout_of.reshape(size.shape)] * share * (devices > 1)
