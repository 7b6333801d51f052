"""Records as rows of the measurement tables, group by group, and those parts joined."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.models import identify
from jaxscale.core.columns import RUN_COLUMNS
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Measurements
from jaxscale.core.units import listing, plural
from jaxscale.readers.checks import RawRows, check_units, step_doubts
from jaxscale.readers.counts import accelerator_in
from jaxscale.readers.doubts import sentence
from jaxscale.readers.files import File
from jaxscale.readers.logs.completion import Origin, complete
from jaxscale.readers.logs.log import Run
from jaxscale.readers.records import Records
from jaxscale.readers.repeats import without_repeats
from jaxscale.readers.request import ReadOptions
from jaxscale.readers.tabular import experiments, summaries
from jaxscale.readers.tabular.metrics import assign_roles
from jaxscale.readers.tabular.roles import NamedTable
from jaxscale.readers.tabular.rows import to_measurements
from jaxscale.readers.tabular.sheet import Sheet, as_text
from jaxscale.readers.traces.jobs import find_jobs, measure
from jaxscale.readers.traces.timeline import Trace

_LABELS = ("file", "folder", "format", "name", *RUN_COLUMNS)
# What one job keeps the same at every scale, unless its model's shape is known.
_IDENTITY = (
    "format", "model", "accelerator", "params", "layers", "hidden", "sequence_length",
    "model_parallel", "sharding",
)  # fmt: skip


class Part(NamedTuple):
    """Rows of one group from one file, or the error that they caused."""

    result: Measurements | InputError
    group: str = ""
    labels: dict[str, Any] | None = None  # what a log says of its training run


def _by_group(table: NamedTable, request: ReadOptions) -> Iterator[Part]:
    for group, rows in experiments.members(experiments.group_names(table.sheet, request.by)):
        try:
            yield Part(to_measurements(table.take(rows), request, one_group=True), group)
        except InputError as error:
            yield Part(error, group)


def _good_groups(table: NamedTable, request: ReadOptions) -> Measurements:
    """The whole table, or else less the groups that have a bad row."""
    try:
        return to_measurements(table, request)
    except InputError as error:
        if not request.by or isinstance(error, experiments.MixedExperiments):
            raise
        parts = list(_by_group(table, request))
        bad = {part.group: part.result for part in parts if isinstance(part.result, InputError)}
        if len(bad) in (0, len(parts)):
            raise
    keep = np.array([name not in bad for name in experiments.group_names(table.sheet, request.by)])
    result = to_measurements(table.take(keep), request)
    left_out = (f"Left out the group {name}. {error}" for name, error in bad.items())
    return replace(result, warnings=(*left_out, *result.warnings))


def sheet_parts(sheet: Sheet, request: ReadOptions, split: bool, path: str = "") -> Iterator[Part]:
    """One table. With `split`, each group is a part of its own."""
    sheet = summaries.without_labelled(experiments.select(sheet, request.where), request.by)
    table = summaries.without_unlabelled(assign_roles(sheet, request))
    account = {"path": path, "source": sheet.name, "format": sheet.format}
    files = (account | {"understood": table.understood()},) if path else ()
    for part in _by_group(table, request) if split else [Part(_good_groups(table, request))]:
        if isinstance(part.result, Measurements):
            part = Part(replace(part.result, files=files), part.group)
        yield part


def _label(labels: dict[str, Any], name: str, flag: str) -> str:
    if name not in _LABELS:
        raise InputError(f"{flag}: a log has no {name!r}. Name one of: {listing(_LABELS, 70)}.")
    return as_text(labels.get(name))


def _is_wanted(labels: dict[str, Any], request: ReadOptions) -> bool:
    met = {n for n, v in request.where if experiments.matches(_label(labels, n, "--where"), v)}
    return met == dict(request.where).keys()


def _group(labels: dict[str, Any], request: ReadOptions) -> str:
    by = [name.strip() for text in request.by for name in text.split(",")]
    return ", ".join(_label(labels, key, "--by") or "unknown" for key in by)


def _of_file(name: str, format: str) -> dict[str, Any]:
    path = Path(name).absolute()
    return {"file": path.name, "folder": path.parent.name, "format": format}


def trace_parts(traces: Sequence[Trace], request: ReadOptions, alone: bool) -> Iterator[Part]:
    """A part for each traced job. Beside logs or tables, the flags that pick figures are theirs."""
    if alone and request.pattern:
        raise InputError("--pattern: is for logs, and a trace is none. Drop it.")
    jobs = find_jobs(traces)
    counts: list[int | None] = [*request.devices] if alone or not request.devices[1:] else []
    if len(counts) not in (0, 1, len(jobs)):
        raise InputError(
            f"--devices: gives {len(counts)} counts for {plural(len(jobs), 'traced job')}: "
            f"{listing(jobs)}. Give one for each, in that order."
        )
    for (source, (job, paths)), devices in zip(jobs.items(), cycle(counts or [None])):
        first = job[0]
        given = devices if alone or first.world_size is None else None
        result = measure(source, job, paths, given, request)
        labels: dict[Any, Any] = result.runs.iloc[0].to_dict() | _of_file(first.path, first.format)
        labels["accelerator"] = accelerator_in(first.accelerator or "") or first.accelerator
        if _is_wanted(labels, request):
            group = _group(labels, request)
            for table in filter(len, (result.runs, result.collectives) if group else ()):
                table["group"] = group
            yield Part(result, group, labels)


def log_parts(
    file: File, records: Records, counts: Sequence[int | None], request: ReadOptions
) -> Iterator[Part]:
    """A log's runs and sweeps, given what `--devices` says of each."""
    for number, (item, devices) in enumerate(zip(records.logged, counts, strict=True), start=1):
        is_run, name, source = isinstance(item, Run), item.name, file.name
        if len(records.logged) > 1:
            source += ", " + (name or f"{'run' if is_run else 'sweep'} {number}")
        reading = complete(item, Origin(source, file.path, devices, request))
        labels = {key: fact.value for key, fact in reading.known.items()}
        device = labels.get("accelerator")
        labels["accelerator"] = accelerator_in(device or file.name) or device
        labels |= _of_file(file.name, records.format) | {"name": name, "source": source}
        if not _is_wanted(labels, request):
            continue
        group = _group(labels, request)
        frame = RawRows.of([row | {"group": group or None} for row in reading.rows]).to_frame()
        understood = [{"name": key, **fact._asdict()} for key, fact in reading.known.items()]
        account = {"path": file.path, "source": source, "format": records.format}
        result = Measurements(
            **{"runs" if is_run else "collectives": frame},
            files=(account | {"understood": understood},),
            warnings=tuple(reading.warnings),
            doubts=tuple(records.doubts),
            changes=(reading.change,) if reading.change else (),
        )
        yield Part(result, group, labels if is_run else None)


def _has_shape(labels: dict[str, Any]) -> bool:
    return labels.keys() >= {"layers", "hidden"} or bool(identify(labels.get("model", "")))


def _different_jobs(parts: Sequence[Part]) -> Iterator[str]:
    """Warnings for logs of one group that one fit cannot span."""
    logs = [(part.group, part.labels) for part in parts if part.labels]
    logs = [(group, labels) for group, labels in logs if labels.get("status") != "oom"]
    if all(_has_shape(labels) for _, labels in logs):
        return
    seen: dict[tuple[str, str], dict[Any, str]] = {}
    for group, labels in logs:
        for name in filter(labels.get, _IDENTITY):
            value = float(f"{labels[name]:.2g}") if name == "params" else labels[name]
            seen.setdefault((group, name), {}).setdefault(value, labels["source"])
    for (_, name), places in seen.items():
        if len(places) > 1:
            values = listing((f"{as_text(value)} in {place}" for value, place in places.items()), 3)
            yield (
                f"These seem to be different jobs: {name} is {values}. A fit needs one job at "
                f"several scales: name only its files, or add --by {name}."
            )


def _stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if len(frame)]
    return pd.concat(filled, ignore_index=True) if len(filled) > 1 else (filled or frames)[0]


def join(parts: Sequence[Part], skipped: Sequence[str]) -> Measurements:
    """All the parts as one. Raises the first part's error, and refuses to mix units."""
    results = []
    for part in parts:
        if isinstance(part.result, InputError):
            raise part.result
        results.append(part.result)
    results = without_repeats(results)
    runs = _stack([result.runs for result in results])
    doubts = tuple(dict.fromkeys(doubt for result in results for doubt in result.doubts))
    if len(results) > 1 and len(runs):
        columns = {name: column.to_numpy() for name, column in runs.items()}
        rows = RawRows(len(runs), runs["source"].tolist().__getitem__, columns)
        check_units(rows)
        doubts = doubts or step_doubts(rows, listing(dict.fromkeys(runs["source"]), 3))
    of_files = [warning for result in results for warning in result.warnings]
    changes = tuple(change for result in results for change in result.changes)
    warnings = [*map(sentence, doubts), *skipped, *of_files, *_different_jobs(parts)]
    warnings += [change.warning for change in changes]
    return Measurements(
        runs,
        _stack([result.collectives for result in results]),
        _stack([result.ranks for result in results]),
        tuple(file for result in results for file in result.files),
        tuple(dict.fromkeys(warnings)),
        doubts,
        other_collectives=_stack([result.other_collectives for result in results]),
        changes=changes,
    )
