"""The fitted all-reduce model, as `bench` and `fit` print it."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_bandwidth, format_bytes, format_duration
from jaxscale.report.terminal.parts import labelled, line, table
from jaxscale.report.text import percent


def layout(section: Mapping[str, Any]) -> Iterator[RenderableType]:
    """A row for each layout, then the headline figures. Findings and warnings are the caller's."""
    yield line("All-reduce (emulated on a CPU)" if section["emulated"] else "All-reduce", "bold")
    yield table(
        ["devices", "nodes", "latency", "bus bandwidth", "half of it at", "fit error"],
        (
            [
                f"{row['devices']:,}",
                f"{row['nodes']:,}",
                describe(_bare(row["latency"]), format_duration),
                describe(_bare(row["bandwidth"]), format_bandwidth),
                describe(_bare(row["half_plateau_size"]), format_bytes),
                percent(round(row["error"], 3)),
            ]
            for row in section["layouts"]
        ),
    )
    yield line()
    yield labelled(
        (label, _summary(section["bandwidth"][key], section["latency"][key]))
        for label, key in (("Inside a node", "intra_node"), ("Between nodes", "inter_node"))
    )


def _bare(estimate: Mapping[str, Any]) -> dict[str, Any]:
    return {**estimate, "low": None, "high": None}


def _summary(bandwidth: Mapping[str, Any], latency: Mapping[str, Any]) -> str:
    if bandwidth["value"] is None:
        return "not measured"
    rate, delay = describe(bandwidth, format_bandwidth), describe(_bare(latency), format_duration)
    return f"{rate} in each direction, latency {delay}"
