"""A profile's runs and diagnosis, for the terminal."""

import shlex
from pathlib import Path

from jaxscale.core.units import format_bytes, format_duration, format_number
from jaxscale.report.terminal import diagnosis
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, as_cells


def _cells(run: Document) -> dict[str, object]:
    return {
        "devices": run["devices"],
        "nodes": run["nodes"],
        "batch each": format_number(run["batch_per_device"]),
        "step": format_duration(run["step_time"]),
        "of it sync": format_duration(run["sync_time"]),
        "samples/s": format_number(run["throughput"]),
    }


def layout(document: Document, out: Path | None) -> Renderables:
    """The runs, the largest one's diagnosis, and what to do with the files in `out`."""
    where = "devices emulated on the CPU" if document["emulated"] else document["device_kind"]
    gradient = format_bytes(document["gradient_bytes"])
    yield line(f"Data-parallel training with {gradient} of gradient, on {where}", "bold")
    yield table(*as_cells([_cells(run) for run in document["runs"]]))
    yield line()
    yield from diagnosis.layout(document["diagnosis"])
    yield line()
    advice = (
        f"jaxscale fit {shlex.quote(str(out))}"
        if out
        else "Give --out DIR to keep the steps, then run `jaxscale fit DIR`."
    )
    findings = [(finding["code"], finding["message"]) for finding in document["findings"]]
    yield labelled([*findings, ("Next", advice)])
