"""Whether an all-reduce is as quick as its hardware usually is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxscale import laws
from jaxscale.core.catalogue import allreduce
from jaxscale.core.catalogue.hardware import Accelerator, Offer, catalogue
from jaxscale.core.evidence import Finding
from jaxscale.core.numerics import host_float64
from jaxscale.core.units import format_bandwidth, listing
from jaxscale.fitting.allreduce.curve import Curve, ring_factor
from jaxscale.fitting.allreduce.sweeps import Sweep, sweeps_of
from jaxscale.fitting.allreduce.words import layout_name, message_size

# Inside a node the usual range is of a few published figures, and a healthy run may reach this
# share of its low end. Between nodes the range is wide already.
_TOLERANCE = 0.8
# Seconds for one hop on a slow and on a quick machine. The quick ones are NCCL's own, rounded
# (src/graph/tuning.cc). The slow ones cover the A100 and EFA sweeps that are known to be healthy.
_HOP_INSIDE, _HOP_BETWEEN = np.array([12e-6, 4e-6]), np.array([250e-6, 50e-6])
_SMALLEST = 2**20  # bytes: below this, time is latency on any hardware


class Judgement(NamedTuple):
    """One layout at its largest size, beside what its hardware usually reaches.

    Attributes:
        hardware: the device's name. `accelerator` is its entry, if the catalogue has one.
        low, high: the usual bus bandwidth at that size. `plateau` is that at large sizes.
        link: the network's rating, if it is known.
    """

    curve: Curve
    hardware: str
    accelerator: Accelerator | None
    link: float | None
    plateau: allreduce.Usual
    low: float
    high: float

    @property
    def reached(self) -> float:
        """Bus bandwidth at the largest size."""
        return float(self.curve.bus_bandwidths[-1])

    @property
    def slow(self) -> bool:
        """Whether it lies clearly below the usual range."""
        return self.reached < self.low * (_TOLERANCE if self.curve.nodes == 1 else 1)

    @property
    def telling(self) -> bool:
        """Whether the size is large enough to show a slow link, and not only latency."""
        return self.curve.sizes[-1] >= 0.99 * _SMALLEST and (
            self.slow or self.low > self.plateau.low / 3
        )


def hardware_findings(
    curves: Sequence[Curve],
    sweeps: Sequence[Sweep],
    node: Offer | None,
    link: float | None,
    full_node: int | None,
) -> Iterator[Finding]:
    """A verdict inside a node, and one between nodes. `full_node` is the devices in one."""
    judged: list[Judgement] = []
    unjudged: list[Finding] = []
    for curve in curves:
        runs = [run for run in sweeps_of(curve, sweeps) if run.fitted]
        names = {node.name} if node else {run.accelerator for run in runs if run.accelerator}
        if len(names) != 1:
            continue
        name = names.pop()
        accelerator = node.accelerator if node else catalogue().identify(name)
        one = judge(curve, name, accelerator, link, full_node)
        faulty = any(run.collapse or run.wrong or (run.socket and run.nodes > 1) for run in runs)
        if one is None:
            unjudged.append(_no_usual_bandwidth(curve, name))
        elif not one.telling:
            unjudged.append(_too_small_to_judge(curve))
        elif one.slow or not faulty:
            judged.append(one)
    for slow, say in ((True, _bandwidth_below_expected), (False, _bandwidth_normal)):
        for across in (False, True):
            if alike := [j for j in judged if (j.slow, j.curve.nodes > 1) == (slow, across)]:
                yield say(alike)
    yield from unjudged[-1:]


def latencies(devices: int, nodes: int) -> np.ndarray:
    """Seconds on a slow and on a quick machine: a ring in each node, and a tree between them."""
    with host_float64():
        return np.asarray(
            laws.ring_allreduce_time(0.0, devices / nodes, 1.0, _HOP_INSIDE)
            + laws.tree_allreduce_time(0.0, nodes, 1.0, _HOP_BETWEEN)
        )


def judge(
    curve: Curve,
    name: str,
    accelerator: Accelerator | None,
    link: float | None,
    full_node: int | None,
) -> Judgement | None:
    """One layout beside the usual range. None where no range is known."""
    if curve.nodes > 1:
        usual = allreduce.between_nodes(accelerator, curve.per_node, link, full_node)
    else:
        usual = allreduce.inside_a_node(accelerator, curve.devices) if accelerator else None
    if usual is None:
        return None
    size, plateaus = curve.sizes[-1], np.array([usual.low, usual.high])
    seconds = ring_factor(curve.devices) * size / plateaus + latencies(curve.devices, curve.nodes)
    low, high = (ring_factor(curve.devices) * size / seconds).tolist()
    hardware = accelerator.name if accelerator else name
    return Judgement(curve, hardware, accelerator, link, usual, low, high)


def _beside_usual(one: Judgement, alike: Sequence[Judgement], quality: str) -> str:
    """One layout's figure beside the usual range, and the other layouts that are like it."""
    usual = " to ".join(dict.fromkeys(map(format_bandwidth, (one.low, one.high))))
    if one.curve.nodes == 2 or (one.curve.nodes > 2 and one.link is None):
        usual = f"{format_bandwidth(one.low)} or more"
    others = [
        f"{layout_name(other.curve)} ({format_bandwidth(other.reached)})"
        for other in alike
        if other is not one
    ]
    return (
        f"{layout_name(one.curve)} reach {format_bandwidth(one.reached)} at "
        f"{message_size(one.curve.sizes[-1])}, which is {quality} for {one.hardware}: {usual} is "
        f"usual at that size (from {one.plateau.source})."
    ) + (f" So are {listing(others, 4)}." if others else "")


def about_ratings(one: Judgement) -> str:
    """What the rating means inside a node, or which one the figure suits between nodes."""
    if one.curve.nodes > 1 and one.link is None:
        return (
            " This network's rating is not known. A healthy one of about "
            f"{one.reached * 8 / 0.9e9:,.0f} Gbit/s a node would give this figure: give --link to "
            "judge it by its own."
        )
    if one.curve.nodes > 1 or one.accelerator is None:
        return ""
    rating = one.accelerator.intra_node_bandwidth
    return (
        f" An advertised {format_bandwidth(2 * rating)} for {one.accelerator.link} counts both "
        f"directions. Bus bandwidth counts one, which is rated at {format_bandwidth(rating)}."
    )


def _bandwidth_normal(alike: Sequence[Judgement]) -> Finding:
    """`alike` are the normal layouts inside a node, or those between nodes, the largest last."""
    one = alike[-1]
    message = _beside_usual(one, alike, "normal" if one.reached >= one.low else "near normal")
    if one.curve.nodes == 1 and one.reached > 2 * one.plateau.high:
        message += " It is far above that range: check the device's name, and the units."
    elif one.low < 0.97 * one.plateau.low and one.reached < one.plateau.low:
        message += (
            f" {message_size(one.curve.sizes[-1])} is too small to reach the usual plateau of "
            f"{format_bandwidth(one.plateau.low)} or more: sweep to 8 GiB."
        )
    return Finding("bandwidth_normal", message + about_ratings(one))


def likely_causes(one: Judgement) -> str:
    """Why such links are slow, and what to look at next."""
    if one.curve.nodes > 1:
        return (
            "NCCL uses TCP or only some of the network cards, GPUDirect RDMA is off, or one link "
            "is degraded. Next, look for the network and its cards in NCCL_DEBUG=INFO, and sweep "
            "the nodes in pairs."
        )
    if one.accelerator and one.accelerator.link.startswith("PCIe"):
        return (
            "peer-to-peer copies are off or blocked by ACS, or a slot runs at too few lanes. Next, "
            "read `nvidia-smi topo -m` and the link widths in `lspci -vv`."
        )
    return (
        "traffic goes over PCIe because peer-to-peer copies are off or the tasks cannot see "
        "each other's GPUs, or a link is down. Next, check the topology and the links' state "
        "(`nvidia-smi topo -m`, `nvidia-smi nvlink -s`, or `rocm-smi --showtopo`)."
    )


def _bandwidth_below_expected(alike: Sequence[Judgement]) -> Finding:
    """`alike` are the slow layouts inside a node, or those between nodes."""
    one = min(alike, key=lambda other: other.reached / other.low)
    figures = _beside_usual(one, alike, "slow") + about_ratings(one)
    return Finding("bandwidth_below_expected", f"{figures} Likely causes: {likely_causes(one)}")


def _no_usual_bandwidth(curve: Curve, hardware: str) -> Finding:
    remedy = "Give --link." if curve.nodes > 1 else "Compare it with another node of the kind."
    return Finding(
        "bandwidth_not_judged",
        f"No usual bandwidth is known for {hardware} with {layout_name(curve)}. {remedy}",
    )


def _too_small_to_judge(curve: Curve) -> Finding:
    return Finding(
        "bandwidth_not_judged",
        f"The sweep of {layout_name(curve)} ends at {message_size(curve.sizes[-1])}, where time is "
        "mostly latency, so it cannot show whether the links are healthy. Sweep to 1 GiB or more.",
    )
