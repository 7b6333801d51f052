"""The pages of results that have no report of their own, for notebooks."""

from jaxscale.core.evidence import describe
from jaxscale.core.units import plural
from jaxscale.fitting.allreduce.words import compute_rows
from jaxscale.report import comparison_text
from jaxscale.report.page import blocks, fit
from jaxscale.report.page.blocks import Document, Page, Section


def _charted(document: Document, title: str, answer: list[str], *more: Section) -> Page:
    sections = [Section("", charts=blocks.charts(document), main=True), *more]
    return Page(title, answer, document["warnings"], sections)


def bench(document: Document) -> Page:
    """Bandwidth and latency, compute, the sweeps and the findings."""
    facts = [*fit.link_facts(document), *compute_rows(document["compute"])]
    answer = [f"{label}: {text}" for label, text in facts]
    return _charted(document, "Collectives", answer, blocks.findings(document))


def critical_batch(document: Document) -> Page:
    """The law's two parameters and its curve."""
    answer = [
        f"Critical batch: {describe(document['critical_batch'])}.",
        f"Fewest steps: {describe(document['min_steps'])}.",
        *([f"Next run: {document['next_run']}"] if document["next_run"] else []),
    ]
    return _charted(document, "Critical batch", answer)


def schedule(document: Document) -> Page:
    """The rate, its warmup and its curve."""
    answer = [
        f"Learning rate {document['learning_rate']:.4g} at global batch "
        f"{document['stages'][-1]['batch']:,} {document['unit']}, by the {document['rule']} rule.",
        f"Warmup: {plural(document['warmup_steps'], 'step')}. {document['warmup_reason']}",
    ]
    return _charted(document, "Schedule", answer)


def comparison(document: Document) -> Page:
    """The verdict and its cause, every difference, and the timers."""
    cells = comparison_text.cells(document), comparison_text.part_cells(document)
    tables = [blocks.table(headers, rows, left=1) for headers, rows in cells if rows]
    key, sides = comparison_text.key(document), comparison_text.sides(document)
    section = Section("", key, facts=sides, tables=tables, main=True)
    answer = [*filter(None, (document["verdict"], comparison_text.why(document)))]
    return Page("Comparison", answer, document["warnings"], [section])
