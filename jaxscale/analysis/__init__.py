"""The main job: from measurements to a result that predicts, explains and can be stored."""

from jaxscale.analysis.entry import fit, fit_many
from jaxscale.analysis.result import FitResult
from jaxscale.analysis.stored import load

__all__ = ["FitResult", "fit", "fit_many", "load"]
