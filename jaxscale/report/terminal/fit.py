"""A fit on one screen: the verdict, the two figures, measured against fitted, the predictions."""

from operator import itemgetter

from jaxscale.core.units import format_bandwidth
from jaxscale.report import fit_text, transformer_text
from jaxscale.report.abridge import thinned
from jaxscale.report.terminal import collectives, diagnosis, transformer
from jaxscale.report.terminal.parts import Renderables, labelled, line, table
from jaxscale.report.text import Document, percent, without_interval

_MOST_ROWS = 7


def _training(document: Document) -> Renderables:
    # Where ranks were recorded, their measured split follows, and is better than the model's.
    recorded = document["diagnosis"] and document["diagnosis"]["runs"][0]["ideal_step_time"]
    yield labelled(fit_text.figures(document, with_step=not recorded and not document["doubts"]))
    runs, total = document["runs"], len(document["runs"])
    few = total <= _MOST_ROWS and all(run["throughput"] for run in runs)
    runs = sorted(runs, key=itemgetter("devices", "nodes")) if few else document["measured"]
    measured = thinned(runs, _MOST_ROWS)
    yield line()
    yield table(*fit_text.measured_cells(measured))
    if total > len(measured):
        yield line(f"The table sums up {total:,} runs; --json lists them all.", "dim")
    yield line()
    if not transformer_text.breakdowns(document):
        yield from (table(*fit_text.prediction_cells(document["predictions"])), line())


def layout(document: Document) -> Renderables:
    """The output of `jaxscale fit`."""
    section = document["transformer"] if transformer_text.breakdowns(document) else None
    yield line(document["verdict"], "bold")
    yield line()
    if document["job"] is not None:
        yield from _training(document)
    elif section is not None:
        yield from (*transformer.runs(section), line())
    elif document["collective_model"] is not None:
        yield from (*collectives.layout(document["collective_model"]), line())
    if section is not None:
        yield from (*transformer.predictions(document), line())
    if document["diagnosis"] is not None:
        yield from (*diagnosis.layout(document["diagnosis"]), line())
    findings = [("Finding", f"{row['code']}: {row['message']}") for row in document["findings"]]
    known = transformer_text.what_is_known(section) if section else []
    yield labelled(findings + known + fit_text.closing_notes(document))


def _slowdown(fit: Document) -> str:
    """Where a group's throughput falls by over 10% as devices are added, if it does."""
    best: dict[int, float] = {}  # over the batch sizes that were tried
    for row in sorted(fit["measured"], key=lambda row: row["devices"]):
        best[row["devices"]] = max(best.get(row["devices"], 0), row["throughput"])
    peak = min(best, default=0)
    for devices, rate in best.items():
        if rate < 0.9 * best[peak]:
            return f"{devices:,} devices give {rate / best[peak]:.0%} of the throughput of {peak:,}"
        peak = devices if rate > best[peak] else peak
    return ""


def summary_layout(document: Document) -> Renderables:
    """The output of `jaxscale fit --by`: which groups get slower, then a line for each group."""
    falls = {name: _slowdown(fit) for name, fit in document["fits"].items()}
    slower = [(name, fall) for name, fall in falls.items() if fall]
    if slower:
        yield line(f"Slower on more devices: {len(slower):,} of {len(falls):,} groups.", "bold")
        yield from (line(f"  {name}: {fall}") for name, fall in slower)
    else:
        yield line("No group was measured to get slower on more devices.", "bold")
    yield line()
    rows = []
    for name, fit in document["fits"].items():
        largest = max(fit["predictions"], key=lambda row: row["devices"], default=None)
        serial, across = fit["serial_fraction"], fit["bandwidth"]["inter_node"]
        cells = [without_interval(serial, percent), without_interval(across, format_bandwidth)]
        if largest is not None:
            cells += [f"{largest['devices']:,}", fit_text.rate(largest), fit_text.interval(largest)]
        rows.append([name, *cells])
    headers = ["group", "serial", "between nodes", "devices", "predicted", "90% interval"]
    yield table(headers, rows, left=1)
    yield line("Choose one group with --where to see its findings and assumptions.", "dim")
