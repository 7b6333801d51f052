"""Which of a table's columns hold its measurement."""

import re

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.readers import measures
from jaxscale.readers.checks import rounding
from jaxscale.readers.measures import Measure, measure_of
from jaxscale.readers.request import ReadOptions, choose_one
from jaxscale.readers.tabular import cells, headers
from jaxscale.readers.tabular.roles import (
    BANDWIDTH_ROLES,
    METRIC_ROLES,
    NamedTable,
    caption_measure,
    named_roles,
    no_metric,
    unnamed_figures,
)
from jaxscale.readers.tabular.sheet import Sheet, squeezed

_LONGER_THAN_A_STEP = 600  # seconds


def _less_shares(table: NamedTable, rates: dict[int, Measure]) -> dict[int, Measure]:
    """Less any rate that is another over the devices, though its name does not say so."""
    if "devices" not in table.columns or len(rates) > 10:
        return rates
    devices = table.sheet.numbers(table.columns["devices"])
    figures = {index: table.sheet.numbers(index) * m.scale for index, m in rates.items()}

    def is_share(part: np.ndarray) -> bool:
        errors = (np.abs(part * devices / whole - 1) for whole in figures.values())
        return devices.max() > 1 and any(np.fmax.reduce(error) < 0.02 for error in errors)

    return {index: measure for index, measure in rates.items() if not is_share(figures[index])}


def _same_figure(table: NamedTable, rates: dict[int, Measure]) -> int | None:
    """The best of several rates, if they are one measurement in different units."""
    sheet, whole = table.sheet, {m.unit: index for index, m in rates.items() if not m.per}
    each = {measure.unit for measure in rates.values() if measure.per}
    if len(whole) + len(each) < len(rates) or not whole:
        return None
    if len(whole) == 1:
        return min(whole.values()) if each <= {*whole, None} or None in whole else None
    if whole.keys() != {"samples/s", "tokens/s"}:
        return None
    samples, tokens = (sheet.figures(whole[unit])[0] for unit in ("samples/s", "tokens/s"))
    if "sequence_length" in table.columns:
        lengths = sheet.figures(table.columns["sequence_length"])[0]
        if not (np.abs(tokens / lengths - samples) > 1 + 0.02 * samples).any():
            return whole["tokens/s"]
    # Hugging Face's Trainer counts this for the whole job, but tokens for one device.
    if squeezed(sheet.headers[whole["samples/s"]]).endswith("trainsamplespersecond"):
        return whole["samples/s"]
    ratio = tokens / samples
    differs = np.abs(ratio / ratio[0] - 1) > 0.02 + rounding(samples)
    return None if differs.any() else whole["tokens/s"]


def _pick_metrics(table: NamedTable, named: list[int]) -> dict[int, Measure]:
    sheet = table.sheet
    named = [index for index in named if sheet.is_numeric(index)] or named
    found = {index: measure_of(sheet.headers[index]) or measures.RATE for index in named}
    steps = {index: m for index, m in found.items() if m.column == "step_time"}
    rates = {index: m for index, m in found.items() if index not in steps}
    # The time of an epoch or a run, FLOPs and bytes serve only where nothing better is given.
    indirect = (measures.FLOPS, measures.BYTES)
    direct = {index: m for index, m in rates.items() if not m.inverse and m.unit not in indirect}
    epochs = {index: m for index, m in rates.items() if m.unit == "epochs/s"}
    batch = table.columns.keys() & {"batch", "batch_per_device", "global_batch"}
    rates = direct or ({} if steps and batch else epochs or ({} if steps else rates))
    steps = {index: m for index, m in steps.items() if not m.inverse} or ({} if rates else steps)
    if len(rates) > 1:
        rates = _less_shares(table, rates) or rates
    if len(rates) > 1 and (best := _same_figure(table, rates)) is not None:
        rates = {best: rates[best]}
    if len(rivals := rates or steps) > 1:
        problem = f"several columns could be the {'throughput' if rates else 'step time'}."
        raise choose_one(f"{sheet.name}: {problem}", (sheet.headers[index] for index in rivals))
    return rates | (steps if len(steps) == 1 and not (rates and not direct) else {})


def _is_long(cell: str) -> bool:
    """Whether a cell spells out a time that no step takes, as `2.5 h` and `1:20:00` do."""
    value, unit = cells.quantity(cell) or (0, "")
    return value * (measures.time_scale(unit) or 0) >= _LONGER_THAN_A_STEP


def _unnamed_metric(table: NamedTable) -> dict[int, Measure]:
    """The one column of figures that is left, if its cells or the caption give it a unit."""
    sheet, candidates = table.sheet, unnamed_figures(table)
    if "size_bytes" in table.columns and "bandwidth" in table.columns:
        header = table.header("bandwidth")
        problem = f"{sheet.name}: {header} may be nccl-tests' busbw or its algbw."
        raise choose_one(problem, (f"{role}={header}" for role in BANDWIDTH_ROLES))
    if any(re.search("busb(?:w|andwidth)", squeezed(header)) for header in sheet.headers):
        raise InputError(
            f"{sheet.name}: gives bandwidths, but not the message size of each. Give the "
            "benchmark's own logs, or columns devices, size (MiB) and bus bandwidth (GB/s)."
        )
    likely = [index for index in candidates if not headers.is_decoy(sheet.headers[index])]
    likely = [i for i in likely if not headers.work_unit(sheet.headers[i])] or likely
    for index in candidates if not likely else ():
        header = sheet.headers[index]
        if used := re.fullmatch(r"(?:total)?(gpu|device|node)(?:hours|days)", squeezed(header)):
            per, scale = "node" if used[1] == "node" else "device", measures.time_scale(header)
            return {index: METRIC_ROLES["run_time"]._replace(scale=scale or 3600, per=per)}
    if len(likely) == 1:
        index = likely[0]
        units, in_header = sheet.figures(index)[1], measures.time_scale(sheet.headers[index])
        if units is None:
            units = table.texts("unit") if "unit" in table.columns else np.array([""])
        measure = measures.stated_measure(max(units)) or caption_measure(sheet)
        is_time = index in sheet.with_role("time")
        if is_time and measure and measure.is_time:  # the header's own unit goes first
            in_caption = measures.time_scale(sheet.caption) or 1
            measure = measure._replace(scale=measure.scale * (in_header or in_caption) / in_caption)
        scale = in_header or 1
        is_long = scale >= 60 or any(map(_is_long, sheet.texts(index)[:50]))
        if is_long and not measure:
            measure = METRIC_ROLES["run_time"]._replace(scale=scale)
        if measure and (measure.is_time or not is_time):
            return {index: measure}
    raise no_metric(sheet, candidates)


def assign_roles(sheet: Sheet, request: ReadOptions) -> NamedTable:
    """Every column's role. Refuses a sheet that leaves the measurement in doubt."""
    table, named = named_roles(sheet, request)
    if table.metrics:
        return table
    table.metrics = _pick_metrics(table, named)
    stated = None if "unit" in table.columns else caption_measure(sheet)
    for index, measure in table.metrics.items():
        if measure == measures.RATE and stated and stated.unit and not stated.is_time:
            table.metrics[index] = stated
            unit = f"{stated.unit} for one {stated.per}" if stated.per else stated.unit
            table.warnings.append(
                f"{sheet.name}: going by the text above it, {sheet.headers[index]} is in {unit}. "
                "If not, put its unit in the header."
            )
    gives_memory = table.knows_model and table.columns.keys() & {"status", "memory"}
    if not (table.metrics or table.is_collective or gives_memory):
        table.metrics = _unnamed_metric(table)
    return table
