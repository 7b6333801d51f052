"""An estimate from a model's size alone: communication, and what it costs in efficiency."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale import laws
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue, pod_warnings
from jaxscale.core.errors import InputError
from jaxscale.core.evidence import summarise
from jaxscale.core.layout import MOMENT_BYTES, Layout
from jaxscale.core.numerics import host_float64
from jaxscale.core.results import Result
from jaxscale.core.storage import header
from jaxscale.fitting.scaling.completion import complete
from jaxscale.fitting.scaling.evaluation import over_draws
from jaxscale.fitting.scaling.inference import prior_draws
from jaxscale.fitting.scaling.job import Facts
from jaxscale.fitting.scaling.priors import TYPICAL_LINK_SHARE
from jaxscale.fitting.scaling.vouching import state_bytes
from jaxscale.fitting.sizes import parse_sizes
from jaxscale.planning.offers import Amount, optional
from jaxscale.readers.keywords import parse_columns

# The columns that say nothing of a model's shape, or of a layout that needs one.
BY_SIZE = {
    "params", "gradient_dtype", "sharding", "optimizer", "devices", "accumulation",
    "devices_per_node", "link", "intra_node_bandwidth", "flops", "device_memory",
}  # fmt: skip
_HOP_LATENCY = 2e-6  # seconds for each hop of a ring
_UTILISATION = 0.4
_PCIE = 31.5e9


@dataclass(frozen=True, eq=False)
class Estimation(Result):
    """What `estimate` returns. `predictions` has a row for each layout."""

    params: float
    gradient_bytes: float
    predictions: pd.DataFrame
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]

    def _document(self) -> dict[str, Any]:
        return header("jaxscale.estimate") | vars(self)


@dataclass(frozen=True, eq=False)
class SizeEstimation(Estimation):
    """The estimate from a model's size. `hardware` holds the name and the ratings of a node."""

    compute_time: float | None
    sharding: str
    optimizer: str
    hardware: Mapping[str, Any]


class _Step(NamedTuple):
    gradient_bytes: float
    weight_bytes: float
    sharding: str
    accumulation: int
    compute_time: float | None
    compute_spread: float


def _typical_network(node: Offer, notes: list[str]) -> float | None:
    """The commonest network among the catalogue's nodes with the same accelerator."""
    alike = [one for one in catalogue().nodes if one.accelerator == node.accelerator]
    ratings = sorted(one.inter_node_bandwidth for one in alike if one.inter_node_bandwidth)
    if node.provider or not ratings:
        return None
    rating = max(ratings, key=ratings.count)
    notes.append(f"a network of {rating * 8 / 1e9:,.0f} Gbit/s a node, as clouds sell it (--link)")
    return rating


def _node(hardware: str | None, typed: dict[str, Any], notes: list[str]) -> Offer:
    """The named node, with what the user typed laid over it."""
    node = Offer("typed", 8) if hardware is None else catalogue().find(hardware)
    node = node._replace(**{name: value for name, value in typed.items() if value is not None})
    if typed["devices_per_node"] is None and node.provider is None:
        notes.append(f"{units.plural(node.devices_per_node, 'device')} a node (--devices-per-node)")
    if node.inter_node_bandwidth is None:
        node = node._replace(inter_node_bandwidth=_typical_network(node, notes))
    if node.intra_node_bandwidth is None:
        if node.inter_node_bandwidth is None:
            raise InputError("No link is known. Give --hardware, --link or --intra-node-bandwidth.")
        inside = max(_PCIE, node.inter_node_bandwidth)
        node = node._replace(intra_node_bandwidth=inside)
        if node.devices_per_node > 1:
            speed = units.format_bandwidth(inside)
            notes.append(f"{speed} inside a node (--hardware, --intra-node-bandwidth)")
    return node


def _compute_from_work(
    work: float, node: Offer, flops: float | None, utilisation: Amount, notes: list[str]
) -> tuple[float, float]:
    """Seconds for `work` FLOPs, and the standard deviation of their log."""
    peak = flops or (node.accelerator.flops if node.accelerator else None)
    if peak is None:
        raise InputError("--tokens-per-device needs the device's peak. Give --hardware or --flops.")
    notes.append("6 FLOPs a parameter a token")
    if utilisation is None:
        notes.append(f"compute reaches about {_UTILISATION:.0%} of the peak (--utilisation)")
        return work / (peak * _UTILISATION), 0.3
    share = units.parse_share(utilisation, "--utilisation")
    if share == 0:
        raise InputError(f"--utilisation: {utilisation} does no work. Write a share such as 0.4.")
    return work / (peak * share), 0.1


def _device_counts(devices: Any, node: Offer) -> np.ndarray:
    per_node = node.devices_per_node
    if devices is None:
        sizes = [1, 2, 4, 8, 16, 64] if node.inter_node_bandwidth else [1]
        devices = [per_node * nodes for nodes in sizes if per_node * nodes > 1] or [1]
    counts = np.array(parse_sizes(devices, "devices"))
    if counts.max() > per_node and node.inter_node_bandwidth is None:
        raise InputError(
            f"--devices: {counts.max()} devices need several nodes of {per_node}, and the network "
            "is not known. Give --link, such as 100Gbit/s."
        )
    return counts


def _efficiencies(
    job: _Step, facts: Facts, node: Offer, devices: np.ndarray
) -> list[dict[str, Any]]:
    """The law under the prior, given only one device's step and the links' ratings."""
    alone = pd.DataFrame({"devices": [1], "step_time": [job.compute_time]})
    described, runs = complete(alone, facts)
    draws = prior_draws(described, runs, doubt=job.compute_spread)
    # The loader is taken to keep up, and a share of the peak allows for a crowded node already.
    crowding = draws.contention * (job.compute_spread == 0)
    draws = draws._replace(loader_time=0 * draws.loader_time, contention=crowding)
    cluster = described.cluster._replace(
        intra_node_bandwidth=node.intra_node_bandwidth, link=node.inter_node_bandwidth or 1.0
    )
    layout = runs.layout._replace(devices=devices, nodes=np.ceil(devices / node.devices_per_node))
    steps, rows = over_draws(draws, described.model, layout, cluster), []
    for compute, total in zip(steps.compute, steps.total, strict=True):
        value, low, high, _ = summarise(compute / total, "assumed")
        interval = {"efficiency": value, "efficiency_low": low, "efficiency_high": high}
        rows.append({"step_time": np.median(total), **interval})
    return rows


def _row(job: _Step, node: Offer, devices: int) -> dict[str, Any]:
    nodes = -(-devices // node.devices_per_node)
    inside = node.intra_node_bandwidth if devices > nodes else None
    across = node.inter_node_bandwidth if nodes > 1 else None
    rating = min(inside or np.inf, across or np.inf)
    ring = float(laws.ring_allreduce_time(job.gradient_bytes, devices, rating))
    delay = float(laws.ring_allreduce_time(0.0, devices, rating, _HOP_LATENCY))
    sizes = job.gradient_bytes, job.weight_bytes
    moving = laws.sharded_communication_time(
        *sizes, devices, rating, job.sharding, job.accumulation
    )
    return {
        "devices": devices,
        "nodes": nodes,
        "bandwidth": rating,
        "ring_time": ring,
        "allreduce_time": ring + delay,
        "communication_time": float(moving) + delay,
        "ratio": job.compute_time and (float(moving) + delay) / job.compute_time,
        **dict.fromkeys(("step_time", "efficiency", "efficiency_low", "efficiency_high")),
        "status": "assumed",
    }


def _memory_warnings(rows: list[dict[str, Any]], node: Offer) -> list[str]:
    over = [row for row in rows if node.memory and row["memory"] > node.memory]
    if not over or node.memory is None:
        return []
    worst = max(over, key=lambda row: row["devices"])
    return [
        f"On {units.plural(worst['devices'], 'device')}, weights, gradients and optimiser state "
        f"take {units.format_bytes(worst['memory'])} each, and a device has "
        f"{units.format_bytes(node.memory)}. Shard them over more devices (--sharding fsdp)."
    ]


def estimate_by_size(
    hardware: str | None,
    given: dict[str, Any],
    compute_time: Amount,
    tokens_per_device: Amount,
    utilisation: Amount,
    overlap: Amount,
) -> Estimation:
    """See `estimate`. Times are at the links' ratings, so that they can be checked by hand.

    Efficiency is relative to one device, and allows for links that reach less than their rating.
    """
    columns = parse_columns(**given | {"devices": None})
    count, sharding, steps = (
        columns["params"],
        columns.get("sharding", "none"),
        columns.get("accumulation", 1),
    )
    width, optimizer = (
        units.DTYPE_BYTES[columns.get("gradient_dtype", "fp32")],
        columns.get("optimizer"),
    )
    size, notes = (
        count * width,
        [] if "gradient_dtype" in columns else ["fp32 gradients (--gradient-dtype)"],
    )
    typed = {
        "devices_per_node": columns.get("devices_per_node"),
        "inter_node_bandwidth": columns.get("link"),
        "intra_node_bandwidth": columns.get("intra_node_bandwidth"),
        "memory": columns.get("device_memory"),
    }
    node = _node(hardware, typed, notes)
    compute, spread = optional(units.parse_duration, compute_time, "--compute-time"), 0.0
    if compute is not None and (tokens_per_device, utilisation) != (None, None):
        raise InputError("Give --compute-time or --tokens-per-device with --utilisation, not both.")
    if tokens_per_device is not None:
        work = 6 * count * units.parse_count(tokens_per_device, "--tokens-per-device")
        compute, spread = _compute_from_work(work, node, columns.get("flops"), utilisation, notes)
    if compute is not None and not 1e-9 <= compute <= 1e9:
        raise InputError(f"A step of {compute:.3g} s is out of range. Check the compute's units.")
    job = _Step(size, count * (2 if width < 4 else 4), sharding, steps, compute, spread)
    hidden = optional(units.parse_share, overlap, "--overlap")
    counts, moments = _device_counts(given.get("devices"), node), MOMENT_BYTES[optimizer or "adam"]
    layouts = Layout.of(
        devices=counts, sharding=sharding, gradient_width=width, moment_bytes=moments
    )
    with host_float64():
        rows = [_row(job, node, n) for n in counts.tolist()]
    for row, state in zip(rows, state_bytes(count, layouts), strict=True):
        row["memory"] = state
    if compute is not None:
        facts = Facts(count, size, None, node.devices_per_node, sharding, overlap=hidden)
        facts = facts._replace(batch_per_device=1, accumulation=steps)
        for row, found in zip(rows, _efficiencies(job, facts, node, counts), strict=True):
            row.update(found)
        notes.append(f"for efficiency, links reach about {TYPICAL_LINK_SHARE:.0%} of their rating")
        if hidden is None:
            notes.append("communication hides behind about half of compute (--overlap)")
    if sharding == "none":
        notes.append("no sharding (--sharding)")
    if optimizer is None:
        notes.append("Adam's state in memory (--optimizer)")
    return SizeEstimation(
        params=count,
        gradient_bytes=size,
        compute_time=compute,
        sharding=sharding,
        optimizer=optimizer or "adam",
        hardware={"name": hardware and node.name, **{key: getattr(node, key) for key in typed}},
        predictions=pd.DataFrame(rows),
        assumptions=tuple(notes),
        warnings=(*_memory_warnings(rows, node), *pod_warnings(node, counts.max())),
    )
