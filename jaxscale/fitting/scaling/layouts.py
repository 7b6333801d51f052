"""From what a user asks for to complete layouts of a fitted job."""

import math
from typing import Any

import numpy as np

from jaxscale.core import units
from jaxscale.core.batches import complete_batch
from jaxscale.core.errors import InputError, flag
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.evaluation import as_matrix
from jaxscale.fitting.scaling.training import TrainingFit

MAX_PREDICTIONS = 10_000
_MAX_BATCH = 2**40
_IN_SAMPLES = " A batch counts samples (sequences), not tokens: see --global-batch-tokens."


def parse_sizes(value: Any, name: str) -> list[int]:
    """One or several counts of devices, nodes or samples."""
    items = value.split(",") if isinstance(value, str) else np.ravel(np.asarray(value, object))
    if not 0 < len(items) <= MAX_PREDICTIONS:
        raise InputError(f"{flag(name)}: {len(items):,} values. Give 1 to {MAX_PREDICTIONS:,}.")
    most = units.MAX_DEVICES if name in ("devices", "nodes") else _MAX_BATCH
    try:
        return [units.parse_whole(item, flag(name), most) for item in items]
    except InputError as error:
        hint = _IN_SAMPLES if "batch" in name else ""
        raise InputError(f"{error}{hint}") from None


def check_split(devices: int, replicas: int, total: int, batch: Any, steps: Any) -> None:
    """Refuse a global batch that does not split into a micro-batch and steps, where given."""
    block = replicas * (batch or 1) * (steps or 1)
    if not total % block and not (batch and steps and total != block):
        return
    factors = [f"{replicas} {'devices' if replicas == devices else 'replicas'}"]
    if batch:
        factors.append(f"a micro-batch of {batch}")
    if steps:
        factors.append(f"{steps} micro-steps")
    near = [block] if batch and steps else [total - total % block, total - total % block + block]
    raise InputError(
        f"--global-batch: {total} does not divide among {' x '.join(factors)}. Use a global "
        f"batch of {' or '.join(str(size) for size in near if size)}, or another layout."
    )


def _split(
    fit: TrainingFit, devices: int, total: int, batch: int | None, steps: int | None
) -> tuple[float, float]:
    """Micro-batch and accumulation that make the global batch `total`, or a refusal."""
    replicas, largest = devices // fit.job.model_parallel, fit.runs.batch_per_device.max()
    check_split(devices, replicas, total, batch, steps)
    found = complete_batch([replicas], batch or np.nan, steps or np.nan, total, largest)
    return found[0][0], found[1][0]


def _as_measured(
    fit: TrainingFit, devices: int, batch: int | None, steps: int | None
) -> tuple[float, float]:
    """Micro-batch and accumulation that carry on the runs' own kind of scaling."""
    curve = fit.curve
    last = np.searchsorted(curve.devices, devices).clip(max=len(curve.devices) - 1)
    usual_batch, usual_steps = curve.batch_per_device[last], curve.accumulation[last]
    if fit.job.scaling == "weak" or (batch and steps):
        return batch or usual_batch, steps or usual_steps
    samples = usual_batch * usual_steps * curve.devices[last] / devices
    if not fit.job.batch_known:
        return samples / (steps or usual_steps), steps or usual_steps
    if batch:  # only a job that accumulates makes up the global batch that way
        return batch, max(round(samples / batch), 1) if fit.runs.accumulation.max() > 1 else 1
    whole = max(round(samples), 1)
    steps = steps or math.ceil(whole / fit.runs.batch_per_device.max() - 1e-9)
    return max(round(whole / steps), 1), steps


def _check(fit: TrainingFit, devices: int, nodes: int) -> None:
    full, split = fit.job.devices_per_node, fit.job.model_parallel
    if nodes > devices:
        raise InputError(
            f"--nodes: {nodes} nodes for {units.plural(devices, 'device')}. Use fewer."
        )
    if devices % split:
        raise InputError(
            f"--devices: {devices} is not a whole number of replicas. Use a multiple of {split}."
        )
    if devices > nodes * max(full, 1) * 16:
        raise InputError(
            f"--nodes: {devices} devices do not fit on {units.plural(nodes, 'node')} of {full}. "
            "Use more nodes, or fit again with --devices-per-node."
        )


def complete_layouts(fit: TrainingFit, **asked: Any) -> Layout:
    """Layouts for `devices`, `nodes`, `batch_per_device`, `accumulation` and `global_batch`.

    Each is None, one whole number, or one for each layout.
    """
    given = {name: parse_sizes(value, name) for name, value in asked.items() if value is not None}
    if "devices" not in given:
        sizes = [nodes * fit.job.devices_per_node for nodes in given.get("nodes", [])]
        given["devices"] = sizes or [int(fit.runs.devices.max()) * k for k in (2, 4, 8)]
    count = max(map(len, given.values()))
    for name, values in given.items():
        if len(values) not in (1, count):
            raise InputError(f"{flag(name)}: {len(values)} values. Give one, or {count}.")
        if name in ("batch_per_device", "global_batch") and not fit.job.batch_known:
            raise InputError(
                f"{flag(name)}: the runs do not state their own batch, so another cannot be "
                "predicted. Fit again with --batch-per-device, or add that column."
            )
    rows = []
    for index in range(count):
        row = {name: values[index % len(values)] for name, values in given.items()}
        devices = row["devices"]
        nodes = row.get("nodes", math.ceil(devices / fit.job.devices_per_node))
        _check(fit, devices, nodes)
        batch, steps = row.get("batch_per_device"), row.get("accumulation")
        if "global_batch" in row:
            rows.append((devices, nodes, *_split(fit, devices, row["global_batch"], batch, steps)))
        else:
            rows.append((devices, nodes, *_as_measured(fit, devices, batch, steps)))
    return at_sizes(fit, *np.array(rows, float).T)


def at_sizes(
    fit: TrainingFit, devices: Any, nodes: Any, batch_per_device: Any, accumulation: Any
) -> Layout:
    """The fit's own layout at other sizes. Every field has an entry for each."""
    layout = fit.layout._replace(
        devices=devices, nodes=nodes, batch_per_device=batch_per_device, accumulation=accumulation
    )
    return Layout(*as_matrix(layout))
