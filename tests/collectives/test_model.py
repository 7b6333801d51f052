"""The collective model, on synthetic sweeps whose truth is known."""

import json
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from jaxscale import InputError, JaxscaleWarning
from jaxscale.core.errors import JaxscaleError
from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives

SIZES = 2.0 ** np.arange(3, 34)


def line(sizes, devices, bandwidth, latency):
    return latency + (2 - 2 / devices) * sizes / bandwidth


def sweep(devices, nodes, bandwidth, latency=30e-6, sizes=SIZES, **columns):
    times = line(sizes, devices, bandwidth, latency)
    return pd.DataFrame(
        {"devices": devices, "nodes": nodes, "size_bytes": sizes, "time": times, **columns}
    )


def library(sizes, nodes):
    """The quickest of a low-latency tree, a fast tree and a ring, on 8 devices a node."""
    depth, devices = np.log2(nodes), 8 * nodes
    protocols = [
        (12e-6 + 10e-6 * depth, 20e9),
        (60e-6 + 60e-6 * depth, 150e9),
        (5e-6 * 2 * (devices - 1), 190e9),
    ]
    return np.min([line(sizes, devices, rate, delay) for delay, rate in protocols], axis=0)


def library_sweep(nodes):
    return sweep(8 * nodes, nodes, 1).assign(time=library(SIZES, nodes))


def fit(*tables, **keywords):
    return fit_collectives(pd.concat(tables), **keywords)


def codes(model, link=None):
    return [finding.code for finding in model.findings(link)]


def test_a_straight_line_gives_back_its_figures():
    model = fit(sweep(8, 1, 200e9, 20e-6), sweep(32, 4, 25e9, 100e-6))
    assert [e.value for e in model.bandwidth] == pytest.approx([200e9, 25e9], rel=0.005)
    assert [e.value for e in model.latency] == pytest.approx([20e-6, 100e-6], rel=0.005)
    assert all(e.status == "measured" and e.low < e.value < e.high for e in model.bandwidth)
    half = model.to_dict()["layouts"][0]["half_plateau_size"]["value"]
    assert half == pytest.approx(20e-6 * 200e9 / 1.75, rel=0.02)
    sizes = np.array([0, 1, 3e3, 5e6, 7e8, 1e11])
    assert model.allreduce_time(sizes, 32, 4) == pytest.approx(
        line(sizes, 32, 25e9, 1e-4), rel=0.01
    )
    assert codes(model) == []
    assert model.warnings == ()


def test_changes_of_algorithm_are_followed_between_the_sizes_fitted():
    table = library_sweep(4)
    model, held = fit(table[::2]), table[1::2]
    predicted = model.allreduce_time(held.size_bytes, 32, 4)
    assert np.mean(np.abs(predicted / held.time - 1)) < 0.04
    assert model.bandwidth.inter_node.value == pytest.approx(190e9, rel=0.02)


@pytest.mark.parametrize("nodes", [16, 64, 256])
def test_eight_nodes_predict_a_library_of_trees_and_rings(nodes):
    model = fit(*map(library_sweep, (2, 4, 8)))
    predicted = model.allreduce_time(SIZES, 8 * nodes, nodes)
    assert np.mean(np.abs(predicted / library(SIZES, nodes) - 1)) < 0.08


def test_a_pure_ring_is_recognised_and_extrapolated_as_one():
    model = fit(*(sweep(8 * m, m, 25e9, 2 * (8 * m - 1) * 3e-6) for m in (2, 4, 8)))
    truth = line(SIZES, 512, 25e9, 2 * 511 * 3e-6)
    assert model.allreduce_time(SIZES, 512, 64) == pytest.approx(truth, rel=0.03)


def test_more_nodes_and_larger_messages_are_never_quicker():
    model = fit(*map(library_sweep, (2, 4, 8)))
    nodes = np.array([2, 3, 4, 6, 8, 9, 16, 100, 4096])
    seconds = model.allreduce_time(np.geomspace(1, 1e12, 50)[:, None], 8 * nodes, nodes)
    assert seconds.shape == (50, 9)
    assert (np.diff(seconds, axis=0) >= -1e-12).all()
    assert (np.diff(seconds, axis=1) >= -1e-12).all()


def test_bandwidth_that_is_still_falling_with_nodes_falls_further():
    model = fit(sweep(32, 4, 100e9), sweep(64, 8, 80e9))
    rate = 2 * 1e11 / model.allreduce_time(1e11, 512, 64)
    assert 60e9 < rate < 70e9


def test_two_nodes_are_discounted_and_three_follow_four():
    two = fit(sweep(16, 2, 57e9))
    assert codes(two) == ["two_nodes_flatter"]
    with pytest.warns(JaxscaleWarning, match="two flatter"):
        assert 57e9 / 1.875 < 2e10 / two.allreduce_time(1e10, 64, 8) < 0.8 * 57e9
    more = fit(sweep(16, 2, 57e9), sweep(32, 4, 30e9))
    assert codes(more) == []
    assert more.bandwidth.inter_node.value == pytest.approx(30e9, rel=0.01)
    assert more.allreduce_time(1e10, 24, 3) == pytest.approx(line(1e10, 24, 30e9, 0), rel=0.01)


def test_bandwidth_between_nodes_follows_devices_per_node():
    model = fit(sweep(10, 10, 49e9), sweep(40, 10, 196e9))
    for each in (2, 8):
        truth = line(1e10, 10 * each, 49e9 * each, 0)
        assert model.allreduce_time(1e10, 10 * each, 10) == pytest.approx(truth, rel=0.03)
    with pytest.warns(JaxscaleWarning, match="is a guess"):
        assert fit(sweep(10, 10, 49e9)).allreduce_time(1e10, 80, 10) > 1e10 / 49e9


def test_one_node_says_nothing_of_the_network():
    model = fit(sweep(8, 1, 200e9))
    assert model.bandwidth.inter_node.status == "unknown"
    assert model.allreduce_time(1e9, 1, 1) == 0
    with pytest.raises(InputError, match="two or more nodes"):
        model.allreduce_time(1e9, 16, 2)


def test_a_sweep_that_stops_short_gives_bounds():
    model = fit(sweep(32, 4, 100e9, sizes=SIZES[:18]))
    assert model.bandwidth.inter_node.status == "lower_bound"
    assert model.bandwidth.inter_node.value < 100e9
    assert "lower bound" in model.warnings[0]
    with pytest.warns(JaxscaleWarning, match="before its plateau"):
        model.allreduce_time(1e9, 32, 4)
    latency = fit(sweep(32, 4, 100e9, sizes=SIZES[-8:])).latency.inter_node
    assert latency.status == "upper_bound"
    assert latency.value >= 29e-6


@pytest.mark.parametrize("sizes", [[8.0], [2.0**30], [1.0, 2.0**47], np.arange(1, 5000) * 1e6])
def test_odd_sweeps_are_fitted(sizes):
    table = sweep(4, 1, 10e9, sizes=np.array(sizes))
    predicted = fit(table).allreduce_time(table.size_bytes, 4, 1)
    assert predicted == pytest.approx(table.time.to_numpy(), rel=0.02)


def test_a_spike_is_ignored():
    table = sweep(8, 1, 200e9)
    table.loc[[0, 12], "time"] *= 8
    truth = line(SIZES, 8, 200e9, 30e-6)
    assert fit(table).allreduce_time(SIZES, 8, 1) == pytest.approx(truth, rel=0.02)


def test_row_order_changes_nothing_and_a_new_table_compiles_nothing(new_programs):
    table = pd.concat([library_sweep(2), library_sweep(4), library_sweep(4)[5:]])
    model = fit(table)
    new_programs.clear()
    assert fit(table.sample(frac=1, random_state=0)) == model
    fit(table[:7])
    assert not new_programs


def test_a_stored_fit_is_the_same_fit():
    model = fit(library_sweep(2).assign(hosts="a,b"), library_sweep(4), sweep(8, 1, 200e9))
    section = json.loads(json.dumps(model.to_dict(), allow_nan=False))
    assert CollectiveFit.from_dict(section) == model
    section["layouts"][0]["curve"]["time"][3] = -1
    for damaged in (section, {}, {**section, "layouts": []}, {**section, "layouts": [3]}):
        with pytest.raises(InputError, match="damaged"):
            CollectiveFit.from_dict(damaged)


@pytest.mark.parametrize("named", [True, False])
def test_runs_that_differ_widely_are_not_averaged(named):
    good = sweep(32, 4, 120e9, source="good.log" * named)
    model = fit(good, sweep(32, 4, 6e9, source="slow.log" * named))
    assert codes(model) == ["runs_differ"]
    assert ("leaves out slow.log" in model.findings()[0].message) == named
    assert model.bandwidth.inter_node.value == pytest.approx(120e9, rel=0.01)
    with pytest.raises(JaxscaleError, match="6 GB/s"):
        model.check_minimum("100GB/s")
    assert codes(fit(good, sweep(32, 4, 112e9, source="again.log" * named))) == []


@pytest.mark.parametrize(("hosts", "slow"), [("abc", "c"), ("abcde", "b"), ("abcdef", "ae")])
def test_pairwise_runs_name_the_slow_hosts(hosts, slow):
    model = fit(
        *(
            sweep(16, 2, 20e9 if set(slow) & set(pair) else 90e9, hosts=",".join(pair))
            for pair in combinations(hosts, 2)
        )
    )
    named = [f.message.split()[0] for f in model.findings() if f.code == "slow_host"]
    assert named == list(slow)
    assert model.bandwidth.inter_node.value == pytest.approx(90e9, rel=0.01)


def test_no_host_is_blamed_without_evidence():
    quick = sweep(16, 2, 90e9, hosts="a,b", source="quick")
    for hosts in ("c,d", "a,b"):
        assert "slow_host" not in codes(fit(quick, sweep(16, 2, 20e9, hosts=hosts)))


def test_wrong_values_sockets_and_a_slow_link_are_found():
    model = fit(sweep(32, 4, 3e9, wrong=2, transport="socket"))
    assert codes(model, "100Gbit/s") == ["wrong_values", "socket_fallback", "below_link_rating"]
    assert codes(fit(sweep(32, 4, 11e9, wrong=0, transport="IB")), "100Gbit/s") == []
    assert codes(fit(sweep(4, 4, 48e9), devices_per_node=8), "8x400Gbit/s") == []


def test_the_minimum_judges_full_nodes():
    model = fit(sweep(10, 10, 49e9), sweep(80, 10, 320e9))
    model.check_minimum("300GB/s")
    with pytest.raises(JaxscaleError, match="320 GB/s for 80 devices on 10 nodes"):
        model.check_minimum("350GB/s")


def test_missing_nodes_are_placed_by_devices_per_node_or_assumed():
    table = sweep(16, 1, 50e9).drop(columns="nodes")
    assert fit(table, devices_per_node=16).bandwidth.inter_node.status == "unknown"
    assert fit(table).curves[0].nodes == 2
    assert "--devices-per-node" in fit(table).warnings[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"time": -1.0}, "time is -1"),
        ({"time": np.nan}, "time is nan"),
        ({"size_bytes": "big"}, "size_bytes is big"),
        ({"devices": 2.5}, "devices is 2.5"),
        ({"nodes": 9}, "nodes is 9"),
        ({"devices": 1}, "no link was measured"),
        ({"collective": "all_gather"}, "no all-reduce"),
        ({"emulated": SIZES > 100}, "emulated"),
    ],
)
def test_bad_tables_are_refused(change, words):
    with pytest.raises(InputError, match=words):
        fit(sweep(8, 1, 1e9).assign(**change))


@pytest.mark.parametrize("arguments", [(-1, 8, 1), (1, 0, 1), (1, 2, 4), ([1, 2], [2, 4, 8], 1)])
def test_impossible_layouts_are_refused(arguments):
    with warnings.catch_warnings(action="error"), pytest.raises(InputError):
        fit(sweep(8, 1, 1e9)).allreduce_time(*arguments)
