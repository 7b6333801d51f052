"""Figures that no hardware could give, which mean that an input is wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.core.evidence import Finding
from jaxscale.core.units import format_bandwidth, format_number, plural
from jaxscale.fitting.scaling import Job, TrainingFit
from jaxscale.fitting.scaling.bandwidth import LayoutBandwidth

_FASTEST_LINK = 2e12  # bytes a second: over twice the fastest in the catalogue
_MOST_SUPERLINEAR = 1.8  # caches and freed memory give far less
_MARGIN = 1.1  # for rounded figures and nominal ratings


def _unit_doubt(job: Job) -> str:
    if job.unit == "tokens/s":
        return "--sequence-length"
    return "--unit, if the rates are in tokens" if job.rates_given else "the step times' unit"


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


def _bandwidth(fit: TrainingFit) -> Iterator[str]:
    for row in reversed(fit.bandwidths):
        rating, most = _link_limit(fit, row)
        if (row.bandwidth.low or 0) <= most:
            continue
        where = "between nodes" if row.nodes > 1 else "inside a node"
        limit = f"the link's {format_bandwidth(rating)}" if rating else "any real link"
        suspects = [
            "--params, which counts only the weights that are trained",
            _unit_doubt(fit.job),
            "--batch-per-device and --accumulation, which give the samples between two exchanges",
            "--model-parallel",
        ]
        if rating:
            suspects.append("--link, a node's whole network" if row.nodes > 1 else "--measured-on")
        yield (
            f"The run on {plural(row.devices, 'device')} would need at least "
            f"{format_bandwidth(row.bandwidth.low or 0)} {where}, more than {limit}. An input is "
            f"wrong. Check {'; '.join(suspects)}."
        )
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


def _utilisation(fit: TrainingFit, table: pd.DataFrame) -> Iterator[str]:
    job, chip, flops = fit.job, fit.job.chip, _flops(fit, table)
    if chip is None:
        peak = max(one.fp4_flops or one.flops for one in catalogue().accelerators)
    elif "precision" in table and table["precision"].isin(["fp8", "fp4"]).any():
        peak = chip.fp4_flops or chip.fp8_flops or chip.flops
    else:
        peak = chip.flops
    if flops is not None and flops.max() > peak:
        whose = f"the {job.accelerator}'s peak" if chip else "any device's peak"
        suspects = ["whether the rates are for one device or the whole job"]
        if job.unit != "FLOP/s":
            suspects += ["--params (of a mixture of experts, give --model)", _unit_doubt(job)]
        if chip:
            suspects.append("--measured-on and --precision")
        yield (
            f"A run would need {format_number(flops.max() / 1e12)} TFLOP/s of each device, more "
            f"than {whose} of {format_number(peak / 1e12)}. An input is wrong. Check "
            f"{'; '.join(suspects)}."
        )
    elif np.any(fit.runs.mfu > 1):
        yield (
            f"A run gives an MFU of {np.nanmax(fit.runs.mfu):.0%}, which is above the peak. Check "
            "the peak FLOP/s and the precision that it was worked out with, and whether the column "
            "is a share or in percent."
        )


def _speedup(fit: TrainingFit) -> Iterator[str]:
    """Steps that shorten as if the global batch were held, though the runs say that it grows."""
    runs = fit.runs.take(np.array([fit.runs.devices.argmin(), fit.runs.devices.argmax()]))
    first, last = runs.throughput / runs.devices
    held = np.ptp(fit.runs.batch_per_device * fit.runs.accumulation) == 0
    if held and not fit.job.rates_given and last > _MOST_SUPERLINEAR * first:
        yield (
            f"At one batch per device, a step would be {last / first:.1f} times as quick on "
            f"{runs.devices[1]:,.0f} devices as on {runs.devices[0]:,.0f}. If the global batch was "
            "held, give it as --global-batch, with --scaling strong."
        )


def impossible_figures(fit: TrainingFit, table: pd.DataFrame) -> list[Finding]:
    """A speedup that needs a smaller batch, and a utilisation or bandwidth above its rating."""
    found = (*_speedup(fit), *_utilisation(fit, table), *_bandwidth(fit))
    return [Finding("impossible_figure", message) for message in found]
