"""`jaxscale.bench`: sweep collectives over sizes and layouts."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxscale.core import storage
from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.errors import InputError, JaxscaleError, warn
from jaxscale.core.units import (
    format_bytes,
    parse_bandwidth,
    parse_bytes,
    parse_number,
    parse_wholes,
)
from jaxscale.measure.collectives import timing
from jaxscale.measure.collectives.cluster import BackendStarted, DevicePool, connect
from jaxscale.measure.collectives.compute import measure_compute
from jaxscale.measure.collectives.program import BACKENDS, COLLECTIVES
from jaxscale.measure.collectives.result import BenchResult
from jaxscale.measure.collectives.timing import SweepOptions

MAX_MESSAGE_BYTES = 2**37
Progress = Callable[[BenchResult, int, int], None]
_OTHER_NAMES = {"alltoall": "all_to_all", "sendrecv": "send_recv"}  # as nccl-tests spells them
_LONG_NAMES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


def bench(
    *,
    emulate: int | None = None,
    min_bytes: float | str | None = None,
    max_bytes: float | str | None = None,
    factor: float | str = 2,
    devices: Sequence[int] | int | str | None = None,
    collective: Sequence[str] | str = "all_reduce",
    backend: str = "pmap",
    dtype: str = "fp32",
    compute: bool = False,
    measured_on: str | None = None,
    link: float | str | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    timeout: float | str = 60,
    progress: Progress | None = None,
) -> BenchResult:
    """Time collectives on this job's devices, and fit a model of the all-reduce.

    In a job of several processes, every one calls this and gets the same measurements.

    Args:
        emulate: devices to emulate on the CPU, in each process.
        min_bytes: the smallest size; 1 KiB by default.
        max_bytes: the largest size. By default 4 GiB, or 64 MiB on a CPU, or less where memory is
            short or one collective takes over half a second.
        factor: each size over the one before.
        devices: device counts. By default they double inside a node, then go on in whole nodes.
        collective: all_reduce, all_gather, reduce_scatter, all_to_all, send_recv, several of them,
            or all.
        backend: pmap or shard_map.
        dtype: fp32, bf16 or fp16.
        compute: also measure matrix FLOP/s and memory bandwidth. One device is then enough.
        measured_on: the accelerator or cloud node to judge the sweep against. By default, the
            accelerator that JAX names.
        link: a node's whole network rating in one direction, to judge the sweep against.
        coordinator: process 0's `host:port`. With `processes` and `process_id`, it is found
            automatically under Slurm, Open MPI and TPU pods.
        timeout: how long a peer may take to join, or stay silent.
        progress: called after each size with the result so far, the sizes done, and their total.
    """
    least, most = _size(min_bytes, "--min-bytes"), _size(max_bytes, "--max-bytes")
    if least and most and least > most:
        raise InputError(f"--min-bytes: {min_bytes} is above --max-bytes {max_bytes}. Swap them.")
    if (step := parse_number(factor, "--factor")) < 1.1:
        raise InputError(f"--factor: {factor} is too small a step. Give 1.1 or more, such as 2.")
    names = collective.replace("-", "_").split(",") if isinstance(collective, str) else collective
    names = [_OTHER_NAMES.get(name, name) for name in names]
    names = list(COLLECTIVES if list(names) == ["all"] else dict.fromkeys(names))
    dtype = _LONG_NAMES.get(dtype, dtype)
    for flag, given, choices in (
        ("--collective", names or [""], COLLECTIVES),
        ("--backend", [backend], BACKENDS),
        ("--dtype", [dtype], timing.DTYPES),
    ):
        if unknown := [name for name in given if name not in choices]:
            raise InputError(f"{flag}: unknown {unknown[0]!r}. Choose from {', '.join(choices)}.")
    listed = ",".join(map(str, np.ravel(np.array(devices))))
    counts = None if devices is None else tuple(parse_wholes(listed, "--devices"))
    options = SweepOptions(tuple(names), counts, least, most, step, backend, dtype, compute)
    if measured_on is not None:
        catalogue().find(measured_on, "--measured-on")
    rating = None if link is None else parse_bandwidth(link, "--link")

    try:
        result = _measure(options, progress, emulate, coordinator, processes, process_id, timeout)
    except BackendStarted:
        if jax.distributed.is_initialized():
            raise
        result = _measure_in_new_process(options, emulate)
    result = replace(result, _measured_on=measured_on, _link=rating)
    warn(result.warnings if result.leader else ())
    return result


def _size(given: float | str | None, flag: str) -> float | None:
    size = None if given is None else parse_bytes(given, flag)
    if size is not None and not 1 <= size <= MAX_MESSAGE_BYTES:
        raise InputError(f"{flag}: {given} is not from 1 B to {format_bytes(MAX_MESSAGE_BYTES)}.")
    return size


def _measure(options: SweepOptions, progress: Progress | None, *job: Any) -> BenchResult:
    """Sweep the devices that `connect(*job)` finds."""
    try:
        with connect(*job) as pool:
            return pool.run(lambda: _run(pool, options, progress))
    except jax.errors.JaxRuntimeError as error:
        raise JaxscaleError(f"a collective failed: {str(error).splitlines()[0]}") from error


def _run(pool: DevicePool, options: SweepOptions, progress: Progress | None) -> BenchResult:
    if any(other != storage.plain(options) for other in pool.gather(storage.plain(options))):
        raise InputError("the processes were asked for different sweeps. Give all the same flags.")
    groups, sizes, notes = [], [], list[str]()
    one_device = len(pool.devices) == 1 or options.devices == (1,)
    if not (options.compute and one_device):
        groups, sizes = pool.groups(options.devices), timing.plan_sizes(pool, options)
        options, notes = timing.as_compiled(pool, options)
    machine = pool.platform, pool.device_kind, pool.emulated, pool.processes
    notes = [*pool.warnings, *notes]
    result = BenchResult(*machine, options.backend, options.dtype, pool.leader, tuple(notes))
    if options.compute:
        result = replace(result, compute=measure_compute(pool))
    steps = (
        row
        for name in options.collective
        for group in groups
        for row in timing.sweep(pool, group, name, sizes, options)
    )
    for done, row in enumerate(steps, 1):
        if row is not None:
            result = replace(result, _timings=(*result._timings, row))
        if progress is not None:
            progress(result, done, len(options.collective) * len(groups) * len(sizes))
    return replace(result, complete=True)


def _measure_in_new_process(options: SweepOptions, emulate: int | None) -> BenchResult:
    """Emulate devices although JAX has started here, when their number can no longer change."""
    paths = os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)])
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as child; child._answer_parent()"],
        input=pickle.dumps((options, None, emulate, None, 1)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"},
    )
    if child.returncode != 0:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise JaxscaleError(f"the benchmark's process ended early. {reason}".strip())
    if isinstance(answer := pickle.loads(child.stdout), JaxscaleError):
        raise answer
    return answer


def _answer_parent() -> None:
    try:
        pickle.dump(_measure(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    except JaxscaleError as error:
        pickle.dump(error, sys.stdout.buffer)
