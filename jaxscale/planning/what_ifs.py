"""What-ifs: a fit with another link, gradient type, sharding or kind of node."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxscale import laws
from jaxscale.analysis import FitResult
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.errors import InputError
from jaxscale.planning.basis import knows_hardware
from jaxscale.planning.objective import Scale
from jaxscale.planning.offers import (
    Amount,
    OfferTable,
    named_offer,
    optional,
    parse_multiple,
    read_offers,
)
from jaxscale.planning.scenario import Scenario, as_measured, carry, changed_job, check_fit


@dataclass(frozen=True, eq=False)
class WhatIf:
    """A fit, and what differs from its runs. `forecast` takes it in place of the fit."""

    fit: FitResult
    node: Offer | None = None
    link: float | None = None
    gradient_dtype: str | None = None
    sharding: str | None = None
    shard_size: Amount = None
    scale: Scale = dataclasses.field(default_factory=Scale)
    measured_on: str | None = None
    memory: Amount = None

    @property
    def needs_shape(self) -> bool:
        """Whether the transformer's own laws answer it, in place of the runs' trend."""
        if self.fit.training is None or self.scale.memory_bandwidth != 1:
            return self.fit.transformer is not None
        return knows_hardware(self.fit) and bool(self.node or self.sharding or self.shard_size)

    @property
    def hardware_changes(self) -> list[str]:
        """The other node and the other link, in words."""
        changes = [f"on {self.node.name}"] if self.node else []
        return changes + ([f"a link of {units.format_bandwidth(self.link)}"] if self.link else [])

    @cached_property
    def scenario(self) -> Scenario:
        """The runs' trend, carried over."""
        scenario = as_measured(self.fit, self.measured_on, self.memory)
        if changes := tuple(self.hardware_changes):
            offer = self.node or scenario.origin
            offer = offer._replace(inter_node_bandwidth=self.link or offer.inter_node_bandwidth)
            scenario = dataclasses.replace(carry(scenario, offer), changes=changes)
        return changed_job(
            scenario, self.gradient_dtype, self.sharding, self.shard_size, self.scale
        )

    @property
    def parameters(self) -> laws.Parameters:
        """The best fit, for `laws.step_time` and `training_time`."""
        return self.scenario.training.as_parameters(self.scenario.training.best)

    @property
    def draws(self) -> laws.Parameters:
        """Draws along a leading axis, with the spread that the change adds."""
        return self.scenario.training.as_parameters(self.scenario.training.draws)


def _parse_scale(scale: Scale | Mapping[str, Any] | str) -> Scale:
    """Multiples from a mapping, or from text such as `compute_speed=2,latency=0.5`."""
    if isinstance(scale, str):
        scale = dict(pair.partition("=")[::2] for pair in scale.split(","))
    given = scale._asdict() if isinstance(scale, Scale) else scale
    multiples = {}
    for key, value in given.items():
        name = str(key).strip().replace("-", "_")
        if name not in Scale._fields:
            names = ", ".join(Scale._fields)
            raise InputError(f"--scale: unknown name {key!r}. Write NAME=MULTIPLE with {names}.")
        multiples[name] = parse_multiple(value, f"--scale {name}")
    return Scale(**multiples)


def what_if(
    fit: FitResult,
    *,
    link: str | float | None = None,
    gradient_dtype: str | None = None,
    sharding: str | None = None,
    shard_size: Amount = None,
    scale: Scale | Mapping[str, Any] | str | None = None,
    hardware: str | None = None,
    offers: OfferTable | None = None,
    measured_on: str | None = None,
    memory: str | float | None = None,
) -> WhatIf:
    """The fitted job with something changed. What was not measured widens its intervals.

    Args:
        link: another rating for a node's whole network, in one direction.
        scale: multiples of what was measured, by the names of `Scale`.
        hardware: a node or an accelerator of the catalogue, or the name of one of `offers`.
        measured_on: the catalogue's name for the node or accelerator of the measured runs.
        memory: that of one measured device, where `measured_on` does not give it.
    """
    check_fit(fit)
    if offers is not None and hardware is None:
        raise InputError("--offers lists several nodes. Choose one with --hardware NAME.")
    node = None
    if hardware is not None:
        listed = None if offers is None else read_offers(offers)
        node = catalogue().find(hardware) if listed is None else named_offer(hardware, listed)
    rating, multiples = optional(units.parse_bandwidth, link, "--link"), _parse_scale(scale or {})
    if multiples.memory_bandwidth != 1 and fit.transformer is None:
        raise InputError(
            "--scale memory_bandwidth needs the model's shape. Fit again with --model."
        )
    changed = WhatIf(
        fit, node, rating, gradient_dtype, sharding, shard_size, multiples, measured_on, memory
    )
    if not changed.needs_shape:
        _ = changed.scenario  # refuses now what cannot be carried over
    return changed
