"""Two all-reduce benchmarks, on the layouts that both measured."""

from collections.abc import Iterator

import numpy as np

from jaxscale.analysis.comparison.differences import Difference, between
from jaxscale.core.evidence import Estimate
from jaxscale.core.units import listing
from jaxscale.fitting.allreduce.curve import Curve
from jaxscale.fitting.allreduce.fit import CollectiveFit
from jaxscale.fitting.allreduce.words import layout_name

# Latency moves between sweeps of a healthy cluster by more than one sweep's interval shows.
_LATENCY_TOLERANCE = 0.25
_LEAST_ERROR = 0.02


def _rate_at(curve: Curve, size: float) -> Estimate:
    """Bus bandwidth at one size, give or take twice the curve's mean error."""
    rate = float(np.interp(np.log(size), np.log(curve.sizes), curve.bus_bandwidths))
    spread = 1 + max(2 * curve.error, _LEAST_ERROR)
    return Estimate(rate, rate / spread, rate * spread, "measured")


def _on_layout(a: Curve, b: Curve, tolerance: float) -> Iterator[Difference]:
    where = {"devices": a.devices, "nodes": a.nodes}
    size = min(a.sizes[-1], b.sizes[-1])
    # Two lower bounds say nothing of each other, but a size that both swept does.
    if {a.plateau.status, b.plateau.status} != {"measured"} and size >= max(a.sizes[0], b.sizes[0]):
        rates = _rate_at(a, size), _rate_at(b, size)
        yield between("bus_bandwidth", "bytes/s", *rates, tolerance, **where, size_bytes=size)
    else:
        yield between("bus_bandwidth", "bytes/s", a.plateau, b.plateau, tolerance, **where)
    yield between("latency", "s", a.latency, b.latency, max(tolerance, _LATENCY_TOLERANCE), **where)


def differences(a: CollectiveFit, b: CollectiveFit, tolerance: float) -> Iterator[Difference]:
    """Bus bandwidth and latency on each shared layout."""
    others = {(curve.devices, curve.nodes): curve for curve in b.curves}
    for curve in a.curves:
        if other := others.get((curve.devices, curve.nodes)):
            yield from _on_layout(curve, other, tolerance)


def cautions(a: CollectiveFit, b: CollectiveFit) -> Iterator[str]:
    """The layouts that were left out."""
    ours, theirs = ([layout_name(curve) for curve in fit.curves] for fit in (a, b))
    for side, own, other in (("A", ours, theirs), ("B", theirs, ours)):
        if alone := [layout for layout in own if layout not in other]:
            yield f"Only {side} timed an all-reduce on {listing(alone, 4)}: that is not compared."
