"""A fit's verdict, in words."""

from jaxscale.core.evidence import Bandwidth
from jaxscale.core.units import format_bandwidth, format_duration, format_number, plural
from jaxscale.diagnosis.findings import HEALTHY
from jaxscale.diagnosis.ranks_gap import Alarm, Gap
from jaxscale.fitting.scaling import Runs

GAINS = 1.12  # the least speedup that counts as one
_CAUSES = {
    "impossible_figure": "But a figure is impossible, so check the inputs first.",
    "knee": "It has reached a knee: expect little from more devices.",
    "inter_node_communication": "Most of the loss comes between nodes.",
    "intra_node_communication": "Most of the loss comes inside a node.",
    "data_loading": "The signs point to data loading.",
    "batch_too_small": "The signs point to too small a batch per device.",
    "straggler": "It waits for a straggler.",
    "load_imbalance": "The work is divided unevenly.",
    "contention": "The devices slow each other down.",
    "jitter": "Each step waits for whichever rank is slowest in it.",
    "device_idle": "The devices wait for their hosts.",
}
_LOSSES = {
    "communication": "communication",
    "imbalance": "uneven batches",
    "stragglers": "waiting for the slowest rank",
    "data_loading": "waiting for data",
    "contention": "devices slowing each other down",
    "idle": "waiting for the host",
}


def allreduce_verdict(bandwidth: Bandwidth) -> str:
    reached = [
        f"{'at least ' if one.status == 'lower_bound' else ''}{format_bandwidth(one.value)} {where}"
        for one, where in zip(bandwidth, ("inside a node", "between nodes"), strict=True)
        if one.value
    ]
    return f"All-reduce reaches {' and '.join(reached) or 'an unknown speed'}."


def timed_verdict(found: Alarm | Gap) -> str:
    """For runs at one device count whose parts were timed: the largest loss, if one stands out."""
    gap = found.gap if isinstance(found, Alarm) else found
    step = f"{format_duration(gap.step_time)} on {plural(gap.devices, 'device')}"
    if gap.is_whole_capture:
        return f"The trace marks no steps, so it cannot tell what holds one up. It lasts {step}."
    if not isinstance(found, Alarm):
        return f"A step takes {step}." + " None of its timed parts stands out." * any(
            gap.causes.values()
        )
    share = gap.time(found.cause) / gap.step_time
    amount = f"{share:.0%}" if share else "some"
    return f"A step takes {step}, and {amount} of it goes to {_LOSSES[found.cause]}."


def scaling_verdict(curve: Runs | None, first_finding: str | None) -> str:
    cause = _CAUSES.get(first_finding or "", "")
    if curve is None or len(curve.devices) < 2:
        return f"The runs share one device count, so they show no scaling curve. {cause}".strip()
    first, last = curve.devices[[0, -1]]
    speedup = curve.throughput[-1] / curve.throughput[0]
    kept = speedup * first / last
    if speedup < GAINS and kept < HEALTHY:
        grade = "Gets slower" if speedup < 0.9 else "Gains nothing from more devices"
    else:
        grade = "Scales " + ("well" if kept >= HEALTHY else "fairly" if kept >= 0.65 else "poorly")
    return (
        f"{grade}: {plural(last, 'device')} give {format_number(speedup)} times the throughput of "
        f"{first:,.0f} ({kept:.0%} efficiency). {cause}"
    ).strip()
