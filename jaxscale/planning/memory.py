"""What a device must hold: weights, gradients and optimiser state (Rajbhandari et al. 2020)."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxscale.core import units
from jaxscale.core.errors import InputError
from jaxscale.core.layout import SHARDING_STAGES
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.readers.keywords import parse_columns

if TYPE_CHECKING:
    from jaxscale.planning.scenario import Scenario

# Bytes a parameter: two fp32 moments for Adam, and one for the momentum of SGD or Muon.
_OPTIMIZER_BYTES = {"adam": 8, "adamw": 8, "sgd": 4, "muon": 4}


class ModelState(NamedTuple):
    """The bytes of one whole model that stay on the devices, and how they are split."""

    weights: float
    gradients: float
    optimizer: float
    sharding: str
    model_parallel: int = 1
    shard_replicas: float = np.inf

    def per_device(self, devices: ArrayLike) -> np.ndarray:
        """Bytes on each of `devices`. Activations come on top.

        >>> float(model_state(7e9, 14e9, "none", "adam").per_device(64))
        112000000000.0
        """
        group = np.minimum(np.asarray(devices) / self.model_parallel, self.shard_replicas)
        # Each ZeRO stage splits one more of the three.
        parts = (self.optimizer, self.gradients, self.weights)
        stage = SHARDING_STAGES[self.sharding]
        return (sum(parts[:stage]) / group + sum(parts[stage:])) / self.model_parallel


def check_optimizer(optimizer: str | None) -> str:
    """The optimiser's name. Adam, which needs the most memory, if none is given."""
    name = str(optimizer or "adam").lower()
    if name not in _OPTIMIZER_BYTES:
        raise InputError(f"--optimizer: unknown optimiser {optimizer!r}. Write muon, adam or sgd.")
    return name


def check_sharding(sharding: str) -> str:
    """The runs table's word for `sharding`."""
    return parse_columns(sharding=sharding)["sharding"]


def model_state(
    params: float, gradient_bytes: float, sharding: str, optimizer: str | None
) -> ModelState:
    """The state of a model. Gradients narrower than fp32 mean 16-bit weights and an fp32 copy."""
    mixed = gradient_bytes < 4 * params
    moments = _OPTIMIZER_BYTES[check_optimizer(optimizer)]
    weights, master = (2, 4) if mixed else (4, 0)
    return ModelState(weights * params, gradient_bytes, (moments + master) * params, sharding)


def state_of(training: TrainingFit, optimizer: str | None) -> ModelState:
    """The job's model state. Without a model size it is one parameter's, and only relative."""
    job = training.job
    width = units.DTYPE_BYTES[job.gradient_dtype]
    params = job.params or (job.gradient_bytes or width) / width
    state = model_state(params, job.gradient_bytes or width, job.sharding, optimizer)
    split = training.layout.weight_ranks  # context ranks hold the same weights
    group = training.layout.shard_size / split or np.inf
    return state._replace(model_parallel=round(split), shard_replicas=group)


def largest_batches(scenario: "Scenario", devices: np.ndarray, optimizer: str | None) -> np.ndarray:
    """For each of `devices`, the largest batch per device that a measured run shows to fit.

    A run vouches for its batch where activations have as much room as they had, and for a part of
    it in proportion where they have less. Without the memory's size, less room vouches for nothing.
    """
    runs, sized = scenario.measured.runs, scenario.measured.job.gradient_bytes is not None
    had, has = scenario.origin.memory, scenario.offer.memory
    state = state_of(scenario.training, optimizer).per_device(devices)
    measured_state = state_of(scenario.measured, optimizer)
    largest, seen = np.zeros(len(devices)), 0.0
    for row in np.lexsort((-runs.batch_per_device, runs.devices)):
        if runs.batch_per_device[row] <= seen:  # a smaller run has vouched for as much
            continue
        seen, before = runs.batch_per_device[row], measured_state.per_device(runs.devices[row])
        if had and has and sized and had > before:
            room = (has - state) / (had - before)
        else:
            room = (state <= before * 1.001) * (has / had if had and has else 1.0)
        largest = np.maximum(largest, seen * np.clip(room + 1e-9 * (room > 0), 0, 1))
    return largest
