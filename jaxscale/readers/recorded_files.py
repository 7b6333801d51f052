"""One rank's file from `jaxscale.Recorder`, and which files make one run."""

import json
import math
from collections.abc import Callable, Generator, Hashable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core import storage
from jaxscale.core.errors import InputError
from jaxscale.core.units import MAX_DEVICES
from jaxscale.readers import files
from jaxscale.readers.ranks import FIELDS

FORMAT = "jaxscale.steps"
# The ranks of one run end their first step together; their hosts' clocks may differ this much.
CLOCK_SKEW = 60.0
_REMEDY = "Give the file as jaxscale.Recorder wrote it."


class Header(NamedTuple):
    """A file's first line. `devices` are those of this process alone."""

    path: Path
    rank: int
    world_size: int
    devices: int
    nodes: int | None
    accumulation: int
    gradient_bytes: float | None
    overlap: float | None
    started: float
    host: str | None
    emulated: bool


def _records(path: Path) -> Generator[tuple[str, dict[str, Any]]]:
    """Each line's place and object. A last line that was cut short is left out."""
    text = files.whole_lines(str(path), *files.open_file(files.File(str(path))))
    lines = enumerate((line for block in text for line in block.splitlines()), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    for number, line in filled:
        place = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield place, record
        elif next(filled, None):
            raise InputError(f"{place}: damaged: {line[:40]!r} is no record. {_REMEDY}")


def _number(
    record: dict[str, Any], key: str, place: str, default: Any = None, most: float = 1e18
) -> Any:
    value = record.get(key)
    if value is None:
        return default
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise InputError(f"{place}: {key} is {value!r:.40}, not from 0 to {most:,.0f}. {_REMEDY}")
    return value


def read_header(path: Path) -> Header:
    """Read and check the first line of `path`."""
    with closing(_records(path)) as records:
        place, record = next(records, (f"{path}, line 1", {}))
    if record.get("format") != FORMAT:
        raise InputError(f"{place}: is not a whole {FORMAT} header. {_REMEDY}")
    storage.check_version(path, record)

    def whole(key: str, default: int) -> int:
        return int(_number(record, key, place, default, MAX_DEVICES))

    header = Header(
        path=path,
        rank=whole("rank", 0),
        world_size=whole("world_size", 1),
        devices=whole("devices", 1) or 1,
        nodes=whole("nodes", 0) or None,
        accumulation=whole("accumulation", 1) or 1,
        gradient_bytes=_number(record, "gradient_bytes", place) or None,
        overlap=_number(record, "overlap", place, most=1),
        started=_number(record, "started", place, 0.0),
        host=str(record.get("host") or "")[:255] or None,
        emulated=record.get("emulated") is True,
    )
    if header.rank >= header.world_size:
        raise InputError(f"{place}: no rank {header.rank} among {header.world_size}. {_REMEDY}")
    return header


def read_steps(path: Path, most: int) -> np.ndarray:
    """The first `most` steps of `path`: a row a step and a column a field, NaN if absent."""
    rows: list[list[float]] = []
    with closing(_records(path)) as records:
        for place, record in islice(records, 1, most + 1):
            row = [_number(record, key, place, math.nan, 1e12) for key in FIELDS]
            if math.isnan(row[0]):
                raise InputError(f"{place}: has no step_time. Keep each rank in its own file.")
            if sum(part for part in row[2:] if part > 0) > 1.01 * row[0] + 1e-6:
                raise InputError(f"{place}: its parts add up to more than step_time. {_REMEDY}")
            # Ranks are matched step by step, so a missing line would pair the wrong steps.
            if record.get("step", len(rows)) != len(rows):
                raise InputError(f"{place}: should be step {len(rows)}: lines are lost. {_REMEDY}")
            rows.append(row)
    return np.array(rows, float).reshape(-1, len(FIELDS))


def group_runs(headers: list[Header]) -> list[list[Header]]:
    """Sort files into runs, each in order of rank.

    A folder may hold several runs, and a run's files may lie in a folder for each host. So partial
    runs are joined on ever weaker evidence.
    """
    runs = [[header] for header in headers]
    runs = _join(runs, lambda header: header.path.parent, CLOCK_SKEW)
    runs = _join(runs, lambda header: header.path.parent, math.inf)
    runs = _join(runs, lambda header: header.path.parent.name, CLOCK_SKEW)
    runs = _join(runs, lambda header: None, CLOCK_SKEW)
    ordered = [sorted(run, key=lambda header: header.rank) for run in runs]
    return sorted(ordered, key=lambda run: (run[0].world_size * run[0].devices, run[0].started))


def _join(
    runs: list[list[Header]], key: Callable[[Header], Hashable], within: float
) -> list[list[Header]]:
    """Join neighbours in time that share `key` and a world size, and have no rank in common."""
    joined: list[list[Header]] = []
    latest: dict[Hashable, tuple[list[Header], set[int]]] = {}
    for run in sorted(runs, key=lambda run: (run[0].started, run[0].path)):
        first, ranks = run[0], {header.rank for header in run}
        kind = (key(first), first.world_size)
        earlier, seen = latest.get(kind, ([], set()))
        if earlier and seen.isdisjoint(ranks) and first.started - earlier[0].started <= within:
            earlier.extend(run)
            seen.update(ranks)
        else:
            joined.append(list(run))
            latest[kind] = joined[-1], ranks
    return joined
