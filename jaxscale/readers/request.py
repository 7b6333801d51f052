"""What the user asked of the readers, and how a message names the flags to add."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from jaxscale.core.errors import InputError
from jaxscale.core.units import MAX_DEVICES, listing, parse_whole, parse_wholes

Texts = str | Sequence[str] | None
Wholes = int | str | Iterable[int] | None


class ReadOptions:
    """The keywords of `read`, each parsed and checked once."""

    def __init__(
        self,
        *,
        devices: Wholes = None,
        devices_per_node: int | str | None = None,
        model_parallel: int | str | None = None,
        model: str | None = None,
        pattern: str | None = None,
        column: Texts = None,
        where: Texts = None,
        table: Wholes = None,
        by: Texts = None,
    ) -> None:
        self.devices = _wholes(devices, "--devices")
        self.devices_per_node = _whole(devices_per_node, "--devices-per-node")
        self.model_parallel = _whole(model_parallel, "--model-parallel")
        self.model = model
        self.pattern = pattern
        self.columns = _texts(column)
        self.where = tuple(map(_condition, _texts(where)))
        self.tables = _wholes(table, "--table")
        self.by = _texts(by)


def _texts(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)


def _whole(value: Any, name: str) -> int | None:
    return None if value is None else parse_whole(value, name, MAX_DEVICES)


def _wholes(value: Any, name: str) -> tuple[int, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join(map(str, value))
    return () if value is None else tuple(parse_wholes(str(value), name))


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise InputError(f"--where: cannot read {text!r}. Write COLUMN=VALUE, as in model=bert.")
    return name.strip(), value.strip()


def flag(name: str, value: object) -> str:
    """A flag as it would be typed in a shell.

    >>> print(flag("--column", "Throughput (T/s)"))
    --column 'Throughput (T/s)'
    """
    return f"{name} {shlex.quote(str(value))}"


def choose_one(problem: str, values: Iterable[object]) -> InputError:
    """The error for a choice that is the user's, with a line for each value of `--column`."""
    options = listing((flag("--column", value) for value in values), joint="\n  ")
    return InputError(f"{problem} Choose one:\n  {options}")
