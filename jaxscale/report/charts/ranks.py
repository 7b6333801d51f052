"""Each rank's step in the largest recorded run: data, compute, waiting and communication."""

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import plural
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column

_MOST_RANKS = 16
_PARTS = {
    "data_time": ("data loading", style.GREEN),
    "compute_time": ("compute", style.BLUE),
    "wait_time": ("waiting", style.SKY),
    "communication_time": ("communication", style.RED),
}


def applies(document: Document) -> bool:
    return bool(document["diagnosis"] and document["diagnosis"]["runs"])


def _shown(run: Document) -> list[Document]:
    """The ranks that wait least, since the others wait for them, and some that wait most."""
    ranks = sorted(run["ranks"], key=lambda r: (r["rank"] != run["slow_rank"], r["wait_time"] or 0))
    half = _MOST_RANKS // 2
    return sorted(ranks[:half] + ranks[half:][-half:], key=lambda rank: rank["rank"])


def draw(document: Document, ax: Axes) -> None:
    run = document["diagnosis"]["runs"][0]
    ranks = _shown(run)
    scale, unit = style.time_unit(run["step_time"])
    times = {key: np.nan_to_num(column(ranks, key)).clip(0) / scale for key in _PARTS}
    parts = [(*_PARTS[key], time) for key, time in times.items() if time.any()]
    rest = column(ranks, "step_time") / scale - sum(times.values())
    if rest.max() > 0.01 * run["step_time"] / scale:
        parts.append(("not recorded", style.GREY, rest.clip(0)))
    labels = [("slow: " if r["rank"] == run["slow_rank"] else "") + str(r["rank"]) for r in ranks]
    style.stacked_bars(ax, labels, parts)
    some = f" ({len(ranks)} of {len(run['ranks']):,})" if len(ranks) < len(run["ranks"]) else ""
    title = f"Each rank's step on {plural(run['devices'], 'device')}"
    style.titles(ax, title, f"time ({unit})", "rank" + some)
