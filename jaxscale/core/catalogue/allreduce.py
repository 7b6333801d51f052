"""The bus bandwidth that an all-reduce usually reaches on a kind of hardware, at large sizes."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from jaxscale.core.catalogue.hardware import Accelerator, catalogue

# Shares of a rating. NVLink's protocol takes a fifth (NVIDIA/nccl-tests issue 149). PCIe reaches as
# much under one switch, and far less through the processors. The low ends are assumed.
_LINK_SHARES = {"NVLink": (0.7, 0.8), "PCIe": (0.25, 0.8)}
_NETWORK_SHARES = 0.75, 0.98
_BOARD = 4  # an accelerator that has a switch on boards of eight has none on boards of this many
_ONE_CARD = 12.5e9  # bytes a second: a lone device is assumed to reach this much of a network


class Usual(NamedTuple):
    """The range of healthy machines, in bytes a second, and where its figures come from."""

    low: float
    high: float
    source: str


@cache
def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("allreduce.toml").read_text("utf-8"))


def _table(accelerator: Accelerator) -> dict[str, Any]:
    return next((t for name, t in _tables().items() if accelerator.name.startswith(name)), {})


def _full_node(accelerator: Accelerator) -> Usual | None:
    if figures := _table(accelerator).get("inside"):
        return Usual(figures[0] * 1e9, figures[1] * 1e9, figures[2])
    for link, (low, high) in _LINK_SHARES.items():
        if accelerator.link.startswith(link):
            rating = accelerator.intra_node_bandwidth
            return Usual(low * rating, high * rating, f"{low:.0%} to {high:.0%} of {link}'s rating")
    return None


def inside_a_node(accelerator: Accelerator, devices: int) -> Usual | None:
    """What `devices` of one node reach. None if the catalogue cannot tell."""
    usual, full = _full_node(accelerator), accelerator.devices_per_node
    if usual is None or devices >= full or accelerator.link.startswith("PCIe"):
        return usual
    if _table(accelerator).get("switch", True):  # the switch reduces only for a full node
        return usual._replace(low=usual.low * min((devices - 1) / (_BOARD - 1), 1), high=usual.low)
    return usual._replace(low=usual.low * (devices - 1) / (full - 1))


def between_nodes(
    accelerator: Accelerator | None, per_node: float, link: float | None, full_node: int | None
) -> Usual | None:
    """What nodes with `per_node` devices in use reach. `link` rates a node of `full_node` devices.

    Without `link`, the range spans the networks that the accelerator is sold with.
    """
    if link is not None:
        networks = [(link, full_node or (accelerator.devices_per_node if accelerator else 1))]
    elif not (networks := _networks(accelerator) if accelerator else []):
        return None
    # Devices that were left idle may leave their network cards idle too.
    low = min(min(rating, max(rating * per_node / full, _ONE_CARD)) for rating, full in networks)
    high = max(rating for rating, _ in networks)
    if accelerator and per_node > 1 and (inside := inside_a_node(accelerator, round(per_node))):
        low, high = min(low, inside.low), min(high, inside.high)
    source = "the network's rating" if link else "the networks that it is sold with"
    return Usual(_NETWORK_SHARES[0] * low, _NETWORK_SHARES[1] * high, source)


def _networks(accelerator: Accelerator) -> list[tuple[float, int]]:
    """The rating and the devices of each kind of node that it is sold in."""
    usual, full = accelerator.inter_node_bandwidth, accelerator.devices_per_node
    if accelerator.pod_size or not usual:  # the hosts of a pod are joined by its own links
        return []
    rented = [
        (node.inter_node_bandwidth, node.devices_per_node)
        for node in catalogue().nodes
        if node.inter_node_bandwidth
        and node.accelerator
        and (node.accelerator.flops, node.accelerator.link) == (accelerator.flops, accelerator.link)
    ]
    return [(usual / 2, full), (usual, full), *rented]  # many clusters have half the usual cards
