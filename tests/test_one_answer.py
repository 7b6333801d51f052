"""Every way of asking gives one answer, whichever solver the fit chose. The runs are synthetic."""

import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale import planning
from jaxscale.core.errors import flag

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
FIGURES = ["throughput", "low", "high", "efficiency", "step_time"]
LAYOUT = (
    "devices", "batch_per_device", "accumulation", "tensor_parallel", "pipeline_parallel",
    "virtual_stages", "context_parallel", "sharding", "shard_size", "recompute",
)  # fmt: skip
# The runs, whether their model is named, and whether their hardware is.
KINDS = [
    (runs, *named) for runs in (1, 4) for named in ((True, True), (True, False), (False, True))
]


def flags(keywords):
    return [part for name, value in keywords.items() for part in (flag(name), value)]


def random_job(seed, count, shape, hardware):
    """Runs that are near what such a job usually gives, and `fit`'s keywords for them."""
    random = np.random.default_rng([seed, count, shape, hardware])
    model = str(random.choice(["llama-3.2-3b", "llama-3.1-8b"]))
    settings = {
        "sequence_length": int(random.choice([2048, 4096])),
        "tensor_parallel": int(random.choice([1, 2])),
        "sharding": str(random.choice(["zero1", "fsdp"])),
        "recompute": str(random.choice(["selective", "full"])),
        "gradient_dtype": str(random.choice(["bf16", "fp32"])),
        "framework": str(random.choice(["megatron", "deepspeed"])),
        "precision": "bf16",
        "link": str(random.choice(["400Gbit/s", "1600Gbit/s"])),
    }
    batch = {"batch_per_device": int(random.choice([1, 2])), "accumulation": 2}
    devices = [8, 16, 32, 64][-count:]
    usual = jaxscale.estimate(model=model, hardware="H100", devices=devices, **settings, **batch)
    rates = usual.predictions.throughput * random.uniform(0.8, 1.1) * random.normal(1, 0.01, count)
    runs = pd.DataFrame({"devices": devices, "throughput": rates.round(), "unit": "tokens/s"})
    settings |= {"model": model} if shape else {"params": jaxscale.Model.load(model).params}
    return runs.assign(**batch), settings, {"measured_on": "H100"} if hardware else {}


@pytest.fixture(
    scope="module", params=[(seed, *kind) for seed in (0, 1) for kind in KINDS], ids=str
)
def job(request):
    runs, settings, where = random_job(*request.param)
    return runs, settings, where, jaxscale.fit(runs, **settings, **where)


def assert_same(found, expected):
    np.testing.assert_allclose(pd.DataFrame(found)[FIGURES], expected[FIGURES], rtol=1e-6)


def test_every_command_and_call_predicts_the_same(job, cli, tmp_path):
    runs, settings, where, fit = job
    expected, stored = fit.predict([64, 512]), tmp_path / "fit.json"
    runs.to_csv(tmp_path / "runs.csv", index=False)
    fitting = "fit", tmp_path / "runs.csv", *flags(settings | where), "--out", stored
    assert_same(cli(*fitting, "--predict", "64,512", "--json").json["predictions"], expected)
    assert_same(
        cli("predict", stored, "--devices", "64,512", "--json").json["predictions"], expected
    )
    assert_same(planning.forecast(fit, [64, 512]).predictions, expected)
    assert_same(jaxscale.load(stored).predict([64, 512]), expected)
    own = expected.iloc[0]
    assert own.low < runs.throughput.iloc[-1] < own.high
    assert own.throughput == pytest.approx(runs.throughput.iloc[-1], rel=0.05)


def test_restating_a_measured_setting_changes_nothing(job):
    runs, settings, where, fit = job
    expected = fit.predict([64, 512])
    measured = settings | {"pipeline_parallel": 1, "devices_per_node": 8, "accumulation": 2}
    measured |= {"batch_per_device": runs.batch_per_device[0]}
    measured |= {"hardware": "H100"} if where else {}
    for name, value in measured.items():
        assert_same(fit.predict([64, 512], **{name: value}), expected)
    assert_same(fit.predict([64, 512], **measured), expected)
    restated = {
        name: measured.get(name) for name in ("link", "sharding", "gradient_dtype", "hardware")
    }
    forecast = planning.forecast(planning.what_if(fit, **restated), [64, 512])
    assert_same(forecast.predictions, expected)
    assert forecast.changes == ()


def test_a_plan_is_what_predict_gives_for_its_layout(job):
    fit = job[-1]
    work = {"tokens": "100B", "price_per_hour": 20, "global_batch": 512}
    best = jaxscale.plan(fit, devices=128, **work).best
    layout = {name: getattr(best, name) for name in LAYOUT}
    row = planning.forecast(fit, **work, **layout).predictions.iloc[0]
    assert (row.time, row.time_low, row.time_high) == pytest.approx(best.time[:3])
    assert (row.step_time, row.cost) == pytest.approx((best.step_time, best.cost.value))


LOADER_BOUND = {"devices": [1, 2, 4, 8], "throughput": [7000, 13800, 15000, 15100]}
SMALL = {"unit": "tokens/s", "sequence_length": 4096, "batch_per_device": 1, "sharding": "fsdp"}


def test_runs_that_their_shape_cannot_explain_keep_their_own_trend(tmp_path):
    runs = pd.DataFrame(LOADER_BOUND)
    fit = jaxscale.fit(runs, model="llama-3.2-3b", measured_on="H100", **SMALL)
    plain = jaxscale.fit(
        runs, params=jaxscale.Model.load("llama-3.2-3b").params, measured_on="H100", **SMALL
    )
    fit.save(tmp_path / "fit.json")
    for one in (fit, jaxscale.load(tmp_path / "fit.json")):
        assert_same(one.predict([8, 64]), plain.predict([8, 64]))
        assert one.predict(8).memory.between(5e9, 80e9).all()
        with pytest.raises(jaxscale.InputError, match="does not explain"):
            one.predict(64, tensor_parallel=2)


def test_a_fit_that_did_not_converge_says_so_in_its_document(monkeypatch):
    monkeypatch.setattr("jaxscale.fitting.transformer.conditioning._TOLERANCE", 0.0)
    run = pd.DataFrame({"devices": [8], "throughput": [60_000]})
    document = jaxscale.fit(run, model="llama-3.1-8b", measured_on="H100", **SMALL).to_dict()
    assert document["converged"] is False
    assert "did not converge" in " ".join(document["warnings"])


def test_a_scale_means_the_same_to_what_if_and_to_training_time():
    runs = pd.DataFrame({"devices": [64, 128, 256, 512], "step_time": [5.01, 5.08, 6.23, 9.87]})
    fit = jaxscale.fit(runs, params="70B", sharding="fsdp", batch_per_device=1)
    for name in set(planning.Scale._fields) - {"memory_bandwidth"}:
        halved = planning.Configuration(1024, 128, 1, scale=planning.Scale(**{name: 0.5}))
        direct = planning.training_time(fit.parameters, halved, samples=1e6)
        changed = planning.what_if(fit, scale={name: 0.5}).parameters
        through = planning.training_time(changed, planning.Configuration(1024, 128, 1), samples=1e6)
        assert float(direct) == pytest.approx(float(through), rel=1e-4), name


def test_two_fits_of_one_run_each_are_compared():
    job = {"model": "llama-3.1-8b", "measured_on": "H100", "sequence_length": 4096}
    a, b = (
        jaxscale.fit(
            pd.DataFrame({"devices": [64], "throughput": [rate]}), batch_per_device=1, **job
        )
        for rate in (135, 112)
    )
    [difference] = jaxscale.compare(a, b).differences
    assert difference.change.value == pytest.approx(112 / 135 - 1, abs=0.003)
    assert difference.verdict == "worse"
    assert not jaxscale.compare(a, a).regressed
