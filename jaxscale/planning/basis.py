"""What is known of a transformer's runs before planning: a fit of some, or the priors alone."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxscale.analysis import FitResult
from jaxscale.analysis.transformers.fit import TransformerFit, fit_transformer
from jaxscale.analysis.transformers.requests import (
    CLUSTER_COLUMNS,
    MODEL_COLUMNS,
    node_columns,
    on_node,
)
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.catalogue.models import load_shape
from jaxscale.core.errors import InputError
from jaxscale.fitting.scaling.job import Facts
from jaxscale.fitting.transformer import Calibration, Rows, describe, prior
from jaxscale.planning.offers import MEASURED, Amount, optional, parse_memory

# What a plan keeps of the measured run. It chooses the rest of the layout anew.
_KEPT = ("sequence_length", "precision", "framework", "flash_attention", "memory_kind")


def knows_hardware(fit: FitResult) -> bool:
    """Whether a fit knows both the model's shape and the accelerator that it ran on."""
    shaped = fit.transformer
    return shaped is not None and not shaped.rows.doubt.flops[shaped.reference]


def on_known_hardware(fit: FitResult, measured_on: str | None) -> TransformerFit:
    """The fit's transformer part, made again if only `measured_on` names its accelerator."""
    assert fit.transformer is not None
    if measured_on is None or knows_hardware(fit):
        return fit.transformer
    node, table = catalogue().find(measured_on, "--measured-on"), fit.transformer.table
    told = node_columns(node) if node.provider else {"accelerator": node.name}
    blank = {
        name: value for name, value in told.items() if name == "accelerator" or name not in table
    }
    return fit_transformer(table.assign(**blank), Facts(), node)


def with_speed(rows: Rows, node: Offer | None) -> Rows:
    """`rows`, with what a user's own offer says beyond the runs table's columns."""
    if node is None or node.accelerator is not None:
        return on_node(rows, node)
    cluster, speed = rows.cluster, node.relative_speed or 1
    cluster = cluster._replace(
        flops=cluster.flops * speed,
        memory_bandwidth=cluster.memory_bandwidth * speed,
        intra_node_bandwidth=node.intra_node_bandwidth or cluster.intra_node_bandwidth,
    )
    return rows.replace(cluster=cluster)


class Basis(NamedTuple):
    """A calibration, and the run that a plan resembles unless told otherwise.

    Attributes:
        usual: that run's columns.
        origin: the node that it ran on.
        batch_tokens: its global batch.
        warnings: the fit's.
    """

    calibration: Calibration
    usual: Mapping[str, Any]
    origin: Offer | None = None
    batch_tokens: float | None = None
    warnings: tuple[str, ...] = ()

    def columns_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's columns, and those that are kept from the measured run."""
        if "model" in given and "layers" not in given:
            load_shape(given["model"])  # refuses a name that is not known
        another_model = given.keys() & set(MODEL_COLUMNS)
        kept = _KEPT if another_model else (*_KEPT, *MODEL_COLUMNS)
        return {name: self.usual[name] for name in kept if name in self.usual} | dict(given)

    def rows_on(
        self, offers: Sequence[Offer], job: Mapping[str, Any], gradient_dtype: str | None
    ) -> list[Rows]:
        """The job on each offer. One that names no accelerator has the measured devices."""
        measured = {name: self.usual[name] for name in CLUSTER_COLUMNS if name in self.usual}
        for offer in offers:
            if offer.accelerator is None and self.origin is None:
                raise InputError(
                    f"--offers: {offer.name} names no accelerator, and no run was measured. Add a "
                    "column accelerator, with names from `jaxscale hardware`."
                )
        nodes = [({} if one.accelerator else measured) | node_columns(one) for one in offers]
        rows = describe(pd.DataFrame([{**job, **node} for node in nodes]))
        if gradient_dtype is not None:
            width = float(units.dtype_bytes(gradient_dtype, "--gradient-dtype"))
            rows = rows.replace(layout=rows.layout._replace(gradient_width=width))
        return [with_speed(rows.take(index), offer) for index, offer in enumerate(offers)]


def basis_of(fit: FitResult | None, measured_on: str | None, memory: Amount) -> Basis:
    """The basis that a fit gives, or the priors'."""
    if fit is None:
        if measured_on is not None or memory is not None:
            raise InputError(
                "--measured-on and --memory describe the runs of a fit, and there is none. Name "
                "what to rent with --hardware, or list it in --offers."
            )
        return Basis(prior(), {})
    shaped = on_known_hardware(fit, measured_on)
    usual, run = shaped.usual, shaped.rows.take(shaped.reference)
    origin = Offer(
        MEASURED,
        usual["devices_per_node"],
        accelerator=catalogue().identify(str(run.accelerator[0])),
        memory=optional(parse_memory, memory, "--memory") or usual.get("device_memory"),
        inter_node_bandwidth=usual.get("link"),
    )
    tokens = float(run.layout.global_batch[0] * run.layout.sequence_length[0])
    return Basis(shaped.calibration, usual, origin, tokens, fit.warnings)
