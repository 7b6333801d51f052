"""From "it got slower" to the cause, in synthetic logs and traces."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxscale
from benchmarks.slowdowns import megatron_log
from tests.readers import trace_samples

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
NOISE = np.exp(np.random.default_rng(0).normal(0, 0.005, 40))
LLAMA = {"model": "llama-3.1-8b", "measured_on": "H100", "sequence_length": 2048}
LLAMA |= {"batch_per_device": 1, "sharding": "zero1", "recompute": "none"}
FAULTS = {
    "data_loading": {"data": 0.224},
    "communication": {"sync": 0.264},
    "compute": {"compute": 1.214 * NOISE},
    "straggler": {"late": 0.214},
    None: {"untimed": 0.224},
}


@pytest.fixture
def log(tmp_path):
    def write(name, **parts):
        (tmp_path / name).write_text(megatron_log(**{"compute": NOISE} | parts))
        return tmp_path / name

    return write


def codes(result):
    return [finding.code for finding in result.findings]


def seconds(result):
    return result.to_dict(devices=16)["transformer"]["breakdown"][0]["seconds"]


@pytest.mark.parametrize("cause", FAULTS)
def test_compare_names_the_timer_that_grew(log, cause):
    found = jaxscale.compare(log("a"), log("b", **FAULTS[cause]))
    assert found.regressed and found.cause == cause
    assert "20% longer" in found.explanation
    assert ("cannot tell" in found.explanation) == (cause is None)


def test_without_a_data_timer_the_rest_is_not_called_compute(log):
    found = jaxscale.compare(log("a", data=None), log("b", data=None, compute=1.2))
    assert found.regressed and found.cause is None and "the gradient sync" in found.explanation


def test_a_gain_is_explained_but_has_no_cause(log):
    found = jaxscale.compare(log("a", data=0.3), log("b"))
    assert not found.regressed and found.cause is None and "data fell" in found.explanation


def test_another_batch_is_not_blamed_on_a_timer(log):
    found = jaxscale.compare(log("a"), log("b", batch=32))
    assert found.cause is None and "global_batch from 64 to 32" in found.explanation


def test_a_few_noisy_steps_are_no_regression(log):
    noisy = {"figures": 6, "compute": np.array([1, 0.9, 1.2, 0.85, 1.1, 1.0])}
    slower = noisy | {"compute": 1.08 * noisy["compute"]}
    assert not jaxscale.compare(log("a", **noisy), log("b", **slower)).regressed
    assert jaxscale.compare(log("a"), log("b", compute=1.08 * NOISE)).regressed


def test_it_guards_a_users_ci(log, cli, tmp_path):
    assert cli("fit", log("a"), "--out", tmp_path / "a.json").code == 0
    guard = "compare", "--fail-on-regression", tmp_path / "a.json"
    assert cli(*guard, log("same", compute=NOISE[::-1])).code == 0
    failed = cli(*guard, log("b", data=0.3), "--json")
    assert failed.code == 1 and "data_loading" in failed.err
    assert json.loads(failed.out)["cause"] == "data_loading"
    assert "data loading" in cli(*guard, tmp_path / "b").out


def test_logs_in_no_known_format_are_compared_through_a_pattern(cli, tmp_path):
    for name, seconds in (("a", 1.0), ("b", 1.2)):
        (tmp_path / name).write_text(f"lap {seconds} s\n" * 20)
    arguments = "compare", tmp_path / "a", tmp_path / "b", "--pattern", r"lap (?P<step_time>\S+)"
    assert "Give --devices" in cli(*arguments).err
    assert "cannot tell" in cli(*arguments, "--devices", 8).out


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"data": 0.02}, "data_loading"),
        ({"communication": 0.04}, "communication"),
        ({"compute": 0.1}, "compute"),
        ({"slow": 0.02}, "straggler"),
        ({"idle": 0.02}, None),
    ],
)
def test_traces_name_the_cause(tmp_path, fault, cause):
    before = trace_samples.torch_job(tmp_path / "a")
    found = jaxscale.compare(before, trace_samples.torch_job(tmp_path / "b", **fault))
    assert found.regressed and found.cause == cause


def test_a_trace_is_compared_with_a_log(log, tmp_path):
    trace = trace_samples.torch_job(tmp_path / "b", compute=1.0, communication=0.3)
    found = jaxscale.compare(log("a", devices=2), trace)
    assert found.differences[0].quantity == "step_time" and found.cause == "communication"


def test_a_collective_that_slows_while_hidden_is_no_regression(tmp_path):
    before = trace_samples.torch_job(tmp_path / "a")
    after = trace_samples.torch_job(tmp_path / "b", communication=0.04, hidden=0.03)
    assert not jaxscale.compare(before, after).regressed


def test_a_capture_with_no_steps_is_not_judged(cli, tmp_path):
    trace = trace_samples.torch_job(tmp_path / "a", idle=0.5, steps=2, marks=False)
    assert "device_idle" not in codes(jaxscale.fit(trace))
    assert cli("read", trace, "--out", tmp_path / "read.json").code == 0
    assert "device_idle" not in codes(jaxscale.fit(tmp_path / "read.json"))
    assert "device_idle" in codes(jaxscale.fit(trace_samples.torch_job(tmp_path / "b", idle=0.5)))
    with pytest.raises(jaxscale.InputError, match="marks no steps"):
        jaxscale.compare(trace, trace)


def test_a_sharded_trace_keeps_its_bandwidth_when_it_is_stored(cli, tmp_path):
    trace = trace_samples.torch_job(tmp_path / "a", collective="_allgather_base")
    assert cli("read", trace, "--out", tmp_path / "read.json").code == 0
    for source in (trace, tmp_path / "read.json"):
        assert jaxscale.fit(source).bandwidth.intra_node.value == approx(100e6 / 2 / 0.02)


def test_a_slow_loader_is_found_and_fitted_as_one(log):
    sound, slow = (jaxscale.fit(log(str(data), data=data), **LLAMA) for data in (0.0, 0.25))
    assert "data_loading" not in codes(sound) and "data_loading" in codes(slow)
    assert "19% of it goes to waiting for data" in repr(slow) and "Normal" not in repr(slow)
    a, b = seconds(sound), seconds(slow)
    assert b["data_loading"] == approx(0.25, rel=0.02)
    assert b["matmul"] == approx(a["matmul"], rel=0.02)


@pytest.mark.parametrize("sync", [0.05, 0.45])
def test_the_sync_timer_tells_a_slow_network_from_slow_compute(log, sync):
    parts = seconds(jaxscale.fit(log("run", compute=1.25 - sync, sync=sync), **LLAMA))
    assert parts["intra_node"] + parts["inter_node"] == approx(sync, abs=0.05)


def test_a_slowdown_leads_the_findings_and_is_stored(log, tmp_path):
    result = jaxscale.fit(log("run", sync=np.where(np.arange(40) < 29, 0.05, 0.264)))
    code, message = result.findings[0]
    assert code == "slowdown" and "step 300" in message and "gradient sync grew" in message
    assert "from 1.07 s to 1.29 s" in message and "step 300" in repr(result)
    result.save(tmp_path / "fit.json")
    assert jaxscale.load(tmp_path / "fit.json").findings == result.findings


def test_steady_runs_that_disagree_are_not_averaged(log, tmp_path):
    result = jaxscale.fit([log("a"), log("b", sync=0.264)])
    assert codes(result)[0] == "runs_differ" and "disagree by 20%" in repr(result)
    assert result.predict(16)["step_time"][0] == approx(1.284, rel=0.02)
    result.save(tmp_path / "fit.json")
    assert jaxscale.load(tmp_path / "fit.json").findings == result.findings
    assert len(jaxscale.read(tmp_path / "fit.json").runs) == 2


def test_no_layout_is_averaged_however_many_disagree():
    rows = [(devices, seconds) for devices in (8, 16, 32, 64, 128) for seconds in (1.0, 1.2)]
    runs = pd.DataFrame(rows, columns=["devices", "step_time"]).assign(spread=0.01, steady_steps=50)
    assert [row["step_time"] for row in jaxscale.fit(runs).to_dict()["set_aside"]] == [1.0] * 5


def test_runs_in_flops_that_disagree_are_reported():
    runs = pd.DataFrame({"devices": 8, "TFLOP/s per GPU": [400, 320]})
    result = jaxscale.fit(runs.assign(spread=0.01, steady_steps=50), **LLAMA, framework="megatron")
    assert codes(result)[0] == "runs_differ"


def test_the_most_runs_that_agree_set_the_pace(log):
    result = jaxscale.fit([log("a"), log("b", sync=0.264), log("c", compute=1.01 * NOISE)])
    assert result.predict(16)["step_time"][0] == approx(1.075, rel=0.02)


@pytest.mark.parametrize(("at_8", "is_reported"), [([100, 101], True), ([100, 88], False)])
def test_bare_figures_disagree_only_beyond_the_other_repeats(at_8, is_reported):
    runs = pd.DataFrame({"devices": [8, 8, 16, 16], "throughput": [*at_8, 190, 150]})
    assert ("runs_differ" in codes(jaxscale.fit(runs))) == is_reported


def test_steps_that_generate_are_not_blamed_on_the_all_reduce():
    runs = pd.DataFrame({"devices": [8, 16], "throughput": [4, 5], "unit": "prompts/s"})
    assert codes(jaxscale.fit(runs))[0] == "cause_unclear"


def test_logs_at_two_batches_are_compared_as_measured(log):
    found = jaxscale.compare(log("a"), log("b", batch=16, compute=0.2, data=0, sync=0.0575))
    assert found.differences[0].change.value == approx(0, abs=0.01)


@pytest.mark.parametrize(("length", "seconds", "is_worse"), [(8192, 2, False), (2048, 0.8, True)])
def test_two_sequence_lengths_are_compared_in_tokens(length, seconds, is_worse):
    def run(length, seconds):
        columns = {"throughput": 64 / seconds, "unit": "samples/s", "sequence_length": length}
        return pd.DataFrame([{"devices": 8, "global_batch": 64} | columns])

    found = jaxscale.compare(run(4096, 1), run(length, seconds))
    assert (found.differences[0].unit, found.regressed) == ("tokens/s", is_worse)


def test_a_larger_model_is_not_blamed_on_the_devices(log):
    before, after = (jaxscale.read(log(str(n), compute=n * NOISE)).runs for n in (1, 2))
    found = jaxscale.compare(before.assign(layers=24), after.assign(layers=48))
    assert found.cause is None and "layers from 24 to 48" in found.explanation


@pytest.mark.parametrize(
    "untimed",
    [np.where(np.arange(40) % 8 == 3, 3, 0.01), np.where(np.arange(40) < 35, 0.01, 0.4)],
    ids=["stalls", "a late slowdown"],
)
def test_time_lost_outside_the_pace_is_not_ruled_out(log, untimed):
    (row,) = jaxscale.compare(log("a"), log("b", untimed=untimed)).differences
    assert row.verdict == "unclear" and row.change.low < -0.25


@pytest.mark.parametrize(("slow_figures", "is_worse"), [(40, True), (6, False)])
def test_attempts_in_one_log_count_by_their_steps(log, slow_figures, is_worse):
    after = log("b", figures=20)
    after.write_text(2 * after.read_text() + megatron_log(slow_figures, sync=0.3))
    assert jaxscale.compare(log("a"), after).regressed == is_worse


def test_what_would_mislead_a_guard_is_refused(log):
    with pytest.raises(jaxscale.InputError, match="only its first step"):
        jaxscale.compare(log("a"), log("b", figures=1))
    with pytest.raises(jaxscale.InputError, match="any loss"):
        jaxscale.compare(log("a"), log("a"), tolerance=1)


@pytest.mark.parametrize(
    ("parts", "blamed"),
    [({"data": 4}, "wait for data"), ({"sync": 4}, "is the network"), ({"compute": 5}, "fp32")],
)
def test_low_utilisation_follows_the_timers(log, parts, blamed):
    assert blamed in dict(jaxscale.fit(log("run", **parts), **LLAMA).findings)["low_utilisation"]
