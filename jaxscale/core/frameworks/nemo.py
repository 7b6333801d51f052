"""NeMo and Megatron-Bridge, whose recipes overlap each kind of traffic with compute."""

from jaxscale.core.frameworks._framework import ENGINE, FP32_GRADIENTS, MEGATRON_LAYERS, Framework

FRAMEWORK = Framework(
    ("nemo", "nemo1", "nemo2", "megatron-bridge"),
    gradient_width=2,
    sharding="zero1",
    mfu_counts="causal",
    time=ENGINE | {"tensor_exposed": 0.4, "expert_exposed": 0.5, "pipeline_exposed": 0.3},
    memory=FP32_GRADIENTS | MEGATRON_LAYERS | {"gradient_bytes": 2},
)
