"""Rows that sum up the others, as a spreadsheet's total and average do."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxscale.core.units import listing
from jaxscale.readers.checks import rounding
from jaxscale.readers.measures import phrase
from jaxscale.readers.tabular.headers import role_of
from jaxscale.readers.tabular.roles import NamedTable
from jaxscale.readers.tabular.sheet import Sheet, squeezed

_MIDDLE = "(?:geo(?:metric)? ?)?mean|average|avg|median|moyenne|mittelwert|promedio|平均值?|均值"
_OTHER = (
    "(?:grand |sub ?)?total|sum|overall|min(?:imum)?|max(?:imum)?|std ?(?:dev)?|stdev|sd"
    "|standard deviation|variance|combined|aggregate|all runs|\u03c3"
    "|summe|gesamt|合计|总计|總計|合計"
)
_OF_WHAT = (
    r"(?:of|over|all|the|for|per|n|x|\d+|runs?|rows?|results?|gpus?|devices?|nodes?"
    "|throughput|speed|rate|time|value)"
)
_LABEL = re.compile(
    rf"(?:{_OF_WHAT} )*?(?:({_MIDDLE})|{_OTHER})s?(?: (?:{_OF_WHAT}|{_MIDDLE}|{_OTHER}))*+"
)
_LABELLING_ROLES = (None, "devices", "nodes", "model", "source", "accelerator")


def _without(sheet: Sheet, summaries: np.ndarray) -> Sheet:
    if not summaries.any():
        return sheet
    lines = listing(dict.fromkeys(sheet.rows[summaries]), 8)
    note = f"{sheet.name}: left out {sheet.word} {lines}: a summary of other rows."
    return replace(sheet.take(~summaries), notes=(*sheet.notes, note))


def without_labelled(sheet: Sheet, by: Sequence[str]) -> Sheet:
    """Less the rows that are labelled as summaries. If all are, the means stand for the runs."""
    groups = {squeezed(name) for text in by for name in text.split(",")}
    columns = [sheet.rows] + [
        column
        for header, column in zip(sheet.headers, sheet.columns, strict=True)
        if column.dtype == object and role_of(header) in _LABELLING_ROLES
        if squeezed(header) not in groups and not re.search("(?i)note|comment|remark", header)
    ]
    labelled, middle = np.zeros((2, len(sheet)), bool)
    for column in (column for column in columns if column.dtype == object):
        names = {cell for cell in set(column) if isinstance(cell, str) and len(cell) < 40}
        for name in names:
            if found := _LABEL.fullmatch(phrase(name)):
                labelled |= column == name
                middle |= (column == name) & bool(found[1])
    if labelled.all():
        labelled = ~middle & middle.any()
    return sheet if sheet.is_stored else _without(sheet, labelled)


def _last_name_differs(sheet: Sheet) -> bool:
    """Whether the rows have names that differ only in their numbers, save the last."""
    if sheet.columns[0].dtype != object:
        return False
    *others, last = (re.sub(r"[\d.]+", "0", name) for name in sheet.columns[0])
    return len(set(others)) == 1 and last not in others


def _ends_in_summary(table: NamedTable) -> bool:
    """Whether the last row holds the sum or the mean of the others' devices and figures."""
    indices = [table.columns["devices"], *table.metrics]
    devices, *figures = (table.sheet.numbers(index) for index in indices)
    # A real run may happen to be the sum of earlier ones, above all on a power of two.
    is_unlikely = len(devices) > 3 and not np.log2(devices[-1]).is_integer()
    if np.ptp(devices[:-1]) == 0 or not (is_unlikely or _last_name_differs(table.sheet)):
        return False

    def combines(count: int) -> bool:
        errors = [abs(np.nansum(x[:-1]) / count / x[-1] - 1) - rounding(x[-1:])[0] for x in figures]
        is_off = abs(devices[-1] - np.nansum(devices[:-1]) / count) > 0.05  # a blank is not
        return not is_off and all(error <= 1e-4 for error in errors)

    return combines(1) or combines(len(devices) - 1)


def without_unlabelled(table: NamedTable) -> NamedTable:
    """Less a last row that sums up the others, though nothing says so."""
    count = len(table.sheet)
    may_have = "devices" in table.columns and table.metrics and not table.sheet.is_stored
    if not (may_have and 2 < count < 1000 and _ends_in_summary(table)):
        return table
    return replace(table, sheet=_without(table.sheet, np.arange(count) == count - 1))
