"""`read` and its kin: from the files that the user names, or a DataFrame, to measurements."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.storage import PathLike
from jaxscale.core.tables import Measurements
from jaxscale.core.units import listing, plural
from jaxscale.readers import recorded_files
from jaxscale.readers.files import File, list_files
from jaxscale.readers.logs.completion import NO_COUNT
from jaxscale.readers.logs.formats import axolotl, hugging_face, llama_factory, mmengine
from jaxscale.readers.logs.log import Run
from jaxscale.readers.logs.pattern import compile_pattern
from jaxscale.readers.recorded import read_recorded
from jaxscale.readers.records import Records, read_records
from jaxscale.readers.request import ReadOptions, Texts, Wholes
from jaxscale.readers.runs import Part, join, log_parts, sheet_parts, trace_parts
from jaxscale.readers.tabular.sheet import as_text, from_frame
from jaxscale.readers.traces import xplane
from jaxscale.readers.traces.timeline import Trace

Source = PathLike | Iterable[PathLike] | pd.DataFrame
_MOST_SKIPS_SHOWN = 10


@contextmanager
def _skipping(file: File, skipped: list[str]) -> Iterator[None]:
    """Note why a file of a folder cannot be read, and carry on."""
    try:
        yield
    except InputError as error:
        if not file.in_folder:
            raise
        skipped.append(str(error))


def _without_copies(found: dict[File, Records]) -> dict[File, Records]:
    """Less files that repeat one run, as the Trainer's and MMEngine's files in one folder do."""
    best: dict[Any, tuple[int, File]] = {}
    for file, records in found.items():
        key, facts = (file.path, 0.0), 0
        if file.in_folder and records.format in (hugging_face.FORMAT.name, axolotl.FORMAT.name):
            run = records.logged[0]
            if isinstance(run, Run) and len(records.logged) == run.pace.size == 1:
                key = str(Path(file.path).parent), float(run.pace.values[0])
                facts = sum(map(bool, run.facts.values()))
        if file.in_folder and records.format == mmengine.FORMAT.name:
            key = mmengine.run_name(Path(file.path)), 0.0
            facts = sum(sum(map(bool, one.facts.values())) for one in records.logged)
        if key not in best or facts > best[key][0]:
            best[key] = facts, file
    summarised = {folder for folder, rate in best if rate}
    return {
        file: found[file]
        for _, file in best.values()
        if found[file].format != llama_factory.FORMAT.name
        or not (file.in_folder and str(Path(file.path).parent) in summarised)
    }


def _device_counts(found: dict[File, Records], request: ReadOptions) -> list[list[Any]]:
    """What `--devices` gives each run: one count for all, one a file, or one a run."""
    sizes = [len(records.logged) or 1 for records in found.values()]
    given: list[int | None] = list(request.devices) or [None]
    if len(given) in (1, len(found)) or not found:
        return [[n] * size for n, size in zip(given * len(sizes), sizes, strict=False)]
    if len(given) == sum(sizes):
        return [[given.pop(0) for _ in range(size)] for size in sizes]
    if [bool(records.sheets) for records in found.values()] == [True]:
        return [given]
    raise InputError(
        f"--devices: gives {plural(len(given), 'count')} for {plural(len(found), 'file')}: "
        f"{listing(file.name for file in found)}. Give one for each, in that order."
    )


def _refuse_unused(found: dict[File, Records], request: ReadOptions) -> None:
    """Refuse `--column` and `--table` where nothing has columns, unless one names a log's pace."""
    if not found or any(records.has_columns or records.sheets for records in found.values()):
        return
    logged = [item for records in found.values() for item in records.logged]
    own = {item.pace_name.removeprefix("its ") for item in logged if isinstance(item, Run)}
    if request.tables or set(request.columns) - own:
        raise InputError(
            f"{'--table' if request.tables else '--column'}: is for tables and histories, and "
            f"{listing((file.name for file in found), 3)} is none. Drop it."
        )


def _traces(found: dict[File, Records], skipped: list[str]) -> list[Trace]:
    """The traces. JAX's copy for viewers is passed over beside its original, and refused alone."""
    if all(records.format != xplane.FORMAT for records in found.values()):
        for file in (file for file in found if found[file].format == xplane.COPY_FORMAT):
            with _skipping(file, skipped):
                raise InputError(
                    f"{file.name}: is the copy of a JAX trace that is made for viewers, and may "
                    "be abridged. Give the .xplane.pb file beside it, or the folder."
                )
    return [records.trace for records in found.values() if records.trace]


@np.errstate(all="ignore")  # figures that are not finite are refused, not warned about
def _read_parts(source: Source, request: ReadOptions, split: bool) -> tuple[list[Part], list[str]]:
    """Every file's parts, and a warning for each file of a folder that was skipped."""
    if isinstance(source, pd.DataFrame):
        return list(sheet_parts(from_frame(source), request, split)), []
    paths = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("Give a path, a list of paths or a DataFrame.")
    if request.pattern is not None:
        compile_pattern(request.pattern)
    found: dict[File, Records] = {}
    skipped: list[str] = []
    for file in list_files(os.fspath(path) for path in paths):
        with _skipping(file, skipped):
            found[file] = read_records(file, request)
    _refuse_unused(found, request)
    ranks = [Path(file.path) for file in found if found[file].format == recorded_files.FORMAT]
    parts = [Part(read_recorded(ranks), "recorded")] if ranks else []
    traces = _traces(found, skipped)
    found = _without_copies({f: r for f, r in found.items() if r.sheets or r.logged})
    parts += trace_parts(traces, request, alone=not found) if traces else []
    # What jaxscale stored has its device counts, so --devices passes it by.
    unstored = {f: r for f, r in found.items() if not any(sheet.is_stored for sheet in r.sheets)}
    given = dict(zip(unstored, _device_counts(unstored, request), strict=False))
    for file, records in found.items():
        counts = given.get(file, [])
        with _skipping(file, skipped):
            if records.logged:
                parts += list(log_parts(file, records, counts, request))
            for sheet in records.sheets:
                own = copy.copy(request)
                own.devices = tuple(filter(None, counts))
                parts += sheet_parts(sheet, own, split, file.path)
    if not parts and not skipped:
        raise InputError("--where: no run meets it. `jaxscale read` shows what each one holds.")
    if not parts:
        # A file that only wants a flag matters more than one that is no log at all.
        reasons = sorted(skipped, key=lambda reason: "--devices" not in reason)
        shown = "\n".join(reasons[:_MOST_SKIPS_SHOWN])
        raise InputError(f"{listing(paths, 4)}: no file could be read.\n{shown}")
    warnings = [f"Skipped {reason}" for reason in skipped[:_MOST_SKIPS_SHOWN]]
    if more := len(skipped[_MOST_SKIPS_SHOWN:]):
        warnings.append(f"Skipped {plural(more, 'more file')}. Name one to see why.")
    return parts, warnings


def read(
    paths: Source,
    *,
    devices: Wholes = None,
    devices_per_node: int | None = None,
    model_parallel: int | None = None,
    model: str | None = None,
    pattern: str | None = None,
    column: Texts = None,
    where: Texts = None,
    table: Wholes = None,
    by: Texts = None,
) -> Measurements:
    """Read training logs, profiler traces, all-reduce logs and tables, each by its content.

    Args:
        paths: files or folders, plain or gzip; `-` is standard input. A DataFrame also works.
        devices: the device count of each file or traced job, or one for all.
        devices_per_node: for sources that count nodes and not devices.
        model_parallel: devices in one replica, for sources that do not say.
        model: the transformer that was trained. With it, a table may mix layouts.
        pattern: a regular expression with named groups, for a log in no known format.
        column: `NAME` for the measurement, or `ROLE=NAME`; one or a list.
        where: `COLUMN=VALUE`, to keep only those rows; one or a list.
        table: which of a file's tables, counting from 1; several must have the same columns.
        by: the column, or columns, that tell jobs apart. It is kept as `group`.

    Returns:
        The tables, an account of each file, and warnings. A log that gives the whole job's pace
        but no device count has NaN for `devices`, with a warning.

    >>> read(pd.DataFrame({"GPUs": [1, 8], "img/s/GPU": [400, 380]})).runs
       devices  throughput       unit
    0        1       400.0  samples/s
    1        8      3040.0  samples/s
    """
    keywords = {name: value for name, value in locals().items() if name != "paths"}
    return join(*_read_parts(paths, ReadOptions(**keywords), split=False))


def read_groups(paths: Source, by: Texts, **keywords: Any) -> dict[Any, Measurements | InputError]:
    """As `read`, but each group apart. A group with a bad row maps to its error."""
    request = ReadOptions(by=by, **keywords)
    if not request.by:
        raise InputError("--by: names no column. Name the one that tells the jobs apart.")
    parts, skipped = _read_parts(paths, request, split=True)
    keys = {}  # where one column of a DataFrame names the groups, its own values
    if isinstance(paths, pd.DataFrame) and [*request.by] == [c for c in paths if c in request.by]:
        keys = {as_text(key): key for key in paths[request.by[0]].drop_duplicates().tolist()}
    members: dict[Any, list[Part]] = {}
    for part in parts:
        members.setdefault(keys.get(part.group, part.group), []).append(part)
    groups: dict[Any, Measurements | InputError] = {}
    for key, group in members.items():
        try:
            groups[key] = join(group, skipped)
        except InputError as error:
            groups[key] = error
    return groups


def require_devices(measurements: Measurements) -> None:
    """Refuse rows whose device count is unknown: `read` shows them, but nothing can fit them."""
    for frame in (measurements.runs, measurements.collectives):
        if "devices" in frame and frame["devices"].hasnans:
            sources = frame["source"][frame["devices"].isna()]
            raise InputError(f"{listing(sources, 4)}: {NO_COUNT}")
