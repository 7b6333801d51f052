"""The options that choose what is read, shared by the commands that take logs and tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from jaxscale.core.errors import InputError
    from jaxscale.core.tables import Measurements

Devices = Annotated[
    str | None,
    typer.Option(metavar="N,...", help="Device count of each file, where the files do not say."),
]
Pattern = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        help="Read any other log: a regular expression with a named group such as "
        "(?P<samples_per_second>...) or (?P<step_time_ms>...).",
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ROLE=]NAME",
        help="The column that holds the measurement, or a role such as devices. Repeatable.",
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="Keep only the rows with this value. Repeatable."),
]
Table = Annotated[
    str | None, typer.Option(metavar="N", help="Which of a file's tables to read, from 1.")
]
By = Annotated[
    str | None, typer.Option(metavar="COLUMN,...", help="Columns that tell separate jobs apart.")
]


def read_files(
    paths: Sequence[str | Path],
    devices: str | None,
    pattern: str | None,
    column: list[str] | None,
    where: list[str] | None,
    table: str | None,
    by: str | None = None,
    **layout: Any,
) -> "Measurements":
    """Read `paths` as the options ask. `layout` is `devices_per_node` and `model_parallel`."""
    from jaxscale.readers import read

    choices: dict[str, Any] = {"devices": devices, "pattern": pattern, "table": table}
    return read(paths, **choices, column=column, where=where, by=by, **layout)


def read_file_groups(
    paths: Sequence[str | Path],
    devices: str | None,
    pattern: str | None,
    column: list[str] | None,
    where: list[str] | None,
    table: str | None,
    by: str,
    **layout: Any,
) -> "dict[str, Measurements | InputError]":
    """As `read_files`, but each group apart, so that a bad one does not lose the others."""
    from jaxscale.readers import read_groups

    choices = {"devices": devices, "pattern": pattern, "column": column, "where": where}
    return read_groups(paths, by, **choices, table=table, **layout)
