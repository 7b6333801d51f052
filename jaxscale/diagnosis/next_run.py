"""The further runs that would most narrow a prediction, for what they cost."""

from typing import NamedTuple

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.units import format_number, plural
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows, first
from jaxscale.fitting.scaling.vouching import state_bytes

SHORT_RUN = 20  # steps
_START_UP = 300  # seconds to start and compile
_WORTHWHILE = 0.45  # a run must give at least this share of the narrowing that the best one gives
_LEAST_NARROWING = 0.05
_DOUBLINGS = 2.0 ** np.arange(21)


class NextRun(NamedTuple):
    """A run to make. Widths are high / low of the 90% interval at `target_devices`.

    Attributes:
        device_hours: about what a short run takes, with the time to start, where that is known.
    """

    devices: int
    nodes: int
    batch_per_device: float | None
    accumulation: float | None
    target_devices: int
    width_now: float
    width_after: float
    narrowing: float
    device_hours: float | None


def _settings(layout: Layout) -> list[tuple[float, ...]]:
    fields = layout.devices, layout.nodes, layout.batch_per_device, layout.accumulation
    return list(zip(*np.round(fields, 6), strict=True))


def _smaller_sizes(posterior: Posterior, target: Rows) -> np.ndarray:
    """Device counts below the target: doublings, and whole nodes halfway between the last two."""
    layout, node, runs = first(target.layout), target.cluster.devices_per_node[0], posterior.runs
    inside, across = layout.model_parallel * _DOUBLINGS, node * _DOUBLINGS
    halfway = 1.5 * across[1:]
    sizes = np.unique([*inside[inside < node], *across, *halfway[2 * halfway > layout.devices]])
    # A sharded model, or one too large not to be, may not fit on fewer devices than it has run on.
    large = state_bytes(target.model.params[0], layout) > Cluster().memory
    fewest = runs.layout.devices.min() if large or layout.sharding else 1
    whole = sizes % round(layout.model_parallel) == 0
    return sizes[whole & (sizes >= fewest) & (sizes < layout.devices)]


def _other_sizes_and_batches(posterior: Posterior, target: Rows) -> set[tuple[float, ...]]:
    """For a job of unknown shape: smaller runs, at the target's batch and at smaller ones."""
    layout, sizes = first(target.layout), _smaller_sizes(posterior, target)
    if not len(sizes):
        return set()
    usual = request(posterior, hardware=target.node, checked=False, devices=sizes).layout
    wanted = np.full(len(sizes), True)
    if layout.nodes > 1 and not posterior.known.network:
        # Where no full second node is smaller than the target, two partly filled ones will do.
        if usual.nodes.max() == 1:
            usual = usual._replace(nodes=np.where(usual.devices == sizes[-1], 2.0, 1.0))
        wanted = (usual.nodes > 1) & (usual.devices > layout.model_parallel)
    settings = {one for one, keep in zip(_settings(usual), wanted, strict=True) if keep}
    if posterior.known.batch:
        batch, steps = layout.batch_per_device, layout.accumulation
        few = np.ceil(layout.idle_micro_steps) + 1  # micro-steps that fill a pipeline
        variants = (batch, steps), (batch, few), (max(batch // 4, 1.0), few)
        settings |= {(*where[:2], *variant) for where in settings for variant in variants}
    return settings


def _fewer_replicas(target: Rows) -> set[tuple[float, ...]]:
    """For a known shape: the target on fewer replicas, each of which keeps its own work."""
    layout, node = first(target.layout), int(target.cluster.devices_per_node[0])
    least = np.lcm(
        int(layout.model_parallel), int(layout.expert_parallel * layout.pipeline_parallel)
    )
    devices = least * _DOUBLINGS
    devices = devices[devices <= max(layout.devices / 2, least)]
    # A node is rented whole, so a run fills one.
    devices = np.maximum(devices, min(layout.devices, np.lcm(least, node)))
    return set(_settings(target.at(devices=devices).layout))


def candidates(posterior: Posterior, target: Rows, confidence: float = 0.5) -> Rows:
    """Runs that are smaller than `target`, were not made, and fit in memory with `confidence`."""
    shape, runs = posterior.known.shape, posterior.runs
    settings = _fewer_replicas(target) if shape else _other_sizes_and_batches(posterior, target)
    alike = (runs.model.params == target.model.params) & (runs.accelerator == target.accelerator)
    for name in ("tensor_parallel", "pipeline_parallel"):
        alike &= getattr(runs.layout, name) == getattr(target.layout, name)
    if not (new := sorted(settings - set(_settings(runs.take(alike).layout)))):
        return target.take(slice(0))
    devices, nodes, batch, steps = np.transpose(new)
    options = target.at(devices=devices, nodes=nodes, batch_per_device=batch, accumulation=steps)
    if not shape:
        return options
    return options.take(np.mean(posterior.fullness_draws(options) < 1, axis=1) >= confidence)


def _width_after(target: np.ndarray, outcome: np.ndarray, groups: int = 8) -> float:
    """The mean 90% width of `target` among draws that would give much the same `outcome`."""
    order = np.argsort(outcome)
    usable = len(order) // groups * groups
    x, y = (values[order][:usable].reshape(groups, -1) for values in (outcome, target))
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    slope = np.sum(x * y, axis=1, keepdims=True) / (np.sum(x * x, axis=1, keepdims=True) + 1e-18)
    # Hazen's quantiles, because the usual ones make a small group look narrow.
    low, high = np.quantile(y - slope * x, [0.05, 0.95], axis=1, method="hazen")
    return float(np.mean(high - low))


def next_runs(posterior: Posterior, target: Rows, confidence: float = 0.5) -> list[NextRun]:
    """The runs that narrow one row's prediction much, by their narrowing for each device.

    Each draw stands for one way that a run could turn out, so no refit is needed.
    """
    options, known = candidates(posterior, target, confidence), posterior.known
    if not len(options):
        return []
    predicted, outcomes = np.log(posterior.time_draws(target)[0]), posterior.time_draws(options, 1)
    now = float(np.ptp(np.quantile(predicted, [0.05, 0.95])))
    after = np.array([min(_width_after(predicted, one), now) for one in np.log(outcomes)])
    gain, layout = 1 - after / max(now, 1e-12), options.layout
    hours = layout.devices * (_START_UP + SHORT_RUN * np.median(outcomes, axis=1)) / 3600
    return [
        NextRun(
            devices=int(layout.devices[pick]),
            nodes=int(layout.nodes[pick]),
            batch_per_device=float(layout.batch_per_device[pick]) if known.batch else None,
            accumulation=float(layout.accumulation[pick]) if known.batch else None,
            target_devices=int(target.layout.devices[0]),
            width_now=float(np.exp(now)),
            width_after=float(np.exp(after[pick])),
            narrowing=float(gain[pick]),
            device_hours=float(hours[pick]) if known.shape else None,
        )
        for pick in np.argsort(-(gain + 1e-9) / layout.devices, kind="stable")
        if gain[pick] >= _WORTHWHILE * gain.max()
    ]


def in_words(run: NextRun, accumulates: bool) -> str:
    """`accumulates` says whether any measured run does, which makes even one micro-step news."""
    text = f"{plural(run.devices, 'device')} on {plural(run.nodes, 'node')}"
    if run.batch_per_device is not None:
        text += f" at batch {run.batch_per_device:g} each"
        if accumulates or run.accumulation != 1:
            text += f", accumulation {run.accumulation:g}"
    if run.device_hours is not None:
        text += f": about {format_number(run.device_hours)} device-hours for {SHORT_RUN} steps"
    size = plural(run.target_devices, "device")
    if run.narrowing < _LEAST_NARROWING:
        return f"No smaller run would much narrow the interval at {size}. The best is {text}."
    return f"{text}. It should narrow the interval at {size} by about {run.narrowing:.0%}."
