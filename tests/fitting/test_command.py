import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxscale

ROOT = Path(__file__).parents[2]
CASES, BERT = ROOT / "data" / "cases", ROOT / "data" / "oneflow-bert-base.csv"


def codes(document):
    return [finding["code"] for finding in document["findings"]]


def test_the_screen_gives_verdict_figures_runs_and_predictions_in_order(cli):
    out = cli("fit", BERT, "--params", "110M").out
    words = (
        "Scales well",
        "Serial fraction",
        "Bandwidth",
        "measured samples/s",
        "predicted samples/s",
    )
    places = [out.index(word) for word in words]
    assert places == sorted(places)
    assert "at batch 96 per device" in out
    assert "ceiling does not apply" in " ".join(out.split())
    assert len(out.splitlines()) <= 32


def test_slow_second_node(cli):
    flags = ("--params", "138M", "--link", "100Gbit/s", "--json")
    document = cli("fit", CASES / "slow-second-node.csv", *flags).json
    assert 1.0e9 <= document["bandwidth"]["inter_node"]["value"] <= 1.5e9
    assert document["bandwidth"]["inter_node"]["status"] == "measured"
    assert codes(document) == ["inter_node_communication", "below_link_rating"]
    assert "NCCL_DEBUG=INFO" in document["findings"][0]["message"]


def test_flat(cli):
    document = cli("fit", CASES / "flat.csv", "--json").json
    assert document["verdict"].startswith("Gains nothing")
    assert codes(document)[0] == "data_loading"
    assert "synthetic data" in document["findings"][0]["message"]


def test_a_slower_step_can_be_a_speedup(cli):
    document = cli("fit", CASES / "step-time-only.csv", "--json").json
    assert document["runs"][1]["speedup"] == pytest.approx(2.27, abs=0.005)


def test_healthy(cli):
    document = cli("fit", CASES / "healthy.csv", "--json").json
    assert [round(run["efficiency"], 2) for run in document["runs"]] == [1, 0.93, 0.86]
    assert codes(document) == ["healthy"]
    assert document["bandwidth"]["inter_node"]["status"] == "unknown"
    assert "--params" in document["bandwidth_note"]


def test_slower_on_four(cli):
    document = cli("fit", CASES / "slower-on-four.csv", "--params", "61M", "--json").json
    assert document["verdict"].startswith("Gets slower")
    assert codes(document)[0] == "intra_node_communication"
    assert "does not apply" in document["amdahl"]["note"]
    assert document["runs"][1]["fitted"] == pytest.approx(
        document["runs"][1]["throughput"], rel=0.1
    )


def test_superlinear(cli):
    document = cli("fit", CASES / "superlinear.csv", "--params", "25.6M", "--json").json
    assert "at 32 devices" in document["findings"][codes(document).index("superlinear")]["message"]


def test_a_shrinking_batch_is_named(cli):
    assert "batch_too_small" in codes(
        cli("fit", ROOT / "data/elasticflow-resnet50.csv", "--json").json
    )


@pytest.mark.parametrize(("transport", "found"), [("socket", True), ("ib", False)])
def test_sockets_are_reported(transport, found):
    runs = pd.DataFrame({"devices": [8, 16], "nodes": [1, 2], "throughput": [800, 900]})
    read = jaxscale.Measurements(runs.assign(transport=transport))
    findings = dict(jaxscale.fit(read).findings)
    assert ("socket_fallback" in findings) == found
    assert "NCCL_DEBUG" not in findings["inter_node_communication"]


def test_bare_step_times_show_both_readings(cli):
    runs = ("--run", "1=0.8s/it", "--run", "4=0.25s/it", "--json")
    strong, told = cli("fit", *runs).json, cli("fit", *runs, "--scaling", "weak").json
    assert strong["runs"][1]["throughput"] == pytest.approx(4)
    assert strong["runs"][1]["speedup"] == pytest.approx(3.2)
    assert strong["other_reading"]["speedup"] == told["runs"][1]["speedup"] == pytest.approx(12.8)
    assert told["other_reading"] is None
    weak = cli("fit", "--run", "1=0.8s/it", "--run", "4=1s/it", "--json").json
    assert weak["runs"][1]["speedup"] == pytest.approx(3.2)
    assert weak["other_reading"]["speedup"] == pytest.approx(0.8)
    assert weak["predictions"][0]["global_batch"] is None


def test_the_self_check_is_a_fit_without_the_largest_run(cli):
    check = cli("fit", BERT, "--params", "110M", "--json").json["self_check"]
    smaller = jaxscale.fit(pd.read_csv(BERT).query("devices < 32"), params=110e6)
    assert check["predicted"] == pytest.approx(smaller.predict(32).throughput[0])


def test_by_fits_each_group(cli, tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("model,devices,throughput\na,1,10\na,2,19\n=b,1,10\n=b,2,12\nc,1,-5\n")
    document = cli("fit", path, "--by", "model", "--json").json
    assert (list(document["fits"]), list(document["errors"])) == (["a", "=b"], ["c"])
    assert "\n'=b,4," in cli("fit", path, "--by", "model", "--csv").out
    assert "=b" in cli("fit", path, "--by", "model").out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["empty"]),
        ("colour,shape\nred,round\n", []),
        ("devices,throughput\n1,10\n2,0\n", ["line 3", "0"]),
        ("devices,throughput\n1,10\n2,-4\n", ["line 3", "-4"]),
        ("devices,throughput\n1,10\n2,inf\n", ["line 3", "inf"]),
        ("devices,throughput\n1,10\n2.5,20\n", ["line 3", "2.5"]),
        ("devices,nodes,throughput\n1,1,10\n2,4,20\n", ["line 3", "4"]),
        ("devices,batch_per_device,throughput,step_time\n1,8,8,1\n2,8,99,1\n", ["line 3", "99"]),
    ],
)
def test_bad_tables_are_refused_with_place_and_value(cli, tmp_path, text, words):
    path = tmp_path / "runs.csv"
    path.write_text(text)
    outcome = cli("fit", path)
    assert (outcome.code, outcome.out) == (2, "")
    assert all(word in outcome.err for word in ["runs.csv", *words])


@pytest.mark.parametrize("flag", ["--link", "--min-bandwidth", "--params"])
def test_a_figure_that_lost_its_unit_is_refused(cli, flag):
    outcome = cli("fit", BERT, flag, "110")
    assert outcome.code == 2
    assert outcome.err.startswith(f"error: {flag}: 110 ")


def test_an_input_is_never_overwritten(cli, tmp_path):
    copy = Path(shutil.copy(BERT, tmp_path))
    assert cli("fit", copy, "--out", copy).code == 2
    assert cli("fit", tmp_path, "--out", copy).code == 2
    with pytest.raises(jaxscale.InputError, match="also an input"):
        jaxscale.fit(copy).save(copy)
    assert copy.read_bytes() == BERT.read_bytes()


def test_a_saved_fit_is_the_printed_document_and_loads_whole(cli, tmp_path):
    path = tmp_path / "fit.json"
    printed = cli("fit", BERT, "--params", "110M", "--out", path, "--json").json
    assert json.loads(path.read_text()) == printed == jaxscale.load(path).to_dict()
    assert (
        cli("predict", path, "--json").json["predictions"][0].items()
        >= printed["predictions"][0].items()
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: re.sub(r'"version": \d+', '"version": 99', text), "newer jaxscale"),
        (lambda text: text.replace('"model"', '"modle"'), "'model' is missing"),
        (lambda text: text.replace('"data": "eJ', '"data": "eJAAAA'), "damaged"),
        (
            lambda text: text.replace('"devices_per_node": 8', '"devices_per_node": 0'),
            "devices_per_node",
        ),
        (lambda text: "[" * 100_000, "damaged"),
    ],
)
def test_a_damaged_fit_is_refused(cli, tmp_path, damage, words):
    path = tmp_path / "fit.json"
    path.write_text(damage((ROOT / "fits" / "mpt-7b.json").read_text()))
    outcome = cli("predict", path)
    assert outcome.code == 2
    assert "fit.json" in outcome.err
    assert words in outcome.err
