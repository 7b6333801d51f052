"""A profile's runs and diagnosis, for the terminal."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from jaxscale.core.units import format_bytes, format_duration, format_number
from jaxscale.report.terminal import diagnosis
from jaxscale.report.terminal.parts import labelled, line, table


def layout(document: Mapping[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The runs, the largest one's diagnosis, and what to do with the files in `out`."""
    where = "devices emulated on the CPU" if document["emulated"] else document["device_kind"]
    gradient = format_bytes(document["gradient_bytes"])
    yield line(f"Data-parallel training with {gradient} of gradient, on {where}", "bold")
    yield table(
        ["devices", "nodes", "batch each", "step", "of it sync", "samples/s"],
        (
            [
                run["devices"],
                run["nodes"],
                format_number(run["batch_per_device"]),
                format_duration(run["step_time"]),
                format_duration(run["sync_time"]),
                format_number(run["throughput"]),
            ]
            for run in document["runs"]
        ),
    )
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
