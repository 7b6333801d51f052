"""What `profile` trains: the built-in model, or the user's."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.core.tracing import samples_in

Loss = Callable[[Any, Any], Any]
LAYERS = 4
EXAMPLE_SAMPLES = 256
# Parameters times samples in a step, for some tens of milliseconds on a CPU core or an accelerator.
CPU_WORK = 1e9
ACCELERATOR_WORK = 64e9


class TrainingTask(NamedTuple):
    """A loss, its parameters, samples to fill batches with, and the batch sizes that suit it."""

    loss: Loss
    parameters: Any
    example: Any
    batch_sizes: list[int]

    def batch(self, size: int) -> Any:
        """`size` samples, going round the example as often as that takes."""
        return jax.tree.map(lambda leaf: leaf[np.arange(size) % len(leaf)], self.example)


def tree_bytes(tree: Any) -> int:
    """Bytes in the arrays of `tree`."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _perceptron_loss(layers: list[jax.Array], batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    values, targets = batch
    for weights in layers[:-1]:
        values = jax.nn.relu(values @ weights)
    return jnp.mean((values @ layers[-1] - targets) ** 2)


def built_in_width(params: float) -> int:
    """The width at which the built-in model has about `params` parameters."""
    return max(round(math.sqrt(params / LAYERS)), 1)


def built_in_batch_sizes(params: float, platform: str) -> list[int]:
    """A smaller model gets larger batches, so that a step stays long enough to time.

    >>> built_in_batch_sizes(4e6, "cpu")
    [32, 256]
    """
    work = CPU_WORK if platform == "cpu" else ACCELERATOR_WORK
    large = 2 ** min(max(round(math.log2(work / params)), 4), 15)
    return [large // 8, large]


def built_in_bytes(params: float, batch_size: int) -> float:
    """About the memory that one replica of the built-in model trains in."""
    copies = 6  # weights, Adam's two moments, the gradient, its average, and one on its way
    return 4 * (copies * params + 3 * LAYERS * batch_size * built_in_width(params))


def built_in(params: float, batch_sizes: list[int]) -> TrainingTask:
    """A perceptron of square fp32 layers, on random data. Every process makes the same one."""
    width, random = built_in_width(params), np.random.default_rng(0)

    def normal(rows: int) -> np.ndarray:
        return random.standard_normal((rows, width), np.float32)

    layers = [normal(width) * math.sqrt(2 / width) for _ in range(LAYERS)]
    example = normal(EXAMPLE_SAMPLES), normal(EXAMPLE_SAMPLES)
    return TrainingTask(_perceptron_loss, layers, example, batch_sizes)


def users_own(
    loss: Loss, parameters: Any, batch: Any, batch_sizes: list[int] | None
) -> TrainingTask:
    """Check the user's loss without running it. The default sizes are `batch`'s and a quarter."""
    parameters, batch = jax.tree.map(_on_host, (parameters, batch))
    size = max(samples_in(batch, of_every_leaf=True), 2)
    dtypes = [leaf.dtype for leaf in jax.tree.leaves(parameters)]
    if not dtypes or not all(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes):
        raise InputError(
            "parameters: must be floating-point arrays. Close over anything else in the loss."
        )
    result = jax.eval_shape(loss, parameters, batch)
    if getattr(result, "shape", None) != ():
        raise InputError(f"loss: returns {result!r:.80}. Return one scalar, such as the mean.")
    return TrainingTask(loss, parameters, batch, batch_sizes or [max(size // 4, 1), size])


def _on_host(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
