"""A comparison's document in words and table cells, shared by the terminal and the page."""

from collections.abc import Callable

from jaxscale.core.evidence import describe
from jaxscale.core.units import format_bandwidth, format_duration, format_number
from jaxscale.report.text import Cells, Document, percent, without_interval

_SHOW: dict[str, Callable[[float], str]] = {
    "bytes/s": format_bandwidth,
    "s": format_duration,
    "share": percent,
}


def sides(document: Document) -> list[tuple[str, str]]:
    """What A and B are."""
    return [
        (side.upper(), ": ".join(filter(None, (document[side]["name"], document[side]["verdict"]))))
        for side in "ab"
    ]


def _signed(share: float) -> str:
    return f"{round(100 * share):+,}%" if abs(share) >= 0.0995 else f"{round(share, 3) + 0:+.1%}"


def cells(document: Document) -> Cells:
    """Headers, and a row for each difference."""
    rows = []
    for row in document["differences"]:
        show = _SHOW.get(row["unit"], format_number)
        figures = [without_interval(row[side], show) for side in "ab"]
        note = "*" if row["extrapolated"] else ""
        rows.append(
            [row["name"] + note, *figures, describe(row["change"], _signed), row["verdict"]]
        )
    return ["", "A", "B", "change (90% interval)", "B is"], rows


def why(document: Document) -> str:
    """The cause and its evidence, or that the files cannot tell."""
    return ": ".join(filter(None, (document["cause"], document["explanation"])))


def part_cells(document: Document) -> Cells:
    """Headers, and a row for each part of a step that both sides timed."""
    rows = []
    for part in document["parts"]:
        a, b = part["a"], part["b"]
        change = ("-" if b < a else "+") + format_duration(abs(b - a)) if abs(b - a) > 1e-6 else "0"
        rows.append([part["name"].replace("_", " "), *map(format_duration, (a, b)), change])
    return ["in a step", "A", "B", "change"], rows


def key(document: Document) -> str:
    """How to read the table."""
    text = (
        "Better and worse: the whole interval is beyond the tolerance of "
        f"{percent(document['tolerance'])}. Same: it is all within it."
    )
    rows = document["differences"]
    if any(row["quantity"] == "latency" for row in rows):
        text += " Latency has a wider one."
    if any(row["extrapolated"] for row in rows):
        text += " Starred rows are extrapolated."
    return text
