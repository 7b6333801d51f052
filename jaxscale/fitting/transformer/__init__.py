"""Step time and memory of transformer layouts: from the priors alone, or sharpened by runs.

`describe` turns a table into `Rows`. `prior` and `calibrate` give a `Calibration`, which answers
for any rows, and a `TransformerFit` is that as a posterior.
"""

from jaxscale.fitting.transformer.calibration import Calibration, calibrate, prior
from jaxscale.fitting.transformer.description import describe
from jaxscale.fitting.transformer.fit import TransformerFit, without_runs

__all__ = ["Calibration", "TransformerFit", "calibrate", "describe", "prior", "without_runs"]
