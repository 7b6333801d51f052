"""Composer and LLM Foundry."""

from jaxscale.core.frameworks._framework import PREFETCHED, PYTORCH, Framework

FRAMEWORK = Framework(
    ("composer", "llm-foundry", "mosaicml"),
    gradient_width=2,
    sharding="fsdp",
    time=PREFETCHED,
    memory=PYTORCH,
)
