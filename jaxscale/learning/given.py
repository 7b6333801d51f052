"""A critical batch as other commands take it: a typed number, a stored file or a result."""

from pathlib import Path

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.core.evidence import Estimate
from jaxscale.learning.critical import CriticalBatchResult, critical_batch
from jaxscale.learning.steps_table import Source, parse_batch

CriticalBatchSource = float | Source | CriticalBatchResult


def critical_batch_draws(source: CriticalBatchSource, count: int) -> tuple[Estimate, np.ndarray]:
    """The critical batch that a number, a stored file or a result stands for, and `count` draws.

    A number is exact, and `assumed`. A fit gives its posterior draws, in no order. For a lower
    bound at least 95% of them lie above it, and how far above is the prior's guess.

    >>> critical_batch_draws("12.8k", 2)[1].tolist()
    [12800.0, 12800.0]
    """
    names_no_file = isinstance(source, str) and not Path(source).exists()
    if isinstance(source, int | float | np.number) or names_no_file:
        try:
            value = parse_batch(str(source), "--critical-batch")
        except InputError:
            raise InputError(
                f"--critical-batch: {str(source)!r} is neither a batch of 1 or more nor a file. "
                "Give a number, such as 12800, or the file from `jaxscale critical-batch --out`."
            ) from None
        return Estimate(value, value, value, "assumed"), np.full(count, value)
    result = source if isinstance(source, CriticalBatchResult) else critical_batch(source)
    if result.critical_batch.value is None:
        raise InputError(f"--critical-batch: that fit leaves it unknown. {result.next_run}")
    return result.critical_batch, np.resize(result.draws.critical_batch, count)
