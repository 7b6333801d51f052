"""Megatron's layers under DeepSpeed's optimiser."""

from jaxscale.core.frameworks._framework import HALF_GRADIENTS, MEGATRON_LAYERS, Framework

FRAMEWORK = Framework(
    ("megatron-deepspeed", "gpt-neox", "neox"),
    gradient_width=2,
    memory=HALF_GRADIENTS | MEGATRON_LAYERS,
)
