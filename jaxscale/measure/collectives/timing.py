"""The sweep: which sizes fit, and how long each takes on the slowest process."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.core.units import format_bytes
from jaxscale.measure.collectives.cluster import DeviceGroup, DevicePool
from jaxscale.measure.collectives.program import COLLECTIVES, Program

DTYPES = {"fp32": jnp.float32, "bf16": jnp.bfloat16, "fp16": jnp.float16}
_LOOP_SECONDS = 0.03  # a hundred times the cost of a call
_MOST_REPEATS = 10_000
_SLOW_SECONDS = 0.5  # a collective this slow is deep in its plateau
_BUFFERS = 4  # sent, received, and scratch space for the library and for the check


class SweepOptions(NamedTuple):
    """What to sweep. A `max_bytes` of None leaves it to the devices' memory and speed."""

    collective: tuple[str, ...]
    devices: tuple[int, ...] | None
    min_bytes: float | None
    max_bytes: float | None
    factor: float
    backend: str
    dtype: str
    compute: bool = False


class Timing(NamedTuple):
    """One size of one collective: a row of the collectives table."""

    collective: str
    devices: int
    nodes: int
    size_bytes: int
    time: float
    algorithm_bandwidth: float
    bus_bandwidth: float
    wrong: int
    hosts: str
    emulated: bool
    accelerator: str | None


def plan_sizes(pool: DevicePool, options: SweepOptions) -> list[int]:
    """Sizes in bytes, the same on every process."""
    room = free_bytes(pool) / _BUFFERS
    usual = 2**26 if pool.emulated else 2**32
    most = options.max_bytes or max(min(usual, room), options.min_bytes or 0)
    least = options.min_bytes or min(2**10, most)
    if most > room:
        flag = "--max-bytes" if options.max_bytes else "--min-bytes"
        raise InputError(
            f"{flag}: {format_bytes(most)} does not fit: each device needs {_BUFFERS} times that, "
            f"and has {format_bytes(room * _BUFFERS)} free. Give a smaller size."
        )
    steps = int(math.log(most / least, options.factor) + 1e-9)
    return [round(least * options.factor**step) for step in range(steps + 1)]


def free_bytes(pool: DevicePool) -> float:
    """The least free memory of any device of the job. Every process must call this together."""
    if pool.emulated:
        free = _free_host_bytes() / max(map(len, pool.nodes))
    else:
        stats = [device.memory_stats() or {} for device in pool.local]
        free = min(stat.get("bytes_limit", 2**32) - stat.get("bytes_in_use", 0) for stat in stats)
    return min(pool.gather(free))


def _free_host_bytes() -> float:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2]
    with contextlib.suppress(OSError, IndexError):
        kibibytes = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
        limits[0] = 1024 * int(kibibytes)
    with contextlib.suppress(OSError, ValueError):  # a container's limit; "max" where there is none
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) / 2)
    return min(limits)


def as_compiled(pool: DevicePool, options: SweepOptions) -> tuple[SweepOptions, list[str]]:
    """The options that XLA really runs, and how they differ from those asked for."""
    group, notes, widened = pool.groups(options.devices)[0], [], False
    arguments = group.devices, 256 * len(group.devices), DTYPES[options.dtype], options.backend
    for name in options.collective:
        operations, width = pool.gather(Program(name, *arguments).wire if group.mine else None)[0]
        widened |= width == 4 and options.dtype != "fp32"
        if set(operations) != {COLLECTIVES[name].operation}:
            ran = " and ".join(operations)
            notes.append(f"XLA runs {name} as {ran} here, and that is what was timed.")
    if widened:
        notes.append(
            f"XLA widens {options.dtype} to fp32 on these devices, so a message moves twice its "
            "bytes. The sweep used fp32: its sizes are the bytes that move."
        )
    return options._replace(dtype="fp32") if widened else options, notes


def sweep(
    pool: DevicePool, group: DeviceGroup, name: str, sizes: list[int], options: SweepOptions
) -> Iterator[Timing | None]:
    """For each size its row, or None where it is skipped. Every process must run this together."""
    count, collective = len(group.devices), COLLECTIVES[name]
    dtype = np.dtype(DTYPES[options.dtype])
    multiple = count if collective.passes == 1 else 1  # those that move an N-th to each device
    previous, rows, slow = 0, 0, False
    for size in sizes:
        elements = max(size // (dtype.itemsize * multiple), 1) * multiple
        if elements == previous or (slow and rows >= 3 and options.max_bytes is None):
            yield None
            continue
        arguments = name, group.devices, elements, dtype, options.backend, group.nodes
        seconds, wrong, width = _measure(pool, Program(*arguments) if group.mine else None)
        previous, rows, slow = elements, rows + 1, seconds > _SLOW_SECONDS
        rate = elements * width / seconds
        yield Timing(
            collective=name,
            devices=count,
            nodes=group.nodes,
            size_bytes=elements * width,
            time=seconds,
            algorithm_bandwidth=rate,
            bus_bandwidth=rate * collective.bus_factor(count),
            wrong=wrong,
            hosts=group.hosts,
            emulated=pool.emulated,
            accelerator=None if pool.emulated else pool.device_kind,
        )


def _measure(pool: DevicePool, program: Program | None) -> tuple[float, int, int]:
    """Median seconds, wrong values, and the bytes of an element on the wire."""

    def slowest(count: int, calls: int) -> np.ndarray:
        times = pool.gather(program.seconds(count, calls) if program else None)
        return np.max([each for each in times if each is not None], axis=0)

    pool.gather()  # all have compiled
    seconds, count = slowest(1, 1)[0], 1  # the first call also opens the connections
    if seconds < _SLOW_SECONDS:
        seconds = slowest(1, 2).min()
    while count * seconds < _LOOP_SECONDS / 2 and count < _MOST_REPEATS:
        count = min(math.ceil(_LOOP_SECONDS / seconds), _MOST_REPEATS)
        seconds = slowest(count, 1)[0]
    calls = 5 if seconds < _SLOW_SECONDS / 4 else 3
    seconds = float(np.median(slowest(count, calls)))
    checks = pool.gather([program.wrong_values(), program.wire.element_bytes] if program else None)
    wrong, widths = zip(*filter(None, checks), strict=True)
    return seconds, sum(wrong), max(widths)
