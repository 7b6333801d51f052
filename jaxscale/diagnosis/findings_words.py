"""The findings of a scaling curve in words: the evidence, then the next thing to try."""

from collections.abc import Sequence

from jaxscale.core.units import format_bandwidth, format_duration, format_number, plural

_MOST_NAMED = 3
BOUNDARY_NOT_MEASURED = (
    "No run sent gradients between nodes, and one node says nothing about the network. "
    "Measure a run on two nodes, or add an all-reduce log from two."
)
ALLREDUCE_OR_STRAGGLERS = (
    "That is the all-reduce, or else stragglers: record step times with `jaxscale.Recorder` to "
    "tell."
)
SHARDED_TRAFFIC = (
    "The shards cross the network in every micro-step. Check the link with `jaxscale bench`."
)
SOCKET_FALLBACK = (
    "NCCL says that it used TCP sockets between nodes. If they have InfiniBand, RoCE or "
    "EFA, check its driver or plugin, NCCL_IB_DISABLE and NCCL_IB_HCA."
)


def logged_loading(share: float, devices: float) -> str:
    return (
        f"The log shows {share:.0%} of each step waiting for data on {plural(devices, 'device')}. "
        "Add loader workers, prefetch, or move the data to a local disk."
    )


def shrinking_batch(batch: float | None, fixed_share: float) -> str:
    size = f", to {batch:g}" if batch else ""
    return (
        f"The batch per device shrinks as devices are added{size}, and a cost that does not "
        f"shrink with it takes about {fixed_share:.0%} of the largest run's step. Communication "
        "would look alike: time one device at that batch to tell. If it is slow too, raise the "
        "global batch."
    )


def growing_bubble(micro_steps: float, idle: float) -> str:
    return (
        f"With {micro_steps:g} micro-steps in a step, the pipeline idles for {idle:.0%} of it. "
        "Raise the global batch, interleave the stages, or use fewer of them."
    )


def flat_throughput(first: float, last: float) -> str:
    return (
        f"Throughput stays flat from {first:.0f} to {last:.0f} devices, so they likely wait for "
        "one shared data loader; a slow link between them would look alike. Rerun on synthetic "
        "data: if that scales, it is the loader."
    )


def loss_inside_a_node(first: float, last: float, loss: float, slower: bool) -> str:
    worse = "the job gets slower and " if slower else ""
    return (
        f"From {first:.0f} to {last:.0f} devices in one node, {worse}each device loses {loss:.0%}: "
        "the all-reduce, or else a shared CPU or loader. Rerun on synthetic data to tell; if the "
        "loss stays, run `jaxscale bench` and check peer-to-peer (`nvidia-smi topo -m`)."
    )


def slow_link(wide_gradients: bool) -> str:
    narrower = "bf16 gradients, " if wide_gradients else ""
    return (
        f"Check the link with `jaxscale bench`; {narrower}a larger batch or accumulation would cut "
        "its share."
    )


def loss_between_nodes(
    first: float, last: float, loss: float, advice: str, path_known: bool
) -> str:
    sockets = "" if path_known else " NCCL_DEBUG=INFO shows whether NCCL fell back to sockets."
    return (
        f"From {plural(first, 'node')} to {last:.0f}, each device loses {loss:.0%} of its "
        f"throughput. {advice}{sockets}"
    )


def below_link_rating(bandwidth: float, rings: int, link: float) -> str:
    at_once = f" in {rings} rings at once" if rings > 1 else ""
    return (
        f"Nodes exchange {format_bandwidth(bandwidth)}{at_once}, {bandwidth / link:.0%} of the "
        f"link's {format_bandwidth(link)}. Check that the job uses the fast interface "
        "(NCCL_SOCKET_IFNAME, NCCL_IB_HCA), and run nccl-tests."
    )


def superlinear(gain: float, first: float, last: float, batch_changed: bool) -> str:
    advice = "Check that both used the same settings (CPU binding, data cache), or rerun them."
    if batch_changed:
        advice = "The batch per device changed between them, which may be why."
    return f"Each device is {gain:.0%} faster at {last:.0f} devices than at {first:.0f}. {advice}"


def outliers(runs: Sequence[tuple[float, float, float]], unit: str) -> str:
    """`runs` hold devices, throughput and its ratio to the trend, the furthest first."""
    named = [
        f"{format_number(rate)} {unit} on {plural(devices, 'device')} is {abs(ratio - 1):.0%} "
        f"{'above' if ratio > 1 else 'below'} the trend"
        for devices, rate, ratio in runs[:_MOST_NAMED]
    ]
    more = f", with {len(runs) - _MOST_NAMED} more" if len(runs) > _MOST_NAMED else ""
    pronoun = "it" if len(runs) == 1 else "them"
    return f"{'; '.join(named)}{more}. The fit leaves {pronoun} out. Rerun {pronoun}."


def efficiency_kept(kept: float, devices: float, healthy: bool) -> str:
    evidence = f"Each device keeps {kept:.0%} of its throughput at {devices:.0f} devices."
    if healthy:
        return f"{evidence} There is little to mend."
    return (
        f"{evidence} No one cause stands out. Record step times with `jaxscale.Recorder` to split "
        "the loss."
    )


def slower_than_benchmark(expected: float, nodes: float, lost: float) -> str:
    return (
        f"By the all-reduce log, a step's exchange takes at most {format_duration(expected)}, but "
        f"on {plural(nodes, 'node')} the job loses {format_duration(lost)} a step. The "
        "predictions leave that log out. If it is of this cluster, the job may not be using its "
        "network: compare the two with NCCL_DEBUG=INFO."
    )
