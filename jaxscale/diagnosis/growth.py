"""Which part of a step grew, between two runs or two phases of one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.units import format_duration
from jaxscale.diagnosis.ranks_gap import Gap

# Each part of a step: the cause that its growth shows, and its name in a sentence.
_PARTS = {
    "data_loading": ("data_loading", "the wait for data"),
    "communication": ("communication", "the gradient sync"),
    "stragglers": ("straggler", "the wait for the slowest rank"),
    "compute": ("compute", "compute"),
    "idle": (None, "the device's idle time"),
}
_NEXT = {
    "data_loading": "Check the loader's workers, and the storage that it reads.",
    "communication": "Time the link with `jaxscale bench`, and look for a fallback to sockets "
    "with NCCL_DEBUG=INFO.",
    "stragglers": "Check that rank's clocks, its temperature, its work and what shares its host.",
    "compute": "Check the devices' clocks and power limit, and what changed in the model, the "
    "samples or the software.",
    "idle": "It waits for the host, and these files cannot tell why: a slow loader, kernel "
    "launches and a busy CPU look alike. Rerun on synthetic data.",
}
_MOST, _SOME = 0.5, 0.25  # of the step's change: what names its cause, and what earns a mention


class Part(NamedTuple):
    """Seconds of a step that one thing takes, in A and in B."""

    name: str
    a: float
    b: float


class Growth(NamedTuple):
    """Why B's steps differ from A's.

    Attributes:
        cause: `data_loading`, `communication`, `compute`, `straggler`, or None if the timers cannot
            tell.
        parts: those that were timed on both sides.
    """

    cause: str | None
    explanation: str
    parts: tuple[Part, ...] = ()


def _parts(gap: Gap) -> dict[str, float]:
    """The seconds of each part that was timed. Uneven batches also make one rank the slowest."""
    parts = {name: cause.time for name, cause in gap.causes.items() if cause and name in _PARTS}
    if "stragglers" in parts:
        parts["stragglers"] += gap.time("imbalance")
    if gap.timed_by == "log" and not np.isnan(gap.run["compute_time"]):
        parts["compute"] = gap.run["compute_time"]
    elif gap.ideal_step_time is not None and parts.keys() & {"data_loading", "idle"}:
        parts["compute"] = gap.ideal_step_time + gap.time("contention")
    return parts | {"step": gap.step_time}


def _moved(part: Part, b: Gap) -> str:
    name = _PARTS[part.name][1]
    if part.name == "communication" and not np.isnan(b.run["communication_time"]):
        name = "the communication that nothing hid"
    if part.name == "stragglers" and (rank := b.slow_rank()) is not None:
        name = f"the wait for rank {rank}"
    verb = "grew" if part.b > part.a else "fell"
    return f"{name} {verb} from {format_duration(part.a)} to {format_duration(part.b)}"


def _untold(parts: Sequence[Part]) -> str:
    advice = "Record a profiler trace of each, or use `jaxscale.Recorder`."
    if not parts:
        return f"The files cannot tell why: they time no part of the step on both sides. {advice}"
    names = ", ".join(_PARTS[part.name][1] for part in parts)
    return f"The files cannot tell why: none of their timers ({names}) holds half of it. {advice}"


def growth(before: Sequence[Gap], after: Sequence[Gap]) -> Growth:
    """The part that holds most of the change in step time. Repeats of a side give its median."""
    a, b = (pd.DataFrame(map(_parts, gaps)).median(skipna=False) for gaps in (before, after))
    moved = (b - a).dropna()
    parts = tuple(Part(name, a[name], b[name]) for name in _PARTS if name in moved)
    parts = parts if any(part.a or part.b for part in parts) else ()
    if not moved.get("step"):
        return Growth(None, _untold(parts), parts)
    shares = moved / moved["step"]
    large = sorted((p for p in parts if shares[p.name] >= _SOME), key=lambda p: -shares[p.name])
    text = ", and ".join(_moved(part, after[0]) for part in large)
    text = f"{text[:1].upper()}{text[1:]}. " * bool(text)
    if not large or shares[main := large[0].name] < _MOST:
        return Growth(None, text + _untold(parts), parts)
    if moved["step"] < 0:
        return Growth(None, text.strip(), parts)
    if main == "communication" and "stragglers" not in moved:
        text += "Waiting for a slower rank would look alike, which every rank's trace would show. "
    return Growth(_PARTS[main][0], text + _NEXT[main], parts)
