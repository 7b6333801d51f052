"""Where the step time of timed runs goes, for the terminal."""

from collections.abc import Iterator

from jaxscale.core.units import format_duration, format_number, plural
from jaxscale.report.fit_text import latest_first, lost_time, own_work
from jaxscale.report.terminal.parts import Renderables, line, table
from jaxscale.report.text import Document

BAR_WIDTH = 20
MOST_RANKS = 8
RANK_TIMES = {
    "data": "data_time",
    "compute": "compute_time",
    "waiting": "wait_time",
    "communication": "communication_time",
}


def layout(diagnosis: Document) -> Renderables:
    """The main run's gap to ideal scaling, and its ranks."""
    if not diagnosis["runs"]:
        return
    run = diagnosis["runs"][0]
    batch = run["batch_per_device"]
    yield line(
        f"Where a {format_duration(run['step_time'])} step goes on "
        + plural(run["devices"], "device")
        + (f" at a batch of {format_number(batch)} each" if batch else ""),
        "bold",
    )
    rows = list(_cause_rows(run))
    if rows:
        yield table(["", "", "time", "share", "if mended"], rows, left=2)
    if len(run["ranks"]) > 1 and run["causes"]["stragglers"]:
        yield line()
        yield from _ranks(run)
    if run["note"]:
        yield line(run["note"], "dim")


def _cause_rows(run: Document) -> Iterator[list[str]]:
    def row(name: str, time: float, mended: str) -> list[str]:
        share = time / run["step_time"]
        return [name, "#" * round(BAR_WIDTH * share), format_duration(time), f"{share:.0%}", mended]

    if run["ideal_step_time"] is not None:
        yield row("ideal compute", run["ideal_step_time"], "")
    for name, cause in lost_time(run).items():
        yield row(name, cause["time"], f"{cause['speedup']:.2f}x")


def _ranks(run: Document) -> Renderables:
    ranks = latest_first(run)
    rows = [
        [
            f"{rank['rank']}{' (slow)' if rank['rank'] == run['slow_rank'] else ''}",
            rank["host"] or "-",
            "-" if rank["samples"] is None else format_number(rank["samples"]),
            *("-" if rank[k] is None else format_duration(rank[k]) for k in RANK_TIMES.values()),
        ]
        for rank in sorted(ranks[:MOST_RANKS], key=lambda rank: rank["rank"])
    ]
    times = [own_work(run) if name == "compute" else name for name in RANK_TIMES]
    yield table(["rank", "host", "samples", *times], rows, left=2)
    if len(ranks) > MOST_RANKS:
        yield line(f"The {MOST_RANKS} latest of {len(ranks):,} ranks; --json has all.", "dim")
