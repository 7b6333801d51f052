"""The compiled loop that repeats one collective, and the checks that it really does."""

import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxscale.core.errors import JaxscaleError

Neighbours = list[tuple[int, int]]
_AXIS = "devices"
_HLO_BYTES = {"f32": 4, "bf16": 2, "f16": 2}
_HLO_COLLECTIVE = re.compile(
    r"= (?P<type>.+?) (?P<name>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r"(?:-start)?\("
)


class Collective(NamedTuple):
    """An operation, by nccl-tests' definitions. Its size is that of its larger buffer.

    Attributes:
        apply: takes a device's buffer, and the (sender, receiver) pairs of neighbours.
        operation: XLA's name for it.
        passes: bus bandwidth is size / time * passes * (N - 1) / N. With 0 it is size / time.
        split_input: each device gives an N-th of the size.
        split_output: each device gets an N-th of the size.
    """

    apply: Callable[[jax.Array, Neighbours], jax.Array]
    operation: str
    passes: int
    split_input: bool = False
    split_output: bool = False

    def bus_factor(self, devices: Any) -> Any:
        """Bus bandwidth over algorithm bandwidth."""
        return self.passes * (devices - 1) / devices if self.passes else 1


COLLECTIVES = {
    "all_reduce": Collective(lambda x, _: lax.psum(x, _AXIS), "all_reduce", 2),
    "all_gather": Collective(
        lambda x, _: lax.all_gather(x, _AXIS, tiled=True), "all_gather", 1, split_input=True
    ),
    "reduce_scatter": Collective(
        lambda x, _: lax.psum_scatter(x, _AXIS, tiled=True), "reduce_scatter", 1, split_output=True
    ),
    "all_to_all": Collective(
        lambda x, _: lax.all_to_all(x, _AXIS, 0, 0, tiled=True), "all_to_all", 1
    ),
    "send_recv": Collective(
        lambda x, neighbours: lax.ppermute(x, _AXIS, neighbours), "collective_permute", 0
    ),
}
BACKENDS = ("pmap", "shard_map")


class Wire(NamedTuple):
    """The collectives in a compiled program, and the bytes of an element that they move."""

    operations: tuple[str, ...]
    element_bytes: int


def inspect_program(hlo: str) -> Wire:
    """Read the text of a compiled program, in which XLA may have dropped or changed anything."""
    outside = re.search(r"^ENTRY .*?^}", hlo, re.MULTILINE | re.DOTALL)
    found = list(_HLO_COLLECTIVE.finditer(hlo.replace(outside[0], "") if outside else hlo))
    types = re.findall(r"\b(f32|bf16|f16)\[", " ".join(match["type"] for match in found))
    if not types:
        raise JaxscaleError(
            "XLA took the collective out of the timing loop, so there is nothing to time. "
            "Unset XLA_FLAGS, or try the other --backend."
        )
    names = tuple(match["name"].replace("-", "_") for match in found)
    return Wire(names, max(_HLO_BYTES[name] for name in types))


def _repeat(
    collective: Callable[[jax.Array], jax.Array],
    sent: jax.Array,
    received: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Run `collective` out of place `count` times, with no pass of our own over the buffers."""

    def step(_: Any, buffers: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        sent, received = buffers
        # No value is negative, so this changes nothing. XLA cannot know that, so it must run every
        # repeat, each after the last.
        first = lax.select(received[:1] < 0, received[:1], sent[:1])
        sent = lax.dynamic_update_slice(sent, first, (0,))
        return sent, collective(sent)

    return lax.fori_loop(0, count[0], step, (sent, received))


def _tile(patterns: jax.Array, length: int) -> jax.Array:
    """Each row of `patterns` repeated to `length`, and then the rows end to end."""
    return jnp.tile(patterns, math.ceil(length / patterns.shape[-1]))[:, :length].ravel()


def _mismatches(received: jax.Array, patterns: jax.Array) -> jax.Array:
    expected = _tile(patterns, len(received) // len(patterns))
    return jnp.sum(received != expected, dtype=jnp.float32, keepdims=True)  # int32 could overflow


class Program:
    """One collective on `elements` numbers, compiled for `devices`, with its buffers on them.

    Buffers are filled and checked on the devices, from short patterns that the host works out.
    """

    def __init__(
        self,
        name: str,
        devices: tuple[Any, ...],
        elements: int,
        dtype: Any,
        backend: str,
        nodes: int = 1,
    ) -> None:
        # As between the stages of a pipeline, each device sends to its like on the next node.
        self._name, self._stride = name, len(devices) // nodes if nodes > 1 else 1
        pairs = [(rank, (rank + self._stride) % len(devices)) for rank in range(len(devices))]
        self._collective, self._devices, self._dtype = COLLECTIVES[name], devices, dtype
        self._mesh, self._pmap = Mesh(np.array(devices), (_AXIS,)), backend == "pmap"
        self._share = elements // len(devices)
        sent = self._share if self._collective.split_input else elements
        received = self._share if self._collective.split_output else elements
        # A row for each rank. Ranks differ, so that XLA cannot simplify the sum, and sums stay
        # under 256, where bfloat16 is exact.
        period = 7 + len(devices) // 64 * 2
        place = np.add.outer(np.arange(len(devices)), np.arange(period)) % period
        self._patterns = np.where(place < 3, place + 1, 0)
        fill = self._map(lambda pattern: (_tile(pattern, sent), jnp.zeros(received, dtype)))
        self._buffers = fill(self._place(lambda rank: self._patterns[[rank]], dtype))
        loop = partial(_repeat, lambda buffer: self._collective.apply(buffer, pairs))
        self._loop = self._map(loop, donate_argnums=(0, 1))
        compiled = self._loop.lower(*self._buffers, self._count(1)).compile()
        self.wire = inspect_program(compiled.as_text())

    def seconds(self, count: int, calls: int) -> list[float]:
        """The time of one collective in each of `calls` loops of `count`."""
        argument, _ = jax.block_until_ready((self._count(count), self._buffers))
        times = []
        for _ in range(calls):
            start = time.perf_counter()
            self._buffers = jax.block_until_ready(self._loop(*self._buffers, argument))
            times.append((time.perf_counter() - start) / count)
        return times

    def wrong_values(self) -> int:
        """How many of the values that this process received are wrong."""
        counts = self._map(_mismatches)(self._buffers[1], self._place(self._expected, self._dtype))
        return int(sum(np.asarray(shard.data).sum() for shard in counts.addressable_shards))

    def _expected(self, rank: int) -> np.ndarray:
        """The patterns that `rank` should receive: a row for each block of its buffer."""
        total, start = self._patterns.sum(axis=0, keepdims=True), rank * self._share
        return {
            "all_reduce": total,
            "all_gather": self._patterns,
            "reduce_scatter": np.roll(total, -start, axis=1),
            "all_to_all": np.roll(self._patterns, -start, axis=1),
            "send_recv": self._patterns[[rank - self._stride]],
        }[self._name]

    def _map(self, function: Callable[..., Any], **options: Any) -> Any:
        if self._pmap:
            return jax.pmap(function, _AXIS, devices=self._devices, **options)
        spec = PartitionSpec(_AXIS)
        specs: dict[str, Any] = {"in_specs": spec, "out_specs": spec, "check_vma": False}
        return jax.jit(jax.shard_map(function, mesh=self._mesh, **specs), **options)

    def _count(self, count: int) -> jax.Array:
        return self._place(lambda _: np.array([count]), np.int32)

    def _place(self, values_of: Callable[[int], np.ndarray], dtype: Any) -> jax.Array:
        """Give each device its rank's values. pmap takes this process's share, on a new axis."""
        mesh = self._mesh.local_mesh if self._pmap else self._mesh
        sharding = NamedSharding(mesh, PartitionSpec(_AXIS))
        new_axes = (0,) if self._pmap else ()
        shards = [
            jax.device_put(np.expand_dims(values_of(rank).astype(dtype), new_axes), device)
            for rank, device in enumerate(self._devices)
            if device in sharding.addressable_devices
        ]
        shape = (len(shards[0]) * mesh.size, *shards[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)
