"""Fit a scaling law that the user wrote."""

from jaxscale.fitting.custom.fit import fit_law
from jaxscale.fitting.custom.result import LawFitResult

__all__ = ["LawFitResult", "fit_law"]
