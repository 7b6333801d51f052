"""What a transformer's predictions assume, and the cautions that go with them, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import flag
from jaxscale.core.units import format_bandwidth, format_gib
from jaxscale.fitting.rows import Rows

_SHAPE = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated", "vocab", "tied")


def _noun(name: str) -> str:
    return name.replace("_", " ").replace("lora", "LoRA")


def _guess(name: str, value: Any) -> str:
    if name in ("sequence_parallel", "flash_attention", "fused_loss", "expert_overlap"):
        return {0: "off", 1: "on"}.get(value, "on or off")
    if name in ("link", "device_memory"):
        return format_bandwidth(value) if name == "link" else format_gib(value)
    return value if isinstance(value, str) else f"{value:,.0f}"


def assumptions(assumed: Mapping[str, np.ndarray]) -> list[str]:
    """What was put in the blanks, each with the flag that would say otherwise."""
    distinct = {name: pd.unique(put[pd.notna(put)]).tolist() for name, put in assumed.items()}
    guesses = {name: values for name, values in distinct.items() if values}
    notes = [
        f"{_noun(name)} {' or '.join(_guess(name, value) for value in values[:3])} ({flag(name)})"
        for name, values in guesses.items()
        if name not in (*_SHAPE, "accelerator")
    ]
    if "accelerator" in guesses:
        notes.insert(0, "any recent accelerator (--hardware, or --measured-on in a fit)")
    if shape := [name for name in _SHAPE if name in guesses]:
        notes.append(f"a usual shape, for what was not given ({', '.join(map(flag, shape))})")
    return notes


def unseen_accelerator(name: str) -> str:
    if not name:
        return (
            "The accelerator is not known, so the intervals allow for any. Name it with "
            "--hardware, or --measured-on in a fit."
        )
    return (
        f"No published run that the priors learned from used {name}, so its intervals are wider. "
        "One short run on it would narrow them."
    )


def unknown_framework(name: str) -> str:
    return (
        f"The habits of the framework {name[:80]!r} are not known, so typical ones are taken, and "
        "memory is less sure. If it builds on a known one, give that as --framework."
    )


def framework_traps(rows: Rows) -> list[str]:
    """Where a framework holds far more than its user would expect."""
    layout, found = rows.layout, []
    if np.any((layout.quantised - layout.quantised_experts) * rows.model.experts):
        found.append(
            "bitsandbytes does not quantise the experts of Hugging Face's models, which are not "
            "linear layers, so they are counted in 16 bits. If your tool does, name it with "
            "--framework."
        )
    unsynced = (rows.framework == "huggingface") & (layout.sharding == 3) & (layout.devices > 1)
    unsynced &= (layout.accumulation > 1) & (layout.lora_rank == 0)
    if unsynced.any():
        size = format_gib((rows.model.params * layout.gradient_width)[unsynced].max())
        found.append(
            "Gradients are counted as sharded, as DeepSpeed's ZeRO-3 keeps them. Under FSDP, the "
            f"Trainer holds all {size} on each device while it accumulates, unless you set "
            "sync_each_batch in its gradient_accumulation_kwargs. A plan's launch sets it."
        )
    return found


def trace_doubts(rows: Rows, runs: Rows) -> list[str]:
    """Where a trace says less than its figures suggest, and no run has made up for that."""
    model, found = rows.model, []
    unmeasured = model.traced & ~np.isin(model.bytes_per_sample, runs.model.bytes_per_sample)
    if np.any(unmeasured * model.caveats):
        found.append(
            "The trace could not count a loop or a kernel in full, as its own warning said. The "
            "interval does not allow for that. Fit a short run."
        )
    if np.any(unmeasured & (model.eager == 0)):
        found.append(
            "The priors hold no run of a traced JAX model, so how XLA fuses and schedules it is "
            "assumed. A short run on one device would settle that."
        )
    if np.any(model.batch_limit * (rows.layout.accumulation > 1)):
        found.append(
            "The loss sets samples against each other, so accumulation changes it. To avoid that, "
            "give --accumulation 1, and trace with the batch that a device then has."
        )
    if np.any(
        model.traced & (model.eager == 0) & (rows.layout.precision != model.traced_precision)
    ):
        found.append("The code was traced in another precision. This holds once you change it.")
    if np.any((model.eager > 0) & (rows.cluster.torus > 0)):
        found.append("PyTorch's kernels are counted one by one, but on a TPU XLA would fuse them.")
    return found
