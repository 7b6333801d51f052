"""Join the other processes of a job, and share out each node's GPUs among them."""

import contextlib
import ipaddress
import json
import os
import socket
import time
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.errors import JaxscaleError
from jaxscale.core.units import format_duration, listing
from jaxscale.measure.collectives import launchers
from jaxscale.measure.collectives.launchers import GpuView, Rendezvous
from jaxscale.measure.collectives.peers import PeerLost, Peers


class Member(NamedTuple):
    """One process: its node's address, its host name, and the GPUs that it can see."""

    address: str
    hostname: str
    view: GpuView


def join(job: Rendezvous, timeout: float) -> tuple[Peers, list[Member]]:
    """Wait for every process of `job`, and connect to them."""
    if job.process_id != 0:
        job = job if job.port else _told_by_process_0(job)
        return _introduce(job, {0: _dial(job, timeout)}, timeout)
    with _listen(job.port) as server:  # closed again before JAX takes the same port
        if not job.port:
            job = _told_by_process_0(job._replace(port=server.getsockname()[1]))
        connections = _admit(server, job, timeout)
    return _introduce(job, connections, timeout)


def join_jax(job: Rendezvous, members: list[Member], timeout: float) -> None:
    """Start `jax.distributed`, unless it has joined the processes already."""
    if not job.port:
        return
    address = f"[{job.host}]:{job.port}" if ":" in job.host else f"{job.host}:{job.port}"
    gpus = share_of_gpus(members, job.process_id)
    try:
        launchers.start_jax(address, job.processes, job.process_id, timeout, gpus)
    except RuntimeError as error:
        raise JaxscaleError(f"cannot join the other processes: {error}") from None


def share_of_gpus(members: list[Member], process_id: int) -> list[int] | None:
    """The GPUs that a process takes, by their place among those it can see. None means all."""
    me = members[process_id]
    sharing = [
        i for i, one in enumerate(members) if (one.address, one.view) == (me.address, me.view)
    ]
    if len(sharing) == 1 or me.view.gpus <= 1 or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    each = max(me.view.gpus // len(sharing), 1)
    first = sharing.index(process_id) * each % me.view.gpus
    return list(range(first, first + each))


def own_address() -> str | None:
    """What this host's name resolves to."""
    with contextlib.suppress(OSError):
        return str(socket.getaddrinfo(socket.gethostname(), None)[0][4][0])
    return None


def is_loopback(address: str) -> bool:
    """Whether only this host can reach `address`."""
    return ipaddress.ip_address(address).is_loopback


def _introduce(
    job: Rendezvous, connections: dict[int, socket.socket], timeout: float
) -> tuple[Peers, list[Member]]:
    """Learn every process's node. One that reaches process 0 from its own address shares it."""
    connection = next(iter(connections.values()))
    ends = connection.getsockname(), connection.getpeername()
    here, there = (end[0].removeprefix("::ffff:") for end in ends)
    at_home = job.process_id == 0 or here == there or is_loopback(here)
    peers = Peers(job.process_id, connections, timeout)
    mine = [None if at_home else here, there, socket.gethostname(), launchers.gpu_view()]
    try:
        rows = peers.gather(mine)
    except PeerLost as error:
        peers.close(str(error))  # process 0 waits for the others to hang up
        raise
    home = next((row[1] for row in rows if row[0]), job.host)
    return peers, [Member(row[0] or home, row[2], GpuView(*row[3])) for row in rows]


def _told_by_process_0(job: Rendezvous) -> Rendezvous:
    """Where process 0 listens, passed on by JAX, which holds the coordinator's own port."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    address = own_address()
    host = job.host or (address if address and not is_loopback(address) else socket.gethostname())
    text = json.dumps([host, job.port]).ljust(512).encode()
    received = broadcast_one_to_all(np.array(list(text), np.int32))
    host, port = json.loads(bytes(received.tolist()))
    return job._replace(host=host, port=port)


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        return socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=4096)
    except OSError as error:
        raise JaxscaleError(
            f"--coordinator: cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another port, and give --process-id 0 to one process only."
        ) from None


def _admit(server: socket.socket, job: Rendezvous, timeout: float) -> dict[int, socket.socket]:
    connections: dict[int, socket.socket] = {}
    deadline = time.monotonic() + timeout
    problem = None
    while problem is None and len(connections) < job.processes - 1:
        try:
            server.settimeout(max(deadline - time.monotonic(), 1e-3))
            connection, _ = server.accept()
        except TimeoutError:
            absent = [str(peer) for peer in range(1, job.processes) if peer not in connections]
            problem = (
                f"process {listing(absent, 8)} of {job.processes} did not join within "
                f"{format_duration(timeout)}. Check that each was started and can reach "
                f"{job.host}:{job.port}, or raise --timeout."
            )
            break
        peer, processes = _greeting(connection)
        if peer is None:
            connection.close()
            continue
        if peer in connections or processes != job.processes:
            fault = "was given twice" if peer in connections else f"expects {processes} processes"
            problem = f"--process-id {peer} {fault}. Give each its own id and the same --processes."
            peer = -1
        connections[peer] = connection
    if problem is not None:
        Peers(0, connections, timeout).close(problem)
        raise PeerLost(problem)
    return connections


def _greeting(connection: socket.socket) -> tuple[Any, Any]:
    """The caller's process id and process count; None for a stranger, such as a health check."""
    connection.settimeout(2)
    with contextlib.suppress(OSError, ValueError, TypeError):
        name, peer, processes = json.loads(connection.recv(64, socket.MSG_WAITALL))
        if name == "jaxscale":
            return int(peer), processes
    return None, None


def _dial(job: Rendezvous, timeout: float) -> socket.socket:
    greeting = json.dumps(["jaxscale", job.process_id, job.processes]).ljust(64).encode()
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection = socket.create_connection((job.host, job.port), timeout=min(timeout, 5))
            connection.sendall(greeting)
            return connection
        except OSError as error:
            if time.monotonic() > deadline:
                raise PeerLost(
                    f"process 0 did not answer at {job.host}:{job.port} within "
                    f"{format_duration(timeout)} ({error.strerror or error}). Check that it was "
                    "started and that the port is open, or raise --timeout."
                ) from None
            time.sleep(0.2)
