"""Blend the fitted law with simple rules, for sizes past the largest run.

Forecasts that err differently are worth combining (Yao et al. 2018). The weights are learned across
published clusters, and a rule loses weight as it misses the user's own last run.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxscale.core.coefficients import Coefficients, Continuation
from jaxscale.core.compilation import compiled
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.evaluation import DRAWS, at_point, over_draws
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import Anchors
from jaxscale.laws.continuation import continued_step
from jaxscale.laws.timing import Step

# Each rule's curvature in `continued_step`, given the slope.
RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logarithmic": np.zeros_like,
    "power law": np.asarray,
    "linear": np.ones_like,
}
_HALVING_MISS = 0.1  # in log time: a rule that misses by this much loses half of its weight
# The share of draws that keep the last efficiency, so that a 90% interval always allows it.
_LEVELS_OFF = 0.1
# Evenly spread over the unit square, for each draw's share of the law and its rule.
_SHARES, _PICKS = (np.outer([0.7548776662, 0.5698402910], range(DRAWS)) + 0.5) % 1
_continued_step = compiled(continued_step)


class LastSizes(NamedTuple):
    """The fitted curve at its largest size, at one batch. Arrays hold draws.

    Attributes:
        slope: of log step time against log devices, between the last two counts of nodes.
        overhead: the share of the step that grows with the devices.
        misses: for each rule, its error in log time on the last count, from the two before.
    """

    horizon: float
    slope: np.ndarray
    overhead: np.ndarray
    misses: np.ndarray


def _on_nodes(runs: Runs, nodes: np.ndarray) -> Layout:
    """The largest size's shortest step, in which overheads show most, on other counts of nodes."""
    layout = runs.take(np.lexsort((-runs.step_time, runs.devices, runs.nodes))[-1]).layout
    return layout._replace(devices=nodes * layout.devices / layout.nodes, nodes=nodes)


def _overhead(step: Step) -> np.ndarray:
    lost = step.stragglers + step.data_loading + step.intra_node + step.inter_node
    return np.asarray(lost / (step.total - step.unexplained))


def last_sizes(
    job: Job, runs: Runs, draws: Coefficients, anchors: Anchors | None
) -> LastSizes | None:
    """None unless the runs, with any benchmark, were on two counts of nodes."""
    counts = np.unique(np.append(runs.nodes, [] if anchors is None else anchors.nodes))
    if len(counts) < 2:
        return None
    sizes = counts[::-1][np.minimum(np.arange(3), len(counts) - 1)]
    path = _on_nodes(runs, sizes)
    step = over_draws(draws, job.model, path, job.cluster)
    rises, spans = -np.diff(np.log(step.total), axis=0), -np.diff(np.log(sizes))
    slope, before = np.clip(rises / np.maximum(spans, 1e-9)[:, None], 0, 1)
    before = np.median(before) * (spans[1] > 0)
    foreseen = _continued_step(
        np.exp(spans[0]), before, np.array([f(before) for f in RULES.values()])
    )
    return LastSizes(
        horizon=path.devices[0],
        slope=slope,
        overhead=_overhead(step)[0],
        misses=np.abs(np.log(foreseen) - np.median(rises[0])),
    )


def blend(last: LastSizes, weights: np.ndarray, exact: np.ndarray) -> Continuation:
    """For each draw, how far the law carries it and the rule that takes over.

    `weights` are those of the law and of each rule. Their spread over the draws turns the
    forecasts' disagreement into doubt. An `exact` draw follows a textbook law, and keeps to it.
    """
    rules = weights[1:] / (1 + (last.misses / _HALVING_MISS) ** 2)  # a Cauchy likelihood
    picks = np.searchsorted(np.cumsum(rules), _PICKS * rules.sum())
    growing = _SHARES > _LEVELS_OFF
    found = Continuation(
        horizon=np.full(DRAWS, last.horizon),
        model_weight=np.where(exact, 1, growing * _SHARES ** (rules.sum() / weights[0])),
        slope=growing * last.slope,
        curvature=np.choose(picks, [rule(last.slope) for rule in RULES.values()]),
        overhead=last.overhead,
    )
    return Continuation(*np.array(found, np.float32).astype(float))  # as a saved fit stores them


def with_middle_rule(job: Job, runs: Runs, best: Coefficients, rules: Continuation) -> Coefficients:
    """The best fit, carried past the runs by the middle one of the draws' `rules`."""
    middle = Continuation(*np.median(rules, axis=1))
    largest = _on_nodes(runs, runs.nodes.max(keepdims=True))
    overhead = _overhead(at_point(best, job.model, largest, job.cluster))[0]
    return best._replace(continuation=middle._replace(overhead=overhead))
