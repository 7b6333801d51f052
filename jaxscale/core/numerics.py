"""Where fits compute, and the types that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax


@contextmanager
def host_float64() -> Iterator[Any]:
    """Compute in float64 on the CPU, and leave JAX's settings as they were. Yields the device.

    Fits are small. On the host they claim no accelerator memory from a job that is training.
    """
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        device = None
    with (
        jax.enable_x64(True),
        jax.default_device(device),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield device


class Optimum(NamedTuple):
    """Where a minimisation ended."""

    position: jax.Array
    loss: jax.Array
    converged: jax.Array
