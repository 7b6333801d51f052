"""Learn how the law and the simple rules share a forecast, and how noisy a new run is.

Each published series is cut as in accuracy.py, and fitted under priors that never saw its source.
Every setting of a grid is scored by the quantile loss of the median and both ends of the interval.
The best is averaged over Bayesian bootstraps of the sources (Rubin 1981), so that no one source
decides. The weights then go halfway to equal ones, which estimated weights seldom beat (Stock and
Watson 2004). The noise goes up one standard error, since too narrow an interval does more harm than
too wide a one. learn_priors.py calls this.
"""

import itertools

import numpy as np
import pandas as pd
from published import Series, cuts

from jaxscale.fitting.prediction import step_units
from jaxscale.fitting.request import request
from jaxscale.fitting.scaling import stacking
from jaxscale.fitting.scaling.inference import run_noise, with_run_noise
from jaxscale.fitting.scaling.priors import Priors

PARTS, NOISE_FACTORS, BOOTSTRAPS = 8, (1.0, 1.5, 2.0, 2.5, 3.0), 1000
LEVELS = np.array([[0.05], [0.5], [0.95]])
# Rows of the law's weight, each rule's, and the factor on noise. No forecast gets none, since
# thirty sources cannot show that one is of no use.
GRID = np.array(
    [
        (*np.divide(parts, PARTS), factor)
        for parts in itertools.product(range(1, PARTS), repeat=1 + len(stacking.RULES))
        if sum(parts) == PARTS
        for factor in NOISE_FACTORS
    ]
)


def _losses(seen: Series, ahead: pd.DataFrame, priors: Priors) -> np.ndarray:
    """For each run ahead, the loss under each row of `GRID`."""
    trends = {
        factor: seen.fit(priors._replace(noise_factor=np.array(factor))).posterior
        for factor in NOISE_FACTORS
    }
    trend = trends[NOISE_FACTORS[0]]
    sizes = ahead.filter(["devices", "nodes", "batch_per_device", "accumulation"])
    fit, rows = trend.fit, request(trend, **sizes.to_dict("list"))
    measured = np.log(step_units(trend, rows) / ahead.throughput.to_numpy())
    law = fit.posterior._replace(continuation=None)
    exact = fit.posterior.continuation.model_weight == 1
    last = stacking.last_sizes(fit.job, fit.runs, law, None)
    losses = []
    for *weights, factor in GRID:
        draws = law._replace(continuation=stacking.blend(last, np.array(weights), exact))
        noisy = with_run_noise(draws, trends[factor].fit.noise * run_noise())
        steps = fit.over_draws(rows.layout, noisy)
        misses = measured - np.quantile(np.log(steps.total), LEVELS[:, 0], axis=1)
        losses.append(np.sum(misses * (LEVELS - (misses < 0)), axis=0))
    return np.transpose(losses)


def losses_by_source(series: list[Series], left_out: dict[str, Priors]) -> pd.DataFrame:
    """A row for each source, and a column for each row of `GRID`."""
    parts = [
        pd.DataFrame(_losses(seen, ahead, left_out[one.source]), index=[one.source] * len(ahead))
        for one in series
        for kind, seen, ahead in cuts(one)
        if kind == "crossed" and seen.runs.nodes.nunique() > 1
    ]
    return pd.concat(parts).groupby(level=0).mean()


def with_blend(priors: Priors, losses: pd.DataFrame) -> Priors:
    """`priors` with the weights and the noise that these sources support."""
    shares = np.random.default_rng(0).dirichlet(np.ones(len(losses)), BOOTSTRAPS)
    best = GRID[(shares @ losses.to_numpy()).argmin(axis=1)]
    weights, factors = best[:, :-1], best[:, -1]
    return priors._replace(
        weights=(weights.mean(axis=0) + 1 / weights.shape[1]) / 2,
        noise_factor=np.array(factors.mean() + factors.std()),
    )
