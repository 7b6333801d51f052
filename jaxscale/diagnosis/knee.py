"""Whether the runs show a knee: a second fall in efficiency, which grows with the job."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxscale.core.units import plural
from jaxscale.fitting.scaling import Runs, TrainingFit
from jaxscale.fitting.scaling.coordinates import DRIFT, KNEES

_LEAST_SHARE = 0.07  # of the largest run's step
_ONSET = 0.04  # the share of a run's step from which its knee counts as begun
_LEAST_CHANCE = 0.1
_ONE_RACK = 4  # nodes that any rack holds, and any switch joins
_CONGESTION = "a congested network"
_CAUSES = {
    "shard_knee": "latency in a large shard group",
    "fabric_knee": "the fabric beyond one switch or rack",
    "storage_time": "storage that all nodes share",
}


class Knee(NamedTuple):
    """A knee in the scaling curve.

    Attributes:
        before: the index of the curve's last run that does not show it.
        share: of the largest run's step that it takes.
        causes: each likely one, by the name of its coefficient, and its probability.
    """

    before: int
    share: float
    causes: tuple[tuple[str, float], ...]


def _second_node_costs_most(curve: Runs) -> bool:
    """Whether runs in one rack lose more on leaving one node than after. That is the network."""
    first, each = int(np.argmax(curve.nodes > 1)), curve.throughput / curve.devices
    in_one_rack = first > 0 and curve.nodes[-1] <= _ONE_RACK
    return bool(in_one_rack and each[first] / each[first - 1] < each[-1] / each[first])


def find_knee(fit: TrainingFit) -> Knee | None:
    """The knee, if one has begun. It takes two runs across nodes to tell it from the first fall."""
    curve, draws = fit.curve, fit.posterior
    if np.sum(curve.nodes > 1) < 2 or _second_node_costs_most(curve):
        return None
    rows = np.arange(len(curve.devices))[-8:]
    layout = curve.take(rows).layout
    # A sudden fall at the largest run, which the fit may put in the drift, counts as well.
    last_doubling = np.arange(DRIFT) > np.log2(curve.devices[-2])
    none = {name: np.zeros_like(draws.knee_slope) for name in KNEES}
    smooth = draws._replace(**none, drift=draws.drift * ~last_doubling)
    without = fit.over_draws(layout, smooth).total
    shares = np.median(1 - without / fit.over_draws(layout, draws).total, axis=1)
    if shares[-1] < _LEAST_SHARE:
        return None

    largest = curve.take(rows[-1:]).layout
    alone = [smooth._replace(**{name: getattr(draws, name)}) for name in KNEES]
    costs = np.array([fit.over_draws(largest, one).total[0] for one in alone]) / without[-1] - 1
    # Where no knee of the law explains the fall, it is a cliff, as on leaving a switch.
    likeliest = np.where(costs.max(axis=0) > _ONSET, np.take(KNEES, costs.argmax(0)), "fabric_knee")
    chances = sorted(((np.mean(likeliest == name), name) for name in KNEES), reverse=True)
    return Knee(
        before=max(int(rows[np.argmax(shares > _ONSET)]) - 1, 0),
        share=float(shares[-1]),
        causes=tuple((name, float(chance)) for chance, name in chances if chance >= _LEAST_CHANCE),
    )


def _deciding_runs(causes: Sequence[str], curve: Runs) -> str:
    size = plural(curve.devices[-1], "device")
    storage = "on synthetic data: if that scales, it is the storage, so stage the data on the nodes"
    if "shard_knee" in causes:
        first = "with a smaller shard group: if that scales, it is the group"
        then = f" If not, rerun {storage}." if "storage_time" in causes else ""
    else:
        first, then = storage, ""
    return (
        f"To tell, rerun {size} {first}.{then} If the loss stays, test the network with "
        f"`jaxscale bench` on {curve.nodes[-2]:.0f} and {curve.nodes[-1]:.0f} nodes."
    )


def in_words(found: Knee, curve: Runs) -> str:
    """Where the knee sets in, its likely causes, and the runs that would tell them apart."""
    first, second = curve.devices[found.before : found.before + 2]
    names = _CAUSES | ({"fabric_knee": _CONGESTION} if curve.nodes[-1] <= _ONE_RACK else {})
    likely = ", or ".join(f"{names[name]} ({chance:.0%})" for name, chance in found.causes)
    if len(found.causes) == 1:
        only = found.causes[0][0]
        other = "storage_time" if only == "fabric_knee" else "fabric_knee"
        likely = f"{names[only]}, though {names[other]} would look alike"
    return (
        f"Between {first:,.0f} and {second:,.0f} devices a loss sets in that grows with the job. "
        f"It takes about {found.share:.0%} of the step at {curve.devices[-1]:,.0f}, and is likely "
        f"to go on. By published jobs, it is probably {likely}. "
        f"{_deciding_runs([name for name, _ in found.causes], curve)}"
    )
