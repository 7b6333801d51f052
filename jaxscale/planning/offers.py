"""The user's own table of nodes on offer."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue, equip
from jaxscale.core.errors import InputError
from jaxscale.core.storage import PathLike
from jaxscale.core.values import DEVICES, MEMORY
from jaxscale.readers import read_table

Amount = str | float | None
OfferTable = PathLike | pd.DataFrame
MAX_OFFERS = 200

_SYNONYMS = {
    "name": ["offer", "instance", "instance type"],
    "devices_per_node": ["devices", "gpus", "gpus per node", "chips"],
    "price_per_hour": ["price", "usd per hour", "cost per hour", "hourly price"],
    "accelerator": ["gpu", "gpu type", "device"],
    "relative_speed": ["speed"],
    "memory": ["gpu memory", "device memory"],
    "intra_node_bandwidth": ["intra node"],
    "inter_node_bandwidth": ["inter node", "link", "network"],
    "max_nodes": ["available", "quota"],
}


def parse_price(value: str | float, name: str) -> float:
    """An amount of money such as `32.77`, `$500` or `250k`, in any one currency."""
    amount = units.parse_count(str(value).strip().strip("$€£¥"), name)
    if not 1e-9 <= amount <= 1e30:
        raise InputError(f"{name}: {value} is out of range. Write an amount such as 32.77 or 250k.")
    return amount


def parse_currency(currency: str | None, listed: bool) -> str | None:
    """The label for amounts of money. `listed` says that the prices are the catalogue's."""
    label = "" if currency is None else str(currency).strip()
    if currency is not None and not (0 < len(label) <= 24 and label.isprintable()):
        raise InputError("--currency: write a short code or a sign, such as EUR or $.")
    if listed and label.upper() not in ("", "USD", "$", "US$"):
        raise InputError(
            f"--currency: the catalogue's prices are in USD, and nothing converts them to {label}. "
            "Give your own with --offers or --price-per-hour; `jaxscale hardware --csv` is a start."
        )
    return label or ("USD" if listed else None)


def parse_multiple(value: str | float, name: str) -> float:
    """A multiple of what was measured."""
    multiple = units.parse_number(value, name)
    if not 1e-6 <= multiple <= 1e6:
        raise InputError(f"{name}: {value} is out of range. Write a multiple, such as 0.5 or 2.")
    return multiple


def optional(parse: Callable[[Any, str], Any], value: Any, name: str) -> Any:
    """`parse(value, name)`, or None for None."""
    return None if value is None else parse(value, name)


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    "name": lambda text, _: text,
    "devices_per_node": DEVICES.parse,
    "price_per_hour": parse_price,
    "accelerator": lambda text, place: catalogue().accelerator(text, place),
    "relative_speed": parse_multiple,
    "memory": MEMORY.parse,
    "intra_node_bandwidth": units.parse_bandwidth,
    "inter_node_bandwidth": units.parse_bandwidth,
    "max_nodes": DEVICES.parse,
}
_REQUIRED = ("name", "devices_per_node", "price_per_hour")
_WITH_UNITS = ("memory", "intra_node_bandwidth", "inter_node_bandwidth")


def _offer(row: Any) -> Offer:
    values = {}
    for column, text in row.cells.items():
        if column in _WITH_UNITS and text[-1].isdigit():
            text += row.units.get(column, "")
        try:
            values[column] = _PARSERS[column](text, f"{row.place}, {column}")
        except InputError as error:
            if column != "accelerator":
                raise
            if "relative_speed" not in row.cells:
                raise InputError(f"{error} Or give its relative_speed.") from None
    for column in _REQUIRED:
        if column not in values:
            raise InputError(f"{row.place}: {column} is empty. Every offer needs one.")
    offer = Offer(**values)
    return equip(offer, offer.accelerator) if offer.accelerator else offer


def read_offers(source: OfferTable) -> list[Offer]:
    """The offers in a table or a DataFrame, one a row."""
    offers: dict[str, Offer] = {}
    for row in read_table(source, _SYNONYMS, _REQUIRED):
        offer = _offer(row)
        if offer.name in offers:
            raise InputError(f"{row.place}: {offer.name!r} is listed twice. Rename one.")
        if len(offers) == MAX_OFFERS:
            raise InputError(f"{row.place}: more than {MAX_OFFERS} offers. Shorten the list.")
        offers[offer.name] = offer
    return list(offers.values())


def named_offer(name: str, offers: list[Offer]) -> Offer:
    """The one of `offers` that is called `name`."""
    for offer in offers:
        if offer.name == name:
            return offer
    names = ", ".join(offer.name for offer in offers[:10])
    raise InputError(f"--hardware: {name!r} is not among the offers. Write one of {names}.")
