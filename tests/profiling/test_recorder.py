import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import pytest

from jaxscale import InputError, JaxscaleWarning, Recorder
from jaxscale.measure import recording
from jaxscale.readers.recorded import read_recorded


class Clock:
    now = 0.0

    def spend(self, seconds):
        self.now += seconds

    def pending(self, seconds):
        """A result that the device finishes only when it is waited for."""
        return SimpleNamespace(block_until_ready=lambda: self.spend(seconds))

    def loader(self, count, seconds):
        for index in range(count):
            self.spend(seconds)
            yield index


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    for name in [*sum(recording.LAUNCHERS, ()), "GROUP_WORLD_SIZE"]:
        monkeypatch.delenv(name, raising=False)
    clock = Clock()
    monkeypatch.setattr(recording, "perf_counter", lambda: clock.now)
    return clock


def lines(recorder):
    return [json.loads(line) for line in recorder.path.read_text().splitlines()]


def test_asynchronous_work_is_booked_to_its_own_phase(tmp_path, clock):
    recorder = Recorder(tmp_path)
    for _ in recorder.batches(clock.loader(2, 1)):
        recorder.computed({"weights": [clock.pending(10)]})
        recorder.synced(clock.pending(4))
        recorder.step(clock.pending(2), samples=8)
    times = {"step_time": 17, "data_time": 1, "compute_time": 12, "sync_time": 4}
    assert lines(recorder)[1:] == [{"step": step, "samples": 8, **times} for step in (0, 1)]


def test_step_times_alone_make_a_run(tmp_path, clock):
    with Recorder(tmp_path, rank=0, world_size=1) as recorder:
        for _ in range(20):
            clock.spend(0.5)
            recorder.step()
    runs = read_recorded([recorder.path]).runs
    assert runs["step_time"][0] == 0.5 and "throughput" not in runs and "data_time" not in runs


def test_micro_steps_add_up_and_the_last_mark_counts(tmp_path, clock):
    recorder = Recorder(tmp_path, accumulation=2)
    for index in recorder.batches(clock.loader(2, 1)):
        recorder.computed(clock.pending(5))
        if index == 1:
            recorder.step(clock.pending(3))
    [step] = lines(recorder)[1:]
    assert (step["data_time"], step["compute_time"], step["sync_time"]) == (2, 10, 3)


def test_evaluation_between_epochs_is_left_out(tmp_path, clock):
    recorder = Recorder(tmp_path)
    for _ in range(2):
        for _ in recorder.batches(clock.loader(2, 1)):
            recorder.step()
        clock.spend(100)
    assert [step["step_time"] for step in lines(recorder)[1:]] == [1] * 4


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        *(({rank: "2", size: "4"}, (2, 4)) for rank, size in recording.LAUNCHERS),
        (
            {"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            (5, 8),
        ),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),
        ({"RANK": "-1", "WORLD_SIZE": "two"}, (0, 1)),
    ],
)
def test_the_launcher_gives_the_rank(tmp_path, monkeypatch, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    recorder = Recorder(tmp_path)
    recorder.step(jnp.ones(3))
    header = lines(recorder)[0]
    assert (header["rank"], header["world_size"], header["devices"]) == (*place, 1)


def test_a_loaded_pytorch_gives_the_rank_and_is_waited_for(tmp_path, monkeypatch, clock):
    recorder = Recorder(tmp_path)
    stream = SimpleNamespace(synchronize=lambda: clock.spend(7))
    cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda: stream)
    group = SimpleNamespace(is_available=lambda: True, is_initialized=lambda: True)
    group.get_rank, group.get_world_size = lambda: 1, lambda: 3
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    recorder.step()
    assert recorder.path.name == "rank1-of-3.jsonl" and lines(recorder)[1]["step_time"] == 7


def test_a_second_run_overwrites_nothing(tmp_path):
    for _ in range(3):
        Recorder(tmp_path).step()
    assert [len(path.read_text().splitlines()) for path in tmp_path.iterdir()] == [2, 2, 2]


def test_a_failure_to_write_warns_once_and_training_goes_on(tmp_path):
    recorder = Recorder(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.warns(JaxscaleWarning, match="Recording has stopped") as caught:
        recorder.step()
        recorder.step()
    assert len(caught) == 1


@pytest.mark.parametrize(
    "keywords",
    [{"rank": 1}, {"rank": 2, "world_size": 2}, {"devices": 0}, {"gradient_bytes": "1gb"}],
)
def test_bad_arguments_are_refused_before_training(tmp_path, keywords):
    with pytest.raises(InputError):
        Recorder(tmp_path, **keywords)


def test_a_killed_job_loses_no_step_and_imported_no_framework(tmp_path):
    script = """
import os, signal, sys, jaxscale
recorder = jaxscale.Recorder(sys.argv[1])
for _ in range(50):
    recorder.step(samples=1)
assert not {"jax", "torch", "numpy", "pandas"} & set(sys.modules)
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    [entry] = read_recorded(list(tmp_path.iterdir())).files
    assert "of 50 steps" in str(entry["understood"])
