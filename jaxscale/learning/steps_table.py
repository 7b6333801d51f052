"""Tables of steps to target: which rows belong to one workload, and which of them count."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import quote
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from jaxscale.core import storage
from jaxscale.core.errors import InputError
from jaxscale.core.units import parse_count, parse_whole, plural
from jaxscale.readers.named_columns import Row, read_table

FORMAT = "jaxscale.critical_batch"
MAX_BATCH = 2**40
MAX_STEPS = 1e15

Source = storage.PathLike | pd.DataFrame
Where = str | Sequence[str] | None

_COLUMNS = {
    "global_batch": [
        *("global batch size", "gbs", "batch", "batch size", "bs"),
        *("total batch", "total batch size", "effective batch", "effective batch size"),
    ],
    "steps": [
        *("steps to target", "steps to result", "steps to converge", "step", "num steps"),
        *("iterations", "iters", "updates"),
    ],
}
# Rows that differ in one of these columns follow different curves.
_WORKLOAD = re.compile(
    r"(workload|model|benchmark|task|dataset|series)(name|id|size)?|params|(target|goal).*"
)
_RATE = re.compile(r"(base|peak|max)?(lr|learningrate)")
_NOT_REACHED = {"", "-", "inf", "nan", "na", "n/a", "none", "null", "never", "diverged", "dnf"}


class StepsTable(NamedTuple):
    """One workload's `global_batch` and `steps`, and what was left out on the way."""

    runs: pd.DataFrame
    warnings: tuple[str, ...]


def parse_batch(value: str | float, name: str) -> float:
    """A global batch, such as `4096` or `12.8k`."""
    return _parse_between(value, name, MAX_BATCH)


def _parse_between(value: str | float, name: str, most: float) -> float:
    number = parse_count(value, name)
    if not 1 <= number <= most:
        raise InputError(f"{name}: {value} is not from 1 to {most:.2g}. Check the figure's unit.")
    return number


def _key(header: str) -> str:
    return re.sub(r"[\s_.-]", "", header.lower())


def _read_rows(source: Source, where: Where, table: int | str | None) -> list[Row]:
    number = None if table is None else parse_whole(table, "--table")
    return read_table(source, _COLUMNS, required=_COLUMNS, where=where, table=number)


def read_steps(source: Source, where: Where, table: int | str | None) -> StepsTable:
    """The runs of the one workload in a table, or in a stored result."""
    if isinstance(source, pd.DataFrame) or not _is_stored(source):
        return steps_from_rows(_read_rows(source, where, table))
    if where:
        raise InputError(f"--where: {source} is a stored fit of one workload. Leave --where out.")
    document = storage.read_document(source, FORMAT)
    try:
        pairs = [
            _parse_run(run["global_batch"], run["steps"], f"{source}, run {number}")
            for number, run in enumerate(document["runs"], 1)
        ]
    except (KeyError, TypeError):
        raise InputError(f"{source}: damaged: its runs cannot be read. Write it again.") from None
    return _table(pairs, [])


def _is_stored(path: storage.PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        head = file.read(2**20)
    return head.lstrip().startswith(b"{") and bool(re.search(rb'"format"\s*:\s*"jaxscale\.', head))


def read_groups(
    source: Source, by: str, where: Where, table: int | str | None
) -> dict[str, list[Row]]:
    """The table's rows, split by the column, or comma-separated columns, that `by` names."""
    rows = _read_rows(source, where, table)
    headers = {_key(header): header for row in rows for header in row.other}
    for name in by.split(","):
        if _key(name) not in headers:
            choice = ", ".join(headers.values()) or "none"
            raise InputError(f"--by: no column {name!r} to split by. The table offers: {choice}.")
    return _split(rows, [headers[_key(name)] for name in by.split(",")])


def _split(rows: Sequence[Row], headers: Sequence[str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[", ".join(row.other.get(header, "") for header in headers)].append(row)
    return dict(groups)


def steps_from_rows(rows: Sequence[Row]) -> StepsTable:
    """The runs that count among rows of one workload. Refuses rows of several."""
    headers = list(dict.fromkeys(header for row in rows for header in row.other))
    warnings = list(_check_one_workload(rows, headers))
    rate = next((header for header in headers if _RATE.fullmatch(_key(header))), "")
    trials: dict[float, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    unfinished = []
    for row in rows:
        if row.cells.get("steps", "").lower() in _NOT_REACHED:
            unfinished.append(row.place)
            continue
        batch, steps = _parse_run(row.cells.get("global_batch", ""), row.cells["steps"], row.place)
        trials[batch][row.other.get(rate, "")].append(steps)
    if unfinished:
        warnings.append(
            f"Left out {plural(len(unfinished), 'run')} with no steps, first at {unfinished[0]}. "
            "If they never reached the target, the fit flatters their batches."
        )
    if any(len(rates) > 1 for rates in trials.values()):
        warnings.append(f"Where one batch has several values of {rate!r}, only the fastest counts.")
    fastest = {batch: min(rates.values(), key=fmean) for batch, rates in trials.items()}
    return _table([(batch, steps) for batch in fastest for steps in fastest[batch]], warnings)


def _parse_run(batch: str | float, steps: str | float, place: str) -> tuple[float, float]:
    return (
        parse_batch(batch, f"{place}, global_batch"),
        _parse_between(steps, f"{place}, steps", MAX_STEPS),
    )


def _table(pairs: list[tuple[float, float]], warnings: list[str]) -> StepsTable:
    runs = pd.DataFrame(sorted(pairs), columns=["global_batch", "steps"], dtype=float)
    return StepsTable(runs, tuple(warnings))


def _check_one_workload(rows: Sequence[Row], headers: list[str]) -> Iterator[str]:
    """Refuse a column that names workloads, and warn of another that may."""
    for header in headers:
        groups = _split(rows, [header])
        if len(groups) < 2:
            continue
        names = ", ".join(name or "(blank)" for name in list(groups)[:6])
        names += ", ..." if len(groups) > 6 else ""
        first = quote(f"{header}={max(groups, key=bool)}")
        remedy = f"Choose one with --where {first}, or fit each with --by {quote(header)}."
        if _WORKLOAD.fullmatch(_key(header)):
            raise InputError(
                f"The column {header!r} holds {len(groups)} workloads ({names}), and each has its "
                f"own critical batch. {remedy}"
            )
        sweeps = sum(len({r.cells.get("global_batch") for r in g}) > 1 for g in groups.values())
        if sweeps > 1 and any(re.search(r"[^\d\s.,eE+-]", name) for name in groups):
            yield f"Rows that differ in {header!r} ({names}) are fitted as one workload. {remedy}"
