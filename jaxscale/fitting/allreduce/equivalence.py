"""What the other collectives say of a link, as the time of an all-reduce at the same speed."""

import pandas as pd

from jaxscale.core.tables import Measurements
from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives


def link_rows(read: Measurements) -> pd.DataFrame:
    """The all-reduces, with a sharded job's traced collectives: it may have no others.

    A trace's are all-gathers and reduce-scatters, which are each half of an all-reduce.
    """
    if "traced" not in read.other_collectives:
        return read.collectives
    halves = read.other_collectives.dropna(subset="traced").drop(columns="collective")
    # Both halves send the same sizes, and are not repeats of a run.
    keys = [name for name in halves if name != "time"]
    halves = halves.groupby(keys, dropna=False, as_index=False)[["time"]].mean()
    return pd.concat([read.collectives, halves.assign(time=2 * halves["time"])], ignore_index=True)


def fit_as_allreduce(table: pd.DataFrame, collective: str) -> CollectiveFit | None:
    """The all-reduce model that the rows of `collective` imply. None if there are none."""
    if "nodes" not in table:
        return None
    rows = table[(table["collective"] == collective) & (table["devices"] > 1)]
    rows = rows.dropna(subset="nodes")
    if rows.empty:
        return None
    devices, nodes = rows["devices"].astype(float), rows["nodes"].astype(float)
    # Times the buffer crosses the slowest link: a device's inside a node, or a whole node's.
    ring = (devices - 1) / devices
    crossings = {
        "all_gather": ring,
        "reduce_scatter": ring,
        "all_to_all": ring.where(nodes == 1, devices / nodes * (nodes - 1) / nodes),
        "send_recv": (devices / nodes).where(nodes > 1, 1),
    }[collective]
    time = rows["time"] * 2 * ring / crossings
    return fit_collectives(rows.assign(collective="all_reduce", time=time))
