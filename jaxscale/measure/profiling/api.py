"""`jaxscale.profile`: check the request, train, and read back what it recorded."""

import itertools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import optax

from jaxscale.core import storage, tracing, units
from jaxscale.core.errors import InputError
from jaxscale.core.model import Model
from jaxscale.measure.collectives.cluster import DevicePool, connect
from jaxscale.measure.collectives.timing import free_bytes
from jaxscale.measure.profiling import task as tasks
from jaxscale.measure.profiling.profiler import Profiler
from jaxscale.measure.profiling.result import Profile
from jaxscale.readers.recorded import read_recorded

DEFAULT_PARAMS = 4e6
MAX_BATCH = 2**20
MIN_STEPS, MAX_STEPS = 3, 10_000
Counts = int | str | Sequence[int]


def profile(
    loss: tasks.Loss | None = None,
    parameters: Any = None,
    batch: Any = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    params: float | str | None = None,
    batch_per_device: Counts | None = None,
    devices: Counts | None = None,
    steps: int | None = None,
    out: storage.PathLike | None = None,
    emulate: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    timeout: float | str = 60.0,
    progress: Callable[[int, int], None] | None = None,
) -> Profile:
    """Train data-parallel at each device count and batch size, and record every step.

    With several processes, each calls this with the same arguments and gets the same runs.

    Args:
        loss: `loss(parameters, batch)`, a scalar. Without it a built-in perceptron is trained.
        parameters: a pytree of floating-point arrays. It is copied, and never changed.
        batch: one device's batch: a pytree with the samples along the first axis of each array.
        optimizer: by default Adam.
        params: the size of the built-in model; by default 4M, which makes 16 MB of gradient.
        batch_per_device: the batch sizes. By default a small and a large one.
        devices: the device counts. By default from one up to all, doubling.
        steps: steps in each run. By default those that fit in 2.5 s, from 14 to 60.
        out: a folder for the recorded files, a subfolder a run. Process 0 writes every rank's.
        emulate, coordinator, processes, process_id, timeout: as for `jaxscale.bench`.
        progress: called with the runs done and the runs in all.
    """
    sizes = _counts(batch_per_device, "--batch-per-device", MAX_BATCH)
    counts = _counts(devices, "--devices", units.MAX_DEVICES)
    steps = None if steps is None else units.parse_whole(steps, "--steps", MAX_STEPS)
    if steps is not None and steps < MIN_STEPS:
        raise InputError(f"--steps: {steps} is too few to time. Give {MIN_STEPS} or more.")
    given = [argument is not None for argument in (loss, parameters, batch)]
    if any(given) and (not all(given) or params is not None):
        raise InputError(
            "give loss, parameters and batch for your own model, or params for the built-in one."
        )
    size = units.parse_count(DEFAULT_PARAMS if params is None else params, "--params")
    if out is not None and process_id in (None, 0):  # other hosts need not have the folder
        _check_folder(Path(out))

    with (
        connect(emulate, coordinator, processes, process_id, timeout) as cluster,
        tempfile.TemporaryDirectory(prefix="jaxscale-") as scratch,
    ):
        layouts = cluster.groups(counts, smallest=1)
        if loss is None:
            sizes = sizes or tasks.built_in_batch_sizes(size, cluster.platform)
            _check_memory(cluster, size, max(sizes))
            task = tasks.built_in(size, sizes)
        else:
            task = tasks.users_own(loss, parameters, batch, sizes)
        optimizer = optimizer or optax.adam(1e-4, eps=1e-4)  # the usual eps is zero in fp16
        profiler = Profiler(cluster, layouts, task, optimizer, steps, Path(scratch))
        kept = Path(out) if out is not None and cluster.leader else None
        return cluster.run(lambda: _record(profiler, kept, progress or (lambda *_: None)))


def _counts(value: Counts | None, name: str, most: int) -> list[int] | None:
    if value is None:
        return None
    return sorted(set(units.parse_wholes(",".join(map(str, np.ravel(value))), name, most)))


def _check_memory(cluster: DevicePool, params: float, batch_size: int) -> None:
    needed = tasks.built_in_bytes(params, batch_size)
    free = free_bytes(cluster)
    if needed > free:
        raise InputError(
            f"--params: {units.format_count(params)} at a batch of {batch_size:,} needs about "
            f"{units.format_bytes(needed)} on each device, and {units.format_bytes(free)} is free. "
            "Lower --params or --batch-per-device."
        )


def _record(profiler: Profiler, out: Path | None, progress: Callable[[int, int], None]) -> Profile:
    """Store each run as it ends, so that a failure later on loses none."""
    model, warnings = _traced(profiler.task)
    warnings += _warnings(profiler.cluster, out)
    total, paths = len(profiler.layouts) * len(profiler.task.batch_sizes), []
    progress(0, total)
    for done, (name, files) in enumerate(profiler.runs(), 1):
        paths += _store_run(out or profiler.scratch, name, files)
        progress(done, total)
    read = read_recorded(paths)
    if not profiler.cluster.emulated:
        read.runs["accelerator"] = profiler.cluster.device_kind
    if out is None:  # the files are about to go: name the runs alone
        for table in (read.runs, read.ranks):
            table["source"] = [Path(source).name for source in table["source"]]
    return Profile(
        runs=read.runs,
        ranks=read.ranks,
        files=read.files if out else (),
        warnings=(*warnings, *(text.replace(f"{profiler.scratch}/", "") for text in read.warnings)),
        platform=profiler.cluster.platform,
        device_kind=profiler.cluster.device_kind,
        emulated=profiler.cluster.emulated,
        gradient_bytes=tasks.tree_bytes(profiler.task.parameters),
        leader=profiler.cluster.leader,
        model=model,
    )


def _traced(task: tasks.TrainingTask) -> tuple[Model | None, list[str]]:
    """The task's model, and what its trace warns of. A loss may run that cannot be counted."""
    largest = task.batch(max(task.batch_sizes))
    try:
        fields, warnings = tracing.count(task.loss, task.parameters, largest)
    except InputError as error:
        return None, [f"the result has no model, since {error}"]
    return Model.of(**fields), warnings


def _warnings(cluster: DevicePool, out: Path | None) -> list[str]:
    warnings = list(cluster.warnings)
    if len(cluster.devices) == 1:
        warnings.append("there is one device, so nothing is exchanged. Profile on two or more.")
    if out is not None and any(out.glob("*/rank*.jsonl")):
        warnings.append(f"{out} already held runs. They are kept, and a fit of it takes them too.")
    return warnings


def _check_folder(folder: Path) -> None:
    """Refuse a place where the folder cannot be made or written."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"--out: {nearest} is not a folder. Name a folder, new or old.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out: cannot write in {nearest}. Choose another folder.")


def _store_run(folder: Path, name: str, files: Mapping[str, str]) -> list[Path]:
    """Write one run's files in a subfolder of its own, beside any earlier runs."""
    folder.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count():
        run_folder = folder / (f"{name}.{attempt}" if attempt else name)
        with suppress(FileExistsError):
            run_folder.mkdir()
            break
    paths = [run_folder / Path(file).name for file in files]
    for path, text in zip(paths, files.values(), strict=True):
        storage.write_atomically(path, text)
    return paths
