"""Words for figures, shared by the terminal, the charts and the page."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_number

Document = Mapping[str, Any]
Cells = tuple[list[str], list[list[str]]]  # a table's headers and rows


def printable(text: object) -> str:
    r"""`text` with control characters spelled out, so that a terminal shows and never obeys them.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def percent(share: float) -> str:
    """A share in percent, with decimals only where it is small.

    >>> percent(0.861), percent(0.0042)
    ('86%', '0.42%')
    """
    return f"{100 * share:.0f}%" if abs(share) >= 0.0995 else f"{100 * share:.2g}%"


def without_interval(estimate: Document, show: Callable[[float], str] = format_number) -> str:
    """As `describe`, with only the value or the bound."""
    return describe({**estimate, "low": None}, show)
