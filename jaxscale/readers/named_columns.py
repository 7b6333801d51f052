"""Any table with known column names, for the tables that are not measurements."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.storage import PathLike
from jaxscale.core.units import listing
from jaxscale.readers import files
from jaxscale.readers.request import ReadOptions, Texts
from jaxscale.readers.tabular import cells, experiments, finding, workbook
from jaxscale.readers.tabular.roles import named_roles
from jaxscale.readers.tabular.rows import to_layouts
from jaxscale.readers.tabular.sheet import FRAME, Sheet, from_frame, squeezed

_UNIT = re.compile(r"(.*?)\s*[(\[\uff08]([^()\[\]\uff08\uff09]*)[)\]\uff09]\s*")


class Row(NamedTuple):
    """One row, by the caller's names for the columns."""

    place: str  # the file and line, for a message
    cells: dict[str, str]  # filled cells, with numbers spelled plainly
    units: dict[str, str]  # units that headers give in brackets
    other: dict[str, str]  # the columns that were not asked for, by their own headers


def _sheets(table: PathLike | pd.DataFrame) -> tuple[str, list[Sheet]]:
    if isinstance(table, pd.DataFrame):
        return FRAME, [from_frame(table)]
    file = files.list_files([str(table)])[0]
    if file.in_folder:
        raise InputError(f"{table}: is a folder. Name one table.")
    head, blocks = files.open_file(file)
    if workbook.claims(head):
        return file.name, workbook.sheets(file.name, blocks)
    text = files.whole_table(file.name, files.whole_lines(file.name, head, blocks))
    if not text.strip():
        raise InputError(f"{file.name}: is empty. Give a table with a header and rows.")
    return file.name, finding.text_sheets(file.name, text.decode(errors="replace"))


def read_layouts(table: PathLike | pd.DataFrame) -> pd.DataFrame:
    """A table of layouts to predict, row for row, with the names and units of the runs table.

    >>> read_layouts(pd.DataFrame({"GPUs": [64], "TP": [8], "ZeRO": [3]}))["sharding"].tolist()
    ['fsdp']
    """
    name, sheets = _sheets(table)
    if not sheets:
        raise InputError(
            f"{name}: holds no table. Give a header of two or more columns, and a row for each "
            "layout. For device counts alone, use --devices."
        )
    return to_layouts(named_roles(finding.choose(name, sheets), ReadOptions())[0])


def _match(sheet: Sheet, columns: Mapping[str, Iterable[str]]) -> dict[str, list[int]]:
    """For each name, the columns that bear it, or else one of its synonyms."""
    keys = []
    for header in sheet.headers:
        bare = _UNIT.fullmatch(header[:300])
        keys.append({squeezed(header), squeezed(bare[1] if bare else header)} - {""})
    found = {}
    for name, synonyms in columns.items():
        wanted = {squeezed(synonym) for synonym in synonyms}
        exact = [index for index, key in enumerate(keys) if squeezed(name) in key]
        if indices := exact or [index for index, key in enumerate(keys) if key & wanted]:
            found[name] = indices
    return found


def read_table(
    table_source: PathLike | pd.DataFrame,
    columns: Mapping[str, Iterable[str]],
    required: Iterable[str] = (),
    *,
    where: Texts = None,
    table: int | None = None,
) -> list[Row]:
    """The rows of a table in any format, given each column's name and its synonyms."""
    request, required = ReadOptions(where=where, table=table), list(required)
    name, sheets = _sheets(table_source)
    usable = [sheet for sheet in sheets if _match(sheet, columns).keys() >= set(required)]
    if not usable:
        best = max(sheets, key=lambda sheet: len(_match(sheet, columns)), default=None)
        missing = [column for column in required if not best or column not in _match(best, columns)]
        seen = f"The columns are: {listing(best.headers, 30)}." if best else "It holds no table."
        raise InputError(
            f"{name}: has no column {' or '.join(missing)}. {seen} "
            f"Give a table with the columns {listing(required or columns)}."
        )
    sheet = finding.choose(name, usable, request.tables)
    return _rows(experiments.select(sheet, request.where), _match(sheet, columns))


def _rows(sheet: Sheet, found: dict[str, list[int]]) -> list[Row]:
    texts = [sheet.texts(index) for index in range(len(sheet.headers))]
    for name, (first, *others) in found.items():
        if any((texts[other] != texts[first]).any() for other in others):
            names = listing(sheet.headers[index] for index in (first, *others))
            raise InputError(
                f"{sheet.name}: the columns {names} could each be {name}. "
                f"Rename the right one {name}."
            )
    named = {name: indices[0] for name, indices in found.items()}
    rest = sorted(set(range(len(texts))) - {i for indices in found.values() for i in indices})
    units = {n: u[2] for n, i in named.items() if (u := _UNIT.fullmatch(sheet.headers[i][:300]))}
    return [
        Row(
            sheet.place(row),
            {n: texts[i][row] for n, i in named.items() if not cells.is_blank(texts[i][row])},
            units,
            {sheet.headers[index]: texts[index][row] for index in rest},
        )
        for row in range(len(sheet))
    ]
