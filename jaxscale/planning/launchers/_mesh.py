"""The mesh and the shardings of a model that was traced from JAX."""

from typing import Any

from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.planning.launchers._launcher import Launch, Launcher

_LINES = """\
import jax
from jax.experimental.mesh_utils import create_device_mesh
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
{hosts}grid = create_device_mesh({shape}, jax.devices()[:{devices}], allow_split_physical_axes=True)
mesh = Mesh(grid, ("replica", "shard"))
batch_sharding = NamedSharding(mesh, P(("replica", "shard")))
micro_batch, accumulation = {micro_batch}, {accumulation}  # samples over all the devices
def whole(array): return NamedSharding(mesh, P())
{split}param_sharding, state_sharding = {params}, {state}  # for jax.tree.map
def by_sample(x): return jax.lax.with_sharding_constraint(x, batch_sharding){advice}"""
_ADVICE = (
    "\n# Pass each layer's output through by_sample, or XLA may gather the batch, not the weights."
)
_SPLIT = """\
def split(array):  # along its longest axis that divides evenly
    sizes = [size * (size % {group} == 0) for size in array.shape]
    if not any(sizes): return whole(array)
    return NamedSharding(mesh, P(*[None] * sizes.index(max(sizes)), "shard"))
"""


def _lines(launch: Launch) -> list[str]:
    choice, stage = launch.choice, launch.layout.sharding
    group = choice.shard_size or 1
    hosts = f"# First call jax.distributed.initialize() on each of the {choice.nodes} hosts.\n"
    return _LINES.format(
        hosts=hosts * (choice.nodes > 1),
        shape=(choice.devices // group, group),
        devices=choice.devices,
        micro_batch=choice.devices * choice.batch_per_device,
        accumulation=choice.accumulation,
        split=_SPLIT.format(group=group) * (stage > 0),
        advice=_ADVICE * (stage == 3),
        params="split" if stage == 3 else "whole",
        state="split" if stage else "whole",
    ).splitlines()


def _can_run(model: Model, layout: Layout) -> Any:
    divides = model.shard_limit % layout.shard_size == 0
    return (layout.sharding == 0) | ((layout.sharding != 2) & divides)


MESH = Launcher(
    makers=None,
    can_run=_can_run,
    rules="there is no zero2, and a sharding group must divide an axis of the weights",
    lines=_lines,
)
