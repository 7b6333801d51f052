"""From a collectives table to sweeps: checked rows, and which runs of a layout are repeats."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.units import MAX_DEVICES, plural
from jaxscale.fitting.allreduce.curve import MAX_SIZE, Curve, ring_factor

REPEAT_RATIO = 1.25  # runs of one layout further apart than this are not repeats
MAX_LAYOUTS = 1000
_USUAL_NODE = 8
_TEXTS = ["source", "hosts", "transport", "accelerator", "traced"]
# A change of algorithm can cost a third of the bandwidth, and one size alone may be noise.
_COLLAPSED, _COLLAPSED_AT_ONE_SIZE = 0.6, 0.4
_LIMITS = {"devices": (1, MAX_DEVICES), "size_bytes": (1, MAX_SIZE), "time": (1e-12, 1e9)}


class Collapse(NamedTuple):
    """Bus bandwidth that is `peak` at `size` bytes, and then falls to `after` and stays there."""

    size: float
    peak: float
    after: float


class Sweep(NamedTuple):
    """One run of the benchmark on one layout.

    Attributes:
        bus_bandwidth: the best of its three largest sizes.
        slowness: its time at those sizes, over that of the layout's quick runs.
        fitted: false if it was left out for being no repeat of the others.
        accelerator: the device, as the benchmark named it.
    """

    source: str
    devices: int
    nodes: int
    hosts: tuple[str, ...]
    bus_bandwidth: float
    slowness: float
    wrong: int
    socket: bool
    fitted: bool = True
    accelerator: str | None = None
    collapse: Collapse | None = None


def stored_sweep(entry: dict[str, Any]) -> Sweep:
    """The Sweep that a JSON document holds."""
    collapse = Collapse(**entry["collapse"]) if entry.get("collapse") else None
    return Sweep(**entry)._replace(hosts=tuple(entry["hosts"]), collapse=collapse)


def sweeps_of(curve: Curve, sweeps: Sequence[Sweep]) -> list[Sweep]:
    """Those of `sweeps` that ran on the layout of `curve`."""
    return [run for run in sweeps if (run.devices, run.nodes) == (curve.devices, curve.nodes)]


def checked_rows(
    table: pd.DataFrame, devices_per_node: int | None
) -> tuple[pd.DataFrame, list[str]]:
    """The all-reduce rows with every column filled, in a fixed order, and what was assumed."""
    missing = [name for name in _LIMITS if name not in table]
    if missing:
        raise InputError(
            f"the collectives table has no {' or '.join(missing)}. "
            "Give devices, size_bytes and time (in seconds)."
        )
    table = table.reset_index(drop=True)
    if "collective" in table:
        table = table[table["collective"].fillna("all_reduce") == "all_reduce"]
    if "traced" in table and table["traced"].isna().any():  # a benchmark times the links better
        table = table[table["traced"].isna()]
    extra = table.reindex(columns=["nodes", "wrong", "emulated", *_TEXTS])
    rows = extra[_TEXTS].astype(object).fillna("").astype(str)
    for name in _LIMITS:
        rows[name] = pd.to_numeric(table[name], errors="coerce").astype(float)
    idle = (rows["devices"] == 1) | (rows["size_bytes"] == 0)  # nothing moves
    rows, table, extra = rows[~idle], table[~idle], extra[~idle]
    for name, (low, high) in _LIMITS.items():
        usable = rows[name].between(low, high)
        usable &= (name != "devices") | (rows[name] % 1 == 0)
        _require(usable, rows, table[name], f"a number from {low:g} to {high:g}")
    if rows.empty:
        raise InputError(
            "there is no all-reduce on two or more devices, so no link was measured. "
            "Run the benchmark on more devices."
        )
    rows["wrong"] = pd.to_numeric(extra["wrong"], errors="coerce").astype(float).fillna(0)
    rows["emulated"] = extra["emulated"].isin([True])
    rows["nodes"], notes = _nodes(rows, extra["nodes"], devices_per_node)
    rows = rows.astype({"devices": int, "nodes": int}).sort_values(list(rows.columns))
    # Without a source to tell repeats apart, the k-th quickest time at each size is run k.
    keys = ["devices", "nodes", "source", "hosts"]
    rows["repeat"] = rows.groupby([*keys, "size_bytes"])["time"].rank(method="first")
    rows["sweep"] = rows.groupby([*keys, "repeat"]).ngroup()
    if rows.groupby(keys[:2]).ngroups > MAX_LAYOUTS:
        raise InputError(f"there are over {MAX_LAYOUTS:,} layouts. Fit one cluster at a time.")
    return rows, notes


def _require(usable: pd.Series, rows: pd.DataFrame, given: pd.Series, wanted: str) -> None:
    if not usable.all():
        index = int(usable.index[~usable][0])
        place = rows["source"][index] or f"row {index + 1}"
        raise InputError(f"{place}: {given.name} is {given[index]}. Give {wanted}.")


def _nodes(
    rows: pd.DataFrame, given: pd.Series, devices_per_node: int | None
) -> tuple[pd.Series, list[str]]:
    nodes = pd.to_numeric(given, errors="coerce").astype(float)
    usable = given.isna() | (nodes.between(1, rows["devices"]) & (nodes % 1 == 0))
    _require(usable, rows, given, "a whole number from 1 to devices")
    nodes = nodes.mask(
        nodes.isna() & (rows["hosts"] != ""), rows["hosts"].str.count(",").astype(float) + 1
    )
    fullest = (rows["devices"] / nodes).max()
    each = devices_per_node or (_USUAL_NODE if pd.isna(fullest) else int(np.ceil(fullest)))
    notes = []
    if devices_per_node is None and nodes.isna().any():
        notes.append(
            f"the all-reduce rows do not say how many nodes ran them: {plural(each, 'device')} a "
            "node is assumed. Give --devices-per-node."
        )
    return nodes.fillna(np.ceil(rows["devices"] / each)).clip(upper=rows["devices"]), notes


def compare_sweeps(rows: pd.DataFrame) -> dict[int, Sweep]:
    """The sweeps of one layout, by their number in `rows`, with those that are no repeat marked."""
    devices, nodes = int(rows["devices"].iloc[0]), int(rows["nodes"].iloc[0])
    by_size = rows.groupby("size_bytes")["time"]
    # Small messages are noisier, so a difference there counts for less.
    weight = np.where(rows["size_bytes"] >= 2**20, 1, 1 / 3)
    quick = rows["size_bytes"].map(by_size.quantile(0.1, interpolation="lower"))
    shared = by_size.transform("size") > 1
    rows = rows.assign(
        slowness=((rows["time"] / quick) ** weight).where(shared),
        rate=ring_factor(devices) * rows["size_bytes"] / rows["time"],
        socket=rows["transport"].str.lower() == "socket",
    ).sort_values("size_bytes", kind="stable")
    runs = rows.groupby("sweep")
    summary = runs.agg({"source": "first", "hosts": "first", "wrong": "sum", "socket": "any"})
    summary["accelerator"] = runs["accelerator"].max()
    summary["rate"] = runs.tail(3).groupby("sweep")["rate"].max()
    largest_shared = rows.dropna(subset="slowness").groupby("sweep").tail(3)
    summary["slowness"] = largest_shared.groupby("sweep")["slowness"].median()
    sweeps = {
        int(number): Sweep(
            run["source"],
            devices,
            nodes,
            tuple(filter(None, run["hosts"].split(","))),
            run["rate"],
            run["slowness"],
            int(np.ceil(min(run["wrong"], 2**53))),
            run["socket"],
            accelerator=run["accelerator"] or None,
            collapse=_collapse(runs.get_group(number)),
        )
        for number, run in zip(summary.index, summary.fillna(1.0).to_dict("records"), strict=True)
    }
    suspects = set(slow_hosts(list(sweeps.values())))
    sound = sorted(run.slowness for run in sweeps.values() if not suspects & set(run.hosts))
    usual = sound[(len(sound) - 1) // 2]
    return {
        number: run._replace(fitted=usual / REPEAT_RATIO <= run.slowness <= usual * REPEAT_RATIO)
        for number, run in sweeps.items()
    }


def _collapse(run: pd.DataFrame) -> Collapse | None:
    """Where the bandwidth of one sweep, in order of size, falls and does not recover."""
    sizes, rates = run["size_bytes"].to_numpy(), run["rate"].to_numpy()
    peak = int(rates.argmax())
    fallen = rates[np.flatnonzero(rates >= _COLLAPSED * rates[peak])[-1] + 1 :]
    if len(fallen) == 0 or (len(fallen) == 1 and fallen[0] > _COLLAPSED_AT_ONE_SIZE * rates[peak]):
        return None
    return Collapse(float(sizes[peak]), float(rates[peak]), float(np.median(fallen)))


def slow_hosts(sweeps: list[Sweep]) -> list[str]:
    """Hosts that explain the slow runs of one layout, and took part in no quick one."""
    cleared = {host for run in sweeps if run.slowness <= REPEAT_RATIO for host in run.hosts}
    slow = {run.hosts for run in sweeps if run.slowness > REPEAT_RATIO}
    named: list[str] = []
    while cleared:
        suspects = [set(hosts) - cleared for hosts in slow if set(hosts).isdisjoint(named)]
        counts = Counter(host for hosts in suspects for host in hosts)
        # A host is named only if no other suspect was in all the same runs.
        alone = (
            host
            for host in sorted(counts, key=lambda host: (-counts[host], host))
            if len(set.intersection(*(hosts for hosts in suspects if host in hosts))) == 1
        )
        if (host := next(alone, None)) is None:
            break
        named.append(host)
    return named
