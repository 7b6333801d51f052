"""Jobs that cannot be launched, each refused with its cause and the nearest that can."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.columns import DEGREES, SHAPE_COLUMNS
from jaxscale.core.divisors import nearest_divisor
from jaxscale.core.errors import InputError, flag
from jaxscale.core.frameworks import framework_of
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.blanks import Columns, each
from jaxscale.fitting.rows import Rows
from jaxscale.laws.parallelism import AXES, data
from jaxscale.laws.parallelism.axis import Rule, divides

MISCOUNT = 0.1  # stated parameters may differ by this share from the shape's, as for biases


def _place(count: int, row: int) -> str:
    return f"layout {row + 1}: " if count > 1 else ""


def replica_size(table: Columns) -> np.ndarray:
    """Devices that make one replica, by the degrees or by their stated product."""
    degrees = [table.numbers(name, 1) for name in DEGREES]
    return np.fmax(np.prod(degrees, axis=0), table.numbers("model_parallel"))


def _uneven_split(devices: int, replicas: int, total: int, batch: int, steps: int) -> str:
    """`batch` and `steps` are 0 where they are not given."""
    block = replicas * (batch or 1) * (steps or 1)
    factors = [f"{replicas} {'devices' if replicas == devices else 'replicas'}"]
    factors += [f"a micro-batch of {batch}"] * (batch > 0) + [f"{steps} micro-steps"] * (steps > 0)
    near = [block] if batch and steps else [total - total % block, total - total % block + block]
    return (
        f"--global-batch: {total} does not divide among {' x '.join(factors)}. Use a global "
        f"batch of {' or '.join(str(size) for size in near if size)}, or another layout."
    )


def splits_evenly(replicas: np.ndarray, batch: Any, steps: Any, total: Any) -> np.ndarray:
    """Whether a global batch of `total` splits so. Any but `replicas` may be NaN, for not given."""
    block = replicas * np.nan_to_num(batch, nan=1) * np.nan_to_num(steps, nan=1)
    return ~((total % block > 0) | (np.abs(total - block) * batch * steps > 0))


def check_sizes(table: Columns, crowding: float = 1) -> None:
    """Refuse degrees that do not divide the devices, and a batch that does not split.

    A node may hold `crowding` times its devices, where that count is only taken from other runs.
    """
    devices, nodes, full = map(table.numbers, ("devices", "nodes", "devices_per_node"))
    for row in np.flatnonzero(nodes > devices)[:1]:
        raise InputError(
            f"{_place(len(table), row)}--nodes: {nodes[row]:.0f} nodes for "
            f"{units.plural(devices[row], 'device')}. Use fewer."
        )
    for row in np.flatnonzero(nodes * full * crowding < devices)[:1]:
        raise InputError(
            f"{_place(len(table), row)}--nodes: {devices[row]:.0f} devices do not fit on "
            f"{units.plural(nodes[row], 'node')} of {full[row]:.0f}. Use more nodes, or correct "
            "--devices-per-node."
        )
    split = replica_size(table)
    for row in np.flatnonzero(devices % split)[:1]:
        below = devices[row] - devices[row] % split[row]
        counts = " or ".join(f"{n:.0f}" for n in (below, below + split[row]) if n)
        raise InputError(
            f"{_place(len(table), row)}--devices: {devices[row]:.0f} devices do not make whole "
            f"replicas of {split[row]:.0f} (tensor x pipeline x context). Use a multiple of "
            f"{split[row]:.0f}, such as {counts}."
        )
    batch, steps, total = map(table.numbers, ("batch_per_device", "accumulation", "global_batch"))
    for row in np.flatnonzero(~splits_evenly(devices / split, batch, steps, total))[:1]:
        sizes = np.nan_to_num([devices, devices / split, total, batch, steps])[:, row]
        raise InputError(_place(len(table), row) + _uneven_split(*sizes.astype(int).tolist()))


def _model_rules(model: Model) -> Iterator[Rule]:
    yield Rule(
        np.abs(model.params / model.counted_params - 1) > MISCOUNT,
        ("params",),
        "--params says {params:,.0f}, but the model's shape has {counted_params:,.0f}. Drop "
        "--params, or correct the shape.",
    )
    yield divides("kv_heads", model.kv_heads, model.heads, "attention heads", "heads")
    yield Rule(
        (model.hidden % model.heads > 0) & ~(model.head_dim % 1 == 0),
        ("heads", "hidden"),
        "--heads {heads:.0f} does not divide the width of {hidden:,.0f}. The nearest that does is "
        "{nearest}; or give --head-dim.",
        (model.hidden, model.heads),
    )
    yield Rule(
        model.experts_per_token > model.experts,
        ("experts_per_token", "experts"),
        "--experts-per-token {experts_per_token:.0f} is more than the {experts:.0f} experts. "
        "Correct it, or --experts.",
    )
    yield Rule(
        model.dense_layers > model.layers,
        ("dense_layers", "layers"),
        "--dense-layers {dense_layers:.0f} is more than the {layers:.0f} layers. Use fewer.",
    )


def _lacks_precision(setup: str) -> bool:
    precision, _, name = setup.partition(" ")
    chip = catalogue().identify(name) if precision else None
    return chip is not None and not chip.supports(precision)


def _setup_rules(rows: Rows, model: Model, layout: Layout) -> Iterator[Rule]:
    setups = np.char.add(np.char.add(rows.label("precision"), " "), rows.accelerator)
    yield Rule(
        each(setups, _lacks_precision),
        ("precision", "accelerator"),
        "{accelerator} has no {precision}. Give another --precision, or other hardware.",
    )
    yield Rule(
        (layout.weight_bytes == 1) & (layout.precision > 8),
        ("weight_dtype",),
        "--weight-dtype fp8 needs products in fp8. Give --precision fp8.",
    )
    yield Rule(
        layout.lora_rank > model.hidden,
        ("lora_rank",),
        "--lora-rank {lora_rank:,.0f} is above the model's width of {hidden:,.0f}. Use 8 to 256.",
    )
    yield Rule(
        (rows.model.batch_limit > 0) & (layout.batch_per_device > rows.model.batch_limit),
        ("batch_per_device", "global_batch"),
        "the traced work grows faster than the batch, so its counts hold up to {batch_limit:,.0f} "
        "samples on a device, not {batch_per_device:,.0f}. Trace it with that many.",
    )
    copies = each(rows.framework, lambda name: framework_of(name).copies_kv_heads)
    yield Rule(
        ~copies & (layout.tensor_parallel > model.kv_heads),
        ("tensor_parallel", "framework", "kv_heads", "model"),
        "--tensor-parallel {tensor_parallel:.0f} is above the {kv_heads:.0f} key and value heads, "
        "which most releases of {framework} refuse. Use {kv_heads:.0f}, or drop --framework.",
    )


def _stated_model(rows: Rows) -> Model:
    """The rows' models, with NaN for all that was guessed or is not known."""
    guessed = {name: pd.notna(put) for name, put in rows.assumed.items() if name in SHAPE_COLUMNS}
    unknown = rows.model.hidden == 0
    fields = rows.model._asdict().items()
    return Model(*(np.where(unknown | guessed.get(name, False), np.nan, v) for name, v in fields))


def misfits(rows: Rows, typed: Set[str], unknown: Set[str] = frozenset()) -> tuple[str, ...]:
    """Where rows do not suit their model or their hardware. `unknown` fields break no rule.

    A rule that concerns a `typed` column is refused. Others are returned as warnings, since a
    table may hold real runs, and a few frameworks pad.
    """
    for name in sorted(typed & {"params", *SHAPE_COLUMNS}) * bool(rows.model.traced.any()):
        raise InputError(f"{flag(name)}: a traced model is counted from its code. Drop the flag.")
    model, layout = _stated_model(rows), rows.layout
    layout = layout._replace(**dict.fromkeys(unknown, np.full(len(rows), np.nan)))
    fields = model._asdict() | layout._asdict()
    fields |= {
        "counted_params": model.counted_params,
        "chunks": layout.pipeline_parallel * layout.virtual_stages,
        "weight_ranks": layout.weight_ranks,
        "batch_limit": rows.model.batch_limit,
        "precision": rows.label("precision"),
        "accelerator": rows.accelerator,
        "framework": rows.framework,
    }
    rules = [*_model_rules(model), *(rule for axis in AXES for rule in axis.rules(model, layout))]
    found = []
    for rule in (*rules, *data.rules(layout), *_setup_rules(rows, model, layout)):
        for row in np.flatnonzero(rule.broken)[:1]:
            values = {name: column[row] for name, column in fields.items()}
            if rule.nearest is not None:
                whole, degree = (column[row] for column in rule.nearest)
                values |= {"whole": whole, "nearest": nearest_divisor(whole, degree)}
            place = "" if np.all(rule.broken) else _place(len(rows), row)
            found.append(place + rule.message.format(**values))
            if typed & set(rule.columns):
                raise InputError(found[-1])
    return tuple(found)
