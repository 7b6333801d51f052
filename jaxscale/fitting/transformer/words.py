"""What a transformer's predictions assume, and the cautions that go with them, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import flag
from jaxscale.core.units import format_bandwidth, format_gib

_SHAPE = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated", "vocab", "tied")


def _guess(name: str, value: Any) -> str:
    if name in ("sequence_parallel", "flash_attention"):
        return "on" if value else "off"
    if name in ("link", "device_memory"):
        return format_bandwidth(value) if name == "link" else format_gib(value)
    return value if isinstance(value, str) else f"{value:,.0f}"


def assumptions(assumed: Mapping[str, np.ndarray]) -> list[str]:
    """What was put in the blanks, each with the flag that would say otherwise."""
    distinct = {name: pd.unique(put[pd.notna(put)]).tolist() for name, put in assumed.items()}
    guesses = {name: values for name, values in distinct.items() if values}
    notes = [
        f"{name.replace('_', ' ')} {' or '.join(_guess(name, value) for value in values[:3])} "
        f"({flag(name)})"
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
