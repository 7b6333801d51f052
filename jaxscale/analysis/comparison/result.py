"""`compare` and its result."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxscale.analysis import FitResult, load
from jaxscale.analysis.comparison import allreduce, differences, matching, training
from jaxscale.analysis.comparison.differences import Difference
from jaxscale.core import storage, units
from jaxscale.core.errors import InputError, JaxscaleError, warn
from jaxscale.core.results import ShownResult
from jaxscale.core.storage import header
from jaxscale.fitting.posterior import Posterior

MAX_SIZES = 256


class Side(NamedTuple):
    """One of the two fits: its file, if it came from one, and its own verdict."""

    name: str | None
    verdict: str


@dataclass(frozen=True, repr=False)
class Comparison(ShownResult):
    """How B differs from A. `compare` returns one."""

    a: Side
    b: Side
    tolerance: float
    differences: tuple[Difference, ...]
    warnings: tuple[str, ...]

    def _guarding(self, *verdicts: str) -> list[Difference]:
        return [row for row in self.differences if row.guards and row.verdict in verdicts]

    @property
    def regressed(self) -> bool:
        """Whether B's throughput or all-reduce is worse, beyond uncertainty and tolerance."""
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
            raise JaxscaleError(f"regression: B is worse in {differences.largest_change(worse)}.")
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


def _opened(source: FitResult | storage.PathLike) -> tuple[FitResult, Side]:
    if isinstance(source, FitResult):
        return source, Side(None, source._verdict)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a {type(source).__name__} cannot be compared. Give what `fit` returns, or the path "
            "of a saved fit or benchmark."
        )
    result = load(source)
    return result, Side(os.fspath(source), result._verdict)


def _timed(result: FitResult) -> Posterior | None:
    """Its posterior, if any of its runs has a speed."""
    posterior = result.posterior
    return posterior if posterior and np.any(posterior.step_times > 0) else None


def _emulated(result: FitResult) -> bool:
    parts = result.collective, result.training.job if result.training else None
    return any(part.emulated for part in parts if part is not None)


def _cautions(a: FitResult, b: FitResult, found: Sequence[Difference]) -> Iterator[str]:
    if _emulated(a) != _emulated(b):
        yield f"Only {'A' if _emulated(a) else 'B'} ran on devices emulated on a CPU."
    if any(row.extrapolated for row in found):
        yield "Some figures are extrapolated: the two did not both run those devices and batches."
    for name, has in (
        ("training runs", [_timed(result) is not None for result in (a, b)]),
        ("all-reduce times", [result.collective is not None for result in (a, b)]),
    ):
        if has[0] != has[1]:
            yield f"Only {'A' if has[0] else 'B'} holds {name}, so they are not compared."


def compare(
    a: FitResult | storage.PathLike,
    b: FitResult | storage.PathLike,
    *,
    devices: Sequence[int] | int | str | None = None,
    tolerance: float | str = 0.02,
) -> Comparison:
    """Say how B differs from A, at the same device counts and batch.

    Args:
        a: the fit before a change: a FitResult, or the path of a saved fit or benchmark.
        b: the fit after it.
        devices: where to compare throughput. By default, the counts that both ran.
        tolerance: a change of up to this share does not count, however certain it is.

    Raises:
        InputError: the units differ, or the fits hold nothing in common.
    """
    slack = units.parse_share(tolerance, "--tolerance")
    asked = ",".join(map(str, np.ravel(np.asarray(devices, object))))
    sizes = None if devices is None else units.parse_wholes(asked, "--devices")
    if sizes and len(sizes) > MAX_SIZES:
        raise InputError(f"--devices: {len(sizes):,} values. Give 1 to {MAX_SIZES}.")
    (first, side_a), (second, side_b) = _opened(a), _opened(b)
    found: list[Difference] = []
    notes: list[str] = []
    if (before := _timed(first)) and (after := _timed(second)):
        fits = before, after
        training.check_units(fits)
        found += [training.throughput(fits, at, slack) for at in matching.choose(fits, sizes)]
        if first.training and second.training:
            found += training.derived((first.training, second.training), slack)
        notes += training.cautions(fits)
    elif sizes:
        raise InputError("--devices needs training runs in both fits. Leave it out.")
    if first.collective and second.collective:
        found += allreduce.differences(first.collective, second.collective, slack)
        notes += allreduce.cautions(first.collective, second.collective)
    if not found:
        raise InputError(
            f"{side_a.name or 'A'} and {side_b.name or 'B'} hold nothing in common. Give two fits "
            "of training runs, or of all-reduces on the same layout."
        )
    notes += _cautions(first, second, found)
    warn(notes)
    return Comparison(side_a, side_b, slack, tuple(found), tuple(notes))
