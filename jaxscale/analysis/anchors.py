"""What a benchmark of collectives says of a training job, and whether the job agrees."""

from statistics import geometric_mean

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.measured import BENCHMARK_SHARE
from jaxscale.core.evidence import Finding
from jaxscale.core.tables import OTHER_COLLECTIVES, Measurements
from jaxscale.core.units import format_duration, plural
from jaxscale.fitting.allreduce.equivalence import fit_as_allreduce
from jaxscale.fitting.allreduce.fit import CollectiveFit
from jaxscale.fitting.scaling.job import Facts, Job, Runs
from jaxscale.fitting.scaling.observations import Anchors, reference_scales
from jaxscale.fitting.scaling.reference import curve_rows, scaling_curve

_MOST_ANCHORS = 8
_LEAST_FULL_NODE = 4  # a sweep with fewer devices a node is likely to leave network cards idle
# A job disagrees if leaving one node costs it this share of a step, and more than a whole exchange
# with nothing overlapped. If it costs several, the job is likely on another network.
_NOTABLE, _SLOWER, _FAR_SLOWER = 0.1, 1.15, 3.0


def benchmarked(
    job: Job, collective: CollectiveFit | None, measurements: Measurements
) -> Anchors | None:
    """The benchmark's time for this job's gradient, on the fullest layouts that it measured."""
    if job.gradient_bytes is None or not job.time_known:
        return None
    fits = _fits(collective, measurements)
    times = {name: _gradient_times(job, fit) for name, fit in fits.items()}
    fullest = dict(sorted(layout for known in times.values() for layout in known))
    counts = [count for count in fullest if count == 1]
    counts += [count for count in fullest if count > 1][-_MOST_ANCHORS:]
    used, rows = _collectives_of(job.sharding, measurements.runs), []
    for layout in ((nodes, fullest[nodes]) for nodes in counts):
        known = {name: one[layout] for name, one in times.items() if layout in one}
        rows.append((layout[1], layout[0], _as_used(known, used)))
    return Anchors(*np.array(rows, float).T) if rows else None


def benchmarked_link(
    facts: Facts, collective: CollectiveFit | None, measurements: Measurements
) -> float | None:
    """The rating of a node's network that the benchmark implies, if it swept full nodes."""
    runs, speeds = measurements.runs, {}
    placed = runs["devices"] / runs["nodes"] if "nodes" in runs else pd.Series([np.nan])
    full = facts.devices_per_node or np.nan_to_num(placed.max(), nan=_LEAST_FULL_NODE)
    for name, fit in _fits(collective, measurements).items():
        for curve in fit.curves:
            if curve.nodes > 1 and curve.per_node >= full and curve.plateau.status == "measured":
                speeds[name] = curve.bandwidth
    sharding = facts.sharding or next(iter(runs.get("sharding", pd.Series()).dropna()), "none")
    return _as_used(speeds, _collectives_of(sharding, runs)) / BENCHMARK_SHARE if speeds else None


def _fits(collective: CollectiveFit | None, measurements: Measurements) -> dict[str, CollectiveFit]:
    """The all-reduce model that each benchmarked collective implies."""
    fits = {"all_reduce": collective}
    if len(others := measurements.other_collectives):
        fits |= {name: fit_as_allreduce(others, name) for name in OTHER_COLLECTIVES}
    # A trace's collectives are part of its run's step already, and may hold a wait.
    return {name: fit for name, fit in fits.items() if fit is not None and not fit.traced}


def _as_used(figures: dict[str, float], used: list[str]) -> float:
    """The mean figure of the collectives that a job uses. If none of them ran, any other's."""
    return geometric_mean([figures[n] for n in used if n in figures] or list(figures.values())[:1])


def _collectives_of(sharding: str, runs: pd.DataFrame) -> list[str]:
    used = ["all_reduce"] if sharding == "none" else ["all_gather", "reduce_scatter"]
    for degree, name in (("expert_parallel", "all_to_all"), ("pipeline_parallel", "send_recv")):
        if degree in runs and (runs[degree] > 1).any():
            used.append(name)
    return used


def _gradient_times(job: Job, fit: CollectiveFit) -> dict[tuple[int, int], float]:
    """Seconds for an all-reduce of the gradient, by the nodes and devices of each layout."""
    split, times = job.model_parallel, {}
    for curve in fit.curves:
        if curve.devices >= 2 * split:
            # The shards of the replicas on one node cross its link together.
            shards = min(split, job.devices_per_node) if curve.nodes > 1 else 1
            size = np.array((job.gradient_bytes or 0) / split * shards)
            times[curve.nodes, curve.devices] = float(curve.time(size))
    return times


def disagreement(job: Job, runs: Runs, anchors: Anchors | None) -> Finding | None:
    """A finding if the job loses more on leaving one node than the benchmark can explain."""
    if anchors is None or anchors.nodes.max() == 1:
        return None
    curve = scaling_curve(runs.take(curve_rows(job, runs)))
    first = int(np.argmax(curve.nodes > 1))
    work = curve.batch_per_device * curve.accumulation
    if first == 0 or work[first] != work[first - 1]:
        return None
    step = curve.step_time - np.nan_to_num(curve.straggler_time) - np.nan_to_num(curve.data_time)
    lost = step[first] - step[first - 1]
    one_allreduce = (job.gradient_bytes or np.nan) / curve.layout.weight_ranks[first]
    expected = anchors.time.max() * reference_scales(job, runs).moved / one_allreduce
    if lost < max(_NOTABLE * step[first], _SLOWER * expected):
        return None
    hint = (
        "If it is of this cluster, the job may not be using its network: compare the two with "
        "NCCL_DEBUG=INFO."
        if lost > _FAR_SLOWER * expected
        else "Small buckets or stragglers can cost that much: `jaxscale.Recorder` shows which."
    )
    return Finding(
        "slower_than_benchmark",
        f"By the all-reduce log, a step's exchange takes at most {format_duration(expected)}, but "
        f"on {plural(curve.nodes[first], 'node')} the job loses {format_duration(lost)} a step. "
        f"The predictions leave that log out. {hint}",
    )


def agreed(job: Job, runs: Runs, anchors: Anchors | None) -> Anchors | None:
    """`anchors`, less those between nodes if the runs disagree with them."""
    if anchors is None or disagreement(job, runs, anchors) is None:
        return anchors
    inside = anchors.nodes == 1
    return Anchors(*(column[inside] for column in anchors)) if inside.any() else None
