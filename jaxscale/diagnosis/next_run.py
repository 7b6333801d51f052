"""The one further measurement that would most narrow a prediction, for what it costs."""

from typing import NamedTuple

import numpy as np

from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.evaluation import take
from jaxscale.fitting.scaling.inference import run_noise, with_run_noise
from jaxscale.fitting.scaling.layouts import at_sizes, complete_layouts

_WORTHWHILE = 0.45  # a run must give at least this share of the narrowing that the best one gives
_MOST_UNSHARDED = 5e9  # parameters that 80 GB hold, with their gradients and Adam's state


class NextRun(NamedTuple):
    """A run to make. Widths are high / low of the 90% interval at `target_devices`."""

    devices: int
    nodes: int
    batch_per_device: float | None
    accumulation: float | None
    target_devices: int
    width_now: float
    width_after: float
    narrowing: float


def _sizes(fit: TrainingFit, target: float) -> np.ndarray:
    """Device counts below the target: doublings, and whole nodes halfway between the last two."""
    job, doublings = fit.job, 2.0 ** np.arange(21)
    inside, across = job.model_parallel * doublings, job.devices_per_node * doublings
    sizes = np.union1d(inside[inside < job.devices_per_node], across)
    halfway = 1.5 * across[1:]
    sizes = np.union1d(sizes, halfway[2 * halfway > target])
    # A sharded model, or one too large not to be, may not fit on fewer devices than it has run on.
    large = (job.params or 0) / job.model_parallel > _MOST_UNSHARDED
    fewest = fit.runs.devices.min() if large or job.sharding != "none" else 1
    return sizes[(sizes % job.model_parallel == 0) & (sizes >= fewest) & (sizes < target)]


def _settings(layout: Layout) -> list[tuple[float, ...]]:
    fields = layout.devices, layout.nodes, layout.batch_per_device, layout.accumulation
    return list(zip(*np.round(fields, 6), strict=True))


def candidates(fit: TrainingFit, target: Layout) -> Layout | None:
    """Runs smaller than the target that were not made, at its batch and at smaller ones."""
    job, sizes = fit.job, _sizes(fit, target.devices[0])
    if not len(sizes):
        return None
    usual = complete_layouts(fit, devices=sizes)
    if target.nodes[0] > 1 and not fit.boundary_measured:
        # Where no full second node is smaller than the target, two partly filled ones will do.
        if usual.nodes.max() == 1:
            usual = usual._replace(nodes=np.where(usual.devices == sizes[-1], 2.0, 1.0))
        usual = take(usual, (usual.nodes > 1) & (usual.devices > job.model_parallel))
    settings = set(_settings(usual))
    if job.batch_known:
        batch, steps = target.batch_per_device[0], target.accumulation[0]
        few = np.ceil(job.pipeline_bubble or 0) + 1  # micro-steps that fill a pipeline
        variants = (batch, steps), (batch, few), (max(batch // 4, 1.0), few)
        settings |= {(*where[:2], *variant) for where in settings for variant in variants}
    new = sorted(settings - set(_settings(fit.runs.layout)))
    return at_sizes(fit, *np.transpose(new)) if new else None


def width_after(target: np.ndarray, outcome: np.ndarray, groups: int = 8) -> float:
    """The mean 90% width of `target` among draws that would give much the same `outcome`."""
    order = np.argsort(outcome)
    usable = len(order) // groups * groups
    x, y = (values[order][:usable].reshape(groups, -1) for values in (outcome, target))
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    slope = np.sum(x * y, axis=1, keepdims=True) / (np.sum(x * x, axis=1, keepdims=True) + 1e-18)
    # Hazen's quantiles, because the usual ones make a small group look narrow.
    low, high = np.quantile(y - slope * x, [0.05, 0.95], axis=1, method="hazen")
    return float(np.mean(high - low))


def next_run(fit: TrainingFit, asked: Layout) -> NextRun | None:
    """The run with the most narrowing for each device, among those that narrow much at all.

    It is for the largest of the layouts asked for. Each draw stands for one way that the run could
    turn out, so no refit is needed. None where every smaller run has been made.
    """
    target = take(asked, [asked.devices.argmax()])
    options = candidates(fit, target)
    if options is None:
        return None
    predicted = np.log(fit.over_draws(target).total[0])
    other_luck = with_run_noise(fit.posterior, fit.noise * np.roll(run_noise(), 1))
    outcomes = np.log(fit.over_draws(options, other_luck).total)
    now = float(np.ptp(np.quantile(predicted, [0.05, 0.95])))
    after = np.array([min(width_after(predicted, outcome), now) for outcome in outcomes])
    gain = 1 - after / max(now, 1e-12)
    value = np.where(gain >= _WORTHWHILE * gain.max(), (gain + 1e-9) / options.devices, -1)
    pick = int(value.argmax())
    run, known = take(options, pick), fit.job.batch_known
    return NextRun(
        devices=int(run.devices),
        nodes=int(run.nodes),
        batch_per_device=float(run.batch_per_device) if known else None,
        accumulation=float(run.accumulation) if known else None,
        target_devices=int(target.devices[0]),
        width_now=float(np.exp(now)),
        width_after=float(np.exp(after[pick])),
        narrowing=float(gain[pick]),
    )
