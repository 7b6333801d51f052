import dataclasses
import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxscale
from jaxscale.measure.profiling import cores

SMALL = ["--params", "4k", "--batch-per-device", "4,16", "--steps", "5", "--json"]
# Compiling takes far longer than training a model this small.
QUICK_COMPILE = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def start(*flags):
    command = [sys.executable, "-m", "jaxscale", "profile", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | QUICK_COMPILE, **pipes)


def test_two_processes_leave_every_ranks_file_with_the_first(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2]
    both = [
        start(*SMALL, *job, "--emulate", 2, "--process-id", i, "--out", tmp_path / f"host{i}")
        for i in (0, 1)
    ]
    try:
        (out, err), (other_out, other_err) = (p.communicate(timeout=120) for p in both)
    finally:
        for process in both:
            process.kill()
    assert [process.returncode for process in both] == [0, 0], err + other_err
    document = json.loads(out)
    assert other_out == "" and not (tmp_path / "host1").exists()
    assert document["gradient_bytes"] == 4 * 4 * 32**2 and document["emulated"]
    layouts = [(run["devices"], run["batch_per_device"]) for run in document["runs"]]
    assert layouts == [(devices, batch) for devices in (1, 2, 4) for batch in (4, 16)]
    assert [run["sync_time"] > 0 for run in document["runs"]] == [False] * 2 + [True] * 4
    assert [rank["samples"] for rank in document["diagnosis"]["runs"][0]["ranks"]] == [32, 32]
    reread = jaxscale.read(tmp_path / "host0").runs
    assert list(reread["step_time"]) == [run["step_time"] for run in document["runs"]]


def test_replicas_with_different_batches_train_as_one_device_would(tmp_path):
    script = """
import jax, numpy as np, optax, sys
jax.config.update("jax_num_cpu_devices", 2)
from jaxscale import Recorder
from jaxscale.measure.profiling import task
from jaxscale.measure.profiling.training import Trainer
work = task.built_in(256, [8])
trainer = Trainer(work, optax.sgd(0.1), jax.devices())
whole = work.batch(8)
trainer.step(jax.tree.map(lambda x: x.reshape(2, 4, -1), whole), Recorder(sys.argv[1]))
gradients = jax.device_get(jax.jit(jax.grad(work.loss))(work.parameters, whole))
for replicas, before, gradient in zip(trainer.parameters, work.parameters, gradients):
    assert abs(gradient).max() > 0.01
    np.testing.assert_allclose(replicas, [before - 0.1 * gradient] * 2, atol=1e-5)
"""
    command = [sys.executable, "-c", script, tmp_path]
    ended = subprocess.run(command, capture_output=True, env=os.environ | QUICK_COMPILE)
    assert ended.returncode == 0, ended.stderr.decode()


def squared_error(parameters, batch):
    return ((batch["x"] @ parameters["w"] + parameters["b"] - batch["y"]) ** 2).mean()


PARAMETERS = {"w": np.ones((6, 2)), "b": np.zeros(2, np.float16)}
BATCH = {"x": np.ones((8, 6)), "y": np.zeros((8, 2))}


def test_the_users_own_loss_is_swept_and_earlier_runs_are_kept(tmp_path):
    parameters = jax.tree.map(jax.numpy.asarray, PARAMETERS)
    for _ in range(2):
        result = jaxscale.profile(squared_error, parameters, BATCH, emulate=1, out=tmp_path)
    assert list(result.runs["batch_per_device"]) == [2, 8]
    assert result.gradient_bytes == 12 * 4 + 2 * 2
    assert (parameters["w"] == 1).all()
    assert len(jaxscale.read(tmp_path).runs) == 4
    assert any("already held runs" in warning for warning in result.warnings)


@pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
def test_a_profile_carries_its_model_to_other_hardware_but_not_a_cpus_times():
    result = jaxscale.profile(squared_error, PARAMETERS, BATCH, emulate=1, steps=14)
    assert (result.model.params, result.model.flops_per_sample) == (14, 4 * 12)
    job = {"hardware": "H100", "devices": 8, "batch_per_device": 8}
    alone = jaxscale.estimate(model=result.model, **job).predictions.step_time[0]
    emulated = jaxscale.fit(result, model=result.model)
    assert emulated.predict(**job).step_time[0] == pytest.approx(alone, rel=0.15)
    assert any("model alone predicts" in warning for warning in emulated.warnings)

    # The same profile, as if it had run on a GPU that took 20 ms a step.
    runs = result.runs.assign(emulated=False, accelerator="NVIDIA A100-SXM4-80GB", step_time=0.02)
    runs["throughput"] = runs.batch_per_device / runs.step_time
    real = jaxscale.fit(dataclasses.replace(result, runs=runs, emulated=False))
    assert real.predict(1).step_time[0] == pytest.approx(0.02, rel=0.15)
    assert real.predict(**job).step_time[0] > 3 * alone


def test_the_command_writes_nothing_unless_asked(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("profile", "--emulate", 1, *SMALL[:-1])
    assert outcome.code == 0 and "emulated on the CPU" in outcome.out and "--out DIR" in outcome.out
    assert "one device" in outcome.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((squared_error,), "loss, parameters and batch"),
        ((squared_error, PARAMETERS, BATCH | {"y": np.zeros(3)}), "leading axes of \\[3, 8\\]"),
        ((squared_error, {"w": np.arange(3)}, BATCH), "floating-point"),
        ((lambda _, batch: batch["y"], PARAMETERS, BATCH), "one scalar"),
    ],
)
def test_a_workload_that_cannot_train_is_refused(arguments, message):
    with pytest.raises(jaxscale.InputError, match=message):
        jaxscale.profile(*arguments, emulate=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--params", "7T"], "Lower --params"),
        (["--params", "big"], "--params: cannot read"),
        (["--batch-per-device", "8,0"], "--batch-per-device"),
        (["--devices", "64"], "--devices: 64"),
        (["--steps", "2"], "too few"),
        (["--out", __file__ + "/steps"], "not a folder"),
        (["--json", "--csv"], "Give one"),
    ],
)
def test_bad_flags_are_refused(cli, flags, message):
    outcome = cli("profile", "--emulate", 1, *flags)
    assert outcome.code == 2 and message in outcome.err


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_pinning_ends_with_the_block():
    before = os.sched_getaffinity(0)
    with pytest.raises(KeyError), cores.pinned({min(before)}):
        assert os.sched_getaffinity(0) == {min(before)}
        raise KeyError
    assert os.sched_getaffinity(0) == before
