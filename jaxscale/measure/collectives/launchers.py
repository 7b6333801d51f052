"""What the launcher and the host say of a process: its job, and the accelerators it may use."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jax

from jaxscale.core.errors import InputError, warn
from jaxscale.core.units import MAX_DEVICES, parse_whole

_FLAGS = "--coordinator HOST:PORT, --processes and --process-id"
_FIRST_PORT, _PORTS = 61440, 4096  # a job's number picks one of these, as in JAX
_GOOGLE, _TPU_CHIPS = 0x1AE0, {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76}  # PCI vendor and devices
_DEV = Path("/dev")


class Rendezvous(NamedTuple):
    """Where process 0 listens, how many processes there are, and which this is.

    A `port` of 0 means that JAX has already joined the processes. The `host` may then be blank.
    """

    host: str
    port: int
    processes: int
    process_id: int


class GpuView(NamedTuple):
    """How many GPUs a process can see. Processes of a node with the same `key` see the same."""

    gpus: int
    key: str


def find_job(
    coordinator: str | None, processes: int | None, process_id: int | None, timeout: float
) -> Rendezvous | None:
    """The job from the arguments and the launcher's environment. None for a lone process."""
    address, count, rank = _from_environment()
    processes = count if processes is None else processes
    if processes not in (None, 1):
        coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS") or address
        process_id = rank if process_id is None else process_id
    given = {"--coordinator": coordinator, "--processes": processes, "--process-id": process_id}
    missing = [flag for flag, value in given.items() if value is None]
    if jax.distributed.is_initialized() or (
        missing and processes != 1 and _jax_joins(coordinator, processes, process_id, timeout)
    ):
        host = _host_and_port(coordinator)[0] if coordinator else ""
        job = Rendezvous(host, 0, jax.process_count(), jax.process_index())
    elif (coordinator, process_id) == (None, None) and processes in (None, 1):
        return None
    elif coordinator is None or processes is None or process_id is None:
        raise InputError(
            f"{' and '.join(missing)}: not given, nor set by a launcher. Give {_FLAGS}."
        )
    else:
        processes = parse_whole(processes, "--processes", MAX_DEVICES)
        if not 0 <= process_id < processes:
            raise InputError(f"--process-id: {process_id} is not from 0 to {processes - 1}.")
        job = Rendezvous(*_host_and_port(coordinator), processes, process_id)
    return job if job.processes > 1 else None


def _host_and_port(coordinator: str) -> tuple[str, int]:
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(
            f"--coordinator: cannot read {coordinator!r}. Write process 0's address and a free "
            "port, as 10.0.0.1:1234."
        )
    return host.strip("[]"), int(port)


def _from_environment() -> tuple[str | None, int | None, int | None]:
    """Process 0's address, the number of processes and this one's, as far as they are stated."""
    env = os.environ
    if "OMPI_COMM_WORLD_SIZE" in env:
        # Such as 4096.0;tcp://10.0.0.1,10.0.1.1:34911. Open MPI 5 no longer sets it.
        uri = env.get("OMPI_MCA_orte_hnp_uri", "")
        found = re.match(r"(\d+)\..*?(?:tcp://([^,:]+)|tcp6://\[([^,\]]+))", uri)
        address = _address(found[2] or found[3], int(found[1]) // _PORTS) if found else None
        return address, _number("OMPI_COMM_WORLD_SIZE"), _number("OMPI_COMM_WORLD_RANK")
    if "SLURM_STEP_NODELIST" in env:
        # The first of rack[1-2]n[07-10],login is rack1n07.
        first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", env["SLURM_STEP_NODELIST"]).split(",")[0]
        # SLURM_NTASKS may be that of the allocation, around a step of fewer tasks.
        tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1
        return _address(first, _number("SLURM_JOB_ID") or 0), tasks, _number("SLURM_PROCID")
    return None, None, _number("JOB_COMPLETION_INDEX")  # a pod of a Kubernetes Indexed Job


def _address(host: str, job_number: int) -> str:
    port = os.environ.get("JAX_COORDINATOR_PORT") or _FIRST_PORT + job_number % _PORTS
    return f"{host}:{port}"


def _number(variable: str) -> int | None:
    text = os.environ.get(variable)
    if text is not None and not text.isdecimal():
        raise InputError(f"{variable}: {text!r} is not a whole number. Unset it.")
    return None if text is None else int(text)


def _jax_joins(
    coordinator: str | None, processes: int | None, process_id: int | None, timeout: float
) -> bool:
    """Let JAX join a job that only a service can describe: a TPU pod, or one on Kubernetes."""
    on_tpu = "tpu" in (jax.config.values["jax_platforms"] or "")
    if not (on_tpu or {"KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"} <= set(os.environ)):
        return False
    try:
        start_jax(coordinator, processes, process_id, timeout)
    except Exception as error:  # JAX passes on whatever the service's client raises
        if on_tpu:  # the TPU runtime knows its slice without JAX's coordinator
            return jax.process_count() > 1
        message = (
            f"JAX could not find this Job's other pods, if it has any ({error}). Install jax[k8s] "
            "and let the pod read its Job, or give --coordinator and --processes."
        )
        warn([message])
    return jax.distributed.is_initialized()


def start_jax(
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    timeout: float,
    gpus: list[int] | None = None,
) -> None:
    """Start `jax.distributed`, which looks up whatever is None, apart from the GPUs."""
    # This service swallows SIGTERM, which is how launchers end a job.
    jax.config.update("jax_enable_preemption_service", False)
    # Detection would give a task the GPU of its local rank, even where it cannot see that one.
    detection = None if None in (coordinator, processes, process_id) else "deactivate"
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        gpus,
        cluster_detection_method=detection,
        heartbeat_timeout_seconds=int(2 * timeout) + 30,  # after `Peers` has given up
    )


def gpu_view() -> GpuView:
    """The GPUs that the environment and the control group leave to this process.

    Under Slurm's binding, every task may be shown a GPU 0, and each time a different one.
    """
    names = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    listed = next(filter(None, map(os.environ.get, names)), None)
    pattern = "dri/renderD*" if (_DEV / "kfd").exists() else "nvidia[0-9]*"
    files = sorted(path.name for path in _DEV.glob(pattern) if os.access(path, os.R_OK))
    key = repr([listed, files, os.environ.get("SLURM_STEP_GPUS")])
    return GpuView(len(listed.split(",") if listed else files), key)


def attached_accelerator() -> str | None:
    """The kind of accelerator that this host has, whether or not JAX can use it."""
    if any((_DEV / name).exists() for name in ("nvidia0", "nvidiactl", "dxg")):
        return "an NVIDIA GPU"
    if (_DEV / "kfd").exists():
        return "an AMD GPU"
    for card in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, chip = (int((card / name).read_text(), 16) for name in ("vendor", "device"))
            if vendor == _GOOGLE and chip in _TPU_CHIPS:
                return "a TPU"
    return None
