"""Building blocks for terminal layouts. Text given to them is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jaxscale.report.text import printable

# What a layout yields: paragraphs and tables, to be printed one below the other.
Renderables = Iterator[RenderableType]


def line(text: object = "", style: str = "") -> Text:
    """A paragraph."""
    return Text(printable(text), style=style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 0) -> Table:
    """Borderless columns, right-aligned apart from the first `left`."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        result.add_column(
            line(header), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        result.add_row(*map(line, row))
    return result


def labelled(pairs: Iterable[tuple[str, object]]) -> Table:
    """Bold labels, each with a paragraph that wraps beside it."""
    result = Table.grid(padding=(0, 2))
    result.add_column(style="bold", no_wrap=True)
    result.add_column(overflow="fold")
    for label, text in pairs:
        result.add_row(line(label), line(text))
    return result
