"""Sentences about a scaled learning rate, and about the critical batch."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxscale.core.evidence import Estimate, describe
from jaxscale.core.units import format_number

# The largest batch at which Goyal et al. 2017 kept ResNet-50's accuracy, and Llama 3 405B's last.
_RULE_OF_THUMB = {"samples": 8192, "tokens": 2**24}
_FURTHEST_SCALED = 32  # Goyal et al. went from 256 to 8,192
_MUON = (
    "No rule is established for Muon. For Scion, which updates hidden layers as Muon does, the "
    "best rate grew as the batch to the power 0.62 in small models (Filatov et al. 2025), which is "
    "close to the square root. Check with a short sweep. --base-lr must have been tuned with the "
    "same Muon: implementations scale its update differently, and an AdamW rate carries over only "
    "to those that match AdamW's update size (Liu et al. 2025)."
)

# What a forecast assumes of a critical batch, by the status of its Estimate.
CRITICAL_BATCH_ASSUMPTIONS = {
    "assumed": "the critical batch was typed, so it is taken as exact",
    "measured": "the critical batch was fitted, and its uncertainty is included",
    "lower_bound": "only a lower bound on the critical batch is known. Past the largest batch "
    "measured, steps rest on a prior that spreads far above that bound",
    "upper_bound": "only an upper bound on the critical batch is known. Under the smallest batch "
    "measured, steps rest on a prior that spreads far below that bound",
}


def batch_warnings(batch: int, scale: float, critical: Estimate | None, unit: str) -> Iterator[str]:
    """Where the batch is past the critical batch, or may be."""
    subject = f"A global batch of {batch:,} {unit}"
    if critical is None or critical.value is None:
        if batch > _RULE_OF_THUMB[unit]:
            yield (
                f"{subject} is past {_RULE_OF_THUMB[unit]:,}, where scaling the rate may "
                "stop working. That is a rule of thumb, and your critical batch may be far from "
                "it: measure it with `jaxscale critical-batch`, and give --critical-batch."
            )
        elif scale > _FURTHEST_SCALED:
            yield (
                f"{subject} is {format_number(scale)} times the base batch. Neither the linear nor "
                f"the square-root rule is known to hold past about {_FURTHEST_SCALED} times, so "
                "tune the rate again, or measure the limit with `jaxscale critical-batch`."
            )
    elif batch > critical.value and critical.status != "lower_bound":
        limit, about = ("at most ", "at least") if critical.low is None else ("", "about")
        yield (
            f"{subject} is past the critical batch of {limit}{format_number(critical.value)}. It "
            f"needs {about} {format_number(1 + batch / critical.value)} times the samples of a "
            "small batch, and a larger one saves few steps."
        )
    elif batch > (critical.low or 0):
        yield (
            f"{subject} may be past the critical batch, which is only known to be "
            f"{describe(critical._asdict())}. Try a short run at this batch first."
        )


def rule_warnings(
    optimizer: str, rule: str, default_rule: str, rates: Mapping[str, Any]
) -> Iterator[str]:
    """Where the rule is in doubt, or one with a better claim to apply gives a much lower rate."""
    if optimizer == "muon":
        yield _MUON
    rate, square_root, noise = rates[rule], rates["sqrt"], rates["noise"]
    if noise is not None and rate > 2 * noise:
        yield (
            f"The {rule} rule gives {format_number(rate / noise)} times the noise-aware rate, and "
            f"may diverge. --rule noise gives {format_number(noise)}."
        )
    elif rule == "noise" and default_rule == "sqrt" and rate > square_root:
        yield (
            "The noise-aware rule is derived for SGD. With this optimiser it may overshoot: the "
            f"square root gives {format_number(square_root)}."
        )
