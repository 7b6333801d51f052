"""Model FLOPs utilisation, by one count of FLOPs: that of `laws.flops_per_token`."""

import numpy as np

from jaxscale.core.frameworks import framework_of
from jaxscale.fitting.rows import Rows
from jaxscale.laws.counts import attention_flops, flops_per_token, passes, weight_flops


def _needed(rows: Rows) -> np.ndarray:
    frozen = weight_flops(rows.model) * (1 - passes(rows.layout) / 3)
    length = rows.layout.sequence_length
    traced = (rows.model.flops_per_sample - rows.model.recomputed_flops) / length
    return flops_per_token(rows.model, length) - frozen + traced


def mfu(rows: Rows, step_time: np.ndarray) -> np.ndarray:
    """The model's FLOPs a second, as a share of the dense 16-bit peak, whatever the precision.

    Attention counts under its mask, nothing as recomputed, and no gradient of a frozen weight.
    """
    in_a_step = _needed(rows) * rows.layout.sequence_length * rows.layout.global_batch
    return in_a_step / (step_time * rows.layout.devices * rows.cluster.flops)


def converted_mfu(rows: Rows, logged: np.ndarray) -> np.ndarray:
    """A logged MFU, by this count. Frameworks differ in how much of attention they count."""
    model, length = rows.model, rows.layout.sequence_length
    counts = np.array([framework_of(name).mfu_counts for name in rows.framework])
    causal, full = (attention_flops(model, length, causal) for causal in (True, False))
    theirs = np.select([counts == "causal", counts == "full"], [causal, full], 0)
    return logged * _needed(rows) / np.where(model.traced, np.nan, weight_flops(model) + theirs)


def tokens_per_flop(rows: Rows) -> np.ndarray:
    """The tokens that one FLOP trains, as each run's framework counts FLOPs."""
    return converted_mfu(rows, np.ones(len(rows))) / _needed(rows)
