"""A knee, and the remedies for traffic between nodes, in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxscale.core.units import format_bytes, plural

if TYPE_CHECKING:
    from jaxscale.diagnosis.knee import Knee
    from jaxscale.diagnosis.remedies import Remedy
    from jaxscale.fitting.scaling import Job, Runs

_CAUSES = {
    "shard_knee": "latency in a large shard group",
    "fabric_knee": "the fabric beyond one switch or rack",
    "storage_time": "storage that all nodes share",
}


def _change(remedy: "Remedy", job: "Job") -> str:
    layout = remedy.layout
    if remedy.change == "zero1":
        return "ZeRO-1"
    if remedy.change == "micro_batch":
        return (
            f"a micro-batch of {layout.batch_per_device:g}"
            if job.batch_known
            else "twice the micro-batch"
        )
    nodes = layout.shard_size * layout.nodes / layout.devices
    group = "a node" if nodes <= 1 else f"{nodes:.0f} nodes"
    return f"sharding inside {group} (--shard-size {layout.shard_size:.0f})"


def _gain(remedy: "Remedy") -> str:
    gain = remedy.gain
    text = f"{gain.value:.2f}x ({gain.low:.2f} to {gain.high:.2f})"
    if remedy.state and remedy.change != "micro_batch":
        return f"{text} with {format_bytes(remedy.state)} of state a device"
    return text


def remedies(found: Sequence["Remedy"], job: "Job") -> str:
    """A sentence, with a space before it, or nothing."""
    if not found:
        return ""
    each = "; ".join(f"{_change(remedy, job)}, {_gain(remedy)}" for remedy in found)
    return f" Predicted gains, where memory allows: {each}."


def _deciding_runs(causes: Sequence[str], curve: "Runs") -> str:
    size = plural(curve.devices[-1], "device")
    storage = "on synthetic data: if that scales, it is the storage, so stage the data on the nodes"
    if "shard_knee" in causes:
        first = "with a smaller shard group: if that scales, it is the group"
        then = f" If not, rerun {storage}." if "storage_time" in causes else ""
    else:
        first, then = storage, ""
    return (
        f"To tell, rerun {size} {first}.{then} If the loss stays, test the fabric with "
        f"`jaxscale bench` on {curve.nodes[-2]:.0f} and {curve.nodes[-1]:.0f} nodes."
    )


def knee(found: "Knee", curve: "Runs", cures: Sequence["Remedy"], job: "Job") -> str:
    first, second = curve.devices[found.before : found.before + 2]
    likely = ", or ".join(f"{_CAUSES[name]} ({chance:.0%})" for name, chance in found.causes)
    if len(found.causes) == 1:
        only = found.causes[0][0]
        other = "storage_time" if only == "fabric_knee" else "fabric_knee"
        likely = f"{_CAUSES[only]}, though {_CAUSES[other]} would look alike"
    return (
        f"Between {first:,.0f} and {second:,.0f} devices a loss sets in that grows with the job. "
        f"It takes about {found.share:.0%} of the step at {curve.devices[-1]:,.0f}, and is likely "
        f"to go on. It is probably {likely}. "
        f"{_deciding_runs([name for name, _ in found.causes], curve)}{remedies(cures, job)}"
    )
