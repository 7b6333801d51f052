"""InternEvo."""

from jaxscale.core.frameworks._framework import HALF_GRADIENTS, Framework

FRAMEWORK = Framework(("internevo",), gradient_width=2, sharding="zero1", memory=HALF_GRADIENTS)
