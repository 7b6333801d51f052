"""Transformers through `estimate`, `fit` and `predict`. The runs here are synthetic."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxscale

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
EIGHT = {"model": "llama-3.1-8b", "sequence_length": 8192, "sharding": "fsdp"}
SETTINGS = {"accelerator": "H100", "framework": "torchtitan", "recompute": "selective", **EIGHT}
SETTINGS |= {"flash_attention": 1, "precision": "bf16"}
GIB = 2**30


def layouts(**columns):
    return pd.DataFrame(SETTINGS | {"batch_per_device": 1} | columns)


def estimated(table):
    return jaxscale.estimate(layouts=table).predictions


@pytest.fixture(scope="module")
def mixed():
    """Runs that are a quarter slower than usual, of two layouts, and one that ran out."""
    table = layouts(devices=[8, 16, 8], tensor_parallel=[1, 2, 1], batch_per_device=[1, 2, 4])
    usual = estimated(table)
    outcomes = {"step_time": 1.25 * usual.step_time, "memory": usual.memory, "status": "ok"}
    table = table.assign(**outcomes)
    table.loc[2, list(outcomes)] = np.nan, np.nan, "oom"
    return table, jaxscale.fit(table)


def test_an_estimate_gives_a_row_for_each_layout_in_order():
    found = estimated(layouts(devices=[64, 8, 16], tensor_parallel=[1, 2, None]))
    assert found.devices.tolist() == [64, 8, 16]
    assert found.tensor_parallel.tolist() == [1, 2, 1]
    assert (found.step_time_low < found.step_time).all()
    assert (found.memory < found.memory_high).all()
    assert np.allclose(found.throughput * found.step_time, found.global_batch * 8192)


def test_the_parts_add_up_and_a_model_too_large_is_said_not_to_fit(cli):
    flags = "--model llama-3.1-405b --hardware H100 --devices 8 --sharding fsdp --json"
    outcome = cli("estimate", *flags.split())
    [row], [parts] = outcome.json["predictions"], outcome.json["breakdown"]
    assert sum(parts["seconds"].values()) == pytest.approx(row["step_time"])
    assert sum(parts["bytes"].values()) == pytest.approx(row["memory"])
    assert row["fits"] < 0.01
    assert "No layout here is likely to fit" in outcome.err


def test_a_config_file_gives_what_the_name_does(tmp_path):
    shape = {"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096}
    shape |= {"num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336}
    path = tmp_path / "config.json"
    path.write_text(json.dumps(shape | {"vocab_size": 128256, "tie_word_embeddings": False}))
    by_name, by_file = (
        jaxscale.estimate(**EIGHT | {"model": model}, hardware="H100", devices=64).predictions
        for model in ("llama-3.1-8b", path)
    )
    assert by_file.step_time[0] == pytest.approx(by_name.step_time[0])


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--devices 60 --tensor-parallel 8", "such as 56 or 64"),
        ("--devices 64 --global-batch 100", "global batch of 64 or 128"),
        ("--devices 96 --tensor-parallel 6", "The nearest that does is 8"),
        ("--devices 8 --expert-parallel 2", "Drop --expert-parallel"),
        ("--devices 64 --pipeline-parallel 8 --virtual-stages 8", "32 layers do not fill 64"),
        ("--sequence-length 3000 --global-batch-tokens 4Mi", "The nearest is 4194000"),
        ("--devices 64 --tensor-parallel 16 --framework megatron", "8 key and value heads"),
        ("--global-batch 4Mi", "--global-batch-tokens"),
        ("--recompute sometimes", "none or selective or full"),
        ("--compute-time 1s", "drop it"),
        ("--model lama-3.1-8b", "The nearest is llama-3.1-8b"),
    ],
)
def test_an_impossible_request_names_the_nearest_that_works(cli, flags, remedy):
    outcome = cli("estimate", "--model", "llama-3.1-8b", "--hardware", "H100", *flags.split())
    assert outcome.code == 2
    assert remedy in " ".join(outcome.err.split())


def test_runs_move_and_narrow_the_prediction_of_another_layout(mixed):
    other = layouts(devices=[32], tensor_parallel=[4], batch_per_device=[2])
    before, after = estimated(other).iloc[0], mixed[1].predict(layouts=other).iloc[0]
    assert 1.1 < after.step_time / before.step_time < 1.4
    assert after.high / after.low < before.high / before.low
    assert after.memory_high / after.memory_low < before.memory_high / before.memory_low


def test_a_layout_that_ran_out_is_said_not_to_fit(mixed):
    table, fit = mixed
    fits = fit.predict(layouts=table.drop(columns=["status", "step_time", "memory"])).fits
    assert fits.round().tolist() == [1, 1, 0]
    assert fit.serial_fraction.status == "unknown"


def test_what_is_not_said_is_as_in_the_largest_run(mixed):
    row = mixed[1].predict(64, model="llama-3.1-70b", tensor_parallel=8).iloc[0]
    assert (row.sharding, row.recompute, row.sequence_length) == ("fsdp", "selective", 8192)
    assert (row.tensor_parallel, row.params) == (8, pytest.approx(70.6e9, rel=0.01))


def test_a_stored_fit_predicts_the_same(mixed, tmp_path):
    mixed[1].save(tmp_path / "fit.json")
    loaded = jaxscale.load(tmp_path / "fit.json")
    asked = {"devices": [64, 128], "tensor_parallel": 4}
    pd.testing.assert_frame_equal(loaded.predict(**asked), mixed[1].predict(**asked))
    assert loaded.to_dict()["findings"] == mixed[1].to_dict()["findings"]


def test_a_slow_run_is_set_beside_the_usual(cli, tmp_path):
    # pytorch/torchtitan#708, with the model inferred.
    path = tmp_path / "run.csv"
    path.write_text("GPUs,nodes,batch per GPU,sequence length,tokens/s/GPU\n32,4,1,8192,1786\n")
    flags = ["--model", "llama-3.1-8b", "--measured-on", "H100"]
    outcome = cli("fit", path, *flags, "--plot", tmp_path / "parts.svg")
    said = " ".join(outcome.out.split())
    assert said.startswith("Slower than usual")
    assert "low_utilisation" in said
    assert "on one node" in said
    assert "activations" in (tmp_path / "parts.svg").read_text()


@pytest.mark.parametrize(("rate", "codes"), [(6_500, []), (650_000, ["impossible_figure"])])
def test_a_usual_run_raises_no_alarm_and_an_impossible_one_does(rate, codes):
    run = layouts(devices=[8], throughput=[8 * rate], unit="tokens/s")
    assert [finding.code for finding in jaxscale.fit(run).findings] == codes


def test_one_device_s_rate_given_as_the_job_s_is_suspected():
    [finding] = jaxscale.fit(layouts(devices=[8], throughput=[6_500], unit="tokens/s")).findings
    assert finding.code == "low_utilisation"
    assert "is the rate one device's" in finding.message


def test_a_run_with_no_tensor_ranks_says_nothing_of_sequence_parallelism():
    run = layouts(devices=[8], throughput=[52_000], unit="tokens/s", sequence_parallel=0)
    fit = jaxscale.fit(run)
    unsaid, on = (fit.predict(64, tensor_parallel=2, sequence_parallel=x) for x in (None, True))
    assert unsaid.memory[0] == pytest.approx(on.memory[0], rel=0.05)


def test_a_model_adds_memory_and_other_layouts_to_a_scaling_fit():
    runs = pd.DataFrame({"devices": [8, 16, 32], "throughput": [6.4, 12.5, 24.6]})
    known = {"batch_per_device": 1, "sharding": "fsdp", "sequence_length": 8192}
    plain = jaxscale.fit(runs, params=jaxscale.Model.load("llama-3.1-8b").params, **known)
    fit = jaxscale.fit(runs, model="llama-3.1-8b", **known)
    assert (fit.serial_fraction, fit.bandwidth) == (plain.serial_fraction, plain.bandwidth)
    assert fit.predict(runs.devices).throughput.values == pytest.approx(runs.throughput, rel=0.02)
    shaped = fit.predict([64, 512])
    assert shaped.memory.between(20 * GIB, 90 * GIB).all()
    with pytest.raises(jaxscale.InputError, match="Fit again with --model"):
        plain.predict(64, tensor_parallel=2)


def test_a_model_needs_the_work_in_a_step(cli):
    outcome = cli("fit", "--run", "8=1.2s/it", "--model", "llama-3.1-8b")
    assert outcome.code == 2
    assert "--sequence-length" in outcome.err


def test_a_stored_fit_does_not_need_its_config_file(cli, tmp_path):
    config = tmp_path / "model" / "config.json"
    config.parent.mkdir()
    shutil.copy(Path(__file__).parents[2] / "examples/transformer/config.json", config)
    run = [
        "--run",
        "8=32000",
        "--unit",
        "tokens/s",
        "--measured-on",
        "H100",
        "--model",
        config.parent,
    ]
    assert cli("fit", *run, "--out", config).code == 2
    stored = cli("fit", *run, "--out", tmp_path / "fit.json", "--json").json
    config.unlink()
    found = jaxscale.load(tmp_path / "fit.json").predict()
    assert found.step_time.tolist() == pytest.approx(
        [p["step_time"] for p in stored["predictions"]]
    )
    assert found.params[0] == pytest.approx(14.5e9, rel=0.01)
