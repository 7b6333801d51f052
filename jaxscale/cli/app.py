"""The list of commands, and how failures become messages and exit codes."""

import atexit
import gc
import os
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from jaxscale import __version__
from jaxscale.cli import output
from jaxscale.core.errors import InputError, JaxscaleError

# Each name is a module of this package with a function `command`.
COMMANDS = [
    "fit",
    "predict",
    "plan",
    "estimate",
    "hardware",
    "models",
    "compare",
    "read",
    "bench",
    "profile",
    "schedule",
    "critical_batch",
]
# Only these may open an accelerator. The others leave it to the job that is training on it.
_MEASURING = ("bench", "profile")


def _version(asked: bool) -> None:
    if asked:
        output.write(f"jaxscale {__version__}\n")
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict how training scales to more GPUs or TPUs, from the logs you already have."""
    if context.invoked_subcommand not in _MEASURING and "jax" not in sys.modules:
        os.environ["JAX_PLATFORMS"] = "cpu"
        # A fit's matrices are so small that BLAS's threads only wait for each other.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # A full collection walks all that JAX and pandas define, and Python makes two as it exits.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # On some processors, JAX 0.10.0 prints a harmless error for each cached program it loads.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def build_app(asked: str = "") -> typer.Typer:
    """The Typer application: with only the command that is `asked` for, or else with all."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in [asked] if asked in COMMANDS else COMMANDS:
        command = import_module(f"jaxscale.cli.{name}").command
        # Left to itself, the list of commands cuts each summary off at the screen's edge.
        app.command(name.replace("_", "-"), short_help=command.__doc__.split("\n")[0])(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Exit 0 on success, 2 for refused input or usage, and 1 otherwise."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.warn(message)
            build_app(*(sys.argv[1:] if arguments is None else arguments)[:1])(
                arguments, prog_name="jaxscale"
            )
    except JaxscaleError as error:
        output.fail(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        output.fail("out of memory. Give fewer or smaller files, or free some memory.")
        sys.exit(1)
    except OSError as error:
        output.fail(f"{error.filename or 'output'}: {error.strerror or error}")
        # Python flushes again at exit, and would report the same failure with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
