"""A scaled schedule, for the terminal."""

from collections.abc import Iterator

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_number, plural
from jaxscale.report.terminal.parts import Renderables, labelled
from jaxscale.report.text import Document

_RULES = {"linear": "linear", "sqrt": "square root", "noise": "noise-aware"}
_SUITS = {"linear": "for SGD", "sqrt": "for Adam and its kin", "noise": "for SGD"}


def layout(document: Document) -> Renderables:
    """The rate and its warmup."""
    yield labelled(_figures(document))


def lines_to_paste(document: Document) -> str:
    """Plain text, since a line that was wrapped or cropped to the terminal would not run."""
    return "\n# optax\n{optax}\n\n# PyTorch\n{pytorch}\n".format_map(document["code"])


def _figures(document: Document) -> Iterator[tuple[str, str]]:
    rule, unit, stages = document["rule"], document["unit"], document["stages"]
    batch = f"{stages[-1]['batch']:,} {unit}"
    if document["sequence_length"]:
        batch += f" ({plural(document['global_batch'], 'sequence')})"
    base = round(stages[-1]["batch"] / document["scale"])
    yield "Global batch", f"{batch}, {format_number(document['scale'])} times {base:,}"
    rate = f"{document['learning_rate']:.4g}, by the {_RULES[rule]} rule"
    assumed = " (assumed; give --optimizer)" if document["optimizer_assumed"] else ""
    yield "Learning rate", f"{rate}, for {document['optimizer']}{assumed}"
    others = [
        f"{_RULES[name]} {rate:.4g}, {_SUITS[name]} (--rule {name})"
        for name, rate in document["rates"].items()
        if name != rule and rate is not None
    ]
    yield "Other rules", "; ".join(others)
    if document["critical_batch"]:
        yield "Critical batch", f"{describe(document['critical_batch'])} {unit}"
    steps = document["warmup_steps"]
    warmup = f"{plural(steps, 'step')}, from {document['start_lr']:.4g}" if steps else "none"
    yield "Warmup", f"{warmup}. {document['warmup_reason']}"
    if len(stages) > 1:
        lines = [
            f"from step {stage['first_step']:,}: {stage['batch']:,} {unit}, at a peak rate of "
            f"{stage['learning_rate']:.4g}"
            for stage in stages
        ]
        yield "Batch ramp", "\n".join(lines)
    yield "Then", _after_warmup(document)


def _after_warmup(document: Document) -> str:
    if not document["decay_steps"]:
        return "constant"
    end = f"decay to {document['final_lr']:.4g} at step {document['total_steps']:,}"
    if document["decay"] == "wsd":
        return f"stable until step {document['decay_start']:,}, then a linear {end}"
    return f"{document['decay']} {end}"
