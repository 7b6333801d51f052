"""Words for figures, shared by the terminal, the charts and the page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxscale.core.evidence import describe
from jaxscale.core.units import SECONDS_IN, format_duration, format_number, known_digits

Document = Mapping[str, Any]
Cells = tuple[list[str], list[list[str]]]  # a table's headers and rows


def printable(text: object) -> str:
    r"""`text` with control characters spelled out, so that a terminal shows and never obeys them.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def as_cells(rows: Sequence[Mapping[str, object]]) -> Cells:
    """A table from rows that hold each cell under its header."""
    return list(rows[0]), [list(map(str, row.values())) for row in rows]


def listed(clauses: Sequence[str]) -> str:
    """Clauses as one sentence."""
    return "; ".join(clauses) + "."


def percent(share: float) -> str:
    """A share in percent, with decimals only where it is small.

    >>> percent(0.861), percent(0.0042)
    ('86%', '0.42%')
    """
    return f"{100 * share:.0f}%" if abs(share) >= 0.0995 else f"{100 * share:.2g}%"


def without_interval(estimate: Document, show: Callable[[float], str] = format_number) -> str:
    """As `describe`, with only the value or the bound."""
    return describe({**estimate, "low": None}, show)


def time_unit(seconds: float) -> tuple[float, str]:
    """The size and name of the unit that suits `seconds`."""
    name = format_duration(seconds).split()[1]
    return SECONDS_IN[name], name


def with_ends(row: Document, name: str, unit: float = 1) -> list[float]:
    """The value, low and high of the Estimate called `name`, or of that column, in `unit`s."""
    if isinstance(row[name], Mapping):
        return [row[name][key] / unit for key in ("value", "low", "high")]
    return [row[name + end] / unit for end in ("", "_low", "_high")]


def span(
    row: Document, name: str, show: Callable[[float], str] = format_number, unit: float = 1
) -> str:
    """A figure and its interval, to the digits that are known."""
    value, low, high = map(show, known_digits(*with_ends(row, name, unit)))
    return f"{value} ({low} to {high})"


def time_span(row: Document, name: str = "time") -> str:
    """As `span`, for a time. It names the unit once.

    >>> time_span({"time": 3e5, "time_low": 1e5, "time_high": 4e5})
    '3.5 days (1.2 to 4.6)'
    """
    scale, unit = time_unit(with_ends(row, name)[0])
    value, interval = span(row, name, unit=scale).split(" ", 1)
    return f"{value} {unit} {interval}"
