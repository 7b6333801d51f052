"""The fitted all-reduce model, as `bench` and `fit` print it."""

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_bandwidth, format_bytes, format_duration
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells, percent, without_interval


def layout(section: Document) -> Renderables:
    """A row for each layout, then the headline figures. Findings and warnings are the caller's."""
    yield line("All-reduce (emulated on a CPU)" if section["emulated"] else "All-reduce", "bold")
    yield table(*as_cells([_cells(row) for row in section["layouts"]]))
    yield line()
    yield labelled(
        (label, _summary(section["bandwidth"][key], section["latency"][key]))
        for label, key in (("Inside a node", "intra_node"), ("Between nodes", "inter_node"))
    )


def _cells(row: Document) -> dict[str, str]:
    return {
        "devices": f"{row['devices']:,}",
        "nodes": f"{row['nodes']:,}",
        "latency": without_interval(row["latency"], format_duration),
        "bus bandwidth": without_interval(row["bandwidth"], format_bandwidth),
        "half of it at": without_interval(row["half_plateau_size"], format_bytes),
        "fit error": percent(round(row["error"], 3)),
    }


def _summary(bandwidth: Document, latency: Document) -> str:
    if bandwidth["value"] is None:
        return "not measured"
    rate, delay = describe(bandwidth, format_bandwidth), without_interval(latency, format_duration)
    return f"{rate} in each direction, latency {delay}"
