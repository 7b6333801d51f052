"""The fitted cost of an all-reduce, for any size and layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.catalogue.measured import is_measured
from jaxscale.core.errors import InputError, JaxscaleError, warn
from jaxscale.core.evidence import UNKNOWN, Bandwidth, Estimate, Finding
from jaxscale.core.results import Result
from jaxscale.core.units import (
    MAX_DEVICES,
    format_bandwidth,
    listing,
    parse_bandwidth,
    parse_whole,
    plural,
)
from jaxscale.fitting.allreduce.curve import Curve, fit_curve
from jaxscale.fitting.allreduce.extrapolation import layout_time
from jaxscale.fitting.allreduce.findings import collapse_findings, network_findings, run_findings
from jaxscale.fitting.allreduce.sweeps import (
    Sweep,
    checked_rows,
    compare_sweeps,
    stored_sweep,
    sweeps_of,
)
from jaxscale.fitting.allreduce.traced import traced_curve, traced_findings, tracing
from jaxscale.fitting.allreduce.verdict import hardware_findings
from jaxscale.fitting.allreduce.words import layout_name, run_name
from jaxscale.readers.traces.transfers import WITH_WAIT


class Latency(NamedTuple):
    """Seconds for a whole all-reduce of the smallest message."""

    intra_node: Estimate
    inter_node: Estimate


@dataclass(frozen=True)
class CollectiveFit(Result):
    """A curve for each layout measured, in ascending order, and the runs behind them.

    Attributes:
        measured_on: a name in the catalogue, in place of the accelerator that the sweeps name.
        traced: what the times hold, if they are from a profiler trace and not a benchmark.
    """

    curves: tuple[Curve, ...]
    sweeps: tuple[Sweep, ...]
    devices_per_node: int | None
    emulated: bool
    warnings: tuple[str, ...]
    measured_on: str | None = None
    traced: str | None = None

    @property
    def bandwidth(self) -> Bandwidth:
        """The plateau of the largest layout inside a node, and of the largest across nodes."""
        return Bandwidth(*(curve.plateau if curve else UNKNOWN for curve in self._largest))

    @property
    def latency(self) -> Latency:
        """The latency of the same two layouts."""
        return Latency(*(curve.latency if curve else UNKNOWN for curve in self._largest))

    @property
    def _largest(self) -> tuple[Curve | None, Curve | None]:
        last = {curve.nodes > 1: curve for curve in self.curves}
        return last.get(False), last.get(True)

    def _alike(self, nodes: int) -> list[Curve]:
        """The curves across nodes, or for one node those inside a node."""
        return [curve for curve in self.curves if (curve.nodes > 1) == (nodes > 1)]

    def allreduce_time(
        self, size_bytes: ArrayLike, devices: ArrayLike, nodes: ArrayLike
    ) -> np.ndarray:
        """Seconds for one all-reduce. Arrays broadcast.

        Warns with JaxscaleWarning where the answer rests on an assumption more than on the sweeps.

        Raises:
            InputError: for several nodes when only one was measured, which says nothing of them.
        """
        size, devices, nodes = _checked_layouts(size_bytes, devices, nodes)
        seconds = np.zeros(size.shape)
        cautions: dict[str, None] = {}
        for count, spread in np.unique([devices.ravel(), nodes.ravel()], axis=1).T.tolist():
            if count > 1:
                here = (devices == count) & (nodes == spread)
                cautions |= dict.fromkeys(self._cautions(size[here].max(), count, spread))
                seconds[here] = layout_time(self.curves, size[here], count, spread, self.emulated)
        warn(cautions)
        return seconds[()]

    def _cautions(self, size: float, devices: int, nodes: int) -> list[str]:
        alike = self._alike(nodes)
        if nodes > 1 and not alike:
            raise InputError(
                f"nodes: {nodes}, but every all-reduce ran on one node, which says nothing of the "
                "network. Add a sweep on two or more nodes."
            )
        if not alike:
            return ["no all-reduce ran inside one node: its time is a bound, that across nodes."]
        cautions, per_node = [], {curve.per_node for curve in alike}
        if nodes > 2 and max(curve.nodes for curve in alike) == 2:
            cautions.append("only two nodes were measured, and two flatter. Measure four or more.")
        if nodes > 1 and len(per_node) == 1 and devices / nodes not in per_node:
            cautions.append(
                f"every sweep across nodes had {plural(alike[0].per_node, 'device')} a node. "
                "With another number, bandwidth depends on the network cards, and is a guess."
            )
        if all(c.plateau.status != "measured" and size > 2 * c.sizes[-1] for c in alike):
            cautions.append(
                f"the sweep ended at {units.format_bytes(alike[-1].sizes[-1])}, before its "
                "plateau, so larger messages may be quicker than predicted. Sweep to larger sizes."
            )
        return cautions

    def findings(self, link: float | str | None = None) -> list[Finding]:
        """What the sweeps show. `link` is one node's whole network rating, in one direction."""
        rating = None if link is None else parse_bandwidth(link, "--link")
        node = catalogue().find(self.measured_on) if self.measured_on else None
        hardware = node, rating, self.devices_per_node
        if node and node.provider:  # a cloud's node is known whole
            full_node = self.devices_per_node or node.devices_per_node
            hardware = node, rating or node.inter_node_bandwidth, full_node
        if self.traced:
            # A CPU has no usual bandwidth, but its network may have a rating.
            judged = [
                c for c in self._largest if c and (not self.emulated or (rating and c.nodes > 1))
            ]
            found = list(run_findings(self.sweeps)) if self.traced != WITH_WAIT else []
            return [*found, *traced_findings(judged, self.sweeps, self.traced, *hardware)]
        found = list(run_findings(self.sweeps))
        # A CPU's caches make its bandwidth fall with size, and it has no usual one.
        if not self.emulated:
            found += collapse_findings(self.sweeps)
            found += hardware_findings(self.curves, self.sweeps, *hardware)
        if across := self._alike(nodes=2):
            found += network_findings(across, rating, self.devices_per_node)
        return found

    def check_minimum(self, bandwidth: float | str) -> None:
        """Raise JaxscaleError if a run on the fullest nodes measured stayed below `bandwidth`.

        Partly filled nodes are not judged, because they may leave network cards idle.
        """
        least = parse_bandwidth(bandwidth, "--min-bandwidth")
        if self.traced == WITH_WAIT and any(curve.bandwidth < least for curve in self.curves):
            raise InputError(
                "--min-bandwidth: these traces bound the bandwidth only from below, so they cannot "
                "show that it is too low. Give the traces of all ranks, or a benchmark."
            )
        slow = []
        for curve in self.curves:
            if any(other.per_node > curve.per_node for other in self._alike(curve.nodes)):
                continue
            if curve.bandwidth < least:
                bound = "" if curve.plateau.status == "measured" else ", before its plateau"
                slow.append(f"{format_bandwidth(curve.bandwidth)} for {layout_name(curve)}{bound}")
                continue
            slow += [
                f"{format_bandwidth(run.bus_bandwidth)} in {run_name(run)}"
                for run in sweeps_of(curve, self.sweeps)
                if run.slowness > 1 and run.bus_bandwidth < least
            ]
        if slow:
            limit = format_bandwidth(least)
            raise JaxscaleError(
                f"bus bandwidth is below --min-bandwidth {limit}: {listing(slow, 4)}."
            )

    def _document(self) -> dict[str, Any]:
        return {
            "bandwidth": self.bandwidth,
            "latency": self.latency,
            "layouts": [curve.to_dict() for curve in self.curves],
            "sweeps": self.sweeps,
            "devices_per_node": self.devices_per_node,
            "emulated": self.emulated,
            "measured_on": self.measured_on,
            "traced": self.traced,
            "warnings": self.warnings,
        }

    @classmethod
    def from_dict(cls, section: Mapping[str, Any]) -> "CollectiveFit":
        """The fit that wrote `section`, without fitting again."""
        try:
            curves = tuple(map(Curve.from_dict, section["layouts"]))
            sweeps = map(stored_sweep, section["sweeps"])
            if not curves:
                raise ValueError("no layouts")
            settings = section["devices_per_node"], section["emulated"], tuple(section["warnings"])
            fit = cls(
                curves, tuple(sweeps), *settings, *map(section.get, ("measured_on", "traced"))
            )
            fit.findings()
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"the stored all-reduce fit is damaged ({error!r}). Fit the logs again."
            ) from None
        return fit


def fit_collectives(
    table: pd.DataFrame, *, devices_per_node: int | None = None, measured_on: str | None = None
) -> CollectiveFit:
    """Fit the all-reduce rows of a collectives table.

    `devices_per_node` places rows that do not give their nodes. `measured_on` names their hardware.
    """
    if devices_per_node is not None:
        devices_per_node = parse_whole(devices_per_node, "--devices-per-node", MAX_DEVICES)
    rows, notes = checked_rows(table, devices_per_node)
    if rows["emulated"].nunique() > 1:
        raise InputError("some all-reduces ran on emulated devices and some not. Fit them apart.")
    traced = tracing(rows, placed=not notes)
    curves: list[Curve] = []
    sweeps: list[Sweep] = []
    for _, layout in rows.groupby(["devices", "nodes"]):
        runs = compare_sweeps(layout)
        kept = layout[layout["sweep"].isin([key for key, run in runs.items() if run.fitted])]
        sweeps += runs.values()
        measured = kept["size_bytes"].to_numpy(), kept["time"].to_numpy()
        size = sweeps[-1].devices, sweeps[-1].nodes
        curves.append(traced_curve(kept, *size, traced) if traced else fit_curve(*measured, *size))
    short = [layout_name(curve) for curve in curves if curve.plateau.status != "measured"]
    if short and not traced:
        notes.append(
            f"bandwidth had not levelled off at the largest size for {listing(short, 4)}, so it is "
            "a lower bound. Sweep to larger sizes."
        )
    emulated = bool(rows["emulated"].any())
    node = None if measured_on is None else catalogue().find(measured_on, "--measured-on")
    # A stored benchmark describes this machine, and so cannot say what is usual.
    listed = node.name if node and not is_measured(measured_on) else None
    return CollectiveFit(
        tuple(curves), tuple(sweeps), devices_per_node, emulated, tuple(notes), listed, traced
    )


def _checked_layouts(*arguments: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        size, devices, nodes = np.broadcast_arrays(*(np.asarray(a, float) for a in arguments))
    except (TypeError, ValueError):
        raise InputError("size_bytes, devices and nodes must be numbers that broadcast.") from None
    if not (usable := np.isfinite(size) & (size >= 0)).all():
        raise InputError(f"size_bytes: {size[~usable][0]:g} cannot be used. Give zero or more.")
    for count, spread in np.unique([devices.ravel(), nodes.ravel()], axis=1).T.tolist():
        parse_whole(spread, "nodes", parse_whole(count, "devices", MAX_DEVICES))
    return size, devices.astype(int), nodes.astype(int)
