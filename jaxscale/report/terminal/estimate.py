"""The terminal layout of an estimate."""

from collections.abc import Iterator

from rich.console import RenderableType

from jaxscale.core.units import format_bandwidth, format_bytes, format_count, format_duration
from jaxscale.report.plan_text import Document, assumed, span
from jaxscale.report.terminal import transformer
from jaxscale.report.terminal.parts import labelled, line, table
from jaxscale.report.text import percent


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


def layout(document: Document) -> Iterator[RenderableType]:
    """The sizes, a row for each device count, and the assumptions."""
    yield line("Nothing here is measured. Fit a short run before you spend on it.\n", "bold")
    yield from transformer.predictions(document) if "breakdown" in document else _by_size(document)
    if document["assumptions"]:
        yield labelled([("Assumed", assumed(document["assumptions"]))])


def _by_size(document: Document) -> Iterator[RenderableType]:
    compute, gradient = document["compute_time"], format_bytes(document["gradient_bytes"])
    yield labelled(
        [
            ("Gradient", f"{gradient}, for {format_count(document['params'])} parameters"),
            (
                "Compute",
                f"{format_duration(compute)} a step"
                if compute
                else "unknown, and so is efficiency. Give --compute-time or --tokens-per-device.",
            ),
        ]
    )
    rows = [_cells(document, row) for row in document["predictions"]]
    yield line()
    yield table(list(rows[0]), [list(row.values()) for row in rows])
    yield line(
        "\nTimes are for one step at the links' ratings, the best case. Intervals are 90%. Memory "
        "is one device's weights, gradients and optimiser state. --model adds activations."
    )
