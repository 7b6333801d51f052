"""What is said of a plan and its choices, in words. A choice is as it stands in the document."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from jaxscale.core.columns import BOOLEAN_COLUMNS
from jaxscale.core.errors import flag
from jaxscale.core.units import (
    format_bytes,
    format_count,
    format_duration,
    format_number,
    significant,
)

Document = Mapping[str, Any]
_DEGREES = (
    "tensor_parallel", "pipeline_parallel", "virtual_stages", "context_parallel", "expert_parallel"
)  # fmt: skip
_OWN_FLAGS = (
    "devices", *_DEGREES, "sharding", "shard_size", "recompute", "precision", "framework",
    "sequence_length", "global_batch", "batch_per_device", "pipeline_schedule",
    "expert_tensor_parallel", "expert_overlap", "expert_dispatcher",
)  # fmt: skip
_OF_A_TRACE = ["devices", "sharding", "shard_size", "precision", "global_batch", "batch_per_device"]
_STATE = ("adapter", "lora_rank", "lora_targets", "optimizer", "offload", "fused_loss")
_OFFLOADED = {"optimizer": "optimiser offloaded", "all": "weights and optimiser offloaded"}
_SHARDINGS = {"zero1": "ZeRO-1", "zero2": "ZeRO-2", "fsdp": "FSDP"}
_PROVIDERS = {
    "aws": "AWS", "gcp": "Google Cloud", "oci": "Oracle", "ibm": "IBM Cloud",
    "coreweave": "CoreWeave",
}  # fmt: skip
_REMEDIES = {
    "shard_group": "Hybrid sharding: shard within smaller groups, and all-reduce between them",
    "zero1": "ZeRO-1: keep the weights whole, and exchange once a step",
    "micro_batch": "Twice the micro-batch, if its activations fit",
}


def offer_in_words(name: str) -> str:
    """An offer's name as it reads in a sentence."""
    return "the measured cluster" if name == "measured" else name


def money(amount: float, currency: str | None) -> str:
    """An amount to three figures, which is more than any plan knows.

    >>> money(4_816_203, "USD"), money(37.25, "$"), money(1200, None)
    ('4.82M USD', '$37.2', '1,200')
    """
    rounded = significant(amount, 3)
    number = format_count(rounded) if rounded >= 1e6 else format_number(rounded)
    if currency in ("$", "€", "£", "¥"):
        return f"{currency}{number}"
    return f"{number} {currency}" if currency else number


def seller(choice: Document) -> str | None:
    """The cloud of a catalogue's node."""
    provider = choice.get("provider")
    return _PROVIDERS.get(provider, provider.capitalize()) if provider else None


def layout_in_words(choice: Document) -> str:
    """What is not plain: the degrees, the schedule, the sharding, the recompute and the batch."""
    parts = [f"{key.replace('_', ' ')} {choice[key]}" for key in _DEGREES if (choice[key] or 1) > 1]
    if split := expert_split(choice):
        parts.append(f"expert tensor parallel {split}")
    parts += traffic_in_words(choice)
    if sharding := _SHARDINGS.get(choice["sharding"]):
        hybrid = choice["shard_size"] < choice["devices"]
        parts.append(f"{sharding} in groups of {choice['shard_size']:,}" if hybrid else sharding)
    if choice["recompute"] not in (None, "none"):
        parts.append(f"{choice['recompute']} recompute")
    if offloaded := _OFFLOADED.get(choice.get("offload", "")):
        parts.append(offloaded)
    if choice["batch_per_device"] is not None:
        parts.append(
            f"micro-batch {choice['batch_per_device']:g}, accumulation {choice['accumulation']:g}"
        )
    return ", ".join(parts) or "as measured"


def expert_split(choice: Document) -> int | None:
    """The experts' tensor degree, where there are experts and any tensor degree is above 1."""
    split = choice.get("expert_tensor_parallel")
    return split if split and max(split, choice["tensor_parallel"]) > 1 else None


def traffic_in_words(choice: Document) -> list[str]:
    """The pipeline's schedule and how the experts' traffic is sent, where they are not plain."""
    schedule = choice.get("pipeline_schedule")
    said = {
        f"{schedule} schedule": schedule not in (None, "1f1b"),
        "DeepEP": choice.get("expert_dispatcher") == "deepep",
        "expert overlap": choice.get("expert_overlap"),
    }
    return [text for text, applies in said.items() if applies]


def as_flags(columns: Document) -> list[str]:
    """The arguments that give these columns. One that is None is left out."""
    found = []
    for name, value in columns.items():
        if value is not None:
            switch = [flag(name if value else f"no_{name}")]
            found += switch if name in BOOLEAN_COLUMNS else [flag(name), str(value)]
    return found


def state_flags(choice: Document) -> list[str]:
    """The flags for a choice's adapter, optimiser, offload and loss, where they are not plain."""
    plain = (None, "none", "adamw", "adam", False)
    return as_flags({name: choice[name] for name in _STATE if choice[name] not in plain})


def layout_as_flags(choice: Document) -> str:
    """A transformer's layout, as `estimate` and `predict` take it."""
    names = [*_OWN_FLAGS, "flash_attention"]
    names += ["sequence_parallel"] * (choice["tensor_parallel"] > 1)
    names = names if choice["sequence_length"] else _OF_A_TRACE
    return shlex.join(as_flags({name: choice.get(name) for name in names}) + state_flags(choice))


def failures(cost: Document, seconds: float, goodput: float) -> str:
    """What failures take from a run of `seconds` at `goodput`, or would take."""
    kept = cost["goodput"]
    facts = (
        f"a stop about every {format_duration(cost['job_mtbf'])}, and a checkpoint every "
        f"{format_duration(cost['checkpoint_interval'])}"
    )
    share = f"{kept['value']:.1%}"
    if kept["high"] - kept["low"] > 5e-4:
        share += f" ({kept['low']:.1%} to {kept['high']:.1%})"
    if cost["counted"]:
        return f"Counted: {facts}. That leaves {share} of the time for training."
    if goodput < 1:
        return f"--goodput stands in for them. With {facts}, they alone would leave {share}."
    added = 1 / kept["value"] - 1
    return (
        f"Not counted. With {facts}, they would add {added:.1%}, or "
        f"{format_duration(added * seconds)}. --mtbf 35000h counts them."
    )


def remedy(found: Document) -> str:
    """One remedy, with what it asks of memory."""
    state = f"; {format_bytes(found['state'])} of state a device" if found["state"] else ""
    return f"{_REMEDIES[found['change']]} ({found['flags']}{state})."


def left_out(excluded: Sequence[Document]) -> list[str]:
    """The offers that were left out, with those of one reason together."""
    offers: dict[str, list[str]] = {}
    for one in excluded:
        offers.setdefault(one["reason"], []).append(one["offer"])
    notes = []
    for reason, names in offers.items():
        more = f" and {len(names) - 2} more" if len(names) > 3 else ""
        notes.append(f"{', '.join(names[:2] if more else names)}{more}: {reason}.")
    return notes
