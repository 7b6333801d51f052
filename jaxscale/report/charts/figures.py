"""The list of charts, and how they become figures and files."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from importlib import import_module
from operator import itemgetter
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxscale.core.errors import JaxscaleError
from jaxscale.report.charts import (
    breakdown,
    critical_batch,
    plan,
    recorded,
    scaling,
    schedule,
    style,
    sweeps,
)
from jaxscale.report.charts.style import Document
from jaxscale.report.transformer_text import breakdowns

# A chart draws a document on some axes. Its docstring describes it to a screen reader.
Chart = Callable[[Document, Axes], None]
# Charts, each with a test of whether a document has its data.
Charts = Mapping[Chart, Callable[[Document], object]]

_CURVE = itemgetter("curve")
_BREAKDOWNS: Charts = {breakdown.time_parts: breakdowns, breakdown.memory_parts: breakdowns}
# By the document's format. The first that has data is the main chart.
CHARTS: dict[str, Charts] = {
    "jaxscale.fit": {
        scaling.throughput: _CURVE,
        scaling.efficiency: _CURVE,
        scaling.step_shares: lambda fit: fit["curve"] and fit["measured"][1:],
        recorded.ranks: recorded.has_ranks,
        recorded.causes: recorded.has_causes,
        sweeps.allreduce: sweeps.has_allreduce,
        **_BREAKDOWNS,
    },
    "jaxscale.estimate": _BREAKDOWNS,
    "jaxscale.bench": {
        sweeps.allreduce: sweeps.has_allreduce,
        sweeps.allreduce_time: sweeps.has_allreduce,
        sweeps.other_collectives: sweeps.has_others,
    },
    "jaxscale.critical_batch": {critical_batch.steps: _CURVE, critical_batch.samples: _CURVE},
    "jaxscale.schedule": {schedule.learning_rate: _CURVE},
    "jaxscale.plan": {
        plan.frontier: itemgetter("frontier"),
        plan.upgrades: itemgetter("sensitivities"),
        **_BREAKDOWNS,
    },
}

_PANEL = (5.0, 4.2)  # inches: a phone shows one panel at about its printed size
_SETTINGS = {
    "text.color": style.INK,
    "axes.labelcolor": style.INK,
    "xtick.color": style.INK,
    "ytick.color": style.INK,
    "axes.edgecolor": style.GREY,
    "legend.fontsize": 9,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
}


def charts_of(document: Document) -> list[Chart]:
    """The charts that the document has data for."""
    return [chart for chart, has_data in CHARTS[document["format"]].items() if has_data(document)]


def _some_charts(document: Document) -> list[Chart]:
    charts = charts_of(document)
    if not charts:
        raise JaxscaleError("this result has nothing to draw. Measure more, or leave out --plot.")
    return charts


def _panel(chart: Chart, document: Document, ax: Axes, legend_below: bool) -> Axes:
    chart(document, ax)
    ax.spines[["top", "right"]].set_visible(False)
    labels = ax.get_legend_handles_labels()[1]
    if labels:
        below: dict[str, Any] = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "borderaxespad": 3.9,  # clear of the tick labels and the axis label
            "ncols": 3 if max(map(len, labels)) < 14 else 2 if max(map(len, labels)) < 26 else 1,
            "columnspacing": 1.0,
            "frameon": False,
        }
        legend = ax.legend(**below) if legend_below else ax.legend(fontsize="small")
        for text in legend.get_texts():
            text.set(**style.LITERAL)
    return ax


def draw_main(document: Document, ax: Axes | None) -> Axes:
    """The main chart, in the user's own Matplotlib style."""
    chart = _some_charts(document)[0]
    if ax is not None:
        return _panel(chart, document, ax, legend_below=False)
    # Only a figure that pyplot knows appears in a notebook or with `pyplot.show()`.
    shown = {"matplotlib.pyplot", "ipykernel"} & sys.modules.keys()
    new = import_module("matplotlib.pyplot").figure if shown else Figure
    return _panel(chart, document, new(layout="constrained").subplots(), legend_below=True)


def sheet(document: Document, charts: Sequence[Chart]) -> Figure:
    """One figure with a panel for each of `charts`."""
    columns = 2 if len(charts) == 4 else min(len(charts), 3)
    rows = -(-len(charts) // columns)
    figure = Figure(figsize=(_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
    for place, chart in enumerate(charts, start=1):
        _panel(chart, document, figure.add_subplot(rows, columns, place), legend_below=True)
    return figure


@contextmanager
def own_style(salt: str = "jaxscale") -> Iterator[None]:
    """Settings that give the same file whatever the user's own are, which then come back."""
    with matplotlib.style.context(["default", _SETTINGS | {"svg.hashsalt": salt}]):
        yield


def encode(document: Document, charts: Sequence[Chart], kind: str) -> bytes:
    """The figure of `charts`, as a PNG, SVG or PDF file."""
    file = io.BytesIO()
    with own_style(charts[0].__name__), warnings.catch_warnings():
        if kind == "svg":  # the viewer draws the text, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        sheet(document, charts).savefig(file, format=kind, dpi=150, metadata=_UNDATED[kind])
    return file.getvalue()


def sheet_bytes(document: Document, kind: str) -> bytes:
    """Every chart of the document, as a PNG, SVG or PDF file."""
    return encode(document, _some_charts(document), kind)


def inline_svg(document: Document, chart: Chart) -> str:
    """One chart as an element for an HTML page, described by its docstring."""
    svg = encode(document, [chart], "svg").decode()
    box, body = re.split(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg, maxsplit=1)[1:]
    # Every figure names its groups alike, and its style sheet would reach the whole page.
    body = re.sub(r"<style[^<]*</style>", "", re.sub(r'<g id="[^"]*"', "<g", body))
    label = escape(chart.__doc__ or "")
    return f'<svg {box} role="img" aria-label="{label}" stroke-linejoin="round">{body}'
