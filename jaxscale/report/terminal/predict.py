"""The terminal layout of predictions from a saved fit."""

from collections.abc import Iterator

from rich.console import RenderableType

from jaxscale.core.units import format_duration, format_number, plural, significant
from jaxscale.report.plan_text import Document, assumed, bandwidth_advice, remedy_rows, span, work
from jaxscale.report.terminal import transformer
from jaxscale.report.terminal.fit import predictions_table
from jaxscale.report.terminal.parts import labelled, line, table
from jaxscale.report.text import percent


def _times(multiple: float) -> str:
    return format_number(multiple) + "x"


def _cells(row: Document, level: str, counts_failures: bool) -> dict[str, str]:
    """What a row holds beyond its throughput."""
    cells = {"devices": f"{row['devices']:,}"}
    if "gain" in row:
        cells["gain"] = _times(row["gain"])
    if "time" in row:
        if row["steps"] is not None:
            cells["steps"] = format_number(row["steps"])
        cells[f"time ({level} interval)"] = span(row, "time", format_duration)
        if counts_failures:
            cells["goodput"] = f"{row['goodput']:.1%}"
        cells["device-hours"] = format_number(significant(row["device_hours"], 3))
        if row["cost"] is not None:
            cells["cost"] = span(row, "cost")
    return cells


def _speedups(rows: list[Document]) -> RenderableType:
    cells = [
        [f"{row['devices']:,}", _times(row["speedup"]), span(row, "speedup_to_target", _times)]
        for row in rows
    ]
    return table(["devices", "in throughput", "to the target"], cells)


def layout(document: Document) -> Iterator[RenderableType]:
    """Throughput, then time and cost, then the assumptions."""
    rows, request = document["predictions"], document["request"]
    if document["what_if"]:
        changes = ", ".join(document["what_if"])
        yield line(f"What if: {changes}. The gain is over as many devices as measured.\n", "bold")
    if document["breakdown"]:
        yield from transformer.predictions(document, request["level"])
    else:
        yield predictions_table(rows, request["level"])
    if "time" in rows[0]:
        price = request["price_per_hour"]
        rent = f" and {price:g} a node-hour" if price else ""
        yield line(f"\nTime to train {work(request)}{rent}", "bold")
    cells = [_cells(row, percent(request["level"]), request["goodput"] is None) for row in rows]
    if len(cells[0]) > 1:
        if "time" not in rows[0]:
            yield line()
        yield table(list(cells[0]), [list(row.values()) for row in cells])
    if "speedup" in rows[0]:
        yield line("\nSpeedup over the smallest run", "bold")
        yield _speedups(rows)
    if "bandwidth_needed" in rows[0]:
        yield line("\nEfficiency", "bold")
        yield labelled(
            (plural(row["devices"], "device"), bandwidth_advice(row["bandwidth_needed"]))
            for row in rows
        )
    if document["remedies"]:
        largest = plural(max(row["devices"] for row in rows), "device")
        yield line(f"\nWhat would speed up {largest}, by the model", "bold")
        yield labelled(remedy_rows(document))
    if document["assumptions"]:
        yield line()
        yield labelled([("Assumed", assumed(document["assumptions"]))])
    if "time" not in rows[0]:
        yield line("\n--samples or --tokens adds the time to train.")
