"""Recorded training on each layout of a cluster, at each batch size."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import jax
import optax

from jaxscale.core.errors import JaxscaleError
from jaxscale.core.units import plural
from jaxscale.measure.collectives.cluster import DeviceGroup, DevicePool
from jaxscale.measure.profiling.cores import pinned, share_cores
from jaxscale.measure.profiling.task import TrainingTask, tree_bytes
from jaxscale.measure.profiling.training import Trainer
from jaxscale.measure.recording import Recorder

WARM_UP_STEPS = 3
# Unless told otherwise, a run takes the steps that fit in this many seconds, within these bounds.
RUN_SECONDS = 2.5
LEAST_STEPS, MOST_STEPS = 14, 60


class Profiler(NamedTuple):
    """What to train, where, for how many steps, and a folder for the recorders."""

    cluster: DevicePool
    layouts: list[DeviceGroup]
    task: TrainingTask
    optimizer: optax.GradientTransformation
    steps: int | None
    scratch: Path

    def runs(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Train each run, and yield its name and the text of each rank's file, by file name.

        Every process calls this, and every process gets every file.
        """
        local, cores = self.cluster.local, share_cores(self.cluster)
        for layout in self.layouts:
            mine = [cores.get(device.id, ()) for device in layout.devices if device in local]
            try:
                with pinned(set().union(*mine)):
                    yield from self._runs_on(layout)
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                raise JaxscaleError(
                    f"out of memory on {plural(len(layout.devices), 'device')}. Lower --params or "
                    "--batch-per-device."
                ) from None

    def _runs_on(self, layout: DeviceGroup) -> Iterator[tuple[str, dict[str, str]]]:
        trainer = Trainer(self.task, self.optimizer, layout.devices) if layout.mine else None
        for size in self.task.batch_sizes:
            if trainer is None:
                self.cluster.gather(0.0)
                file = None
            else:
                file = self._train(trainer, layout, size)
            files = dict(filter(None, self.cluster.gather(file)))
            yield f"devices{len(layout.devices)}-batch{size}", files

    def _train(self, trainer: Trainer, layout: DeviceGroup, size: int) -> tuple[str, str]:
        batch = trainer.batch(size)
        with self._recorder(trainer, layout) as warm_up:
            for _ in range(WARM_UP_STEPS):
                began = perf_counter()
                trainer.step(batch, warm_up)
        slowest = max(self.cluster.gather(perf_counter() - began))
        steps = self.steps or min(max(round(RUN_SECONDS / slowest), LEAST_STEPS), MOST_STEPS)
        with self._recorder(trainer, layout) as recorder:
            for same_batch in recorder.batches(itertools.repeat(batch, steps)):
                trainer.step(same_batch, recorder)
        if recorder.path is None:
            raise JaxscaleError(f"{self.scratch}: cannot write. Set TMPDIR to another folder.")
        return recorder.path.name.split(".")[0] + ".jsonl", recorder.path.read_text()

    def _recorder(self, trainer: Trainer, layout: DeviceGroup) -> Recorder:
        processes = list(dict.fromkeys(device.process_index for device in layout.devices))
        return Recorder(
            self.scratch,
            gradient_bytes=tree_bytes(self.task.parameters),
            overlap=0,
            devices=len(trainer.local),
            nodes=layout.nodes,
            rank=processes.index(trainer.local[0].process_index),
            world_size=len(processes),
            emulated=self.cluster.emulated,
        )
