"""What launchers and NCCL say about a job, in a log of any format."""

import re

from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Log, product

OUT_OF_MEMORY = (
    "CUDA out of memory", "CUDA error: out of memory", "HIP out of memory", "NPU out of memory",
    "XPU out of memory", "RESOURCE_EXHAUSTED: ", "OutOfMemoryError: ",
)  # fmt: skip
_VARIANT = r"(?:[ -](?:SXM\d?|PCI[Ee]|NVL|OAM|Ti|Ada|D|\d{2,3}GB|HBM\d[Ee]?)\b){0,4}"
_ACCELERATORS = (
    rf"(NVIDIA (?:GeForce )?(?:RTX (?:PRO )?A?\d{{4}}|G?[ABHLTV]\d{{1,4}}[GS]?)\b{_VARIANT})",
    rf"(Tesla [KPTV]\d{{1,3}}S?\b{_VARIANT})",
    rf"(AMD Instinct MI\d{{2,3}}[AX]?\b{_VARIANT})",
    r"(TPU ?v?\d(?:[epx]| lite)?)\b",
)


def after_script(log: Log) -> Log:
    """The log less a copy of its own Python script, whose defaults say nothing of the job."""
    opening = next(log.matches(r"import (?<![^\n]import )(?:torch|jax)\b"), None)
    rule = opening and re.compile(r"\n={40}").search(log.text, opening.end())
    return log.part(rule.start() + 1, len(log.text)) if rule else log


def _counts(log: Log, pattern: str) -> list[Fact]:
    """Each different number that a pattern finds outside a comment, smallest first."""
    offsets: dict[int, int] = {}
    for match in log.matches(pattern):
        if int(match[1]) not in offsets and not log.is_comment(match.start()):
            offsets[int(match[1])] = match.start()
    return [log.fact(count, offset) for count, offset in sorted(offsets.items())]


def _agreed(log: Log, pattern: str) -> Fact:
    found = _counts(log, pattern)
    return found[0] if len(found) == 1 else Fact()


def nodes(log: Log) -> Fact:
    """The job's nodes."""
    return (
        _agreed(log, r"nnodes[= ]'?(\d{1,6})(?![\d:])")
        or max(_counts(log, r" nNodes (\d{1,6}) "), default=Fact())
        or _agreed(log, r"SLURM_(?:JOB_NUM_NODES|NNODES) ?[=:] ?(\d{1,6})\b")
        or _agreed(log, r"NNODES=(\d{1,6})\b")
    )


def _by_command(log: Log) -> Fact:
    each = _agreed(log, r"nproc[_-]per[_-]node[= ](\d{1,3})\b").by("the launcher's command")
    if each and re.search("nnodes|node_rank|rdzv", log.text):
        return each * nodes(log)
    return each and product(each, nodes(log))


def devices(log: Log) -> Fact:
    """The job's devices. It has many NCCL groups, of which the largest is the whole."""
    return (
        log.number(rf"dist_world_size=({WHOLE})", rf"registered\. Starting with ({WHOLE}) proc")
        or _agreed(log, r"MEMBER: \d{1,7}/(\d{1,7})\b")
        or _agreed(log, r"""world[_ ]size['"]?(?: ?[=:] ?| is | \.{2,60} )(\d{1,7})\b""")
        or max(_counts(log, r" n[rR]anks (\d{1,7}) "), default=Fact())
        or _by_command(log)
    )


def likely_devices(log: Log) -> Fact:
    """The ranks of the largest Gloo group, which need not be the whole job."""
    peers = max(_counts(log, r" is connected to (\d{1,7}) peer ranks"), default=Fact())
    return peers.means(peers.value + 1).by("Gloo's peer ranks")


def transport(log: Log) -> Fact:
    """What NCCL used between nodes. One rank on sockets holds back the rest."""
    slow = log.words(
        r"INFO Using network (Socket)\b",
        r"via NET/(Socket)/",
        r"NET/OFI Selected [Pp]rovider is (tcp|sockets)\b",
    )
    found = log.words(r"INFO Using network (\w[\w -]{0,30}\w)", r"via NET/(\w[\w -]{0,30})/")
    return slow.means("socket") or found.map(str.lower)


def accelerator(log: Log) -> Fact:
    """The first kind of device that is named outside a comment."""
    for pattern in _ACCELERATORS:
        for match in log.matches(pattern):
            if not log.is_comment(match.start()):
                return log.fact(match[1], match.start())
    return Fact()


def capacity(log: Log) -> Fact:
    """The bytes of one device, from PyTorch's out-of-memory message."""
    sizes = (rf"total capaci?ty of ({NUMBER}) GiB", rf"; ({NUMBER}) GiB total capacity")
    return log.number(*sizes) * 2**30


FINDERS = {
    "devices": devices,
    "likely_devices": likely_devices,
    "nodes": nodes,
    "transport": transport,
    "accelerator": accelerator,
}
