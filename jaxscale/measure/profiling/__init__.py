"""Measure how real data-parallel training scales on the devices at hand."""

from jaxscale.measure.profiling.api import profile
from jaxscale.measure.profiling.result import Profile

__all__ = ["Profile", "profile"]
