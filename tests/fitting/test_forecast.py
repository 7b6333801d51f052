"""The blend of the law with simple rules. Tables are synthetic unless they come from data/."""

import jax
import numpy as np
import pandas as pd
import pytest
from jax.test_util import check_grads

import jaxscale
from jaxscale import laws
from jaxscale.core.coefficients import Continuation
from jaxscale.core.numerics import host_float64

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
FIGURES = ["throughput", "low", "high"]


def fit(step_times, **facts):
    devices = 8 * 2 ** np.arange(len(step_times))
    runs = pd.DataFrame({"devices": devices, "step_time": step_times, "batch_per_device": 2})
    return jaxscale.fit(runs, **facts)


def random_series(seed):
    random = np.random.default_rng(seed)
    rises = random.exponential(random.choice([0.01, 0.04]), random.integers(3, 7))
    return (2 * np.exp(np.cumsum(rises))).round(3)


def test_each_rule_is_its_closed_form():
    growth, slope = np.array([1, 2, 7, 64]), 0.13
    with host_float64():
        found = [laws.continued_step(growth, slope, curvature) for curvature in (0, slope, 1)]
        check_grads(laws.continued_step, (8.0, 0.1, 0.5), order=1)
    forms = 1 + slope * np.log(growth), growth**slope, 1 + slope * (growth - 1)
    np.testing.assert_allclose(found, forms, rtol=1e-6)


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_the_law_carries_its_share_of_the_doublings_and_the_rule_the_rest(weight):
    alone = laws.Parameters(sample_time=0.01, latency=1e-3, inter_node_time=0.05)
    blended = alone._replace(continuation=Continuation(32, weight, 0.2, 0.2, 0.01))
    devices, carried = np.array([8, 32, 512]), np.array([8, 32, 32 * 16**weight])
    found = jax.jit(laws.step_breakdown)(blended, devices, devices / 8, 32)
    expected = laws.step_time(alone, carried, carried / 8, 32) * (devices / carried) ** 0.2
    np.testing.assert_allclose(found.total, expected, rtol=1e-5)
    np.testing.assert_allclose(sum(found[:7]), found.total, rtol=1e-5)


def test_the_draws_and_a_stored_fit_give_the_blended_forecast(tmp_path):
    result = fit([1.5, 1.58, 1.69, 1.83])
    row = result.predict(1024).iloc[0]
    times = laws.step_time(result.draws, 1024, 128, 2)
    assert np.median(times) == pytest.approx(row.step_time, rel=1e-4)
    assert laws.step_time(result.parameters, 1024, 128, 2) == pytest.approx(row.step_time, rel=0.25)
    result.save(tmp_path / "fit.json")
    assert jaxscale.load(tmp_path / "fit.json").predict(1024).equals(result.predict(1024))


def test_the_rules_lose_weight_where_they_missed_the_last_run():
    steady, sudden = fit([1.5, 1.58, 1.66, 1.75]), fit([1.5, 1.51, 1.52, 2.2])
    shares = (one.draws.continuation.model_weight for one in (steady, sudden))
    weights = [share[share > 0].mean() for share in shares]  # the rest keep the last efficiency
    assert weights[0] < 0.5 < 0.75 < weights[1]


def test_a_steady_loss_is_carried_on_between_the_simple_rules():
    step = fit(1.5 * 1.06 ** np.arange(5)).predict(2048).step_time[0] / (1.5 * 1.06**4)
    assert 1 + 4 * 0.06 * 0.8 < step < 1 + 15 * 2 * 0.06


def test_a_what_if_that_hides_the_overhead_also_hides_its_growth():
    result = fit([1.5, 1.7, 1.95, 2.25], params="1B")
    now, accumulated = (result.predict(1024, accumulation=steps) for steps in (1, 64))
    assert now.efficiency[0] < 0.5
    assert 0.7 < accumulated.efficiency[0] < 1.3


@pytest.mark.parametrize("seed", range(12))
def test_the_last_digit_and_the_order_of_rows_move_a_forecast_little(seed):
    times = random_series(seed)
    result, devices = fit(times), 8 * 2 ** (len(times) + 3)
    before = result.predict(devices)[FIGURES]
    for row in range(len(times)):
        nudged = fit(times + 0.001 * (np.arange(len(times)) == row)).predict(devices)
        assert nudged.throughput[0] == pytest.approx(before.throughput[0], rel=0.03)
    shuffled = jaxscale.fit(result.measurements.runs.sample(frac=1, random_state=seed))
    np.testing.assert_allclose(shuffled.predict(devices)[FIGURES], before, rtol=1e-3)


def test_one_more_typed_digit_moves_a_far_forecast_little():
    short, long = (fit([1.5, 1.6, last]).predict(1024).throughput[0] for last in (1.8, 1.81))
    assert long == pytest.approx(short, rel=0.05)


@pytest.mark.parametrize("ring", [0.88, 0.2831])
def test_an_exact_ring_from_one_device_up_is_carried_on_as_a_ring(ring):
    devices = 2 ** np.arange(5)
    runs = pd.DataFrame({"devices": devices, "step_time": 0.5 + ring * (1 - 1 / devices)})
    row = jaxscale.fit(runs, devices_per_node=1, params="1B").predict(256).iloc[0]
    assert row.step_time == pytest.approx(0.5 + ring * 255 / 256, rel=0.03)


def test_three_rounded_runs_that_happen_to_fit_amdahls_law_are_not_taken_for_it():
    tables = [{"devices": [8, 16, 32], "throughput": [43.4, 79, last]} for last in (133, 134, 135)]
    below, match, above = (jaxscale.fit(pd.DataFrame(t)).predict(512).throughput[0] for t in tables)
    assert 0.95 * below < match < above
