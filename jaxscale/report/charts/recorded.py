"""The steps of the largest recorded run."""

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import format_duration, plural
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column
from jaxscale.report.fit_text import latest_first, lost_time, own_work
from jaxscale.report.text import time_unit

_MOST_RANKS = 16
_PARTS = {
    "data_time": ("data loading", style.GREEN),
    "compute_time": ("compute", style.BLUE),
    "wait_time": ("waiting", style.SKY),
    "communication_time": ("communication", style.RED),
}


def has_ranks(document: Document) -> bool:
    return bool(document["diagnosis"] and document["diagnosis"]["runs"][0]["ranks"])


def _shown(run: Document) -> list[Document]:
    """The ranks that wait least, and some that wait most."""
    ranks, half = latest_first(run), _MOST_RANKS // 2
    return sorted(ranks[:half] + ranks[half:][-half:], key=lambda rank: rank["rank"])


def ranks(document: Document, ax: Axes) -> None:
    """Each rank's step in the largest recorded run: data, compute, waiting and communication."""
    run = document["diagnosis"]["runs"][0]
    shown = _shown(run)
    scale, unit = time_unit(run["step_time"])
    times = {key: np.nan_to_num(column(shown, key)).clip(0) / scale for key in _PARTS}
    named = _PARTS | {"compute_time": (own_work(run), style.BLUE)}
    parts = [(*named[key], time) for key, time in times.items() if time.any()]
    rest = column(shown, "step_time") / scale - sum(times.values())
    if rest.max() > 0.01 * run["step_time"] / scale:
        parts.append(("not recorded", style.GREY, rest.clip(0)))
    labels = [("slow: " if r["rank"] == run["slow_rank"] else "") + str(r["rank"]) for r in shown]
    style.stacked_bars(ax, labels, parts)
    some = f" ({len(shown)} of {len(run['ranks']):,})" if len(shown) < len(run["ranks"]) else ""
    title = f"Each rank's step on {plural(run['devices'], 'device')}"
    style.titles(ax, title, f"time ({unit})", "rank" + some)


def has_causes(document: Document) -> bool:
    return bool(document["diagnosis"] and document["diagnosis"]["runs"][0]["ideal_step_time"])


def causes(document: Document, ax: Axes) -> None:
    """The largest recorded run's step, split into ideal compute and each cause of lost time."""
    run = document["diagnosis"]["runs"][0]
    lost = {name: cause["time"] for name, cause in lost_time(run).items()}
    times = {"ideal compute": run["ideal_step_time"], **lost}
    scale, unit = time_unit(run["step_time"])
    colours = [style.BLUE] + [style.RED] * len(lost)
    bars = ax.barh(range(len(times)), [t / scale for t in times.values()], 0.72, color=colours)
    ax.bar_label(bars, [f"{time / run['step_time']:.0%}" for time in times.values()], padding=3)
    ax.set_xlim(0, 1.2 * max(times.values()) / scale)
    style.bar_labels(ax, list(times))
    style.titles(ax, f"Where the recorded {format_duration(run['step_time'])} go", f"time ({unit})")
