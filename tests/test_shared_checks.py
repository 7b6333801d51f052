"""`fit`, `predict`, `estimate` and `plan` take the same flags, and refuse the same jobs."""

import pandas as pd
import pytest

import jaxscale
from jaxscale.core.frameworks import framework_name

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
MODEL = ("--model", "llama-3.1-8b")
SIZE = {"model": "llama-3.1-8b", "hardware": "H100", "devices": 64}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.json"
    run = pd.DataFrame({"devices": [64], "throughput": [400_000]})
    jaxscale.fit(run, model=MODEL[1], measured_on="H100", unit="tokens/s").save(path)
    return {
        "fit": ("fit", "--run", "64=400000", "--unit", "tokens/s", "--measured-on", "H100", *MODEL),
        "predict": ("predict", path, "--devices", 64, *MODEL),
        "estimate": ("estimate", "--hardware", "H100", "--devices", 64, *MODEL),
        "plan": ("plan", "--hardware", "p5.48xlarge", "--devices", 64, "--tokens", "1B", *MODEL),
    }


@pytest.mark.parametrize("command", ["fit", "predict", "estimate", "plan"])
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--framework megatorn", "The nearest is megatron"),
        ("--params 70B", "shape has 8,030,261,248"),
        ("--device-memory 80", "Write it as 80GiB"),
        ("--kv-heads 64", "does not divide the 32 attention heads"),
        ("--heads 7", "7 attention heads"),
        ("--layers 8 --hidden 1000 --heads 7", "does not divide the width"),
        ("--experts 4 --experts-per-token 8", "more than the 4 experts"),
        ("--precision fp4", "no fp4"),
        ("--sharding half", "Write none or zero1 or zero2 or fsdp"),
        ("--tensor-parallel 16 --framework megatron", "above the 8 key and value heads"),
        ("--expert-parallel 2", "no experts to spread"),
        ("--tensor-parallel 8 --sharding fsdp --shard-size 4", "Use a multiple of 8"),
        (
            "--pipeline-parallel 4 --virtual-stages 8 --accumulation 1 --batch-per-device 1",
            "multiple of the 4 stages",
        ),
    ],
)
def test_an_impossible_job_is_refused_in_the_same_words(cli, commands, command, flags, words):
    outcome = cli(*commands[command], *flags.split())
    assert outcome.code == 2
    assert words in outcome.err


@pytest.mark.parametrize("command", ["fit", "predict", "estimate", "plan"])
def test_a_spelling_and_an_unknown_framework_are_taken_alike(cli, commands, command):
    outcome = cli(
        *commands[command], "--sharding", "FULL_SHARD", "--framework", "zorblax", "--json"
    )
    assert {row["sharding"] for row in outcome.json["predictions"]} == {"fsdp"}
    assert outcome.err.count("'zorblax' are not known") == 1


def test_a_peak_that_lost_its_unit_is_refused(cli, commands):
    for flags in (commands["estimate"], ("estimate", "--params", "7B", "--hardware", "H100")):
        assert "Write 989T" in cli(*flags, "--flops", 989).err


def test_libraries_that_train_through_the_trainer_have_its_habits():
    names = ("llama-factory", "axolotl", "trl", "peft", "ms-swift")
    assert set(map(framework_name, names)) == {"huggingface"}


def test_experts_on_a_dense_model_are_as_wide_as_its_mlp():
    found = jaxscale.estimate(**SIZE, experts=8, experts_per_token=2)
    mlps = 32 * 3 * 4096 * 14336
    assert found.params == pytest.approx(8.03e9 + 7 * mlps, rel=1e-3)


def test_a_part_of_a_shape_changes_only_that_part_of_a_fitted_model():
    run = pd.DataFrame({"devices": [64], "throughput": [400_000]})
    fit = jaxscale.fit(run, model=MODEL[1], measured_on="H100", unit="tokens/s")
    shallow = jaxscale.estimate(**SIZE, layers=16).params
    assert fit.predict(64, layers=16).params[0] == shallow < 0.6 * 8.03e9


def test_the_optimiser_counts_in_estimates_and_plans():
    job = {"model": MODEL[1], "hardware": "p5.48xlarge", "devices": 8, "sharding": "zero1"}
    job |= {
        "recompute": "full",
        "batch_per_device": 1,
        "tensor_parallel": 1,
        "pipeline_parallel": 1,
    }
    held = {"tokens": "1B", "context_parallel": 1}
    for ask in (jaxscale.estimate, lambda **given: jaxscale.plan(**given, **held)):
        adam, sgd = (ask(**job, optimizer=name).predictions.memory[0] for name in ("adam", "sgd"))
        assert adam - sgd == pytest.approx(4 * 8.03e9 / 8, rel=0.1)


def test_a_transformer_gets_the_link_that_a_target_efficiency_needs():
    job = {"model": MODEL[1], "devices": 64, "sharding": "fsdp", "recompute": "none"}
    job |= dict.fromkeys(("tensor_parallel", "pipeline_parallel", "context_parallel"), 1)
    offers = pd.DataFrame(
        {"name": ["own"], "accelerator": "H100", "devices_per_node": 8, "price_per_hour": 1}
    )
    plan = jaxscale.plan(
        **job,
        offers=offers.assign(link="25GB/s"),
        tokens="1B",
        global_batch=64,
        target_efficiency=0.7,
    )
    needed, best = plan.bandwidth_needed, plan.best
    assert needed.efficiency < 0.6 and needed.scale.value > 1
    names = ("shard_size", "batch_per_device", "accumulation")
    layout = job | {name: getattr(best, name) for name in names}
    faster = jaxscale.estimate(**layout, hardware="H100", link=25e9 * needed.scale.value)
    assert faster.predictions.efficiency[0] == pytest.approx(0.7, abs=0.05)


def test_a_word_in_two_cases_is_one_experiment():
    runs = pd.DataFrame({"devices": [8, 16, 32], "sharding": ["FSDP", "fsdp", "Fsdp"]})
    read = jaxscale.read(runs.assign(step_time=[4.0, 4.1, 4.2]))
    assert read.runs.sharding.tolist() == ["fsdp"] * 3
