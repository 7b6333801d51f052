import json

import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale.cli import output
from jaxscale.core.storage import to_json
from jaxscale.diagnosis.ranks import diagnose_ranks
from jaxscale.readers.recorded import read_recorded
from jaxscale.report.terminal.diagnosis import layout


def per_rank(*values):
    return np.array(values)[:, None]


def diagnose(paths):
    read = read_recorded(paths)
    diagnosis = diagnose_ranks(read.runs, read.ranks)
    codes = [finding.code for finding in diagnosis.findings]
    return codes, " ".join(f.message for f in diagnosis.findings), diagnosis.to_dict()["runs"][0]


def test_a_run_with_no_fault_is_healthy(write_run):
    codes, _, run = diagnose(write_run(ranks=8))
    assert codes == ["healthy"]
    assert run["slow_rank"] is None and run["note"] is None


def test_the_wait_for_a_slow_rank_is_not_communication(write_run):
    codes, text, run = diagnose(write_run(ranks=4, compute=per_rank(0.1, 0.1, 0.15, 0.1)))
    assert codes == ["straggler"] and run["slow_rank"] == 2
    assert "rank 2 (node0) is slow in step after step" in text
    assert run["causes"]["communication"]["time"] == pytest.approx(0.001)
    assert run["causes"]["stragglers"]["speedup"] == pytest.approx(151 / 101, rel=0.01)


def test_every_rank_of_a_slow_host_is_named(write_run):
    _, text, _ = diagnose(write_run(ranks=6, compute=per_rank(0.1, 0.1, 0.1, 0.1, 0.15, 0.16)))
    assert "rank 5 (node0) is slow" in text and "rank 4" in text and "rank 3" not in text


def test_one_quick_rank_does_not_make_the_others_stragglers(write_run):
    assert diagnose(write_run(ranks=4, compute=per_rank(0.09, 0.1, 0.1, 0.1)))[0] == ["healthy"]


@pytest.mark.parametrize("seed", range(5))
def test_jitter_names_no_rank(write_run, seed):
    codes, text, run = diagnose(write_run(ranks=16, noise=0.12, seed=seed))
    assert codes == ["jitter"] and run["slow_rank"] is None and "random jitter" in text
    # The expected maximum of 16 normal values is 1.766 deviations.
    assert run["causes"]["stragglers"]["time"] == pytest.approx(0.012 * 1.766, rel=0.15)


@pytest.mark.parametrize(
    ("seconds", "noisy_steps", "code"),
    [(0.1, 40, "healthy"), (1, 32, "healthy"), (1, 40, "jitter")],
)
def test_jitter_that_no_rank_causes_counts_only_if_it_lasts(write_run, seconds, noisy_steps, code):
    step = np.arange(40)
    late = (step % 2 == per_rank(0, 1)) & (step < noisy_steps)
    codes, text, run = diagnose(write_run(compute=seconds * (1 + 0.4 * late)))
    assert run["causes"]["stragglers"]["share"] > 0.1 and codes == [code]
    assert ("within what noise can cause" in text) == (code == "healthy")


def test_a_rank_that_slows_halfway_is_not_noise(write_run):
    late = (np.arange(40) >= 20) & (per_rank(0, 1) == 1)
    paths = write_run(compute=0.1 + 0.08 * late)
    codes, text, _ = diagnose(paths)
    assert codes == ["straggler"] and "rank 1" in text
    code, message = jaxscale.fit(paths).findings[0]
    assert code == "slowdown" and "step 20" in message and "slowest rank grew" in message


@pytest.mark.parametrize("spell", [slice(0, 22), slice(10, 25), slice(18, 30)])
def test_a_spell_of_other_work_on_one_core_names_no_straggler(write_run, spell):
    compute = np.full((2, 30), 0.1)
    compute[1, spell] = 0.16
    assert diagnose(write_run(steps=30, compute=compute))[0] == ["healthy"]


def test_a_slow_rank_is_named_through_heavy_noise(write_run):
    lag = np.resize([0.09, 0.09, 0.09, -0.01], 40) * per_rank(0, 1)
    assert diagnose(write_run(compute=0.1 + lag))[2]["slow_rank"] == 1


def test_a_difference_that_each_run_shows_within_itself_is_no_contention(write_run):
    quick_spell = np.where(np.arange(40) < 10, 0.1, 0.15)
    codes, _, run = diagnose(write_run("one", ranks=1) + write_run(compute=quick_spell))
    assert run["causes"]["contention"]["share"] > 0.2 and codes == ["healthy"]


def test_ranks_stored_without_their_spells_are_still_diagnosed(write_run):
    read = read_recorded(write_run("one", ranks=1) + write_run(ranks=16, compute=0.15, noise=0.12))
    ranks = read.ranks.drop(columns=["lasting_jitter", "least_compute_time", "most_compute_time"])
    codes = {finding.code for finding in diagnose_ranks(read.runs, ranks).findings}
    assert codes == {"contention", "jitter"}


def test_a_rank_that_is_slow_now_and_then_is_named_as_such(write_run):
    compute = np.full((4, 40), 0.1)
    compute[3, ::3] = 0.2
    _, text, run = diagnose(write_run(ranks=4, compute=compute))
    assert "rank 3 (node0) is slow now and then" in text and run["slow_rank"] is None


@pytest.mark.parametrize("fixed", [0.0, 0.05])
def test_a_rank_with_more_samples_is_not_slow(write_run, fixed):
    samples = per_rank(16, 48)
    codes, text, run = diagnose(write_run(samples=samples, compute=fixed + samples / 320))
    assert codes == ["load_imbalance"] and run["slow_rank"] is None
    assert "rank 1 (node0) has 48 samples" in text
    assert run["ideal_step_time"] == pytest.approx(fixed + 0.1, rel=0.01)


def test_a_rank_can_be_both_loaded_and_slow(write_run):
    codes, _, run = diagnose(write_run(samples=per_rank(24, 40), compute=per_rank(0.075, 0.3)))
    assert codes == ["straggler", "load_imbalance"] and run["slow_rank"] == 1


def test_time_that_somewhat_outgrows_the_samples_accuses_no_device(write_run):
    codes, text, _ = diagnose(write_run(samples=per_rank(24, 40), compute=per_rank(0.075, 0.16)))
    assert codes == ["load_imbalance"] and "longer for each sample" in text


@pytest.mark.parametrize(("ranks", "named"), [(2, None), (8, 1)])
def test_a_small_steady_lag_is_named_only_among_many_ranks(write_run, ranks, named):
    compute = np.where(np.arange(ranks) == 1, 0.108, 0.1)[:, None]
    codes, _, run = diagnose(write_run(ranks=ranks, compute=compute))
    assert run["slow_rank"] == named and codes == ["healthy" if named is None else "straggler"]


def test_imbalance_that_moves_between_ranks_is_not_jitter(write_run):
    samples = np.random.default_rng(0).integers(8, 56, (4, 400))
    codes, _, _ = diagnose(write_run(ranks=4, steps=400, samples=samples, compute=samples / 320))
    assert codes == ["load_imbalance"]


def test_one_slow_loader_is_data_loading_for_all(write_run):
    codes, text, run = diagnose(write_run(data=per_rank(0.0, 0.05)))
    assert codes == ["data_loading"] and "rank 1 (node0) waits 50 ms" in text
    assert run["causes"]["data_loading"]["time"] == pytest.approx(0.05, rel=0.02)


def test_a_loader_that_delivers_in_bursts_is_not_dropped_as_stalls(write_run):
    codes, _, _ = diagnose(write_run(steps=64, data=np.where(np.arange(64) % 16 == 8, 1.0, 0.0)))
    assert codes == ["data_loading"]


@pytest.mark.parametrize(("nodes", "code"), [(1, "intra"), (2, "inter")])
def test_communication_is_placed_by_the_nodes(write_run, nodes, code):
    codes, _, run = diagnose(write_run(exchange=0.1, nodes=nodes))
    assert codes == [f"{code}_node_communication"]
    assert run["causes"]["communication"]["speedup"] == pytest.approx(2, rel=0.01)


def test_communication_that_one_node_already_shows_is_inside_the_node(write_run):
    one = write_run("one", ranks=2, nodes=1, exchange=0.09)
    assert diagnose(one + write_run(ranks=4, nodes=2, exchange=0.1))[0] == [
        "intra_node_communication"
    ]


def test_causes_come_largest_first_and_add_up(write_run):
    paths = write_run(compute=per_rank(0.1, 0.14), data=0.08, exchange=0.06)
    codes, _, run = diagnose(paths)
    assert codes == ["data_loading", "intra_node_communication", "straggler"]
    assert run["ideal_step_time"] == pytest.approx(0.1, rel=0.01)
    for rank in run["ranks"]:
        parts = [rank[f"{part}_time"] for part in ("data", "compute", "wait", "communication")]
        assert sum(parts) == pytest.approx(run["step_time"], abs=1e-6)


def test_small_causes_get_alarms_only_if_they_add_up(write_run):
    assert diagnose(write_run(data=0.1, exchange=0.016))[0] == ["data_loading"]
    paths = write_run("all", compute=per_rank(0.1, 0.111), data=0.011, exchange=0.011)
    assert len(diagnose(paths)[0]) == 3


def test_faults_that_mask_each_other_promise_no_gain_alone(write_run):
    codes, text, run = diagnose(write_run(compute=per_rank(0.1, 0.2), data=per_rank(0.1, 0.0)))
    assert set(codes) == {"data_loading", "straggler"} and "another delay hides" in text
    for name in ("data_loading", "stragglers"):
        assert run["causes"][name]["share"] == pytest.approx(0.25, abs=0.01)
        assert run["causes"][name]["speedup"] == pytest.approx(1, abs=0.01)


def test_compute_that_slows_with_more_devices_is_contention(write_run):
    codes, _, run = diagnose(write_run("one", ranks=1) + write_run(compute=0.15))
    assert codes == ["contention"]
    assert run["ideal_step_time"] == pytest.approx(0.1, rel=0.02)


def test_another_batch_is_no_baseline(write_run):
    assert diagnose(write_run("one", ranks=1, samples=8, compute=0.03) + write_run())[0] == [
        "healthy"
    ]


def test_communication_at_the_small_batch_alone_blames_the_batch(write_run):
    small = write_run("small", samples=4, compute=0.0125, exchange=0.005)
    codes, _, run = diagnose(small + write_run(exchange=0.005))
    assert codes == ["batch_too_small"] and run["batch_per_device"] == 32


def test_another_run_adds_its_slow_rank_but_not_its_jitter(write_run):
    main = write_run(ranks=4)
    assert diagnose(main + write_run("jittery", noise=0.3))[0] == ["healthy"]
    codes, text, _ = diagnose(main + write_run("slow", compute=per_rank(0.1, 0.2)))
    assert codes == ["straggler"] and "On 2 devices" in text


def test_step_times_alone_are_never_called_healthy(write_run):
    omit = ("data_time", "compute_time", "sync_time")
    codes, _, run = diagnose(write_run(compute=per_rank(0.1, 0.3), omit=omit))
    assert codes == [] and "recorder.computed()" in run["note"]
    assert set(run["causes"].values()) == {None}
    assert diagnose(write_run("uneven", samples=per_rank(16, 48), omit=omit))[0] == [
        "load_imbalance"
    ]


def test_a_missing_rank_leaves_sync_time_unsplit(write_run):
    codes, _, run = diagnose(write_run(compute=per_rank(0.1, 0.2))[:1])
    assert codes == [] and run["causes"]["communication"] is None
    assert "50% of the step" in run["note"]


def test_tables_rebuilt_from_json_give_the_same_diagnosis(write_run):
    read = read_recorded(write_run(compute=per_rank(0.1, 0.15), omit=("samples", "data_time")))
    runs, ranks = (pd.DataFrame(json.loads(to_json(table))) for table in (read.runs, read.ranks))
    before, after = diagnose_ranks(read.runs, read.ranks), diagnose_ranks(runs, ranks)
    assert after.findings == before.findings and after.to_dict() == before.to_dict()
    assert diagnose_ranks(runs[["devices", "step_time"]], pd.DataFrame()).to_dict() == {"runs": []}


def test_the_terminal_shows_the_slow_rank_among_many(write_run, capsys):
    compute = np.where(np.arange(20) == 17, 0.2, 0.1)[:, None]
    read = read_recorded(write_run(ranks=20, compute=compute, host="\x1b[2J[red]"))
    output.emit(diagnose_ranks(read.runs, read.ranks).to_dict(), layout, as_json=False)
    text = capsys.readouterr().out
    assert "17 (slow)" in text and "8 latest of 20" in text
    assert "\x1b" not in text and "[red]" in text
