"""Other layouts that would cut a job's traffic between nodes, each with its predicted gain."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.evidence import Estimate
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.evaluation import take

Change = Literal["shard_group", "zero1", "micro_batch"]
_LEAST_GAIN = 1.03
_STATE_SHARE = 0.7  # of a device's memory that weights, gradients and optimiser state may take
# Bytes for each parameter in mixed precision with Adam, and how many each ZeRO stage shards.
_STATE_BYTES, _SHARDED_BYTES = 16, (0, 12, 14, 16)


class Remedy(NamedTuple):
    """One change to a run.

    Attributes:
        layout: that run after it.
        gain: its throughput over the present layout's.
        state: bytes of weights, gradients and optimiser state on a device; None without a size.
    """

    change: Change
    layout: Layout
    gain: Estimate
    state: float | None


def _state(fit: TrainingFit, layout: Layout) -> float | None:
    if fit.job.params is None:
        return None
    group = (layout.shard_size or layout.devices) / layout.weight_ranks
    sharded = _SHARDED_BYTES[int(layout.sharding)]
    return fit.job.params / layout.weight_ranks * (_STATE_BYTES - sharded + sharded / group)


def _fits(fit: TrainingFit, layout: Layout, memory: float | None) -> bool:
    memory = memory or (fit.job.chip or Cluster()).memory
    return (_state(fit, layout) or 0) <= _STATE_SHARE * memory


def _changes(
    fit: TrainingFit, run: Layout, memory: float | None
) -> Iterator[tuple[Change, Layout]]:
    if run.sharding:
        groups = max(np.ceil(run.devices / run.nodes), run.model_parallel) * 2.0 ** np.arange(12)
        groups = groups[(groups < (run.shard_size or run.devices)) & (run.devices % groups == 0)]
        smaller = (run._replace(shard_size=group) for group in groups)
        if fitting := next((layout for layout in smaller if _fits(fit, layout, memory)), None):
            yield "shard_group", fitting
    if run.sharding > 1 and _fits(fit, run._replace(sharding=1.0), memory):
        yield "zero1", run._replace(sharding=1.0)
    # Fewer micro-steps keep the global batch. That helps only where each one has its own traffic.
    steps = run.accumulation / (2 if run.sharding > 1 and run.accumulation % 2 == 0 else 1)
    yield "micro_batch", run._replace(batch_per_device=2 * run.batch_per_device, accumulation=steps)


def remedies(
    fit: TrainingFit, run: Layout | None = None, memory: float | None = None
) -> list[Remedy]:
    """The changes that would speed up `run`, and whose state fits `memory`, the best first.

    By default they are for the largest run, on the measured device.
    """
    run = run or take(fit.curve.layout, -1)
    changes, layouts = zip(*_changes(fit, run, memory), strict=True)
    together = Layout(*np.transpose([run, *layouts]))
    rates = together.global_batch[:, None] / fit.over_draws(together, fit.posterior).total
    gains = np.quantile(rates[1:] / rates[0], [0.5, 0.05, 0.95], axis=1).T.tolist()
    return [
        Remedy(change, layout, Estimate(middle, low, high, "assumed"), _state(fit, layout))
        for change, layout, (middle, low, high) in zip(changes, layouts, gains, strict=True)
        if middle >= _LEAST_GAIN
    ]
