"""Findings from the runs table alone. `findings_words` has their sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxscale.core.evidence import Finding
from jaxscale.core.units import DTYPE_BYTES
from jaxscale.diagnosis import findings_words as words
from jaxscale.diagnosis import knee_words
from jaxscale.diagnosis.impossible import impossible_figures
from jaxscale.diagnosis.knee import find_knee
from jaxscale.diagnosis.remedies import remedies
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.bandwidth import summarise

HEALTHY = 0.85  # the least efficiency that needs no explaining
_NOTABLE = 0.07  # the least loss that is worth a finding of its own
_SUPERLINEAR = 1.05

# A cause of lost throughput, with the share that it takes.
Cause = tuple[float, Finding]


def _per_device(fit: TrainingFit) -> np.ndarray:
    return fit.curve.throughput / fit.curve.devices


def _inside(fit: TrainingFit) -> int:
    """The index of the curve's largest run before it leaves one node; 0 if it starts beyond."""
    return max(int(np.cumprod(fit.curve.nodes == 1).sum()) - 1, 0)


def _logged_loading(fit: TrainingFit) -> Iterator[Cause]:
    share = fit.curve.data_time[-1] / fit.curve.step_time[-1]
    if share > 0.1:
        yield share, Finding("data_loading", words.logged_loading(share, fit.curve.devices[-1]))


def _fixed_cost(fit: TrainingFit) -> np.ndarray:
    """For each run of the curve, the share of its step that is compute no batch can shrink."""
    return fit.best.fixed_time * fit.curve.accumulation / fit.at_best_fit(fit.curve.layout).total


def _shrinking_batch(fit: TrainingFit) -> Iterator[Cause]:
    curve = fit.curve
    if curve.batch_per_device[-1] >= curve.batch_per_device[0]:
        return
    share = np.diff(_fixed_cost(fit)[[0, -1]])[0]
    if share > 2 * _NOTABLE:
        batch = curve.batch_per_device[-1] if fit.job.batch_known else None
        yield share, Finding("batch_too_small", words.shrinking_batch(batch, _fixed_cost(fit)[-1]))


def _growing_bubble(fit: TrainingFit) -> Iterator[Cause]:
    bubble, steps = fit.job.pipeline_bubble or 0, fit.curve.accumulation[[0, -1]]
    before, idle = bubble / (steps + bubble)
    if idle - before > _NOTABLE:
        yield idle - before, Finding("batch_too_small", words.growing_bubble(steps[-1], idle))


def _loss(fit: TrainingFit, first: int, last: int) -> float:
    """The share of per-device throughput lost between two runs, the batch's own effect aside."""
    ends = fit.curve.take(np.array([first, last]))
    useful = fit.at_best_fit(ends.layout).compute / ends.step_time
    return float(1 - useful[1] / useful[0])


def _inside_a_node(fit: TrainingFit) -> Iterator[Cause]:
    curve, last = fit.curve, _inside(fit)
    if last == 0 or any(_logged_loading(fit)):
        return
    rate, devices = curve.throughput, curve.devices
    loss = 1 - _per_device(fit)[last] / _per_device(fit)[0]
    gain = rate[last] / rate[last - 1]
    if 0.85 < gain < 1.12 and devices[last] >= 1.5 * devices[last - 1]:
        flat = int(np.argmax(rate[: last + 1] > 0.88 * rate[last]))
        message = words.flat_throughput(devices[min(flat, last - 1)], devices[last])
        yield loss, Finding("data_loading", message)
    elif _loss(fit, 0, last) > _NOTABLE:
        message = words.loss_inside_a_node(devices[0], devices[last], loss, rate[last] < rate[0])
        yield _loss(fit, 0, last), Finding("intra_node_communication", message)


def _between_nodes(
    fit: TrainingFit, posterior: Posterior, last: int, path_known: bool
) -> Iterator[Cause]:
    """The loss from leaving one node up to the curve's run `last`."""
    curve, first = fit.curve, _inside(fit)
    if last <= first or curve.nodes[last] == 1 or (cost := _loss(fit, first, last)) <= _NOTABLE:
        return
    loss = 1 - _per_device(fit)[last] / _per_device(fit)[first]
    # A network costs most at the second node. Stragglers cost a little at every doubling.
    if curve.nodes[first] > 1 or _loss(fit, first, first + 1) <= cost / 2:
        advice = words.ALLREDUCE_OR_STRAGGLERS
    elif fit.job.sharding in ("zero2", "fsdp"):
        advice = words.SHARDED_TRAFFIC
    else:
        advice = words.slow_link(wide_gradients=DTYPE_BYTES[fit.job.gradient_dtype] > 2)
    if fit.job.sharding in ("zero2", "fsdp") and last == len(curve.devices) - 1:
        advice += knee_words.remedies(remedies(posterior), fit.job)
    nodes = curve.nodes[first], curve.nodes[last]
    message = words.loss_between_nodes(*nodes, loss, advice, path_known)
    yield cost, Finding("inter_node_communication", message)


def _link_rating(fit: TrainingFit) -> Iterator[Finding]:
    found, link = summarise(fit.bandwidths).inter_node, fit.job.link
    sharing = int(min(fit.layout.tensor_parallel, fit.job.devices_per_node))
    slow = _per_device(fit)[-1] < HEALTHY * _per_device(fit)[0]
    if slow and link and found.value and found.high and found.high * sharing < 0.5 * link:
        message = words.below_link_rating(found.value * sharing, sharing, link)
        yield Finding("below_link_rating", message)


def _superlinear(fit: TrainingFit) -> Iterator[Finding]:
    curve = fit.curve
    gains = _per_device(fit)[1:] / _per_device(fit)[:-1]
    if gains.max(initial=1) > _SUPERLINEAR:
        at = int(gains.argmax())
        changed = fit.job.batch_known and np.ptp(curve.batch_per_device[at : at + 2]) > 0
        message = words.superlinear(
            gains[at] - 1, curve.devices[at], curve.devices[at + 1], changed
        )
        yield Finding("superlinear", message)


def _outliers(fit: TrainingFit) -> Iterator[Finding]:
    if not fit.outliers.any():
        return
    bad = fit.runs.take(fit.outliers)
    ratio = fit.at_best_fit(bad.layout).total / bad.step_time
    order = np.argsort(-np.abs(np.log(ratio)))
    runs = [(bad.devices[row], bad.throughput[row], float(ratio[row])) for row in order]
    yield Finding("outlier", words.outliers(runs, fit.job.unit))


def _boundary(fit: TrainingFit) -> Iterator[Finding]:
    if not fit.boundary_measured:
        yield Finding("boundary_not_measured", words.BOUNDARY_NOT_MEASURED)


def causes(fit: TrainingFit, posterior: Posterior, table: pd.DataFrame) -> list[Finding]:
    """Why the job falls short of linear, the largest cause first; or that it is healthy."""
    kept = _per_device(fit)[-1] / _per_device(fit)[0]
    found, knee = list(_logged_loading(fit)), find_knee(fit)
    if knee is not None:
        message = knee_words.knee(knee, fit.curve, remedies(posterior), fit.job)
        found.append((knee.share, Finding("knee", message)))
    if kept < HEALTHY:
        path_known = "transport" in table and bool(table["transport"].notna().any())
        found += [*_shrinking_batch(fit), *_growing_bubble(fit), *_inside_a_node(fit)]
        last = len(fit.curve.devices) - 1 if knee is None else knee.before
        found += _between_nodes(fit, posterior, last, path_known)
    ranked = [finding for _, finding in sorted(found, key=lambda cause: -cause[0])]
    if named := impossible_figures(fit, table) + ranked:
        return named
    if len(fit.curve.devices) < 2:
        return []
    message = words.efficiency_kept(kept, fit.curve.devices[-1], kept >= HEALTHY)
    return [Finding("healthy" if kept >= HEALTHY else "cause_unclear", message)]


def remarks(fit: TrainingFit) -> list[Finding]:
    """What is odd or missing in the runs themselves."""
    return [*_link_rating(fit), *_superlinear(fit), *_outliers(fit), *_boundary(fit)]


def transport(table: pd.DataFrame) -> list[Finding]:
    """What NCCL's own lines say about the network."""
    # On one node NCCL picks a network too, but sends nothing over it.
    if np.any((table.get("transport") == "socket") & (table.get("nodes") != 1)):
        return [Finding("socket_fallback", words.SOCKET_FALLBACK)]
    return []
