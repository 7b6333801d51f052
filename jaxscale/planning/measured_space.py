"""Sizes of the measured layout. A plan chooses the nodes, how full they are, and the batch."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.divisors import divisors
from jaxscale.core.errors import flag
from jaxscale.core.layout import Layout
from jaxscale.core.units import format_bytes, plural
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows, first
from jaxscale.fitting.scaling.vouching import device_memory, largest_batches, state_bytes
from jaxscale.planning.choices import Choice
from jaxscale.planning.limits import (
    MAX_NODES,
    MOST_ACCUMULATION,
    Excluded,
    Limits,
    batch_settings,
    rentable,
)
from jaxscale.planning.space import LayoutSpace, as_rows, ladder
from jaxscale.planning.workload import require_batch
from jaxscale.readers.keywords import global_batch_of

_BATCH_TOO_LARGE = (
    "memory binds: no measured run shows that the batch per device fits. Give a smaller "
    "--batch-per-device, allow it with --max-batch-per-device, or give --device-memory"
)


def _part_filled(nodes: np.ndarray, per_node: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of `nodes` with an equal part of each in use, and the devices that this makes."""
    pairs = {(1, used) for used in range(1, min(per_node, 64))} if nodes[0] == 1 else set()
    for count in np.intersect1d(nodes, ladder(nodes[-1])):
        pairs |= {(count, count * used) for used in divisors(per_node)[:-1]}
    counts, devices = np.array(sorted(pairs), int).reshape(-1, 2).T
    return counts, devices


def _state_too_large(largest: Rows, memory: float) -> str:
    """Why a model does not fit even on the most nodes, and what would hold it."""
    layout, params = first(largest.layout), largest.model.params[0]
    whole = state_bytes(params, layout._replace(sharding=0)) * layout.weight_ranks
    least = plural(whole // (memory * largest.cluster.devices_per_node[0]) + 1, "node")
    flags = "--max-nodes, --shard-size" if layout.sharding == 3 else "--sharding fsdp"
    return (
        "memory binds: weights, gradients and optimiser state take "
        f"{format_bytes(float(state_bytes(params, layout)))} a device even on "
        f"{plural(layout.nodes, 'node')}, and a device has {format_bytes(memory)}. The nearest "
        f"that holds them is full sharding over {least} ({flags})"
    )


def _no_split(global_batch: int, limits: Limits, nodes: np.ndarray, replicas: int) -> str:
    """Why no count of `nodes` splits the batch. The fewest of them hold `replicas`."""
    block = replicas * (limits.batch_per_device or 1) * (limits.accumulation or 1)
    both = limits.batch_per_device and limits.accumulation
    nearest = block * (1 if both else max(round(global_batch / block), 1))
    return (
        f"the global batch binds: no count from {nodes[0]} to {plural(nodes[-1], 'node')} splits "
        f"{global_batch:,.0f} into the batches allowed. The nearest on {plural(nodes[0], 'node')} "
        f"is --global-batch {nearest:.0f}"
    )


class MeasuredLayout:
    """The layouts that the runs vouch for. Without `settings`, the batch stays as measured."""

    free = False

    def __init__(self, posterior: Posterior, limits: Limits, has_critical_batch: bool) -> None:
        self.posterior, self.limits, usual = posterior, limits, posterior.usual
        runs = posterior.runs.take(usual.runs).layout
        for name in (name for name in Limits._fields[:5] if getattr(limits, name) is not None):
            require_batch(posterior, flag(name))
        length = usual.columns.get("sequence_length")
        held = global_batch_of(limits.global_batch_tokens, length, limits.global_batch)
        both = limits.batch_per_device and limits.accumulation
        chosen = held is not None or has_critical_batch
        if not chosen and usual.scaling == "strong" and posterior.known.batch and not both:
            held, chosen = round(runs.global_batch[runs.devices.argmax()]), True
        most_batch = limits.max_batch_per_device or max(math.floor(runs.batch_per_device.max()), 1)
        most_steps = max(MOST_ACCUMULATION, math.floor(runs.accumulation.max()))
        self.settings = batch_settings(limits, held, most_batch, most_steps) if chosen else ()
        self.global_batch: int | None = held
        self.base_batch = float(runs.global_batch.min())
        self.max_nodes = limits.max_nodes or min(max(64, 32 * int(runs.nodes.max())), MAX_NODES)
        self._split = round(runs.model_parallel[0])

    def row(self, offer: Offer) -> Rows:
        columns, chip = self.limits.columns, offer.accelerator
        dtype = {**self.posterior.usual.columns, **columns}.get("gradient_dtype")
        if chip and dtype == "bf16" and not chip.bf16:
            raise Excluded("the devices have no bf16")
        two_groups = 2 * self._split * columns.get("shard_size", 1)
        return request(self.posterior, hardware=offer, devices=two_groups, **columns)

    def _largest_batches(self, rows: Rows) -> np.ndarray:
        largest = largest_batches(self.posterior, rows)
        if allowed := self.limits.max_batch_per_device or self.limits.batch_per_device:
            return np.where((largest > 0) | bool(device_memory(self.posterior, rows)), allowed, 0)
        return largest

    def _on(self, row: Rows, nodes: np.ndarray, devices: np.ndarray) -> LayoutSpace:
        """The layouts on these sizes. Raises `Excluded` if there are none."""
        limits, group = self.limits, np.minimum(devices, row.layout.shard_size[0] or devices)
        if not (whole := (devices % self._split == 0) & (devices % group == 0)).any():
            raise Excluded(
                f"no count up to {plural(nodes.max(initial=0), 'node')} makes whole replicas "
                f"of {plural(self._split, 'device')} (--devices, --max-nodes)"
            )
        sized = row.at(devices=devices[whole] * 1.0, nodes=nodes[whole] * 1.0)
        memory = self.posterior.known.size and device_memory(self.posterior, row)
        if not (holds := state_bytes(sized.model.params, sized.layout) < (memory or np.inf)).any():
            raise Excluded(_state_too_large(sized.take(-1), memory or 0))
        nodes, devices, counts = nodes[whole][holds], devices[whole][holds], np.unique(devices)
        largest = partial(np.interp, xp=counts, fp=self._largest_batches(row.at(devices=counts)))

        def vouched_for(layout: Layout) -> np.ndarray:
            return layout.batch_per_device <= largest(layout.devices)

        if not self.settings:
            held = {name: getattr(limits, name) for name in ("batch_per_device", "accumulation")}
            sizes: dict = {"devices": devices, "nodes": nodes, **held, **limits.columns}
            usual = request(self.posterior, hardware=row.node, checked=False, **sizes).layout
            space = LayoutSpace(as_rows(usual)[vouched_for(usual)])
        else:
            batch, *others = self.settings
            fitting = replace(batch, allows=lambda one: batch.allows(one) & vouched_for(one))
            meshes = as_rows(sized.take(holds).layout._replace(batch_per_device=1, accumulation=1))
            space = LayoutSpace(meshes, (fitting, *others), self.global_batch).usable()
            if not len(space.meshes) and self.global_batch:
                any_size = batch_settings(limits, self.global_batch, math.inf, math.inf)
                if not len(LayoutSpace(meshes, any_size, self.global_batch).usable().meshes):
                    replicas = devices[0] // self._split
                    raise Excluded(_no_split(self.global_batch, limits, nodes, replicas))
        if not len(space.meshes):
            raise Excluded(_BATCH_TOO_LARGE)
        return space

    def space(self, offer: Offer, row: Rows) -> LayoutSpace:
        sizes = rentable(offer, self.limits, self.max_nodes)
        space = self._on(row, *sizes)
        if not self.limits.devices and not offer.pod_size:
            with suppress(Excluded):
                extra = self._on(row, *_part_filled(sizes[0], offer.devices_per_node)).meshes
                space = replace(space, meshes=np.vstack([space.meshes, extra]))
        return space

    def particulars(self, choice: Choice, row: Rows, steps: int) -> Choice:
        known, state = self.posterior.known, state_bytes(row.model.params, row.layout)
        unknown = ["recompute", "sequence_parallel", "flash_attention", "precision"]
        unknown += ["batch_per_device", "accumulation", "global_batch"] * (not known.batch)
        unknown += ["sequence_length"] * (not known.length)
        # Without a shape, tensor ranks also stand for the degrees that the runs did not state.
        unknown += ["tensor_parallel"] * (choice.tensor_parallel != 1 and not known.shape)
        blanks: dict = dict.fromkeys(unknown)
        peak = self.posterior.columns(row, np.ones(1), 0.9).get("memory", state)
        return choice._replace(memory=float(peak[0]) if known.size else None, **blanks)

    def assumptions(self, offer: Offer, row: Rows) -> list[str]:
        sized = self.posterior.known.size
        if not sized or device_memory(self.posterior, row) is None:
            missing = "--device-memory or --measured-on" if sized else "fit --params"
            return [f"what fitted in the measured runs' memory fits here ({missing})"]
        named = "optimizer" in {**self.posterior.usual.columns, **self.limits.columns}
        return [] if named else ["Adam's state in memory (--optimizer)"]
