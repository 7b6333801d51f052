"""The tables of the rows that a fit used."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxscale.core.units import format_bytes, format_duration, format_number, plural
from jaxscale.report.abridge import thinned
from jaxscale.report.page import blocks
from jaxscale.report.page.blocks import Document, Table

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "source": ("source", str),
    "collective": ("collective", str),
    "devices": ("devices", format_number),
    "nodes": ("nodes", format_number),
    "batch_per_device": ("batch", format_number),
    "accumulation": ("accum.", format_number),
    "step_time": ("step time", format_duration),
    "throughput": ("throughput", format_number),
    "fitted": ("fitted", format_number),
    "size_bytes": ("size", format_bytes),
    "time": ("time", format_duration),
    "outlier": ("note", lambda flagged: "outlier" if flagged else ""),
}


def _table(rows: Sequence[Document], noun: str) -> Table:
    shown = thinned(rows, blocks.MOST_ROWS)
    columns = {key: how for key, how in _COLUMNS.items() if any(row.get(key) for row in shown)}
    headers = [
        f"{name} ({rows[0]['unit']})" if key == "throughput" and rows[0].get("unit") else name
        for key, (name, _) in columns.items()
    ]
    cells = [
        ["" if row.get(key) is None else show(row[key]) for key, (_, show) in columns.items()]
        for row in shown
    ]
    caption = plural(len(rows), noun)
    if len(shown) < len(rows):
        caption = f"An even spread of {len(shown):,} of the {caption}; --json lists them all"
    return blocks.table(headers, cells, len({"source", "collective"} & set(columns)), caption)


def tables(document: Document) -> list[Table]:
    """The runs and the all-reduce times, where there are any."""
    kinds = (("runs", "run"), ("collectives", "timed collective"))
    return [_table(document[key], noun) for key, noun in kinds if document[key]]
