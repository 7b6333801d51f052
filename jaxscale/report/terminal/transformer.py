"""Predictions for transformers of known shape, as `fit`, `predict` and `estimate` show them."""

from jaxscale.report import transformer_text as text
from jaxscale.report.abridge import thinned
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document

_MOST_RUNS, _MOST_PREDICTIONS = 12, 60


def runs(section: Document) -> Renderables:
    """The runs, beside the fit and the usual."""
    shown = thinned(section["runs"], _MOST_RUNS)
    yield line(f"Measured: {text.shared_settings(shown)}".removesuffix(": "), "bold")
    yield table(*text.run_cells(shown))
    if len(shown) < len(section["runs"]):
        yield line(f"{len(shown)} of {len(section['runs']):,} runs; --json lists them all.", "dim")


def predictions(document: Document, level: float = 0.9) -> Renderables:
    """Step time and memory, and where they go."""
    rows = document["predictions"]
    shown = thinned(rows, _MOST_PREDICTIONS)
    yield line(f"Predicted: {text.shared_settings(shown)}".removesuffix(": "), "bold")
    yield table(*text.prediction_cells(shown))
    rest = f" --json and --csv list all {len(rows):,} layouts." if len(shown) < len(rows) else ""
    yield line(f"Batch is micro-batch x accumulation. Intervals are {level:.0%}.{rest}", "dim")
    yield line()
    yield labelled(text.where_it_goes(document))
