"""`jaxscale compare`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxscale.cli import output, reading
from jaxscale.cli.flags import Text, option


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="What was measured before.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="What was measured after.")],
    devices: Annotated[
        Text, option("N,N", "Compare here. Default: where both ran. Also a log's missing count.")
    ] = None,
    tolerance: Annotated[str, option("SHARE", "A change of up to this does not count.")] = "0.02",
    fail_on_regression: Annotated[
        bool,
        typer.Option("--fail-on-regression", help="Exit 1 if B is slower beyond the uncertainty."),
    ] = False,
    pattern: reading.Pattern = None,
    column: reading.Column = None,
    where: reading.Where = None,
    table: reading.Table = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Say whether B is slower than A beyond the uncertainty, and why.

    Each is a log, a trace, a table, a folder of them, or a file from `fit --out` or `bench --out`.
    """
    output.check_paths([a, b])

    from jaxscale.analysis.comparison import compare
    from jaxscale.report.terminal.compare import layout

    result = compare(
        a,
        b,
        devices=devices,
        tolerance=tolerance,
        pattern=pattern,
        column=column,
        where=where,
        table=table,
    )
    document = result.to_dict()
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=document["differences"])
    if fail_on_regression:
        result.check_no_regression()
