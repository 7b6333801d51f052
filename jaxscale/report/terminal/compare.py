"""Two fits side by side, for the terminal."""

from jaxscale.report import comparison_text
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document


def layout(document: Document) -> Renderables:
    """The verdict, what A and B are, and each difference."""
    yield line(document["verdict"], "bold")
    yield line()
    yield labelled(comparison_text.sides(document))
    yield line()
    yield table(*comparison_text.cells(document), left=1)
    yield line()
    yield line(comparison_text.key(document), "dim")
