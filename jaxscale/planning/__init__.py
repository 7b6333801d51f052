"""From a fit to a decision: time to train, what-ifs, and the hardware to rent or buy."""

from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.scale import Scale
from jaxscale.planning.estimation import estimate
from jaxscale.planning.forecasting import forecast
from jaxscale.planning.objective import Configuration, training_cost, training_time
from jaxscale.planning.planner import plan
from jaxscale.planning.what_ifs import what_if

__all__ = [
    "Configuration",
    "Scale",
    "catalogue",
    "estimate",
    "forecast",
    "plan",
    "training_cost",
    "training_time",
    "what_if",
]
