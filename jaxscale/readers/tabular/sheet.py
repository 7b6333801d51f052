"""One table of cells under its header, and where each row came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.units import listing
from jaxscale.readers import limits
from jaxscale.readers.counts import without_count
from jaxscale.readers.measures import phrase
from jaxscale.readers.tabular import cells
from jaxscale.readers.tabular.headers import role_of

FRAME = "the DataFrame"
_FEW_ROWS = 50  # below this, a loop is quicker than a call into pandas


@dataclass(frozen=True)
class Sheet:
    """A column is an array of numbers, or of text whose numbers are spelled plainly."""

    name: str
    headers: Sequence[str]
    columns: Sequence[np.ndarray]
    rows: Any  # each row's line number or index label
    word: str = "line"
    caption: str = ""  # the text above the header
    line: int = 1  # of the header
    format: str = "table"
    fault: str = ""  # why it cannot be read, should it turn out to be the table that is wanted
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_stored(self) -> bool:
        """Whether jaxscale wrote it."""
        return self.format.startswith("jaxscale.")

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{self.name}, {self.word} {self.rows[row]}"

    def take(self, rows: np.ndarray) -> "Sheet":
        """Only the rows that a mask or a list of positions picks."""
        columns = [column[rows] for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[rows])

    def with_role(self, *roles: str) -> list[int]:
        """The columns whose names give them one of `roles`."""
        return [index for index, header in enumerate(self.headers) if role_of(header) in roles]

    def find(self, name: str) -> int | None:
        """The column called `name`, in any letter case and spacing."""
        if name in self.headers:
            return self.headers.index(name)
        found = [i for i, header in enumerate(self.headers) if squeezed(header) == squeezed(name)]
        return found[0] if len(found) == 1 else None

    def require(self, name: str, flag: str) -> int:
        """The column that a flag names, by its own name or else by its role."""
        if (index := self.find(name)) is not None:
            return index
        if len(by_role := self.with_role(name)) != 1:
            raise InputError(
                f"{self.name}: {flag} names {name!r}, which is not a column. "
                f"The columns are: {listing(self.headers, 30)}."
            )
        return by_role[0]

    def texts(self, index: int) -> np.ndarray:
        """A column as text."""
        column = self.columns[index]
        return column if column.dtype == object else text_array([as_text(x) for x in column])

    def distinct(self, index: int) -> tuple[np.ndarray, list[str]]:
        """A code for each row of a column, and the text that each code stands for."""
        return _distinct(self.columns[index])

    def labels(self, index: int) -> np.ndarray:
        """A column as names of experiments, with any device count taken out of them."""
        codes, names = self.distinct(index)
        return text_array([without_count(name) for name in names])[codes]

    def is_numeric(self, index: int) -> bool:
        """Whether most filled cells of a column are figures."""
        column = self.columns[index]
        if column.dtype != object:
            return bool(np.isfinite(column).any())
        filled = list(islice(filterfalse(cells.is_blank, filter(None, column)), 200))
        return 2 * sum(map(cells.is_quantity, filled)) >= len(filled) > 0

    def numbers(self, index: int) -> np.ndarray:
        """A column that is only evidence: its numbers without their units, and NaN for the rest."""
        if (column := self.columns[index]).dtype != object:
            return column.astype(float)
        return np.array([(cells.quantity(cell) or [math.nan])[0] for cell in column], float)

    def figures(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """A column as numbers, NaN where blank, and the units beside them if any cell has one."""
        column = self.columns[index]
        try:
            plain = np.where(column == "", "nan", column) if column.dtype == object else column
            return plain.astype(float), None
        except ValueError:
            pairs = [(math.nan, "") if cells.is_blank(x) else cells.quantity(x) for x in column]
        self.refuse(index, [not pair for pair in pairs], "Write a number, or leave the cell empty.")
        values, units = zip(*filter(None, pairs), strict=True)
        if either := [row for row, unit in enumerate(units) if unit.startswith("or ")]:
            raise InputError(
                f"{self.place(either[0])}: {self.headers[index]} could be {column[either[0]]}. "
                "Write it without a thousands separator, or with one more decimal place."
            )
        return np.array(values), text_array(units) if any(units) else None

    def refuse(self, index: int, wrong: Any, remedy: str) -> None:
        """Raise for the first cell of a column that is `wrong`."""
        if np.count_nonzero(wrong):
            row = int(np.argmax(wrong))
            cell = as_text(self.columns[index][row])[:80]
            raise InputError(
                f"{self.place(row)}: cannot read {cell!r} as {self.headers[index]}. {remedy}"
            )


def squeezed(name: str) -> str:
    """A name with its case, spaces and punctuation gone."""
    return phrase(name).replace(" ", "")


def text_array(texts: Sequence[Any]) -> np.ndarray:
    """An array of Python objects, which NumPy's own strings would pad to the longest."""
    return np.fromiter(texts, dtype=object, count=len(texts))


def as_text(value: Any) -> str:
    """A typed cell as text."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
    return "" if value is None or value is pd.NA else str(value).strip()


def _distinct(column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if len(column) < _FEW_ROWS:
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(as_text(x), len(seen)) for x in column], int), list(seen)
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [as_text(value) for value in values]


def _frame_column(series: pd.Series) -> np.ndarray:
    if series.dtype.kind in "iuf":
        plain = isinstance(series.dtype, np.dtype)
        return series.to_numpy() if plain else series.to_numpy(float, na_value=np.nan)
    is_text = isinstance(series.dtype, pd.StringDtype)
    written = np.asarray(series.array) if is_text else text_array([*map(as_text, series.tolist())])
    codes, texts = _distinct(written)
    has_figures = any(text[:1].isdigit() for text in texts)
    return text_array(cells.respell([texts])[0] if has_figures else texts)[codes]


def from_frame(frame: pd.DataFrame) -> Sheet:
    """A DataFrame as a sheet. A named index counts as columns."""
    if frame.empty:
        raise InputError(f"{FRAME}: is empty. Give it a row or more.")
    limits.check_table(FRAME, rows=len(frame))  # its cells are in memory already
    limits.check_table(FRAME, columns=len(frame.columns))
    rows = frame.index
    if any(name is not None and name not in frame.columns for name in rows.names):
        frame = frame.reset_index(allow_duplicates=True)
    headers = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    columns = [_frame_column(series) for _, series in frame.items()]
    return Sheet(FRAME, headers, columns, rows.to_numpy(), "row")
