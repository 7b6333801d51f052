"""Check the fit's short Markov chains against long runs of BlackJAX's NUTS.

    python benchmarks/sampler.py [--series 12]

NUTS samples each regime's exact posterior, drift and Student's t included, where the fit's chains
hold each run's weight at its value at the mode. Both take the regimes' probabilities from Laplace's
approximation, which this therefore does not check. The figures are 100 ln(short / reference) of
the law's own throughput, at twice and eight times the largest of a published series' last cut.
"""

import argparse
from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from published import Series, all_series, cuts, thinned

from jaxscale.core.coefficients import Coefficients
from jaxscale.core.numerics import host_float64
from jaxscale.fitting.request import request
from jaxscale.fitting.scaling import fit_training, inference, solver
from jaxscale.fitting.scaling.coordinates import DRIFT, heavy_tailed
from jaxscale.fitting.scaling.knees import with_unseen_drift
from jaxscale.fitting.scaling.observations import prepare
from jaxscale.fitting.scaling.priors import learned_priors
from jaxscale.fitting.scaling.trend import Trend

# Each block of the fit's chains becomes one chain, which gives this many sets of draws.
SETS, WARMUP, STEP_SIZE = 8, 16, 0.25


@jax.jit
def _chain(key: jax.Array, centre: jax.Array, root: jax.Array, *fixed: object) -> tuple:
    """Positions along one chain from a regime's mode, and its mean rate of acceptance."""
    spread = jnp.linalg.inv(root).T

    @jax.custom_jvp
    def loss(position: jax.Array) -> jax.Array:
        return solver.loss(position, *fixed)

    @loss.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple:
        here = solver.expand(primals[0], *fixed)
        return here.value, here.gradient @ tangents[0]

    ones = jnp.ones_like(centre)
    nuts = blackjax.nuts(
        lambda white: -loss(centre + spread @ white), STEP_SIZE, ones, max_num_doublings=5
    )

    def advance(state: object, key: jax.Array) -> tuple:
        state, info = nuts.step(key, state)
        return state, (state.position, info.acceptance_rate)

    keys = jax.random.split(key, WARMUP + SETS * inference.CHAINS)
    white, accepted = jax.lax.scan(advance, nuts.init(0 * ones), keys)[1]
    return centre + white[WARMUP:] @ spread.T, accepted.mean()


def reference_draws(series: Series) -> tuple[list[Coefficients], float]:
    """Sets of draws in the order of the fit's own, and NUTS's rate of acceptance."""
    job, runs = series.completed()
    problem = prepare(job, runs, None)
    regimes, modes, chances = inference.search(job, runs, problem, learned_priors())
    coordinates, drift, accepted = [], [], []
    for block, index in enumerate(inference.block_regimes(chances)):
        regime = solver.Regime(*(field[index] for field in regimes))
        mode = modes.position[index], modes.root[index]
        with host_float64():
            found = _chain(jax.random.key(block), *mode, regime, problem.scales, problem.data)
        positions = np.asarray(found[0]).reshape(SETS, inference.CHAINS, -1)
        coordinates.append(regime.mean + heavy_tailed(positions[..., DRIFT:]) @ regime.factor.T)
        drift.append(regime.walk * positions[..., :DRIFT])
        accepted.append(float(found[1]))
    sets = zip(np.hstack(coordinates), np.hstack(drift), strict=True)
    physical = partial(inference.physical, problem.scales)
    return [physical(x.T, with_unseen_drift(walk, runs)) for x, walk in sets], np.mean(accepted)


def compare(series: Series) -> pd.DataFrame:
    """The fit's median and bounds against the reference's, a row for each distance."""
    fit, (sets, accepted) = fit_training(*series.completed()), reference_draws(series)
    layouts = request(
        Trend(fit, series.runs), devices=fit.runs.devices.max() * np.array([2, 8])
    ).layout
    luck, law_alone = fit.noise * inference.run_noise(), fit.draws._replace(continuation=None)
    long = [fit.over_draws(layouts, inference.with_run_noise(one, luck)).total for one in sets]
    ours, theirs = (
        np.quantile(times, [0.5, 0.95, 0.05], axis=1).T
        for times in (fit.over_draws(layouts, law_alone).total, np.hstack(long))
    )
    table = pd.DataFrame(100 * np.log(theirs / ours), columns=["median", "low", "high"])
    return table.assign(series=series.name, distance=[2, 8], accepted=accepted)


def main() -> None:
    """Print each series' differences, then their root mean square and the largest."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=12)
    scored = thinned([one for one in all_series() if any(cuts(one))], 1)
    picks = np.unique(np.linspace(0, len(scored) - 1, parser.parse_args().series).astype(int))
    table = pd.concat(compare([*cuts(scored[index])][-1][1]) for index in picks)
    print(table.round(2).to_string(index=False))
    by_distance = table.groupby("distance")[["median", "low", "high"]]
    print(
        "\nRoot mean square", by_distance.agg(lambda x: np.sqrt(np.mean(x**2))).round(1), sep="\n"
    )
    print("\nLargest", by_distance.agg(lambda x: x.abs().max()).round(1), sep="\n")


if __name__ == "__main__":
    main()
