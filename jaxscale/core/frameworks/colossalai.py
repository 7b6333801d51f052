"""Colossal-AI."""

from jaxscale.core.frameworks._framework import HALF_GRADIENTS, Framework

FRAMEWORK = Framework(("colossalai",), gradient_width=2, memory=HALF_GRADIENTS)
