"""A traced model takes the path of any other: estimates, fits, plans and files."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxscale
from benchmarks.traced_runs import timm_runs
from jaxscale import Cluster, InputError, Layout, Model
from jaxscale.fitting.transformer import prior
from jaxscale.fitting.transformer.description import describe
from jaxscale.planning import training_time

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
HERE = Path(__file__).parent


def traced(width, dtype="bfloat16"):
    def loss(weights, x):
        for up, down in weights:
            x += jax.nn.gelu(x @ up.astype(dtype)) @ down.astype(dtype)
        return x.sum()

    block = [jax.ShapeDtypeStruct(s, "float32") for s in ((width, 4 * width), (4 * width, width))]
    return Model.trace(loss, [block] * 8, jax.ShapeDtypeStruct((32, 256, width), dtype))


@pytest.fixture(scope="module")
def model():
    return traced(2048)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def row(model, hardware="H100", devices=8, **job):
    return jaxscale.estimate(
        model=model, hardware=hardware, devices=devices, **job
    ).predictions.iloc[0]


def test_a_saved_model_gives_the_command_what_python_gets(model, saved, cli):
    assert Model.load(saved) == model
    flags = "--hardware", "v5p", "--devices", 64, "--global-batch", 4096, "--sharding", "fsdp"
    [found] = cli("estimate", "--model", saved, *flags, "--json").json["predictions"]
    expected = row(model, "v5p", 64, global_batch=4096, sharding="fsdp")
    assert (found["step_time"], found["memory"]) == (expected.step_time, expected.memory)
    assert (found["unit"], found["sequence_length"]) == ("samples/s", None)
    assert found["throughput"] == pytest.approx(4096 / found["step_time"])
    peak = 64 * Cluster.load("v5p").flops
    assert found["mfu"] == pytest.approx(found["throughput"] * model.flops_per_sample / peak)
    assert "tokens" not in cli("estimate", "--model", saved, *flags).out


def test_a_version_1_model_opens_whole():
    path = HERE.parent / "stored/model-v1.json"
    assert Model.load(path).stated == json.loads(path.read_text())["model"]
    assert 0.1 < row(path).mfu < 0.8


def test_the_state_is_adams_in_fp32_and_each_stage_shards_its_part(model):
    table = pd.DataFrame({"devices": 8, "sharding": ["none", "zero1", "fsdp"]})
    parts = jaxscale.estimate(model=model, hardware="H100", layouts=table).breakdown
    found = [one.bytes[name] / model.params for one in parts for name in ("weights", "optimiser")]
    assert found == pytest.approx([4, 8, 4, 1, 0.5, 1], rel=0.01)


def test_fp32_is_slower_by_what_the_device_loses_without_tensor_cores(model):
    wide = traced(2048, "float32")
    slower = {
        name: row(wide, name, 1).step_time / row(model, name, 1).step_time
        for name in ("v5p", "A100 SXM 80GB", "V100 SXM 32GB")
    }
    assert 1 < slower["v5p"] < 1.5 < slower["A100 SXM 80GB"] < 2.2 < 5 < slower["V100 SXM 32GB"]


@pytest.mark.parametrize("command", ["estimate", "plan"])
@pytest.mark.parametrize(
    "flags",
    [
        "--tensor-parallel 2",
        "--pipeline-parallel 2",
        "--context-parallel 2",
        "--expert-parallel 2",
        "--recompute full",
        "--lora-rank 8",
        "--offload optimizer",
        "--framework torchtitan",
        "--sequence-length 512",
        "--layers 4",
        "--params 1B",
    ],
)
def test_what_a_trace_cannot_answer_is_refused_by_its_flag(command, flags, saved, cli):
    job = "--hardware", "H100", "--devices", 8, "--global-batch", 256, "--samples", "1M"
    outcome = cli(command, "--model", saved, *job, *flags.split())
    assert outcome.code == 2
    assert flags.split()[0] in outcome.err


def test_a_fit_follows_its_runs_and_keeps_the_model_when_the_file_is_gone(saved, cli, tmp_path):
    before = row(saved, batch_per_device=32)
    rate, out = round(0.8 * before.throughput), tmp_path / "fit.json"
    flags = "--measured-on", "H100", "--batch-per-device", 32, "--out", out
    assert cli("fit", "--run", f"8={rate}", "--model", saved, *flags).code == 0
    saved.unlink()
    fit = jaxscale.load(out)
    after = fit.predict(8).iloc[0]
    assert after.throughput == pytest.approx(rate, rel=0.04)
    assert after.high / after.low < (before.high / before.low) ** 0.5
    assert fit.predict(8, hardware="A100 SXM 80GB").throughput[0] < 0.7 * rate
    assert fit.predict(64, sharding="fsdp").memory[0] < after.memory


def test_the_time_to_train_has_a_gradient_in_the_traces_counts(model):
    layout, cluster = Layout.of(devices=8, batch_per_device=32), Cluster.load("H100")

    def seconds(flops):
        return training_time(
            model._replace(product_flops=flops), layout, cluster=cluster, samples=1e6
        )

    flops = model.product_flops
    slope = float(seconds(1.01 * flops) - seconds(0.99 * flops)) / (0.02 * flops)
    assert float(jax.grad(seconds)(flops)) == pytest.approx(slope, rel=0.01)
    assert 1 < slope * 8 * cluster.flops / 1e6 < 2


def test_a_plans_mesh_lines_run_a_real_step_on_eight_devices(model):
    asked = [
        ({"sharding": "none"}, [1, 1]),
        ({"sharding": "zero1", "shard_size": 8}, [1, 1 / 8]),
        ({"sharding": "fsdp", "shard_size": 4, "batch_per_device": 8}, [1 / 4, 1 / 4]),
    ]
    job = {"model": model, "hardware": "H100", "devices": 8, "samples": 1e6, "global_batch": 256}
    lines = json.dumps([jaxscale.plan(**job, **layout).best.launch for layout, _ in asked])
    program = [sys.executable, HERE / "sharded_step.py"]
    done = subprocess.run(program, input=lines, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for found, (_, held) in zip(json.loads(done.stdout), asked, strict=True):
        assert found["held"] == pytest.approx([*held, 1 / 8], rel=0.01)
        assert found["samples"] == 256


def test_a_plan_needs_the_batch_and_counts_no_tokens(model):
    with pytest.raises(InputError, match="--global-batch"):
        jaxscale.plan(model=model, hardware="H100", devices=8, samples=1e6)
    with pytest.raises(InputError, match="--samples"):
        jaxscale.plan(model=model, hardware="H100", devices=8, tokens=1e9, global_batch=256)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "newer"),
        ({"model": []}, "damaged"),
        ({"model": {"params": "9"}}, "damaged"),
        ({"model": {"params": 1e6, "traced_precision": 16}}, "damaged"),
        ({"digest": None}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(change, said, saved, cli):
    saved.write_text(json.dumps(json.loads(saved.read_text()) | change))
    outcome = cli("estimate", "--model", saved, "--hardware", "H100", "--devices", 8)
    assert outcome.code == 2
    assert said in outcome.err


def test_a_saved_shape_is_the_built_in_one(tmp_path):
    shape, path = Model.load("mixtral-8x7b"), tmp_path / "shape.json"
    shape.save(path)
    rows = [row(one, devices=64) for one in ("mixtral-8x7b", shape, path)]
    assert len({(one.step_time, one.memory) for one in rows}) == 1


def test_the_published_image_models_get_their_rates():
    # The priors have seen these runs, so this guards the priors' file and is no test of accuracy.
    runs = timm_runs()
    times = prior().step(describe(runs.drop(columns="step_time"))).total
    assert np.log(times / runs.step_time).abs().mean() < 0.14


def test_a_batch_past_the_traces_limit_is_refused_and_not_planned(model):
    limited = model._replace(batch_limit=16.0, traced_batch=8.0)
    for batch in ({"batch_per_device": 32}, {"global_batch": 256}):
        with pytest.raises(InputError, match="hold up to 16 samples"):
            row(limited, **batch)
    plan = jaxscale.plan(model=limited, hardware="H100", devices=8, samples=1e6, global_batch=256)
    assert plan.best.batch_per_device == 16
    assert any("accumulation changes it" in warning for warning in plan.best.warnings)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("recompute", "full"),
        ("sequence_length", [128, 256]),
        ("lora_rank", [8, 16]),
        ("params", 1e8),
    ],
)
def test_runs_of_other_code_are_refused(name, values, model):
    runs = pd.DataFrame({"devices": [8, 16], "throughput": [4e3, 8e3], name: values})
    with pytest.raises(InputError, match=f"by their {name}"):
        jaxscale.fit(runs, model=model, measured_on="H100")


def test_a_rate_in_tokens_is_predicted_at_the_traced_length_alone(model):
    runs = pd.DataFrame({"devices": [8], "throughput": 2e6, "batch_per_device": 32})
    fit = jaxscale.fit(runs, model=model, measured_on="H100", unit="tokens/s", sequence_length=256)
    assert fit.predict(8).throughput[0] == pytest.approx(2e6, rel=0.05)
    assert "experts" not in fit.to_dict()["transformer"]["pinned"]
    with pytest.raises(InputError, match="as it was traced"):
        fit.predict(layouts=pd.DataFrame({"devices": 8, "sequence_length": [256, 1024]}))


@pytest.mark.parametrize(
    ("layout", "work"),
    [({"tensor_parallel": 2}, "samples"), ({"recompute": "full"}, "samples"), ({}, "tokens")],
)
def test_the_time_to_train_has_no_figure_for_what_a_trace_cannot_do(layout, work, model):
    asked = partial(training_time, cluster=Cluster.load("H100"), **{work: 1e6})
    with pytest.raises(InputError, match="counts samples"):
        asked(model, Layout.of(devices=8, **layout))
    assert np.isnan(jax.jit(asked)(model, Layout.of(devices=8, **layout)))
