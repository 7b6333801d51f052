"""DeepSpeed."""

from jaxscale.core.frameworks._framework import HALF_GRADIENTS, PLAIN_LOSS, Framework

FRAMEWORK = Framework(("deepspeed",), gradient_width=2, memory=HALF_GRADIENTS | PLAIN_LOSS)
