"""Choosing rows with `--where`, grouping them with `--by`, and noticing when one is needed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxscale.core.columns import canonical
from jaxscale.core.errors import InputError
from jaxscale.core.units import listing
from jaxscale.readers.checks import RawRows
from jaxscale.readers.counts import without_count
from jaxscale.readers.request import flag
from jaxscale.readers.tabular import cells, headers
from jaxscale.readers.tabular.roles import DESCRIPTIVE, NamedTable
from jaxscale.readers.tabular.sheet import Sheet, squeezed, text_array

_DEFINING = ("params", "sequence_length", "sharding")
_MOST_COLUMNS = 40


class MixedExperiments(InputError):
    """A table needs `--where` or `--by`, or more of them."""


def matches(cell: str, wanted: str) -> bool:
    """Whether a cell holds a value, in any letter case or spelling of a number."""
    if wanted.casefold() in (cell.casefold(), without_count(cell).casefold()):
        return True
    figure = cells.quantity(cell)
    return figure is not None and figure == cells.quantity(wanted)


def select(sheet: Sheet, where: Sequence[tuple[str, str]]) -> Sheet:
    """The rows that meet every condition. Conditions on one column are alternatives."""
    wanted: dict[int, list[str]] = {}
    for name, value in where:
        wanted.setdefault(sheet.require(name, "--where"), []).append(value)
    for index, values in wanted.items():
        codes, texts = sheet.distinct(index)
        keep = np.array([any(matches(text, value) for value in values) for text in texts])
        if not keep.any():
            raise InputError(
                f"{sheet.name}: no row is left with {sheet.headers[index]} = {listing(values)}. "
                f"Give --where one of: {listing(texts)}."
            )
        sheet = sheet.take(keep[codes])
    return sheet


def _names(sheet: Sheet, index: int) -> np.ndarray:
    """A column's text, less device counts if each name would otherwise keep to one count."""
    texts, labels = sheet.texts(index), sheet.labels(index)
    return labels if len(set(labels)) < len(set(texts)) and "-" not in labels else texts


def group_names(sheet: Sheet, by: Sequence[str]) -> np.ndarray:
    """Each row's group, from the columns that `--by` names one by one or with commas."""
    names = [n for text in by for n in (text.split(",") if sheet.find(text) is None else [text])]
    parts = [_names(sheet, sheet.require(name.strip(), "--by")) for name in names]
    return text_array([", ".join(cells) for cells in zip(*parts, strict=True)])


def members(names: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each name, in order of appearance, with the rows that have it."""
    positions = pd.Series(names).groupby(names).indices
    return ((name, np.asarray(positions[name])) for name in dict.fromkeys(names))


def _combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes for the distinct pairs of two arrays of codes."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def _splits(groups: np.ndarray, devices: np.ndarray, labels: np.ndarray, defining: bool) -> bool:
    """Whether rows of one group and device count carry different labels."""
    layouts = _combine(groups, devices)
    cases = _combine(layouts, labels)
    if cases.max() == layouts.max():
        return False
    # A column that defines no job must sort the rows into series that span several device counts.
    series = _combine(groups, labels)
    spans = np.bincount(series[np.unique(cases, return_index=True)[1]])
    return defining or bool((spans[series] > 1).mean() > 0.7)


def _candidates(table: NamedTable) -> dict[int, bool]:
    """Columns that vary and might tell jobs apart, and whether their name says that they do."""
    sheet, roles = table.sheet, {index: role for role, index in table.columns.items()}
    found = {}
    for index, header in enumerate(sheet.headers):
        role, key = roles.get(index), squeezed(header)
        if index in table.metrics or (role and table.knows_model):
            continue
        is_label = role in (None, *_DEFINING, *DESCRIPTIVE, "devices")
        if not is_label or (sheet.columns[index] == sheet.columns[index][0]).all():
            continue
        if role in _DEFINING or headers.EXPERIMENT.fullmatch(key):
            found[index] = True
        elif not headers.BOOKKEEPING.fullmatch(key) and not sheet.is_numeric(index):
            found[index] = False
    # Names before numbers: `model` is a better thing to ask about than its parameter count.
    order = sorted(found, key=lambda index: (not found[index], roles.get(index) in _DEFINING))
    return {index: found[index] for index in order[:_MOST_COLUMNS]}


def _meanings(table: NamedTable, index: int) -> np.ndarray:
    """A column's labels, with all the spellings of one setting alike: `FSDP` is `zero3`."""
    role = next((role for role, at in table.columns.items() if at == index), "")
    codes, labels = pd.factorize(table.sheet.labels(index))
    words = [(canonical(role, label), label) for label in labels]
    return text_array([label if word is None else str(word) for word, label in words])[codes]


def check_one_job(table: NamedTable, rows: RawRows, by: Sequence[str]) -> list[str]:
    """Refuse a group that holds several jobs at one device count. Returns lesser doubts."""
    if not (candidates := _candidates(table)):
        return []
    sheet, devices = table.sheet, pd.factorize(rows["devices"])[0]
    groups = pd.factorize(rows["group"], use_na_sentinel=False)[0]
    splitting, doubts = [], []
    for index, defining in candidates.items():
        labels, names = pd.factorize(_meanings(table, index))
        if _splits(groups, devices, labels, defining):
            splitting.append((sheet.headers[index], _names(sheet, index)))
            groups = _combine(groups, labels)
        elif defining and _combine(groups, labels).max() > groups.max():
            doubts.append(
                f"{sheet.name}: {sheet.headers[index]} changes with the device count "
                f"({listing(names, 4)}). If these are different jobs, a fit of them together "
                "means nothing: choose rows with --where."
            )
    if not splitting:
        return doubts
    first_rows = np.unique(_combine(groups, devices), return_index=True)[1]
    widest = int((groups == np.bincount(groups[first_rows]).argmax()).argmax())
    example = " ".join(flag("--where", f"{name}={cells[widest]}") for name, cells in splitting)
    differences = "; ".join(f"{n} ({listing(cells, 4)})" for n, cells in splitting)
    raise MixedExperiments(
        f"{sheet.name}: mixes experiments. Rows with the same device count differ in "
        f"{differences}. Choose one job, or take each apart:"
        f"\n  {example}\n  {flag('--by', ','.join([*by, *dict(splitting)]))}"
    )
