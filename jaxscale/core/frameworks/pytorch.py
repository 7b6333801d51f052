"""PyTorch with no library above it: DDP, and its own sharded optimiser and FSDP."""

from jaxscale.core.frameworks._framework import EAGER, PYTORCH, Framework

FRAMEWORK = Framework(
    ("pytorch", "torch", "ddp"),
    splits=(),
    weight_bytes=4,
    foreach=True,
    selective=False,
    habits=PYTORCH._replace(wraps_layers=1),
    time=EAGER,
)
