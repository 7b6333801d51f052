"""Is this normal? Each run of a known model, beside what such a layout usually reaches."""

from typing import NamedTuple

import numpy as np

from jaxscale.core.evidence import Finding
from jaxscale.diagnosis import layout_words as words
from jaxscale.fitting.transformer import Rows, mfu, prior

# Shares of the usual figure: a run is slow under the first if it is also below the usual interval,
# and under the second in any case.
_SLOW, _FAR_SLOWER = 0.7, 0.5
# A path that falls back to TCP reaches about a twentieth of an RDMA network's rating.
_BROKEN_NETWORK = 0.05
_MOST_REACHED = 0.85  # of the peak: even one large matrix product does no better
_FEW_TOKENS = 2048


class Standing(NamedTuple):
    """One run's MFU, and the median and 90% interval of other people's runs of that layout."""

    row: int
    mfu: float
    usual_mfu: float
    usual_mfu_low: float
    usual_mfu_high: float

    @property
    def is_slow(self) -> bool:
        """Whether it is far enough below the usual to look for a fault."""
        usual = self.usual_mfu
        return self.mfu < np.clip(self.usual_mfu_low, _FAR_SLOWER * usual, _SLOW * usual)


def standings(rows: Rows, step_time: np.ndarray) -> tuple[Standing, ...]:
    """A standing for each run that was timed on a known accelerator."""
    judged = np.flatnonzero((step_time > 0) & (rows.doubt.flops == 0))
    if not len(judged):
        return ()
    runs = rows.take(judged)
    usual = np.quantile(prior().time_draws(runs), [0.5, 0.95, 0.05], axis=1)
    figures = mfu(runs, np.vstack([step_time[judged], usual])).T.tolist()
    return tuple(Standing(row, *one) for row, one in zip(judged.tolist(), figures, strict=True))


def _cause(run: Rows, standing: Standing) -> str:
    """Whether a misread rate or a broken network could explain the loss, or else where to look."""
    if (
        standing.usual_mfu_low
        < standing.mfu * run.layout.devices[0]
        < standing.usual_mfu_high * 1.2
    ):
        return "rate"
    slowed = run.replace(cluster=run.cluster._replace(link=_BROKEN_NETWORK * run.cluster.link))
    loss = prior().step(slowed).total / prior().step(run).total
    if loss[0] > np.sqrt(standing.usual_mfu / standing.mfu):
        return "network"
    layout = run.layout
    tokens = layout.batch_per_device * layout.sequence_length / layout.context_parallel
    return "host" if tokens[0] < _FEW_TOKENS else "device"


def _peak(rows: Rows) -> np.ndarray:
    """The highest MFU that each row's precision allows."""
    bits, cluster = rows.layout.precision, rows.cluster
    return np.select([bits <= 4, bits <= 8], [cluster.fp4_speedup, cluster.fp8_speedup], 1.0)


def findings(rows: Rows, judged: tuple[Standing, ...]) -> list[Finding]:
    """A run quicker than its devices can be, and the run that is furthest below the usual."""
    found, peak = [], _peak(rows)
    if over := [one for one in judged if one.mfu > _MOST_REACHED * peak[one.row]]:
        worst = max(over, key=lambda one: one.mfu)
        message = words.above_the_peak(worst, rows.layout.devices[worst.row])
        found.append(Finding("impossible_figure", message))
    if slow := [one for one in judged if one.is_slow]:
        worst = min(slow, key=lambda one: one.mfu / one.usual_mfu)
        run = rows.take(worst.row)
        where = run.layout.devices[0], str(run.accelerator[0])
        message = words.low_utilisation(worst, *where, _cause(run, worst), len(slow) - 1)
        found.append(Finding("low_utilisation", message))
    return found
