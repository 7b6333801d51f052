"""A job's collectives as rows: each one's time on the links, without the wait for other ranks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxscale.readers.traces import timeline
from jaxscale.readers.traces.timeline import Message, Step

_SMALLEST = 2**16  # bytes: a smaller message times only the latency
# The column `traced` says what a row's time holds. It takes all ranks to leave out the wait.
TRANSFER, WITH_WAIT = "transfer", "transfer and wait"


def _matched(steps: Sequence[Step], world: int) -> Iterator[tuple[Message, float, bool]]:
    """Each collective of one step of all ranks: its seconds, and whether all its ranks were seen.

    The last rank to arrive waits for nobody, so the shortest span is the transfer. Collectives
    that overlap in one group share its links, and divide their joint time by their traffic.
    """
    seen = defaultdict(list)
    for step in steps:
        earlier: Counter[Message] = Counter()
        for start, end, message in step.transfers:
            earlier[message] += 1
            if message.size >= _SMALLEST and end > start:
                seen[message, earlier[message]].append((start, end))
    groups = defaultdict(list)
    for (message, _), spans in seen.items():
        devices, end = message.devices or world, spans[0][1]  # on the first rank's clock
        known = message.exact and (devices == world or bool(message.members))
        span = end - min(last - first for first, last in spans), end
        groups[devices, message.members].append((span, message, known and len(spans) == devices))
    for group in groups.values():
        rows = np.array([span for span, _, _ in group])
        traffic = np.array([m.size * (1 + (m.collective == "all_reduce")) for _, m, _ in group])
        bursts = timeline.union(rows)
        burst = timeline.holding(bursts, rows[:, 0])
        times = traffic * (np.diff(bursts)[:, 0] / np.bincount(burst, traffic))[burst]
        yield from ((m, time, whole) for (_, m, whole), time in zip(group, times, strict=True))


def collective_rows(
    ranks: Sequence[Sequence[Step]], world: int, nodes_of: Callable[[Sequence[int]], int | None]
) -> Iterator[dict[str, Any]]:
    """A row for each kind, layout and size: the median time, or the least if it may hold a wait."""
    timed, nodes = defaultdict(list), nodes_of(range(world))
    for steps in zip(*ranks, strict=True):
        for message, time, whole in _matched(steps, world):
            timed[message].append((time, whole))
    layouts: dict[tuple[str, int, int, float], list[tuple[float, bool]]] = defaultdict(list)
    for message, times in timed.items():
        devices = message.devices or world
        if 1 < devices <= world and (devices == world or message.members or nodes == 1):
            spanned = nodes_of(message.members) if devices < world and message.members else nodes
            layouts[message.collective, devices, spanned or 0, message.size] += times
    for (collective, devices, spanned, size), times in sorted(layouts.items()):
        exact = [time for time, whole in times if whole]
        yield {
            "collective": collective,
            "devices": devices,
            "nodes": spanned or None,
            "size_bytes": size,
            "time": np.median(exact) if exact else min(times)[0],
            "traced": TRANSFER if exact else WITH_WAIT,
        }
