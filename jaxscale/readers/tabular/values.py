"""A sheet's columns as arrays in the units of the measurement tables."""

import math
import re
from functools import lru_cache

import numpy as np

from jaxscale.core import units
from jaxscale.core import values as kinds
from jaxscale.core.columns import BOOLEAN_COLUMNS, TABLE_COLUMNS, TEXT_COLUMNS, canonical
from jaxscale.core.units import listing
from jaxscale.readers import measures
from jaxscale.readers.checks import RawRows, check_values
from jaxscale.readers.counts import counts_in
from jaxscale.readers.measures import Measure
from jaxscale.readers.tabular import cells
from jaxscale.readers.tabular.sheet import Sheet, text_array

_LEAST_BYTES = 1e6  # below this, a bare figure was not meant in bytes
_PRODUCT = re.compile(r"(\d{1,7}) ?[x*\u00d7] ?(\d{1,3})")


@lru_cache(maxsize=4096)
def _scale(role: str, text: str) -> float | None:
    """What the unit that `text` ends in multiplies a figure by. None if it has none that suits."""
    unit = re.findall(r"[^\W\d_]+|%|$", text)[-2:][0]
    kind = TABLE_COLUMNS[role].values if role in TABLE_COLUMNS else kinds.NUMBER
    if kind.metavar == "TIME":
        return measures.time_scale(text)
    if kind.metavar == "SIZE" or role == "size_bytes":
        # Benchmarks write 512M for MiB, and nobody gives a size in bits.
        unit = f"{unit}iB" if unit.lower() in ("k", "m", "g") else re.sub("b$", "B", unit)
        return units.byte_scale(unit)
    if role.endswith("_bandwidth"):  # in GB/s, as nccl-tests prints it, unless it says otherwise
        named = re.search(
            r"(?i)\b([kmgt]i?)(b(?:it|yte)?)s?(?:/s|ps|_per|\b)", text.replace("_", " ")
        )
        base = "B" if not named or (named[0].islower() and named[2] == "b") else named[2]
        return units.byte_scale(named[1] + base) if named else 1e9
    if role in ("mfu", "spread", "stall_share"):
        return 0.01 if "%" in text else None
    if role == "params":
        return (measures.MULTIPLIERS | {"t": 1e12}).get(unit.lower().removesuffix("s"))
    if role == "sequence_length" and text.lower() == "k":
        return 1024
    return 1 if re.fullmatch(r"(?i)x|(?:node|host|sample|image|token|step|gpu)s?", text) else None


def _numbers(sheet: Sheet, index: int, role: str) -> np.ndarray:
    values, written = sheet.figures(index)
    scale = _scale(role, re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", sheet.headers[index])) or 1
    if role.endswith("_bandwidth") and (values > _LEAST_BYTES).any():
        scale = 1
    if written is not None:
        scales = {unit: _scale(role, unit) if unit else scale for unit in set(written)}
        wrong = [scales[unit] is None for unit in written]
        sheet.refuse(index, wrong, "Write a plain number.")
        values = values * np.array([scales[unit] for unit in written])
    else:
        values = values * (0.01 if role == "mfu" and (values > 1).any() else scale)
    if role in TABLE_COLUMNS and TABLE_COLUMNS[role].values is kinds.MEMORY:
        remedy = "Name its unit, as in 62GiB, or in the header, as in `memory (GB)`."
        sheet.refuse(index, values < kinds.LEAST_MEMORY, remedy)
    if role == "virtual_stages":  # 0 is a way to say that there is no interleaving
        values = np.where(values == 0, 1, values)
    if role == "lora_rank":  # 0 is a way to say that there is no adapter
        values = np.where(values == 0, np.nan, values)
    if role == "mfu":  # often a placeholder, and never worth losing the run for
        return np.where((values > 0) & (values <= 1), values, np.nan)
    check_values(role, values, sheet.place, sheet.headers[index])
    return values


def column(sheet: Sheet, index: int, role: str) -> np.ndarray:
    """Any column but a measurement, checked and in its usual form. Blank cells are unknown."""
    if role not in (*TEXT_COLUMNS, *BOOLEAN_COLUMNS, "link"):
        return _numbers(sheet, index, role)
    codes, texts = sheet.distinct(index)
    found = [canonical(role, text) if text else None for text in texts]
    if role == "link":
        unit = sheet.headers[index].partition("(")[2].rstrip(")")
        name = f"{sheet.name}, column {sheet.headers[index]}"
        found = [
            None if cells.is_blank(x) else units.parse_bandwidth(x + unit, name) for x in texts
        ]
    elif words := TABLE_COLUMNS[role].values.words:
        wrong = [
            word is None and not cells.is_blank(x) for word, x in zip(found, texts, strict=True)
        ]
        sheet.refuse(index, np.array(wrong)[codes], f"Write one of {listing(words)}.")
    return np.array(found, object if role in TEXT_COLUMNS else float)[codes]


def _counts(cell: str, role: str) -> tuple[float, float] | None:
    if role == "placement":  # a digit for each node: 244 is ten devices on three
        return (sum(map(int, cell)), len(cell)) if re.fullmatch("[1-9]{1,64}", cell) else None
    if product := _PRODUCT.fullmatch(cell):
        return int(product[1]) * int(product[2]), math.nan
    pair = (math.nan, "") if cells.is_blank(cell) else cells.quantity(cell)
    if pair and re.fullmatch(r"(?i)x?|(?:gpu|device|chip|tpu)s?", pair[1]):
        return pair[0], math.nan
    devices, nodes = counts_in([cell])
    return (devices, nodes or math.nan) if devices else None


def device_counts(sheet: Sheet, index: int, role: str) -> np.ndarray:
    """Devices, and nodes where the cells say, from `8`, `2 * 8`, `8xH100` or `N2C16`."""
    if role == "devices" and sheet.columns[index].dtype != object:
        return np.array([sheet.columns[index], np.full(len(sheet), np.nan)])
    codes, texts = sheet.distinct(index)
    counts = [_counts(text, role) for text in texts]
    what = (
        "the number of devices in the whole job" if role == "devices" else "a digit for each node"
    )
    sheet.refuse(index, np.array([pair is None for pair in counts])[codes], f"Write {what}.")
    return np.array(counts, dtype=float)[codes].T


def _is_time_unit(unit: str) -> bool:
    refined = measures.refine(measures.SECONDS, unit)
    return refined is not None and refined.is_time


def add_metric(
    rows: RawRows, sheet: Sheet, index: int, measure: Measure, unit_index: int | None
) -> None:
    """Put one column of measurements into `rows`, as the whole job's rate or a step time."""
    header, (values, written) = sheet.headers[index], sheet.figures(index)
    check_values(measure.column, values, sheet.place, header)
    any_unit = written is None and not measure.unit and not measure.is_time
    if written is None and unit_index is not None:
        written = sheet.texts(unit_index)
        if measure.is_time:  # the unit column may be about a rate beside it
            timed = set(filter(_is_time_unit, set(written)))
            written = text_array([unit if unit in timed else "" for unit in written])
    distinct = [""] if written is None else list(dict.fromkeys(written))
    sheet.refuse(index, len(distinct) > 100, "Write numbers with one unit.")
    for unit in distinct:
        chosen = np.full(len(sheet), True) if written is None else written == unit
        part = measures.refine(measure, unit)
        is_free = any_unit and not (measures.is_share(unit) or measures.is_duration(unit))
        rows.refuse(
            chosen & (part is None and not is_free),
            "the unit {unit!r} does not suit the column {header}. Write a plain number, with its "
            "unit in the header.",
            unit=unit[:40],
            header=header,
        )
        part = part or measure._replace(unit=unit, per=measures.per_what(unit))
        result = part.apply(values)
        if part.per:
            of_replica = re.search(r"per ?(?:replica|dp)", measures.phrase(header))
            result = result * (rows.replicas if of_replica else rows[f"{part.per}s"])
            rows.refuse(
                chosen & np.isnan(rows[f"{part.per}s"]),
                "{header} is for one node, but the number of nodes is not given. Add a nodes "
                "column, or give --devices-per-node.",
                header=header,
            )
        rows[part.column] = np.where(chosen, result, rows[part.column])
        if part.unit:
            rows.setdefault("unit", np.full(len(values), None))[chosen] = part.unit
