"""Every table in a text, and the one that is wanted."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.core.units import listing
from jaxscale.readers import limits
from jaxscale.readers.tabular import delimited, drawn, json_tables
from jaxscale.readers.tabular.grid import WIDE_VALUES
from jaxscale.readers.tabular.headers import may_count_devices, role_of
from jaxscale.readers.tabular.roles import COUNTING_ROLES, names_devices
from jaxscale.readers.tabular.sheet import Sheet, squeezed


def text_sheets(name: str, text: str) -> list[Sheet]:
    """The tables of a text file, in whichever form they are written."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if json_tables.claims(text):
        return json_tables.sheets(name, text)
    limits.check_table(name, text.count("\n") - 100)
    lines = text.split("\n")
    ruled = re.search(r"--|==|[\u2500\u2501\u2550]|-:?\|", text) and drawn.ruled_sheets(name, lines)
    return ruled or delimited.sheets(name, lines) or drawn.spaced_sheets(name, lines)


def has_measurement(sheet: Sheet) -> bool:
    """Whether a column is named as a rate or a time."""
    return any(role_of(name) in ("metric", "time") or name == WIDE_VALUES for name in sheet.headers)


def _is_scaling_table(sheet: Sheet) -> bool:
    numeric = [header for index, header in enumerate(sheet.headers) if sheet.is_numeric(index)]
    counts = any(role_of(name) in COUNTING_ROLES or may_count_devices(name) for name in numeric)
    if not counts and not any(names_devices(sheet, i) for i in range(len(sheet.headers[:4]))):
        return False
    return has_measurement(sheet) or (len(sheet) > 1 and len(numeric) > 1)


def is_plausible(sheet: Sheet) -> bool:
    """Whether a table is more than a log's lines that happen to hold commas."""
    return any(map(role_of, sheet.headers)) or not (sheet.fault or sheet.line > 10)


def outranks_a_log(sheet: Sheet) -> bool:
    """Whether a table matters more than timing lines in the same file, as in a README."""
    if sheet.fault or (WIDE_VALUES in sheet.headers and sheet.format != "Markdown"):
        return False
    if sheet.format == "aligned text" and not has_measurement(sheet):
        return False
    counts = filter(sheet.is_numeric, sheet.with_role(*COUNTING_ROLES))
    return any(len(set(sheet.texts(index))) > 1 for index in counts) and _is_scaling_table(sheet)


def likeliest(sheets: Sequence[Sheet]) -> list[Sheet]:
    """The tables that look most like measurements."""
    scaling = list(filter(_is_scaling_table, sheets))
    return scaling or list(filter(has_measurement, sheets)) or [max(sheets, key=len)]


def _describe(sheet: Sheet) -> str:
    titles = [line for line in sheet.caption.splitlines() if re.search(r"\w", line)]
    about = titles[-1].strip("#-*: ")[:60] if titles else listing(sheet.headers, 4)
    return f"{sheet.word} {sheet.line}, {len(sheet)} rows: {about}"


def choose(name: str, sheets: Sequence[Sheet], numbers: Sequence[int] = ()) -> Sheet:
    """The only table, or those that `--table` numbers, as one."""
    if max(numbers, default=1) > len(sheets) or (not numbers and len(sheets) > 1):
        options = (f"--table {n}  ({_describe(sheet)})" for n, sheet in enumerate(sheets, start=1))
        problem = f"has no table {max(numbers)}" if numbers else f"holds {len(sheets)} tables"
        raise InputError(f"{name}: {problem}. Choose one:\n  " + listing(options, 20, "\n  "))
    chosen = [sheets[number - 1] for number in dict.fromkeys(numbers or [1])]
    for sheet in chosen:
        if sheet.fault or not len(sheet):
            raise InputError(sheet.fault or f"{sheet.name}: has a header but no rows. Add some.")
        if list(map(squeezed, sheet.headers)) != list(map(squeezed, chosen[0].headers)):
            raise InputError(f"{name}: the tables of --table have different columns. Choose one.")
    columns = [np.concatenate(parts) for parts in zip(*(s.columns for s in chosen), strict=True)]
    return replace(chosen[0], columns=columns, rows=np.concatenate([s.rows for s in chosen]))
