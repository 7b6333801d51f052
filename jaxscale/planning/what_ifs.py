"""What-ifs: a fit with another link, gradient type, sharding or kind of node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxscale import laws
from jaxscale.analysis import FitResult
from jaxscale.core import units, values
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.errors import InputError
from jaxscale.core.scale import Scale
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import changes, is_origin, request
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.scaling.trend import Trend
from jaxscale.planning.offers import (
    Amount,
    OfferTable,
    check_speeds,
    named_offer,
    optional,
    parse_multiple,
    read_offers,
)
from jaxscale.readers.keywords import parse_columns


def posterior_of(fit: FitResult, measured_on: str | None, memory: Amount) -> Posterior:
    """What a fit of training runs believes, with what the user adds of the measured hardware."""
    if not isinstance(fit, FitResult):
        raise InputError(
            f"fit: got a {type(fit).__name__}. Give what jaxscale.fit or load returns."
        )
    if fit.posterior is None and len(fit.measurements.runs):
        raise InputError(
            "This fit holds traces or recorded steps of one device count, which give a diagnosis "
            "and no forecast. Fit them with a run on another count, or with --model."
        )
    if fit.posterior is None:
        raise InputError(
            "This fit holds all-reduce times and no training runs, so it has no step time. Fit "
            "training logs with it, or give its bandwidth to `jaxscale estimate --link`."
        )
    node = optional(catalogue().find, measured_on, "--measured-on")
    return fit.posterior.measured_on(node, optional(values.MEMORY.parse, memory, "--device-memory"))


@dataclass(frozen=True, eq=False)
class WhatIf:
    """A fit, and what differs from its runs. `forecast` takes it in place of the fit."""

    fit: FitResult
    posterior: Posterior
    node: Offer | None
    columns: Mapping[str, Any]
    scale: Scale

    def rows(self, **asked: Any) -> Rows:
        """The rows of a request, with the changes made."""
        rows = request(self.posterior, hardware=self.node, **{**self.columns, **asked})
        return rows.scaled(self.scale)

    @property
    def changes(self) -> tuple[str, ...]:
        """What differs, in words."""
        columns = self.columns if self.node else changes(self.posterior, self.columns)
        said = {
            "link": lambda speed: f"a link of {units.format_bandwidth(speed)}",
            "gradient_dtype": "{} gradients".format,
            "sharding": "sharding {}".format,
            "shard_size": "sharding in groups of {}".format,
        }
        found = [f"on {self.node.name}"] if self.node else []
        found += [f"{name} x{by:g}" for name, by in self.scale._asdict().items() if by != 1]
        return (*found, *(said[name](value) for name, value in columns.items()))

    def _parameters(self, best: bool) -> laws.Parameters:
        trend = self.fit._trend.measured_on(self.posterior.origin, None)
        trend = self.posterior if isinstance(self.posterior, Trend) else trend
        rows = request(trend, hardware=self.node, checked=False, **self.columns)
        return trend.parameters(rows.take(0).scaled(self.scale), best)

    @property
    def parameters(self) -> laws.Parameters:
        """The best fit, for `laws.step_time` and `training_time`."""
        return self._parameters(best=True)

    @property
    def draws(self) -> laws.Parameters:
        """Draws along a leading axis, with the spread that the change adds."""
        return self._parameters(best=False)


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
    memory: Amount = None,
    device_memory: Amount = None,
) -> WhatIf:
    """The fitted job with something changed. What was not measured widens its intervals.

    Args:
        link: another rating for a node's whole network, in one direction.
        scale: multiples of what was measured, by the names of `Scale`.
        hardware: a node or an accelerator of the catalogue, or the name of one of `offers`.
        measured_on: the catalogue's name for the node or accelerator of the measured runs.
        device_memory: or `memory`: that of one measured device, where that does not give it.
    """
    posterior, node = posterior_of(fit, measured_on, device_memory or memory), None
    if offers is not None and hardware is None:
        raise InputError("--offers lists several nodes. Choose one with --hardware NAME.")
    if hardware is not None:
        node = named_offer(hardware, read_offers(offers)) if offers is not None else None
        node = node or catalogue().find(hardware)
        check_speeds([node] if posterior.known.shape else [])
        node = None if is_origin(node, posterior.origin) and not node.price_per_hour else node
    columns = parse_columns(
        link=link, gradient_dtype=gradient_dtype, sharding=sharding, shard_size=shard_size
    )
    multiples = _parse_scale(scale or {})
    posterior.refuse({name: by for name, by in multiples._asdict().items() if by != 1})
    changed = WhatIf(fit, posterior, node, columns, multiples)
    changed.rows(checked=False)  # refuses now what cannot be carried over
    return changed
