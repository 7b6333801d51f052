"""Colours, axes and labels that the charts share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxscale.report.abridge import shortened
from jaxscale.report.text import Document, time_unit

Which = Literal["x", "y"]

# Okabe and Ito's palette, which stays distinct in the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PINK, YELLOW = "#56b4e9", "#cc79a7", "#f0e442"
# The page swaps these, and BLUE, in dark mode.
INK, GREY, FAINT, PAPER = "#1f2328", "#6e7781", "#e3e6ea", "#ffffff"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_POINTS = 800
_AXIS_CHARACTERS = 42  # of tick labels and the gaps between them, along a panel's x axis
_ROUND_TIMES: dict[float, str] = {
    **{10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 21_600: "6 h"},
    **{86_400: "1 day", 604_800: "7 days", 2_592_000: "30 days", 15_552_000: "180 days"},
}


def column(rows: Sequence[Document], key: str) -> np.ndarray:
    """One key of each row, with NaN for null."""
    return np.array([row[key] for row in rows], float)


def compact(value: float) -> str:
    """A number for a tick.

    >>> [compact(x) for x in (0.25, 1500, 20_000, 3e6)]
    ['0.25', '1.5k', '20k', '3M']
    """
    for scale, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if scale <= value < 1e15:
            return f"{value / scale:.4g}{suffix}"
    return f"{value:.6g}"


def titles(ax: Axes, title: str, x: str, y: str = "") -> None:
    """Name the chart and its axes. The text is shown as it is, never read as mathematics."""
    ax.set_title(shortened(title, 52), loc="left", fontsize="medium", weight="bold", **LITERAL)
    ax.set_xlabel(shortened(x, 52), **LITERAL)
    ax.set_ylabel(shortened(y, 30), **LITERAL)


def grid(ax: Axes, which: Which) -> None:
    """Faint lines behind the data."""
    ax.grid(axis=which, color=FAINT, linewidth=0.8)
    ax.set_axisbelow(True)


def _fitting(ticks: Sequence[float], show: Callable[[float], str], which: Which) -> list[float]:
    """Every nth tick, so that the labels do not touch."""
    widest = max(len(show(tick)) for tick in ticks) + 1.5
    most = 7 if which == "y" else max(_AXIS_CHARACTERS // widest, 2)
    return list(ticks[:: math.ceil(len(ticks) / most)])


def _log_axis(
    ax: Axes, which: Which, span: Sequence[float], ticks: Any, show: Callable[[float], str]
) -> None:
    low, high = span
    ticks = _fitting([tick for tick in ticks if low <= tick <= high], show, which)
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_ticks(ticks, [show(tick) for tick in ticks])
    axis.set_minor_locator(NullLocator())
    ax.set(**{f"{which}lim": span})


def _span(values: Sequence[Any]) -> tuple[float, float]:
    """The range of `values`, which are numbers or arrays, with a margin."""
    every = np.hstack(values).astype(float)
    low, high = np.nanmin(every[every > 0]), np.nanmax(every)
    margin = max((high / low) ** 0.05, 1.04)
    return low / margin, high * margin


def _round_ticks(low: float, high: float, which: Which) -> np.ndarray:
    if high < 5 * low:
        return np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    wide = high > (200 if which == "x" else 1000) * low
    steps = [1] if wide else [1, 3] if high > 40 * low else [1, 2, 5]
    return np.asarray(LogLocator(subs=steps, numticks=999).tick_values(low, high))


def log_axis(ax: Axes, which: Which, *values: Any, show: Callable[[float], str] = compact) -> None:
    """A logarithmic axis around `values`, with round ticks in plain figures."""
    span = _span(values)
    _log_axis(ax, which, span, _round_ticks(*span, which), show)
    grid(ax, which)


def count_axis(ax: Axes, *values: Any, start: float) -> None:
    """A logarithmic x axis of whole numbers, which double from `start`."""
    low, high = _span(values)
    ticks = [tick for tick in start * 2.0 ** np.arange(-20, 60) if tick % 1 == 0]
    if sum(low <= tick <= high for tick in ticks) < 2:
        ticks = sorted({round(pick(np.hstack(values))) for pick in (min, max)})
    _log_axis(ax, "x", (low, high), ticks, "{:,.0f}".format)


def duration_axis(ax: Axes, *seconds: Any) -> None:
    """A logarithmic x axis of seconds, with ticks at round times."""
    low, high = _span(seconds)
    if high > 30 * low and 1 < low < high < 3e7:
        _log_axis(ax, "x", (low, high), _ROUND_TIMES, lambda tick: _ROUND_TIMES[tick])
    else:
        scale, unit = time_unit(high / 2)
        ticks = scale * _round_ticks(low / scale, high / scale, "x")
        _log_axis(ax, "x", (low, high), ticks, lambda tick: f"{compact(tick / scale)} {unit}")
    grid(ax, "x")


def linear_ticks(top: float) -> np.ndarray:
    """Round ticks from zero to `top`."""
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top))
    return ticks[(ticks >= 0) & (ticks <= top)]


def fit_and_band(
    ax: Axes,
    x: np.ndarray,
    middle: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    outside: np.ndarray,
) -> None:
    """A fit and its band: dashed, and in another colour, where `outside` the measured range."""
    joined = np.convolve(outside, [1, 1, 1])[1:-1] > 0
    for part, colour, dashes, label in (
        (~outside, BLUE, "-", "fit, 90% band"),
        (joined, RED, "--", "extrapolated"),
    ):
        if part.any():
            ax.fill_between(x, low, high, where=part.tolist(), color=colour, alpha=0.2, linewidth=0)
            ax.plot(x, np.where(part, middle, np.nan), dashes, color=colour, label=label, zorder=3)


def stacked_bars(
    ax: Axes, labels: Sequence[str], parts: Sequence[tuple[str, str, np.ndarray]]
) -> list[Any]:
    """A bar a label, from the top down. `parts` holds (name, colour, lengths). Returns the bars."""
    left, bars = np.zeros(len(labels)), []
    for name, colour, lengths in parts:
        look: dict[str, Any] = {"color": colour, "edgecolor": PAPER, "linewidth": 0.6}
        bars.append(ax.barh(range(len(labels)), lengths, 0.72, left=left, label=name, **look))
        left = left + lengths
    bar_labels(ax, labels)
    return bars


def bar_labels(ax: Axes, labels: Sequence[str]) -> None:
    """Name horizontal bars, from the top down."""
    ax.set_yticks(range(len(labels)), [shortened(label, 24) for label in labels], **LITERAL)
    ax.tick_params(axis="y", length=0, labelsize="small")
    spare = max(4 - len(labels), 0) / 2  # keeps one or two bars from filling the panel
    ax.set_ylim(len(labels) - 0.5 + spare, -0.5 - spare)
    grid(ax, "x")
