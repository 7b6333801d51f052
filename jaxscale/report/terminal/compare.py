"""A before and an after, for the terminal."""

from jaxscale.report import comparison_text
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document


def layout(document: Document) -> Renderables:
    """The verdict and its cause, what A and B are, each difference, and the timers."""
    yield line(document["verdict"], "bold")
    yield line()
    why = [("Why", text) for text in [comparison_text.why(document)] if text]
    yield labelled(why + comparison_text.sides(document))
    yield line()
    yield table(*comparison_text.cells(document), left=1)
    if document["parts"]:
        yield from (line(), table(*comparison_text.part_cells(document), left=1))
    yield line()
    yield line(comparison_text.key(document), "dim")
