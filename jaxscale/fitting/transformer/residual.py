"""What the laws miss, as a Gaussian process over layouts: similar layouts share their error.

It is a weighted sum of features. Along each axis of a layout the error drifts like a random walk,
as it does along the devices for any job. Random waves (Rahimi and Recht 2007) add what the axes
do together. No feature depends on the cluster, so a faster link never gives a slower step.
"""

from functools import cache

import numpy as np

from jaxscale.fitting.rows import Rows
from jaxscale.fitting.scaling.coordinates import DRIFT
from jaxscale.fitting.transformer import programs
from jaxscale.fitting.transformer.coordinates import MEMORY, LawCoordinates
from jaxscale.laws.counts import sample_tokens

# For each axis, in doublings or levels: where its walk starts, and the range that it covers.
_AXES = {
    "tensor_parallel": (0, 0, 6),
    "pipeline_parallel": (0, 0, 7),
    "virtual_stages": (0, 0, 4),
    "context_parallel": (0, 0, 6),
    "expert_parallel": (0, 0, 8),
    "tokens": (13, 8, 19),
    "sequence_length": (12, 8, 20),
    "accumulation": (2, 0, 10),
    "hidden": (12, 8, 15),
    "params": (33, 26, 41),
    "experts": (0, 0, 1),
    "sharding": (1, 0, 3),
    "hybrid": (0, 0, 1),
    "recompute": (0, 0, 2),
    "precision": (4, 2, 5),
    "adapter": (0, 0, 2),
    "offload": (0, 0, 2),
}
_WAVES, _WAVELENGTH = 96, 1.5
# A trace's error is mostly its own: models a third apart in size or in work hardly share it.
_TRACED_WAVES, _TRACED_WAVELENGTH = 64, 0.3
GROUPS = ("devices", *_AXES, "together", "traced")
_STEPS = [np.arange(low, high) for _, low, high in _AXES.values()]
# The group of each feature, as an index into `GROUPS`.
GROUP_OF = np.repeat(np.arange(len(GROUPS)), [DRIFT - 1, *map(len, _STEPS), _WAVES, _TRACED_WAVES])


def _positions(rows: Rows) -> np.ndarray:
    model, layout = rows.model, rows.layout
    levels = {
        "experts": model.experts > 0,
        "sharding": layout.sharding,
        "hybrid": (layout.shard_size > 0) & (layout.shard_size < layout.devices),
        "recompute": layout.recompute,
        "adapter": (layout.lora_rank > 0) + layout.quantised,
        "offload": layout.offload,
    }
    sizes = layout._asdict() | model._asdict()
    length = sample_tokens(model, layout.sequence_length)
    sizes["tokens"] = layout.batch_per_device * length / layout.context_parallel
    for name in ("hidden", "sequence_length"):  # which a trace lacks
        sizes[name] = np.where(model.traced, 2 ** _AXES[name][0], sizes[name])
    return np.array([levels[name] if name in levels else np.log2(sizes[name]) for name in _AXES])


@cache
def _waves(axes: int, count: int, wavelength: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies with Student's tails, for a process that is rough at short distances."""
    random = np.random.RandomState(0)  # unlike Generator's, its stream never changes
    frequencies = random.standard_normal((axes, count))
    frequencies /= wavelength * np.sqrt(random.chisquare(3, count) / 3)
    return frequencies, random.uniform(0, 2 * np.pi, count)


def _rough(positions: np.ndarray, count: int, wavelength: float) -> np.ndarray:
    frequencies, phases = _waves(len(positions), count, wavelength)
    return np.sqrt(2 / count) * np.cos(positions.T @ frequencies + phases)


def features(space: LawCoordinates, rows: Rows) -> np.ndarray:
    """A row of features for each row. The first are those of `Coefficients.drift`.

    Those of memory shrink with the share of the peak that is state, since that is counted exactly.
    """
    positions = _positions(rows)
    walks = [
        np.clip(position[:, None] - steps, 0, 1) - (steps < start)
        for position, steps, (start, _, _) in zip(positions, _STEPS, _AXES.values(), strict=True)
    ]
    devices = np.clip(np.log2(rows.layout.devices)[:, None] - np.arange(DRIFT - 1), 0, 1)
    model, own = rows.model, np.zeros((len(rows), _TRACED_WAVES))
    if model.traced.any():
        counts = np.log2(
            1 + np.array([model.params, model.flops_per_sample, model.bytes_per_sample])
        )
        own = model.traced[:, None] * _rough(counts, _TRACED_WAVES, _TRACED_WAVELENGTH)
    found = np.hstack([devices, *walks, _rough(positions, _WAVES, _WAVELENGTH), own])
    if space is not MEMORY:
        return found
    held = programs.usual_parts(space, rows)[0]
    peak = np.choose(rows.memory_kind, (held.allocated, held.reserved, held.device, held.needed))
    return found * (1 - held.least / peak)[:, None]
