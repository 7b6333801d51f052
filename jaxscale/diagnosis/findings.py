"""What a scaling curve shows. Each message gives the evidence, then the next thing to try."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxscale.core.evidence import Finding
from jaxscale.core.units import (
    DTYPE_BYTES,
    GENERATING_UNITS,
    format_bandwidth,
    format_number,
    listing,
    plural,
)
from jaxscale.diagnosis import knee, remedies
from jaxscale.diagnosis.impossible import impossible_figures
from jaxscale.diagnosis.ranks_gap import ALARM
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.bandwidth import summarise
from jaxscale.fitting.scaling.observations import group_rows

HEALTHY = 0.85  # the least efficiency that needs no explaining
_NOTABLE = 0.07  # the least loss that is worth a finding of its own
_SUPERLINEAR = 1.05

# A cause of lost throughput: the share that it takes, its code and its message.
Cause = tuple[float, str, str]


def _per_device(fit: TrainingFit) -> np.ndarray:
    return fit.curve.throughput / fit.curve.devices


def _inside(fit: TrainingFit) -> int:
    """The index of the curve's largest run before it leaves one node; 0 if it starts beyond."""
    return max(int(np.cumprod(fit.curve.nodes == 1).sum()) - 1, 0)


def _fixed_cost(fit: TrainingFit) -> np.ndarray:
    """For each run of the curve, the share of its step that is compute no batch can shrink."""
    return fit.best.fixed_time * fit.curve.accumulation / fit.at_best_fit(fit.curve.layout).total


def _shrinking_batch(fit: TrainingFit) -> Iterator[Cause]:
    curve = fit.curve
    if curve.batch_per_device[-1] >= curve.batch_per_device[0]:
        return
    share = np.diff(_fixed_cost(fit)[[0, -1]])[0]
    if share > 2 * _NOTABLE:
        size = f", to {curve.batch_per_device[-1]:g}" if fit.job.batch_known else ""
        message = (
            f"The batch per device shrinks as devices are added{size}, and a cost that does not "
            f"shrink with it takes about {_fixed_cost(fit)[-1]:.0%} of the largest run's step. "
            "Communication would look alike: time one device at that batch to tell. If it is slow "
            "too, raise the global batch."
        )
        yield share, "batch_too_small", message


def _growing_bubble(fit: TrainingFit) -> Iterator[Cause]:
    bubble, steps = fit.job.pipeline_bubble or 0, fit.curve.accumulation[[0, -1]]
    before, idle = bubble / (steps + bubble)
    if idle - before > _NOTABLE:
        message = (
            f"With {steps[-1]:g} micro-steps in a step, the pipeline idles for {idle:.0%} of it. "
            "Raise the global batch, interleave the stages, or use fewer of them."
        )
        yield idle - before, "batch_too_small", message


def _loss(fit: TrainingFit, first: int, last: int) -> float:
    """The share of per-device throughput lost between two runs, the batch's own effect aside."""
    ends = fit.curve.take(np.array([first, last]))
    useful = fit.at_best_fit(ends.layout).compute / ends.step_time
    return float(1 - useful[1] / useful[0])


def _inside_a_node(fit: TrainingFit) -> Iterator[Cause]:
    curve, last = fit.curve, _inside(fit)
    if last == 0 or curve.data_time[-1] > ALARM * curve.step_time[-1]:
        return
    rate, devices = curve.throughput, curve.devices
    loss = 1 - _per_device(fit)[last] / _per_device(fit)[0]
    gain = rate[last] / rate[last - 1]
    if 0.85 < gain < 1.12 and devices[last] >= 1.5 * devices[last - 1]:
        flat = int(np.argmax(rate[: last + 1] > 0.88 * rate[last]))
        message = (
            f"Throughput stays flat from {devices[min(flat, last - 1)]:.0f} to {devices[last]:.0f} "
            "devices, so they likely wait for one shared data loader; a slow link between them "
            "would look alike. Rerun on synthetic data: if that scales, it is the loader."
        )
        yield loss, "data_loading", message
    elif _loss(fit, 0, last) > _NOTABLE:
        worse = "the job gets slower and " if rate[last] < rate[0] else ""
        message = (
            f"From {devices[0]:.0f} to {devices[last]:.0f} devices in one node, {worse}each device "
            f"loses {loss:.0%}: the all-reduce, or else a shared CPU or loader. Rerun on synthetic "
            "data to tell; if the loss stays, run `jaxscale bench` and check peer-to-peer "
            "(`nvidia-smi topo -m`)."
        )
        yield _loss(fit, 0, last), "intra_node_communication", message


def _between_nodes(
    fit: TrainingFit, posterior: Posterior, last: int, path_known: bool
) -> Iterator[Cause]:
    """The loss from leaving one node up to the curve's run `last`."""
    curve, first = fit.curve, _inside(fit)
    if last <= first or curve.nodes[last] == 1 or (cost := _loss(fit, first, last)) <= _NOTABLE:
        return
    shrunk = curve.batch_per_device[last] < curve.batch_per_device[first]
    loss = cost if shrunk else 1 - _per_device(fit)[last] / _per_device(fit)[first]
    # A network costs most at the second node. Stragglers cost a little at every doubling.
    at_second = curve.nodes[first] == 1 and _loss(fit, first, first + 1) > cost / 2
    if not at_second:
        advice = (
            "That is the all-reduce, or else stragglers: record step times with "
            "`jaxscale.Recorder` to tell."
        )
    elif fit.job.sharding in ("zero2", "fsdp"):
        advice = (
            "The shards cross the network in every micro-step. Check the link with "
            "`jaxscale bench`."
        )
    else:
        narrower = "bf16 gradients, " if DTYPE_BYTES[fit.job.gradient_dtype] > 2 else ""
        advice = (
            f"Check the link with `jaxscale bench`; {narrower}a larger batch or accumulation would "
            "cut its share."
        )
    if fit.job.sharding in ("zero2", "fsdp") and last == len(curve.devices) - 1:
        advice += remedies.in_words(posterior)
    advice += "" if path_known else " NCCL_DEBUG=INFO shows whether NCCL fell back to sockets."
    where = f"From {plural(curve.nodes[first], 'node')} to {curve.nodes[last]:.0f}"
    second_costs_most = at_second and curve.nodes[first + 1] == 2 < curve.nodes[last]
    most = ", and the second node costs the most" if second_costs_most else ""
    aside = ", beside what its smaller batch costs" if shrunk else ""
    message = f"{where}, each device loses {loss:.0%} of its throughput{aside}{most}. {advice}"
    yield cost, "inter_node_communication", message


def _spread_out(fit: TrainingFit) -> Iterator[Cause]:
    """The worst loss from putting one node's devices, at the same batch, on several."""
    runs, layout = fit.runs, fit.runs.layout
    job = group_rows(layout.devices, layout.batch_per_device, layout.accumulation)
    packed = pd.Series(np.where(runs.nodes == 1, runs.step_time, np.nan)).groupby(job)
    ratio = np.nan_to_num(runs.step_time / packed.transform("median").to_numpy()) * (runs.nodes > 1)
    if ratio[row := ratio.argmax()] > 1 / HEALTHY:
        message = (
            f"The same {runs.devices[row]:.0f} devices take {format_number(ratio[row])} times as "
            f"long on {runs.nodes[row]:.0f} nodes as on one, so the network costs that. Keep them "
            "in one node if you can, or check the link with `jaxscale bench`."
        )
        yield 1 - 1 / ratio[row], "inter_node_communication", message


def _link_rating(fit: TrainingFit) -> Iterator[Finding]:
    found, link = summarise(fit.bandwidths).inter_node, fit.job.link
    sharing = int(min(fit.layout.tensor_parallel, fit.job.devices_per_node))
    slow = _per_device(fit)[-1] < HEALTHY * _per_device(fit)[0]
    if slow and link and found.value and found.high and found.high * sharing < 0.5 * link:
        speed, at_once = found.value * sharing, f" in {sharing} rings at once" * (sharing > 1)
        yield Finding(
            "below_link_rating",
            f"Nodes exchange {format_bandwidth(speed)}{at_once}, {speed / link:.0%} of the link's "
            f"{format_bandwidth(link)}. Check that the job uses the fast interface "
            "(NCCL_SOCKET_IFNAME, NCCL_IB_HCA), and run nccl-tests.",
        )


def _superlinear(fit: TrainingFit) -> Iterator[Finding]:
    curve = fit.curve
    gains = _per_device(fit)[1:] / _per_device(fit)[:-1]
    if gains.max(initial=1) > _SUPERLINEAR:
        at = int(gains.argmax())
        advice = "Check that both used the same settings (CPU binding, data cache), or rerun them."
        if fit.job.batch_known and np.ptp(curve.batch_per_device[at : at + 2]) > 0:
            advice = "The batch per device changed between them, which may be why."
        where = f"at {curve.devices[at + 1]:.0f} devices than at {curve.devices[at]:.0f}"
        yield Finding("superlinear", f"Each device is {gains[at] - 1:.0%} faster {where}. {advice}")


def _outliers(fit: TrainingFit) -> Iterator[Finding]:
    if not fit.outliers.any():
        return
    bad = fit.runs.take(fit.outliers)
    ratio = fit.at_best_fit(bad.layout).total / bad.step_time
    named = [
        f"{format_number(bad.throughput[row])} {fit.job.unit} on "
        f"{plural(bad.devices[row], 'device')} is {abs(ratio[row] - 1):.0%} "
        f"{'above' if ratio[row] > 1 else 'below'} the trend"
        for row in np.argsort(-np.abs(np.log(ratio)))
    ]
    them = "it" if len(named) == 1 else "them"
    yield Finding("outlier", f"{listing(named, 3, '; ')}. The fit leaves {them} out. Rerun {them}.")


def _boundary(fit: TrainingFit) -> Iterator[Finding]:
    if not fit.boundary_measured:
        yield Finding(
            "boundary_not_measured",
            "No run sent gradients between nodes, and one node says nothing about the network. "
            "Measure a run on two nodes, or add an all-reduce log from two.",
        )


def causes(fit: TrainingFit, posterior: Posterior, table: pd.DataFrame) -> list[Finding]:
    """Why the job falls short of linear, the largest cause first; or that it is healthy."""
    kept = _per_device(fit)[-1] / _per_device(fit)[0]
    found: list[Cause] = []
    if (bend := knee.find_knee(fit)) is not None:
        message = knee.in_words(bend, fit.curve) + remedies.in_words(posterior)
        found.append((bend.share, "knee", message))
    if kept < HEALTHY:
        path_known = "transport" in table and bool(table["transport"].notna().any())
        found += [*_shrinking_batch(fit), *_growing_bubble(fit), *_inside_a_node(fit)]
        last = len(fit.curve.devices) - 1 if bend is None else bend.before
        found += _between_nodes(fit, posterior, last, path_known)
    if not any(code == "inter_node_communication" for _, code, _ in found):
        found += _spread_out(fit)
    ranked = [Finding(*cause[1:]) for cause in sorted(found, key=lambda cause: -cause[0])]
    is_training = fit.job.unit not in GENERATING_UNITS
    if is_training and (named := impossible_figures(fit, table) + ranked):
        return named
    if len(fit.curve.devices) < 2:
        return []
    evidence = (
        f"Each device keeps {kept:.0%} of its throughput at {fit.curve.devices[-1]:.0f} devices."
    )
    if kept >= HEALTHY:
        return [Finding("healthy", f"{evidence} There is little to mend.")]
    advice = (
        "No one cause stands out. Record step times with `jaxscale.Recorder` to split the loss."
        if is_training
        else "These steps include generation, so compare the time of each phase in the logs."
    )
    return [Finding("cause_unclear", f"{evidence} {advice}")]


def joined(timed: list[Finding], by_curve: list[Finding]) -> list[Finding]:
    """What timers show, and then what only the curve does. An impossible figure still leads."""
    said = {"healthy", "cause_unclear", *(finding.code for finding in timed)} if timed else set()
    found = timed + [finding for finding in by_curve if finding.code not in said]
    return sorted(found, key=lambda finding: finding.code != "impossible_figure")


def remarks(fit: TrainingFit) -> list[Finding]:
    """What is odd or missing in the runs themselves."""
    return [*_link_rating(fit), *_superlinear(fit), *_outliers(fit), *_boundary(fit)]


def transport(table: pd.DataFrame) -> list[Finding]:
    """What NCCL's own lines say about the network."""
    # On one node NCCL picks a network too, but sends nothing over it.
    if np.any((table.get("transport") == "socket") & (table.get("nodes") != 1)):
        message = (
            "NCCL says that it used TCP sockets between nodes. If they have InfiniBand, RoCE or "
            "EFA, check its driver or plugin, NCCL_IB_DISABLE and NCCL_IB_HCA."
        )
        return [Finding("socket_fallback", message)]
    return []
