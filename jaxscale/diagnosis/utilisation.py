"""Is this normal? Each run of a known model, beside what such a layout usually reaches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxscale.core.evidence import Finding
from jaxscale.core.units import plural
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import prior
from jaxscale.fitting.transformer.calibration import Outcomes
from jaxscale.fitting.transformer.utilisation import mfu
from jaxscale.laws.counts import sample_tokens

# Shares of the usual figure: a run is slow under the first if it is also below the usual interval,
# and under the second in any case.
_SLOW, _FAR_SLOWER = 0.7, 0.5
# A path that falls back to TCP reaches about a twentieth of an RDMA network's rating.
_BROKEN_NETWORK = 0.05
_MOST_REACHED = 0.85  # of the peak: even one large matrix product does no better
_FEW_TOKENS = 2048
_NEXT_TESTS = {
    "network": "The likely cause is the network between nodes. Run the same batch per device on "
    "one node: if that is normal, test the network with nccl-tests or `jaxscale bench`, and look "
    "for a fallback to sockets with NCCL_DEBUG=INFO.",
    "loader": "Its timers put that down to the wait for data.",
    "rate": "Times the devices it would be normal: is the rate one device's, as torchtitan's `tps` "
    "is? If so, give the whole job's.",
    "host": "With so little work in a micro-batch, the likely cause is the host: kernel launches "
    "or the loader. Double the micro-batch, and rerun on synthetic data.",
    "device": "A slow network would not explain it. Rerun on synthetic data to rule out the "
    "loader; then check for fp32 arithmetic, unfused attention, offloading, and throttling "
    "(`jaxscale bench --compute`).",
}
_POOR_MFU = 0.2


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


def _cause(run: Rows, standing: Standing, outcomes: Outcomes) -> str:
    """Whether a timer, a misread rate or a broken network explains the loss, or where to look."""
    layout, half = run.layout, 1 - np.sqrt(standing.mfu / standing.usual_mfu)
    data, sync = (
        (part / outcomes.step_time)[standing.row]
        for part in (outcomes.data_time, outcomes.sync_time)
    )
    if data > half:
        return "loader"
    if standing.usual_mfu_low < standing.mfu * layout.devices[0] < standing.usual_mfu_high * 1.2:
        return "rate"
    slowed = run.replace(cluster=run.cluster._replace(link=_BROKEN_NETWORK * run.cluster.link))
    loss = prior().step(slowed).total / prior().step(run).total
    if sync > half or (np.isnan(sync) and 1 - 1 / loss[0] > half):
        return "network"
    length = sample_tokens(run.model, layout.sequence_length)
    tokens = layout.batch_per_device * length / layout.context_parallel
    return "host" if tokens[0] < _FEW_TOKENS else "device"


def _peak(rows: Rows) -> np.ndarray:
    """The highest MFU that each row's precision allows."""
    bits, cluster = rows.layout.precision, rows.cluster
    return np.select([bits <= 4, bits <= 8], [cluster.fp4_speedup, cluster.fp8_speedup], 1.0)


def findings(rows: Rows, judged: tuple[Standing, ...], outcomes: Outcomes) -> list[Finding]:
    """A run quicker than its devices can be, and the run that is furthest below the usual."""
    found, peak = [], _peak(rows)
    if over := [one for one in judged if one.mfu > _MOST_REACHED * peak[one.row]]:
        worst = max(over, key=lambda one: one.mfu)
        message = (
            f"The run on {plural(rows.layout.devices[worst.row], 'device')} would be at "
            f"{worst.mfu:.0%} of their peak. One of --model, --measured-on, --sequence-length, the "
            "batch or the rate's unit is wrong."
        )
        found.append(Finding("impossible_figure", message))
    if slow := [one for one in judged if one.is_slow]:
        worst = min(slow, key=lambda one: one.mfu / one.usual_mfu)
        run, others = rows.take(worst.row), len(slow) - 1
        more = f" So {'does' if others == 1 else 'do'} {plural(others, 'other')}." if others else ""
        message = (
            f"On {run.layout.devices[0]:,.0f} x {run.accelerator[0]} the run reaches "
            f"{worst.mfu:.0%} of the peak, far below the usual {worst.usual_mfu:.0%}."
            f"{more} {_NEXT_TESTS[_cause(run, worst, outcomes)]}"
        )
        found.append(Finding("low_utilisation", message))
    return found


def verdict(
    standings: Sequence[Standing], step_times: np.ndarray, codes: Sequence[str], is_sound: bool
) -> str:
    """Whether the runs are normal for their layouts. With a known fault, none is called so."""
    if "impossible_memory" in codes:
        return "These runs cannot be the job that is described: its state would not have fitted."
    if not standings:
        missing = "--measured-on" if np.any(step_times > 0) else "a step time and --measured-on"
        return (
            f"Calibrated on {plural(len(step_times), 'run')}. With {missing}, it would say whether "
            "that speed is normal."
        )
    if "impossible_figure" in codes:
        return "These figures cannot be right: no training gets so much from these devices."
    grade = "Slower than usual" if "low_utilisation" in codes else "Normal for this hardware"
    worst = min(standings, key=lambda one: one.mfu / one.usual_mfu)
    which = "the run" if len(standings) == 1 else "the weakest run"
    if worst.mfu > worst.usual_mfu_high:
        grade = "Faster than usual"
    elif worst.usual_mfu < _POOR_MFU and "low_utilisation" not in codes:
        grade = "Normal for the layout, but the layout is a slow one"
    opening = f"{grade}: {which}" if is_sound or "low_utilisation" in codes else which.capitalize()
    return (
        f"{opening} reaches {worst.mfu:.0%} of the peak, where such a layout usually "
        f"reaches {worst.usual_mfu:.0%} ({worst.usual_mfu_low:.0%} to {worst.usual_mfu_high:.0%})."
    )
