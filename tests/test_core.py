"""The four types and their one law."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale import Cluster, Layout, Model, laws
from jaxscale.core.batches import complete_batch
from jaxscale.core.coefficients import Coefficients

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
PLAIN = Coefficients(sample_time=0.1)
STEP = jax.jit(laws.step)
ONE_A_NODE = Cluster(devices_per_node=1, link=100e9)


def exchange(layout):
    return float(STEP(PLAIN, Model(1e9), layout, ONE_A_NODE).communication)


def test_tensor_ranks_split_the_gradient_and_context_ranks_do_not():
    ring = laws.ring_allreduce_time
    by_tensor, by_context = (
        exchange(Layout.of(devices=16, **{degree: 4}))
        for degree in ("tensor_parallel", "context_parallel")
    )
    assert by_tensor == pytest.approx(float(ring(1e9, 4, 100e9)), rel=1e-5)
    assert by_context == pytest.approx(float(ring(4e9, 16, 100e9)), rel=1e-5)


def test_a_shard_group_counts_devices():
    layout = Layout.of(devices=64, tensor_parallel=2, sharding="zero3", shard_size=16)
    by_hand = laws.sharded_communication_time(4e9, 2e9, 64, 100e9, shard_size=8, model_parallel=2)
    assert exchange(layout) == pytest.approx(float(by_hand), rel=1e-5)


def test_a_layout_refuses_a_word_that_it_does_not_know():
    with pytest.raises(ValueError, match="none or selective or full"):
        Layout.of(devices=8, recompute="some")


def test_a_batch_is_completed_from_any_two_of_its_parts():
    nan = np.nan
    batch, steps = complete_batch(
        4, [2, nan, nan, 2, nan], [nan, 4, nan, nan, nan], [64] * 3 + [nan] * 2
    )
    np.testing.assert_array_equal(batch, [2, 4, 16, 2, nan])
    np.testing.assert_array_equal(steps, [8, 4, 1, 1, 1])


def test_degrees_are_keywords_and_the_flat_parameters_keep_them():
    runs = pd.DataFrame({"devices": [16, 32, 64], "step_time": [2.01, 2.13, 2.19]})
    degrees = {"tensor_parallel": 2, "pipeline_parallel": 2, "context_parallel": 2}
    fit = jaxscale.fit(runs, params="7B", batch_per_device=1, accumulation=8, **degrees)
    job = fit.to_dict()["job"]
    assert (job["model_parallel"], job["pipeline_bubble"]) == (8, 1)
    flat = np.median(jax.jit(laws.step_time)(fit.draws, 256, 32, 1, 8))
    assert flat == pytest.approx(fit.predict(256).step_time[0], rel=1e-4)


def test_a_flag_that_contradicts_the_runs_is_refused():
    runs = pd.DataFrame({"devices": [8, 16], "throughput": [10, 19], "tensor_parallel": 4})
    with pytest.raises(jaxscale.InputError, match="--tensor-parallel says 2"):
        jaxscale.fit(runs, tensor_parallel=2)


def test_step_rates_with_no_batch_lead_with_the_doubt_and_blame_no_link(cli, tmp_path):
    path = tmp_path / "rates.csv"
    path.write_text("GPUs,speed\n1,5 it/s\n2,1.5 s/it\n")
    doubted = cli("fit", path, "--json").json
    assert "until the batches are known" in doubted["verdict"]
    assert doubted["findings"] == []
    settled = cli("fit", path, "--scaling", "weak", "--json").json
    assert settled["findings"][0]["code"] == "intra_node_communication"
