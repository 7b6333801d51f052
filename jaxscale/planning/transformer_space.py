"""The layouts of a transformer that can really be launched on one offer."""

import math
from collections.abc import Set
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.columns import DEGREES
from jaxscale.core.divisors import divisors, nearest_divisor
from jaxscale.core.errors import flag
from jaxscale.core.layout import SCHEDULES, Layout
from jaxscale.core.model import Model
from jaxscale.laws.counts import trained_params
from jaxscale.laws.parallelism import AXES, expert
from jaxscale.planning.launchers import LAUNCHERS, Launcher
from jaxscale.planning.limits import MOST_ACCUMULATION, Excluded, Limits, batch_settings
from jaxscale.planning.space import ALL_DEVICES, COLUMN, LayoutSpace, Setting, Test, as_rows, ladder

_MOST_VIRTUAL, _LARGEST_HYBRID_GROUP = 16, 1024
_MOST_MICRO_BATCH_TOKENS = 2**16
_STATE_BYTES = 16  # that a host may hold for each trained parameter


class Means(NamedTuple):
    """What a job can use: its framework's rules, selective recompute, and a host's bytes."""

    launcher: Launcher
    selective: bool = True
    host_memory: float = math.inf


def _meshes(
    model: Model,
    base: Layout,
    cluster: Cluster,
    counts: np.ndarray,
    limits: Limits,
    global_batch: int | None,
) -> np.ndarray:
    """Rows for every split of each of the device `counts` into replicas and degrees."""
    asked = base._replace(devices=limits.devices or 0)
    free = {axis.column: axis for axis in AXES if axis.column in DEGREES}
    degrees = [limits.columns.get(n) or a.degrees(model, asked, cluster) for n, a in free.items()]
    whole = global_batch or limits.devices
    replicas = divisors(whole) if whole else ladder(counts[-1])
    grid = np.array(np.meshgrid(*degrees, replicas), float).reshape(len(free) + 1, -1)
    grid = grid[:, np.isin(grid.prod(axis=0), counts)]
    devices = grid.prod(axis=0)
    nodes = np.ceil(devices / cluster.devices_per_node)
    if not devices.size:
        return np.empty((0, len(COLUMN)))
    return as_rows(
        base._replace(devices=devices, nodes=nodes, **dict(zip(free, grid, strict=False)))
    )


def _grouped(layout: Layout) -> Layout:
    return layout._replace(shard_size=np.minimum(layout.shard_size, layout.devices))


def _runs(model: Model, launcher: Launcher, layout: Layout) -> np.ndarray:
    """Which layouts the framework can run, among those that `estimate` would not refuse."""
    broken = [rule.broken for axis in AXES for rule in axis.rules(model, layout)]
    return launcher.can_run(model, _grouped(layout)) & ~reduce(np.logical_or, broken)


def _setting(held: Layout, names: Set[str], field: str, values: Any, *allows: Test) -> Setting:
    """One that is among `names` keeps its value in `held`."""
    chosen = [getattr(held, field)] if field in names else values
    return Setting(field, np.unique(np.array(chosen, float)), *allows)


def _pipeline_settings(model: Model, held: Layout, names: Set[str], varied: bool) -> list[Setting]:
    """The schedule, which is the framework's unless it can be `varied`, and the virtual stages."""

    def has_stages(layout: Layout) -> np.ndarray:
        return (layout.pipeline_parallel > 1) | (layout.pipeline_schedule == held.pipeline_schedule)

    def interleaves(layout: Layout) -> np.ndarray:
        stages, held_chunks = layout.pipeline_parallel, "virtual_stages" in names
        # The fullest stage's chunks are even. On other stages, one chunk is a layer short.
        splits = (np.ceil(model.layers / stages) % layout.virtual_stages == 0) | held_chunks
        # The embedding and the output layer may each have a chunk with no layer.
        splits = splits & (stages * layout.virtual_stages <= model.layers + 2)
        fills = (stages > 1) & (layout.accumulation % stages == 0)
        one_way = layout.pipeline_schedule != SCHEDULES["dualpipe"]
        return (layout.virtual_stages == 1) | (splits & fills & one_way)

    schedules = [*SCHEDULES.values()] if varied else [held.pipeline_schedule]
    return [
        _setting(held, names, "pipeline_schedule", schedules, has_stages),
        _setting(held, names, "virtual_stages", range(1, _MOST_VIRTUAL + 1), interleaves),
    ]


def _expert_settings(
    model: Model, cluster: Cluster, held: Layout, names: Set[str], varied: bool
) -> list[Setting]:
    """Whether tensor ranks split each expert, how far the experts are spread, and overlap."""

    def differs(layout: Layout) -> np.ndarray:
        usual = layout.expert_tensor_parallel == held.expert_tensor_parallel
        return usual | (layout.tensor_parallel > 1)

    def spreads(layout: Layout) -> np.ndarray:
        return layout.devices % _expert_devices(layout) == 0

    def overlaps(layout: Layout) -> np.ndarray:
        both = (layout.expert_parallel > 1) & (layout.accumulation > 1)
        return both | (layout.expert_overlap == 0)

    setting = partial(_setting, held, names)
    splits = [0, 1] * (model.experts > 0) + [held.expert_tensor_parallel]
    return [
        setting("expert_tensor_parallel", splits, differs),
        setting("expert_parallel", expert.AXIS.degrees(model, held, cluster), spreads),
        setting("expert_overlap", [0, varied and model.experts > 0], overlaps),
    ]


def _expert_devices(layout: Layout) -> np.ndarray:
    """Those that hold one copy of all the routed experts."""
    return layout.pipeline_parallel * layout.expert_split * layout.expert_parallel


def _memory_settings(
    model: Model, cluster: Cluster, means: Means, held: Layout, names: Set[str]
) -> list[Setting]:
    """Recompute, sharding and offload."""

    def whole_groups(layout: Layout) -> np.ndarray:
        group = _grouped(layout).shard_size
        hybrid = (group < layout.devices) & (group > layout.model_parallel)
        tiles = (layout.devices % group == 0) & (group % layout.weight_ranks == 0)
        tiles = tiles & (group % _expert_devices(layout) == 0) & (layout.sharding > 0)
        return (layout.shard_size == ALL_DEVICES) | ((hybrid | ("shard_size" in names)) & tiles)

    def has_room(layout: Layout) -> np.ndarray:
        """Whether one node's host can hold the state, and the weights if they are offloaded."""
        state = (
            _STATE_BYTES * trained_params(model, layout) + (layout.offload == 2) * 2 * model.params
        )
        copies = np.where(layout.sharding > 0, 1, layout.devices)
        return (layout.nodes == 1) & (copies * state <= means.host_memory)

    def offloads(layout: Layout) -> np.ndarray:
        fetches = (layout.offload < 2) | (layout.sharding == 3)
        if "offload" in names:
            return fetches
        # An adapter's optimiser is too small to be worth moving.
        worthwhile = (layout.offload != 1) | (layout.lora_rank == 0)
        return fetches & worthwhile & ((layout.offload == 0) | has_room(layout))

    setting, groups = partial(_setting, held, names), cluster.devices_per_node * 2 ** np.arange(11)
    return [
        setting("recompute", range(0, 3, 1 if means.selective else 2)),
        setting("sharding", range(4)),
        setting(
            "shard_size", [*groups[groups <= _LARGEST_HYBRID_GROUP], ALL_DEVICES], whole_groups
        ),
        setting("offload", range(3), offloads),
    ]


def _dispatcher(held: Layout, names: Set[str], model: Model, runs: Test) -> Setting:
    """The framework's own, or else the plain all-to-all."""

    def is_usual_or_needed(layout: Layout) -> np.ndarray:
        own = np.asarray(runs(layout._replace(expert_dispatcher=np.float64(usual))))
        return (layout.expert_dispatcher == usual) == own

    if (usual := held.expert_dispatcher) and model.experts and "expert_dispatcher" not in names:
        return Setting("expert_dispatcher", np.array([0, usual]), is_usual_or_needed)
    return Setting("expert_dispatcher", np.array([usual]))


def _worth_running(runs: Test, names: Set[str], layout: Layout) -> np.ndarray:
    """On one device, a ZeRO stage is of use only to offload, or where nothing else runs."""
    idle = (layout.devices == 1) & (layout.sharding > 0) & (layout.offload == 0)
    if "sharding" in names or not idle.any():
        return np.asarray(runs(layout))
    return runs(layout) & ~(idle & runs(layout._replace(sharding=np.float64(0))))


def transformer_space(
    model: Model,
    base: Layout,
    cluster: Cluster,
    counts: np.ndarray,
    limits: Limits,
    global_batch: int | None,
    means: Means,
) -> LayoutSpace:
    """The layouts on `counts` of devices. `base` has the fields that are fixed, or held by flags.

    Raises `Excluded` if there are none.
    """
    held = limits.columns
    meshes = _meshes(model, base, cluster, counts, limits, global_batch)
    if not len(meshes):
        splits = f"into replicas that divide the global batch of {global_batch}"
        where = f"{counts[0]:,} devices do not split" if limits.devices else "no count splits"
        near = _nearest_count(counts[-1], held, global_batch)
        raise Excluded(f"the global batch binds: {where} {splits}. The nearest count is {near:,}")
    usual_most = _MOST_MICRO_BATCH_TOKENS / (1 if model.traced else base.sequence_length)
    most_batch = min(limits.max_batch_per_device or usual_most, model.batch_limit or np.inf)
    batches = batch_settings(limits, global_batch, max(int(most_batch), 1), 4 * MOST_ACCUMULATION)
    names, runs = held.keys(), partial(_runs, model, means.launcher)
    varied = means.launcher in LAUNCHERS.values()  # only its source tells what else it can do
    settings = (
        *batches,
        *_pipeline_settings(model, base, names, varied),
        *_expert_settings(model, cluster, base, names, varied),
        *_memory_settings(model, cluster, means, base, names),
        _dispatcher(base, names, model, runs),
    )
    space = LayoutSpace(meshes, settings, global_batch, partial(_worth_running, runs, names))
    space = space.usable()
    if not len(space.meshes) or not space.sample.size:
        given = {name for name in held.keys() & Layout._fields if not _is_plain(held, name)}
        given |= {name for name in Limits._fields[1:3] if getattr(limits, name)}
        flags = ", ".join(map(flag, sorted(given - {"sequence_length", "precision"})))
        chunks = ", in a multiple of the stages" * ("virtual_stages" in given)
        raise Excluded(
            f"no layout that can be launched agrees with {flags or '--devices'}. In this "
            f"framework, {means.launcher.rules}. The micro-steps must make up the global batch of "
            f"{global_batch}{chunks}. Drop one of the flags"
        )
    return space


def _is_plain(held: Any, name: str) -> bool:
    """Whether a choice is held where every framework can run it, as those that it lacks are."""
    return (
        held[name] == "none"
        if name in ("offload", "recompute")
        else "parallel" in name and held[name] == 1
    )


def _nearest_count(devices: int, held: Any, global_batch: int | None) -> int:
    """The nearest count that the held degrees and plain data parallelism fill."""
    replica = math.prod(held.get(name, 1) for name in DEGREES)
    return replica * nearest_divisor(global_batch or devices, devices / replica)
