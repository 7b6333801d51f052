"""What one device did, split into steps. Times are in seconds, and spans are (start, end) rows."""

import re
from collections.abc import Iterable
from statistics import median_high
from typing import NamedTuple

import numpy as np

from jaxscale.core.errors import InputError

# Kinds of work. As in Holistic Trace Analysis, a copy is neither compute nor communication.
COMPUTE, COMMUNICATION, COPY = range(3)
PARTS = ("step_time", "compute_time", "communication_time", "sync_time", "idle_time", "data_time")
WHOLE_CAPTURE = "the whole capture"
# NCCL, RCCL, oneCCL, MSCCL, NVSHMEM, DeepEP, Transformer Engine, symmetric memory and vLLM.
COMMUNICATES = re.compile(
    r"^(?:void )?(?:[nr]|one|ms)ccl|nvshmem|deep_ep::|::int(?:er|ra)node(?:_ll)?::|userbuffers"
    r"|(?:multimem|one_shot|two_shot)_all_\w+_kernel|cross_device_reduce|^Memcpy ?P(?:toP|2P)"
)
LOADS = re.compile(r"(?i)(?:data[ _]?load(?:ing|er|er_next)?|(?:get|next)_batch)\b")
_WARM_UP = 1.25  # a first step this much longer than the others is left out
_CUT_SHORT = 0.8  # and so are steps at either end with under this share of their operations


class Message(NamedTuple):
    """What a collective sent.

    Attributes:
        size: bytes in the whole buffer: an all-gather's output, or a reduce-scatter's input.
        devices: how many took part, or 0 for all. `members` are their ranks, where those are known.
        exact: false if the group is assumed, or if the span may outlast the transfer.
    """

    collective: str
    size: float
    devices: int
    members: tuple[int, ...] = ()
    exact: bool = True


Transfer = tuple[float, float, Message]


class Step(NamedTuple):
    """One step of one device: the Unix time of its end, its `PARTS`, and its sized collectives."""

    end: float
    parts: tuple[float, ...]
    transfers: list[Transfer]


class Trace(NamedTuple):
    """One file.

    Attributes:
        devices: the steps of each, by their number.
        steps_from: what told the steps apart. `numbered` is whether all ranks number them alike.
        world_size: the job's devices, if the file shows them.
        slot: the device's index on its host, among the `visible` ones that the process saw there.
    """

    path: str
    format: str
    devices: list[dict[int, Step]]
    steps_from: str
    warnings: list[str]
    world_size: int | None
    accelerator: str | None
    emulated: bool
    host: str | None
    process: object
    visible: int
    slot: object
    rank: int | None = None
    numbered: bool = False

    @property
    def span(self) -> tuple[float, float]:
        """When its steps ran."""
        first, *_ = steps = list(self.devices[0].values())
        return first.end - first.parts[0], steps[-1].end


def spans(rows: Iterable[Iterable[float]]) -> np.ndarray:
    """Pairs as an array, in order."""
    return np.array(sorted(map(tuple, rows)), float).reshape(-1, 2)


def union(rows: np.ndarray) -> np.ndarray:
    """The disjoint spans that `rows` cover, in order."""
    starts, ends = np.sort(rows[:, 0]), np.sort(rows[:, 1])
    gaps = starts[1:] > ends[:-1]
    return np.c_[starts[np.r_[True, gaps][: len(rows)]], ends[np.r_[gaps, True][: len(rows)]]]


def holding(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The index of the span that holds each time, or -1. `rows` are disjoint and in order."""
    index = np.searchsorted(rows[:, 0], times, "right") - 1
    return np.where(times <= np.append(rows[:, 1], -np.inf)[index], index, -1)


def _covered(edges: np.ndarray, *rows: np.ndarray) -> np.ndarray:
    """The seconds between each two edges that any of `rows` covers."""
    merged = union(np.concatenate([*rows, [[edges[0]] * 2]]))
    before = np.cumsum(np.r_[0, np.diff(merged)[:, 0]]).repeat(2)[1:-1]
    return np.diff(np.interp(edges, merged.ravel(), before))


def is_regular(edges: np.ndarray) -> bool:
    """Whether something recurs evenly enough to be a step. The first may be a warm-up."""
    lengths = np.diff(edges)[int(len(edges) > 3) :]
    return len(lengths) > 1 and bool(np.quantile(lengths, 0.9) < 2 * np.quantile(lengths, 0.1))


def mark_edges(marks: np.ndarray) -> np.ndarray:
    """The edges of marked steps. If time passes between marks, the last step has no known end."""
    gaps = marks[1:, 0] - marks[:-1, 1]
    apart = len(gaps) and np.median(gaps) > 0.02 * np.median(np.diff(marks))
    return marks[:, 0] if apart else np.append(marks[:, 0], marks[-1, 1])


def on_device(edges: np.ndarray, ends: np.ndarray, launched: np.ndarray) -> np.ndarray:
    """The host's edges, each put off until the device has ended all that was launched before it."""
    done = np.append(edges, 0.0)
    np.maximum.at(done, np.searchsorted(edges, launched, "right"), ends)
    return np.maximum.accumulate(done[:-1])


def launch_times(work: np.ndarray, launches: np.ndarray) -> np.ndarray:
    """When each (start, end, kind, correlation) of `work` was launched, by (correlation, time).

    Work with no recorded launch goes with the work before it. `work` is in order.
    """
    launches = launches[np.lexsort(launches.T[::-1])]
    index = holding(launches[:, [0, 0]], work[:, 3])
    if (index < 0).all():
        return work[:, 0]
    latest = np.maximum.accumulate(np.where(index < 0, 0, np.arange(len(work))))
    return np.append(launches[:, 1], -np.inf)[index[latest]]


def split(
    name: str,
    base: float,
    edges: np.ndarray,
    work: np.ndarray,
    loads: np.ndarray,
    transfers: list[Transfer],
) -> dict[int, Step]:
    """The steps between `edges`, by position.

    `work` has rows of (start, end, kind) in order, and `base` is the Unix time of their zero.
    """
    compute, sent = (work[work[:, 2] == kind, :2] for kind in (COMPUTE, COMMUNICATION))
    lengths, computing = np.diff(edges), _covered(edges, compute)
    busy = _covered(edges, compute, sent)
    data = _covered(edges, compute, sent, loads) - busy if len(loads) else lengths * np.nan
    parts = np.c_[lengths, computing, _covered(edges, sent), busy - computing, lengths - busy, data]
    steps = [
        Step(e, tuple(p), []) for e, p in zip(base + edges[1:], parts.clip(0).tolist(), strict=True)
    ]
    for transfer in sorted(transfers):
        if 0 <= (index := int(np.searchsorted(edges, transfer[1])) - 1) < len(steps):
            steps[index].transfers.append(transfer)
    counts = np.diff(np.searchsorted(work[:, 0], edges))
    full = counts >= _CUT_SHORT * median_high([*counts[counts > 0]] or [1])
    kept = (lengths > 0) & (full.cumsum() > 0) & (full[::-1].cumsum()[::-1] > 0)
    if kept[1:].any() and lengths[0] > _WARM_UP * np.quantile(lengths[1:][kept[1:]], 0.75):
        kept[0] = False
    if not kept.any():
        raise InputError(f"{name}: no work falls within its steps. Trace a few whole steps.")
    return {index: steps[index] for index in np.flatnonzero(kept).tolist()}
