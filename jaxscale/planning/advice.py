"""The warnings and the refusals that go with a plan or a forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxscale.core.catalogue.hardware import Offer, pod_warnings
from jaxscale.core.layout import Layout
from jaxscale.core.units import format_bytes, format_count, plural
from jaxscale.fitting.scaling.prediction import cautions
from jaxscale.planning.limits import Limits
from jaxscale.planning.memory import ModelState, largest_batches, state_of
from jaxscale.planning.scenario import Scenario
from jaxscale.planning.workload import Workload, WorkRequest
from jaxscale.readers.counts import accelerator_in

_MOST_TOKENS_A_STEP = 3e8
_NOTABLE_STALLS = 0.02
LESS_THAN_A_STEP = "The work is less than one step. Write 300B for billions, or 1T for a trillion."


def state_too_large(state: ModelState, offer: Offer, nodes: int, devices: int) -> str:
    """Why a model does not fit even on the most `nodes`, and what would hold it."""
    memory, whole = offer.memory or np.inf, float(state._replace(model_parallel=1).per_device(1))
    least = plural(whole // (memory * offer.devices_per_node) + 1, "node")
    flags = "--max-nodes, --shard-size" if state.sharding == "fsdp" else "--sharding fsdp"
    return (
        "memory binds: weights, gradients and optimiser state take "
        f"{format_bytes(float(state.per_device(devices)))} a device even on {plural(nodes, 'node')}"
        f", and a device has {format_bytes(memory)}. The nearest that holds them is full sharding "
        f"over {least} ({flags})"
    )


def no_split(global_batch: int, limits: Limits, nodes: np.ndarray, replicas: int) -> str:
    """Why no count of `nodes` splits the batch. The fewest of them hold `replicas`."""
    block = replicas * (limits.batch_per_device or 1) * (limits.accumulation or 1)
    both = limits.batch_per_device and limits.accumulation
    nearest = block * (1 if both else max(round(global_batch / block), 1))
    return (
        f"the global batch binds: no count from {nodes[0]} to {plural(nodes[-1], 'node')} splits "
        f"{global_batch:,.0f} into the batches allowed. The nearest on {plural(nodes[0], 'node')} "
        f"is --global-batch {nearest:.0f}"
    )


def listed_price(offer: Offer) -> str:
    """The assumption that the catalogue's price holds."""
    date = (offer.sources or {})["price_per_hour"]["date"]
    return f"an indicative list price in US dollars ({date}; --offers, --price-per-hour)"


def batch_in_tokens(batch: float, sequence_length: int | None) -> list[str]:
    """A warning if a batch is so large that it was probably typed in tokens."""
    if not sequence_length or batch * sequence_length <= _MOST_TOKENS_A_STEP:
        return []
    return [
        f"Batches are counted in sequences, so {batch:,.0f} is "
        f"{format_count(batch * sequence_length)} tokens a step. If you meant tokens, divide by "
        f"{sequence_length:,}."
    ]


def _memory_warnings(scenario: Scenario, layouts: Layout, optimizer: str | None) -> list[str]:
    devices, batches = layouts.devices, layouts.batch_per_device
    memory = scenario.offer.memory
    state = state_of(scenario.training, optimizer).per_device(devices)
    if memory and state.max() > memory:
        return [
            f"On {plural(devices[state.argmax()], 'device')}, weights, gradients and optimiser "
            f"state take {format_bytes(state.max())} each, and a device has {format_bytes(memory)}."
        ]
    crowded = batches > largest_batches(scenario, devices, optimizer) * 1.001
    # The fit itself warns of a batch above all that were measured.
    over = np.flatnonzero(crowded & (batches <= scenario.measured.runs.batch_per_device.max()))
    if not over.size or not scenario.training.job.batch_known:
        return []
    return [
        f"No measured run shows that a batch of {batches[over[0]]:g} fits in memory on "
        f"{plural(devices[over[0]], 'device')}. Try a few steps first."
    ]


def layout_warnings(
    scenario: Scenario,
    work: WorkRequest,
    layouts: Layout,
    batch_grows: bool,
    optimizer: str | None = None,
) -> list[str]:
    """Warnings about layouts of a job of unknown shape."""
    job = scenario.training.job
    found = [*scenario.warnings, *cautions(scenario.training, layouts)]
    found += _memory_warnings(scenario, layouts, optimizer)
    found += pod_warnings(scenario.offer, layouts.devices.max())
    if scenario.assumptions:
        elsewhere = scenario.offer.name != scenario.origin.name
        found.append(
            f"The job was not measured {f'on {scenario.offer.name}' if elsewhere else 'this way'}, "
            "so its speed is an estimate. Before you commit, measure it on one node and on two."
        )
    batch = layouts.global_batch.max()
    if not batch_grows:
        critical = work.critical_batch.value if work.critical_batch else None
        found += batch_in_tokens(max(batch, critical or 0), job.sequence_length)
    if batch_grows and work.critical_batch is None:
        least = scenario.measured.runs.layout.global_batch.min()
        size = f", here to {batch:,.0f}" if job.batch_known and batch > least else ""
        found.append(
            f"The global batch grows with the devices{size}, and that is assumed free: the same "
            "work is taken to reach the same quality. Give --critical-batch or --global-batch."
        )
    return found


def work_warnings(scenario: Scenario, work: Workload) -> list[str]:
    """Warnings about the work, and about the share of time that goes to it."""
    found, stalls = [], scenario.stall_share
    if work.goodput == 1 and work.failures is None and stalls > _NOTABLE_STALLS:
        found.append(
            f"Stalls such as checkpoints took {stalls:.1%} of the measured runs' time, and these "
            f"figures leave them out. Give --goodput {1 - stalls:.2f}, or less for failures."
        )
    smallest = scenario.measured.runs.layout.global_batch.min()
    if scenario.training.job.batch_known and work.samples < smallest:
        found.append(LESS_THAN_A_STEP)
    return found


def offer_warnings(origin: Offer, offers: Sequence[Offer]) -> list[str]:
    """A warning if offers are named for different devices, but do not say how fast those are."""
    silent = [one for one in offers if one.accelerator is None and one.relative_speed is None]
    names = [one.name for one in (*silent, origin.accelerator or origin)]
    if len({accelerator_in(name) for name in names} - {None}) < 2:
        return []
    return [
        "The offers are named for different devices, but are all taken to be as fast as the "
        "measured one. Add a column accelerator, with --measured-on, or relative_speed."
    ]


def rate_warnings(schedule: dict[str, Any], optimizer: str | None, told_base: bool) -> list[str]:
    """What a plan's learning rate had to take for granted."""
    found = list(schedule["warnings"])
    if not told_base:
        found.append(
            f"--base-lr is taken to have been tuned at a global batch of "
            f"{schedule['base_batch']:,}, the smallest measured. If it was not, give --base-batch."
        )
    if optimizer is None:
        found.append(
            "The learning rate follows the linear rule, for SGD. With --optimizer adam it is "
            f"{schedule['rates']['sqrt']:.3g}."
        )
    return found
