"""What the user says about the runs, with each keyword checked."""

from dataclasses import replace
from typing import Any, NamedTuple

from jaxscale.analysis.transformers.requests import node_columns, shape_columns
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.model import Model
from jaxscale.core.tables import Measurements
from jaxscale.fitting.scaling.job import Facts, parse_facts
from jaxscale.readers import doubts, keywords


class Description(NamedTuple):
    """The keywords of `fit`.

    Attributes:
        facts: those that the scaling fit takes.
        columns: those that are columns of the runs table.
        node: what `measured_on` names.
    """

    facts: Facts
    columns: dict[str, Any]
    node: Offer | None
    measured_on: str | None

    def applied_to(self, read: Measurements) -> Measurements:
        """What was read, with the columns filled in, and without the doubts that a fact settles."""
        given = {name for name, value in self.facts._asdict().items() if value is not None}
        settled = [doubt for doubt in read.doubts if given.intersection(doubt.settled_by)]
        dropped = set(map(doubts.sentence, settled))
        runs = keywords.fill(read.runs, self.columns)
        if "model" in self.columns and "layers" not in self.columns:
            shape = shape_columns(self.columns["model"])
            runs = runs.assign(**shape).assign(
                **{k: runs[k].fillna(v) for k, v in shape.items() if k in runs}
            )
        return replace(
            read,
            runs=runs,
            doubts=tuple(doubt for doubt in read.doubts if doubt not in settled),
            warnings=tuple(warning for warning in read.warnings if warning not in dropped),
        )


def describe(
    measured_on: str | None = None, global_batch_tokens: Any = None, **given: Any
) -> Description:
    """Check `fit`'s keywords."""
    stated = {name: given.pop(name, None) for name in Facts._fields}
    stated["global_batch"] = keywords.global_batch_of(
        global_batch_tokens, stated["sequence_length"], stated["global_batch"]
    )
    columns, node = keywords.parse_columns(**given), None
    if measured_on is not None:
        node = catalogue().find(measured_on, "--measured-on")
        stated["accelerator"] = node.accelerator and node.accelerator.name
        if node.provider:  # a cloud's node is known whole
            stated["link"] = stated["link"] or node_columns(node).get("link")
            stated["devices_per_node"] = stated["devices_per_node"] or node.devices_per_node
    facts = parse_facts(**stated)
    if facts.accelerator:
        columns["accelerator"] = facts.accelerator
    if "model" in columns and "layers" not in columns:
        facts = facts._replace(params=facts.params or Model.load(columns["model"]).params)
    return Description(facts, columns, node, measured_on)
