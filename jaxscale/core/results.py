"""What every result shares.

A result is a frozen dataclass whose fields are facts. `_document` joins them with their
sentences, and that one document feeds JSON, the terminal and the charts.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from jaxscale.core import storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result(ABC):
    """A result that can be written as JSON."""

    @abstractmethod
    def _document(self) -> Mapping[str, Any]:
        """The facts and their sentences, by JSON key."""

    def _inputs(self) -> Iterable[storage.PathLike]:
        """The files that the result was made from, which `save` must not overwrite."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """The document that the command prints with --json."""
        return storage.plain(self._document())

    def save(self, path: storage.PathLike) -> None:
        """Write the document, as the command's --out does."""
        storage.check_output(path, self._inputs())
        storage.write_atomically(path, storage.to_json(self.to_dict()))


class ShownResult(Result):
    """A result that a notebook shows."""

    def _repr_html_(self) -> str:
        from jaxscale.report import page

        return page.fragment(self.to_dict())


class ChartedResult(ShownResult):
    """A result that also has charts."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the main chart, on `ax` or on a new figure."""
        from jaxscale.report import charts

        return charts.draw(self.to_dict(), ax)
