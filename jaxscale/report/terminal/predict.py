"""The terminal layout of predictions from a saved fit."""

from rich.console import RenderableType

from jaxscale.core.units import format_number, plural, significant
from jaxscale.report.fit_text import prediction_cells
from jaxscale.report.plan_text import bandwidth_advice, remedy_rows, work
from jaxscale.report.terminal import transformer
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells, listed, percent, span, time_span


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
        cells[f"time ({level} interval)"] = time_span(row)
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


def layout(document: Document) -> Renderables:
    """Throughput, then time and cost, then the assumptions."""
    rows, request = document["predictions"], document["request"]
    if document["what_if"]:
        changes = ", ".join(document["what_if"])
        yield line(f"What if: {changes}. The gain is over as many devices as measured.\n", "bold")
    if document["breakdown"]:
        yield from transformer.predictions(document, request["level"])
    else:
        yield table(*prediction_cells(rows, request["level"]))
    if "time" in rows[0]:
        price = request["price_per_hour"]
        rent = f" and {price:g} a node-hour" if price else ""
        yield line(f"\nTime to train {work(request)}{rent}", "bold")
    cells = [_cells(row, percent(request["level"]), request["goodput"] is None) for row in rows]
    if len(cells[0]) > 1:
        if "time" not in rows[0]:
            yield line()
        yield table(*as_cells(cells))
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
        yield labelled([("Assumed", listed(document["assumptions"]))])
    if "time" not in rows[0]:
        yield line("\n--samples or --tokens adds the time to train.")
