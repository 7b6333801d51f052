"""The text says only what the runs show, to the digits that are known. The runs are synthetic."""

import re

import pandas as pd
import pytest

import jaxscale

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")


@pytest.fixture
def screen(cli, tmp_path):
    def shown(table, *flags):
        (tmp_path / "runs.csv").write_text(table)
        outcome = cli("fit", tmp_path / "runs.csv", *flags)
        assert outcome.code == 0, outcome.err
        return " ".join(outcome.out.split())

    return shown


def test_a_second_node_is_the_network_and_no_fabric(screen):
    out = screen("gpus,nodes,batch_per_device,throughput\n4,1,32,410\n8,2,32,300\n12,3,32,240")
    assert "inter_node_communication" in out and "the second node costs the most" in out
    assert "knee" not in out and "rack" not in out


@pytest.mark.parametrize(
    ("rates", "far"), [((800, 1590, 1900), False), ((800, 1590, 3170, 6300, 7500), True)]
)
def test_only_a_job_larger_than_a_rack_is_told_of_the_fabric(rates, far):
    runs = pd.DataFrame({"devices": [8 * 2**i for i in range(len(rates))], "throughput": rates})
    assert ("rack" in dict(jaxscale.fit(runs).findings)["knee"]) == far


def test_no_ceiling_stands_beside_a_prediction_that_exceeds_it(screen):
    table = "gpus,tokens/s\n8,310000\n16,585000\n32,1130000"
    assert re.search(r"ceiling 2\d0x", screen(table, "--predict", 64))
    far = screen(table, "--predict", 512)
    assert "Serial fraction 0.39%" in far and not re.search(r"ceiling \d", far)


def test_a_wide_interval_has_two_digits(screen):
    out = screen("gpus,tokens/s\n8,310000\n16,585000\n32,1130000", "--predict", 512)
    assert re.search(r"512 64 unknown 1\d,000,000 [\d,]+00,000 to \d\d,000,000", out)


def test_the_prior_is_not_printed_as_a_finding(cli, screen):
    one_run = cli("fit", "--run", "64=135").out
    assert "cannot tell where the time goes" in " ".join(one_run.split())
    assert "all-reduce" not in one_run and "stragglers" not in one_run
    slow = screen("gpus,throughput\n1,100\n8,780\n16,700\n32,1350")
    assert "all-reduce between nodes 5" in slow and "stragglers" not in slow.split("Finding")[0]


@pytest.mark.parametrize(
    "times",
    [
        ("5h", "6h"),
        ("300min", "6 hours"),
        ("5d", "6days"),
        ("2h30m", "3:00:00"),
        ("1-06:00:00", "36h"),
    ],
)
def test_typed_hours_are_a_whole_run(cli, times):
    document = cli("fit", "--run", f"8={times[0]}", "--run", f"16={times[1]}", "--json").json
    assert document["verdict"].startswith("Gets slower: 16 devices give 0.833 times")


def test_the_same_devices_on_two_nodes_are_shown_and_explained(screen):
    out = screen("gpus,nodes,s/it\n2,1,4.0\n2,2,40.0", "--params", "14B", "--sharding", "zero3")
    assert "2 2 unknown 0.05" in out and "cannot tell" not in out
    assert "inter_node_communication: The same 2 devices take 10 times as long on 2 nodes" in out


def test_a_network_below_its_usual_range_is_slow(screen):
    table = "devices,nodes,size,busbw (GB/s)\n16,2,1GiB,216.5\n16,2,8GiB,231"
    out = screen(table, "--measured-on", "H100", "--link", "8x400Gbit/s")
    assert "bandwidth_below_expected" in out and "bandwidth_normal" not in out


@pytest.mark.parametrize("told", [{}, {"base_batch": 256}, {"optimizer": "adam"}])
def test_a_plan_gives_no_rate_from_a_guess(told):
    runs = pd.DataFrame({"devices": [8, 16], "throughput": [800, 1550], "batch_per_device": 32})
    asked = {"samples": "1B", "max_nodes": 8, "price_per_hour": 24, "base_lr": 1e-4}
    plan = jaxscale.plan(jaxscale.fit(runs), **asked, **told)
    assert plan.schedule is None and "No learning rate" in " ".join(plan.warnings)


def test_a_schedule_names_adams_rate_and_a_batch_too_far(cli):
    flags = ("schedule", "--base-lr", "3e-4", "--base-batch", 64, "--batch-per-device", 8)
    far, near = cli(*flags, "--devices", 512), cli(*flags, "--devices", 64)
    assert "square root 0.0024, for Adam" in far.out
    assert "64 times the base batch" in far.err and not near.err


KNEE = "gpus,throughput\n8,412\n16,801\n32,1580\n64,3105\n128,5610\n256,8120"


def test_a_named_cause_does_not_stand_beside_cannot_tell(screen):
    out = screen(KNEE)
    assert "knee:" in out and "cannot tell" not in out


def test_a_knee_without_shards_is_no_evidence_of_a_shard_groups(tmp_path):
    (tmp_path / "runs.csv").write_text(KNEE)
    result = jaxscale.fit(tmp_path / "runs.csv", params="1.3B", batch_per_device=8)
    plain, sharded = (result.predict(1024, sharding=how).throughput[0] for how in ("none", "zero1"))
    assert sharded > 0.7 * plain


def test_a_global_batch_that_cannot_be_held_is_named():
    runs = pd.DataFrame({"devices": [8, 16, 32], "throughput": [412, 781, 1390]})
    result = jaxscale.fit(runs, global_batch=512)
    said = [" ".join(jaxscale.planning.forecast(result, count).warnings) for count in (64, 96)]
    assert ["512 does not split evenly over 96" in text for text in said] == [False, True]
