"""A fit against devices: throughput, efficiency and the parts of a step."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxscale.core.units import format_duration, plural
from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column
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


def _interval(rows: Sequence[Document], key: str) -> tuple[np.ndarray, ...]:
    """Devices, then the median, low and high of `key`, which is proportional to throughput."""
    per_rate = column(rows, key) / column(rows, "throughput")
    ends = (per_rate * column(rows, end) for end in ("throughput", "low", "high"))
    return column(rows, "devices"), *ends


def _model(document: Document, ax: Axes, key: str) -> list[np.ndarray]:
    """The fit, its band, and the predictions that were asked for."""
    devices, middle, low, high = _interval(document["curve"], key)
    outside = column(document["curve"], "extrapolated") > 0
    style.fit_and_band(ax, devices, middle, low, high, outside)
    asked = sorted(document["predictions"], key=lambda row: row["devices"])
    at, value, least, most = _interval(thinned(asked, 12), key)
    ax.vlines(at, least, most, color=style.RED, linewidth=1)
    ax.plot(at, value, "D", color=style.RED, mfc=style.PAPER, ms=4.5, label="predicted", zorder=4)
    return [low, high, least, most]


def _runs(document: Document, ax: Axes, key: str) -> list[np.ndarray]:
    """The measurements. Those that the curve is not for stand back."""
    packed = {row["devices"]: row["nodes"] for row in document["measured"]}
    kinds: dict[str, set[tuple[float, float]]] = {"measured": set(), "other": set(), "bad": set()}
    for run in document["runs"]:
        alike = run["on_curve"] and run["nodes"] <= packed.get(run["devices"], run["nodes"])
        kind = "other" if not alike else "bad" if run["outlier"] else "measured"
        kinds[kind].add((run["devices"], run[key]))
    drawn = []
    for kind, label, look in (
        ("measured", "measured", {"marker": "o", "color": style.INK, "ms": 5, "zorder": 5}),
        ("other", "other setups", {"marker": ".", "color": style.GREY, "mew": 0, "alpha": 0.5}),
        ("bad", "outlier", {"marker": "x", "color": style.INK, "zorder": 5}),
    ):
        if kinds[kind]:
            devices, values = np.transpose(thinned(sorted(kinds[kind]), style.MOST_POINTS))
            ax.plot(devices, values, linestyle="", label=label, **look)  # type: ignore[arg-type]
            drawn.append(values)
    return drawn


def _against_devices(
    document: Document, ax: Axes, key: str, per_ideal: np.ndarray
) -> list[np.ndarray]:
    """Draw `key`, whose value under ideal scaling is `per_ideal`. Returns the values shown."""
    curve, node = document["curve"], document["job"]["devices_per_node"]
    devices = column(curve, "devices")
    shown = _runs(document, ax, key) + _model(document, ax, key)
    amdahl = per_ideal * column(curve, "amdahl") / column(curve, "ideal")
    ax.plot(devices, per_ideal, color=style.GREY, linewidth=1, label="ideal")
    if document["serial_fraction"]["value"] is not None:
        ax.plot(devices, amdahl, "-.", color=style.GREEN, linewidth=1.3, label="Amdahl's law")
        shown.append(amdahl)
    sizes = np.hstack([devices, *(column(document[k], "devices") for k in ("runs", "predictions"))])
    if sizes.min() <= node < sizes.max():
        ax.axvline(node, linestyle=":", color=style.GREY, label="one full node")
    style.count_axis(ax, sizes, start=document["measured"][0]["devices"])
    return [*shown, per_ideal]


def _devices_label(document: Document) -> str:
    """The x axis's name, with what the curve holds fixed."""
    curve, job = document["curve"], document["job"]
    label = "emulated CPU devices" if job["emulated"] else "devices"
    if not job["batch_known"]:
        return label
    if len({row["global_batch"] for row in curve}) == 1:
        return f"{label}, at global batch {curve[0]['global_batch']:,.0f}"
    batches = {(row["batch_per_device"], row["accumulation"]) for row in curve}
    if len(batches) > 1:
        return label
    batch, steps = batches.pop()
    return f"{label}, at batch {batch:g}" + (
        f" x {plural(steps, 'step')}" if steps > 1 else " each"
    )


def throughput(document: Document, ax: Axes) -> None:
    """Throughput against devices: the runs, the fit, its band, ideal scaling and Amdahl's law."""
    shown = _against_devices(document, ax, "throughput", column(document["curve"], "ideal"))
    style.log_axis(ax, "y", *shown)
    style.titles(ax, "Throughput", _devices_label(document), document["job"]["unit"])


def efficiency(document: Document, ax: Axes) -> None:
    """Efficiency against devices: throughput per device, relative to the smallest run."""
    shown = _against_devices(document, ax, "efficiency", np.ones(len(document["curve"])))
    ax.set_ylim(0, 1.06 * np.nanmax(np.hstack(shown)))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.grid(ax, "y")
    base = plural(document["measured"][0]["devices"], "device")
    label = _devices_label(document)
    style.titles(ax, f"Efficiency, relative to {base}", label, "share of ideal")


def _step_label(row: Document) -> str:
    step = f" ({format_duration(row['step_time'])})" if row["step_time"] else ""
    return f"{row['devices']:,}{step}"


def step_shares(document: Document, ax: Axes) -> None:
    """Where each step's time goes, by the model, for measured and extrapolated device counts."""
    asked = {row["devices"] for row in document["predictions"]}
    beyond = [row for row in document["curve"] if row["extrapolated"] and row["devices"] in asked]
    rows = thinned(document["measured"], 6) + thinned(beyond, 3)
    rows.sort(key=lambda row: row["devices"])
    shares = {part: column([row["shares"] for row in rows], part) for part in _COLOURS}
    parts = [(PART_NAMES[k], _COLOURS[k], share) for k, share in shares.items() if share.any()]
    for bars in style.stacked_bars(ax, [_step_label(row) for row in rows], parts):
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
