"""Whether an all-reduce is as quick as its hardware usually is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxscale import laws
from jaxscale.core.catalogue import allreduce
from jaxscale.core.catalogue.hardware import Accelerator, catalogue
from jaxscale.core.evidence import Finding
from jaxscale.core.numerics import host_float64
from jaxscale.fitting.allreduce import words
from jaxscale.fitting.allreduce.curve import Curve, ring_factor

if TYPE_CHECKING:
    from jaxscale.fitting.allreduce.fit import CollectiveFit

_TOLERANCE = 0.8  # a layout is slow below this share of the usual range's low end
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
        return self.reached < _TOLERANCE * self.low

    @property
    def telling(self) -> bool:
        """Whether the size is large enough to show a slow link, and not only latency."""
        return self.curve.sizes[-1] >= 0.99 * _SMALLEST and (
            self.slow or self.low > self.plateau.low / 3
        )


def hardware_findings(fit: "CollectiveFit", link: float | None) -> Iterator[Finding]:
    """Collapses, and a verdict inside a node and one between nodes."""
    if fit.emulated:  # a CPU's caches make its bandwidth fall with size, and it has no usual one
        return
    if collapsed := [run for run in fit.sweeps if run.collapse]:
        yield words.bandwidth_collapse(collapsed)
    node = catalogue().find(fit.measured_on) if fit.measured_on else None
    full_node = fit.devices_per_node
    if node and node.provider:
        link, full_node = link or node.inter_node_bandwidth, full_node or node.devices_per_node
    judged: list[Judgement] = []
    unjudged: list[Finding] = []
    for curve in fit.curves:
        runs = [run for run in fit.sweeps_of(curve) if run.fitted]
        names = {node.name} if node else {run.accelerator for run in runs if run.accelerator}
        if len(names) != 1:
            continue
        name = names.pop()
        accelerator = node.accelerator if node else catalogue().identify(name)
        one = _judge(curve, name, accelerator, link, full_node)
        faulty = any(run.collapse or run.wrong or (run.socket and run.nodes > 1) for run in runs)
        if one is None:
            unjudged.append(words.no_usual_bandwidth(curve, name))
        elif not one.telling:
            unjudged.append(words.too_small_to_judge(curve))
        elif one.slow or not faulty:
            judged.append(one)
    for slow, say in ((True, words.bandwidth_below_expected), (False, words.bandwidth_normal)):
        for across in (False, True):
            if alike := [j for j in judged if (j.slow, j.curve.nodes > 1) == (slow, across)]:
                yield say(alike)
    yield from unjudged[-1:]


def _judge(
    curve: Curve,
    name: str,
    accelerator: Accelerator | None,
    link: float | None,
    full_node: int | None,
) -> Judgement | None:
    if curve.nodes > 1:
        usual = allreduce.between_nodes(accelerator, curve.per_node, link, full_node)
    else:
        usual = allreduce.inside_a_node(accelerator, curve.devices) if accelerator else None
    if usual is None:
        return None
    size, plateaus = curve.sizes[-1], np.array([usual.low, usual.high])
    with host_float64():
        # A ring's transfer, with the latency of a ring in each node and of a tree between them.
        seconds = np.asarray(
            laws.ring_allreduce_time(size, curve.devices, plateaus)
            + laws.ring_allreduce_time(0.0, curve.per_node, plateaus, _HOP_INSIDE)
            + laws.tree_allreduce_time(0.0, curve.nodes, plateaus, _HOP_BETWEEN)
        )
    low, high = (ring_factor(curve.devices) * size / seconds).tolist()
    hardware = accelerator.name if accelerator else name
    return Judgement(curve, hardware, accelerator, link, usual, low, high)
