"""`fit` and `fit_many`."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxscale import readers
from jaxscale.analysis.anchors import agreed, benchmarked, benchmarked_link
from jaxscale.analysis.description import Description, describe
from jaxscale.analysis.result import FitResult
from jaxscale.core import storage
from jaxscale.core.columns import about
from jaxscale.core.errors import InputError, JaxscaleError, warn
from jaxscale.core.model import Model
from jaxscale.core.storage import header
from jaxscale.core.tables import Measurements
from jaxscale.core.units import plural
from jaxscale.diagnosis.paces import with_one_pace
from jaxscale.fitting.allreduce.equivalence import link_rows
from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives
from jaxscale.fitting.choice import choose
from jaxscale.fitting.rules import misfits
from jaxscale.fitting.scaling import TrainingFit, fit_training
from jaxscale.fitting.scaling.completion import complete
from jaxscale.fitting.scaling.job import Facts
from jaxscale.fitting.transformer.description import has_shape
from jaxscale.fitting.transformer.fit import (
    TransformerFit,
    fit_transformer,
    flops_as_tokens,
    is_one_job,
    missing_for_step_time,
    timed,
)
from jaxscale.readers.keywords import for_reading

# With no shape, only these flags can break a rule.
_LAYOUT = {*about("layout"), "model_parallel"}
Source = storage.PathLike | Sequence[storage.PathLike] | pd.DataFrame | Measurements
T = TypeVar("T")


def fit_measurements(measurements: Measurements, description: Description) -> FitResult:
    """Fit what was read."""
    facts = description.facts
    readers.require_devices(measurements)
    collective = None
    if len(timed_links := link_rows(measurements)):
        collective = fit_collectives(
            timed_links,
            devices_per_node=facts.devices_per_node,
            measured_on=description.measured_on,
        )
    if not len(measurements.runs):
        if collective is None:
            raise InputError("no runs and no all-reduce times were found. Check the input.")
        return FitResult(measurements, None, collective, facts.link)
    measurements = description.applied_to(measurements)
    if has_shape(runs := measurements.runs):
        tokens = flops_as_tokens(description.with_facts(runs))
        measurements = replace(measurements, runs=runs.assign(**tokens))
    measurements = with_one_pace(measurements)
    shaped, training = _fit_shapes(measurements, description, collective), None
    series = measurements.runs[timed(measurements.runs if shaped is None else shaped.table)]
    scales = series["devices"].nunique() > 1 or (len(series) and collective is not None)
    if shaped is None or (scales and is_one_job(series)):
        training = _fit_scaling(measurements, facts, collective)
    posterior = choose(training, shaped, measurements.runs)
    if shaped is None and posterior is not None and description.typed & _LAYOUT:
        misfits(posterior.runs, description.typed, {"sequence_length", "accumulation"})
    return FitResult(measurements, training, collective, facts.link, shaped, posterior)


def _fit_shapes(
    measurements: Measurements, description: Description, collective: CollectiveFit | None
) -> TransformerFit | None:
    """The fit of runs whose models' shapes are known, if they are."""
    if not has_shape(measurements.runs):
        return None
    facts, typed = description.facts, description.typed
    facts = facts._replace(link=benchmarked_link(facts, collective, measurements) or facts.link)
    table = description._replace(facts=facts).with_facts(measurements.runs)
    # A shape that only a log gave is of no use without the work in a step, and is no fault either.
    if not typed & {"model", "layers"} and missing_for_step_time(table):
        return None
    if "emulated" in table and table["emulated"].any():
        table = table.drop(columns=["throughput", "step_time", "memory"], errors="ignore")
    shaped = fit_transformer(table, description.node)
    stated = "accumulation" in table or "global_batch" in table
    misfits(shaped.runs, typed, set() if stated else {"accumulation"})
    return shaped


def _fit_scaling(
    measurements: Measurements, facts: Facts, collective: CollectiveFit | None
) -> TrainingFit | None:
    """The fit of one job across device counts."""
    table = measurements.runs[timed(measurements.runs)]
    if not len(table):
        raise InputError(
            "no run finished a step. Add one that did, or give --model to learn from memory alone."
        )
    size = None if collective is None or facts.devices_per_node else _node_size(measurements)
    job, runs = complete(table, facts._replace(devices_per_node=size) if size else facts)
    if size and not (table.get("nodes", np.ones(1)) > 1).any():
        note = f"{plural(size, 'device')} a node, as in the all-reduce log (--devices-per-node)"
        job = job._replace(assumptions=(note, *job.assumptions))
    anchors = agreed(job, runs, benchmarked(job, collective, measurements))
    # One recorded run is made to diagnose its ranks, and not to be extrapolated.
    if len(measurements.ranks) and np.ptp(runs.devices) == 0 and anchors is None:
        return None
    return fit_training(job, runs, anchors)


def _node_size(measurements: Measurements) -> int | None:
    """The most devices that any run or benchmark had on a node, where one spanned nodes."""
    runs = measurements.runs
    stated = [table for table in (runs, measurements.collectives) if "nodes" in table]
    if not any((table["nodes"] > 1).any() for table in stated):
        return None
    size = int(np.nanmax([np.ceil(t["devices"] / t["nodes"].astype(float)).max() for t in stated]))
    # A smoke test often takes one or two devices of each node.
    return size if "nodes" in runs or size >= min(runs["devices"].min(), 4) else None


def fit(
    source: Source,
    *,
    params: float | str | None = None,
    gradient_bytes: float | str | None = None,
    gradient_dtype: str | None = None,
    devices_per_node: int | None = None,
    sharding: str | None = None,
    shard_size: int | None = None,
    model_parallel: int | None = None,
    pipeline_bubble: float | None = None,
    sequence_length: int | None = None,
    scaling: str | None = None,
    overlap: float | None = None,
    link: float | str | None = None,
    batch_per_device: int | None = None,
    accumulation: int | None = None,
    global_batch: int | None = None,
    unit: str | None = None,
    model: Model | storage.PathLike | None = None,
    measured_on: str | None = None,
    **columns: Any,
) -> FitResult:
    """Fit training runs, all-reduce times, or both. None means not known.

    Args:
        source: a path, a list of paths, a DataFrame of runs or of collectives, or what `read`
            returns.
        params: parameters in the model, as a number or as text such as "7B".
        gradient_bytes: bytes in the whole gradient, in place of `params` and `gradient_dtype`.
        gradient_dtype: "fp32" (assumed), "bf16", "fp16" or "fp8".
        devices_per_node: devices in a full node.
        sharding: "none" (assumed), "zero1", "zero2" or "fsdp".
        shard_size: devices in a sharding group, where that is not all of them.
        model_parallel: devices that make one replica.
        pipeline_bubble: idle micro-steps in a step: pipeline stages less one, over the virtual
            stages on a device.
        sequence_length: tokens in a sample.
        scaling: "weak" for a fixed batch per device, or "strong" for a fixed global batch.
        overlap: the largest share of compute, 0 to 1, that communication can hide behind.
        link: a node's whole network rating in one direction, such as "8x400Gbit/s".
        batch_per_device: the runs' micro-batch, where they do not state it.
        accumulation: the runs' micro-steps in a step, where they do not state them.
        global_batch: the runs' global batch, where they state no batch.
        unit: "samples/s" (assumed) or "tokens/s", where the runs do not state it.
        model: a name from `jaxscale models`, a Hugging Face config.json, or a `Model` or its file.
            With it, the runs may mix layouts and models, and any layout can be predicted.
        measured_on: the runs' node or accelerator, from `jaxscale hardware`.
        columns: other columns of the runs table that hold for every run, such as
            `tensor_parallel`, `recompute`, `layers` or `memory`; and `global_batch_tokens`.

    Raises:
        InputError: the input was refused. The message gives the place, the value and the remedy.

    >>> runs = pd.DataFrame({"devices": [1, 2, 4, 8], "throughput": [100, 190.5, 347.8, 592.6]})
    >>> round(fit(runs).serial_fraction.value, 3)
    0.05
    """
    given = {name: value for name, value in locals().items() if name not in ("source", "columns")}
    if isinstance(source, Measurements) and model is None and not getattr(source, "emulated", True):
        given["model"] = getattr(source, "model", None)  # a profile on accelerators
    description = describe(**given, **columns)
    if not isinstance(source, Measurements):
        source = readers.read(source, **for_reading(given | columns))
    result = fit_measurements(source, description)
    warn(result.warnings)
    return result


def _for_each(
    work: Callable[[Measurements], T],
    groups: dict[Any, Measurements | InputError],
    progress: Callable[[int, int], None] | None,
) -> dict[Any, T | InputError]:
    """Do `work` on each group that was read, on all cores. A failure loses only its own group."""

    def attempt(group: Measurements | InputError) -> T | InputError:
        try:
            return group if isinstance(group, InputError) else work(group)
        except JaxscaleError as error:
            return error if isinstance(error, InputError) else InputError(str(error))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    results: dict[Any, T | InputError] = {}
    pool = ThreadPoolExecutor(min(cores or 1, 8))
    try:
        for name, result in zip(groups, pool.map(attempt, groups.values()), strict=True):
            results[name] = result
            if progress is not None:
                progress(len(results), len(groups))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def fit_many(
    table: storage.PathLike | Sequence[storage.PathLike] | pd.DataFrame,
    by: str = "series",
    *,
    progress: Callable[[int, int], None] | None = None,
    **facts: Any,
) -> dict[Hashable, FitResult | InputError]:
    """One fit for each value of the column `by`. A series that fails maps to its InputError.

    `facts` are `fit`'s keywords, and hold for every series. `progress(done, total)` is called as
    each series ends. Warnings stay in each result's `warnings`.
    """
    description = describe(**facts)
    groups = readers.read_groups(table, by, **for_reading(facts))
    return _for_each(partial(fit_measurements, description=description), groups, progress)


def describe_groups(
    groups: dict[Any, Measurements | InputError],
    description: Description,
    layout: dict[str, Any],
    progress: Callable[[int, int], None],
) -> dict[str, Any]:
    """The document of `fit --by`: each group's own document, or why it has none."""
    done = _for_each(
        lambda read: fit_measurements(read, description).to_dict(**layout), groups, progress
    )
    errors = {name: str(one) for name, one in done.items() if isinstance(one, InputError)}
    fits = {name: one for name, one in done.items() if name not in errors}
    return {**header("jaxscale.fits"), "fits": fits, "errors": errors}
