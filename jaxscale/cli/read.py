"""`jaxscale read`: what is understood from logs and tables."""

from typing import Annotated

import typer

from jaxscale.cli import output, reading


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Logs, tables or folders; - for standard input."),
    ],
    devices: reading.Devices = None,
    devices_per_node: Annotated[
        str | None, typer.Option(metavar="N", help="For files that count nodes and not devices.")
    ] = None,
    model_parallel: Annotated[
        str | None, typer.Option(metavar="N", help="Devices in one replica, where not stated.")
    ] = None,
    pattern: reading.Pattern = None,
    column: reading.Column = None,
    where: reading.Where = None,
    table: reading.Table = None,
    by: reading.By = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
    out: output.Out = None,
) -> None:
    """Show what is understood from logs and tables, and from which line."""
    output.check_paths(files, [out])
    from jaxscale.readers.stored import to_document
    from jaxscale.report.terminal.read import layout

    measurements = reading.read_files(
        files,
        devices,
        pattern,
        column,
        where,
        table,
        by,
        devices_per_node=devices_per_node,
        model_parallel=model_parallel,
    )
    output.check_paths([file["path"] for file in measurements.files], [out])
    document = to_document(measurements)
    output.warn(*measurements.warnings)
    filled = [
        {name: row[name] for name in row if name in frame}
        for key, frame in (("runs", measurements.runs), ("collectives", measurements.collectives))
        for row in document[key]
    ]
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=filled, out=out)
