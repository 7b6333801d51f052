"""Model FLOPs utilisation, by one count of FLOPs: that of `laws.flops_per_token`."""

import numpy as np

from jaxscale.core.frameworks import habits
from jaxscale.fitting.rows import Rows
from jaxscale.laws.counts import attention_flops, flops_per_token, weight_flops


def mfu(rows: Rows, step_time: np.ndarray) -> np.ndarray:
    """The model's FLOPs a second, as a share of the dense 16-bit peak, whatever the precision.

    Attention counts as causal, and nothing as recomputed.
    """
    length = rows.layout.sequence_length
    in_a_step = flops_per_token(rows.model, length) * length * rows.layout.global_batch
    return in_a_step / (step_time * rows.layout.devices * rows.cluster.flops)


def converted_mfu(rows: Rows, logged: np.ndarray) -> np.ndarray:
    """A logged MFU, by this count. Frameworks differ in how much of attention they count."""
    model, length = rows.model, rows.layout.sequence_length
    counts = np.array([habits(name).mfu_counts for name in rows.framework])
    causal, full = (attention_flops(model, length, causal) for causal in (True, False))
    theirs = np.select([counts == "causal", counts == "full"], [causal, full], 0)
    return logged * (weight_flops(model) + causal) / (weight_flops(model) + theirs)
