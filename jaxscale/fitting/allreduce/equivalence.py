"""What the other collectives say of a link, as the time of an all-reduce at the same speed."""

import pandas as pd

from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives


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
