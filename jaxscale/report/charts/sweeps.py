"""What the charts of collectives against message size have in common."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import format_bytes, plural
from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column

LOOKS = list(
    zip(
        [style.BLUE, style.ORANGE, style.GREEN, style.RED, style.PINK, style.SKY],
        "os^Dv<",
        strict=True,
    )
)


def section(document: Document) -> Document | None:
    """The fitted all-reduce: a fit holds it under a key, and a benchmark at its top."""
    return document.get("collective_model", document)


def rows_of(document: Document, collective: str = "all_reduce") -> list[Document]:
    """The usable measurements of one collective."""
    return [
        row
        for row in document["collectives"]
        if (row.get("collective") or "all_reduce") == collective
        and row["size_bytes"]
        and row["time"]
    ]


def layout_name(row: Document) -> str:
    """`16 devices, 2 nodes`."""
    return f"{plural(row['devices'], 'device')}, {plural(row['nodes'], 'node')}"


def size_axis(ax: Axes, sizes: Sequence[np.ndarray]) -> None:
    """The x axis of message sizes."""
    style.log_axis(ax, "x", *sizes, show=format_bytes)


def bandwidth_axis(ax: Axes, rates: Sequence[np.ndarray]) -> str:
    """A y axis from zero in the unit that suits `rates`. Returns its name."""
    top = np.nanmax(np.hstack(rates))
    figure, unit = format_bytes(top).split()
    scale = 10.0 ** round(np.log10(top / float(figure.replace(",", ""))))
    ticks = style.linear_ticks(1.05 * top / scale)
    ax.set_yticks(ticks * scale, [style.compact(tick) for tick in ticks])
    ax.set_ylim(0, 1.05 * top)
    style.grid(ax, "y")
    return f"bus bandwidth ({unit}/s)"


def title(document: Document, text: str) -> str:
    """`text`, with a caution if the devices were emulated."""
    return f"{text} (emulated on a CPU)" if (section(document) or {}).get("emulated") else text


def draw(
    document: Document, ax: Axes, figure: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
) -> list[np.ndarray]:
    """Points and a fitted line a layout, of `figure(sizes, times, devices)`. Returns the values."""
    rows, fitted = rows_of(document), (section(document) or {}).get("layouts", [])
    placed = [row for row in rows if row.get("nodes")]
    layouts = fitted or list({(row["devices"], row["nodes"]): row for row in placed}.values())
    sizes, shown = [], []
    for layout, (colour, marker) in zip(thinned(layouts, len(LOOKS)), LOOKS, strict=False):
        devices, nodes = layout["devices"], layout["nodes"]
        own = [r for r in rows if r["devices"] == devices and r.get("nodes") in (nodes, None)]
        own = thinned(own, style.MOST_POINTS // 2)
        sizes.append(column(own, "size_bytes"))
        shown.append(figure(sizes[-1], column(own, "time"), devices))
        ax.plot(sizes[-1], shown[-1], marker, color=colour, ms=3.5, label=layout_name(layout))
        if fitted:
            sizes.append(np.array(layout["curve"]["size_bytes"]))
            shown.append(figure(sizes[-1], np.array(layout["curve"]["time"]), devices))
            ax.plot(sizes[-1], shown[-1], color=colour, linewidth=1.2)
    size_axis(ax, sizes)
    return shown


def size_label(document: Document) -> str:
    """The x axis's name, which says if layouts were left out."""
    count = len((section(document) or {}).get("layouts", []))
    shown = f" ({len(LOOKS)} of {count} layouts)" if count > len(LOOKS) else ""
    return f"message size{shown}"
