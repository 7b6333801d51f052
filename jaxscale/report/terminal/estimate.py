"""The terminal layout of an estimate."""

from jaxscale.core.units import format_bandwidth, format_bytes, format_count, format_duration
from jaxscale.report.terminal import transformer
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells, listed, percent, span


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
    if document["assumptions"]:
        yield labelled([("Assumed", listed(document["assumptions"]))])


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
