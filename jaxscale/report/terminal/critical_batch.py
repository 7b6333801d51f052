"""A critical batch and the trade between steps and samples, for the terminal."""

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_count, format_number, plural, significant
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, percent


def _rounded(value: float) -> str:
    """No more digits than a fit to a few noisy runs can support."""
    return format_number(significant(value, 3))


def _count(value: float) -> str:
    return format_count(value) if value >= 1e6 else _rounded(value)


def layout(document: Document) -> Renderables:
    """The law's parameters, then what each batch costs."""
    runs = document["runs"]
    smallest, largest = (format_number(runs[i]["global_batch"]) for i in (0, -1))
    fit = f"{plural(len(runs), 'run')} at batches from {smallest} to {largest}"
    if len(runs) > 2:
        fit += f"; they stray {percent(round(document['residual'], 4))} from the law"
    yield labelled(
        [
            ("Critical batch", describe(document["critical_batch"], _rounded)),
            ("Fewest steps", describe(document["min_steps"], _rounded)),
            ("Fewest samples", describe(document["min_samples"], _count)),
            ("Fitted to", fit),
            *([("Next run", document["next_run"])] if document["next_run"] else []),
        ]
    )
    yield line()
    yield table(
        ["global batch", "steps", "90% interval", "samples", f"against batch {smallest}", ""],
        [_row(row, runs) for row in document["predictions"]],
    )


def _row(row: Document, runs: list[Document]) -> list[str]:
    measured = runs[0]["global_batch"] <= row["global_batch"] <= runs[-1]["global_batch"]
    return [
        format_number(row["global_batch"]),
        _rounded(row["steps"]),
        f"{_rounded(row['low'])} to {_rounded(row['high'])}",
        _count(row["samples"]),
        f"{round(100 * row['extra_samples']):+,}%",
        "" if measured else "extrapolated",
    ]


def layout_by(document: Document) -> Renderables:
    """Each workload in turn."""
    for index, (name, result) in enumerate(document["results"].items()):
        yield line(("\n" if index else "") + f"{document['by']}: {name}", "bold underline")
        yield from layout(result)
