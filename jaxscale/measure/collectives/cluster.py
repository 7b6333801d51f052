"""The devices to measure: real or emulated, in one process or many, grouped by node."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxscale.core.errors import InputError, JaxscaleError
from jaxscale.core.units import parse_duration, parse_whole, plural
from jaxscale.measure.collectives import joining, launchers
from jaxscale.measure.collectives.joining import Member
from jaxscale.measure.collectives.launchers import attached_accelerator
from jaxscale.measure.collectives.peers import Peers, T

MAX_EMULATED = 64


class BackendStarted(InputError):
    """More devices must be emulated than JAX has already started with."""


class DeviceGroup(NamedTuple):
    """Devices that take part in one measurement. `mine` is whether this process has one."""

    devices: tuple[Any, ...]
    nodes: int
    hosts: str
    mine: bool


@dataclass(frozen=True)
class DevicePool:
    """The job's devices, a tuple for each node, with the nodes' names in `hosts`."""

    nodes: tuple[tuple[Any, ...], ...]
    hosts: tuple[str, ...]
    processes: int
    leader: bool
    warnings: tuple[str, ...]
    _peers: Peers

    @property
    def devices(self) -> tuple[Any, ...]:
        """Every device, node by node."""
        return tuple(device for node in self.nodes for device in node)

    @property
    def local(self) -> list[Any]:
        """Those of `devices` that this process drives."""
        mine = set(jax.local_devices(backend=self.platform))
        return [device for device in self.devices if device in mine]

    @property
    def platform(self) -> str:
        """cpu, gpu or tpu."""
        return self.nodes[0][0].platform

    @property
    def device_kind(self) -> str:
        """The devices' model name."""
        return self.nodes[0][0].device_kind

    @property
    def emulated(self) -> bool:
        """Whether the devices are threads of a CPU."""
        return self.platform == "cpu"

    def gather(self, value: Any = None) -> list[Any]:
        """Every process's JSON `value`. Returns when all have called it."""
        return self._peers.gather(value)

    def run(self, work: Callable[[], T]) -> T:
        """Call `work`, but raise PeerLost as soon as a peer is lost, even if `work` hangs."""
        return self._peers.run(work)

    def groups(self, counts: Sequence[int] | None = None, smallest: int = 2) -> list[DeviceGroup]:
        """The first `count` devices for each of `counts`.

        By default they double inside one node, then go on in whole nodes: 2, 3, 4, 8, ... and all.
        """
        total, full = len(self.devices), len(self.nodes[0])
        if total < smallest:
            raise InputError(
                f"there is one device ({self.device_kind}), so there is no link to measure. Run on "
                "two or more, measure this one with --compute, or try the CPU with --emulate 2."
            )
        if counts is None:
            whole = _doublings(len(self.nodes)) | {min(3, len(self.nodes))}
            ends = {sum(map(len, self.nodes[:nodes])) for nodes in whole}
            counts = [count for count in _doublings(full) | ends if count >= smallest]
        for count in counts:
            if not smallest <= count <= total:
                raise InputError(f"--devices: {count} is not from {smallest} to the job's {total}.")
        return [self._group(self.devices[:count]) for count in sorted(set(counts))]

    def _group(self, devices: tuple[Any, ...]) -> DeviceGroup:
        chosen = set(devices)
        hosts = [
            host for host, node in zip(self.hosts, self.nodes, strict=True) if node[0] in chosen
        ]
        mine = not chosen.isdisjoint(self.local)
        return DeviceGroup(devices, len(hosts), ",".join(sorted(hosts)), mine)


def _doublings(last: int) -> set[int]:
    return {2**power for power in range(last.bit_length())} | {last}


@contextlib.contextmanager
def connect(
    emulate: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    timeout: float | str = 60.0,
) -> Iterator[DevicePool]:
    """Join the job's other processes, if it has any, and find its devices.

    `emulate` is the number of CPU devices in this process. `timeout` is how long a peer may take
    to join, or stay silent. Inside the block, standard output is diverted, because gloo and NCCL
    write to it.
    """
    emulate = None if emulate is None else parse_whole(emulate, "--emulate", MAX_EMULATED)
    seconds = min(max(parse_duration(timeout, "--timeout"), 2), 86400)
    if emulate:
        _emulate(emulate)
    with _stdout_to(2):
        job = launchers.find_job(coordinator, processes, process_id, seconds)
        if job is None:
            if not (emulate or attached_accelerator() or _cpu_devices_chosen()):
                _emulate(min(max(len(_core_ids()), 2), 8))
            member = Member("", socket.gethostname(), launchers.gpu_view())
            yield _survey(Peers(0, {}, seconds), [member], 0, emulate)
            return
    with _stdout_to(2 if emulate is None and attached_accelerator() else None):
        peers, members = joining.join(job, seconds)
        try:
            peers.run(lambda: joining.join_jax(job, members, seconds))
            yield peers.run(lambda: _survey(peers, members, job.process_id, emulate))
            peers.gather()
        except BaseException as error:
            reason = "it was interrupted." if isinstance(error, KeyboardInterrupt) else error
            peers.close(f"process {job.process_id} failed: {reason}")
            raise
        peers.close()


def _emulate(devices: int) -> None:
    with contextlib.suppress(RuntimeError):  # JAX has started: `_devices` sees with how many
        jax.config.update("jax_num_cpu_devices", devices)


def _core_ids() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _cpu_devices_chosen() -> bool:
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return flagged or jax.config.values["jax_num_cpu_devices"] > 0


def _devices(emulate: int | None, alone: bool) -> tuple[list[Any], list[Any]]:
    """The job's devices, and this process's."""
    backend = None if emulate is None else "cpu"
    try:
        everyone, local = jax.devices(backend), jax.local_devices(backend=backend)
    except RuntimeError as error:
        raise JaxscaleError(f"JAX cannot start its devices: {error}") from None
    if local[0].platform != "cpu":
        return everyone, local
    if emulate is None and attached_accelerator():
        raise JaxscaleError(
            f"this host has {attached_accelerator()}, but JAX sees only the CPU. Install JAX's "
            "build for it and check JAX_PLATFORMS, or give --emulate N to measure the CPU."
        )
    if len(local) < (emulate or (2 if alone else 1)) and (emulate or not _cpu_devices_chosen()):
        raise BackendStarted(
            f"emulate: JAX has already started with {plural(len(local), 'CPU device')}. Set "
            f"JAX_NUM_CPU_DEVICES={emulate or 2} in the environment before Python starts."
        )
    return everyone, local[:emulate]


def _survey(peers: Peers, members: list[Member], me: int, emulate: int | None) -> DevicePool:
    everyone, local = _devices(emulate, alone=len(members) == 1)
    reports = peers.gather([[device.id for device in local], _core_ids()])
    by_id = {device.id: device for device in everyone}
    nodes: dict[str, tuple[Any, ...]] = {}
    cores: dict[str, set[int]] = {}
    for member, (ids, core_ids) in zip(members, reports, strict=True):
        nodes[member.address] = (*nodes.get(member.address, ()), *(by_id[id_] for id_ in ids))
        cores.setdefault(member.address, set()).update(core_ids)
    names = list({member.address: member.hostname for member in members}.values())
    hosts = names if len(set(names)) == len(names) else list(nodes)
    warnings = []
    if local[0].platform == "cpu":
        if len(nodes) > 1:
            _check_gloo_address(members[me])
        cause = "" if emulate else "no accelerator was found, so "
        warnings.append(
            f"{cause}the devices are emulated on the CPU: these are not GPU or TPU times."
        )
        warnings += [
            f"{plural(len(node), 'device')} share {plural(len(cores[address]), 'core')} on {host}, "
            "so their times include waiting for a core. Emulate fewer."
            for host, (address, node) in zip(hosts, nodes.items(), strict=True)
            if len(node) > len(cores[address])
        ][:1]
    return DevicePool(
        tuple(nodes.values()), tuple(hosts), len(members), me == 0, tuple(warnings), peers
    )


def _check_gloo_address(member: Member) -> None:
    """Gloo listens at whatever the host's name resolves to."""
    if (address := joining.own_address()) and joining.is_loopback(address):
        raise JaxscaleError(
            f"the host name {member.hostname} resolves to {address}, where other nodes cannot "
            f"reach gloo. In that host's /etc/hosts, give the name {member.address}."
        )


@contextlib.contextmanager
def _stdout_to(descriptor: int | None) -> Iterator[None]:
    """Send what is written to file descriptor 1 to another, or with None to nowhere."""
    sys.stdout.flush()
    saved = os.dup(1)
    target = os.open(os.devnull, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
    os.dup2(target, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
        os.close(target)
