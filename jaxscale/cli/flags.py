"""How a flag is declared, and the flags that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxscale.cli import output
from jaxscale.core.columns import COLUMNS, about


def option(metavar: str, text: str) -> Any:
    """A flag whose value the library parses."""
    return typer.Option(metavar=metavar, help=text)


Text = str | None
Fit = Annotated[Path, typer.Argument(metavar="FIT", help="The file from `jaxscale fit --out`.")]
Samples = Annotated[Text, option("COUNT", "Samples to train on, all epochs together: 115M.")]
Tokens = Annotated[Text, option("COUNT", "Tokens to train on: 1T.")]
Price = Annotated[Text, option("PRICE", "The price of one node for an hour, in any currency.")]
Goodput = Annotated[
    Text, option("SHARE", "Share of wall time spent training, after checkpoints and failures.")
]
Mtbf = Annotated[Text, option("TIME", "Mean time between the failures of one device: 50000h.")]
CheckpointTime = Annotated[Text, option("TIME", "For how long a checkpoint pauses training: 30s.")]
RestartTime = Annotated[Text, option("TIME", "From a failure until training runs again: 10min.")]
GlobalBatch = Annotated[Text, option("N", "Hold the samples (sequences) in a step fixed.")]
CriticalBatch = Annotated[
    Text, option("N|FILE", "A number, or the file from `jaxscale critical-batch --out`.")
]
BaseBatch = Annotated[
    Text, option("N", "The global batch that the work is for. Default: the smallest measured.")
]
MeasuredOn = Annotated[
    Text, option("NAME", "The node or accelerator of the measured runs: see `jaxscale hardware`.")
]
Offers = Annotated[Path | None, option("FILE", "Your own table of nodes and prices.")]
DeviceMemory = Annotated[
    Text,
    typer.Option("--device-memory", "--memory", metavar="SIZE", help=COLUMNS["device_memory"].help),
]
Command = Callable[..., None]
# The flags of every command that fits, predicts or plans.
JOB = (*about("model", "layout"), "global_batch_tokens")


def _column_flag(name: str) -> inspect.Parameter:
    metavar, text = COLUMNS[name].values.metavar or None, COLUMNS[name].help
    dashed = name.replace("_", "-")
    flag = f"--{dashed}" if metavar else f"--{dashed}/--no-{dashed}"
    declared = typer.Option(flag, metavar=metavar, help=text)
    kind = Annotated[Text if metavar else bool | None, declared]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def with_columns(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of these columns. They arrive in its `**columns`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        flags = [_column_flag(name) for name in names]
        extended = functools.wraps(command)(lambda **given: command(**given))
        extended.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        extended.__annotations__ = {one.name: one.annotation for one in (*own, *flags)}
        return extended

    return decorate


def keywords(context: typer.Context, *own: str) -> dict[str, Any]:
    """A command's flags as the library's keywords, less those for output and its `own`."""
    apart = (*own, *output.FLAGS)
    return {name: value for name, value in context.params.items() if name not in apart}


def config_file(model: str | None) -> list[Path]:
    """The file that --model names, if it names one."""
    paths = (Path(model), Path(model, "config.json")) if model else ()
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (a name may be too long)


def files_among(*values: str | None) -> list[str]:
    """Those of `values` that name a file, where a flag takes a number or a file."""
    return [value for value in values if value and Path(value).exists()]
