"""The options that choose what is read, shared by the commands that take logs and tables."""

from typing import Annotated

import typer

from jaxscale.cli.flags import Text, option

_PATTERN = (
    "Read any other log: a regular expression with a named group such as "
    "(?P<samples_per_second>...) or (?P<step_time_ms>...)."
)
_COLUMN = "The column that holds the measurement, or a role such as devices. Repeatable."

FILES = typer.Argument(metavar="FILE...", help="Logs, tables or folders; - for standard input.")
Devices = Annotated[Text, option("N,...", "Device count of each file, where the files do not say.")]
Pattern = Annotated[Text, option("REGEX", _PATTERN)]
Column = Annotated[list[str] | None, option("[ROLE=]NAME", _COLUMN)]
Where = Annotated[
    list[str] | None, option("COLUMN=VALUE", "Keep only the rows with this value. Repeatable.")
]
Table = Annotated[Text, option("N", "Which of a file's tables to read, from 1.")]
By = Annotated[Text, option("COLUMN,...", "Columns that tell separate jobs apart.")]
