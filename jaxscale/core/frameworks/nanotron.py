"""nanotron, which keeps 16-bit gradients beside the fp32 ones."""

from jaxscale.core.frameworks._framework import FP32_GRADIENTS, Framework

FRAMEWORK = Framework(("nanotron",), memory=FP32_GRADIENTS | {"gradient_bytes": 6})
