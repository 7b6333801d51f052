"""Layouts that cannot be launched, each refused with its cause and the nearest that works."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.tables import DEGREES
from jaxscale.fitting.scaling.layouts import check_split
from jaxscale.fitting.transformer import Rows


def _place(table: pd.DataFrame | Rows, row: int) -> str:
    return f"layout {row + 1}: " if len(table) > 1 else ""


def _nearest_divisor(whole: float, near: float) -> int:
    divisors = np.flatnonzero(whole % np.arange(1, whole + 1) == 0) + 1
    return int(divisors[np.abs(np.log(divisors / near)).argmin()])


def check_sizes(table: pd.DataFrame) -> None:
    """Refuse degrees that do not divide the devices, and a batch that does not split."""
    names = ["devices", "model_parallel", "batch_per_device", "accumulation", "global_batch"]
    sizes = table.reindex(columns=[*names, *DEGREES]).to_numpy(float, na_value=np.nan).T
    devices, stated, batch, steps, total = sizes[:5]
    nodes, per_node = (
        table.reindex(columns=["nodes", "devices_per_node"]).to_numpy(float, na_value=np.nan).T
    )
    for row in np.flatnonzero((nodes > devices) | (nodes * per_node < devices))[:1]:
        raise InputError(
            f"{_place(table, row)}{devices[row]:.0f} devices do not make {nodes[row]:.0f} nodes. "
            "Correct the nodes, or --devices-per-node."
        )
    degrees = np.nan_to_num(sizes[5:], nan=1)
    split = np.fmax(degrees.prod(axis=0), stated)
    for row in np.flatnonzero(devices % split)[:1]:
        below = devices[row] - devices[row] % split[row]
        counts = " or ".join(f"{n:.0f}" for n in (below, below + split[row]) if n)
        factors = " x ".join(f"{degree:.0f}" for degree in degrees[:, row])
        raise InputError(
            f"{_place(table, row)}{devices[row]:.0f} devices do not make whole replicas of "
            f"{split[row]:.0f} (tensor x pipeline x context = {factors}). Use {counts} devices."
        )
    block = devices / split * np.nan_to_num(batch, nan=1) * np.nan_to_num(steps, nan=1)
    uneven = (total % block > 0) | (np.abs(total - block) * batch * steps > 0)
    for row in np.flatnonzero(uneven)[:1]:
        given = (None if np.isnan(part[row]) else int(part[row]) for part in (batch, steps))
        try:
            check_split(int(devices[row]), int(devices[row] / split[row]), int(total[row]), *given)
        except InputError as error:
            raise InputError(f"{_place(table, row)}{error}") from None


def misfits(rows: Rows) -> Iterator[str]:
    """Where a layout does not suit its model. A few frameworks run some of these, by padding."""
    model, layout = rows.model, rows.layout
    stage = layout.devices / layout.pipeline_parallel
    heads = np.where(pd.notna(rows.assumed.get("heads", np.nan)), 0, model.heads)
    for flag, degree, whole, noun in (
        ("--tensor-parallel", layout.tensor_parallel, heads, "attention heads"),
        ("--expert-parallel", layout.expert_parallel, model.experts, "experts"),
        ("--expert-parallel", layout.expert_parallel, stage, "devices of a stage"),
        ("--context-parallel", layout.context_parallel, layout.sequence_length, "tokens"),
        ("--shard-size", np.clip(layout.shard_size, 1, layout.devices), layout.devices, "devices"),
    ):
        for row in np.flatnonzero(whole % degree)[:1]:
            yield (
                f"{_place(rows, row)}{flag} {degree[row]:.0f} does not divide the "
                f"{whole[row]:.0f} {noun}. The nearest that does is "
                f"{_nearest_divisor(whole[row], degree[row])}."
            )
    for row in np.flatnonzero((layout.expert_parallel > 1) & (model.experts == 0))[:1]:
        yield f"{_place(rows, row)}this model has no experts to spread. Drop --expert-parallel."
    copied = (layout.tensor_parallel > model.kv_heads) & (heads > 0)
    for row in np.flatnonzero(copied & np.isin(rows.framework, ("megatron", "torchtitan")))[:1]:
        yield (
            f"{_place(rows, row)}--tensor-parallel {layout.tensor_parallel[row]:.0f} is above the "
            f"{model.kv_heads[row]:.0f} key and value heads, which most releases of "
            f"{rows.framework[row]} refuse. Use {model.kv_heads[row]:.0f}, or drop --framework."
        )
    # The embedding and the output layer may each have a chunk to themselves.
    chunks = layout.pipeline_parallel * layout.virtual_stages
    for row in np.flatnonzero(chunks > model.layers + 3)[:1]:
        yield (
            f"{_place(rows, row)}{model.layers[row]:.0f} layers do not fill {chunks[row]:.0f} "
            f"chunks. Keep --pipeline-parallel x --virtual-stages to {model.layers[row]:.0f}."
        )
