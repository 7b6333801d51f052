"""Columns of the runs table that are given as keywords or flags, and so hold for every row."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core import units
from jaxscale.core.columns import COLUMNS, DEGREES
from jaxscale.core.errors import InputError, flag

# A flag's name for these is better than a log's label, and need not be spelt alike.
_LABELS = ("model", "accelerator", "params")
# A cell, and a flag that says the same or more. PEFT prints the same lines for LoRA and QLoRA.
_AGREE = {("adam", "adamw"), ("adamw", "adam"), ("lora", "qlora")}


def parse_columns(**given: Any) -> dict[str, Any]:
    """The keywords that are not None, in the table's units and words.

    >>> parse_columns(sharding="zero3", tensor_parallel="8", recompute=None)
    {'sharding': 'fsdp', 'tensor_parallel': 8}
    """
    if unknown := sorted(given.keys() - COLUMNS.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    columns = {
        name: COLUMNS[name].values.parse(value, flag(name))
        for name, value in given.items()
        if value is not None
    }
    for name in sorted(columns.keys() & {"lora_rank", "lora_targets"}):
        if columns.get("adapter") == "none":
            raise InputError(f"{flag(name)} is for an adapter, but --adapter is none. Drop one.")
    return columns


def for_reading(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `fit`'s keywords that a reader needs to make sense of a file."""
    sizes = parse_columns(**{name: given.get(name) for name in DEGREES})
    return {
        "devices_per_node": given.get("devices_per_node"),
        "model_parallel": given.get("model_parallel")
        or (math.prod(sizes.values()) if sizes else None),
        "model": parse_columns(model=given.get("model")).get("model")
        or (given.get("layers") and "typed"),
    }


def global_batch_of(tokens: Any, sequence_length: Any, global_batch: Any = None) -> Any:
    """The global batch in samples, whether it is given so or in `tokens`."""
    if tokens is None:
        return global_batch
    if global_batch is not None:
        raise InputError("--global-batch and --global-batch-tokens say the same. Give one of them.")
    if sequence_length is None:
        raise InputError("--global-batch-tokens needs --sequence-length. Or give --global-batch.")
    tokens = round(units.parse_count(tokens, "--global-batch-tokens"))
    length = units.parse_length(sequence_length, "--sequence-length")
    if tokens % length:
        nearest = max(round(tokens / length), 1) * length
        raise InputError(
            f"--global-batch-tokens: {tokens:,} is not a whole number of sequences of {length:,}. "
            f"The nearest is {nearest}; 4Mi means 4 x 2^20."
        )
    return tokens // length


def fill(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """`table` with `columns` in its blank cells. A cell that says otherwise is refused."""
    if not columns:
        return table
    for name, value in columns.items():
        stated = table[name].dropna() if name in table and name not in _LABELS else ()
        if other := [cell for cell in stated if cell != value and (cell, value) not in _AGREE]:
            place = table["source"].iloc[0] if "source" in table else "the table"
            raise InputError(
                f"{place}: {name} is {other[0]}, but {flag(name)} says {value}. Drop the flag, or "
                "correct the input."
            )
    table = table.assign(**columns)
    return _with_products(table) if columns.keys() & {*DEGREES, "virtual_stages"} else table


def _with_products(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with the `model_parallel` and `pipeline_bubble` that its degrees give."""
    known = table.reindex(columns=[*DEGREES, "virtual_stages", "model_parallel"]).astype(float)
    product = known[list(DEGREES)].prod(axis=1)
    if (known["model_parallel"] % product > 0).any():
        raise InputError(
            f"model_parallel is {known['model_parallel'].max():.0f}, but the degrees multiply to "
            f"{product.max():.0f}. Correct --tensor-parallel, --pipeline-parallel or "
            "--context-parallel."
        )
    bubble = (known["pipeline_parallel"] - 1) / known["virtual_stages"].fillna(1)
    return table.assign(
        model_parallel=known["model_parallel"].fillna(product),
        pipeline_bubble=bubble.fillna(table.get("pipeline_bubble", np.nan)),
    )
