"""What sweeps show whatever the hardware: faults, runs that disagree, and a weak network."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from jaxscale.core.evidence import Finding
from jaxscale.core.units import format_bandwidth, listing, plural
from jaxscale.fitting.allreduce import words
from jaxscale.fitting.allreduce.curve import Curve, ring_factor
from jaxscale.fitting.allreduce.sweeps import REPEAT_RATIO, Sweep, slow_hosts
from jaxscale.fitting.allreduce.words import layout_name, message_size, run_name

_SHARE_OF_RATING = 0.6  # a healthy fabric gives an all-reduce more of its rating than this


def run_findings(sweeps: Sequence[Sweep]) -> Iterator[Finding]:
    """Wrong values, slow transports, and runs of one layout that disagree."""
    if wrong := [run for run in sweeps if run.wrong > 0]:
        yield words.wrong_values(sum(run.wrong for run in wrong), list(map(run_name, wrong)))
    if sockets := [run_name(run) for run in sweeps if run.socket and run.nodes > 1]:
        yield Finding(
            "socket_fallback",
            f"NCCL used TCP sockets between nodes in {listing(sockets, 4)}. If the nodes have "
            "InfiniBand, RoCE, EFA or Slingshot, run with NCCL_DEBUG=INFO to see why it was not "
            "used.",
        )
    for _, layout in groupby(sweeps, key=lambda run: (run.devices, run.nodes)):
        yield from _disagreements(sorted(layout, key=lambda run: run.slowness))


def _disagreements(runs: list[Sweep]) -> Iterator[Finding]:
    """`runs` are those of one layout, the quickest first."""
    quick, slow = runs[0], runs[-1]
    if left_out := [run_name(run) for run in runs if not run.fitted]:
        yield Finding(
            "runs_differ",
            f"Runs of {layout_name(quick)} differ widely, so they are not repeats: "
            f"{format_bandwidth(quick.bus_bandwidth)} in {run_name(quick)}, and "
            f"{format_bandwidth(slow.bus_bandwidth)} in {run_name(slow)}. The fit leaves out "
            f"{listing(left_out, 4)}. Compare their hosts, network plugin and NCCL settings.",
        )
    usual = [run.bus_bandwidth for run in runs if run.slowness <= REPEAT_RATIO]
    for host in slow_hosts(runs):
        with_host = [run.bus_bandwidth for run in runs if host in run.hosts]
        yield Finding(
            "slow_host",
            f"{host} is slow: its {plural(len(with_host), 'run')} of {layout_name(quick)} reached "
            f"at most {format_bandwidth(max(with_host))}, and runs without it "
            f"{format_bandwidth(usual[len(usual) // 2])}. Check its links, or replace it.",
        )


def collapse_findings(sweeps: Sequence[Sweep]) -> Iterator[Finding]:
    """The deepest fall in bandwidth at large sizes, and where else there is one."""
    if not (runs := [run for run in sweeps if run.collapse]):
        return
    fall, run = words.deepest_collapse(runs)
    others = [run_name(other) for other in runs if other is not run]
    also = f" It also falls in {listing(others, 4)}." if others else ""
    where = f" in {run.source}" if run.source else ""
    yield Finding(
        "bandwidth_collapse",
        f"Bus bandwidth on {layout_name(run)}{where} reaches {format_bandwidth(fall.peak)} at "
        f"{message_size(fall.size)}, then falls to {format_bandwidth(fall.after)} above it.{also} "
        "The links can carry more, so suspect a change of algorithm or protocol, buffers that "
        "outgrow a cache, or congestion. With NCCL, repeat the sweep with NCCL_ALGO=Ring and Tree "
        "and with NCCL_PROTO=Simple, and read the switches' drop and pause counters. Until then, "
        f"keep gradient buckets at {message_size(fall.size)}.",
    )


def network_findings(
    curves: Sequence[Curve], link: float | None, full_node: int | None
) -> Iterator[Finding]:
    """Doubts about the largest of `curves`, which all span nodes and are in ascending order."""
    curve = curves[-1]
    reached = format_bandwidth(curve.bandwidth)
    if all(other.nodes == 2 for other in curves):
        why = "Traffic between more nodes crosses more switches, and may be slower."
        if curve.per_node > 1:
            least = format_bandwidth(curve.bandwidth / ring_factor(curve.devices))
            why = (
                "Two nodes can exchange the buffer once where more must send it twice, so more may "
                f"get as little as {least}."
            )
        yield Finding(
            "two_nodes_flatter",
            f"{reached} between nodes was measured on two nodes only. {why} "
            "Measure four nodes or more.",
        )
    # Devices that were left idle may leave their network cards idle too.
    used = min(curve.per_node / (full_node or curve.per_node), 1)
    levelled = curve.plateau.status == "measured"
    if link and levelled and curve.bandwidth < _SHARE_OF_RATING * link * used:
        yield Finding(
            "below_link_rating",
            f"{layout_name(curve)} reach {reached}, {curve.bandwidth / link:.0%} of the link's "
            f"{format_bandwidth(link)}. Check that the run used every device and network card of "
            "each node, and that NCCL_DEBUG=INFO shows RDMA and GPUDirect.",
        )
