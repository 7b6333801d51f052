"""Figures that no hardware could give, which mean that an input is wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.evidence import Finding
from jaxscale.diagnosis import impossible_words as words
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.bandwidth import LayoutBandwidth

_FASTEST_LINK = 2e12  # bytes a second: over twice the fastest in the catalogue
_MARGIN = 1.1  # for rounded figures and nominal ratings


def _link_limit(fit: TrainingFit, row: LayoutBandwidth) -> tuple[float | None, float]:
    """The rating of the link that this layout crosses, if known, and the most that it allows."""
    chip = fit.job.chip
    if row.nodes == 1:
        # A switch that adds up the gradients itself halves the traffic.
        rating, factor = chip and chip.intra_node_bandwidth, 2.0
    else:
        # A ring among nodes sends less than one among all their devices.
        one_domain = chip and row.devices <= (chip.fast_domain or chip.pod_size or 0)
        rating = None if one_domain else fit.job.link
        factor = (1 - 1 / row.devices) / (1 - 1 / row.nodes)
    return rating, _MARGIN * factor * rating if rating else _FASTEST_LINK


def _bandwidth(fit: TrainingFit) -> Iterator[Finding]:
    for row in reversed(fit.bandwidths):
        rating, limit = _link_limit(fit, row)
        if (row.bandwidth.low or 0) > limit:
            yield Finding("impossible_figure", words.bandwidth(row, rating, fit.job))
            return


def _flops(fit: TrainingFit, table: pd.DataFrame) -> np.ndarray | None:
    """Each run's FLOP/s on a device, as given or at 6 for each parameter and token."""
    job, per_device = fit.job, fit.runs.throughput / fit.runs.devices
    if job.unit == "FLOP/s":
        return per_device
    tokens = {"tokens/s": 1, "samples/s": job.sequence_length}.get(job.unit)
    # Where the model's shape is known, `utilisation` counts them exactly.
    if not tokens or not job.params or {"model", "layers", "experts"} & set(table):
        return None
    return 6 * job.params * tokens * per_device


def _utilisation(fit: TrainingFit, table: pd.DataFrame) -> Iterator[Finding]:
    chip, flops = fit.job.chip, _flops(fit, table)
    if chip is None:
        peak = max(one.fp4_flops or one.flops for one in catalogue().accelerators)
    elif "precision" in table and table["precision"].isin(["fp8", "fp4"]).any():
        peak = chip.fp4_flops or chip.fp8_flops or chip.flops
    else:
        peak = chip.flops
    if flops is not None and flops.max() > peak:
        yield Finding("impossible_figure", words.flops(flops.max(), peak, fit.job))
    elif np.any(fit.runs.mfu > 1):
        yield Finding("impossible_figure", words.logged_mfu(np.nanmax(fit.runs.mfu)))


def impossible_figures(fit: TrainingFit, table: pd.DataFrame) -> list[Finding]:
    """A utilisation above the peak, and a bandwidth above the link's rating or any link's."""
    return [*_utilisation(fit, table), *_bandwidth(fit)]
