"""How quickly one device multiplies matrices and streams memory."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale.measure.collectives.cluster import DevicePool
from jaxscale.measure.collectives.timing import DTYPES, free_bytes

_CALLS = 8  # queued at once, so that the device never waits for the host
_LEAST_ROUNDS = 3


class Compute(NamedTuple):
    """What the job's slowest device reached while all were busy.

    Attributes:
        flops: FLOP/s of a large product of matrices of `dtype`.
        memory_bandwidth: bytes read and written a second by an element-wise pass.
        memory: bytes on one device.
        wrong: results that failed their check.
    """

    flops: float
    memory_bandwidth: float
    memory: float
    dtype: str
    devices_per_node: int
    wrong: int
    emulated: bool


def measure_compute(pool: DevicePool) -> Compute:
    """Time every device of the job. Every process must call this together."""
    devices, room = pool.local, free_bytes(pool)
    # An accelerator is kept busy until its clock has settled under the load.
    side, size, seconds = (512, 2**26, 0.2) if pool.emulated else (8192, 2**30, 2.0)
    side, size = min(side, 2 ** int(np.log2(room / 64) / 2)), min(size, int(room / 4))
    # Older GPUs have no bf16 units, and TPUs no fp16 ones.
    dtypes = {"cpu": ["fp32"], "gpu": ["bf16", "fp16"]}.get(pool.platform, ["bf16"])
    products = {name: _multiply(devices, side, DTYPES[name], seconds) for name in dtypes}
    dtype = max(products, key=lambda name: products[name][0])
    pool.gather()
    bandwidth, wrong = _stream(devices, size, seconds)
    wrong += sum(count for _, count in products.values())
    memory = room if pool.emulated else _device_memory(devices[0])
    flops, bandwidths, memories, names, wrongs = zip(
        *pool.gather([products[dtype][0], bandwidth, memory, dtype, wrong]), strict=True
    )
    slowest = min(flops), min(bandwidths), min(memories)
    return Compute(*slowest, names[0], len(pool.nodes[0]), sum(wrongs), pool.emulated)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _increment(values: jax.Array) -> jax.Array:
    return values + 1


def _multiply(devices: Sequence[Any], side: int, dtype: Any, seconds: float) -> tuple[float, int]:
    """FLOP/s, and the rows of the products that are wrong."""
    # Small whole numbers give exact sums. Zeros would draw less power, and so run faster.
    random = np.random.default_rng(0)
    left, right = random.integers(-3, 4, (2, side, side), np.int8)
    inputs = [jax.device_put((left.astype(dtype), right.astype(dtype)), one) for one in devices]
    multiply = jax.jit(_product)
    each, results, _ = _timed(lambda _: [multiply(*pair) for pair in inputs], None, seconds)
    # Any wrong value changes its row's product with a positive vector (Freivalds 1977).
    weights = random.integers(1, 1000, side).astype(float)
    expected = left @ (right @ weights)
    wrong = sum(np.count_nonzero(np.asarray(result) @ weights != expected) for result in results)
    return 2 * side**3 / each, int(wrong)


def _stream(devices: Sequence[Any], size: int, seconds: float) -> tuple[float, int]:
    """Bytes a second of a pass that reads and writes `size` bytes, and the wrong values."""
    start = np.arange(size // 4, dtype=np.int32)
    buffers = [jax.device_put(start.copy(), device) for device in devices]
    increment = jax.jit(_increment, donate_argnums=0)
    each, buffers, calls = _timed(lambda last: list(map(increment, last)), buffers, seconds)
    wrong = sum(np.count_nonzero(np.asarray(buffer) != start + calls) for buffer in buffers)
    return 2 * start.nbytes / each, int(wrong)


def _timed(step: Callable[[Any], Any], state: Any, seconds: float) -> tuple[float, Any, int]:
    """Repeat `state = step(state)`. Returns a call's median time, the state and the calls made."""
    state = jax.block_until_ready(step(state))  # compiles
    rounds: list[float] = []
    while len(rounds) < _LEAST_ROUNDS or sum(rounds) < seconds:
        began = time.perf_counter()
        for _ in range(_CALLS):
            state = step(state)
        jax.block_until_ready(state)
        rounds.append(time.perf_counter() - began)
    return float(np.median(rounds)) / _CALLS, state, 1 + _CALLS * len(rounds)


def _device_memory(device: Any) -> float:
    """On a GPU, JAX reports only the share of memory that it lets itself use."""
    limit = (device.memory_stats() or {}).get("bytes_limit", 0)
    names = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    share = float(next(filter(None, map(os.environ.get, names)), 0.75))
    return limit / share if device.platform == "gpu" else limit
