"""Charts of a result's JSON document. Matplotlib loads only when one is drawn."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxscale.core import storage
from jaxscale.core.errors import InputError
from jaxscale.report.text import Document

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = ("png", "svg", "pdf")


def check_path(path: storage.PathLike) -> str:
    """The kind of file that `path` names. Refuses any but PNG, SVG and PDF."""
    kind = Path(path).suffix[1:].lower()
    if kind not in _KINDS:
        raise InputError(
            f"--plot: {path} is not a kind of file that can be drawn. End the name with .png, "
            ".svg or .pdf."
        )
    return kind


def draw(document: Document, ax: "Axes | None" = None) -> "Axes":
    """Draw the document's main chart, on `ax` or on a new figure."""
    from jaxscale.report.charts import figures

    return figures.draw_main(document, ax)


def save(document: Document, path: storage.PathLike) -> None:
    """Write all of the document's charts as one figure."""
    kind = check_path(path)
    from jaxscale.report.charts import figures

    storage.write_atomically(path, figures.sheet_bytes(document, kind))
