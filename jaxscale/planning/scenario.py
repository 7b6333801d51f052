"""A job of unknown shape, carried to another link, gradient type, sharding or kind of node."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.analysis import FitResult
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue, equip
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import InputError, flag
from jaxscale.core.layout import SHARDING_STAGES, Layout
from jaxscale.fitting.scaling import Job, TrainingFit
from jaxscale.fitting.scaling.evaluation import take
from jaxscale.fitting.scaling.layouts import at_sizes
from jaxscale.fitting.scaling.prediction import predicted_columns
from jaxscale.fitting.scaling.priors import normal_draws
from jaxscale.planning.memory import check_sharding
from jaxscale.planning.objective import Scale, scaled
from jaxscale.planning.offers import (
    MEASURED,
    Amount,
    optional,
    parse_devices,
    parse_memory,
)
from jaxscale.planning.transfer import Noise, Transfer, widen

_NOTABLE_MISS = 0.05
_OTHER_SHARDING = 0.1  # standard deviation of log step time


@dataclass(frozen=True)
class Scenario:
    """A fit as it would be on `offer`.

    Attributes:
        training: the changed fit.
        measured: the fit as it was.
        origin: the node that it was measured on, as far as that is known.
        warnings: those of the fit, and what its use for a decision adds.
        stall_share: of the measured runs' wall time, or NaN.
        changes: what differs from the measured job, in words.
    """

    training: TrainingFit
    measured: TrainingFit
    origin: Offer
    offer: Offer
    warnings: tuple[str, ...]
    stall_share: float
    changes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()


def _doubts(fit: FitResult, job: Job, node: Offer) -> Iterator[str]:
    check = fit.self_check
    if check and not check.inside_interval and abs(check.error) > _NOTABLE_MISS:
        yield (
            f"The fit missed its self-check: from the smaller runs it predicts "
            f"{units.plural(check.devices, 'device')} {abs(check.error):.0%} too "
            f"{'high' if check.error > 0 else 'low'}. Something changes with scale that it does "
            "not know of. Repeat that run, and measure a larger one before you commit."
        )
    if (node.provider or node.pod_size) and node.devices_per_node != job.devices_per_node:
        yield (
            f"A node of {node.name} has {units.plural(node.devices_per_node, 'device')}, but the "
            f"fit's nodes, and so a price for one, have {job.devices_per_node}. Fit again with "
            f"--devices-per-node {node.devices_per_node}."
        )


def check_fit(fit: FitResult) -> None:
    """Refuse anything but a fit of training runs."""
    if not hasattr(fit, "training"):
        raise InputError(
            f"fit: got a {type(fit).__name__}. Give what jaxscale.fit or load returns."
        )
    if fit.training is None and fit.transformer is None:
        raise InputError(
            "This fit holds all-reduce times and no training runs, so it has no step time. Fit "
            "training logs with it, or give its bandwidth to `jaxscale estimate --link`."
        )


def refuse_shape_flags(names: Iterable[str]) -> None:
    """Refuse flags that only a transformer's fit can answer."""
    if first := min(names, default=None):
        raise InputError(
            f"{flag(first)} needs the shape of the measured model, which this fit lacks. Fit again "
            "with --model."
        )


def as_measured(
    fit: FitResult, measured_on: str | None = None, memory: str | float | None = None
) -> Scenario:
    """The scenario in which nothing changes."""
    if fit.training is None:
        raise InputError(
            "This fit has no runs of one layout on two or more device counts, which this needs. "
            "Fit again with such runs."
        )
    job = fit.training.job
    node = Offer(MEASURED, job.devices_per_node)
    if measured_on is not None:
        node = catalogue().find(measured_on, "--measured-on")
    elif chip := catalogue().identify(job.accelerator or ""):
        node = equip(node, chip)
    origin = node._replace(
        name=node.name if node.provider else MEASURED,
        devices_per_node=job.devices_per_node,
        max_nodes=None,
        memory=optional(parse_memory, memory, "--memory") or node.memory,
        inter_node_bandwidth=job.link or node.inter_node_bandwidth,
    )
    warnings = (*fit.warnings, *_doubts(fit, job, node))
    stalls = fit.measurements.runs.get("stall_share", pd.Series()).astype(float).median()
    return Scenario(fit.training, fit.training, origin, origin, warnings, float(stalls))


def _transform(training: TrainingFit, change: Any, **others: Any) -> TrainingFit:
    """Apply `change(coefficients, noise)` to the draws, and without noise to the best fit."""
    noise = normal_draws(len(Noise._fields), len(training.noise))
    return dataclasses.replace(
        training,
        best=change(training.best, Noise(*np.zeros(len(noise)))),
        draws=change(training.draws, Noise(*noise)),
        **others,
    )


def carry(base: Scenario, offer: Offer) -> Scenario:
    """`base`, moved from the measured node to `offer`."""
    transfer = Transfer(base.training, base.origin, offer)
    job = base.training.job._replace(devices_per_node=offer.devices_per_node)
    training = _transform(base.training, transfer.apply, job=job, cluster=transfer.cluster)
    return dataclasses.replace(
        base,
        training=training,
        offer=offer._replace(memory=offer.memory or base.origin.memory),
        assumptions=tuple(dict.fromkeys([*base.assumptions, *transfer.notes])),
    )


def changed_job(
    base: Scenario,
    gradient_dtype: str | None = None,
    sharding: str | None = None,
    shard_size: Amount = None,
    scale: Scale | None = None,
) -> Scenario:
    """`base` with another gradient type and sharding, and with `scale` applied."""
    job, notes, scale = base.training.job, [], scale or Scale()
    changes = [f"{name} x{by:g}" for name, by in scale._asdict().items() if by != 1]
    if gradient_dtype is not None:
        width = units.dtype_bytes(gradient_dtype, "--gradient-dtype")
        was: float = units.DTYPE_BYTES[job.gradient_dtype]
        if job.params and job.gradient_bytes:
            was = job.gradient_bytes / job.params
        if width != was:
            notes.append(f"the measured gradients have {was:.3g} bytes a parameter")
        changes.append(f"{gradient_dtype} gradients")
        scale = scale._replace(gradient_bytes=np.multiply(scale.gradient_bytes, width / was))
        job = job._replace(gradient_dtype=gradient_dtype.lower())
    if job.gradient_bytes is not None:
        size = np.multiply(job.gradient_bytes, scale.gradient_bytes).item()
        job = job._replace(gradient_bytes=size)
    sharding = job.sharding if sharding is None else check_sharding(sharding)
    group = optional(parse_devices, shard_size, "--shard-size") or job.shard_size
    if group and group % job.model_parallel:
        raise InputError(
            f"--shard-size: {group} is not a whole number of replicas. Use a multiple of "
            f"{job.model_parallel}."
        )
    if resharded := (sharding, group) != (job.sharding, job.shard_size):
        named = sharding if group == job.shard_size else f"{sharding} in groups of {group}"
        notes.append(f"{named} moves other bytes than was measured, and changes nothing else")
        changes.append(f"sharding {named}")
        job = job._replace(sharding=sharding, shard_size=group)

    before = base.training
    layout = before.layout._replace(
        sharding=float(SHARDING_STAGES[job.sharding]), shard_size=float(job.shard_size or 0)
    )
    _, layout, cluster = scaled(scale, before.best, layout, before.cluster)

    def change(c: Coefficients, noise: Noise) -> Coefficients:
        c = scaled(scale, c, layout, cluster)[0]
        return widen(c, _OTHER_SHARDING * noise.sharding) if resharded else c

    if not changes:
        return base
    return dataclasses.replace(
        base,
        training=_transform(base.training, change, job=job, layout=layout, cluster=cluster),
        changes=(*base.changes, *changes),
        assumptions=(*base.assumptions, *notes),
    )


def smallest_run(scenario: Scenario) -> Layout:
    """The smallest measured run, on the scenario's nodes."""
    run = take(scenario.measured.curve.layout, [0])
    nodes = run.nodes
    if scenario.offer.devices_per_node != scenario.origin.devices_per_node:
        nodes = np.ceil(run.devices / scenario.offer.devices_per_node)
    return at_sizes(scenario.training, run.devices, nodes, run.batch_per_device, run.accumulation)


def throughput_columns(scenario: Scenario, layouts: Layout, level: float = 0.9) -> dict[str, Any]:
    """The fit's own columns. Efficiency is against the smallest run, at the new compute speed."""
    columns = predicted_columns(scenario.training, layouts, level)
    if scenario.training is not scenario.measured:
        was = scenario.measured.over_draws(take(scenario.measured.curve.layout, [0]))
        now = scenario.training.over_draws(smallest_run(scenario))
        columns["efficiency"] *= np.median(now.compute) / np.median(was.compute)
        columns.pop("mfu", None)
    return columns
