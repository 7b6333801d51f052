"""What the user says about the runs, with each keyword checked."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.catalogue.models import config_warnings
from jaxscale.core.frameworks import FRAMEWORKS, framework_name
from jaxscale.core.model import Model
from jaxscale.core.tables import Measurements
from jaxscale.fitting.request import node_columns, shape_columns
from jaxscale.fitting.scaling.job import Facts
from jaxscale.fitting.transformer import shapes, traced, words
from jaxscale.fitting.transformer.trainable import with_adapters
from jaxscale.readers import doubts, keywords

_BATCHES = ("batch_per_device", "global_batch", "accumulation")
_NOT_FOR_A_SHAPE = ("scaling", "overlap", "pipeline_bubble", "accelerator")


def _in_blanks(table: pd.DataFrame, values: dict[str, Any]) -> pd.DataFrame:
    known = {name: table[name].fillna(value) for name, value in values.items() if name in table}
    return table.assign(**values | known)


class Description(NamedTuple):
    """The keywords of `fit`.

    Attributes:
        facts: those that the scaling fit takes.
        columns: those that are columns of the runs table.
        typed: the names of all that were given.
        node: what `measured_on` names.
    """

    facts: Facts
    columns: dict[str, Any]
    typed: frozenset[str]
    node: Offer | None
    measured_on: str | None

    def applied_to(self, read: Measurements) -> Measurements:
        """What was read, with the columns filled in, and without the doubts that a fact settles."""
        given = {name for name, value in self.facts._asdict().items() if value is not None}
        settled = [doubt for doubt in read.doubts if given.intersection(doubt.settled_by)]
        dropped = set(map(doubts.sentence, settled))
        warnings = [warning for warning in read.warnings if warning not in dropped]
        if (name := self.columns.get("framework")) and framework_name(name) not in FRAMEWORKS:
            warnings.append(words.unknown_framework(name))
        warnings += config_warnings([self.columns.get("model"), *read.runs.get("model", ())])
        runs, shape = read.runs, shape_columns(self.columns)
        if "traced_precision" in shape:
            runs = traced.without_the_code(runs, Model.of(**shape))
        runs = _in_blanks(keywords.fill(runs, self.columns), shape)
        runs, unsolved = with_adapters(runs)
        return replace(
            read,
            runs=runs,
            doubts=tuple(doubt for doubt in read.doubts if doubt not in settled),
            warnings=(*warnings, *unsolved),
        )

    def with_facts(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` with the facts in its blanks, as the fit of a known shape takes them."""
        has_batch = table.reindex(columns=_BATCHES[:2]).notna().any(axis=None)
        unused = _NOT_FOR_A_SHAPE + _BATCHES * bool(has_batch)
        facts = {k: v for k, v in self.facts._asdict().items() if v is not None and k not in unused}
        return _in_blanks(table, facts)


def describe(measured_on: str | None = None, **given: Any) -> Description:
    """Check `fit`'s keywords."""
    given["global_batch"] = keywords.global_batch_of(
        given.pop("global_batch_tokens", None), *map(given.get, ("sequence_length", "global_batch"))
    )
    columns, node = keywords.parse_columns(**given), None
    typed, shape = frozenset(columns), shape_columns(columns) | columns
    if measured_on is not None:
        node = catalogue().find(measured_on, "--measured-on")
        told = node_columns(node)
        whole = ("link", "devices_per_node") if node.provider else ()  # a cloud's node is known
        columns = {name: told[name] for name in whole if name in told} | columns
        columns["accelerator"] = told["accelerator"]
    if "model" in columns and "params" not in columns:
        sizes = {name: shape[name] for name in Model._fields if name in shape}
        columns["params"] = shapes.complete(columns["model"], sizes)[0].params
    facts = Facts(**{name: columns.pop(name, None) for name in Facts._fields})
    if facts.accelerator:
        columns["accelerator"] = facts.accelerator
    return Description(facts, columns, typed, node, measured_on)
