"""Runs that two files both give, as a stored fit does beside the logs that it was made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.tables import Measurements
from jaxscale.core.units import plural

_FIGURES = ["devices", "throughput", "step_time", "size_bytes", "time"]


def _keys(frame: pd.DataFrame) -> Iterator[tuple[tuple[float, ...], tuple[str, ...]]]:
    """Each row's figures, and the parts of the path of its source."""
    figures = frame.reindex(columns=_FIGURES).astype(float).fillna(0).to_numpy().tolist()
    sources = frame["source"] if "source" in frame else [""] * len(frame)
    for row, source in zip(figures, sources, strict=True):
        yield tuple(row), PurePath(str(source)).parts


def _is_copy(result: Measurements) -> bool:
    """Whether a file's rows were first read from other files, which their `source` names."""
    account = result.files[0]
    names = {fact["name"] for fact in account["understood"]}
    return "source" in names or account["format"] in ("jaxscale.fit", "jaxscale.read")


class _Seen:
    """The rows so far, by their figures and by where they came from."""

    def __init__(self) -> None:
        self._figures: set[Any] = set()
        self._paths: set[Any] = set()
        self._endings: set[Any] = set()

    def add(self, frame: pd.DataFrame, by_path: bool) -> None:
        for figures, path in _keys(frame):
            self._figures.add(figures)
            if by_path:
                self._paths.add(path)
                self._endings.update(path[start:] for start in range(len(path)))

    def holds(self, frame: pd.DataFrame) -> np.ndarray:
        # The copy may have been written from another folder, or before the log grew.
        found = [
            figures in self._figures
            or path in self._endings
            or any(path[start:] in self._paths for start in range(len(path)))
            for figures, path in _keys(frame)
        ]
        return np.array(found, bool)


def without_repeats(results: Sequence[Measurements]) -> list[Measurements]:
    """Each file's rows, less those of a copy that an original or an earlier copy gives too."""
    if len(results) < 2 or not any(map(_is_copy, results)):
        return list(results)
    seen, kept = _Seen(), list(results)
    for index in sorted(range(len(results)), key=lambda index: _is_copy(results[index])):
        result, is_copy = results[index], _is_copy(results[index])
        tables = {"runs": result.runs, "collectives": result.collectives}
        new = {name: t[~seen.holds(t)] for name, t in tables.items()} if is_copy else tables
        if repeats := sum(len(tables[name]) - len(new[name]) for name in tables):
            path = result.files[0]["path"]
            warning = f"{path}: left out {plural(repeats, 'row')} that other files give too."
            runs, sweeps = (table.reset_index(drop=True) for table in new.values())
            kept[index] = replace(result, runs=runs, collectives=sweeps, warnings=(warning,))
        for table in new.values():
            seen.add(table, by_path=not is_copy)
    return kept
