"""Numbers as they are written in cells: `1.234,5`, `12 500`, `300 ms`, `41.2 ± 0.3`, `TBD`."""

import math
import re
import unicodedata
from collections.abc import Sequence

from jaxscale.readers.measures import TIME_SUFFIXES

_GROUPED = r"[1-9]\d{0,2}(?:%s\d{3})+"
_SPELLED = re.compile(r"([~$+-]?)(\d(?:[\d.,']|[ ](?=\d{3}(?!\d)))*+)((?:[eE][+-]?\d+)?(?:\D.*)?)")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WITH_POINT = re.compile(r"(?:\d+|" + _GROUPED % "[, ']" + r"|\d\d?(?:,\d\d)+,\d{3})(?:\.\d*)?")
_WITH_COMMA = re.compile(r"(?:\d+|" + _GROUPED % "[. ']" + r")(?:,\d+)?")
_QUANTITY = re.compile(r"[~\u2248]? ?([+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d{1,4})?) ?(.*)")
_ASIDE = re.compile(r"(?:\u00b1|\+/?-) ?[\d.]++ ?%?|\([^()]*+\)|\[[^][]*+\]|[*\u2020\u2021]++$")
_CLOCK = re.compile(r"(?:(?:(\d{1,4})(?:-| days?,? ))?(\d{1,6}):)?(\d{1,6}):(\d\d(?:\.\d+)?)")
_SPAN = re.compile(r"(\d{1,4}(?:\.\d+)?) ?([a-z]+) ?")
_BLANK = re.compile(
    r"(?i)[-\u2010-\u2015_?./\\ ]*+|n/?\.?a\.?|tb[ad]|todo|none|null|oom|out of memory|fail(?:ed)?"
    r"|pending|running|crashed|timeout|skipped|not (?:run|tested|measured|supported)|dnf|<na>"
)
_LONGEST_NUMBER = 100
_EVIDENCE_ROWS = 2000


def is_blank(cell: str) -> bool:
    """Whether a cell is empty or only holds the place of a figure."""
    return _BLANK.fullmatch(cell) is not None


def is_figure(cell: str) -> bool:
    """Whether a cell starts with a number."""
    return _QUANTITY.match(cell.lstrip("$\u20ac\u00a3")[:_LONGEST_NUMBER]) is not None


def is_quantity(cell: str) -> bool:
    """Whether a cell is a number with at most a unit, and not a name like `2x RTX 3090`."""
    pair = quantity(cell) if is_figure(cell) else None
    return pair is not None and not re.search(
        r"[a-zA-Z].*\d|^[-/.:]\d|^x \w", pair[1].removeprefix("or ")
    )


def _parts(cell: str) -> re.Match[str] | None:
    if len(cell) > _LONGEST_NUMBER:
        return None
    return _SPELLED.fullmatch(cell if cell.isascii() else unicodedata.normalize("NFKC", cell))


def _marks(cells: Sequence[str]) -> set[str]:
    """The decimal marks that some cell shows beyond doubt."""
    marks = set()
    for parts in map(_parts, cells[:_EVIDENCE_ROWS]):
        if parts and not _EITHER.fullmatch(parts[2]):
            point, comma = _WITH_POINT.fullmatch(parts[2]), _WITH_COMMA.fullmatch(parts[2])
            if bool(point) != bool(comma):
                marks.add("." if point else ",")
    return marks


def _respell_cell(cell: str, mark: str) -> str:
    if (parts := _parts(cell)) is None:
        return cell
    sign, digits, rest = parts.groups()
    point = re.sub("[, ']", "", digits) if _WITH_POINT.fullmatch(digits) else None
    comma = re.sub("[. ']", "", digits).replace(",", ".") if _WITH_COMMA.fullmatch(digits) else None
    if point and comma and point != comma:
        either = {".": point, ",": comma}.get(mark, f"{point} or {comma}")
        return sign + either + rest
    return sign + plain + rest if (plain := point or comma) else cell


def _default_mark(cells: Sequence[str], separator: str) -> str:
    """The decimal mark where no cell shows it. Nothing, where the separator leaves it open."""
    if separator not in (";", "\t"):
        return "."
    digits = [parts[2] for parts in map(_parts, cells[:_EVIDENCE_ROWS]) if parts]
    commas = any("," in number for number in digits)
    mixed = any(number.isdigit() for number in digits)
    if separator == ";":
        # Sheets that write semicolons mostly write 27.200 for thousands, and seldom pad decimals.
        padded = all(number.endswith("0") for number in digits)
        return "" if commas or mixed or padded else "."
    # Pasted from a sheet: 1,234 beside 987 or 12,345 is a count, but beside 1,456 may be seconds.
    return "" if commas and all(len(number) == 5 for number in digits) and not mixed else "."


def respell(columns: Sequence[Sequence[str]], separator: str = "") -> list[Sequence[str]]:
    """Each column with its numbers spelled plainly. One that could be two says so.

    A column's own cells decide between `1,234` and `1.234` where they can, then the table's.

    >>> respell([["1.234", "12,5"], ["2 380 img/s", "TBD"]])
    [['1234', '12.5'], ['2380 img/s', 'TBD']]
    >>> respell([["1,234"]], ";")
    [['1234 or 1.234']]
    """
    own = [_marks(column) for column in columns]
    shared = set().union(*own)
    result: list[Sequence[str]] = []
    for column, marks in zip(columns, own, strict=True):
        marks = marks or shared
        mark = min(marks) if len(marks) == 1 else "" if marks else _default_mark(column, separator)
        text = "\n".join(column)
        plain = mark == "." and text.isascii() and not re.search(r"\d[, ']\d", text)
        result.append(column if plain else [_respell_cell(cell, mark) for cell in column])
    return result


def point_in_doubt(columns: Sequence[Sequence[str]]) -> str | None:
    """A figure such as `27.213`, if no cell shows whether its point is a decimal mark."""
    if any(map(_marks, columns)):
        return None
    digits = (parts[2] for column in columns for parts in map(_parts, column[:1]) if parts)
    return next((number for number in digits if "." in number), None)


def clock_seconds(cell: str) -> float | None:
    """A time in several units, as `5h30m` or `1-04:00:00`. None for any other cell."""
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    spans = _SPAN.findall(cell.lower())
    are_times = len(spans) > 1 and all(unit in TIME_SUFFIXES for _, unit in spans)
    if not are_times or _SPAN.sub("", cell.lower()):
        return None
    return sum(float(count) * TIME_SUFFIXES[unit] for count, unit in spans)


def quantity(cell: str) -> tuple[float, str] | None:
    """A plainly spelled cell as a number and the unit beside it. None if it is not one.

    >>> quantity("300 ms"), quantity("1438.5(O2)"), quantity("1h 30m"), quantity("about 3")
    ((300.0, 'ms'), (1438.5, ''), (5400.0, 's'), None)
    """
    if len(cell) > _LONGEST_NUMBER:
        return None
    if cell.lower().lstrip("+-") in ("nan", "inf", "infinity", "\u221e"):
        return (math.nan if cell.lower().endswith("nan") else math.inf), ""
    if (seconds := clock_seconds(cell)) is not None:
        return seconds, "s"
    if (parts := _QUANTITY.fullmatch(cell.replace("\u2212", "-"))) is None:
        return None
    bracketed = re.fullmatch(r"\(([a-zA-Z]+/[a-zA-Z/]+|[mu]?s|sec|min|h)\)", parts[2])
    return float(parts[1]), bracketed[1] if bracketed else _ASIDE.sub("", parts[2]).strip()
