"""Data-parallel training with `pmap`, in three phases that can be timed apart."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxscale.measure.profiling.task import TrainingTask, tree_bytes
from jaxscale.measure.recording import Recorder

AXIS = "replicas"
SMALL_GRADIENT = 2**22


class Trainer:
    """One replica of the task on each of `devices`, of which some are this process's."""

    def __init__(
        self, task: TrainingTask, optimizer: optax.GradientTransformation, devices: Sequence[Any]
    ) -> None:
        # gloo makes a round trip for each array, so a small gradient goes as one; for a large one
        # the copies would cost more. The compilers for accelerators combine all-reduces themselves.
        dtypes = {leaf.dtype for leaf in jax.tree.leaves(task.parameters)}
        small = tree_bytes(task.parameters) <= SMALL_GRADIENT
        flat = devices[0].platform == "cpu" and small and len(dtypes) == 1

        def gradients_of(parameters: Any, batch: Any) -> Any:
            gradients = jax.grad(task.loss)(parameters, batch)
            return ravel_pytree(gradients)[0] if flat else gradients

        def update(parameters: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
            gradients = ravel_pytree(parameters)[1](gradients) if flat else gradients
            updates, state = optimizer.update(gradients, state, parameters)
            return optax.apply_updates(parameters, updates), state

        self._task = task
        self.local = [d for d in devices if d.process_index == jax.process_index(d.platform)]
        self._gradients = jax.pmap(gradients_of, devices=self.local)
        self._average = jax.pmap(lambda tree: jax.lax.pmean(tree, AXIS), AXIS, devices=devices)
        self._update = jax.pmap(update, devices=self.local, donate_argnums=(0, 1))
        self._alone = len(devices) == 1
        self.parameters = self._place(task.parameters)
        self._state = jax.pmap(optimizer.init, devices=self.local)(self.parameters)

    def batch(self, size: int) -> Any:
        """`size` samples on each local device."""
        return self._place(self._task.batch(size))

    def step(self, batch: Any, recorder: Recorder) -> None:
        """Train on `batch`. The all-reduce overlaps nothing, so its whole duration shows."""
        gradients = self._gradients(self.parameters, batch)
        recorder.computed(gradients)
        if not self._alone:
            gradients = self._average(gradients)
        recorder.synced(gradients)
        self.parameters, self._state = self._update(self.parameters, self._state, gradients)
        devices, size = jax.tree.leaves(batch)[0].shape[:2]
        recorder.step(self.parameters, samples=devices * size)

    def _place(self, tree: Any) -> Any:
        """A copy of `tree` on each local device, along a new first axis."""
        sharding = NamedSharding(Mesh(np.array(self.local), (AXIS,)), PartitionSpec(AXIS))

        def replicate(leaf: np.ndarray) -> jax.Array:
            shape = (len(self.local), *leaf.shape)
            return jax.make_array_from_callback(shape, sharding, lambda _: leaf[None].copy())

        return jax.tree.map(replicate, tree)
