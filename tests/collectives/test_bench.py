"""The benchmark on emulated devices, and as real processes over gloo on the loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale.core.errors import JaxscaleError
from jaxscale.fitting.allreduce.fit import fit_collectives
from jaxscale.measure.collectives import compute, program

BENCH = [sys.executable, "-m", "jaxscale", "bench"]
SMALL = ["--min-bytes", "4KiB", "--max-bytes", "256KiB", "--factor", "64"]


@pytest.fixture
def start():
    """Start `bench` as one process of a job on a free port. All are killed at the end."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as cleanup:

        def popen(process_id, *flags, processes=2):
            job = f"--coordinator {address} --processes {processes} --process-id {process_id}"
            command = [*BENCH, *job.split(), *map(str, flags)]
            process = cleanup.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            )
            cleanup.callback(process.kill)
            return process

        yield popen


def layouts(document):
    return sorted({(row["devices"], row["nodes"]) for row in document["collectives"]})


def test_four_emulated_devices_run_every_collective_by_nccl_tests_definitions(tmp_path):
    flags = ["--emulate", "4", "--collective", "all", "--dtype", "bf16", "--backend", "shard_map"]
    sizes = ["--min-bytes", "4KiB", "--max-bytes", "4KiB", "--min-bandwidth", "1000TB/s"]
    command = [*BENCH, *flags, *sizes, "--compute", "--out", tmp_path / "b.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "below --min-bandwidth" in done.stderr
    assert "Matrix products" in done.stdout and "XLA runs send_recv" not in done.stderr
    assert "reduce_scatter: 4 devices (emulated on a CPU)" in done.stdout
    document = json.loads((tmp_path / "b.json").read_text())
    assert (document["platform"], document["emulated"]) == ("cpu", True)
    assert layouts(document) == [(2, 1), (4, 1)]
    assert len(document["collectives"]) == 10
    assert ("widens bf16" in done.stderr) == (document["dtype"] == "fp32")
    for row in document["collectives"]:
        passes = 2 if row["collective"] == "all_reduce" else 1
        share = passes * (row["devices"] - 1) / row["devices"]
        share = 1 if row["collective"] == "send_recv" else share
        assert row["bus_bandwidth"] == pytest.approx(4096 / row["time"] * share)
        assert (row["wrong"], row["emulated"]) == (0, True)


@pytest.mark.filterwarnings("ignore:bandwidth had not levelled off")
def test_python_emulates_two_devices_even_after_jax_has_started(tmp_path):
    before = jax.devices()
    with pytest.warns(jaxscale.JaxscaleWarning) as caught:
        result = jaxscale.bench(emulate=2, min_bytes="4KiB", max_bytes=2**18, factor=64)
    assert [str(warning.message) for warning in caught] == list(result.warnings)
    assert "emulated" in result.warnings[0]
    assert jax.devices() == before
    assert list(result.collectives.size_bytes) == [2**12, 2**18]
    assert result.bandwidth.intra_node.value > 0
    assert result.bandwidth.inter_node.status == "unknown"
    result.save(tmp_path / "b.json")
    again = fit_collectives(jaxscale.read(tmp_path / "b.json").collectives)
    assert again.emulated
    assert jaxscale.fit(result.collectives).bandwidth == result.bandwidth
    assert again.allreduce_time(1e5, 2, 1) == pytest.approx(result.allreduce_time(1e5, 2, 1))


def test_two_processes_at_one_address_are_one_node_and_only_the_first_speaks(start, tmp_path):
    flags = [*SMALL, "--emulate", 2, "--compute", "--json", "--out"]
    first, second = (start(index, *flags, tmp_path / f"{index}.json") for index in (0, 1))
    (out, err), (other, _) = first.communicate(timeout=300), second.communicate(timeout=300)
    assert (first.returncode, second.returncode, other) == (0, 0, ""), err
    document = json.loads(out)
    assert (document["processes"], layouts(document)) == (2, [(2, 1), (4, 1)])
    assert not any(row["wrong"] for row in document["collectives"])
    assert [path.read_text() for path in tmp_path.iterdir()] == [out]


def test_importing_starts_no_backend_and_processes_that_jax_has_joined_find_each_other():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = f"""
import socket, sys, jax
from jaxscale.measure.collectives import cluster
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
socket.gethostname = lambda: "localhost"
jax.distributed.initialize({address!r}, 2, int(sys.argv[1]))
with cluster.connect() as pool:
    found = pool.gather(pool.leader), len(pool.devices), len(pool.nodes)
sys.exit(found != ([True, False], 6, 1))
"""
    both = [subprocess.Popen([sys.executable, "-c", code, rank]) for rank in "01"]
    assert [process.wait(timeout=300) for process in both] == [0, 0]


def test_ranks_are_taken_from_mpirun():
    if not shutil.which("ompi_info"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Open MPI")
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        env = os.environ | {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}"}
    command = [*launcher, *BENCH, "--min-bytes", "4KiB", "--max-bytes", "4KiB", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert (document["processes"], layouts(document)) == (2, [(2, 1)])


def test_a_peer_that_dies_ends_the_job_and_the_sizes_so_far_are_kept(start, tmp_path):
    out = tmp_path / "b.json"
    first, second = (start(index, "--factor", 1.1, "--json", "--out", out) for index in (0, 1))
    while not out.exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.05)
    second.send_signal(signal.SIGKILL)
    printed, err = first.communicate(timeout=120)
    assert first.returncode == 1
    assert "error: process 1 ended" in err
    assert "Traceback" not in err
    assert printed == out.read_text()
    assert json.loads(printed)["complete"] is False
    assert json.loads(printed)["collectives"][0]["size_bytes"] == 1024


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--emulate 0", "--emulate"),
        ("--emulate 1", "no link to measure"),
        ("--emulate 100000", "--emulate"),
        ("--min-bytes 2MiB --max-bytes 1MiB", "is above --max-bytes"),
        ("--max-bytes 5PB", "--max-bytes"),
        ("--factor 1", "--factor"),
        ("--collective broadcast", "--collective"),
        ("--measured-on abacus", "--measured-on"),
        ("--link fast", "--link"),
        ("--backend xmap", "--backend"),
        ("--dtype int4", "--dtype"),
        ("--min-bandwidth 10G", "--min-bandwidth"),
        ("--min-bandwidth 1GB/s --collective all_gather", "Add it to --collective"),
        ("--processes 2", "--coordinator and --process-id: not given"),
        ("--coordinator nowhere --processes 2 --process-id 0", "--coordinator"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "--process-id"),
        ("--out missing/b.json", "does not exist"),
        ("--json --csv", "Give one"),
    ],
)
def test_bad_flags_are_refused(cli, flags, words):
    outcome = cli("bench", *flags.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


@pytest.mark.parametrize("name", list(program.COLLECTIVES))
def test_wrong_values_are_counted(name, monkeypatch):
    collective = program.COLLECTIVES[name]
    faulty = collective._replace(apply=lambda *given: collective.apply(*given).at[5:8].add(1))
    monkeypatch.setattr(program, "inspect_program", lambda hlo: None)  # one device moves nothing
    for variant, wrong in ((collective, 0), (faulty, 3)):
        monkeypatch.setitem(program.COLLECTIVES, name, variant)
        loop = program.Program(name, tuple(jax.devices()[:1]), 100, np.float32, "pmap")
        loop.seconds(count=3, calls=1)
        assert loop.wrong_values() == wrong


def test_the_compiled_program_must_keep_its_collective_in_the_loop():
    body = "%body (p: bf16[8]) -> bf16[8] {{\n  %r = {}(%p), to_apply=%add\n}}\n"
    entry = "ENTRY %main (p: f32[8]) -> f32[8] {\n  %r = f32[8]{0} all-reduce(%p)\n}\n"
    assert program.inspect_program(body.format("f32[8]{0} all-reduce")) == (("all_reduce",), 4)
    started = body.format("(bf16[4]{0}, bf16[8]{0}) all-gather-start")
    assert program.inspect_program(started + entry) == (("all_gather",), 2)
    with pytest.raises(JaxscaleError, match="out of the timing loop"):
        program.inspect_program(body.format("bf16[8]{0} copy") + entry)


def test_the_record_of_version_1_still_opens():
    path = Path(__file__).parents[1] / "stored" / "bench-v1.json"
    document = json.loads(path.read_text())
    model = fit_collectives(jaxscale.read(path).collectives)
    stored = document["bandwidth"]["intra_node"]["value"]
    assert model.bandwidth.intra_node.value == pytest.approx(stored, rel=0.1)
    assert len(model.sweeps) == pd.DataFrame(document["collectives"]).devices.nunique()


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    """A stored `bench --compute` of one emulated device."""
    path = tmp_path_factory.mktemp("compute") / "bench.json"
    with pytest.warns(jaxscale.JaxscaleWarning, match="emulated"):
        jaxscale.bench(emulate=1, compute=True).save(path)
    return path


def test_compute_is_measured_on_a_single_device(one_device):
    document = json.loads(one_device.read_text())
    found = document["compute"]
    assert found["flops"] > 1e7 and found["memory_bandwidth"] > 1e6
    assert (found["wrong"], found["emulated"], document["collectives"]) == (0, True, [])


def test_a_stored_benchmark_serves_as_hardware(one_device, cli, tmp_path):
    document = json.loads(one_device.read_text())

    def estimate(**compute):
        path = tmp_path / "machine.json"
        path.write_text(
            json.dumps(document | {"compute": compute and document["compute"] | compute})
        )
        job = "--params 10M --tokens-per-device 1024 --devices 1 --json"
        return cli("estimate", *job.split(), "--hardware", path)

    slow, quick = (estimate(flops=flops).json for flops in (1e10, 4e10))
    assert slow["compute_time"] == pytest.approx(4 * quick["compute_time"])
    assert "emulated" in slow["hardware"]["name"]
    assert "emulated" in cli("hardware", one_device).out
    assert "holds no FLOP/s" in estimate().err
    assert "cannot be used" in estimate(flops=-1).err
    assert "wrong values" in estimate(wrong=3).err


def test_wrong_products_and_wrong_memory_are_counted(monkeypatch):
    device = jax.local_devices(backend="cpu")[:1]
    assert compute._multiply(device, 64, jax.numpy.bfloat16, 0)[1] == 0
    assert compute._stream(device, 400, 0)[1] == 0
    monkeypatch.setattr(compute, "_product", lambda a, b: (a @ b).at[3:5, 7].add(1))
    monkeypatch.setattr(compute, "_increment", lambda x: (x + 1).at[9].set(0))
    assert compute._multiply(device, 64, np.float32, 0)[1] == 2
    assert compute._stream(device, 400, 0)[1] == 1
