"""Collectives against message size."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import format_bytes, format_duration, plural
from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column

_COLOURS = style.BLUE, style.ORANGE, style.GREEN, style.RED, style.PINK, style.SKY
_LOOKS = list(zip(_COLOURS, "os^Dv<", strict=True))  # each line's colour and marker
_KINDS = "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"


def _section(document: Document) -> Document:
    """The fitted all-reduce: a fit holds it under a key, and a benchmark at its top."""
    return document.get("collective_model", document) or {}


def _rows_of(document: Document, collective: str = "all_reduce") -> list[Document]:
    """The usable measurements of one collective."""
    return [
        row
        for row in document["collectives"]
        if (row.get("collective") or "all_reduce") == collective
        and row["size_bytes"]
        and row["time"]
    ]


def _layout_name(row: Document) -> str:
    """`16 devices, 2 nodes`."""
    return f"{plural(row['devices'], 'device')}, {plural(row['nodes'], 'node')}"


def _bandwidth_axis(ax: Axes, rates: Sequence[np.ndarray]) -> str:
    """A y axis from zero in the unit that suits `rates`. Returns its name."""
    top = np.nanmax(np.hstack(rates))
    figure, unit = format_bytes(top).split()
    scale = 10.0 ** round(np.log10(top / float(figure.replace(",", ""))))
    ticks = style.linear_ticks(1.05 * top / scale)
    ax.set_yticks(ticks * scale, [style.compact(tick) for tick in ticks])
    ax.set_ylim(0, 1.05 * top)
    style.grid(ax, "y")
    return f"bus bandwidth ({unit}/s)"


def _title(document: Document, text: str) -> str:
    """`text`, with a caution if the devices were emulated."""
    return f"{text} (emulated on a CPU)" if _section(document).get("emulated") else text


def _by_layout(
    document: Document, ax: Axes, figure: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
) -> list[np.ndarray]:
    """Points and a fitted line a layout, of `figure(sizes, times, devices)`. Returns the values."""
    rows, fitted = _rows_of(document), _section(document).get("layouts", [])
    placed = [row for row in rows if row.get("nodes")]
    layouts = fitted or list({(row["devices"], row["nodes"]): row for row in placed}.values())
    sizes, shown = [], []
    for layout, (colour, marker) in zip(thinned(layouts, len(_LOOKS)), _LOOKS, strict=False):
        devices, nodes = layout["devices"], layout["nodes"]
        own = [r for r in rows if r["devices"] == devices and r.get("nodes") in (nodes, None)]
        own = thinned(own, style.MOST_POINTS // 2)
        sizes.append(column(own, "size_bytes"))
        shown.append(figure(sizes[-1], column(own, "time"), devices))
        ax.plot(sizes[-1], shown[-1], marker, color=colour, ms=3.5, label=_layout_name(layout))
        if fitted:
            sizes.append(np.array(layout["curve"]["size_bytes"]))
            shown.append(figure(sizes[-1], np.array(layout["curve"]["time"]), devices))
            ax.plot(sizes[-1], shown[-1], color=colour, linewidth=1.2)
    style.log_axis(ax, "x", *sizes, show=format_bytes)
    return shown


def _size_label(document: Document) -> str:
    """The x axis's name, which says if layouts were left out."""
    count = len(_section(document).get("layouts", []))
    shown = f" ({len(_LOOKS)} of {count} layouts)" if count > len(_LOOKS) else ""
    return f"message size{shown}"


def has_allreduce(document: Document) -> bool:
    return bool(_section(document) and _rows_of(document))


def allreduce(document: Document, ax: Axes) -> None:
    """All-reduce bus bandwidth against message size: measurements and the fit, by layout."""
    rates = _by_layout(document, ax, lambda size, time, devices: (2 - 2 / devices) * size / time)
    label = _bandwidth_axis(ax, rates)
    style.titles(ax, _title(document, "All-reduce"), _size_label(document), label)


def allreduce_time(document: Document, ax: Axes) -> None:
    """The time of an all-reduce against message size, by layout. The flat part is latency."""
    times = _by_layout(document, ax, lambda size, time, devices: time)
    style.log_axis(ax, "y", *times, show=format_duration)
    style.titles(ax, _title(document, "All-reduce time"), _size_label(document), "time")


def _others(document: Document) -> list[Document]:
    return [row for kind in _KINDS[1:] for row in _rows_of(document, kind)]


def has_others(document: Document) -> bool:
    return bool(_others(document))


def other_collectives(document: Document, ax: Axes) -> None:
    """Bus bandwidth of the other collectives beside all-reduce, on the largest layout."""
    largest = max(_others(document), key=lambda row: row["devices"])
    sizes, rates = [], []
    for kind, (colour, marker) in zip(_KINDS, _LOOKS, strict=False):
        rows = [r for r in _rows_of(document, kind) if r["devices"] == largest["devices"]]
        if rows:
            sizes.append(column(rows, "size_bytes"))
            rates.append(column(rows, "bus_bandwidth"))
            name = kind.replace("_", "-")
            ax.plot(sizes[-1], rates[-1], marker + ":", color=colour, ms=3.5, label=name)
    style.log_axis(ax, "x", *sizes, show=format_bytes)
    label = f"message size, on {_layout_name(largest)}"
    title = _title(document, "Collectives")
    style.titles(ax, title, label, _bandwidth_axis(ax, rates))
