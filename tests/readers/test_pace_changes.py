import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from benchmarks.slowdowns import megatron_log, steady
from jaxscale.core.errors import InputError
from jaxscale.readers import read
from jaxscale.readers.change_points import find_shift

AT = np.arange(60)
NOISE = np.exp(np.random.default_rng(0).normal(0, 0.01, 60))


def one_run(write, **parts):
    found = read(write(megatron_log(60, **parts)))
    return found.runs.iloc[0], found


def test_of_200_steady_runs_at_most_2_change_pace():
    random = np.random.default_rng(1)
    shifts = [find_shift(steady(random)[1:]) for _ in range(200)]
    assert sum(shift is not None and shift.kind != "quicker" for shift in shifts) <= 2


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(20, 2000), st.floats(0.2, 0.8), st.floats(1.1, 5), st.floats(1e-4, 1e4))
def test_a_jump_is_placed_whatever_the_length_and_the_unit(size, share, factor, unit):
    start = int(share * size)
    times = unit * np.exp(np.random.default_rng(size).normal(0, 0.01, size))
    times[start:] *= factor
    shift = find_shift(times)
    assert (shift.kind, shift.start, shift.taken) == ("sudden", start, slice(start, size))


def test_a_slowdown_gives_its_place_both_paces_and_its_timers(write):
    run, found = one_run(write, compute=NOISE, sync=np.where(AT < 39, 0.05, 0.25))
    (change,) = found.changes
    assert (change.kind, change.step, change.line) == ("sudden", 400, 2 + 39 * 7)
    assert (change.before["sync_time"], change.after["sync_time"]) == approx((0.05, 0.25))
    assert change.before["step_time"] == approx(1.07, rel=0.01)
    assert change.after["step_time"] == run["step_time"] == approx(1.27, rel=0.01)
    assert run["sync_time"] == approx(0.25) and run["spread"] < 0.02
    assert "step 400" in found.warnings[0]


@pytest.mark.parametrize(
    ("slow", "kind", "taken"),
    [
        (AT >= 55, "sudden", 1.07),  # too brief to be the pace, as when a profiler starts
        ((AT >= 20) & (AT < 35), "passing", 1.07),
        (AT < 40, "quicker", 1.37),
        (AT < 20, "quicker", 1.07),
    ],
)
def test_the_longest_phase_is_the_pace_unless_a_slowdown_lasts(write, slow, kind, taken):
    run, found = one_run(write, compute=NOISE + 0.3 * slow)
    assert [change.kind for change in found.changes] == [kind]
    assert run["step_time"] == approx(taken, rel=0.01)


def test_a_climb_is_placed_at_its_start(write):
    _, found = one_run(write, compute=NOISE + 0.015 * np.maximum(AT - 30, 0))
    assert found.changes[0].kind == "gradual" and found.changes[0].step == approx(310, abs=30)


def test_a_log_of_rates_changes_in_its_own_unit(write):
    text = "".join(f"speed {400 if step < 30 else 300}\n" for step in range(50))
    (change,) = read(write(text), devices=8, pattern=r"speed (?P<samples_per_second>\d+)").changes
    assert (change.step, change.line, change.ratio) == (None, 31, approx(4 / 3))
    assert "from 400 samples/s to 300 samples/s" in change.warning


def test_a_loader_that_delivers_in_bursts_is_part_of_the_pace(write):
    run, found = one_run(write, data=np.where(AT % 4 == 2, 2.01, 0.01))
    assert (run["step_time"], run["data_time"]) == approx((1.57, 0.51), rel=0.03)
    assert run["stall_share"] == 0 and not found.changes


def test_stalls_that_no_timer_explains_stay_out_of_it(write):
    run, _ = one_run(write, untimed=np.where(AT % 10 == 5, 2.01, 0.01))
    assert (run["step_time"], run["data_time"]) == approx((1.07, 0.01))
    assert run["stall_share"] > 0.1


def test_a_slow_rank_shows_in_megatrons_passes_and_not_its_sync_timer(write):
    run, _ = one_run(write, late=0.3)
    assert run["sync_time"] - run["straggler_time"] == approx(0.05)
    assert (run["straggler_time"], run["compute_time"]) == approx((0.3, 1.0), rel=0.04)


def test_a_pipelines_stages_are_no_stragglers(write):
    run, _ = one_run(write, late=0.3, stages=2)
    assert "straggler_time" not in run and run["sync_time"] == approx(0.05)


def test_a_links_bursts_are_part_of_the_pace_too(write):
    run, _ = one_run(write, sync=np.where(AT % 5 == 2, 3.05, 0.05))
    assert (run["step_time"], run["sync_time"]) == approx((1.67, 0.65), rel=0.03)


def test_bursts_reach_a_step_time_that_is_logged_beside_the_rate(write):
    waits = np.where(AT % 4 == 2, 2.0, 0.0)
    rows = (f"{at},{100 / (1 + wait)},{1 + wait},{wait}\n" for at, wait in enumerate(waits))
    text = "step,samples_per_second,step_time,data_time\n" + "".join(rows)
    run = read(write(text, "history.csv"), devices=8).runs.iloc[0]
    assert (run["step_time"], run["throughput"]) == approx((1.5, 100 / 1.5), rel=0.02)


@pytest.mark.parametrize("phase", [0, 1], ids=["always met", "always missed"])
def test_timms_running_means_show_bursts_that_its_lines_do_not(write, phase):
    waits = np.where(np.arange(1000) % 5 == phase, 2.0, 0.0)
    text = ""
    for at in range(0, 1000, 50):
        now, mean = 1 + waits[at], 1 + waits[: at + 1].mean()
        text += (
            f"Train: 0 [{at:>4d}/1000]  Time: {now:.3f}s, {512 / now:>7.2f}/s  ({mean:.3f}s, "
            f"{512 / mean:>7.2f}/s)  LR: 1e-4  Data: {now - 1:.3f} ({mean - 1:.3f})\n"
        )
    run = read(write(text), devices=8).runs.iloc[0]
    assert (run["step_time"], run["data_time"]) == approx((1.4, 0.4), rel=0.02)


def test_a_summary_of_the_whole_run_does_not_hide_a_slowdown(write):
    ends = np.cumsum(np.where(np.arange(600) < 360, 5, 6))
    bars = "".join(
        f" 50%|# | {at}/600 [{end // 60:02}:{end % 60:02}<00:00,  5.00s/it]\n"
        for at, end in enumerate(ends, 1)
    )
    summary = (
        f"{{'train_runtime': {ends[-1]}, 'train_samples_per_second': {64 * 600 / ends[-1]:.3f}, "
        f"'train_steps_per_second': {600 / ends[-1]:.3f}, 'train_loss': 1.0, 'epoch': 1.0}}\n"
    )
    found = read(write(bars + summary), devices=8)
    assert found.changes[0].step == approx(360, abs=20)
    assert found.runs["step_time"][0] == approx(6, rel=0.01)


def test_a_brief_spell_in_a_long_run_is_not_stretched():
    times = np.exp(np.random.default_rng(0).normal(0, 0.01, 2000))
    times[1000:1150] *= 1.4
    assert find_shift(times)[:4:3] == ("passing", slice(1000, 1150))


def test_two_phases_at_one_pace_outweigh_a_longer_one_between(write):
    run, _ = one_run(write, compute=NOISE + 0.5 * ((AT >= 17) & (AT < 43)))
    assert run["step_time"] == approx(1.07, rel=0.01)


def test_a_batch_that_ramps_up_is_no_slowdown(write):
    text = "".join(f"batch {size} took {size / 64}\n" for size in [32] * 30 + [64] * 20)
    pattern = r"batch (?P<global_batch>\d+) took (?P<step_time>\S+)"
    found = read(write(text), devices=8, pattern=pattern)
    assert not found.changes and found.runs["global_batch"][0] == 64


@pytest.mark.parametrize("flags", [{"column": "loss"}, {"table": 2}])
def test_a_flag_for_tables_is_refused_for_a_log(write, flags):
    with pytest.raises(InputError, match="is for tables"):
        read(write(megatron_log(9)), **flags)
