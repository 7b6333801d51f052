"""Finding a job's processes and devices. Peers here are threads on the loopback."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from jaxscale import InputError, JaxscaleWarning
from jaxscale.core.errors import JaxscaleError
from jaxscale.measure.collectives import cluster, joining, launchers, timing
from jaxscale.measure.collectives.joining import Member
from jaxscale.measure.collectives.launchers import Rendezvous
from jaxscale.measure.collectives.peers import PeerLost, Peers


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def join_all(port, ids, processes, timeout=60):
    """Each process's future, once all have joined or given up."""
    with ThreadPoolExecutor(len(ids)) as pool:
        return [
            pool.submit(joining.join, Rendezvous("127.0.0.1", port, processes, i), timeout)
            for i in ids
        ]


def test_every_process_gathers_every_value(port):
    joined = [future.result() for future in join_all(port, [0, 1, 2], 3)]
    with ThreadPoolExecutor(3) as pool:
        values = list(pool.map(lambda index: joined[index][0].gather(index**2), range(3)))
    assert values == [[0, 1, 4]] * 3
    assert {member.address for member in joined[2][1]} == {"127.0.0.1"}
    for peers, _ in joined:
        peers.close()


def test_a_failure_reaches_processes_that_hang(port):
    joined = [future.result()[0] for future in join_all(port, [0, 1, 2], 3)]
    stuck = threading.Event()
    joined[2].close("process 2 failed: no memory")
    for peers in joined[:2]:
        with pytest.raises(PeerLost, match="process 2 failed: no memory"):
            peers.run(stuck.wait)
        peers.close()
    stuck.set()


def test_a_silent_peer_is_given_up(port, monkeypatch):
    monkeypatch.setattr("jaxscale.measure.collectives.peers.HEARTBEAT", 0.02)
    with socket.create_server(("127.0.0.1", port)) as server:
        mute = socket.create_connection(("127.0.0.1", port))
        with mute, pytest.raises(PeerLost, match="process 1 has been silent"):
            Peers(0, {1: server.accept()[0]}, timeout=0.1).gather()


@pytest.mark.parametrize(
    ("ids", "timeout", "words"),
    [
        ([0], 0.1, "process 1, 2 of 3 did not join within 100 ms"),
        ([0, 1], 2, "process 2 of 3 did not join"),
        ([1], 0.1, "process 0 did not answer"),
        ([0, 1, 1], 60, "--process-id 1 was given twice"),
    ],
)
def test_those_who_came_are_told_who_did_not(port, ids, timeout, words):
    for future in join_all(port, ids, 3, timeout):
        with pytest.raises(PeerLost, match=words):
            future.result()


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ("SLURM_JOB_ID=1 SLURM_NTASKS=4 SLURM_PROCID=0", None),  # a batch script, outside srun
        ("SLURM_STEP_NODELIST=a SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1", None),
        ("OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0", None),
        (
            "SLURM_JOB_ID=1 SLURM_STEP_NODELIST=gpu[07-10] SLURM_NTASKS=4 SLURM_PROCID=3 "
            "SLURM_LOCALID=0",
            Rendezvous("gpu07", 61441, 4, 3),
        ),
        (
            "SLURM_JOB_ID=1 SLURM_STEP_NODELIST=r[3]n[07,09],a SLURM_NTASKS=2 SLURM_PROCID=1 "
            "JAX_COORDINATOR_PORT=99",
            Rendezvous("r3n07", 99, 2, 1),
        ),
        (
            "OMPI_MCA_orte_hnp_uri=4096.0;tcp://127.0.0.1:5 OMPI_COMM_WORLD_SIZE=2 "
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_LOCAL_RANK=0",
            Rendezvous("127.0.0.1", 61441, 2, 1),
        ),
    ],
)
def test_launchers_are_read_from_the_environment(monkeypatch, variables, job):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    assert launchers.find_job(None, None, None, 1) == job


@pytest.fixture
def pod(monkeypatch):
    """The third pod of a Kubernetes Indexed Job. Returns the calls to a mock of JAX's joining."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "2")
    calls = []
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: bool(calls))
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    monkeypatch.setattr(jax, "process_index", lambda: 2)
    return calls


def test_a_kubernetes_job_is_found_by_jax_unless_the_flags_describe_it(pod):
    assert launchers.find_job("127.0.0.1:9", 4, None, 1) == Rendezvous("127.0.0.1", 9, 4, 2)
    assert launchers.find_job(None, 1, None, 1) is None
    assert pod == []
    assert launchers.find_job(None, None, None, 1) == Rendezvous("", 0, 4, 2)
    assert [call["cluster_detection_method"] for call in pod] == [None]


def test_a_pod_that_cannot_read_its_job_says_so_and_runs_alone(pod, monkeypatch):
    def forbidden(*_, **__):
        raise RuntimeError("403")

    monkeypatch.setattr(jax.distributed, "initialize", forbidden)
    with pytest.warns(JaxscaleWarning, match="403"):
        assert launchers.find_job(None, None, None, 1) is None


@pytest.mark.parametrize(
    ("tasks", "share"),
    [
        ([("a", "0,1,2,3", "0,1,2,3"), ("b", "0,1,2,3", "0,1,2,3")], None),  # one task a node
        ([("a", "0,1,2,3", "0,1,2,3")] * 2, [2, 3]),
        ([("a", "0", "0"), ("a", "1", "1")], None),
        ([("a", "0", "0"), ("a", "0", "1")], None),  # a control group shows each its own as 0
        ([("a", "0,1", "0,1"), ("a", "0,1", "2,3")], None),  # --gpus-per-task=2
        ([("a", "0,1", "0,1")] * 2 + [("a", "0,1", "2,3")] * 2, [1]),  # --gpu-bind=closest
        ([("a", "0,1", "0,1")] * 3, [0]),  # more tasks than GPUs
    ],
)
def test_the_last_task_takes_its_share_of_the_gpus_that_it_can_see(tasks, share, monkeypatch):
    members = []
    for node, visible, really in tasks:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setenv("SLURM_STEP_GPUS", really)
        members.append(Member(node, "host", launchers.gpu_view()))
    assert joining.share_of_gpus(members, len(tasks) - 1) == share


def test_gpus_that_a_control_group_denies_are_not_counted(monkeypatch, tmp_path):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidiactl"):
        (tmp_path / name).touch()
    monkeypatch.setattr(launchers, "_DEV", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(launchers.os, "access", lambda path, _: path.name == "nvidia2")
    assert launchers.gpu_view().gpus == 1
    assert launchers.attached_accelerator() == "an NVIDIA GPU"


def test_no_private_module_of_jax_is_used():
    files = Path(cluster.__file__).parents[1].rglob("*.py")
    assert [path.name for path in files if "jax._src" in path.read_text()] == []


def fake_cluster(nodes, each):
    device = type("Device", (), {"platform": "cpu", "device_kind": "cpu"})
    devices = tuple(tuple(device() for _ in range(each)) for _ in range(nodes))
    return cluster.DevicePool(devices, tuple("abcdefghij"[:nodes]), 1, True, (), Peers(0, {}, 1))


def test_layouts_double_inside_a_node_and_then_in_whole_nodes():
    found = fake_cluster(10, 6).groups()
    assert [len(layout.devices) for layout in found] == [2, 4, 6, 12, 18, 24, 48, 60]
    assert [layout.nodes for layout in found] == [1, 1, 1, 2, 3, 4, 8, 10]
    assert found[4].hosts == "a,b,c"
    with pytest.raises(InputError, match="--devices: 5"):
        fake_cluster(1, 4).groups([2, 5])


def test_the_sweep_fits_the_memory(monkeypatch):
    monkeypatch.setattr(timing, "_free_host_bytes", lambda: 2**26)
    settings = timing.SweepOptions(("all_reduce",), None, None, None, 2, "pmap", "fp32")
    assert timing.plan_sizes(fake_cluster(1, 4), settings) == [2**k for k in range(10, 23)]
    with pytest.raises(InputError, match="does not fit"):
        timing.plan_sizes(fake_cluster(1, 4), settings._replace(max_bytes=2**23))


def test_the_slowest_process_sets_the_time():
    loop = SimpleNamespace(
        seconds=lambda count, calls: [0.02] * calls,
        wrong_values=lambda: 1,
        wire=SimpleNamespace(element_bytes=4),
    )

    def gather(mine=None):  # one peer is three times slower, and another has no device here
        timed = mine and isinstance(mine[0], float)
        return [mine, [3 * seconds for seconds in mine] if timed else mine, None]

    seconds, wrong, _ = timing._measure(SimpleNamespace(gather=gather), loop)
    assert (seconds, wrong) == (pytest.approx(0.06), 2)


def test_an_accelerator_that_jax_cannot_use_is_not_passed_over(monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("JAX sees an accelerator")
    monkeypatch.setattr(cluster, "attached_accelerator", lambda: "an NVIDIA GPU")
    with pytest.raises(JaxscaleError, match="JAX sees only the CPU"), cluster.connect():
        pass
