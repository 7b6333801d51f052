"""Memory, where a model's shape is not known: its state is counted, and runs vouch for the rest."""

import numpy as np

from jaxscale.core.arrays import Array
from jaxscale.core.layout import Layout
from jaxscale.core.units import format_bytes, plural
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.rows import Rows


def state_bytes(params: Array, layout: Layout) -> np.ndarray:
    """Weights, gradients and optimiser state on one device (Rajbhandari et al. 2020).

    Gradients narrower than fp32 mean 16-bit weights, and an fp32 copy in the optimiser.

    >>> float(state_bytes(7e9, Layout(devices=64, gradient_width=2)))
    112000000000.0
    """
    mixed = np.less(layout.gradient_width, 4)
    group = np.where(layout.shard_size > 0, layout.shard_size, np.inf)
    ranks = np.minimum(group, layout.devices) / layout.weight_ranks
    # Each ZeRO stage splits one more of the three.
    parts = layout.moment_bytes + 4 * mixed, layout.gradient_width, 4 - 2 * mixed
    held = sum(part / ranks ** (layout.sharding > stage) for stage, part in enumerate(parts))
    return params * held / layout.weight_ranks


def state_warnings(devices: np.ndarray, state: np.ndarray, memory: float | None) -> list[str]:
    """A warning for the largest job whose `state` alone is more than a device's `memory`."""
    if not (over := state > (memory or np.inf)).any():
        return []
    row = np.argmax(devices * over)
    return [
        f"On {plural(devices[row], 'device')}, weights, gradients and optimiser state take "
        f"{format_bytes(state[row])} each, and a device has {format_bytes(memory or 0)}. Shard "
        "them over more devices (--sharding fsdp)."
    ]


def device_memory(posterior: Posterior, rows: Rows) -> float | None:
    """That of the rows' node, or else of the measured one, where either is known."""
    nodes = rows.node, posterior.origin
    return next((node.memory for node in nodes if node and node.memory), None)


def largest_batches(posterior: Posterior, rows: Rows) -> np.ndarray:
    """For each row, the largest batch per device that a measured run shows to fit.

    A run vouches for its batch where activations have as much room as they had, and for a part of
    it in proportion where they have less. Without the memory's size, less room vouches for nothing.
    """
    runs = posterior.runs.take(posterior.usual.runs)
    had, has = device_memory(posterior, runs), device_memory(posterior, rows)
    state = state_bytes(rows.model.params, rows.layout)
    # An optimiser that is named for a plan is taken to be the one that ran.
    ran = runs.layout._replace(moment_bytes=rows.layout.moment_bytes[0])
    measured, largest, seen = state_bytes(runs.model.params, ran), np.zeros(len(rows)), 0.0
    for row in np.lexsort((-ran.batch_per_device, ran.devices)):
        if ran.batch_per_device[row] <= seen:  # a smaller run has vouched for as much
            continue
        seen, before = ran.batch_per_device[row], measured[row]
        if had and has and posterior.known.size and had > before:
            room = (has - state) / (had - before)
        else:
            room = (state <= before * 1.001) * (has / had if had and has else 1.0)
        largest = np.maximum(largest, seen * np.clip(room + 1e-9 * (room > 0), 0, 1))
    return largest
