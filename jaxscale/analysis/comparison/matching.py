"""Where to compare two training fits: the same devices, nodes and batch, as far as both allow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxscale.core.layout import Layout
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request
from jaxscale.fitting.rows import Rows

FitPair = tuple[Posterior, Posterior]
RunShape = tuple[float, ...]  # devices, nodes, batch per device, accumulation
_MOST_SIZES = 8


class Match(NamedTuple):
    """One device count, as a layout for each fit.

    Attributes:
        both_ran: whether each fit has a run at exactly its layout.
        extrapolated: whether it lies outside either fit's range of devices or of batches.
    """

    a: RunShape
    b: RunShape
    both_ran: bool
    extrapolated: bool


def shapes(layout: Layout) -> np.ndarray:
    """A `RunShape` for each layout, one a row."""
    return np.transpose(
        [layout.devices, layout.nodes, layout.batch_per_device, layout.accumulation]
    )


def runs_of(fit: Posterior) -> Rows:
    """The runs of its usual job."""
    return fit.runs.take(fit.usual.runs)


def _model_parallel(fit: Posterior) -> int:
    return round(runs_of(fit).layout.model_parallel[0])


def batches_match(fits: FitPair) -> bool:
    """Whether a batch means the same in both fits."""
    return all(fit.known.batch for fit in fits) and len(set(map(_model_parallel, fits))) == 1


def _shared(fits: FitPair) -> dict[int, Match]:
    """For each device count, a match that both ran: the fewest nodes, then the largest batch."""
    # Two clusters with nodes of different sizes cannot match in nodes.
    same_nodes = len({fit.usual.columns["devices_per_node"] for fit in fits}) == 1
    matched = np.array([True, same_nodes, *[batches_match(fits)] * 2])
    ran = []
    for fit in fits:
        layouts = np.unique(shapes(runs_of(fit).layout), axis=0)
        best_last = layouts[np.lexsort((layouts[:, 2] * layouts[:, 3], -layouts[:, 1]))]
        ran.append({tuple(row[matched]): tuple(row) for row in best_last})
    a, b = ran
    return {int(key[0]): Match(a[key], b[key], True, False) for key in a if key in b}


def _inside(value: float, measured: np.ndarray) -> bool:
    return bool(0.98 * measured.min() <= value <= 1.02 * measured.max())


def _predicted(fits: FitPair, devices: int) -> Match:
    """Full nodes, at A's usual batch, or at B's if only that lies in the other's range."""
    a, b = (tuple(shapes(request(fit, devices=devices).layout)[0]) for fit in fits)
    ran = [runs_of(fit).layout for fit in fits]
    inside = all(_inside(devices, runs.devices) for runs in ran)
    if not batches_match(fits):
        return Match(a, b, False, not inside)
    usable = [x for x in (a, b) if all(_inside(x[2], runs.batch_per_device) for runs in ran)]
    batch = (usable or [a])[0][2:]
    return Match(a[:2] + batch, b[:2] + batch, False, not (inside and usable))


def _usual_sizes(fits: FitPair) -> list[int]:
    """The counts that either ran inside the other's range, or else the largest of each."""
    a, b = (np.unique(runs_of(fit).layout.devices).astype(int).tolist() for fit in fits)
    step = math.lcm(*map(_model_parallel, fits))
    inside = {n for n in a + b if max(a[0], b[0]) <= n <= min(a[-1], b[-1]) and n % step == 0}
    return sorted(inside or {step * math.ceil(sizes[-1] / step) for sizes in (a, b)})


def choose(fits: FitPair, devices: Sequence[int] | None) -> list[Match]:
    """A match for each of `devices`. By default, for a spread of the counts that both ran."""
    shared = _shared(fits)
    if devices is None:
        sizes = sorted(shared) or _usual_sizes(fits)
        devices = [sizes[round(place)] for place in np.linspace(0, len(sizes) - 1, _MOST_SIZES)]
    return [shared.get(size) or _predicted(fits, size) for size in sorted(set(devices))]
