"""An equal share of the host's cores for each emulated device.

Left alone, one emulated device spreads over every core and two get half each, so that even
perfect scaling would look like none.
"""

import os
import socket
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxscale.measure.collectives.cluster import DevicePool

_THREADS = Path("/proc/self/task")


def share_cores(cluster: DevicePool) -> dict[int, set[int]]:
    """The cores of each device that shares this process's, by its id. Empty if none is pinned."""
    can_pin = cluster.emulated and hasattr(os, "sched_setaffinity") and _THREADS.is_dir()
    cores = sorted(os.sched_getaffinity(0)) if can_pin else []
    pool, local_ids = [socket.gethostname(), cores], [device.id for device in cluster.local]
    sharing = [id_ for at, ids in cluster.gather([pool, local_ids]) if at == pool for id_ in ids]
    return divide(cores, sharing) if cores else {}


def divide(cores: list[int], devices: list[int]) -> dict[int, set[int]]:
    """As many cores for each device. With too few cores, devices take them in turn.

    >>> divide([0, 1, 2, 3, 4], [7, 8]), divide([0, 1], [7, 8, 9])
    ({7: {0, 1}, 8: {2, 3}}, {7: {0}, 8: {1}, 9: {0}})
    """
    each = max(len(cores) // len(devices), 1)
    return {
        device: {cores[(index * each + offset) % len(cores)] for offset in range(each)}
        for index, device in enumerate(devices)
    }


@contextmanager
def pinned(cores: Set[int]) -> Iterator[None]:
    """Keep every thread of this process on `cores`, if any are given, until the block ends."""
    if not cores:
        yield
        return
    before = {thread: _move(thread, cores) for thread in _threads()}
    try:
        yield
    finally:
        for thread in _threads():
            _move(thread, before.get(thread) or before[os.getpid()] or cores)


def _threads() -> list[int]:
    return [int(path.name) for path in _THREADS.iterdir()]


def _move(thread: int, cores: Set[int]) -> set[int] | None:
    """Pin `thread` and return where it could run before, or None if it has ended."""
    with suppress(OSError):
        before = os.sched_getaffinity(thread)
        os.sched_setaffinity(thread, cores)
        return before
    return None
