"""A learning-rate schedule."""

import numpy as np
from matplotlib.axes import Axes

from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column


def learning_rate(document: Document, ax: Axes) -> None:
    """The learning rate at each step, with the base rate and the end of the warmup."""
    steps, rates = (column(document["curve"], key) for key in ("step", "learning_rate"))
    base, warmup = document["base_lr"], document["warmup_steps"]
    peak = f"{document['rule']} rule: {document['learning_rate']:.3g}"
    ax.plot(steps, rates, color=style.BLUE, linewidth=2, label=peak)
    ax.axhline(base, linestyle=":", color=style.INK, label=f"base rate: {base:.3g}")
    if warmup:
        ax.axvline(warmup, linestyle="--", color=style.RED, label=f"warmup ends: {warmup:,}")
    ticks = [tick for tick in style.linear_ticks(max(steps.max(), 1)) if tick % 1 == 0]
    ax.set_xticks(ticks, [style.compact(tick) for tick in ticks])
    ax.set(xlim=(0, max(steps.max(), 1)), ylim=(0, 1.08 * max(rates.max(), base)))
    ax.yaxis.set_major_formatter(lambda rate, _: np.format_float_positional(rate, 12, trim="-"))
    style.grid(ax, "y")
    title = f"Schedule at a batch of {document['stages'][-1]['batch']:,} {document['unit']}"
    style.titles(ax, title, "optimiser step", "learning rate")
