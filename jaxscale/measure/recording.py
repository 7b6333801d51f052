"""A step recorder for any training loop. It needs the standard library alone.

It imports neither JAX nor PyTorch, and asks them questions only if the job has loaded them.
"""

import itertools
import json
import os
import socket
import sys
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, BinaryIO, Self, TypeVar

from jaxscale.core import units
from jaxscale.core.errors import InputError, JaxscaleWarning
from jaxscale.core.storage import PathLike, header

# The variables that hold the rank and the world size, innermost launcher first. SLURM_NTASKS is
# not among them: a batch script has it too, though the script itself is one process.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

Batch = TypeVar("Batch")


class Recorder:
    """Writes this rank's step times to a JSON Lines file in `folder`, for `jaxscale fit`.

    ::

        recorder = jaxscale.Recorder("steps")
        for batch in recorder.batches(loader):
            state, loss = train_step(state, batch)
            recorder.step(loss, samples=32)

    `step` alone is enough. `batches` adds the wait for data, and `computed` and `synced` split the
    rest into computing and synchronising. Each step reaches the file as it ends, so a killed job
    loses none. No file is overwritten. If writing fails, the recorder warns and training goes on.

    Args:
        folder: made if it is missing. Several runs may share it.
        gradient_bytes: size of the whole gradient, from which `fit` works out the bandwidth.
        overlap: 0 if the whole all-reduce runs between `computed` and `synced`. `fit` can then
            measure the bandwidth where it could otherwise only bound it.
        accumulation: micro-steps in each optimiser step.
        devices: devices that this process drives. By default, those that hold the first step's
            result if it is a JAX array, and otherwise one.
        nodes: machines in the job. By default torchrun's count, or that of the host names.
        rank, world_size: by default from `torch.distributed`, `jax.distributed` or the launcher.
        emulated: whether the devices are emulated on a CPU.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        gradient_bytes: float | str | None = None,
        overlap: float | None = None,
        accumulation: int = 1,
        devices: int | None = None,
        nodes: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        emulated: bool = False,
    ) -> None:
        counts = {"accumulation": accumulation, "devices": devices, "nodes": nodes}
        self._job_facts: dict[str, Any] = {
            name: None if count is None else units.parse_whole(count, name, units.MAX_DEVICES)
            for name, count in counts.items()
        }
        if gradient_bytes is not None:
            self._job_facts["gradient_bytes"] = units.parse_bytes(gradient_bytes, "gradient_bytes")
        if overlap is not None:
            self._job_facts["overlap"] = units.parse_share(overlap, "overlap")
        self._job_facts["emulated"] = bool(emulated)
        self._rank_and_size = _check_rank_and_size(rank, world_size)
        self._folder = Path(folder).absolute()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{folder}: cannot make this folder: {error.strerror}. Choose another place."
            ) from None
        #: This rank's file, once the first step has ended.
        self.path: Path | None = None
        self._file: BinaryIO | None = None
        self._closed = False
        self._count = 0
        self._begin(perf_counter())

    def _begin(self, now: float) -> None:
        self._began = now
        self._has_batch = False
        self._data: float | None = None
        self._sync: float | None = None
        self._computed_at: float | None = None

    def batches(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        """Yield from `loader`, and count the time that takes as waiting for data.

        Whatever ran between two passes over the data, such as an evaluation, is left out.
        """
        iterator = iter(loader)
        if not self._has_batch:
            self._begin(perf_counter())
        while True:
            asked = perf_counter()
            try:
                batch = next(iterator)
            except StopIteration:
                return
            waited = perf_counter() - asked
            self._data = (self._data or 0.0) + waited
            self._has_batch = True
            if self._computed_at is not None:
                self._computed_at += waited
            yield batch

    def computed(self, result: object = None) -> None:
        """Wait for `result`, and mark that this rank's gradients are ready to be exchanged.

        The last call counts, so it can serve as a hook on every gradient.
        """
        _wait_for(result)
        self._computed_at = perf_counter()

    def synced(self, result: object = None) -> None:
        """Wait for `result`, and mark that the exchange is over. Without it, `step` marks that."""
        _wait_for(result)
        self._end_sync(perf_counter())

    def step(self, result: object = None, *, samples: int | None = None) -> None:
        """Wait for `result`, and end one optimiser step.

        Args:
            result: what the step returned, such as the loss. JAX returns before the device has
                finished, so without it a step's time may be booked to a later step.
            samples: samples that this process trained on, over all its devices and micro-steps.
        """
        _wait_for(result)
        now = perf_counter()
        self._end_sync(now)
        total = now - self._began
        line = f'{{"step":{self._count},"step_time":{total:.7f}'
        if samples is not None:
            line += f',"samples":{int(samples)}'
        if self._data is not None:
            line += f',"data_time":{self._data:.7f}'
        if self._sync is not None:
            compute = max(total - self._sync - (self._data or 0.0), 0.0)
            line += f',"compute_time":{compute:.7f},"sync_time":{self._sync:.7f}'
        if not self._closed:
            self._write(line + "}\n", result)
        self._count += 1
        self._begin(now)

    def close(self) -> None:
        """Stop recording. Nothing is lost if this is never called."""
        self._closed = True
        if self._file is not None:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end_sync(self, now: float) -> None:
        if self._computed_at is not None:
            self._sync = (self._sync or 0.0) + now - self._computed_at
            self._computed_at = None

    def _write(self, line: str, result: object) -> None:
        try:
            if self._file is None:
                # As late as this, the framework has surely joined its process group.
                header = self._header(result)
                self._file = _new_file(self._folder, header["rank"], header["world_size"])
                weakref.finalize(self, self._file.close)
                self.path = Path(self._file.name)
                line = json.dumps(header) + "\n" + line
            self._file.write(line.encode())
        except OSError as error:
            self._closed = True
            message = f"{self._folder}: cannot write: {error.strerror}. Recording has stopped."
            warnings.warn(message, JaxscaleWarning, stacklevel=3)

    def _header(self, result: object) -> dict[str, Any]:
        rank, world_size = self._rank_and_size or _find_rank_and_size()
        return {
            **header("jaxscale.steps"),
            "rank": rank,
            "world_size": world_size,
            "host": socket.gethostname(),
            "started": round(time.time(), 3),
            **self._job_facts,
            "devices": self._job_facts["devices"] or _devices_holding(result),
            "nodes": self._job_facts["nodes"] or _variable("GROUP_WORLD_SIZE"),
        }


def _wait_for(result: object) -> None:
    """Return once the device has finished `result`."""
    if result is not None:
        jax = sys.modules.get("jax")
        for leaf in jax.tree.leaves(result) if jax else [result]:
            if hasattr(leaf, "block_until_ready"):
                leaf.block_until_ready()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        # Not the whole device: an all-reduce in flight on NCCL's stream is not this rank's compute.
        torch.cuda.current_stream().synchronize()


def _devices_holding(result: object) -> int:
    jax = sys.modules.get("jax")
    arrays = [leaf for leaf in jax.tree.leaves(result) if hasattr(leaf, "sharding")] if jax else []
    return len({device for array in arrays for device in array.sharding.addressable_devices}) or 1


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def _check_rank_and_size(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise InputError("rank and world_size go together. Give both, or neither.")
    size = units.parse_whole(world_size, "world_size", units.MAX_DEVICES)
    if rank not in range(size):
        raise InputError(f"rank: {rank!r} is not in a world of {size}. Count from 0 to {size - 1}.")
    return int(rank), size


def _find_rank_and_size() -> tuple[int, int]:
    """This process's rank, and the world size."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    for names in LAUNCHERS:
        rank, size = map(_variable, names)
        if rank is not None and size is not None and rank < size:
            return rank, size
    return 0, 1


def _new_file(folder: Path, rank: int, world_size: int) -> BinaryIO:
    attempts = itertools.count()
    while True:
        attempt = next(attempts)
        name = f"rank{rank}-of-{world_size}{f'.{attempt}' if attempt else ''}.jsonl"
        try:
            return (folder / name).open("xb", buffering=0)
        except FileExistsError:
            continue
