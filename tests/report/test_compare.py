import csv

import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale.analysis.comparison.differences import change_between, judge
from jaxscale.core.evidence import UNKNOWN, Estimate, at_least, at_most

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")


def job(speed=1.0, devices=(1, 8, 16, 32), batch=32, nodes=None, **columns):
    """The fit of a synthetic job whose network costs a fifth of a step at batch 32."""
    devices = np.array(devices)
    nodes = -(-devices // 8) if nodes is None else np.array(nodes)
    step = batch / 128 + 0.005 * (devices > 1) + 0.05 * (nodes > 1)
    runs = {"devices": devices, "nodes": nodes, "batch_per_device": batch}
    table = pd.DataFrame(runs | {"throughput": speed * devices * batch / step} | columns)
    return jaxscale.fit(table, params="110M", devices_per_node=8)


def rows(comparison, quantity="throughput"):
    return [row for row in comparison.differences if row.quantity == quantity]


def test_a_slowdown_is_found_and_sized():
    slower = jaxscale.compare(job(), job(0.85))
    assert slower.regressed and slower.verdict.startswith("B is worse")
    assert [row.devices for row in rows(slower)] == [1, 8, 16, 32]
    assert all(row.change.low < -0.15 < row.change.high < 0 for row in rows(slower))
    faster = jaxscale.compare(job(0.85), job())
    assert not faster.regressed and {row.verdict for row in rows(faster)} == {"better"}
    assert not jaxscale.compare(job(), job(0.85), tolerance="20%").regressed


def test_the_errors_of_two_fits_are_independent():
    fit = job()
    same = jaxscale.compare(fit, fit, devices=[512])
    (row,) = rows(same)
    own, both = np.log(row.a.high / row.a.low), np.log1p(row.change.high) - np.log1p(row.change.low)
    assert 1.2 * own < both < 1.9 * own
    assert row.extrapolated and "cannot be ruled out" in same.verdict


def test_fits_meet_at_a_batch_that_both_ran():
    wider = job(devices=[1, 8, 16, 32] * 2, batch=np.repeat([32, 256], 4))
    comparison = jaxscale.compare(wider, job())
    assert [row.global_batch / row.devices for row in rows(comparison)] == [32] * 4
    assert not comparison.regressed


def test_fits_meet_on_the_same_nodes():
    packed = job(devices=[1, 4, 4, 16], nodes=[1, 1, 2, 2])
    assert not jaxscale.compare(packed, job(devices=[1, 4, 16], nodes=[1, 2, 2])).regressed


def test_the_guard_refuses_fits_that_ran_nothing_alike():
    with pytest.warns(jaxscale.JaxscaleWarning, match="extrapolated"):
        comparison = jaxscale.compare(job(devices=[1, 2]), job(devices=[16, 32]))
    with pytest.raises(jaxscale.InputError, match="nothing in common"):
        comparison.check_no_regression()


def test_what_cannot_be_compared_is_refused(sweep):
    with pytest.raises(jaxscale.InputError, match="samples/s and B in tokens/s"):
        jaxscale.compare(job(), job(unit="tokens/s"))
    with pytest.raises(jaxscale.InputError, match="nothing in common"):
        jaxscale.compare(job(), jaxscale.fit(sweep()))
    with pytest.raises(jaxscale.InputError, match="Give a path"):
        jaxscale.compare([1], [2])
    with pytest.raises(jaxscale.InputError, match="--pattern is for logs"):
        jaxscale.compare(job(), job(), pattern="(?P<step_time>.+)")


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (at_least(10), Estimate(5, 4, 6, "measured"), "worse"),
        (at_least(10), Estimate(20, 19, 21, "measured"), "unclear"),
        (Estimate(5, 4, 6, "measured"), at_least(10), "better"),
        (at_least(10), at_least(1), "unknown"),
        (at_most(1), at_least(2), "better"),
        (UNKNOWN, Estimate(5, 4, 6, "measured"), "unknown"),
        (Estimate(100, 99, 101, "measured"), Estimate(100, 99, 101, "measured"), "same"),
        (Estimate(100, 80, 120, "measured"), Estimate(85, 70, 99, "measured"), "unclear"),
    ],
)
def test_bounds_say_only_what_they_can(a, b, verdict):
    assert judge(change_between(a, b), 0.02) == verdict


@pytest.mark.parametrize("largest", [30, 18], ids=["plateau", "no plateau"])
def test_a_slower_network_is_a_regression(sweep, largest):
    before, after = (jaxscale.fit(sweep(speed, largest=largest)) for speed in (1e10, 5e9))
    assert rows(jaxscale.compare(before, after), "bus_bandwidth")[0].verdict == "worse"
    assert not jaxscale.compare(before, before).regressed


def test_a_longer_latency_is_a_regression(sweep):
    comparison = jaxscale.compare(*(jaxscale.fit(sweep(latency=x)) for x in (2e-5, 6e-5)))
    assert [row.quantity for row in comparison.differences if row.verdict == "worse"] == ["latency"]
    assert comparison.regressed and "<td>worse</td>" in comparison._repr_html_()


def test_the_command_guards_and_prints_each_form(cli, tmp_path):
    a, b = tmp_path / "[bold]a.json", tmp_path / "b.json"
    job().save(a)
    job(0.8).save(b)
    assert cli("compare", b, a, "--fail-on-regression").code == 0
    failed = cli("compare", a, b, "--fail-on-regression")
    assert failed.code == 1 and "regression" in failed.err and "[bold]" in failed.out
    assert cli("compare", a, b, "--json").json == jaxscale.compare(a, b).to_dict()
    first = next(csv.DictReader(cli("compare", a, b, "--csv").out.splitlines()))
    assert float(first["change_value"]) == pytest.approx(-0.2, abs=0.02)
    assert cli("compare", a, tmp_path / "missing.json").code == 2


def test_a_loss_at_one_size_alone_is_found():
    devices = np.array([8, 16, 32] * 3)
    scatter = np.repeat([1, 1.003, 0.997], 3)
    comparison = jaxscale.compare(
        job(scatter, devices), job(scatter * np.where(devices == 32, 0.9, 1), devices)
    )
    assert [row.devices for row in rows(comparison) if row.verdict == "worse"] == [32]
    assert rows(comparison)[-1].change.value == pytest.approx(-0.1, abs=0.005)
