"""Where a run's pace changes, by circular binary segmentation (Olshen et al. 2004)."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

LEAST_CHANGE = 0.05
# Two paces differ by this many standard errors, and by this many times the wander within each.
_ERRORS, _WANDERS = 6.0, 3.5
# A phase has this many figures, and this share of the run. For the last, `_LONG` are enough.
_FEWEST, _LEAST_SHARE, _LONG = 4, 0.05, 50
_LASTING = 0.15  # of the run. A profiler often slows just the last few steps.
_GRID, _ROUNDS = 128, 2


class Shift(NamedTuple):
    """The change of pace that matters most. Each slice is one of the run's figures.

    Attributes:
        kind: `sudden` or `gradual` for a run that stays slower, `passing` for one that recovers,
            and `quicker` for one that only speeds up.
        start: the first figure that is off the earlier pace.
        taken: the figures that give the run's pace: those of a slowdown that has lasted, or else
            the longest phase at the pace that it held most.
    """

    kind: Literal["sudden", "gradual", "passing", "quicker"]
    start: int
    before: slice
    after: slice
    taken: slice


def _without_spikes(logs: np.ndarray) -> np.ndarray:
    """Stalls too brief for a phase are brought back to within the noise of their neighbours."""
    windows = np.lib.stride_tricks.sliding_window_view(logs, 2 * _FEWEST - 1)
    local = np.pad(np.median(windows, axis=1), _FEWEST - 1, mode="edge")
    reach = 2 * np.quantile(np.abs(np.diff(logs)), 0.7)
    return np.clip(logs, local - reach, local + reach)


def _jump_gains(logs: np.ndarray) -> np.ndarray:
    """The squares that a single jump explains, after each figure but the last."""
    before = np.arange(1, len(logs))
    return np.cumsum(logs - logs.mean())[:-1] ** 2 * len(logs) / (before * before[::-1])


def _best_stretch(logs: np.ndarray, fewest: int, fewest_last: int) -> tuple[float, int, int]:
    """The stretch whose mean differs most from the rest's, after the squares that it explains."""
    size, sums = len(logs), np.append(0, np.cumsum(logs - logs.mean()))

    def best(starts: np.ndarray, ends: np.ndarray) -> tuple[float, int, int]:
        length, left = ends - starts[:, None], size - ends
        # A slow spell that passes is likelier to be chance, so it must last twice as long.
        inner = (length >= 2 * fewest) & (left >= fewest_last)
        allowed = np.where(left, inner, length >= fewest_last) & (starts[:, None] >= fewest)
        gain = (sums[ends] - sums[starts, None]) ** 2 / np.maximum(length * (size - length), 1)
        start, end = np.unravel_index(np.argmax(gain * allowed), gain.shape)
        return (gain * allowed).max() * size, int(starts[start]), int(ends[end])

    if size < fewest + fewest_last:
        return 0.0, 0, size
    stride = -(-size // _GRID)
    grid = np.union1d(np.arange(fewest, size, stride), [size - fewest_last, size])
    _, start, end = best(grid, grid)
    starts, ends = (np.arange(at - stride, at + stride + 1).clip(0, size) for at in (start, end))
    return best(np.array([best(starts, np.array([end]))[1]]), ends)


def _strengths(logs: np.ndarray, edges: list[int], least: float) -> np.ndarray:
    """For each cut, the change across it over the least that counts. Noise comes in spells."""
    parts, sizes = np.split(logs, edges[1:-1]), np.diff(edges)
    means, medians = ([average(part) for part in parts] for average in (np.mean, np.median))
    rest = logs - np.repeat(means, sizes)
    noise, sums = np.sqrt(np.sum(rest**2) / (len(logs) - len(edges))), np.append(0, np.cumsum(rest))
    spells = np.maximum(np.minimum(sizes[1:], sizes[:-1]) // 3, 1)
    wander = np.array([np.std(sums[spell:] - sums[:-spell]) / spell for spell in spells])
    error = noise * np.sqrt(1 / sizes[1:] + 1 / sizes[:-1])
    chance = np.maximum(_ERRORS * error, _WANDERS * wander)
    # Every further cut is free to follow the noise, which then looks smaller than it is.
    needed = np.maximum(np.log1p(least), chance * len(spells) ** 0.25)
    return np.abs(np.diff([means, medians])).min(axis=0) / needed


def _edges(logs: np.ndarray, least: float) -> list[int]:
    """The ends of the run's phases: the likeliest cuts, less those that chance explains."""
    size, edges = len(logs), [0, len(logs)]
    fewest = max(_FEWEST, int(_LEAST_SHARE * size))
    for _ in range(_ROUNDS):
        found = []
        for first, last in pairwise(edges):
            fewest_last = fewest if last < size else min(fewest, _LONG)
            found.append((*_best_stretch(logs[first:last], fewest, fewest_last), first))
        gain, start, end, first = max(found)
        edges = sorted({*edges, first + start, first + end}) if gain else edges
    while len(edges) > 2 and (strengths := _strengths(logs, edges, least)).min() < 1:
        del edges[1 + int(strengths.argmin())]
    # A spell shorter than the least phase was stretched to it, so each cut is placed once more.
    for at in range(1, len(edges) - 1):
        gains = _jump_gains(logs[edges[at - 1] : edges[at + 1]])
        edges[at] = edges[at - 1] + _FEWEST + int(gains[_FEWEST - 1 : 1 - _FEWEST].argmax())
    return edges


def _ramp(logs: np.ndarray) -> int | None:
    """Where a steady climb starts, if one fits the figures better than any single jump."""
    at, starts = np.arange(len(logs)), np.unique(np.linspace(0, len(logs) - 2, 32).astype(int))
    by_ramp = [np.corrcoef(np.maximum(at - start, 0), logs)[0, 1] ** 2 for start in starts]
    by_jump = _jump_gains(logs).max() / (len(logs) * logs.var())
    return int(starts[np.argmax(by_ramp)]) if max(by_ramp) > by_jump else None


def find_shift(times: np.ndarray, least: float = LEAST_CHANGE) -> Shift | None:
    """The main change of over `least` in the times of steps after warm-up. None if they are steady.

    >>> shift = find_shift(np.array([1.0, 1.01, 0.99] * 10 + [1.2, 1.21] * 5))
    >>> shift.kind, shift.start
    ('sudden', 30)
    """
    if len(times) < 2 * _FEWEST:
        return None
    logs = _without_spikes(np.log(times))
    phases = [slice(*ends) for ends in pairwise(_edges(logs, least))]
    paces = np.array([np.median(logs[phase]) for phase in phases])
    last, step = phases[-1], np.log1p(least)
    sizes = np.array([phase.stop - phase.start for phase in phases])
    at_that_pace = (np.abs(paces - paces[:, None]) < step) @ sizes
    longest = phases[np.lexsort((sizes, at_that_pace))[-1]]
    if paces[-1] > paces.min() + step:
        taken = last if len(logs) - last.start >= min(_LASTING * len(logs), _LONG) else longest
        quick = int(np.flatnonzero(paces <= paces.min() + step / 2)[-1])
        before = phases[quick]
        if (ramp := _ramp(logs[before.start :])) is not None:
            end = max(_FEWEST, (len(logs) - before.start - ramp) // 10)
            first = slice(before.start, before.start + max(ramp, end))
            now = slice(len(logs) - end, len(logs))
            return Shift(
                "gradual", before.start + ramp, first, now, now if taken == last else taken
            )
        jump = quick + int(np.diff(paces[quick:]).argmax()) + 1
        return Shift("sudden", phases[jump].start, before, last, taken)
    rises = paces - np.minimum.accumulate(paces)
    if rises.max() > step:
        slow = int(rises.argmax())
        before = phases[int(paces[:slow].argmin())]
        return Shift("passing", phases[slow].start, before, phases[slow], longest)
    if paces[0] > paces[-1] + step:
        return Shift("quicker", last.start, phases[0], last, longest)
    return None
