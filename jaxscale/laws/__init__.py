"""Scaling laws as pure JAX functions. All broadcast, and work under `jit`, `vmap` and `grad`.

Units are seconds, bytes and bytes a second. A bandwidth is for one direction, with sending and
receiving at once: half of the "bidirectional" figure that vendors often print.
"""

from jaxscale.laws.communication import (
    ring_allreduce_time,
    ring_factor,
    sharded_communication_time,
    tree_allreduce_time,
    two_level_allreduce_time,
)
from jaxscale.laws.continuation import continued_step
from jaxscale.laws.counts import flops_per_token
from jaxscale.laws.footprint import memory
from jaxscale.laws.learning import scaled_learning_rate, steps_to_target, warmup_learning_rate
from jaxscale.laws.parameters import (
    Breakdown,
    Parameters,
    step_breakdown,
    step_time,
    strong_step_time,
)
from jaxscale.laws.speedup import (
    amdahl_ceiling,
    amdahl_speedup,
    global_batch,
    gustafson_speedup,
    ideal_speedup,
    imbalance_factor,
    karp_flatt,
    loader_limited_throughput,
    straggler_factor,
    universal_speedup,
)
from jaxscale.laws.timing import step

__all__ = [
    "Breakdown",
    "Parameters",
    "amdahl_ceiling",
    "amdahl_speedup",
    "continued_step",
    "flops_per_token",
    "global_batch",
    "gustafson_speedup",
    "ideal_speedup",
    "imbalance_factor",
    "karp_flatt",
    "loader_limited_throughput",
    "memory",
    "ring_allreduce_time",
    "ring_factor",
    "scaled_learning_rate",
    "sharded_communication_time",
    "step",
    "step_breakdown",
    "step_time",
    "steps_to_target",
    "straggler_factor",
    "strong_step_time",
    "tree_allreduce_time",
    "two_level_allreduce_time",
    "universal_speedup",
    "warmup_learning_rate",
]
