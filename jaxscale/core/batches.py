"""Global batch = replicas x micro-batch x accumulation: fill in whichever is not stated."""

import numpy as np
from numpy.typing import ArrayLike

from jaxscale.core.divisors import divisors


def complete_batch(
    replicas: ArrayLike,
    batch_per_device: ArrayLike,
    accumulation: ArrayLike,
    global_batch: ArrayLike,
    largest: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The micro-batch and the accumulation of each run, where NaN is not stated.

    With only a global batch there is one micro-step; or, given the `largest` micro-batch, as few
    as keep within it. With no batch at all, the micro-batch stays NaN.

    >>> [part.tolist() for part in complete_batch(8, np.nan, [np.nan, 2], 96, largest=5)]
    [[4.0, 6.0], [3.0, 2.0]]
    """
    each = np.divide(global_batch, replicas)
    each, batch, steps = np.array(np.broadcast_arrays(each, batch_per_device, accumulation), float)
    batch = np.where(np.isnan(batch), each / steps, batch)
    unsplit = np.isnan(batch) & ~np.isnan(each)
    if largest is None:
        batch = np.where(unsplit, each, batch)
    else:
        batch[unsplit] = [
            max((n for n in divisors(samples) if n <= largest), default=1)
            for samples in each[unsplit]
        ]
    steps = np.where(np.isnan(steps), each / batch, steps)
    return batch, np.where(np.isnan(steps), 1.0, steps)
