"""The verdict on a sweep, on synthetic sweeps with the figures of well-known machines."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale.core.catalogue import allreduce
from jaxscale.core.catalogue.hardware import catalogue
from jaxscale.fitting.allreduce.equivalence import fit_as_allreduce
from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives

H100, A100 = "NVIDIA H100 80GB HBM3", "A100-SXM4-40GB"
SIZES = 2.0 ** np.arange(10, 34)
pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")


def sweep(devices, nodes, gigabytes, sizes=SIZES, latency=50e-6, **columns):
    times = latency + (2 - 2 / devices) * sizes / (1e9 * np.asarray(gigabytes))
    layout = {"devices": devices, "nodes": nodes}
    return pd.DataFrame(layout | {"size_bytes": sizes, "time": times} | columns)


def verdicts(*tables, link=None, measured_on=None):
    found = fit_collectives(pd.concat(tables), measured_on=measured_on).findings(link)
    return {f.code[10:]: f.message for f in found if f.code.startswith("bandwidth_")}


@pytest.mark.parametrize(
    ("name", "devices", "nodes", "gigabytes", "known", "verdict"),
    [
        (H100, 8, 1, 480, {}, "normal"),
        (H100, 8, 1, 362, {}, "normal"),  # a plain ring
        (H100, 8, 1, 230, {}, "below_expected"),
        (A100, 8, 1, 230, {}, "normal"),
        (A100, 8, 1, 230, {"measured_on": "H100"}, "below_expected"),
        (A100, 2, 1, 75, {}, "normal"),  # a board of four has no switch
        (A100, 4, 1, 20, {}, "below_expected"),  # over PCIe
        ("AMD Instinct MI300X", 2, 1, 47, {}, "normal"),
        ("AMD Instinct MI300X", 8, 1, 47, {}, "below_expected"),
        ("NVIDIA L40S", 8, 1, 15, {}, "normal"),
        ("NVIDIA L40S", 8, 1, 2, {}, "below_expected"),
        (H100, 32, 4, 90, {}, "normal"),
        (H100, 32, 4, 90, {"link": "8x400Gbit/s"}, "below_expected"),
        (H100, 32, 4, 90, {"measured_on": "p5.48xlarge"}, "below_expected"),
        (H100, 32, 4, 5, {}, "below_expected"),
        (H100, 4, 4, 48, {"link": "8x400Gbit/s"}, "normal"),  # one card of each node
        ("Tesla K80", 4, 4, 1.1, {}, "not_judged"),
        ("Tesla K80", 4, 4, 1.1, {"link": "10Gbit/s"}, "normal"),
        ("TPU v4", 8, 2, 100, {}, "not_judged"),
    ],
)
def test_a_layout_is_judged_by_its_hardware(name, devices, nodes, gigabytes, known, verdict):
    assert list(verdicts(sweep(devices, nodes, gigabytes, accelerator=name), **known)) == [verdict]


def test_a_rating_in_both_directions_and_a_small_size_are_explained():
    one_figure = sweep(8, 1, 200, np.array([2.0**29]), latency=0)
    [finding] = jaxscale.fit(one_figure, measured_on="A100-80GB").findings
    assert finding.code == "bandwidth_normal"
    for words in ("600 GB/s", "both directions", "230 GB/s", "512 MiB is too small"):
        assert words in finding.message


def test_inside_and_between_nodes_get_their_own_verdicts():
    found = verdicts(sweep(8, 1, 480), sweep(32, 4, 5), measured_on="H100")
    assert "1 node" in found["normal"] and "4 nodes" in found["below_expected"]


def test_the_headline_allows_for_a_network_of_unknown_rating():
    table = sweep(32, 4, 90, accelerator=H100)
    assert "unless its network" in jaxscale.fit(table).to_dict()["verdict"]
    assert jaxscale.fit(table, link="800Gbit/s").to_dict()["verdict"].endswith("this hardware.")


def test_nothing_is_called_normal_without_evidence():
    assert verdicts(sweep(8, 1, 480)) == {}
    assert verdicts(sweep(8, 1, 480, emulated=True), measured_on="H100") == {}
    assert list(verdicts(sweep(8, 1, 30, SIZES[:10], accelerator=H100))) == ["not_judged"]
    assert verdicts(sweep(8, 1, 480, accelerator=H100, wrong=1)) == {}


def test_a_collapse_gives_its_size_and_both_figures_and_is_stored():
    table = sweep(16, 2, np.where(SIZES <= 2**25, 29, 5), latency=1e-6)
    model = fit_collectives(table, measured_on="p4d")
    assert CollectiveFit.from_dict(model.to_dict()) == model
    assert "29 GB/s at 32 MiB, then falls to 5 GB/s" in verdicts(table)["collapse"]
    assert "29 GB/s" in jaxscale.fit(table).to_dict()["verdict"]
    assert "normal" not in verdicts(table, measured_on="V100 16GB")


@pytest.mark.parametrize(
    "gigabytes",
    [np.where(SIZES == 2**26, 5, 29), np.where(SIZES < 2**26, 29, 21), [29] * 23 + [15]],
    ids=["a dip that recovers", "another algorithm", "one noisy size"],
)
def test_lesser_falls_are_no_collapse(gigabytes):
    assert verdicts(sweep(16, 2, gigabytes)) == {}


def test_every_table_of_usual_figures_names_an_accelerator():
    names = [accelerator.name for accelerator in catalogue().accelerators]
    assert all(any(name.startswith(key) for name in names) for key in allreduce._tables())


@pytest.mark.parametrize(
    ("collective", "nodes", "crossings"),
    [
        ("all_gather", 4, 31 / 32),
        ("reduce_scatter", 1, 7 / 8),
        ("all_to_all", 1, 7 / 8),
        ("all_to_all", 4, 8 * 3 / 4),  # each of 8 devices sends three quarters out of the node
        ("send_recv", 1, 1),
        ("send_recv", 4, 8),
    ],
)
def test_each_collective_gives_the_speed_of_its_link(collective, nodes, crossings):
    table = sweep(8 * nodes, nodes, 1, collective=collective).assign(time=SIZES * crossings / 50e9)
    [curve] = fit_as_allreduce(table, collective).curves
    assert curve.bandwidth == pytest.approx(50e9, rel=0.01)


def test_a_fit_goes_by_the_collectives_that_its_job_uses(tmp_path):
    """A job measured on one node, beside a benchmark whose gathers are four times slower."""
    speeds = {"all_reduce": 8, "all_gather": 4, "reduce_scatter": 4, "all_to_all": 0.5}
    runs = pd.DataFrame({"devices": [1, 2, 4, 8], "nodes": 1, "step_time": [1, 1.01, 1.02, 1.02]})
    runs.assign(batch_per_device=8).to_csv(tmp_path / "runs.csv", index=False)

    def step_time(names, **job):
        rows = pd.concat(sweep(32, 4, speeds[name], collective=name) for name in names)
        bench = {"format": "jaxscale.bench", "version": 1, "collectives": rows.to_dict("records")}
        (tmp_path / "bench.json").write_text(json.dumps(bench))
        paths = [tmp_path / "runs.csv", tmp_path / "bench.json"]
        fit = jaxscale.fit(paths, params="2B", devices_per_node=8, **job)
        fit.save(tmp_path / "fit.json")
        assert jaxscale.load(tmp_path / "fit.json").findings == fit.findings
        return fit.predict(32).step_time[0]

    plain = step_time(["all_reduce"])
    assert step_time(speeds) == pytest.approx(plain)
    assert step_time(["all_to_all"]) > 2 * plain
    assert step_time(speeds, sharding="zero1") > 2 * step_time(["all_reduce"], sharding="zero1")


def test_a_sweep_sets_the_network_of_a_transformer_measured_on_one_node():
    run = {"devices": 8, "nodes": 1, "batch_per_device": 1, "step_time": 1.2, "sharding": "fsdp"}

    def step_time(gigabytes):
        read = jaxscale.Measurements(pd.DataFrame([run]), sweep(32, 4, gigabytes))
        fit = jaxscale.fit(read, model="llama-3.1-8b", sequence_length=8192, measured_on="H100")
        return fit.predict(32).step_time[0]

    assert step_time(5) > 3 * step_time(350)
