"""`jaxscale compare`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxscale.cli import output
from jaxscale.cli.flags import Text, option


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The fit or benchmark from before.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The fit or benchmark from after.")],
    devices: Annotated[
        Text, option("N,N", "Compare throughput here. Default: where both ran.")
    ] = None,
    tolerance: Annotated[str, option("SHARE", "A change of up to this does not count.")] = "0.02",
    fail_on_regression: Annotated[
        bool,
        typer.Option("--fail-on-regression", help="Exit 1 if B is slower beyond the uncertainty."),
    ] = False,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Say which differences between two fits exceed the uncertainty.

    A and B are files that `fit --out` or `bench --out` wrote.
    """
    output.check_paths([a, b])

    from jaxscale.analysis.comparison import compare
    from jaxscale.report.terminal.compare import layout

    result = compare(a, b, devices=devices, tolerance=tolerance)
    document = result.to_dict()
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=document["differences"])
    if fail_on_regression:
        result.check_no_regression()
