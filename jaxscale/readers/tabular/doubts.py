"""Columns whose names allow two readings, judged by what the other columns say."""

import re

import numpy as np

from jaxscale.core.tables import Doubt, steps_shorten
from jaxscale.core.units import format_duration, parse_count
from jaxscale.readers import checks
from jaxscale.readers.checks import RawRows
from jaxscale.readers.measures import (
    FLOPS,
    SECONDS,
    multiplier,
    per_what,
    phrase,
    says_whose,
    time_scale,
)
from jaxscale.readers.request import choose_one, flag
from jaxscale.readers.tabular.headers import work_unit
from jaxscale.readers.tabular.roles import NamedTable, whose_flops
from jaxscale.readers.tabular.sheet import FRAME, squeezed

_LONGEST_STEP = 120.0  # past this, bare figures are more likely milliseconds
# No job keeps one speed over this range of device counts, and up to this many.
_WIDE_RANGE, _MANY_DEVICES = 16, 64
_WORK_UNITS = ("steps/s", "tokens/s", "samples/s", "epochs/s")  # the most telling first


def check_device_total(rows: RawRows, table: NamedTable) -> None:
    """Refuse a `GPUs` column that behaves like the count in one node."""
    if not table.columns.keys() >= {"nodes", "devices"} or "devices" in table.chosen:
        return
    header = table.header("devices")
    devices, nodes, rate = rows["devices"], rows["nodes"], rows["throughput"]
    if header == "devices" or "total" in squeezed(header) or devices.max() > 16:
        return
    full = devices == devices.max()
    fewest, most = (full & (nodes == pick(nodes[full])) for pick in (np.min, np.max))
    if fewest.any() and rate[most].max() > 1.3 * rate[fewest].max():
        raise choose_one(
            f"{table.sheet.name}: {header} stays at {devices.max():g} while nodes and throughput "
            "grow, so it may count one node's devices.",
            [f"devices_per_node={header}", f"devices={header}"],
        )


def _batch_is_global(batch: np.ndarray, rows: RawRows) -> tuple[bool, bool]:
    """Whether a plain `batch size` is the whole job's, and whether the other columns prove it."""
    if rows.keys() & {"global_batch", "batch_per_device"}:
        return "global_batch" not in rows, True
    replicas, seen = rows.replicas, checks.batch_by_rate(rows)
    if (np.abs(seen / (batch * replicas * rows.filled("accumulation")) - 1) < 0.1).all():
        return False, True
    if (np.abs(seen / batch - 1) < 0.1).all():
        return True, True
    if (batch % replicas != 0).any():
        return False, True
    if len(set(batch / replicas)) < len(set(batch)):
        return True, len(set(batch / replicas)) == 1
    return steps_shorten(rows["step_time"], replicas), False


def place_batch(rows: RawRows, table: NamedTable) -> list[str]:
    """Make a plain `batch size` the global batch or the micro-batch. Warns if it was a guess."""
    names = ("global_batch", "batch_per_device")
    if "batch" not in rows or any(np.array_equal(rows["batch"], rows[name]) for name in names):
        return []
    is_global, proven = _batch_is_global(rows["batch"], rows)
    role, other = names if is_global else reversed(names)
    rows.setdefault(role, rows["batch"])
    header = table.header("batch")
    remedy = f"If it is not, add {flag('--column', f'{other}={header}')}."
    return [] if proven else [f"{table.sheet.name}: {header} was read as {role}. {remedy}"]


def place_tokens(rows: RawRows) -> None:
    """Turn a step's tokens into its global batch, also where they stand under that name."""
    batch = rows["global_batch"]
    if "global_batch" in rows and "unit" in rows:
        by_rate = np.abs(rows["throughput"] * rows["step_time"] / batch - 1) < 0.1
        is_large = batch >= checks.LEAST_TOKEN_BATCH
        if ((rows["unit"] == "tokens/s") & (by_rate | is_large)).all():
            rows["tokens_per_step"] = rows.pop("global_batch")
    if "tokens_per_step" in rows and "global_batch" not in rows:
        samples = rows["tokens_per_step"] / rows["sequence_length"]
        if (samples % 1 == 0).all():
            rows["global_batch"] = samples


def divide_run_time(rows: RawRows, table: NamedTable) -> None:
    """Turn the time of a whole run into a step time or a rate, where a column counts its work."""
    if not any(measure.unit == "runs/s" for measure in table.metrics.values()):
        return
    sheet = table.sheet
    counters = {work_unit(name): i for i, name in enumerate(sheet.headers) if sheet.is_numeric(i)}
    if (unit := next(filter(counters.__contains__, _WORK_UNITS), None)) is None:
        return
    work, written = sheet.figures(counters[unit])
    if written is None:
        work = work * multiplier(sheet.headers[counters[unit]])
    else:
        work = work * [parse_count(f"1{suffix}", sheet.name) for suffix in written]
    sheet.refuse(counters[unit], ~(work > 0), "Write a number above zero.")
    if unit == "steps/s":
        rows["step_time"] = 1 / (rows.pop("throughput") * work)
        del rows["unit"]
    else:
        rows["throughput"], rows["unit"][:] = rows["throughput"] * work, unit


def _is_constant(ratio: np.ndarray) -> bool:
    known = ratio[np.isfinite(ratio)]
    return len(known) > 1 and known.max() < 1.05 * known.min()


def _proven_factor(rows: RawRows, table: NamedTable) -> np.ndarray | None:
    """What makes a rate the whole job's, where another column proves it."""
    devices, rate = rows["devices"], rows["throughput"]
    counts = [np.ones(rows.length), devices, rows.replicas, rows["nodes"]]
    ratio = rows.batch / checks.batch_by_rate(rows)
    if "tokens_per_step" in rows:
        ratio = rows["tokens_per_step"] / (rate * rows["step_time"])
    for count in counts if np.ptp(devices) else counts[:1]:
        if np.fmax.reduce(np.abs(ratio / count - 1)) < 0.05:
            return count
    # A speedup follows the whole job's rate, and an efficiency one device's.
    for index, name in enumerate(map(phrase, table.sheet.headers)):
        each = re.search(r"\b(?:efficiency|[mh]fu)\b", name)
        if (each or re.search(r"\bspeed ?up\b", name)) and devices.max() >= 2 * devices.min():
            whole = table.sheet.numbers(index) * (devices if each else 1)
            for count in counts[:2]:
                if _is_constant(whole / (rate * count)) and np.ptp(devices[whole > 0]) > 0:
                    return count
    return None


def _are_anyones_flops(rows: RawRows, table: NamedTable, index: int) -> bool:
    """Whether a column is in FLOP/s, and neither its cells nor its growth say whose they are."""
    devices, rate = rows["devices"], rows["throughput"]
    if FLOPS not in set(rows.get("unit", ())) or devices.max() == 1:
        return False
    written = table.texts("unit") if "unit" in table.columns else table.sheet.figures(index)[1]
    # With no prefix, it is the unit that `read --csv` writes beside the whole job's rate.
    if written is not None and any(unit == FLOPS or says_whose(unit) for unit in set(written)):
        return False
    return not np.nanmax(rate[devices > devices.min()], initial=0) > 1.2 * rate[devices.argmin()]


def settle_rate(rows: RawRows, table: NamedTable) -> list[Doubt]:
    """Make the whole job's a rate that does not say it is one device's, but is."""
    unmarked = [i for i, m in table.metrics.items() if not (m.per or m.is_time or m.inverse)]
    if not unmarked or "metric" in table.chosen or "group" in rows:
        return []
    name, header = table.sheet.name, table.sheet.headers[unmarked[0]]
    # A DataFrame's own `throughput` is the whole job's by definition.
    if (name, header) == (FRAME, "throughput") or re.search(r"(?i)total|global|aggregate", header):
        return []
    if (count := _proven_factor(rows, table)) is not None:
        if (count > 1).any():
            rows["throughput"] = rows["throughput"] * count
            rows.warnings.append(
                f"{name}: the other columns show that {header} is not the whole job's, so it was "
                f"multiplied by up to {count.max():g}."
            )
        return []
    devices, flat = rows["devices"], checks.is_flat(rows)
    is_wide = devices.max() >= max(_WIDE_RANGE * devices.min(), _MANY_DEVICES)
    never_gains = rows["throughput"].max() < 1.1 * rows["throughput"][devices.argmin()]
    if flat and never_gains and (is_wide or per_what(table.sheet.caption) == "device"):
        rows["throughput"] = rows["throughput"] * devices
        return [Doubt("one_device", name, header, f"add {flag('--column', header)}")]
    if _are_anyones_flops(rows, table, unmarked[0]):
        raise whose_flops(name, header)
    # Hugging Face's Trainer has given its rate of tokens both ways, under one name.
    if flat or header.endswith("train_tokens_per_second"):
        remedy = flag("--column", f"throughput_per_device={header}")
        return [Doubt("whole_job", name, header, f"add {remedy}")]
    return []


def step_doubts(rows: RawRows, table: NamedTable) -> tuple[Doubt, ...]:
    """As `checks.step_doubts`. Cells in several units were probably copied from several jobs."""
    if not checks.step_doubts(rows, ""):
        return ()
    units = [table.sheet.figures(index)[1] for index in table.metrics]
    mixed = any(written is not None and len(set(written)) > 1 for written in units)
    if table.knows_model and not mixed:
        return ()
    return checks.step_doubts(rows, table.sheet.name, mixed)


def of_times(rows: RawRows, table: NamedTable) -> list[str]:
    """Warnings for times that may have been meant in another way."""
    warnings, name = [], table.sheet.name
    for index, measure in table.metrics.items():
        header = table.sheet.headers[index]
        if measure.unit == "runs/s" and "runs/s" in rows.get("unit", ()):
            warnings.append(
                f"{name}: {header} was read as the time of the same total work in every row. If "
                f"each ran the same number of steps, add {flag('--column', f'step_time={header}')}."
            )
        bare = measure == SECONDS and time_scale(header) is None and not table.knows_model
        if bare and (least := np.fmin.reduce(rows["step_time"])) > _LONGEST_STEP:
            warnings.append(
                f"{name}: {header} was read in seconds, so a step takes at least "
                f"{format_duration(least)}. If it is not, name its unit, as in `{header} (ms)`."
            )
    return warnings
