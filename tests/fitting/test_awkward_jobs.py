"""Jobs on which a smooth curve would be confidently wrong."""

import numpy as np
import pandas as pd
import pytest

import jaxscale

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")


def fit(devices, throughput, **facts):
    return jaxscale.fit(pd.DataFrame({"devices": devices, "throughput": throughput}), **facts)


def pipelined(virtual=1, **columns):
    """Eight stages, at 0.2 s a micro-step."""
    step = (128 + 7 / virtual) * 0.2 + np.array([0, 0.2, 0.3])
    runs = {"GPUs": [32, 64, 128], "MBS": 1, "GradAccum": 128, "step_time": step}
    return pd.DataFrame(runs | columns)


@pytest.mark.parametrize(
    ("table", "facts", "idle"),
    [
        (pipelined(TP=4, PP=8), {}, 7),
        (pipelined(2, TP=4, PP=8, VP=2), {}, 3.5),
        (pipelined(), {"model_parallel": 32, "pipeline_bubble": 7}, 7),
    ],
)
def test_a_pipeline_idles_more_with_fewer_micro_steps(table, facts, idle, tmp_path):
    jaxscale.fit(table, **facts).save(tmp_path / "fit.json")
    step = jaxscale.load(tmp_path / "fit.json").predict(64, accumulation=8).step_time[0]
    assert step == pytest.approx((8 + idle) * 0.2 + 0.2, rel=0.08)


def test_an_unknown_bubble_draws_a_warning():
    with pytest.warns(jaxscale.JaxscaleWarning, match="--pipeline-bubble"):
        jaxscale.fit(pipelined(), model_parallel=32).predict(1024, global_batch=256)


def test_a_bubble_needs_the_micro_steps():
    table = pipelined(TP=4, PP=8).assign(MBS=128, GradAccum=1)
    assert jaxscale.fit(table).parameters.pipeline_bubble == 0
    with pytest.raises(jaxscale.InputError, match="micro-steps"):
        jaxscale.fit(table, pipeline_bubble=7)


def test_a_cliff_that_has_levelled_off_stays_level():
    row = fit([1, 8, 16, 32, 64], [150, 1160, 2260, 3100, 6100]).predict(128).iloc[0]
    assert row.throughput == pytest.approx(2 * 6100, rel=0.05)


def test_a_fall_at_the_largest_run_is_carried_on_but_may_be_a_cliff():
    row = fit([1, 8, 16, 32, 64], [150, 1160, 2260, 4440, 6200]).predict(128).iloc[0]
    assert row.low < 6200 < row.throughput < 1.5 * 6200
    assert row.high > 1.9 * 6200


def test_a_missed_self_check_reaches_the_forecast():
    result = fit([1, 8, 16, 32, 64], [150, 1160, 2260, 4440, 6200])
    assert "self-check" in " ".join(jaxscale.planning.forecast(result, 128).warnings)


def test_a_collapse_at_the_largest_run_is_believed():
    rows = fit([1, 8, 16, 32, 64], [150, 1160, 2260, 4440, 800]).predict([64, 128])
    assert rows.throughput[0] == pytest.approx(800, rel=0.03)
    assert rows.low[1] < 1000


def test_a_largest_run_too_good_to_be_true_is_not_dropped_quietly():
    result = fit([1, 8, 16, 32, 64], [150, 1160, 2260, 4440, 88_000])
    assert "largest run, on 64 devices" in " ".join(result.warnings)


@pytest.mark.parametrize("typo", [10_400, 1_040_000])
def test_a_mistyped_repeat_is_not_averaged_in(typo):
    result = fit([8, 8, 16, 16, 32, 32], [27200, 27100, 52800, 52900, 104_000, typo])
    assert [run["outlier"] for run in result.to_dict()["runs"]] == [False] * 5 + [True]
    assert result.predict(32).throughput[0] == pytest.approx(104_000, rel=0.02)


def with_sweep(each, speed):
    """A job that loses 0.4 s at its second node, beside a two-node sweep."""
    runs = {"devices": [8, 16, 32], "batch_per_device": 16, "step_time": [2.1, 2.5, 2.6]}
    sizes = 2.0 ** np.arange(10, 34)
    sweep = {"devices": 2 * each, "nodes": 2, "size_bytes": sizes, "time": 2e-5 + 2 * sizes / speed}
    read = jaxscale.Measurements(pd.DataFrame(runs), pd.DataFrame(sweep))
    return jaxscale.fit(read, gradient_bytes=2.6e9)


def test_a_smoke_test_does_not_set_the_size_of_a_node():
    assert with_sweep(1, 1e10).predict(128).nodes[0] == 16


@pytest.mark.parametrize(("speed", "differs"), [(3e11, True), (2e10, True), (1e10, False)])
def test_a_job_slower_than_its_benchmark_goes_by_its_runs(speed, differs):
    result = with_sweep(8, speed)
    assert ("slower_than_benchmark" in dict(result.findings)) == differs
    alone = jaxscale.fit(result.measurements.runs, gradient_bytes=2.6e9)
    assert result.predict(512).equals(alone.predict(512)) == differs


def test_a_sharded_job_is_not_sent_to_fewer_devices():
    facts = {"params": "70B", "batch_per_device": 1, "sharding": "fsdp"}
    assert fit([32, 64, 128], [4, 7.7, 15], **facts).to_dict()["next_run"]["devices"] >= 32
