"""Collectives that a profiler timed during training: their bandwidth, and what it proves.

A job sends few sizes, shares its devices with compute, and may wait for a slow rank inside a
collective. So a trace can clear a network easily, and convicts one only by a wide margin.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.evidence import Estimate, Finding, at_least, at_most
from jaxscale.core.units import format_bandwidth
from jaxscale.fitting.allreduce import verdict
from jaxscale.fitting.allreduce.curve import Curve, ring_factor
from jaxscale.fitting.allreduce.sweeps import Sweep, sweeps_of
from jaxscale.fitting.allreduce.words import layout_name, message_size
from jaxscale.readers.traces.transfers import TRANSFER, WITH_WAIT

UNPLACED = "transfer, on unknown nodes"
_IN_TRAINING = 0.5  # of a benchmark's bandwidth, which a healthy job's collectives still reach
_LONG = 10  # times a slow machine's latency, from which a collective's time is its transfer
_LARGE = 4  # sizes within this factor of the largest give the bandwidth
_LEAST_ERROR = 0.1
_DOUBTS = {
    WITH_WAIT: "These times may be mostly waiting for other ranks, so they cannot show a slow "
    "link. `jaxscale bench` times the links alone.",
    UNPLACED: "The traces do not say which links were used. Give --devices-per-node.",
    TRANSFER: "Collectives run slower beside compute, so that does not show a slow link. "
    "`jaxscale bench` times the links alone.",
}


def tracing(rows: pd.DataFrame, placed: bool) -> str | None:
    """What the times of traced rows hold. None for a benchmark's."""
    if not rows["traced"].any():
        return None
    return WITH_WAIT if (rows["traced"] != TRANSFER).any() else TRANSFER if placed else UNPLACED


def traced_curve(rows: pd.DataFrame, devices: int, nodes: int, traced: str) -> Curve:
    """The times of one layout as they are: there are too few sizes to fit."""
    by_size = rows.groupby("size_bytes")["time"].agg("min" if traced == WITH_WAIT else "median")
    sizes, times = by_size.index.to_numpy(float), by_size.to_numpy(float)
    large = sizes * _LARGE >= sizes[-1]
    rates = ring_factor(devices) * sizes / times
    rate = float(ring_factor(devices) * sizes[large].sum() / times[large].sum())
    error = float(np.abs(np.log(rates[large] / rate)).mean())
    if traced == WITH_WAIT:
        plateau = at_least(rate := float(rates.max()))
    elif times[large].mean() < _LONG * verdict.latencies(devices, nodes)[0]:
        plateau = at_least(rate)
    else:
        spread = 1 + max(error, _LEAST_ERROR)
        plateau = Estimate(rate, rate / spread, rate * spread, "measured")
    # A larger message is never quicker: where it seems so, the smaller one held a wait.
    times = np.minimum.accumulate(times[::-1])[::-1]
    points = tuple(sizes.tolist()), tuple(times.tolist())
    return Curve(devices, nodes, *points, plateau, at_most(times[0]), rate, error)


def traced_findings(
    curves: Sequence[Curve],
    sweeps: Sequence[Sweep],
    traced: str,
    node: Offer | None,
    link: float | None,
    full_node: int | None,
) -> Iterator[Finding]:
    """A verdict on each of `curves`, beside what a benchmark of its largest size would reach."""
    for curve in curves:
        name = node.name if node else sweeps_of(curve, sweeps)[0].accelerator or ""
        accelerator = node.accelerator if node else catalogue().identify(name)
        one = verdict.judge(curve, name or "this network", accelerator, link, full_node)
        least = "" if curve.plateau.status == "measured" else "at least "
        reached = (
            f"In training, the collectives of {layout_name(curve)} reach {least}"
            f"{format_bandwidth(curve.bandwidth)}, at up to {message_size(curve.sizes[-1])}."
        )
        if one is None:
            remedy = "--link" if curve.nodes > 1 else "--measured-on"
            unknown = f"No usual figure is known here: give {remedy}."
            doubt = f" {_DOUBTS[traced]}" * (traced != TRANSFER)
            yield Finding("bandwidth_not_judged", f"{reached} {unknown}{doubt}")
            continue
        reached += (
            f" A benchmark on {one.hardware} usually gives {format_bandwidth(one.low)} or more at "
            "that size."
        )
        best = max(curve.bandwidth, one.reached)
        if traced == TRANSFER and one.telling and best < _IN_TRAINING * one.low:
            yield Finding(
                "bandwidth_below_expected",
                f"{reached} Waiting for other ranks is left out. Confirm it with `jaxscale bench`. "
                f"Likely causes: {verdict.likely_causes(one)}",
            )
        elif one.slow or traced == UNPLACED:
            yield Finding("bandwidth_not_judged", f"{reached} {_DOUBTS[traced]}")
        elif one.telling:
            quality = "normal" if best >= one.low else "near normal"
            rating = verdict.about_ratings(one) if curve.nodes > 1 else ""
            yield Finding("bandwidth_normal", f"{reached} So that is {quality}.{rating}")
        else:
            small = "Such a size times mostly latency. `jaxscale bench` times larger ones."
            yield Finding("bandwidth_not_judged", f"{reached} {small}")
