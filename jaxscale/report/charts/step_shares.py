"""Where each step's time goes, by the model, for measured and for extrapolated device counts."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxscale.core.units import format_duration
from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document
from jaxscale.report.fit_text import PART_NAMES

_COLOURS = {
    "compute": style.BLUE,
    "intra_node": style.ORANGE,
    "inter_node": style.RED,
    "contention": style.SKY,
    "stragglers": style.PINK,
    "data_loading": style.GREEN,
    "unexplained": style.GREY,
}


def applies(document: Document) -> bool:
    return bool(document["curve"])


def _label(row: Document) -> str:
    step = f" ({format_duration(row['step_time'])})" if row["step_time"] else ""
    return f"{row['devices']:,}{step}"


def draw(document: Document, ax: Axes) -> None:
    asked = {row["devices"] for row in document["predictions"]}
    beyond = [row for row in document["curve"] if row["extrapolated"] and row["devices"] in asked]
    rows = thinned(document["measured"], 6) + thinned(beyond, 3)
    rows.sort(key=lambda row: row["devices"])
    shares = {part: style.column([row["shares"] for row in rows], part) for part in _COLOURS}
    parts = [(PART_NAMES[k], _COLOURS[k], share) for k, share in shares.items() if share.any()]
    for bars in style.stacked_bars(ax, [_label(row) for row in rows], parts):
        for bar, row in zip(bars, rows, strict=True):
            bar.set_hatch("///" if row.get("extrapolated") else "")
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1])
    style.titles(
        ax,
        "Where a step goes, by the model",
        "share of the step (hatched: extrapolated)" if beyond else "share of the step",
        "devices (step time)" if document["job"]["time_known"] else "devices",
    )
