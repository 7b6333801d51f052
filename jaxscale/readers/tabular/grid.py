"""Rows of cells as sheets: where each header is, below any titles and above any units."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxscale.readers import limits
from jaxscale.readers.counts import counts_in
from jaxscale.readers.measures import measure_of, per_what, time_scale
from jaxscale.readers.tabular import cells
from jaxscale.readers.tabular.headers import may_count_devices, role_of
from jaxscale.readers.tabular.sheet import Sheet, text_array

Row = tuple[int, list[str]]  # a line number and its cells
WIDE_VALUES = "cells"
_CAPTION_LINES = 6
_SHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")  # as #DIV/0!, which is no comment


@dataclass
class Block:
    """A header and the rows under it."""

    line: int
    header: list[str]
    caption: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell]


def _count(cell: str) -> int | None:
    if re.fullmatch(r"[1-9][0-9]{0,5}(?:\.0)?", cell):
        return int(float(cell))
    return counts_in([cell])[0] if len(cell) < 40 and re.search(r"\d", cell) else None


def _wide_counts(header: Sequence[str]) -> dict[int, int]:
    """The columns whose names are device counts, if the table is laid out that way."""
    counts = {index: count for index, name in enumerate(header) if (count := _count(name))}
    values = list(counts.values())
    named = all(len(name) < 60 for name in header) and 2 * len(values) >= len(_filled(header)) - 2
    rising = named and len(values) > 1 and values == sorted(set(values))
    return counts if rising and (values[0] <= 64 or not header[min(counts)].isdigit()) else {}


def _names_counts(row: Sequence[str]) -> bool:
    return any(role_of(cell) in ("devices", "nodes") for cell in row if not cells.is_figure(cell))


def _is_header(row: Sequence[str], above: Block | None, after_gap: bool) -> bool:
    filled = _filled(row)
    if len(filled) < 2:
        return False
    # Directly under data, a row that is no wider is more data, however odd.
    wider = above is None or len(filled) > len(_filled(above.header))
    if not any(map(cells.is_figure, filled)):
        apart = wider or after_gap or not (above and above.rows)
        return apart and not all(map(cells.is_blank, filled[1:]))
    if cells.is_figure(row[0]) and not re.search("[a-zA-Z]", row[0]):
        return False
    return wider and (_names_counts(filled) or bool(_wide_counts(row)))


def _is_measure_unit(cell: str) -> bool:
    return bool(time_scale(cell) or measure_of(cell) or per_what(cell))


def _is_unit(cell: str) -> bool:
    return cell[0] in "([" or cell.lower() in ("unit", "count", "-") or _is_measure_unit(cell)


def _gives_units(row: Sequence[str], above: Block | None) -> bool:
    """Whether a row gives the units of the header just above it."""
    filled = _filled(row)
    if above is None or above.rows or len(row) != len(above.header):
        return False
    if any(len(cell) > 25 or cells.is_figure(cell) for cell in filled):
        return False
    if _names_counts([cell for cell in filled if cell[0] not in "(["]):
        return any(role_of(name) == "devices" for name in above.header)
    known = any(role_of(name) or may_count_devices(name) for name in above.header)
    return known and any(map(_is_unit, filled))


def _is_remark(row: Sequence[str], above: Block, after_gap: bool) -> bool:
    """Whether a row inside a table is a comment, a footnote or the next table's title."""
    first, *others = _filled(row)
    apart = after_gap or len(row) < len(above.header)
    alone = apart and not others and not cells.is_figure(first)
    return alone or (first.startswith(("#", "```")) and not _SHEET_ERROR.fullmatch(first))


def _with_units(header: Sequence[str], units: Sequence[str]) -> list[str]:
    def matters(name: str, unit: str) -> bool:
        timed = role_of(name) not in ("devices", "nodes") and _is_measure_unit(unit)
        return bool(timed or re.fullmatch(r"(?i)\W?(?:[kmg]i?b|%)\W?", unit))

    return [
        f"{name} ({unit.strip('()[]')})".strip() if unit and matters(name, unit) else name
        for name, unit in zip(header, units, strict=True)
    ]


def _under_groups(groups: Sequence[str], header: Sequence[str]) -> list[str]:
    """A header whose blank or repeated names take the name of the group above them."""
    names, group, uses = [], "", Counter(header)
    for index, name in enumerate(header):
        above = groups[index] if index < len(groups) else ""
        group = above or group
        repeated = name and uses[name] > 1
        names.append(f"{group} {name}".strip() if repeated else name or above)
    return names


def find_blocks(rows: Iterable[Row]) -> list[Block]:
    """Split a grid at its headers."""
    blocks: list[Block] = []
    titles: list[str] = []
    after_gap = True
    for line, row in rows:
        above = blocks[-1] if blocks else None
        if not any(row) or (above and row == above.header and not titles):
            after_gap = True
        elif above and _gives_units(row, above):
            above.header = _with_units(above.header, row)
        elif _is_header(row, above, after_gap):
            if above and not above.rows:  # that was a title, or the upper half of this header
                titles = [*blocks.pop().caption, *_filled(above.header), *titles]
                row = row if after_gap else _under_groups(above.header, row)
            blocks.append(Block(line, row, titles[-_CAPTION_LINES:]))
            titles, after_gap = [], False
        elif above is None or _is_remark(row, above, after_gap):
            titles.append(" ".join(_filled(row)))
            after_gap = True
        else:
            above.rows.append((line, row))
            titles, after_gap = [], False
    return blocks


def _transposed(block: Block, counts: dict[int, int]) -> Block:
    """A table whose first row counts devices and whose other rows each hold one quantity."""
    header = ["devices", *(row[0] for _, row in block.rows)]
    rows = [
        (block.line, [str(count), *(row[index] for _, row in block.rows)])
        for index, count in counts.items()
    ]
    return Block(block.line, header, block.caption, rows)


def _melted(block: Block, counts: dict[int, int]) -> Block:
    """A table with a column for each device count, as one row for each cell."""
    labels = [index for index in range(len(block.header)) if index not in counts]
    labels = [index for index in labels if index < min(counts) or role_of(block.header[index])]
    names = [block.header[index] or "series" for index in labels]
    stated = [block.header[index] for index in (0, *counts) if measure_of(block.header[index])]
    header = [*("series" if name in stated else name for name in names), "devices", WIDE_VALUES]
    rows = [
        (line, [*(row[label] for label in labels), str(count), row[index]])
        for line, row in block.rows
        for index, count in counts.items()
    ]
    return Block(block.line, header, stated or block.caption, rows)


def _long_form(block: Block) -> Block:
    counts = _wide_counts(block.header)
    named = [i for i, name in enumerate(block.header) if role_of(name) == "devices"]
    if not counts or not block.rows:
        return block
    if 0 in counts or (named and cells.is_figure(block.rows[0][1][named[0]])):
        return block if named else _melted(block, counts)
    if named or any(role_of(row[0]) == "metric" for _, row in block.rows[:20]):
        return _transposed(block, counts)
    return _melted(block, counts)


def to_sheet(
    name: str, block: Block, format: str, separator: str = "", word: str = "line"
) -> Sheet:
    """A block as a sheet, with one row for each run and its numbers spelled plainly."""
    width = len(block.header)
    while width > 1 and not block.header[width - 1]:  # left by a separator that ends each line
        width -= 1
    limits.check_table(name, len(block.rows), width)
    # Under such a header, or with no separator to blame, further cells are only remarks.
    limit = len(block.header) if separator else limits.MAX_COLUMNS
    if separator and block.rows and not any(block.rows[0][1][width:]):
        limit = width
    faults = (
        f"{name}, {word} {line}: has {len(row)} cells under a header of {limit}. If a number or "
        "a name holds the separator, put it in quotes."
        for line, row in block.rows
        if any(row[limit:])
    )
    fault = next(faults, "")
    rows = [(line, (row + [""] * (width - len(row)))[:width]) for line, row in block.rows]
    block = _long_form(Block(block.line, block.header[:width], block.caption, rows))
    limits.check_table(name, len(block.rows), len(block.header))
    columns = list(zip(*(row for _, row in block.rows), strict=True)) or [()] * len(block.header)
    point = cells.point_in_doubt(columns) if separator == ";" else None
    doubt = f"the point in {point} was read as a decimal mark. Remove any that mark thousands."
    return Sheet(
        name,
        block.header,
        [text_array(column) for column in cells.respell(columns, separator)],
        np.array([line for line, _ in block.rows], dtype=int),
        word=word,
        caption="\n".join(block.caption),
        line=block.line,
        format=format,
        fault=fault,
        notes=(f"{name}: {doubt}",) if point else (),
    )
