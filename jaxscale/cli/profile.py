"""`jaxscale profile`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxscale.cli import flags, hosts, output
from jaxscale.cli.flags import Text, option


def command(
    context: typer.Context,
    out: Annotated[Path | None, option("DIR", "Keep the steps, for `jaxscale fit DIR`.")] = None,
    params: Annotated[str, option("COUNT", "The model's parameters, of 4 bytes each.")] = "4M",
    batch_per_device: Annotated[
        Text, option("B,B", "Batch sizes. By default two that suit the model.")
    ] = None,
    devices: Annotated[
        Text, option("N,N", "Device counts. By default from one to all, doubling.")
    ] = None,
    steps: Annotated[
        int | None, option("N", "Steps in each run. By default 2.5 s of them, 14 to 60.")
    ] = None,
    emulate: hosts.Emulate = None,
    coordinator: hosts.Coordinator = None,
    processes: hosts.Processes = None,
    process_id: hosts.ProcessId = None,
    timeout: hosts.Timeout = "60s",
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Train a small model on these devices, and record how it scales."""
    output.check_format(as_json, as_csv)
    with hosts.job(emulate), output.progress("Training") as progress:
        from jaxscale.measure.profiling import profile
        from jaxscale.report.terminal.profile import layout

        result = profile(**flags.keywords(context), out=out, progress=progress)
    if not result.leader:
        return
    output.warn(*result.warnings)
    document = result.to_dict()
    output.emit(
        document, lambda it: layout(it, out), as_json=as_json, as_csv=as_csv, rows=document["runs"]
    )
