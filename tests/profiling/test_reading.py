import gzip
import shutil

import numpy as np
import pytest

from jaxscale.core.errors import InputError
from jaxscale.readers import recorded
from jaxscale.readers.recorded import claims, read_recorded


def test_a_run_becomes_one_row_of_means_over_ranks(write_run):
    paths = write_run(
        compute=np.array([[0.1], [0.14]]),
        data=0.01,
        exchange=0.05,
        noise=0,
        devices=4,
        accumulation=2,
        gradient_bytes=1e6,
    )
    read = read_recorded(paths)
    [run] = read.runs.to_dict("records")
    expected = {"devices": 8, "nodes": 1, "batch_per_device": 4, "global_batch": 64}
    expected |= {"step_time": 0.2, "throughput": 320, "gradient_bytes": 1e6}
    expected |= {"sync_time": 0.07, "straggler_time": 0.02, "data_time": 0.01}
    assert {key: run[key] for key in expected} == pytest.approx(expected)
    assert list(read.ranks["source"]) == [run["source"]] * 2
    assert read.warnings == () and claims(paths[0].read_bytes())


def test_other_json_lines_are_not_claimed():
    assert not claims(b'{"loss": 1}\n{"format": "jaxscale.steps"}')


def test_warm_up_and_a_checkpoint_are_left_out(write_run):
    compute = np.full(41, 0.1)
    compute[:3], compute[20] = (30, 1, 0.2), 3.9
    run = read_recorded(write_run(steps=41, compute=compute, exchange=0, noise=0)).runs.iloc[0]
    assert run["step_time"] == pytest.approx(0.1)
    assert run["stall_share"] == pytest.approx(0.5)


def test_a_line_cut_short_by_a_kill_is_dropped(write_run):
    paths = write_run()
    paths[1].write_bytes(paths[1].read_bytes()[:-25])
    read = read_recorded(paths)
    assert read.runs["step_time"][0] == pytest.approx(0.101, rel=0.01) and read.warnings == ()


def test_runs_that_share_a_folder_stay_apart(write_run):
    paths = write_run(started=10) + write_run(started=12, compute=0.2)
    runs = read_recorded((paths + write_run(ranks=4, started=11) + paths)[::-1]).runs
    assert list(runs["devices"]) == [2, 2, 4] and runs["source"].is_unique
    assert list(runs["step_time"]) == pytest.approx([0.1, 0.2, 0.1], rel=0.03)


def test_a_run_is_gathered_from_a_folder_for_each_host(write_run, tmp_path):
    moved = []
    for started, compute in ((0, 0.1), (500, 0.2)):
        for host, path in enumerate(write_run(started=started, compute=compute)):
            (tmp_path / f"host{host}").mkdir(exist_ok=True)
            moved.append(shutil.move(path, tmp_path / f"host{host}"))
    read = read_recorded(moved)
    assert list(read.runs["step_time"]) == pytest.approx([0.1, 0.2], rel=0.03)
    assert read.warnings == ()


def test_a_missing_rank_is_warned_of_and_counted(write_run):
    read = read_recorded(write_run(ranks=4)[:3])
    assert "3 of 4 ranks" in read.warnings[0]
    assert read.runs["global_batch"][0] == 128 and "straggler_time" not in read.runs


def test_a_run_that_died_in_warm_up_does_not_lose_the_others(write_run):
    dead = write_run("dead", steps=1)
    read = read_recorded(dead + write_run())
    assert len(read.runs) == 1 and "left out" in read.warnings[0]
    with pytest.raises(InputError, match="Record 30 steps"):
        read_recorded(dead)


def test_a_long_run_is_read_up_to_the_limit(write_run, monkeypatch):
    monkeypatch.setattr(recorded, "MAX_RECORDS", 240)
    assert "first 120 steps" in read_recorded(write_run(steps=150)).warnings[0]


def test_compressed_files_read_the_same(write_run):
    paths = write_run()
    before = read_recorded(paths).runs
    for path in paths:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert read_recorded(paths).runs.equals(before)


@pytest.mark.parametrize(
    ("number", "line", "message"),
    [
        (5, "garbage", "line 6: damaged"),
        (5, "[" * 50_000, "line 6: damaged"),
        (5, "x" * 100_000, "line 6: damaged"),
        (5, '{"step": 4, "step_time": -1}', "line 6: step_time is -1"),
        (5, '{"step": 4, "step_time": NaN}', "line 6: step_time is nan"),
        (5, '{"step": 4, "step_time": 1, "samples": "many"}', "samples is 'many'"),
        (5, '{"step": 4, "step_time": 1, "sync_time": 2}', "line 6: its parts"),
        (5, '{"step": 9, "step_time": 1}', "lines are lost"),
        (5, '{"format": "jaxscale.steps"}', "its own file"),
        (0, '{"format": "jaxscale.steps", "version": 2}', "newer jaxscale"),
        (0, '{"format": "jaxscale.steps", "version": 1, "rank": 3}', "no rank 3"),
        (0, '{"format": "jaxscale.steps", "version": 1, "world_size": 1e9}', "world_size is"),
        (0, '{"format": "jaxscale.steps", "version": 1, "nodes": 4}', "cannot be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_damage_is_refused_with_its_place(write_run, number, line, message):
    [path] = write_run(ranks=1)
    lines = path.read_text().splitlines()
    lines[number] = line
    path.write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        read_recorded([path])
