"""A second fall in efficiency: in the law, in predictions, and in what the fit says of it."""

import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale import laws
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.diagnosis.remedies import remedies

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
DATA = Path(__file__).parents[2] / "data"
FSDP = Layout(devices=512.0, sharding=3.0, gradient_width=2.0)


@jax.jit
def knee_cost(coefficients, layout):
    """The share of a sample's time without knees that they add."""
    plain = Coefficients(sample_time=0.5)
    times = [laws.step(c, Model(7e9), layout, Cluster()).total for c in (coefficients, plain)]
    return times[0] / times[1] - 1


def published(name, most):
    facts = pd.read_csv(DATA / "scaling-series.csv", index_col="series").loc[name]
    known = facts[["params", "sequence_length", "devices_per_node", "sharding", "unit"]].dropna()
    runs = pd.read_csv(DATA / "scaling-runs.csv").query("series == @name").drop(columns="series")
    seen = runs[runs.devices <= most].dropna(axis=1)
    return jaxscale.fit(seen, **known), runs.set_index("devices").throughput


def test_a_smaller_shard_group_zero1_and_a_larger_micro_batch_each_cut_the_shard_knee():
    knee = Coefficients(sample_time=0.5, shard_knee=0.1, knee_sharpness=1.0)
    whole = float(knee_cost(knee, FSDP))
    assert knee_cost(knee, FSDP._replace(devices=1024.0)) > 2 * whole > 1
    assert knee_cost(knee, FSDP._replace(shard_size=8.0)) == pytest.approx(0, abs=1e-6)
    assert 0 < knee_cost(knee, FSDP._replace(shard_size=64.0)) < whole / 8
    assert knee_cost(knee, FSDP._replace(sharding=1.0)) < 0.7 * whole
    assert knee_cost(knee, FSDP._replace(batch_per_device=2.0)) < 0.6 * whole
    assert knee_cost(knee, FSDP._replace(accumulation=4.0)) == pytest.approx(whole, rel=0.02)


def test_shared_storage_caps_the_whole_job():
    knee, devices = Coefficients(sample_time=0.5, storage_time=0.01), np.array([8.0, 512, 4096])
    rates = devices / jax.jit(laws.step)(knee, Model(1e6), Layout(devices), Cluster()).total
    np.testing.assert_allclose(rates, [16, 100, 100], rtol=0.01)


def test_a_shard_knee_is_carried_on_and_gets_its_remedies():
    result, measured = published("leonardo/gpt-2.7b-s4096-b1-full", 64)
    assert result.predict(128).throughput[0] == pytest.approx(measured[128], rel=0.2)
    code, message = result.findings[0]
    assert code == "knee"
    for words in ("Between 16 and 32", "probably latency in a large shard group", "--shard-size 4"):
        assert words in message
    # The same cluster also ran this job sharded inside a node.
    hybrid = published("leonardo/gpt-2.7b-s4096-b1-hybrid", 64)[1][64] / measured[64]
    gain = {remedy.change: remedy.gain for remedy in remedies(result.posterior)}["shard_group"]
    assert gain.value > 1.2
    assert gain.low < hybrid < 1.05 * gain.high


def test_shared_storage_is_a_likely_cause_where_throughput_stops_growing():
    result, measured = published("aicr/b200-resnet50-dali-1024px", 32)
    assert result.predict(64).throughput[0] == pytest.approx(measured[64], rel=0.2)
    assert "storage that all nodes share" in dict(result.findings)["knee"]
    assert "synthetic data" in dict(result.findings)["knee"]


def test_a_knee_that_has_not_shown_lowers_only_the_low_bound_and_more_with_distance():
    result, _ = published("marenostrum5/gpt-6.7b-s4096-b2-full", 64)
    rows = result.predict([128, 256, 1024])
    below, above = rows.throughput / rows.low, rows.high / rows.throughput
    assert "knee" not in dict(result.findings)
    assert rows.efficiency[1] > 0.9
    assert (np.diff(below) > 0).all()
    assert below[2] > 1.3 * above[2]


def test_the_largest_run_is_evidence_and_all_parts_tell_one_story(cli):
    runs = [f"--run={run}" for run in ("8=1000", "16=1950", "32=3800", "64=3900")]
    document = cli("fit", *runs, "--predict", "64,512", "--json").json
    same, beyond = document["predictions"]
    assert same["throughput"] == pytest.approx(3900, rel=0.05)
    assert beyond["throughput"] < 2 * 3900
    assert not any(run["outlier"] for run in document["runs"])
    assert document["measured"][-1]["fitted"] == pytest.approx(3900, rel=0.05)
    assert document["measured"][-1]["shares"]["compute"] == pytest.approx(0.49, abs=0.06)
    assert document["findings"][0]["code"] == "knee"
    assert "Between 32 and 64 devices" in document["findings"][0]["message"]
    assert "storage that all nodes share" in document["findings"][0]["message"]
    assert "knee" in document["verdict"]


def test_a_cliff_is_not_counted_as_compute():
    runs = pd.DataFrame({"devices": [8, 16, 32, 64], "throughput": [1003, 1987, 2011, 3994]})
    shares = jaxscale.fit(runs).to_dict()["measured"][-1]["shares"]
    assert shares["compute"] == pytest.approx(0.5, abs=0.06)
    assert sum(shares.values()) == pytest.approx(1)


def test_zero3_on_two_nodes_gets_a_smaller_shard_group_or_zero1(cli):
    flags = ("--params", "1.5B", "--sharding", "zero3", "--gradient-dtype", "bf16", "--json")
    document = cli("fit", DATA / "cases" / "zero3-two-nodes.csv", *flags).json
    assert document["runs"][1]["speedup"] == pytest.approx(0.57, abs=0.005)
    message = document["findings"][0]["message"]
    for remedy in (r"sharding inside a node \(--shard-size 2\)", "ZeRO-1"):
        assert float(re.search(remedy + r", ([\d.]+)x", message)[1]) > 1.15
    assert "accumul" not in message


def test_no_remedy_is_offered_whose_state_would_not_fit():
    runs = pd.DataFrame({"devices": [64, 128, 256, 512], "step_time": [5.01, 5.08, 6.23, 9.87]})
    fit = jaxscale.fit(runs, params="70B", sharding="fsdp", batch_per_device=1).posterior
    found = {remedy.change: remedy for remedy in remedies(fit)}
    assert "zero1" not in found
    assert found["shard_group"].layout.shard_size == 32
