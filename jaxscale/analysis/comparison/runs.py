"""The runs that both sides made on as many devices: their paces, and why they differ."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.analysis.comparison.differences import (
    LEAST_NOISE,
    PRIOR_FREEDOM,
    Difference,
    judge,
    of_draws,
)
from jaxscale.core.columns import about
from jaxscale.core.tables import Measurements
from jaxscale.core.units import format_duration, listing
from jaxscale.diagnosis.growth import Growth, growth
from jaxscale.diagnosis.paces import layouts, standard_errors
from jaxscale.diagnosis.ranks import gaps_of
from jaxscale.fitting.scaling.inference import run_noise
from jaxscale.fitting.transformer.fit import timed
from jaxscale.readers.tabular.sheet import as_text

_WORK = ("global_batch", "sequence_length", "params", "layers", "hidden", "ffn", "experts")
_SETTINGS = ("nodes", "batch_per_device", *about("layout", "model"), "accelerator", "transport")
_MOST_LAYOUTS, _MOST_REPEATS = 32, 16
_SAME_WORK = 0.05
_MORE_STALLS = 0.05


def _first(runs: pd.DataFrame, name: str) -> Any:
    """A column's value in the first run, or None if it is blank."""
    return runs[name].iloc[0] if name in runs and pd.notna(runs[name].iloc[0]) else None


class Pair(NamedTuple):
    """Each side's runs of one layout, on as many devices."""

    a: pd.DataFrame
    b: pd.DataFrame

    def changed(self, *names: str) -> dict[str, list[Any]]:
        """Those of the columns that both state, and state differently."""
        values = {name: [_first(runs, name) for runs in self] for name in names}
        return {name: two for name, two in values.items() if None not in two and two[0] != two[1]}

    def has(self, name: str) -> bool:
        """Whether every run states a column."""
        return all(name in runs and runs[name].notna().all() for runs in self)

    @property
    def batch(self) -> float:
        """The global batch, or NaN unless both state it."""
        return float(self.a["global_batch"].iloc[0]) if self.has("global_batch") else np.nan

    @property
    def is_same_step(self) -> bool:
        """Whether a step is the same work on both sides, as far as they say."""
        sizes = [*self.changed(*_WORK).values()]
        if self.has("throughput") and self.has("step_time") and not self.changed("unit"):
            sizes.append([_first(runs, "throughput") * _first(runs, "step_time") for runs in self])
        return all(math.isclose(a, b, rel_tol=_SAME_WORK) for a, b in sizes)

    @property
    def is_steady(self) -> bool:
        """Whether every run says how steady its own steps were."""
        return all(standard_errors(runs).notna().all() for runs in self)

    @property
    def pace(self) -> str | None:
        """The column in which the two can be compared."""
        if self.has("throughput") and not self.changed("unit"):
            return "throughput"
        return "step_time" if self.has("step_time") and self.is_same_step else None


def _runs(read: Measurements) -> pd.DataFrame:
    """The timed runs, with `is_odd` for those set aside, and `ending` for a late slowdown.

    An attempt that the others in its own file contradict is left out: it is no repeat.
    """
    runs = read.all_runs.assign(is_odd=lambda table: np.arange(len(table)) >= len(read.runs))
    sources = runs.reindex(columns=["source"])["source"].astype(str)
    lasting = (change for change in read.changes if change.kind in ("sudden", "gradual"))
    endings = {change.source: change._replace(before=change.taken).ratio for change in lasting}
    runs["ending"] = sources.map(endings).astype(float).fillna(1)
    return runs[timed(runs) & ~(runs["is_odd"] & sources.str.contains(r", run \d+$"))]


def _in_tokens(pair: Pair) -> Pair:
    """Samples of two lengths, or samples and tokens, as tokens."""
    if not pair.changed("sequence_length", "unit"):
        return pair
    sides = []
    for runs in pair:
        if _first(runs, "unit") == "samples/s" and (length := _first(runs, "sequence_length")):
            runs = runs.assign(throughput=runs["throughput"] * length, unit="tokens/s")
        sides.append(runs)
    return Pair(*sides)


def pairs(a: Measurements, b: Measurements) -> dict[int, Pair]:
    """For each device count that both ran, the most alike layouts, at the largest batch."""
    sides: list[dict[Any, pd.DataFrame]] = []
    for runs in map(_runs, (a, b)):
        sides.append(dict(iter(runs.groupby("devices"))) if len(runs) else {})
    found = {}
    for devices in sorted(sides[0].keys() & sides[1].keys()):
        groups = (side[devices].groupby(layouts(side[devices])) for side in sides)
        some = ([runs for _, runs in group][-_MOST_LAYOUTS:] for group in groups)
        pair = max(
            (Pair(*two) for two in product(*some)),
            key=lambda p: (p.is_same_step, -len(p.changed(*_SETTINGS)), np.nan_to_num(p.batch)),
        )
        found[int(devices)] = _in_tokens(pair)
    return found


def _left_out(runs: pd.DataFrame) -> float:
    """How many times longer steps are with their stalls, at the pace that the runs end with."""
    stalls = runs.reindex(columns=["stall_share"])["stall_share"].astype(float).fillna(0)
    return float((runs["ending"] / (1 - stalls.clip(upper=0.99))).median())


def difference(pair: Pair, tolerance: float) -> Difference:
    """The change in pace, against the scatter of repeats and of each run's own steps.

    Time that B loses outside its steady pace may be chance, so it only widens the interval.
    """
    quantity = pair.pace or ""
    logs = [np.log(runs[quantity].to_numpy(float)) for runs in pair]
    squares = PRIOR_FREEDOM * LEAST_NOISE**2 + sum(len(side) * side.var() for side in logs)
    repeats = squares / (PRIOR_FREEDOM + sum(map(len, logs)) - 2)
    own = [np.nan_to_num(standard_errors(runs) ** 2).mean() for runs in pair]
    a, b = (
        np.median(side[~runs["is_odd"]]) + np.sqrt((repeats + error) / len(side)) * run_noise()
        for runs, side, error in zip(pair, logs, own, strict=True)
    )
    unit = "s" if quantity == "step_time" else str(_first(pair.a, "unit") or "samples/s")
    batch = pair.batch if pair.is_same_step and pair.batch > 0 else None
    devices = int(pair.a["devices"].iloc[0])
    row = of_draws(quantity, unit, a, b, tolerance, devices=devices, global_batch=batch)
    if (hidden := _left_out(pair.b) / _left_out(pair.a)) < 1 + _MORE_STALLS:
        return row
    low, high = (1 + (end or 0) for end in row.change[1:3])
    if quantity == "step_time":
        change = row.change._replace(high=high * hidden - 1)
    else:
        change = row.change._replace(low=low / hidden - 1)
    return row._replace(change=change, verdict=judge(change, tolerance, quantity == "throughput"))


def explain(pair: Pair, a: Measurements, b: Measurements) -> Growth:
    """How the step changed, which part of it did, and which settings differ."""
    pair = Pair(*(runs[~runs["is_odd"]] for runs in pair))
    changed = pair.changed("global_batch", *_SETTINGS).items()
    settings = listing((f"{k} from {as_text(x)} to {as_text(y)}" for k, (x, y) in changed), 4)
    said = f" B changes {settings}." if settings else ""
    if not pair.is_same_step:
        return Growth(
            None, f"A step is not the same work in both, so timers cannot tell why.{said}"
        )
    sides = zip(pair, (a, b), strict=True)
    found = growth(*(gaps_of(runs.head(_MOST_REPEATS), read.ranks) for runs, read in sides))
    step = ""
    if pair.has("step_time"):
        before, after = (runs["step_time"].median() for runs in pair)
        change = f"{abs(after / before - 1):.0%} {'longer' if after > before else 'shorter'}"
        step = f"Steps are {change}: {format_duration(after)} against {format_duration(before)}. "
    return found._replace(explanation=step + found.explanation + said)


def cautions(pair: Pair) -> Iterator[str]:
    """What the steady paces leave out."""
    if not pair.is_same_step:
        yield "The batches or the models differ, so each side is taken at its own."
    if pair.has("stall_share"):
        a, b = (runs["stall_share"].median() for runs in pair)
        if abs(b - a) > _MORE_STALLS:
            yield (
                f"Stalls, and time that a log does not count, take {a:.0%} of A's time and {b:.0%} "
                "of B's. The paces leave them out."
            )
