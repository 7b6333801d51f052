"""What `fit_law` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError, warn
from jaxscale.core.evidence import Estimate
from jaxscale.core.results import Result
from jaxscale.core.storage import header
from jaxscale.core.units import parse_share, plural
from jaxscale.fitting.custom.identifiability import Identifiability
from jaxscale.fitting.custom.law import Law, check_finite, trace_law

MAX_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class LawFitResult(Result):
    """A law of the user's, fitted by least squares in log throughput.

    Attributes:
        parameters: each with its 90% interval. Unknown where the runs cannot tell it.
        optimum: the best fit's values, to call the law with. An unknown one's is arbitrary.
        unidentified: each set of parameters that the runs cannot tell apart, or cannot feel.
        correlated: each set of parameters that trade off, so that their intervals are wide.
        at_bounds: the parameters whose bounds keep the law from a clearly better fit.
        noise: the runs' scatter about the law, as a share. None with no run to spare for it.
        converged: whether the optimiser came to rest.
        runs: the rows that were fitted, with the law's throughput as `fitted`.
        draws: joint draws of the parameters, a column each.
    """

    parameters: dict[str, Estimate]
    optimum: dict[str, float]
    unidentified: tuple[tuple[str, ...], ...]
    correlated: tuple[tuple[str, ...], ...]
    at_bounds: tuple[str, ...]
    noise: float | None
    converged: bool
    runs: pd.DataFrame = field(repr=False)
    draws: pd.DataFrame = field(repr=False)
    _law: Law = field(repr=False)
    _identifiability: Identifiability = field(repr=False)
    _run_noise: np.ndarray = field(repr=False)  # for each draw, one new run's error in the log
    _reading_warnings: tuple[str, ...] = field(repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, in words."""
        return (*self._reading_warnings, *_fit_warnings(self))

    def predict(self, devices: Any = None, *, level: float = 0.9, **columns: Any) -> pd.DataFrame:
        """The law's `throughput` for new runs, and the interval `low` to `high` for one such run.

        Each keyword is a column: a number, or a list of them. One that is left out keeps the value
        that all fitted runs share, and `nodes` follows `devices`. A prediction that rests on an
        unidentified parameter is NaN.
        """
        tail = (1 - parse_share(level, "level")) / 2
        table = self._new_runs(columns if devices is None else {"devices": devices, **columns})
        # The fitted runs come along, for a law that measures from the first or the smallest.
        old = len(self.runs)
        runs = {
            name: np.append(self.runs[name], table[name]).astype(float)
            for name in self._law.columns
        }
        optimum = np.array(list(self.optimum.values()))
        trace_law(self._law.function, self.optimum, runs, old + len(table))
        check_finite(self._law, optimum, runs, "fitted")
        fitted, best = np.split(self._law.evaluate(optimum[None], runs)[0], [old])
        if not np.allclose(fitted, np.log(self.runs["fitted"])):
            raise InputError(
                "law: its value for a fitted run changes when these runs are added. Compute each "
                "run's throughput from that run's row alone."
            )
        draws = self._law.evaluate(self.draws.to_numpy(), runs)[:, old:] + self._run_noise[:, None]
        # A draw at which the law breaks down counts against both ends of the interval.
        low = np.quantile(np.where(np.isnan(draws), -np.inf, draws), tail, axis=0, method="lower")
        high = np.quantile(
            np.where(np.isnan(draws), np.inf, draws), 1 - tail, axis=0, method="higher"
        )
        known = self._identifiability.can_predict(self._law.jacobian(optimum, runs)[old:])
        if not known.all():
            names = _listed([name for group in self.unidentified for name in group])
            message = (
                f"The runs do not tell {names}, which leaves {plural((~known).sum(), 'prediction')}"
                " unknown. Add a run like those that you want to predict."
            )
            warn([message])
        logs = {"throughput": best, "low": np.minimum(low, best), "high": np.maximum(high, best)}
        return table.assign(
            **{name: np.where(known, np.exp(x), np.nan) for name, x in logs.items()}
        )

    def _new_runs(self, given: dict[str, Any]) -> pd.DataFrame:
        """The columns that were given, and the others that the law reads."""
        for name in given.keys() - {"devices", *self.runs}:
            raise InputError(
                f"{name}: is no column of the runs. Give {', '.join(self._law.columns)}."
            )
        try:
            arrays = np.broadcast_arrays(*(np.ravel(values) for values in given.values()))
            table = pd.DataFrame(dict(zip(given, arrays, strict=True))).apply(pd.to_numeric)
        except (TypeError, ValueError):
            raise InputError(
                "predict: give each column one number, or a list of one length."
            ) from None
        if not 0 < len(table) <= MAX_ROWS:
            raise InputError(
                f"predict: {len(table):,} runs. Give 1 to {MAX_ROWS:,}, as in devices=[64, 256]."
            )
        for name in self._law.columns:
            if name in table:
                continue
            if name == "nodes" and "devices" in table and self.runs["nodes"].max() > 1:
                per_node = (self.runs["devices"] / self.runs["nodes"]).max()
                table[name] = np.ceil(table["devices"] / per_node).astype(int)
            elif name != "nodes" and self.runs[name].nunique() == 1:
                table[name] = self.runs[name].iloc[0]
            else:
                raise InputError(
                    f"predict: the law reads {name!r}, which the runs do not fix. Give {name}=."
                )
        return table

    def _document(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        del facts["draws"]
        return {**header("jaxscale.law_fit"), **facts, "warnings": self.warnings}


def _fit_warnings(fit: LawFitResult) -> Iterator[str]:
    """What the runs could not tell."""
    for group in fit.unidentified:
        if len(group) == 1:
            yield (
                f"No run's throughput depends on {group[0]!r} near the best fit, so it is unknown. "
                "Add a run in which it matters, or take it out of the law."
            )
        else:
            yield (
                f"The runs cannot tell {_listed(group)} apart: other values of them fit as well. "
                "Fix one in the law, or add runs in which they act differently."
            )
    for group in fit.correlated:
        yield (
            f"The runs can hardly tell {_listed(group)} apart: a change in one makes up for a "
            "change in another, so their intervals are wide. Add runs over a wider range."
        )
    if fit.at_bounds:
        yield (
            f"The runs would be fitted clearly better past the bounds of {_listed(fit.at_bounds)}. "
            "The law may not suit them: compare `fitted` with `throughput` in the result's runs."
        )
    if fit.noise is None:
        yield (
            "The law has a parameter for each run, so the runs cannot check it, and the intervals "
            "assume a noise of about 3%. Add a run."
        )
    if not fit.converged:
        yield "The fit had not come to rest when it stopped. Start nearer, or give bounds."


def _listed(names: Sequence[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last
