"""`jaxscale hardware`."""

from typing import Annotated

import typer

from jaxscale.cli import output

_NAME = "Show only this node, accelerator, provider or maker."


def command(
    name: Annotated[str | None, typer.Argument(help=_NAME)] = None,
    sources: Annotated[
        bool, typer.Option("--sources", help="Give each figure's source and date.")
    ] = False,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """List the accelerators and cloud nodes that are known by name. --csv gives an offers table."""
    from jaxscale.core.catalogue.hardware import catalogue
    from jaxscale.report.terminal.hardware import layout, layout_with_sources

    document = (catalogue() if name is None else catalogue().select(name)).to_dict()
    rows = [{key: node[key] for key in node if key != "sources"} for node in document["nodes"]]
    chosen = layout_with_sources if sources else layout
    output.emit(document, chosen, as_json=as_json, as_csv=as_csv, rows=rows)
