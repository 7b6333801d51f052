"""Efficiency against devices: throughput per device, relative to the smallest run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxscale.core.units import plural
from jaxscale.report.charts import scaling, style
from jaxscale.report.charts.style import Document


def applies(document: Document) -> bool:
    return bool(document["curve"])


def draw(document: Document, ax: Axes) -> None:
    shown = scaling.draw(document, ax, "efficiency", np.ones(len(document["curve"])))
    ax.set_ylim(0, 1.06 * np.nanmax(np.hstack(shown)))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.grid(ax, "y")
    base = plural(document["measured"][0]["devices"], "device")
    label = scaling.devices_label(document)
    style.titles(ax, f"Efficiency, relative to {base}", label, "share of ideal")
