"""`jaxscale read`: what is understood from logs and tables."""

from typing import Annotated

import typer

from jaxscale.cli import flags, output, reading
from jaxscale.cli.flags import Text, option


def command(
    context: typer.Context,
    files: Annotated[list[str], reading.FILES],
    devices: reading.Devices = None,
    devices_per_node: Annotated[
        Text, option("N", "For files that count nodes and not devices.")
    ] = None,
    model_parallel: Annotated[
        Text, option("N", "Devices in one replica, where not stated.")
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
    from jaxscale.readers import read
    from jaxscale.readers.stored import to_document
    from jaxscale.report.terminal.read import layout

    measurements = read(files, **flags.keywords(context, "files"))
    output.check_paths([file["path"] for file in measurements.files], [out])
    document = to_document(measurements)
    output.warn(*measurements.warnings)
    filled = [
        {name: row[name] for name in row if name in frame}
        for key, frame in (("runs", measurements.runs), ("collectives", measurements.collectives))
        for row in document[key]
    ]
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=filled, out=out)
