"""`jaxscale bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxscale.cli import flags, hosts, output
from jaxscale.cli.flags import Text, option
from jaxscale.core import units
from jaxscale.core.errors import InputError, JaxscaleError

if TYPE_CHECKING:
    from jaxscale.measure.collectives import BenchResult


_COLLECTIVES = "all_reduce, all_gather, reduce_scatter, all_to_all, send_recv or all."


def command(
    context: typer.Context,
    emulate: hosts.Emulate = None,
    min_bytes: Annotated[Text, option("SIZE", "The smallest size.  [default: 1KiB]")] = None,
    max_bytes: Annotated[
        Text, option("SIZE", "The largest size.  [default: up to 4GiB; 64MiB on a CPU]")
    ] = None,
    factor: Annotated[str, option("X", "Each size over the one before.")] = "2",
    devices: Annotated[
        Text, option("N,...", "Device counts.  [default: doubling, up to all]")
    ] = None,
    collective: Annotated[str, option("NAME,...", _COLLECTIVES)] = "all_reduce",
    backend: Annotated[str, option("NAME", "pmap or shard_map.")] = "pmap",
    dtype: Annotated[str, option("TYPE", "fp32, bf16 or fp16.")] = "fp32",
    compute: Annotated[
        bool,
        typer.Option(
            "--compute", help="Also measure FLOP/s and memory bandwidth. One device is enough."
        ),
    ] = False,
    measured_on: Annotated[
        Text, option("NAME", "Judge against this hardware.  [default: what JAX names]")
    ] = None,
    link: Annotated[
        Text, option("SPEED", "A node's whole network rating, in one direction.")
    ] = None,
    min_bandwidth: Annotated[
        Text, option("SPEED", "Exit 1 if the bus bandwidth, in one direction, is below this.")
    ] = None,
    coordinator: hosts.Coordinator = None,
    processes: hosts.Processes = None,
    process_id: hosts.ProcessId = None,
    timeout: hosts.Timeout = "60s",
    out: output.Out = None,
    plot: output.Plot = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Measure collectives and compute on this job's devices, and judge them."""
    if process_id in (None, 0):  # other hosts need not have process 0's folders
        output.check_paths(outputs=[out, plot])
    output.check_format(as_json, as_csv)
    _check_flags(collective, min_bandwidth)
    so_far: list[BenchResult] = []

    def show(result: "BenchResult") -> None:
        from jaxscale.report.terminal.bench import layout

        document = result.to_dict()
        rows = document["collectives"] or [document["compute"] or {}]
        output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=rows, out=out)

    def keep(result: "BenchResult", done: int, total: int) -> None:
        """Store each size as it is measured: a launcher may kill this process without notice."""
        if result.leader:
            so_far[:] = [result]
            update_bar(done, total)
            if out is not None and (out.is_file() or not out.exists()):
                result.save(out)

    with hosts.job(emulate):
        from jaxscale.measure.collectives import bench

        try:
            with output.progress("Measuring") as update_bar:
                result = bench(**flags.keywords(context, "min_bandwidth"), progress=keep)
        except JaxscaleError:
            for partial in so_far:
                show(partial)
            raise
    if result.leader:
        show(result)
        _conclude(result, plot, min_bandwidth)


def _check_flags(collective: str, min_bandwidth: str | None) -> None:
    """Refuse now what would otherwise be refused after the sweep."""
    if min_bandwidth is not None:
        units.parse_bandwidth(min_bandwidth, "--min-bandwidth")
        if not {"all", "all_reduce"} & set(collective.replace("-", "_").split(",")):
            raise InputError("--min-bandwidth judges the all-reduce. Add it to --collective.")


def _conclude(result: "BenchResult", plot: Path | None, min_bandwidth: str | None) -> None:
    if plot is not None and result.collectives.empty:
        output.warn("--plot: no collective ran, so there is nothing to draw.")
    elif plot is not None:
        from jaxscale.report.charts import save

        save(result.to_dict(), plot)
    for finding in result.findings:
        if finding.code == "wrong_values":
            raise JaxscaleError(finding.message)
    if min_bandwidth is not None:
        result.check_minimum(min_bandwidth)
