"""A plan's alternatives and upgrades."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxscale.core.units import format_duration, format_number, plural
from jaxscale.report.abridge import shortened, thinned
from jaxscale.report.charts import style
from jaxscale.report.charts.style import Document, column

_FAR = 4  # a limit this many times beyond every plan would squeeze them into a corner


def _points(options: Sequence[Document], end: str = "value") -> np.ndarray:
    """Seconds and costs."""
    return np.transpose([(option["time"][end], option["cost"][end]) for option in options])


def _pick(best: Document, ax: Axes) -> list[np.ndarray]:
    middle, low, high = (_points([best], end) for end in ("value", "low", "high"))
    ax.hlines(middle[1], low[0], high[0], color=style.RED, zorder=4)
    ax.vlines(middle[0], low[1], high[1], color=style.RED, zorder=4)
    label = f"pick: {plural(best['nodes'], 'node')}"
    if best["offer"] != "measured":
        label += f" of {shortened(best['offer'], 24)}"
    ax.plot(*middle, "*", color=style.RED, mec=style.PAPER, ms=15, zorder=5, label=label)
    return [low, high]


def _options(options: Sequence[Document], ax: Axes) -> list[np.ndarray]:
    times, costs = _points(options)
    low, high = (_points(options, end)[1] for end in ("low", "high"))
    ax.plot(times, costs, color=style.BLUE, linewidth=1)
    for feasible, face in ((True, style.BLUE), (False, style.PAPER)):
        if group := [option for option in options if option["feasible"] == feasible]:
            least, most = (pick(option["nodes"] for option in group) for pick in (min, max))
            nodes = plural(most, "node") if least == most else f"{least:,} to {most:,} nodes"
            label = f"{'within' if feasible else 'may miss'} the limits: {nodes}"
            ax.plot(*_points(group), "o", color=style.BLUE, mfc=face, ms=4.5, label=label)
    ax.fill_between(times, low, high, color=style.BLUE, alpha=0.15, linewidth=0)
    return [np.array([times, low]), np.array([times, high])]


def frontier(document: Document, ax: Axes) -> None:
    """Cost against time for the plans that no other beats on both, with the pick and the limits."""
    shown = _pick(document["best"], ax) + _options(thinned(document["frontier"], 200), ax)
    times, costs = map(list, np.hstack(shown))
    deadline, budget = (document["request"][key] for key in ("deadline", "budget"))
    if deadline and deadline < _FAR * max(times):
        times.append(deadline)
        label = f"deadline: {format_duration(deadline)}"
        ax.axvline(deadline, linestyle="--", color=style.GREY, label=label)
    if budget and budget < _FAR * max(costs):
        costs.append(budget)
        label = f"budget: {format_number(budget)}"
        ax.axhline(budget, linestyle="-.", color=style.GREY, label=label)
    style.duration_axis(ax, times)
    style.log_axis(ax, "y", costs)
    title = "Cost against time, with 90% intervals"
    currency = document["request"].get("currency") or "the price's currency"
    style.titles(ax, title, "time to train", f"cost ({currency})")


def upgrades(document: Document, ax: Axes) -> None:
    """The share of time and cost that each upgrade saves, with its 90% interval."""
    rows = document["sensitivities"]
    changes = [row["change"] for row in rows]
    saved, most, least = (-100 * column(changes, end) for end in ("value", "low", "high"))
    ax.barh(range(len(rows)), saved, 0.72, color=style.SKY)
    ax.hlines(range(len(rows)), least, most, color=style.INK)
    style.bar_labels(
        ax, [row["factor"].replace("_node", "-node").replace("_", " ") for row in rows]
    )
    ax.locator_params(axis="x", nbins=5)
    style.titles(ax, "What 10% better saves", "time and cost saved (%)")
