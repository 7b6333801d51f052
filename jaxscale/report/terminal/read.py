"""The terminal layout of `jaxscale read`."""

from collections.abc import Callable, Sequence
from typing import Any

from rich.console import RenderableType

from jaxscale.core.columns import TIMERS
from jaxscale.core.units import (
    format_bandwidth,
    format_bytes,
    format_count,
    format_duration,
    format_number,
)
from jaxscale.report.terminal.parts import Renderables, line, table
from jaxscale.report.text import Document, percent

_MOST_ROWS = 40
_MOST_FILES = 20
_TIMES = ("step_time", *TIMERS, "time_to_train", "runtime")
_SHOW: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(_TIMES, format_duration),
    **dict.fromkeys(("mfu", "spread", "stall_share"), percent),
    **dict.fromkeys(("memory", "device_memory", "gradient_bytes"), format_bytes),
    "link": format_bandwidth,
    "params": format_count,
}
_RUN_HEADERS = {
    "group": "group",
    "devices": "devices",
    "nodes": "nodes",
    "tensor_parallel": "TP",
    "pipeline_parallel": "PP",
    "context_parallel": "CP",
    "throughput": "throughput",
    "unit": "unit",
    "step_time": "step time",
    "batch_per_device": "micro-batch",
    "global_batch": "global batch",
    "memory": "memory",
    "spread": "spread",
    "stall_share": "stalls",
}


def _show(name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return "-" if value is None else value
    return _SHOW.get(name, format_number)(value)


def _account(file: Document) -> Renderables:
    yield line(f"{file['source']}: {file['format']}", "bold")
    rows = [
        (
            f"  {fact['name'].replace('_', ' ')}",
            _show(fact["name"], fact["value"]),
            ", ".join(filter(None, [fact["line"] and f"line {fact['line']}", fact["how"]])),
        )
        for fact in file["understood"]
    ]
    facts = table(("", "", ""), rows, left=3)
    facts.show_header = False
    yield facts
    yield line()


def _cell(run: Document, name: str) -> str:
    if name in ("throughput", "step_time") and run.get("status") == "oom":
        return "OOM"
    return _show(name, run.get(name))


def _runs(runs: Sequence[Document]) -> RenderableType:
    def tells(name: str) -> bool:
        usual = (None, 1) if name.endswith("_parallel") else (None,)
        return any(run.get(name) not in usual for run in runs)

    names = [name for name in _RUN_HEADERS if name == "devices" or tells(name)]
    if not {"throughput", "step_time"} & set(names):
        names.append("step_time")
    rows = ([_cell(run, name) for name in names] for run in runs[:_MOST_ROWS])
    return table([_RUN_HEADERS[name] for name in names], rows, left=int("group" in names))


def _sweeps(collectives: Sequence[Document]) -> list[tuple[str, ...]]:
    sweeps: dict[tuple[Any, ...], list[Document]] = {}
    for row in collectives:
        sweeps.setdefault((row["source"], row["devices"], row["nodes"]), []).append(row)
    summaries = []
    for (_, devices, nodes), rows in sweeps.items():
        ends = [pick(rows, key=lambda row: row["size_bytes"]) for pick in (min, max)]
        timed = [f"{format_bytes(r['size_bytes'])} in {format_duration(r['time'])}" for r in ends]
        counts = _show("devices", devices), _show("nodes", nodes), str(len(rows))
        summaries.append((*counts, *timed))
    return summaries


def _more(count: int, most: int, noun: str) -> Renderables:
    if count > most:
        yield line(f"... and {count - most:,} more {noun}, which --json lists.", "dim")


def layout(document: Document) -> Renderables:
    """Each file's facts with their lines, then the runs and the all-reduce sweeps."""
    files, runs, sweeps = document["files"], document["runs"], _sweeps(document["collectives"])
    for file in files[:_MOST_FILES]:
        yield from _account(file)
    yield from _more(len(files), _MOST_FILES, "files")
    if runs:
        yield _runs(runs)
        yield from _more(len(runs), _MOST_ROWS, "runs")
    if sweeps:
        if runs:
            yield line()
        headers = ("devices", "nodes", "sizes", "smallest all-reduce", "largest all-reduce")
        yield table(headers, sweeps[:_MOST_ROWS])
        yield from _more(len(sweeps), _MOST_ROWS, "sweeps")
