"""`compare` and its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxscale.analysis import FitResult
from jaxscale.analysis.comparison import allreduce, differences, matching, runs, training
from jaxscale.analysis.comparison.differences import Difference
from jaxscale.analysis.comparison.sides import Side, opened
from jaxscale.analysis.entry import Source
from jaxscale.core import units
from jaxscale.core.errors import InputError, JaxscaleError, flag, warn
from jaxscale.core.results import ShownResult
from jaxscale.core.storage import header
from jaxscale.diagnosis.growth import Growth, Part
from jaxscale.fitting.allreduce.fit import CollectiveFit
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.scaling.completion import NO_BATCH_UNITS
from jaxscale.fitting.transformer.fit import timed
from jaxscale.readers.request import Texts, Wholes
from jaxscale.readers.traces.transfers import WITH_WAIT

MAX_SIZES = 256


@dataclass(frozen=True, repr=False)
class Comparison(ShownResult):
    """How B differs from A. `compare` returns one.

    Attributes:
        cause: why B is worse: `data_loading`, `communication`, `compute` or `straggler`. None if
            it is not worse, or if the files cannot tell.
        explanation: why the pace differs, in words, or what to measure to find out.
        parts: the seconds of a step that each timer took, where both sides have it.
    """

    a: Side
    b: Side
    tolerance: float
    differences: tuple[Difference, ...]
    warnings: tuple[str, ...]
    cause: str | None = None
    explanation: str = ""
    parts: tuple[Part, ...] = ()

    def _guarding(self, *verdicts: str) -> list[Difference]:
        return [row for row in self.differences if row.guards and row.verdict in verdicts]

    @property
    def regressed(self) -> bool:
        """Whether B's pace or all-reduce is worse, beyond uncertainty and tolerance."""
        return bool(self._guarding("worse"))

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return differences.verdict(
            self._guarding("better", "worse", "same", "unclear"), self.tolerance
        )

    def check_no_regression(self) -> None:
        """Raise JaxscaleError if B regressed, and InputError if the two fits could not show it."""
        if worse := self._guarding("worse"):
            why = f" The cause is {self.cause}." if self.cause else ""
            change = differences.largest_change(worse)
            raise JaxscaleError(f"regression: B is worse in {change}.{why}")
        if all(row.extrapolated for row in self._guarding("better", "same", "unclear")):
            raise InputError(
                "--fail-on-regression: the fits measured nothing in common, so a pass would mean "
                "nothing. Run both on the same devices, at the same batch."
            )

    def _document(self) -> dict[str, Any]:
        head = {**header("jaxscale.comparison"), "verdict": self.verdict}
        rows = [{"quantity": d.quantity, "name": d.name} | d._asdict() for d in self.differences]
        return head | {"regressed": self.regressed} | vars(self) | {"differences": rows}

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


def _timed(result: FitResult) -> Posterior | None:
    """Its posterior, if any of its runs has a speed."""
    posterior = result.posterior
    return posterior if posterior and np.any(posterior.step_times > 0) else None


def _emulated(result: FitResult) -> bool:
    tables = result.measurements.runs, result.measurements.collectives
    return any(table["emulated"].eq(True).any() for table in tables if "emulated" in table)


def _has_runs(result: FitResult) -> bool:
    return bool(timed(result.measurements.runs).any())


def _cautions(a: FitResult, b: FitResult, found: Sequence[Difference]) -> Iterator[str]:
    if _emulated(a) != _emulated(b):
        yield f"Only {'A' if _emulated(a) else 'B'} ran on devices emulated on a CPU."
    if any(row.extrapolated for row in found):
        yield "Some figures are extrapolated: the two did not both run those devices and batches."
    for name, has in (
        ("training runs", [_has_runs(result) for result in (a, b)]),
        ("all-reduce times", [result.collective is not None for result in (a, b)]),
    ):
        if has[0] != has[1]:
            yield f"Only {'A' if has[0] else 'B'} holds {name}, so they are not compared."


def _paces(
    a: FitResult, b: FitResult, pairs: dict[int, runs.Pair], sizes: list[int] | None, slack: float
) -> tuple[list[Difference], list[str]]:
    """The training runs' differences, and what to weigh beside them.

    Runs that timed their own steps are compared directly, and bare figures through their fits.
    """
    before, after = _timed(a), _timed(b)
    fits = (before, after) if before and after else None
    has_steps = any(pair.pace for pair in pairs.values())
    if fits and has_steps and len({fit.known.unit in NO_BATCH_UNITS.values() for fit in fits}) > 1:
        fits = None  # only one side counts its samples, but both time their steps
    direct = {
        size: pair
        for size, pair in pairs.items()
        if pair.pace and (not fits or pair.is_steady or pair.changed("sequence_length"))
    }
    if fits is None:
        if lacking := sorted(set(sizes or ()) - direct.keys()):
            raise InputError(
                f"--devices: A and B did not both train on {lacking[0]:,}, and one has too little "
                "to predict from. Leave it out."
            )
        chosen = [direct[size] for size in sorted(set(sizes or direct))]
        found, notes = [runs.difference(pair, slack) for pair in chosen], []
    else:
        found, chosen, notes = [], [], list(training.cautions(fits))
        for match in matching.choose(fits, sizes):
            if pair := direct.get(int(match.a[0])):
                chosen.append(pair)
                found.append(runs.difference(pair, slack))
            else:
                training.check_units(fits)
                found.append(training.throughput(fits, match, slack))
        if a.training and b.training and len(pairs) != 1:
            found += training.derived((a.training, b.training), slack)
    return found, notes + [note for pair in chosen for note in runs.cautions(pair)]


def _links(
    a: CollectiveFit, b: CollectiveFit, paces: list[Difference], slack: float
) -> list[Difference]:
    """The all-reduces' differences. A trace's bandwidth only serves to explain a change of pace.

    It varies much from run to run, and also falls when more of a collective is hidden.
    """
    rows = list(allreduce.differences(a, b, slack))
    if not (a.traced or b.traced):
        return rows
    if not any(row.verdict in ("better", "worse") for row in paces):
        return []
    return [row._replace(guards=False) for row in rows if row.quantity != "latency"]


def _why(
    found: list[Difference], pairs: dict[int, runs.Pair], a: FitResult, b: FitResult
) -> Growth:
    """The cause of the largest loss of pace, or else of the largest gain."""
    paces = [row for row in found if row.quantity in ("throughput", "step_time")]
    worse = [row for row in paces if row.verdict == "worse"]
    if not (changed := worse or [row for row in paces if row.verdict == "better"]):
        if any(row.guards and row.verdict == "worse" for row in found):
            return Growth("communication", "")
        alike = [pairs[row.devices] for row in paces if row.devices in pairs]
        parts = runs.explain(alike[-1], a.measurements, b.measurements).parts if alike else ()
        return Growth(None, "", parts)
    top = max(changed, key=lambda row: abs(np.log1p(row.change.value or 0)))
    if not pairs:
        return Growth(None, "The files cannot tell why: run both on the same devices.")
    nearest = min(pairs, key=lambda size: abs(np.log(size / (top.devices or 1))))
    why = runs.explain(pairs[nearest], a.measurements, b.measurements)
    return why if worse else why._replace(cause=None)


def compare(
    a: FitResult | Source,
    b: FitResult | Source,
    *,
    devices: Sequence[int] | int | str | None = None,
    tolerance: float | str = 0.02,
    pattern: str | None = None,
    column: Texts = None,
    where: Texts = None,
    table: Wholes = None,
) -> Comparison:
    """Say how B differs from A at the same device counts and batch, and why.

    Args:
        a: what was measured before a change: a fit, its file, or anything that `fit` takes.
        b: the same, after it.
        devices: where to compare the pace. By default, the counts that both ran. A single count
            is also that of any log that does not give its own.
        tolerance: a change of up to this share does not count, however certain it is.
        pattern, column, where, table: as in `read`, for both sides.

    Raises:
        InputError: the units differ, or the two hold nothing in common.
    """
    slack = units.parse_share(tolerance, "--tolerance")
    if slack >= 1:
        raise InputError(f"--tolerance: {tolerance} would let any loss pass. Write, say, 1%.")
    asked = ",".join(map(str, np.ravel(np.asarray(devices, object))))
    sizes = None if devices is None else units.parse_wholes(asked, "--devices")
    if sizes and len(sizes) > MAX_SIZES:
        raise InputError(f"--devices: {len(sizes):,} values. Give 1 to {MAX_SIZES}.")
    given = {"pattern": pattern, "column": column, "where": where, "table": table}
    reading = {name: value for name, value in given.items() if value}
    count = sizes[0] if sizes and len(sizes) == 1 else None
    (first, side_a, read_a), (second, side_b, read_b) = (opened(x, count, reading) for x in (a, b))
    if reading and not (read_a or read_b):
        raise InputError(
            f"{flag(min(reading))} is for logs and tables, not for fits. Leave it out."
        )
    if sizes and not (_has_runs(first) and _has_runs(second)):
        raise InputError("--devices needs training runs in both fits. Leave it out.")
    pairs = runs.pairs(first.measurements, second.measurements)
    found, notes = _paces(first, second, pairs, sizes, slack)
    links = first.collective, second.collective
    if links[0] and links[1] and WITH_WAIT not in (links[0].traced, links[1].traced):
        found += _links(links[0], links[1], found, slack)
        notes += allreduce.cautions(links[0], links[1])
    if not found:
        raise InputError(
            f"{side_a.name or 'A'} and {side_b.name or 'B'} hold nothing in common. Give training "
            "runs on as many devices, or all-reduces on the same layout."
        )
    for result, is_read in ((first, read_a), (second, read_b)):
        notes += result.measurements.warnings if is_read else ()
    notes = list(dict.fromkeys([*notes, *_cautions(first, second, found)]))
    warn(notes)
    why = _why(found, pairs, first, second)
    return Comparison(side_a, side_b, slack, tuple(found), tuple(notes), *why)
