"""What `jaxscale bench` prints."""

from itertools import groupby

from jaxscale.core.units import format_bandwidth, format_duration, plural
from jaxscale.fitting.allreduce.words import compute_rows
from jaxscale.report.terminal import collectives
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells


def layout(document: Document) -> Renderables:
    """A table for each collective and layout, then the fitted model and the findings."""
    kind = "emulated on a CPU" if document["emulated"] else document["device_kind"]
    if compute := document["compute"]:
        yield line(f"Compute: one device ({kind})", "bold")
        yield labelled(compute_rows(compute))
        yield line()
    sweeps = groupby(
        document["collectives"], lambda row: (row["collective"], row["devices"], row["nodes"])
    )
    for (name, devices, nodes), rows in sweeps:
        where = f"{plural(devices, 'device')} ({kind}), {plural(nodes, 'node')}"
        yield line(f"{name}: {where}, {document['dtype']}, {document['backend']}", "bold")
        yield table(*as_cells([_cells(row) for row in rows]))
        yield line()
    if document["layouts"]:
        yield from collectives.layout(document)
    if not document["complete"]:
        yield line("The sweep was cut short. `jaxscale fit` can fit the sizes that --out kept.")
    if document["findings"]:
        yield line()
        yield labelled((found["code"], found["message"]) for found in document["findings"])


def _cells(row: Document) -> dict[str, str]:
    return {
        "bytes": f"{row['size_bytes']:,}",
        "time": format_duration(row["time"]),
        "algorithm bandwidth": format_bandwidth(row["algorithm_bandwidth"]),
        "bus bandwidth": format_bandwidth(row["bus_bandwidth"]),
        "wrong": f"{row['wrong']:,}",
    }
