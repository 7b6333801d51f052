"""What throughput and efficiency against devices have in common."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import plural
from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column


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


def draw(document: Document, ax: Axes, key: str, per_ideal: np.ndarray) -> list[np.ndarray]:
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


def devices_label(document: Document) -> str:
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
