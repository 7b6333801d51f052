"""Figures typed as `--run`."""

from collections.abc import Sequence
from typing import Any

from jaxscale.core.errors import InputError
from jaxscale.core.tables import Doubt, Measurements
from jaxscale.core.units import MAX_DEVICES, parse_whole
from jaxscale.readers import checks, measures
from jaxscale.readers.doubts import sentence
from jaxscale.readers.tabular import cells
from jaxscale.readers.tabular.roles import METRIC_ROLES

_REMEDY = "Write DEVICES=FIGURE, as in 8=1531.9, 4=0.5s/it, 4=300ms or 16=3e4tokens/s."
_PER_DEVICE = "say so, as in --run 8=3400tokens/s/GPU"


def _measure(unit: str, place: str) -> measures.Measure:
    is_millions = unit == "M"  # and m is minutes
    timed = measures.refine(measures.SECONDS, unit) if unit and not is_millions else None
    if timed and measures.TIME_SUFFIXES.get(unit.lower(), 0) >= 60:  # no step takes minutes
        return METRIC_ROLES["run_time"]._replace(scale=timed.scale)
    measure = timed or measures.refine(measures.RATE, unit)
    if measures.is_share(unit):
        raise InputError(
            f"{place}: a share of the peak is not a rate. Multiply it by one device's peak, from "
            "`jaxscale hardware`, and write that as 400TFLOP/s/GPU; or give the step time."
        )
    if measure and measure.unit == measures.BYTES:
        raise InputError(
            f"{place}: {unit} is a bandwidth, not a rate of training. {_REMEDY} For an all-reduce, "
            "give its log, or a table of devices, size (MiB) and bus bandwidth (GB/s)."
        )
    is_unknown = measure and measure.unit != measures.FLOPS and not measures.measure_of(unit)
    if measure is None or measure.per == "node" or (is_unknown and measures.other_rate(unit)):
        raise InputError(f"{place}: unknown unit {unit!r}. {_REMEDY}")
    return measure


def _parse_run(text: str) -> tuple[dict[str, Any], measures.Measure]:
    """A row with its step time or the whole job's rate, and what the figure was."""
    place = f"--run {text}"
    count, _, figure = (part.strip() for part in text.partition("="))
    pair = cells.quantity(cells.respell([[figure]], ";")[0][0] if "," in figure else figure)
    if pair is None or pair[1].startswith((",", "or ")):
        remedy = (
            "Write the figure with a decimal point and no commas." if "," in figure else _REMEDY
        )
        raise InputError(f"{place}: cannot read {figure!r}. {remedy}")
    devices, (value, unit) = parse_whole(count, place, MAX_DEVICES), pair
    if value >= 60 and cells.clock_seconds(figure):
        value, unit = value / 60, "min"
    measure = _measure(unit, place)
    if measure.unit == measures.FLOPS and devices > 1 and not measures.says_whose(unit):
        raise InputError(
            f"{place}: {unit} may be one device's or the whole job's. Write {text}/GPU, as "
            f"frameworks log it, or {text}/job."
        )
    if not 1e-30 < value < 1e30:
        raise InputError(f"{place}: {figure} is not a finite number above zero. {_REMEDY}")
    value = measure.apply(value) * (devices if measure.per else 1)
    row = {"devices": devices, measure.column: value, "unit": measure.unit, "source": place}
    return row, measure


def parse_runs(texts: Sequence[str]) -> Measurements:
    """Runs typed as `DEVICES=FIGURE`. A bare figure is the whole job's rate.

    >>> parse_runs(["1=300ms", "4=2.5it/s"]).runs[["devices", "step_time"]]
       devices  step_time
    0        1        0.3
    1        4        0.4
    """
    if not texts:
        raise InputError(f"--run: no run was given. {_REMEDY}")
    parsed, kinds = zip(*map(_parse_run, texts), strict=True)
    rows = checks.RawRows.of(parsed)
    rows.refuse(
        [kind.column != kinds[0].column for kind in kinds],
        "of this and {first}, one is a rate and the other the pace of a step. "
        "Write every run in the same unit.",
        first=rows.place(0),
    )
    checks.check_units(rows)
    rows["unit"][:] = next(filter(None, rows["unit"]), None)
    doubts = checks.step_doubts(rows, "--run", mixed=len({kind.inverse for kind in kinds}) > 1)
    is_said = any(kind.per or kind.inverse or kind.unit == measures.FLOPS for kind in kinds)
    if checks.is_flat(rows) and not is_said:
        doubts += (Doubt("whole_job", "--run", "each rate", _PER_DEVICE),)
    return Measurements(rows.to_frame(), warnings=tuple(map(sentence, doubts)), doubts=doubts)
