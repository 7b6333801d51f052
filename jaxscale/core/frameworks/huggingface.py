"""Hugging Face's Trainer, and the libraries that train through it."""

from jaxscale.core.frameworks._framework import PYTORCH, Framework

FRAMEWORK = Framework(
    ("huggingface", "hf", "transformers", "llama-factory", "axolotl", "trl", "peft", "ms-swift"),
    mfu_counts="none",
    memory=PYTORCH,
)
