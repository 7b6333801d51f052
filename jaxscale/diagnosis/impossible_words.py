"""Impossible figures in words: the figure, its limit, and the inputs that are probably wrong."""

from typing import TYPE_CHECKING

from jaxscale.core.units import format_bandwidth, format_number, plural

if TYPE_CHECKING:
    from jaxscale.fitting.scaling import Job
    from jaxscale.fitting.scaling.bandwidth import LayoutBandwidth


def _unit_doubt(job: "Job") -> str:
    if job.unit == "tokens/s":
        return "--sequence-length"
    return "--unit, if the rates are in tokens" if job.rates_given else "the step times' unit"


def bandwidth(row: "LayoutBandwidth", rating: float | None, job: "Job") -> str:
    where = "between nodes" if row.nodes > 1 else "inside a node"
    limit = f"the link's {format_bandwidth(rating)}" if rating else "any real link"
    suspects = [
        "--params, which counts only the weights that are trained",
        _unit_doubt(job),
        "--batch-per-device and --accumulation, which give the samples between two exchanges",
        "--model-parallel",
    ]
    if rating:
        suspects.append("--link, a node's whole network" if row.nodes > 1 else "--measured-on")
    return (
        f"The run on {plural(row.devices, 'device')} would need at least "
        f"{format_bandwidth(row.bandwidth.low or 0)} {where}, more than {limit}. An input is "
        f"wrong. Check {'; '.join(suspects)}."
    )


def flops(needed: float, peak: float, job: "Job") -> str:
    whose = f"the {job.accelerator}'s peak" if job.chip else "any device's peak"
    suspects = ["whether the rates are for one device or the whole job"]
    if job.unit != "FLOP/s":
        suspects += ["--params (of a mixture of experts, give --model)", _unit_doubt(job)]
    if job.chip:
        suspects.append("--measured-on and --precision")
    return (
        f"A run would need {format_number(needed / 1e12)} TFLOP/s of each device, more than "
        f"{whose} of {format_number(peak / 1e12)}. An input is wrong. Check {'; '.join(suspects)}."
    )


def logged_mfu(mfu: float) -> str:
    return (
        f"A run gives an MFU of {mfu:.0%}, which is above the peak. Check the peak FLOP/s and the "
        "precision that it was worked out with, and whether the column is a share or in percent."
    )
