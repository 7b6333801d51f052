"""The catalogue of accelerators and cloud nodes, and the description of a node on offer."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple, TypeVar

from jaxscale.core.catalogue.measured import PCIE, is_measured, measured_figures
from jaxscale.core.catalogue.names import matches, slice_chips, stated_memory, words
from jaxscale.core.errors import InputError
from jaxscale.core.storage import header, plain

# Each figure of hardware.toml: its name here, and the size of its unit.
_FIGURES = {
    "tflops": ("flops", 1e12),
    "fp8_tflops": ("fp8_flops", 1e12),
    "fp4_tflops": ("fp4_flops", 1e12),
    "fp32_tflops": ("fp32_flops", 1e12),
    "memory": ("memory", 2.0**30),
    "memory_bandwidth": ("memory_bandwidth", 1e9),
    "link_bandwidth": ("intra_node_bandwidth", 1e9),
    "host_bandwidth": ("host_bandwidth", 1e9),
    "bus_bandwidth": ("bus_bandwidth", 1e9),
    "devices_per_node": ("devices_per_node", 1),
    "fast_domain": ("fast_domain", 1),
    "pod_size": ("pod_size", 1),
    "torus": ("torus", 1),
    "network": ("inter_node_bandwidth", 1e9 / 8),
    "price": ("price_per_hour", 1),
}
_SAME_SIZE = 0.1  # a driver's figure for memory is within this share of the maker's
_CHIPS_A_HOST = 4  # in any TPU slice of several hosts


class Accelerator(NamedTuple):
    """One kind of device. Bandwidths are in bytes a second, in one direction.

    Attributes:
        link: what joins the devices of a node.
        flops: dense 16-bit peak, in FLOP/s.
        intra_node_bandwidth: the rating of one device's link.
        sources: for each figure, its `source`, its `date` and whether it is `second_hand`.
        bus_bandwidth: what an all-reduce inside a node has reached.
        pod_size: for a TPU, the most devices that the same link joins across hosts.
        inter_node_bandwidth: of a node's whole network, in a usual training cluster.
        fp8_flops: the dense 8-bit peak, where that arithmetic is faster; likewise `fp4_flops`.
        fast_domain: devices that the fast link joins, where that is a rack of several nodes.
        host_bandwidth: between one device and the host's memory.
        torus: for a TPU, the dimensions of the torus that its links form.
        fp32_flops: the peak for fp32 operands, where that is not the half that TF32 gives.
    """

    name: str
    maker: str
    link: str
    flops: float
    memory: float
    intra_node_bandwidth: float
    devices_per_node: int
    sources: Mapping[str, Mapping[str, Any]]
    bus_bandwidth: float | None = None
    pod_size: int | None = None
    bf16: bool = True
    note: str | None = None
    memory_bandwidth: float = 0.0
    inter_node_bandwidth: float = 0.0
    fp8_flops: float | None = None
    fp4_flops: float | None = None
    fast_domain: int | None = None
    host_bandwidth: float = PCIE
    torus: int | None = None
    fp32_flops: float | None = None

    def node(self) -> "Offer":
        """A usual node of these devices, with no price."""
        return equip(Offer(self.name, self.devices_per_node), self)

    def supports(self, precision: str) -> bool:
        """Whether it multiplies matrices in this precision."""
        return bool(
            {"bf16": self.bf16, "fp8": self.fp8_flops, "fp4": self.fp4_flops}.get(precision, 1)
        )


class Offer(NamedTuple):
    """One kind of node. None means not known, and so taken to be as measured.

    Attributes:
        price_per_hour: of the whole node.
        relative_speed: compute speed over that of the measured device.
        memory: bytes on one device.
        intra_node_bandwidth: the rating of one device's link.
        inter_node_bandwidth: the rating of the node's whole network, in one direction.
        slice_size: the chips of the TPU slice that it is a host of, if it was named by one.
        price_date: when the price was listed, as 2026-12-01; and `price_source` where.
        price_kind: on demand or reserved.
        currency: the sign or the code that the user wrote beside the price.
    """

    name: str
    devices_per_node: int
    price_per_hour: float | None = None
    accelerator: Accelerator | None = None
    relative_speed: float | None = None
    memory: float | None = None
    intra_node_bandwidth: float | None = None
    inter_node_bandwidth: float | None = None
    max_nodes: int | None = None
    provider: str | None = None
    sources: Mapping[str, Mapping[str, Any]] | None = None
    slice_size: int | None = None
    price_date: str | None = None
    price_kind: str | None = None
    price_source: str | None = None
    currency: str | None = None

    def at_price(self, price: float | None) -> "Offer":
        """The same node, at a price that is not the listed one."""
        return self._replace(
            price_per_hour=price, price_date=None, price_kind=None, price_source=None
        )

    @property
    def pod_size(self) -> int | None:
        """The most devices that a TPU's interconnect joins."""
        return self.accelerator.pod_size if self.accelerator else None


Entry = TypeVar("Entry", Accelerator, Offer)


def equip(offer: Offer, accelerator: Accelerator) -> Offer:
    """`offer` with what it leaves unsaid filled in from its accelerator."""
    link = accelerator.intra_node_bandwidth
    return offer._replace(
        accelerator=accelerator,
        memory=offer.memory or accelerator.memory,
        intra_node_bandwidth=offer.intra_node_bandwidth or link,
        inter_node_bandwidth=offer.inter_node_bandwidth or (link if accelerator.pod_size else None),
    )


def ratings(node: Offer) -> dict[str, float]:
    """The fields of `Cluster` for a node whose accelerator is known.

    Where the node does not give its network, each device has its share of the usual one.

    >>> ratings(catalogue().find("GB200"))["fast_domain"]
    72.0
    """
    chip = node.accelerator
    if chip is None:
        raise InputError(f"{node.name} names no accelerator. Add a column accelerator to --offers.")
    link = node.inter_node_bandwidth
    # An offer of TPUs gives the link inside a slice, and a cluster's link is that between slices.
    if link is None or (chip.pod_size and link == chip.intra_node_bandwidth):
        link = chip.inter_node_bandwidth * node.devices_per_node / chip.devices_per_node
    fp8_flops = chip.fp8_flops or chip.flops
    return {
        "flops": chip.flops,
        "memory": node.memory or chip.memory,
        "memory_bandwidth": chip.memory_bandwidth,
        "intra_node_bandwidth": node.intra_node_bandwidth or chip.intra_node_bandwidth,
        "link": link,
        "devices_per_node": float(node.devices_per_node),
        "fast_domain": float(chip.fast_domain or chip.pod_size or 0),
        "fp8_speedup": fp8_flops / chip.flops,
        "fp4_speedup": (chip.fp4_flops or fp8_flops) / chip.flops,
        "host_bandwidth": chip.host_bandwidth,
        "torus": float(chip.torus or 0),
        # By default a TPU multiplies fp32 operands in one pass of bf16.
        "fp32_speedup": (chip.fp32_flops or chip.flops / (1 if chip.pod_size else 2)) / chip.flops,
    }


def devices_on(node: Offer | None, asked: Any) -> Any:
    """The devices that were asked for, or the chips of a named slice. The two must agree."""
    if node is None or node.slice_size is None:
        return asked
    if asked is not None and str(asked).strip("[(,)] ") != str(node.slice_size):
        raise InputError(
            f"--devices: {asked} is not the {node.slice_size:,} chips of the slice in --hardware. "
            f"Drop --devices, or name only the chip, {(node.accelerator or node).name!r}."
        )
    return node.slice_size


def pod_warnings(offer: Offer, devices: float) -> list[str]:
    """A warning if `devices` do not fit one TPU slice."""
    if offer.pod_size is None or devices <= offer.pod_size:
        return []
    return [
        f"{devices:,.0f} devices are more than one {offer.name} slice holds ({offer.pod_size:,}). "
        "Slices are joined by the much slower data-centre network, which these figures leave out."
    ]


def _only(found: list[Entry], name: str, place: str) -> Entry:
    if len(found) > 1:
        names = " or ".join(repr(one.name) for one in found)
        raise InputError(f"{place}: {name!r} could be {names}. Write one of them.")
    return found[0]


@dataclass(frozen=True)
class Catalogue:
    """Common accelerators and cloud nodes. Prices are list prices, in US dollars an hour."""

    accelerators: tuple[Accelerator, ...]
    nodes: tuple[Offer, ...]

    def _meant(self, name: str) -> list[Accelerator]:
        """What `name` could mean. Without a form factor, that is the usual one."""
        found = [one for one in self.accelerators if matches(name, one.name)]
        found = [one for one in found if "SXM" in one.name] or found
        size = stated_memory(name)
        if size is None or not found:
            return found
        nearest = min(found, key=lambda one: abs(one.memory - size))
        as_listed = abs(nearest.memory / size - 1) < _SAME_SIZE
        return [nearest if as_listed else nearest._replace(memory=size)]

    def identify(self, name: str) -> Accelerator | None:
        """The accelerator that a log or a driver calls `name`, or None if it is not known.

        Of one chip's sizes, the name alone means the largest.

        >>> catalogue().identify("NVIDIA H100 80GB HBM3").name
        'H100 SXM'
        """
        found = self._meant(name)
        if len({(one.flops, one.link) for one in found}) != 1:
            return None
        return max(found, key=lambda one: one.memory)

    def accelerator(self, name: str, place: str = "accelerator") -> Accelerator:
        """The one accelerator that `name` means."""
        found = self._meant(name)
        if not found:
            chips = {one.name.split()[0].upper(): one.name for one in reversed(self.accelerators)}
            close = difflib.get_close_matches(str(name)[:80].upper(), chips, n=1, cutoff=0.7)
            nearest = f" The nearest is {chips[close[0]]}." if close else ""
            raise InputError(
                f"{place}: {name!r} is not in the catalogue.{nearest} `jaxscale hardware` lists "
                "the names."
            )
        return _only(found, name, place)

    def _host(self, name: str, chips: int, place: str) -> Offer:
        """One host of the TPU slice `name`, at the listed price of its chips."""
        chip = self.accelerator(name, place)
        if chips > (chip.pod_size or 0):
            raise InputError(
                f"{place}: {name!r} is {chips:,} chips, and a slice has at most {chip.pod_size:,}. "
                f"For several slices, name only the chip, {chip.name!r}, and give --devices."
            )
        listed = next(node for node in self.nodes if node.accelerator == chip)
        per_host = chips if chips <= listed.devices_per_node else _CHIPS_A_HOST
        price = listed.price_per_hour
        return listed._replace(
            name=f"{name} host",
            devices_per_node=per_host,
            price_per_hour=price and price * per_host / listed.devices_per_node,
            slice_size=chips,
        )

    def find(self, name: str, place: str = "--hardware") -> Offer:
        """The cloud node called `name`, or else a usual node of that accelerator, with no price.

        The start of a node's name is enough: `p6-b200`. A JSON file is one of `bench --compute`.
        A TPU slice, such as `v6e-256`, gives one of its hosts.
        """
        if is_measured(name):
            chip = Accelerator(**measured_figures(name, place))
            network = chip.inter_node_bandwidth or None
            return chip.node()._replace(
                inter_node_bandwidth=network, max_nodes=None if network else 1
            )
        asked = words(name)
        for node in self.nodes:
            if asked in (words(node.name), words(f"{node.provider} {node.name}")):
                return node
        if chips := slice_chips(name):
            return self._host(name, chips, place)
        begun = [node for node in self.nodes if asked and words(node.name)[: len(asked)] == asked]
        if begun and not self._meant(name):
            return _only(begun, name, place)
        return self.accelerator(name, place).node()

    def select(self, name: str, place: str = "NAME") -> "Catalogue":
        """The nodes and accelerators that `name` matches, by name, provider or maker."""
        if is_measured(name):
            return Catalogue((Accelerator(**measured_figures(name, place)),), ())
        named = [
            one
            for one in self.accelerators
            if matches(name, one.name) or words(name) == words(one.maker)
        ]
        if size := stated_memory(name):
            named = [one for one in named if abs(one.memory / size - 1) < _SAME_SIZE]
        nodes = [
            node
            for node in self.nodes
            if node.accelerator in named or words(name) == [node.provider]
        ]
        if slice_chips(name) or not (named or nodes):
            nodes = [self.find(name, place)]
        used = [node.accelerator for node in nodes]
        return Catalogue(tuple(a for a in self.accelerators if a in named + used), tuple(nodes))

    def to_dict(self) -> dict[str, Any]:
        """The document that `jaxscale hardware --json` prints."""
        keys = ("name", "provider", "devices_per_node", "inter_node_bandwidth", "price_per_hour")
        more = ("max_nodes", "price_date", "price_kind", "price_source", "sources")
        nodes = [
            {key: getattr(node, key) for key in keys}
            | {"accelerator": node.accelerator and node.accelerator.name}
            | {key: getattr(node, key) for key in more}
            for node in self.nodes
        ]
        document = {"accelerators": self.accelerators, "nodes": nodes}
        return plain({**header("jaxscale.hardware"), **document})


def _entry(table: dict[str, Any], sources: dict[str, Any]) -> dict[str, Any]:
    """One table of the file, in base units and with its sources spelled out."""
    entry = {key: value for key, value in table.items() if key not in _FIGURES}
    entry["sources"] = {}
    for key, (name, unit) in _FIGURES.items():
        if key in table:
            entry[name] = table[key][0] * unit
            entry["sources"][name] = sources[table[key][1]]
    if listed := entry["sources"].get("price_per_hour"):
        entry.setdefault("price_kind", "on demand")
        entry |= {"price_date": listed["date"], "price_source": listed["source"]}
    return entry


@cache
def catalogue() -> Catalogue:
    """The hardware that jaxscale knows by name.

    >>> catalogue().find("p5.48xlarge").inter_node_bandwidth
    400000000000.0
    """
    text = resources.files(__package__).joinpath("hardware.toml").read_text("utf-8")
    file = tomllib.loads(text)
    accelerators = {
        name: Accelerator(name, **_entry(table, file["sources"]))
        for name, table in file["accelerators"].items()
    }
    nodes = [
        equip(Offer(name, **_entry(table, file["sources"])), accelerators[table["accelerator"]])
        for name, table in file["nodes"].items()
    ]
    # A cloud node whose network is not published is offered alone.
    nodes = [node if node.inter_node_bandwidth else node._replace(max_nodes=1) for node in nodes]
    return Catalogue(tuple(accelerators.values()), tuple(nodes))
