"""The largest recorded run's step, split into ideal compute and each cause of lost time."""

from matplotlib.axes import Axes

from jaxscale.core.units import format_duration
from jaxscale.report.charts import ranks, style
from jaxscale.report.charts.style import Document


def applies(document: Document) -> bool:
    return ranks.applies(document) and bool(document["diagnosis"]["runs"][0]["ideal_step_time"])


def draw(document: Document, ax: Axes) -> None:
    run = document["diagnosis"]["runs"][0]
    lost = {name.replace("_", " "): cause["time"] for name, cause in run["causes"].items() if cause}
    times = {"ideal compute": run["ideal_step_time"]}
    times |= sorted(lost.items(), key=lambda pair: -pair[1])
    scale, unit = style.time_unit(run["step_time"])
    colours = [style.BLUE] + [style.RED] * len(lost)
    bars = ax.barh(range(len(times)), [t / scale for t in times.values()], 0.72, color=colours)
    ax.bar_label(bars, [f"{time / run['step_time']:.0%}" for time in times.values()], padding=3)
    ax.set_xlim(0, 1.2 * max(times.values()) / scale)
    style.bar_labels(ax, list(times))
    style.titles(ax, f"Where the recorded {format_duration(run['step_time'])} go", f"time ({unit})")
