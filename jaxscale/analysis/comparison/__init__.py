"""Two fits side by side, and which of their differences exceed the uncertainty."""

from jaxscale.analysis.comparison.differences import Difference
from jaxscale.analysis.comparison.result import Comparison, compare

__all__ = ["Comparison", "Difference", "compare"]
