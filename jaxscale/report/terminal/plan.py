"""The terminal layout of a plan."""

from rich.console import RenderableType

from jaxscale.planning import words
from jaxscale.report import plan_text, transformer_text
from jaxscale.report.abridge import thinned
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, listed, printable

_FRONTIER_ROWS, _ACCELERATOR_ROWS, _LEFT_OUT = 7, 8, 5


def _frontier(document: Document) -> RenderableType:
    """An even spread of the frontier, with the pick marked."""
    options, last = document["frontier"], len(document["frontier"]) - 1
    spread = thinned(range(len(options)), _FRONTIER_ROWS)
    pick = options.index(document["best"])
    shown = sorted({*spread, max(pick - 1, 0), pick, min(pick + 1, last)})
    headers, rows = plan_text.option_rows(document, [options[index] for index in shown])
    marks = ["pick" if index == pick else "" for index in shown]
    return table([*headers, ""], [[*row, mark] for row, mark in zip(rows, marks, strict=True)], 1)


def _alternatives(document: Document) -> Renderables:
    ranking, kinds = plan_text.ranking(document), document["by_accelerator"]
    if document["predictions"] and len(kinds) > 1:
        yield line(f"\nThe best on each accelerator, {ranking}", "bold")
        yield table(*plan_text.option_rows(document, kinds[:_ACCELERATOR_ROWS], "accelerator"), 2)
        if len(kinds) > _ACCELERATOR_ROWS:
            yield line(f"--json and --report list all {len(kinds)}.", "dim")
    elif document["runners_up"]:
        yield line(f"\nRunners-up, {ranking}", "bold")
        yield table(*plan_text.option_rows(document, document["runners_up"]), left=1)
    if len(document["frontier"]) > 1:
        yield line("\nCost against time (chance: of meeting the limits)", "bold")
        yield _frontier(document)


def layout(document: Document) -> Renderables:
    """The pick, the alternatives, what to upgrade, and what to measure."""
    yield line(plan_text.verdict(document), "bold")
    facts = plan_text.facts(document)
    if document["predictions"]:
        yield line(plan_text.basis(document))
        time, memory = (text for _, text in transformer_text.where_it_goes(document))
        facts += [("Seconds", time), ("Bytes", memory)]
    yield line()
    yield labelled(facts)
    yield from _alternatives(document)
    yield line()
    yield table(*plan_text.sensitivity_rows(document), left=1)
    if document["remedies"]:
        yield line("\nWhat would speed the pick up, by the model", "bold")
        yield labelled(plan_text.remedy_rows(document))
    if document["trials"]:
        yield line("\nShort runs to settle it. Then give their logs to `jaxscale fit`.", "bold")
        yield labelled(plan_text.trial_rows(document))
    notes = [("Left out", text) for text in words.left_out(document["excluded"])[-_LEFT_OUT:]]
    if document["assumptions"]:
        notes.insert(0, ("Assumed", listed(document["assumptions"])))
    if notes:
        yield line()
        yield labelled(notes)


def lines_to_paste(document: Document) -> str:
    """The pick's launch lines, which must not be wrapped."""
    best = document["best"]
    if best["launch"] is None:
        return ""
    text = f"\nThe layout, for `estimate` and `predict`:\n{words.layout_as_flags(best)}\n"
    if best["launch"].startswith("--devices"):
        more = "For launch lines, give --framework megatron, torchtitan or maxtext."
        return printable(f"{text}\n{more}\n")
    return printable(f"{text}\n{plan_text.launch_title(best)}:\n{best['launch']}\n")
