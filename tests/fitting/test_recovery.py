"""Synthetic tables, made here from the textbook formulas, must give their parameters back."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jaxscale
from jaxscale.core.numerics import host_float64
from jaxscale.fitting.scaling import inference, solver
from jaxscale.fitting.scaling.amdahl import t_quantile
from jaxscale.fitting.scaling.observations import prepare
from jaxscale.fitting.scaling.priors import learned_priors

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")


def amdahl(devices, serial):
    return 100 / (serial + (1 - serial) / devices)


def ring(devices, bandwidth, batch=32, full=8, inside=None, overlap=0.0):
    speed = np.where(devices > full, bandwidth, inside or bandwidth)
    compute = 0.02 + 0.01 * batch
    sync = 2 * (devices - 1) / devices * 4e8 / speed
    rate = devices * batch / (compute + np.maximum(sync - overlap * compute, 0))
    nodes = np.ceil(devices / full)
    return pd.DataFrame(
        {"devices": devices, "nodes": nodes, "batch_per_device": batch, "throughput": rate}
    )


@pytest.mark.parametrize("serial", [0.002, 0.02, 0.05, 0.1, 0.3])
@pytest.mark.parametrize("count", [4, 6, 8])
@pytest.mark.parametrize("keywords", [{}, {"scaling": "strong"}, {"devices_per_node": 4}], ids=str)
def test_amdahl_table(serial, count, keywords):
    devices = 2 ** np.arange(count)
    result = jaxscale.fit(
        pd.DataFrame({"devices": devices, "throughput": amdahl(devices, serial)}), **keywords
    )
    assert result.serial_fraction.value == pytest.approx(serial, abs=1e-5)
    assert result.max_speedup.value == pytest.approx(1 / serial, rel=1e-3)
    row, truth = result.predict(2**count).iloc[0], amdahl(2**count, serial)
    if keywords == {"scaling": "strong"} and count == 4:
        # A fixed cost explains these runs on one node, and leaves the network's cost open.
        assert row.low < truth < 1.01 * row.high
    else:
        assert row.throughput == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("bandwidth", [3e8, 2e9, 1.25e10, 1e11])
@pytest.mark.parametrize("count", [5, 7])
@pytest.mark.parametrize(("full", "inside"), [(1, None), (8, None), (8, 2e11), (4, 1.5e11)])
def test_ring_table(bandwidth, count, full, inside):
    runs = ring(2 ** np.arange(count + 1), bandwidth, full=full, inside=inside)
    result = jaxscale.fit(runs[:-1], params=1e8, overlap=0)
    assert result.bandwidth.inter_node.status == "measured"
    assert result.bandwidth.inter_node.value == pytest.approx(bandwidth, rel=0.03)
    assert result.predict(2**count).throughput[0] == pytest.approx(
        runs.throughput.iloc[-1], rel=0.03
    )
    ring_time = 2 * (1 - 2.0 ** (1 - count)) * 4e8 / bandwidth
    last = runs.iloc[-2]
    assert result.allreduce_time(4e8, last.devices, last.nodes) == pytest.approx(
        ring_time, rel=0.03
    )


def test_several_batches_separate_overlap_from_bandwidth_and_predict_another():
    devices = 2 ** np.arange(7)
    tables = [ring(devices, 2e9, batch, inside=1e11, overlap=0.6) for batch in (8, 16, 32, 64, 128)]
    result = jaxscale.fit(pd.concat(tables), params=1e8)
    assert result.bandwidth.inter_node.value == pytest.approx(2e9, rel=0.1)
    truth = ring(np.array([128]), 2e9, 24, overlap=0.6).throughput[0]
    assert result.predict(128, batch_per_device=24).throughput[0] == pytest.approx(truth, rel=0.06)


@pytest.mark.parametrize("row", [1, 2, 4, 5])
@pytest.mark.parametrize("factor", [0.5, 1.6])
def test_one_bad_run_is_named_and_drags_nothing(row, factor):
    clean = ring(2 ** np.arange(8), 5e9, inside=1e11)
    clean["throughput"] *= np.exp(np.random.default_rng(0).normal(0, 0.005, 8))
    spoilt = clean.assign(throughput=clean.throughput * np.where(clean.index == row, factor, 1))
    good, result = jaxscale.fit(clean.drop(row), params=1e8), jaxscale.fit(spoilt, params=1e8)
    assert np.flatnonzero(result.training.outliers).tolist() == [row]
    assert "outlier" in [finding.code for finding in result.findings]
    assert result.serial_fraction.value == pytest.approx(good.serial_fraction.value)
    assert result.predict(256).throughput[0] == pytest.approx(
        good.predict(256).throughput[0], rel=0.03
    )


def test_amdahl_optimum_agrees_with_scipy():
    devices, rate = np.array([1, 4, 4, 8, 32]), np.array([100, 371, 380, 700, 2300])
    best = optimize.least_squares(
        lambda x: np.log(amdahl(devices, x[0]) / rate) + x[1], [0.1, 0], xtol=1e-14, ftol=1e-14
    )
    result = jaxscale.fit(pd.DataFrame({"devices": devices, "throughput": rate}))
    assert result.serial_fraction.value == pytest.approx(best.x[0], rel=1e-5)
    assert result.serial_fraction.low < best.x[0] < result.serial_fraction.high


def test_step_model_optimum_agrees_with_scipy():
    runs = ring(2 ** np.arange(6), 5e9, inside=1e11)
    runs["throughput"] *= np.exp(np.random.default_rng(1).normal(0, 0.02, 6))
    fit = jaxscale.fit(runs, params=1e8).training
    problem = prepare(fit.job, fit.runs, None)
    with host_float64():
        regimes, modes, chances = inference.search(fit.job, fit.runs, problem, learned_priors())
        regime = solver.Regime(*(field[chances.argmax()] for field in regimes))
        loss = jax.jit(lambda x: solver.loss(x, regime, problem.scales, problem.data))
        ours = modes.position[chances.argmax()]
        theirs = optimize.minimize(lambda x: float(loss(x)), np.zeros_like(ours), method="BFGS")
        assert float(loss(ours)) == pytest.approx(theirs.fun, abs=0.02)
    np.testing.assert_allclose(ours, theirs.x, atol=0.2)


@pytest.mark.parametrize("freedom", [2, 3, 8, 100])
def test_t_quantile(freedom):
    assert t_quantile(freedom) == pytest.approx(special.stdtrit(freedom, 0.95), rel=0.004)


def test_a_fit_that_did_not_converge_says_so(monkeypatch):
    find_modes = solver.find_modes
    monkeypatch.setattr(solver, "find_modes", lambda *a: find_modes(*a[:4], a[4] * 0, a[5]))
    with pytest.warns(jaxscale.JaxscaleWarning, match="did not converge"):
        result = jaxscale.fit(ring(2 ** np.arange(6), 1e9))
    assert result.to_dict()["converged"] is False


def test_a_benchmark_carries_a_one_node_job_across_nodes():
    sizes = 2.0 ** np.arange(10, 33)
    sweeps = pd.concat(
        pd.DataFrame(
            {
                "devices": n,
                "nodes": n // 8,
                "size_bytes": sizes,
                "time": 2e-5 + 2 * (1 - 1 / n) * sizes / speed,
            }
        )
        for n, speed in ((8, 1e11), (16, 1e9), (32, 1e9), (64, 1e9))
    )
    runs = ring(2 ** np.arange(7), 1e9, inside=1e11, overlap=0.4)
    read = jaxscale.Measurements(runs=runs[:4], collectives=sweeps)
    result = jaxscale.fit(read, params=1e8)
    row = result.predict(64).iloc[0]
    assert row.low < runs.throughput[6] < row.high < 1.8 * row.low
    assert result.bandwidth.inter_node.value == pytest.approx(1e9, rel=0.1)
    assert "boundary_not_measured" not in [finding.code for finding in result.findings]


def test_ten_thousand_runs():
    random = np.random.default_rng(0)
    runs = ring(
        2 ** random.integers(0, 8, 10_000), 3e9, random.integers(8, 200, 10_000), inside=1e11
    )
    runs["throughput"] *= np.exp(random.normal(0, 0.03, len(runs)))
    row = jaxscale.fit(runs, params=1e8).predict(256, batch_per_device=50).iloc[0]
    truth = ring(np.array([256]), 3e9, 50).throughput[0]
    assert row.throughput == pytest.approx(truth, rel=0.03)
    assert row.low < truth < row.high
