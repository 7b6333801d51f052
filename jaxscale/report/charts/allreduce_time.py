"""The time of an all-reduce against message size, by layout. The flat part is latency."""

from matplotlib.axes import Axes

from jaxscale.core.units import format_duration
from jaxscale.report.charts import allreduce, style, sweeps
from jaxscale.report.charts.style import Document

applies = allreduce.applies


def draw(document: Document, ax: Axes) -> None:
    times = sweeps.draw(document, ax, lambda size, time, devices: time)
    style.log_axis(ax, "y", *times, show=format_duration)
    style.titles(ax, sweeps.title(document, "All-reduce time"), sweeps.size_label(document), "time")
