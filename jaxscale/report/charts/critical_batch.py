"""What it takes to reach a target, against the global batch."""

import numpy as np
from matplotlib.axes import Axes

from jaxscale.report.abridge import thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column
from jaxscale.report.text import without_interval


def _against_batch(document: Document, ax: Axes, power: int) -> None:
    """Draw steps times the batch to `power`: 0 for steps, and 1 for samples."""
    runs, curve = thinned(document["runs"], style.MOST_POINTS), document["curve"]
    at, batch = column(runs, "global_batch"), column(curve, "global_batch")
    measured = column(runs, "steps") * at**power
    middle, low, high = (column(curve, key) * batch**power for key in ("steps", "low", "high"))
    ax.plot(at, measured, "o", color=style.INK, ms=5, label="measured", zorder=5)
    style.fit_and_band(ax, batch, middle, low, high, (batch < at.min()) | (batch > at.max()))
    perfect = measured[at.argmin()] * (batch / at.min()) ** (power - 1)
    ax.plot(batch, perfect, color=style.GREY, linewidth=1, label="perfect scaling")
    _mark_critical(document["critical_batch"], ax, batch)
    critical = document["critical_batch"]["value"]
    near = [critical] if critical and batch.min() / 8 < critical < 8 * batch.max() else []
    style.count_axis(ax, batch, at, *near, start=round(at.min()))
    style.log_axis(ax, "y", low, high, measured, perfect[:1])


def _mark_critical(critical: Document, ax: Axes, batch: np.ndarray) -> None:
    """A line at the value or the bound, and a shade over where else it may lie."""
    if critical["value"] is None:
        return
    bound = without_interval(critical)
    ax.axvline(critical["value"], linestyle=":", color=style.GREEN, label=f"critical: {bound}")
    ends = critical["low"] or batch.min() / 100, critical["high"] or batch.max() * 100
    ax.axvspan(*ends, color=style.GREEN, alpha=0.1, linewidth=0)


def steps(document: Document, ax: Axes) -> None:
    """Steps to the target against global batch: the runs, the fit, and the critical batch."""
    _against_batch(document, ax, power=0)
    style.titles(ax, "Steps to the target", "global batch (samples)", "steps")


def samples(document: Document, ax: Axes) -> None:
    """Samples to the target against global batch: what a larger batch costs in compute."""
    _against_batch(document, ax, power=1)
    style.titles(ax, "Samples to the target", "global batch (samples)", "samples")
