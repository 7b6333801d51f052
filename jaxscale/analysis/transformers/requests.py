"""From what a user asks for to the rows that a calibration answers for."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale import readers
from jaxscale.analysis.transformers.checks import check_sizes, misfits
from jaxscale.core.batches import complete_batch
from jaxscale.core.catalogue.hardware import Offer, catalogue, ratings
from jaxscale.core.catalogue.models import identify, load_shape
from jaxscale.core.cluster import Cluster
from jaxscale.core.errors import InputError, flag
from jaxscale.core.model import Model
from jaxscale.core.storage import PathLike
from jaxscale.core.tables import DEGREES
from jaxscale.fitting.scaling.layouts import MAX_PREDICTIONS, parse_sizes
from jaxscale.fitting.transformer import Rows, describe
from jaxscale.readers import keywords

SIZES = ("devices", "nodes", "batch_per_device", "accumulation", "global_batch")
MODEL_COLUMNS = ("model", *Model._fields)
CLUSTER_COLUMNS = ("accelerator", "device_memory", "devices_per_node", "link")
# A request that states any of the first columns does not inherit the second from the runs.
_REPLACES = (
    (MODEL_COLUMNS, (*MODEL_COLUMNS, "expert_parallel")),
    (("accelerator",), CLUSTER_COLUMNS),
    (DEGREES, ("model_parallel",)),
    (("model_parallel",), DEGREES),
    (("pipeline_parallel",), ("virtual_stages",)),
    (("sharding",), ("shard_size",)),
)
_CHOICES = {*keywords.LAYOUT_COLUMNS, "batch_per_device", "sequence_length"}
_MICRO_STEPS_A_STAGE = 4


class Request(NamedTuple):
    """Layouts to predict: the table with its blanks, and its rows with those filled.

    Attributes:
        misfits: the ways in which a table's layouts do not suit their models.
    """

    table: pd.DataFrame
    rows: Rows
    misfits: tuple[str, ...] = ()


def shape_columns(model: str) -> dict[str, Any]:
    """The shape in a `config.json`, which may later move. A built-in name needs no columns."""
    shape = {"gated": 0, "tied": 0} | load_shape(model)
    return {} if identify(model) and not os.path.exists(model) else shape  # noqa: PTH110


def node_columns(node: Offer) -> dict[str, Any]:
    """What the table says of `node`."""
    # A TPU node's own figure is the link inside a slice, and the table's is that between slices.
    link = None if node.pod_size else node.inter_node_bandwidth
    stated = (node.memory, node.devices_per_node, link)
    name = node.accelerator and node.accelerator.name
    return {k: v for k, v in zip(CLUSTER_COLUMNS, (name, *stated), strict=True) if v}


def on_node(rows: Rows, node: Offer | None) -> Rows:
    """`rows`, with the ratings of a node that was typed or benchmarked in place of the usual."""
    if node is None or node.accelerator is None:
        return rows
    own = Cluster(**ratings(node))._asdict()
    stated = {name: getattr(rows.cluster, name) for name in ("memory", "devices_per_node", "link")}
    if catalogue().identify(node.accelerator.name) is not None:
        return rows.replace(cluster=Cluster(**own | stated))
    if "link" in rows.assumed and not own["link"]:
        raise InputError(
            f"{node.name}: no network was measured, so more than one node cannot be predicted. "
            "Give --link, or run `jaxscale bench --compute` on two nodes."
        )
    rows = rows.replace(cluster=Cluster(**own | stated), accelerator=node.accelerator.name)
    guessed = {name: put for name, put in rows.assumed.items() if name != "accelerator"}
    return dataclasses.replace(rows, assumed=guessed)


def _typed_table(sizes: Mapping[str, Any]) -> pd.DataFrame:
    given = {name: parse_sizes(value, name) for name, value in sizes.items() if value is not None}
    count = max(map(len, given.values()), default=0)
    for name, values in given.items():
        if len(values) not in (1, count):
            raise InputError(f"{flag(name)}: {len(values)} values. Give one, or {count}.")
    return pd.DataFrame({name: np.resize(values, count) for name, values in given.items()})


def _usual_counts(
    usual: Mapping[str, Any], columns: Mapping[str, Any], sizes: Mapping[str, Any]
) -> list[int]:
    """The usual device counts, in whole replicas, and as far as a global batch splits."""
    split = int(np.prod([columns.get(name, usual.get(name, 1)) for name in DEGREES]))
    block = np.lcm(split, columns.get("expert_parallel", 1) * columns.get("pipeline_parallel", 1))
    counts = np.unique(-(-np.array(usual["devices"]) // block) * block)
    if sizes["global_batch"] is None:
        return counts.tolist()
    total = np.gcd.reduce(parse_sizes(sizes["global_batch"], "global_batch"))
    return counts[total % (counts // split) == 0].tolist() or [
        split * np.gcd(total, counts[0] // split)
    ]


def _inherit(table: pd.DataFrame, usual: Mapping[str, Any]) -> pd.DataFrame:
    """`table`, with `usual` in the columns that it does not have. A blank cell stays unknown."""
    dropped = {*table, *SIZES}
    for stated, replaced in _REPLACES:
        if any(name in table for name in stated):
            dropped.update(replaced)
    return table.assign(**{name: value for name, value in usual.items() if name not in dropped})


def _with_batch(table: pd.DataFrame, usual: Mapping[str, Any]) -> pd.DataFrame:
    """`table`, with as much of the `usual` batch as goes with what it states of its own."""
    known = table.reindex(columns=[*DEGREES, "model_parallel"]).astype(float)
    replicas = table["devices"] / np.fmax(known[list(DEGREES)].prod(axis=1), known.model_parallel)
    batch, steps, total = (usual.get(name) for name in SIZES[2:])
    if "global_batch" in table:
        if batch and "batch_per_device" not in table and "accumulation" not in table:
            split = complete_batch(replicas, np.nan, np.nan, table["global_batch"], batch)
            return table.assign(batch_per_device=split[0])
        return table
    if batch and "batch_per_device" not in table:
        table = table.assign(batch_per_device=batch)
    if "accumulation" in table:
        return table
    if total and "batch_per_device" in table:  # the runs hold their global batch
        steps = np.maximum(np.round(total / replicas / table["batch_per_device"]), 1)
    elif "pipeline_parallel" in table:
        stages = known.pipeline_parallel.fillna(1)
        if not steps or (stages != usual.get("pipeline_parallel", 1)).any():
            steps = np.maximum(_MICRO_STEPS_A_STAGE * stages * (stages > 1), steps or 1)
    return table if steps is None else table.assign(accumulation=steps)


def as_chosen(request: Request, node: Offer | None) -> Request:
    """The request, with each guess at what the user is free to choose taken as that choice."""
    assumed, table = request.rows.assumed, request.table.copy()
    for name in assumed.keys() & _CHOICES:
        stated = np.asarray(table.get(name))
        table[name] = pd.Series(
            np.where(pd.isna(assumed[name]), stated, assumed[name])
        ).infer_objects()
    rows = on_node(describe(table), node)
    return request._replace(rows=dataclasses.replace(rows, assumed=assumed))


def make_request(
    layouts: pd.DataFrame | PathLike | None,
    usual: Mapping[str, Any],
    node: Offer | None = None,
    **given: Any,
) -> Request:
    """The layouts in a table, or in keywords that are its columns, with `usual` for the rest.

    `usual["devices"]` are the counts to predict where none are given, and `node` is the hardware.
    """
    sizes = {name: given.pop(name, None) for name in SIZES}
    tokens = given.pop("global_batch_tokens", None)
    columns, shape = keywords.parse_columns(**given), {}
    if "model" in columns and "layers" not in columns:
        shape = shape_columns(columns["model"])
    length = columns.get("sequence_length", usual.get("sequence_length"))
    sizes["global_batch"] = keywords.global_batch_of(tokens, length, sizes["global_batch"])
    if layouts is None:
        if sizes["devices"] is None and sizes["nodes"] is None:
            sizes["devices"] = _usual_counts(usual, columns, sizes)
        table = _typed_table(sizes)
    else:
        table = readers.read_layouts(layouts).drop(columns="source", errors="ignore")
        columns |= keywords.parse_columns(**sizes)
    if not 0 < len(table) <= MAX_PREDICTIONS:
        raise InputError(f"{len(table):,} layouts. Give 1 to {MAX_PREDICTIONS:,}.")
    table = keywords.fill(table, columns)
    table = table.assign(**{name: size for name, size in shape.items() if name not in table})
    if node is not None:
        table = table.assign(
            **node_columns(node) | {k: table[k] for k in CLUSTER_COLUMNS[1:] if k in table}
        )
    table = _inherit(table, usual)
    if "devices" not in table:
        table["devices"] = table["nodes"] * table.get("devices_per_node", 8)
    check_sizes(table)
    table = _with_batch(table, usual)
    rows = on_node(describe(table), node)
    found = tuple(misfits(rows))
    if found and layouts is None:
        raise InputError(found[0])
    return Request(table, rows, found)
