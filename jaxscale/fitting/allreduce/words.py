"""Sentences about sweeps of collectives and the health of a cluster."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxscale.core.evidence import Finding
from jaxscale.core.units import format_bandwidth, format_bytes, format_number, plural

if TYPE_CHECKING:
    from jaxscale.fitting.allreduce.curve import Curve
    from jaxscale.fitting.allreduce.sweeps import Collapse, Sweep
    from jaxscale.fitting.allreduce.verdict import Judgement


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


def first_few(names: Sequence[str], most: int = 4) -> str:
    """The first few of `names`, and how many more there are."""
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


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
    return Finding(
        "wrong_values",
        f"{plural(count, 'value')} came back wrong in {first_few(places)}. Do not train on these "
        "devices until a run is clean: look for ECC and link errors, and test the nodes in pairs.",
    )


def socket_fallback(runs: Sequence["Sweep"]) -> Finding:
    return Finding(
        "socket_fallback",
        f"NCCL used TCP sockets between nodes in {first_few([run_name(run) for run in runs])}. "
        "If the nodes have InfiniBand, RoCE, EFA or Slingshot, run with NCCL_DEBUG=INFO to see "
        "why it was not used.",
    )


def runs_differ(runs: Sequence["Sweep"]) -> Finding:
    """`runs` are those of one layout, the quickest first."""
    quick, slow = runs[0], runs[-1]
    return Finding(
        "runs_differ",
        f"Runs of {layout_name(quick)} differ widely, so they are not repeats: "
        f"{format_bandwidth(quick.bus_bandwidth)} in {run_name(quick)}, and "
        f"{format_bandwidth(slow.bus_bandwidth)} in {run_name(slow)}. The fit leaves out "
        f"{first_few([run_name(run) for run in runs if not run.fitted])}. Compare their hosts, "
        "network plugin and NCCL settings.",
    )


def slow_host(host: str, runs: Sequence["Sweep"], usual: float) -> Finding:
    """`runs` are those with `host`, and `usual` is the bus bandwidth of runs without it."""
    return Finding(
        "slow_host",
        f"{host} is slow: its {plural(len(runs), 'run')} of {layout_name(runs[0])} reached at "
        f"most {format_bandwidth(max(run.bus_bandwidth for run in runs))}, and runs without it "
        f"{format_bandwidth(usual)}. Check its links, or replace it.",
    )


def two_nodes_flatter(curve: "Curve", least_with_more: float) -> Finding:
    why = "Traffic between more nodes crosses more switches, and may be slower."
    if curve.per_node > 1:
        why = (
            "Two nodes can exchange the buffer once where more must send it twice, so more may get "
            f"as little as {format_bandwidth(least_with_more)}."
        )
    return Finding(
        "two_nodes_flatter",
        f"{format_bandwidth(curve.bandwidth)} between nodes was measured on two nodes only. {why} "
        "Measure four nodes or more.",
    )


def below_link_rating(curve: "Curve", link: float) -> Finding:
    return Finding(
        "below_link_rating",
        f"{layout_name(curve)} reach {format_bandwidth(curve.bandwidth)}, "
        f"{curve.bandwidth / link:.0%} of the link's {format_bandwidth(link)}. Check that the run "
        "used every device and network card of each node, and that NCCL_DEBUG=INFO shows RDMA and "
        "GPUDirect.",
    )


def bandwidth_collapse(runs: Sequence["Sweep"]) -> Finding:
    """The deepest fall among `runs`, and where else there is one."""
    fall, run = _deepest(runs)
    others = [run_name(other) for other in runs if other is not run]
    also = f" It also falls in {first_few(others)}." if others else ""
    where = f" in {run.source}" if run.source else ""
    return Finding(
        "bandwidth_collapse",
        f"Bus bandwidth on {layout_name(run)}{where} reaches {format_bandwidth(fall.peak)} at "
        f"{message_size(fall.size)}, then falls to {format_bandwidth(fall.after)} above it.{also} "
        "The links can carry more, so suspect a change of algorithm or protocol, buffers that "
        "outgrow a cache, or congestion. With NCCL, repeat the sweep with NCCL_ALGO=Ring and Tree "
        "and with NCCL_PROTO=Simple, and read the switches' drop and pause counters. Until then, "
        f"keep gradient buckets at {message_size(fall.size)}.",
    )


def _beside_usual(one: "Judgement", alike: Sequence["Judgement"], quality: str) -> str:
    """One layout's figure beside the usual range, and the other layouts that are like it."""
    usual = " to ".join(dict.fromkeys(map(format_bandwidth, (one.low, one.high))))
    if one.curve.nodes == 2 or (one.curve.nodes > 2 and one.link is None):
        usual = f"{format_bandwidth(one.low)} or more"
    others = [
        f"{layout_name(other.curve)} ({format_bandwidth(other.reached)})"
        for other in alike
        if other is not one
    ]
    return (
        f"{layout_name(one.curve)} reach {format_bandwidth(one.reached)} at "
        f"{message_size(one.curve.sizes[-1])}, which is {quality} for {one.hardware}: {usual} is "
        f"usual at that size (from {one.plateau.source})."
    ) + (f" So are {first_few(others)}." if others else "")


def _about_ratings(one: "Judgement") -> str:
    """What the rating means inside a node, or which one the figure suits between nodes."""
    if one.curve.nodes > 1 and one.link is None:
        return (
            " This network's rating is not known. A healthy one of about "
            f"{one.reached * 8 / 0.9e9:,.0f} Gbit/s a node would give this figure: give --link to "
            "judge it by its own."
        )
    if one.curve.nodes > 1 or one.accelerator is None:
        return ""
    rating = one.accelerator.intra_node_bandwidth
    return (
        f" An advertised {format_bandwidth(2 * rating)} for {one.accelerator.link} counts both "
        f"directions. Bus bandwidth counts one, which is rated at {format_bandwidth(rating)}."
    )


def bandwidth_normal(alike: Sequence["Judgement"]) -> Finding:
    """`alike` are the normal layouts inside a node, or those between nodes, the largest last."""
    one = alike[-1]
    message = _beside_usual(one, alike, "normal")
    if one.curve.nodes == 1 and one.reached > 2 * one.plateau.high:
        message += " It is far above that range: check the device's name, and the units."
    elif one.low < 0.97 * one.plateau.low and one.reached < one.plateau.low:
        message += (
            f" {message_size(one.curve.sizes[-1])} is too small to reach the usual plateau of "
            f"{format_bandwidth(one.plateau.low)} or more: sweep to 8 GiB."
        )
    return Finding("bandwidth_normal", message + _about_ratings(one))


def bandwidth_below_expected(alike: Sequence["Judgement"]) -> Finding:
    """`alike` are the slow layouts inside a node, or those between nodes."""
    one = min(alike, key=lambda other: other.reached / other.low)
    if one.curve.nodes > 1:
        causes = (
            "NCCL uses TCP or only some of the network cards, GPUDirect RDMA is off, or one link "
            "is degraded. Next, look for the network and its cards in NCCL_DEBUG=INFO, and sweep "
            "the nodes in pairs."
        )
    elif one.accelerator and one.accelerator.link.startswith("PCIe"):
        causes = (
            "peer-to-peer copies are off or blocked by ACS, or a slot runs at too few lanes. Next, "
            "read `nvidia-smi topo -m` and the link widths in `lspci -vv`."
        )
    else:
        causes = (
            "traffic goes over PCIe because peer-to-peer copies are off or the tasks cannot see "
            "each other's GPUs, or a link is down. Next, check the topology and the links' state "
            "(`nvidia-smi topo -m`, `nvidia-smi nvlink -s`, or `rocm-smi --showtopo`)."
        )
    message = f"{_beside_usual(one, alike, 'slow')}{_about_ratings(one)} Likely causes: {causes}"
    return Finding("bandwidth_below_expected", message)


def no_usual_bandwidth(curve: "Curve", hardware: str) -> Finding:
    remedy = "Give --link." if curve.nodes > 1 else "Compare it with another node of the kind."
    return Finding(
        "bandwidth_not_judged",
        f"No usual bandwidth is known for {hardware} with {layout_name(curve)}. {remedy}",
    )


def too_small_to_judge(curve: "Curve") -> Finding:
    return Finding(
        "bandwidth_not_judged",
        f"The sweep of {layout_name(curve)} ends at {message_size(curve.sizes[-1])}, where time is "
        "mostly latency, so it cannot show whether the links are healthy. Sweep to 1 GiB or more.",
    )


def headline(findings: Sequence[Finding], runs: Sequence["Sweep"], link: float | None) -> str:
    """What to add to the speed that an all-reduce reaches, from the verdicts on it."""
    codes = {finding.code for finding in findings}
    if "bandwidth_collapse" in codes:
        fall = _deepest(runs)[0]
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


def _deepest(runs: Sequence["Sweep"]) -> tuple["Collapse", "Sweep"]:
    falls = [(run.collapse, run) for run in runs if run.collapse]
    return min(falls, key=lambda pair: pair[0].after / pair[0].peak)
