"""Predictions: quantiles over a posterior's draws, and the cautions that go with them."""

from typing import Any

import numpy as np

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import pod_warnings
from jaxscale.core.catalogue.models import config_warnings
from jaxscale.core.errors import InputError
from jaxscale.fitting.posterior import Known, Posterior
from jaxscale.fitting.rows import Rows, whole_if_possible

_SHARES = (
    "compute", "contention", "stragglers", "data_loading", "intra_node", "inter_node", "unexplained"
)  # fmt: skip
_PINNED_RATIO = 3.0
# Few published runs have more devices, and few checks go further past the largest run.
_LARGEST_LEARNED, _FURTHEST_CHECKED = 2048, 16


def parse_level(level: float | str) -> float:
    """The probability that an interval covers."""
    share = units.parse_share(level, "--level")
    if not 0 < share <= 0.99:
        raise InputError(f"--level: the draws cannot give {share:g}. Use above 0, up to 0.99.")
    return share


def with_interval(name: str, draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Columns for the median of each line of `draws`, and for its interval."""
    value, low, high = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=1)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def known_of(posterior: Posterior, rows: Rows) -> Known:
    """What is known of these rows. A trace counts in samples, and so do images, unless runs say."""
    no_tokens = bool(np.any(rows.model.traced & (rows.layout.sequence_length == 1)))
    if no_tokens or (np.any(rows.model.patches) and not len(posterior.runs)):
        return posterior.known._replace(unit="samples/s", length=not no_tokens)
    return posterior.known


def units_per_sample(posterior: Posterior, rows: Rows) -> np.ndarray:
    """What one sample of each row counts in the throughput."""
    known, length = known_of(posterior, rows), rows.layout.sequence_length
    return np.ones(len(rows)) * (known.units_per_sample or length ** (known.unit == "tokens/s"))


def step_units(posterior: Posterior, rows: Rows) -> np.ndarray:
    """The same for one optimiser step."""
    return rows.layout.global_batch * units_per_sample(posterior, rows)


def predict(posterior: Posterior, rows: Rows, level: float = 0.9) -> dict[str, Any]:
    """The columns of the prediction table. What the runs do not say is NaN."""
    known, layout, work = known_of(posterior, rows), rows.layout, step_units(posterior, rows)
    times = with_interval("step_time", posterior.time_draws(rows), level)
    middle, quick, slow = times.values()
    batch_or_nan, time_or_nan = (1 if given else np.nan for given in (known.batch, known.time))
    own = posterior.columns(rows, middle, level)
    seconds = own.get("step_time", middle * time_or_nan)
    return {
        "devices": layout.devices.astype(int),
        "nodes": layout.nodes.astype(int),
        "global_batch": whole_if_possible(layout.global_batch * batch_or_nan),
        "throughput": work / middle,
        "low": work / slow,
        "high": work / quick,
        "unit": known.unit,
        "efficiency": own["efficiency"],
        "step_time": seconds,
        "batch_per_device": whole_if_possible(layout.batch_per_device * batch_or_nan),
        "accumulation": whole_if_possible(layout.accumulation * batch_or_nan),
        **own,
        "step_time_low": quick * (seconds / middle),
        "step_time_high": slow * (seconds / middle),
    }


def shares(posterior: Posterior, rows: Rows) -> list[dict[str, float]]:
    """Where each row's step goes: shares that add up to one, over the draws near its median."""
    step = posterior.steps(rows)
    count = step.total.shape[1]
    central = np.argsort(step.total)[:, count // 4 : count - count // 4]
    seconds = np.array([np.take_along_axis(getattr(step, part), central, 1) for part in _SHARES])
    means = np.maximum(seconds.mean(axis=-1), 0)
    return [dict(zip(_SHARES, row, strict=True)) for row in (means / means.sum(axis=0)).T]


def pinned_shares(posterior: Posterior, row: Rows) -> list[str]:
    """The overheads of one row's step that the runs tell. The prior leaves each far more open."""
    step = posterior.steps(row)
    ends = {part: np.quantile(getattr(step, part) / step.total, [0.05, 0.95]) for part in _SHARES}
    return [part for part in _SHARES[1:] if ends[part][1] < _PINNED_RATIO * ends[part][0]]


def far_beyond(largest: float, asked: float, is_series: bool = True) -> list[str]:
    """A caution for a size that neither the `largest` run, if any, nor published ones vouch for."""
    reach = _FURTHEST_CHECKED * largest
    most = min(reach, max(_LARGEST_LEARNED, 2 * largest))
    if asked <= (most if is_series else max(reach, 2 * _LARGEST_LEARNED)):
        return []
    size = f"{asked / largest:,.0f} times the largest run, " if largest else ""
    return [
        f"{asked:,.0f} devices is {size}far beyond what the priors were learned or checked on "
        f"(mostly up to {_LARGEST_LEARNED:,} GPUs, and {_FURTHEST_CHECKED} times a measured run). "
        "Even the interval is a guess."
    ]


def cautions(posterior: Posterior, rows: Rows) -> list[str]:
    """Where the rows leave what was measured, or may not run."""
    layout, cluster, found = rows.layout, rows.cluster, list(rows.misfits)
    crossing = (layout.nodes > 1) & (layout.devices > cluster.fast_domain)
    if crossing.any() and not posterior.known.network:
        found.append(
            "No run sent gradients between nodes, so predictions on more nodes rest on other "
            "people's networks. Measure a two-node run before you rent."
        )
    crowd = np.ceil(layout.devices / layout.nodes)
    for row in np.flatnonzero(crowd > cluster.devices_per_node)[:1]:
        found.append(
            f"{crowd[row]:.0f} devices on a node is more than the fit's "
            f"{cluster.devices_per_node[row]:.0f}. If nodes hold that many, fit again with "
            "--devices-per-node."
        )
    found += posterior.cautions(rows)
    measured = {*posterior.runs.label("model")}  # the fit's own warnings cover these
    found += config_warnings(str(name) for name in rows.label("model") if name not in measured)
    node = rows.node or posterior.origin
    return found + (pod_warnings(node, layout.devices.max()) if node else [])
