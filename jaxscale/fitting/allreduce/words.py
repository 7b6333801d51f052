"""Names and phrases for sweeps of collectives, shared by the findings and the reports."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxscale.core.evidence import Finding
from jaxscale.core.units import format_bandwidth, format_bytes, format_number, listing, plural

if TYPE_CHECKING:
    from jaxscale.fitting.allreduce.curve import Curve
    from jaxscale.fitting.allreduce.sweeps import Collapse, Sweep


def layout_name(layout: "Curve | Sweep") -> str:
    """`16 devices on 2 nodes`."""
    return f"{plural(layout.devices, 'device')} on {plural(layout.nodes, 'node')}"


def run_name(run: "Sweep") -> str:
    """The run's file, or failing that its hosts."""
    return run.source or ",".join(run.hosts) or f"a run of {layout_name(run)}"


def message_size(size: float) -> str:
    """A size in the binary units of a sweep, where it is a whole number of them.

    >>> message_size(2**25), message_size(1e9)
    ('32 MiB', '1 GB')
    """
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        count = size / 2**power
        if 0.999 < count < 1024 and abs(count - round(count)) < 1e-3:
            return f"{count:.0f} {unit}"
    return format_bytes(size)


def compute_rows(compute: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """Labels and figures for the `compute` section of a benchmark's document."""
    if compute is None:
        return []
    scale, unit = (1e12, "TFLOP/s") if compute["flops"] >= 1e12 else (1e9, "GFLOP/s")
    return [
        (
            "Matrix products",
            f"{format_number(compute['flops'] / scale)} {unit} in {compute['dtype']}",
        ),
        ("Memory bandwidth", format_bandwidth(compute["memory_bandwidth"])),
        ("Memory", format_bytes(compute["memory"])),
    ]


def wrong_values(count: int, places: Sequence[str]) -> Finding:
    """The finding for `count` values that failed the benchmark's check."""
    return Finding(
        "wrong_values",
        f"{plural(count, 'value')} came back wrong in {listing(places, 4)}. Do not train on these "
        "devices until a run is clean: look for ECC and link errors, and test the nodes in pairs.",
    )


def headline(findings: Sequence[Finding], runs: Sequence["Sweep"], link: float | None) -> str:
    """What to add to the speed that an all-reduce reaches, from the verdicts on it."""
    codes = {finding.code for finding in findings}
    if "bandwidth_collapse" in codes:
        fall = deepest_collapse(runs)[0]
        return (
            f" It collapses above {message_size(fall.size)}, from {format_bandwidth(fall.peak)} to "
            f"{format_bandwidth(fall.after)}."
        )
    if "bandwidth_below_expected" in codes:
        return " That is slow for this hardware."
    if codes - {"two_nodes_flatter"} != {"bandwidth_normal"}:
        return ""
    if link is None and any(run.nodes > 1 for run in runs):
        return " That is normal for this hardware, unless its network is rated far higher."
    return " That is normal for this hardware."


def deepest_collapse(runs: Sequence["Sweep"]) -> tuple["Collapse", "Sweep"]:
    """The largest fall in bandwidth among `runs`, and the run that has it."""
    falls = [(run.collapse, run) for run in runs if run.collapse]
    return min(falls, key=lambda pair: pair[0].after / pair[0].peak)
