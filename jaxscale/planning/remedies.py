"""What would speed up one layout of a job of unknown shape, as `predict`'s flags."""

from dataclasses import replace
from typing import NamedTuple

from jaxscale.core.evidence import Estimate
from jaxscale.core.layout import Layout
from jaxscale.diagnosis.remedies import Change, remedies
from jaxscale.planning.scenario import Scenario


class Suggestion(NamedTuple):
    """A remedy, with the flags that make `predict` show it.

    Attributes:
        gain: throughput over that of the layout as it is.
        state: bytes of weights, gradients and optimiser state on a device, where that is known.
    """

    change: Change
    flags: str
    gain: Estimate
    state: float | None


def suggestions(scenario: Scenario, layout: Layout, batch_is_held: bool) -> tuple[Suggestion, ...]:
    """The remedies for `layout` on the scenario's node, ranked by running the law on them."""
    training, found = replace(scenario.training, posterior=scenario.training.draws), []
    for change, after, gain, state in remedies(training, layout, scenario.offer.memory):
        flags = {
            "shard_group": f"--shard-size {after.shard_size:.0f}",
            "zero1": "--sharding zero1",
            "micro_batch": f"--batch-per-device {after.batch_per_device:g}",
        }
        breaks_hold = batch_is_held and after.global_batch != layout.global_batch
        if change != "micro_batch" or (training.job.batch_known and not breaks_hold):
            found.append(Suggestion(change, flags[change], gain, state))
    return tuple(found)
