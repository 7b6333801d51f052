"""From what a user asks for to the rows that a posterior answers for."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxscale import readers
from jaxscale.core.catalogue import models
from jaxscale.core.catalogue.hardware import Offer, catalogue, devices_on, ratings
from jaxscale.core.columns import DEGREES, SIZES, about
from jaxscale.core.errors import InputError
from jaxscale.core.frameworks import framework_name
from jaxscale.core.model import Model
from jaxscale.core.storage import PathLike
from jaxscale.fitting import rules, sizes
from jaxscale.fitting.blanks import Columns, each
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.rows import RATINGS, Rows
from jaxscale.readers import keywords

MODEL_COLUMNS = ("model", *Model._fields)
CLUSTER_COLUMNS = ("accelerator", "device_memory", "devices_per_node", "link", *RATINGS)
_KEYWORDS = {*about("layout", "model", "cluster"), "model_parallel", "memory_kind"}
_DISPATCH = ("expert_tensor_parallel", "expert_overlap", "expert_dispatcher")
# A row that changes any of the first columns does not inherit the second from the runs.
_REPLACES = (
    (("model", "params", "hidden"), (*MODEL_COLUMNS, "expert_parallel", *_DISPATCH)),
    (Model._fields, ("params",)),
    (("accelerator",), CLUSTER_COLUMNS),
    (DEGREES, ("model_parallel",)),
    (("model_parallel",), DEGREES),
    (("pipeline_parallel",), ("virtual_stages", "pipeline_schedule")),
    (("tensor_parallel",), ("expert_tensor_parallel",)),
    (("expert_parallel",), ("expert_overlap",)),
    (("framework",), ("pipeline_schedule", *_DISPATCH)),
    (("accelerator",), ("expert_dispatcher",)),
    (("sharding",), ("shard_size",)),
    (("gradient_dtype", "gradient_bytes", "framework", "precision"), ("gradient_width",)),
    (("optimizer", "adapter", "lora_rank", "weight_dtype"), ("gradient_width",)),
)
_USUAL_NAME: dict[str, Callable[[str], str]] = {
    "model": lambda label: models.identify(label) or label,
    "framework": framework_name,
    "accelerator": lambda label: getattr(catalogue().identify(label), "name", label),
}
_SAME_PARAMS = 0.01  # 8B restates 8.03B
_MOST_CROWDING = 16


def shape_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The shape in the `config.json` that `columns` name, which may later move.

    A built-in name needs no columns, and one that is not known is refused.
    """
    label = columns.get("model")
    if label is None or {"layers", "hidden"} <= columns.keys():
        return {}
    if "traced_precision" in (shape := models.load_shape(label)):
        return shape
    shape = dict.fromkeys(("ffn", "gated", "tied", "vocab"), 0.0) | shape
    if columns.keys() & set(Model._fields) - {"params"}:
        shape.pop("params", None)
    return {} if models.identify(label) and not os.path.exists(label) else shape  # noqa: PTH110


def node_columns(node: Offer) -> dict[str, Any]:
    """What the table says of `node`."""
    stated = {
        "accelerator": node.accelerator and node.accelerator.name,
        "device_memory": node.memory,
        "devices_per_node": node.devices_per_node,
        # A TPU node's own figure is the link inside a slice, and the table's is between slices.
        "link": None if node.pod_size else node.inter_node_bandwidth,
        "intra_node_bandwidth": node.intra_node_bandwidth,
    }
    rated = ratings(node) if node.accelerator else {}
    stated |= {name: rated[name] for name in RATINGS if name in rated}
    return {name: value for name, value in stated.items() if value is not None}


def is_origin(node: Offer, origin: Offer | None) -> bool:
    """Whether `node` is the measured one, or names its accelerator and no more."""
    if origin is None:
        return False
    node, origin = (one.at_price(None)._replace(slice_size=None) for one in (node, origin))
    return node in (origin, origin.accelerator and origin.accelerator.node())


def _usual_value(posterior: Posterior, name: str) -> Any:
    usual = posterior.usual
    if name.endswith(("_parallel", "_stages")) and name != "sequence_parallel" and len(usual.curve):
        field = name.replace("expert_tensor_parallel", "expert_split")
        return getattr(posterior.runs.layout, field)[usual.curve[-1]]
    return usual.columns.get(name)


def _changed(posterior: Posterior, table: Columns) -> dict[str, np.ndarray]:
    """For each column, the rows in which it differs from the runs. Others get the runs' own."""
    masks = {}
    for name in (name for name in table if name not in SIZES):
        if (was := _usual_value(posterior, name)) is None:
            same = np.full(len(table), False)
        elif isinstance(was, str):
            usual_name = _USUAL_NAME.get(name, str)
            same = each(table.texts(name), usual_name) == usual_name(was)
        else:
            tolerance = _SAME_PARAMS if name == "params" else 1e-9
            same = np.isclose(table.numbers(name), was, tolerance, 0)
        table[name] = np.where(same, np.array(was, object), table[name])
        if not same.all():
            masks[name] = ~same
    return masks


def changes(posterior: Posterior, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `columns` that do not just restate what was measured."""
    changed = _changed(posterior, Columns({name: [value] for name, value in columns.items()}))
    return {name: columns[name] for name in changed}


def _inherit(table: Columns, usual: Mapping[str, Any], changed: Mapping[str, np.ndarray]) -> None:
    """Put `usual` in the columns that `table` does not have. A blank cell stays unknown."""
    dropped: dict[str, Any] = {}
    for causes, replaced in _REPLACES:
        for cause in changed.keys() & causes:
            dropped |= {name: dropped.get(name, False) | changed[cause] for name in replaced}
    for name, value in usual.items():
        if name not in table and not np.all(dropped.get(name, False)):
            table[name] = np.where(dropped.get(name, False), np.nan, np.array(value, object))


def _check_network(table: Columns, node: Offer) -> None:
    """Refuse several nodes of a machine that was benchmarked alone."""
    spans = table.numbers("devices") > table.numbers("devices_per_node")
    alone = node.accelerator and not node.accelerator.inter_node_bandwidth
    if alone and (spans & pd.isna(table["link"])).any():
        raise InputError(
            f"{node.name}: no network was measured, so more than one node cannot be predicted. "
            "Give --link, or run `jaxscale bench --compute` on two nodes."
        )


def request(
    posterior: Posterior,
    layouts: pd.DataFrame | PathLike | None = None,
    hardware: str | Offer | None = None,
    *,
    checked: bool = True,
    **given: Any,
) -> Rows:
    """The layouts in a table, or in keywords that are its columns. The rest is as measured.

    A keyword that restates what was measured changes nothing. Unless `checked`, a job that cannot
    be launched draws only a warning.
    """
    asked = {name: given.pop(name, None) for name in SIZES}
    tokens, columns = given.pop("global_batch_tokens", None), keywords.parse_columns(**given)
    for name in columns.keys() - _KEYWORDS:
        raise TypeError(f"unexpected keyword argument {name!r}")
    node = hardware if isinstance(hardware, Offer | None) else catalogue().find(hardware)
    asked["devices"] = devices_on(node, asked["devices"])
    node = None if node is None or is_origin(node, posterior.origin) else node
    usual, typed = posterior.usual.columns, changes(posterior, columns)
    posterior.refuse(typed if layouts is None else typed | {"layouts": layouts})
    job = {**usual, **columns}
    if typed.keys() & DEGREES:
        job.pop("model_parallel", None)
    asked["global_batch"] = keywords.global_batch_of(
        tokens, job.get("sequence_length"), asked["global_batch"]
    )
    if layouts is None:
        table = sizes.typed_sizes(posterior, asked, job)
        table.fill(columns)
    else:
        read = readers.read_layouts(layouts).drop(columns="source", errors="ignore")
        if not 0 < len(read) <= sizes.MAX_PREDICTIONS:
            raise InputError(f"{len(read):,} layouts. Give 1 to {sizes.MAX_PREDICTIONS:,}.")
        table = Columns(keywords.fill(read, columns | keywords.parse_columns(**asked)))
    if "model" in typed:
        table.fill(shape_columns(columns))
    if node is not None:
        table.fill(node_columns(node))
        if node.accelerator:
            table["accelerator"] = node.accelerator.name
    crowding = 1 if "devices_per_node" in table else _MOST_CROWDING
    changed = _changed(posterior, table)
    _inherit(table, usual, changed)
    if "devices" not in table:
        table["devices"] = table.numbers("nodes") * table.numbers("devices_per_node", 8)
    rules.check_sizes(table, crowding)
    if node is not None:
        _check_network(table, node)
    sizes.fill_batch(posterior, table)
    typed_sizes = {name for name, value in asked.items() if value is not None}
    rows = posterior.describe(table, node, {*columns, *typed_sizes} if layouts is None else None)

    lengths = rows.layout.sequence_length[rows.model.traced]
    if not np.isin(lengths, [1, *posterior.runs.layout.sequence_length]).all():
        raise InputError(
            "--sequence-length (or its column): a sample is as it was traced. Drop that and count "
            "in samples, or trace the model again at that length."
        )

    known = posterior.known
    nominal = {"sequence_length": known.length, "accumulation": known.batch and known.shape}
    flags = typed.keys() | typed_sizes | (changed.keys() & {"accelerator"})
    refused = flags if checked and layouts is None else flags & set(MODEL_COLUMNS) - {"model"}
    unknown = {name for name, is_known in nominal.items() if not is_known}
    return rows.replace(misfits=rules.misfits(rows, refused if checked else set(), unknown))
