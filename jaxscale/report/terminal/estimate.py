"""The terminal layout of an estimate."""

from itertools import chain

from jaxscale.core.units import (
    format_bandwidth,
    format_bytes,
    format_count,
    format_duration,
    plural,
)
from jaxscale.planning.words import money
from jaxscale.report.abridge import thinned
from jaxscale.report.terminal import transformer
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells, listed, percent, span
from jaxscale.report.transformer_text import remedy_cells

_MOST_TIMES = 8


def _cells(document: Document, row: Document) -> dict[str, str]:
    cells = {
        "devices": f"{row['devices']:,}",
        "nodes": f"{row['nodes']:,}",
        "slowest link": format_bandwidth(row["bandwidth"]) if row["bandwidth"] else "none",
        "ring time": format_duration(row["ring_time"]),
    }
    traffic = document["sharding"] if document["sharding"] in ("zero2", "fsdp") else "with latency"
    cells[traffic] = format_duration(row["communication_time"])
    if row["efficiency"] is not None:
        cells["over compute"] = f"{row['ratio']:.2f}"
        cells["efficiency (assumed)"] = span(row, "efficiency", percent)
    return cells | {"memory": format_bytes(row["memory"])}


def layout(document: Document) -> Renderables:
    """The sizes, a row for each device count, and the assumptions."""
    yield line("Nothing here is measured. Fit a short run before you spend on it.\n", "bold")
    yield from transformer.predictions(document) if "breakdown" in document else _by_size(document)
    if "breakdown" in document:
        yield from _for_the_work(document)
        yield from _remedies(document)
    if document["assumptions"]:
        yield labelled([("Assumed", listed(document["assumptions"]))])


def _for_the_work(document: Document) -> Renderables:
    rows = [row for row in document["predictions"] if "time" in row]
    for row in thinned(rows, _MOST_TIMES):
        times = f"{format_duration(row['time'])} ({format_duration(row['time_low'])} to "
        times += f"{format_duration(row['time_high'])}) on {plural(row['devices'], 'device')}"
        cost = f", for about {money(row['cost'], 'USD')} at the list price" if row["cost"] else ""
        yield labelled([("Finish", f"In {times}{cost}{', if it fitted' * (row['fits'] < 0.5)}.")])


def _remedies(document: Document) -> Renderables:
    if document["remedied"] is None:
        return
    where = plural(document["predictions"][document["remedied"]]["devices"], "device")
    if not document["remedies"]:
        yield line(
            f"\nNo small set of changes makes it fit on {where}. Use more devices.",
            "bold",
        )
        return
    yield line(f"\nTo make it fit on {where}, at the same global batch:", "bold")
    yield table(*remedy_cells(document), left=1)
    effects = [
        one["changes_learning"].split("; ")
        for one in document["remedies"]
        if one["changes_learning"]
    ]
    if effects:
        yield line(
            f"* This changes what is learned: {'; or '.join(dict.fromkeys(chain(*effects)))}.",
            "dim",
        )
    yield line()


def _by_size(document: Document) -> Renderables:
    gradient = format_bytes(document["gradient_bytes"])
    gradient += f", for {format_count(document['params'])} parameters"
    compute = "unknown, and so is efficiency. Give --compute-time or --tokens-per-device."
    if document["compute_time"]:
        compute = f"{format_duration(document['compute_time'])} a step"
    yield labelled([("Gradient", gradient), ("Compute", compute)])
    yield line()
    yield table(*as_cells([_cells(document, row) for row in document["predictions"]]))
    yield line(
        "\nTimes are for one step at the links' ratings, the best case. Intervals are 90%. Memory "
        "is one device's weights, gradients and optimiser state. --model adds activations."
    )
