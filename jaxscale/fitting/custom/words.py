"""Sentences about the fit of a user's own law."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jaxscale.core.units import plural

if TYPE_CHECKING:
    import numpy as np

    from jaxscale.fitting.custom import LawFitResult


def _listed(names: Sequence[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last


def fit_warnings(fit: "LawFitResult") -> Iterator[str]:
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


def cannot_predict(fit: "LawFitResult", known: "np.ndarray") -> str:
    """Why the predictions that are not `known` are NaN."""
    names = _listed([name for group in fit.unidentified for name in group])
    return (
        f"The runs do not tell {names}, which leaves {plural((~known).sum(), 'prediction')} "
        "unknown. Add a run like those that you want to predict."
    )
