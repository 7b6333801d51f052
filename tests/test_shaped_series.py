"""A fit of one job at several sizes whose model is named. The runs are synthetic."""

import pandas as pd
import pytest

import jaxscale
from jaxscale import InputError, JaxscaleWarning, planning

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
MODEL = {"model": "llama-3.1-8b", "sequence_length": 8192, "sharding": "fsdp"}
FLAGS = ("--model", "llama-3.1-8b", "--sequence-length", 8192, "--measured-on", "H100")
RUNS = pd.DataFrame(
    {"devices": [8, 16, 32, 64], "throughput": [52e3, 101e3, 198e3, 385e3], "unit": "tokens/s"}
)
STEPS = pd.DataFrame({"devices": [8, 16, 32, 64], "step_time": [20, 10.3, 5.3, 2.8]})
WORK = {"tokens": "300B", "deadline": "14d", "global_batch": 512, "price_per_hour": 30}


@pytest.fixture(scope="module")
def named():
    return jaxscale.fit(RUNS, **MODEL, batch_per_device=1, measured_on="H100")


@pytest.fixture(scope="module")
def unnamed():
    return jaxscale.fit(RUNS, **MODEL, batch_per_device=1)


@pytest.fixture(scope="module")
def loader_bound():
    runs = pd.DataFrame({"devices": [1, 2, 4, 8, 16], "throughput": [100, 198, 260, 262, 520]})
    job = {"model": "gpt-2", "sequence_length": 1024, "batch_per_device": 8}
    return jaxscale.fit(runs, **job, measured_on="A100 80GB")


@pytest.mark.parametrize("scaling", ["strong", "weak"])
def test_runs_of_no_stated_batch_are_shown(cli, tmp_path, scaling):
    rates = {8: 52000, 16: 101000, 32: 198000 if scaling == "strong" else 50000, 64: 385000}
    runs = [part for size, rate in rates.items() for part in ("--run", f"{size}={rate}")]
    files = ("--out", tmp_path / "fit.json", "--report", tmp_path / "fit.html")
    fitted = cli("fit", *runs, "--unit", "tokens/s", "--scaling", scaling, *FLAGS, *files)
    predicted = cli("predict", tmp_path / "fit.json", "--devices", 128)
    assert (fitted.code, predicted.code) == (0, 0)
    assert "128" in predicted.out


def test_step_times_of_a_held_global_batch_are_not_misread():
    with pytest.raises(InputError, match="--global-batch with --scaling strong"):
        jaxscale.fit(STEPS, **MODEL)
    with pytest.raises(InputError, match="Give --global-batch too"):
        jaxscale.fit(STEPS, **MODEL, scaling="strong", batch_per_device=1)
    misread = jaxscale.fit(STEPS, batch_per_device=1).findings[0]
    assert misread.code == "impossible_figure"
    assert "--scaling strong" in misread.message
    held = jaxscale.fit(STEPS, **MODEL, scaling="strong", global_batch=128, measured_on="H100")
    assert held.predict(64).step_time[0] == pytest.approx(2.8, rel=0.05)


def test_no_plan_rests_on_a_run_above_the_peak():
    run = RUNS[:1].assign(throughput=520e3)
    fit = jaxscale.fit(run, **MODEL, batch_per_device=1, measured_on="H100")
    with pytest.raises(InputError, match="of their peak"):
        jaxscale.plan(fit, **WORK)
    assert any("of their peak" in one for one in planning.forecast(fit, 8).warnings)


def test_a_plan_on_unnamed_devices_has_one_answer_and_the_predicted_memory(unnamed):
    best = jaxscale.plan(unnamed, **WORK).best
    restated = jaxscale.plan(unnamed, **WORK, precision="bf16", flash_attention=True).best
    assert (restated.devices, restated.sharding) == (best.devices, best.sharding)
    predicted = unnamed.predict(best.devices, global_batch=512)
    assert best.memory == pytest.approx(predicted.memory[0])
    with pytest.raises(InputError, match="Memory binds"):
        jaxscale.plan(unnamed, **WORK, device_memory="2GiB", devices=8)


def test_a_far_size_and_a_setting_that_the_runs_left_blank_draw_warnings(named, unnamed):
    with pytest.warns(JaxscaleWarning, match="64 times the largest run"):
        named.predict(4096)
    with pytest.warns(JaxscaleWarning, match="name no framework"):
        named.predict(64, framework="nemo")
    with pytest.warns(JaxscaleWarning, match="name no accelerator"):
        unnamed.predict(64, hardware="H100")


def test_flags_that_would_change_nothing_are_refused(named):
    with pytest.raises(InputError, match="measured on H100"):
        planning.what_if(named, measured_on="B200")
    with pytest.raises(InputError, match="--mtbf needs the work"):
        planning.forecast(named, 64, mtbf="1000h")
    with pytest.raises(InputError, match="without sharding"):
        named.predict(64, sharding="none", shard_size=8)


def test_a_stored_fit_is_fitted_again_with_its_settings(named, tmp_path):
    named.save(tmp_path / "fit.json")
    again = jaxscale.fit(tmp_path / "fit.json")
    columns = ["throughput", "step_time", "memory"]
    pd.testing.assert_frame_equal(again.predict(256)[columns], named.predict(256)[columns])


def test_a_group_larger_than_the_job_is_the_whole_job(named):
    held = {"tokens": "1B", "devices": 64, "price_per_hour": 30, "sharding": "fsdp"}
    assert jaxscale.plan(named, **held, shard_size=128).best.shard_size == 64


def test_a_loader_bound_fit_keeps_its_memory_in_what_ifs(loader_bound):
    before, after = (loader_bound.predict(128, sharding=one) for one in (None, "fsdp"))
    assert after.memory[0] < before.memory[0]
    elsewhere = loader_bound.predict(128, hardware="H200")
    assert elsewhere.device_memory[0] > before.device_memory[0]


def test_a_smaller_node_has_a_smaller_loader(loader_bound):
    one_of_eight = loader_bound.predict(1, hardware="p5.4xlarge").throughput[0]
    assert one_of_eight < 1.3 * 262 / 8


def test_flops_a_second_become_tokens_where_the_model_is_known():
    runs = pd.DataFrame({"devices": [8], "TFLOP/s per GPU": [400]})
    job = {"model": "llama-3.1-8b", "measured_on": "H100", "framework": "megatron"}
    predicted = jaxscale.fit(runs, **job, sequence_length=4096).predict(devices=8)
    assert predicted["mfu"][0] == pytest.approx(400 / 989, rel=0.05)


def test_steps_that_generate_are_not_set_against_a_models_work():
    runs = pd.DataFrame({"devices": [8], "throughput": 4, "unit": "prompts/s", "step_time": 64})
    with pytest.raises(InputError, match="no generation"):
        jaxscale.fit(runs, model="llama-3.1-8b", sequence_length=4096, global_batch=256)
