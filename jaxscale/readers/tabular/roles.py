"""Which column of a sheet plays which part, by its name, its cells and `--column`."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxscale.core.catalogue.models import identify
from jaxscale.core.columns import BOOLEAN_COLUMNS, COLLECTIVE_COLUMNS, RUN_COLUMNS, TEXT_COLUMNS
from jaxscale.core.errors import InputError
from jaxscale.core.units import listing
from jaxscale.readers import measures
from jaxscale.readers.counts import counts_in
from jaxscale.readers.measures import Measure, measure_of
from jaxscale.readers.request import ReadOptions, choose_one, flag
from jaxscale.readers.tabular import cells, headers
from jaxscale.readers.tabular.grid import WIDE_VALUES
from jaxscale.readers.tabular.sheet import Sheet, squeezed

METRIC_ROLES = {
    "throughput": measures.RATE,
    "throughput_per_device": measures.RATE._replace(per="device"),
    "samples_per_second": measures.SAMPLES,
    "tokens_per_second": measures.TOKENS,
    "steps_per_second": measures.STEPS,
    "step_time": measures.SECONDS,
    "epoch_time": Measure("throughput", "epochs/s", inverse=True),
    "run_time": Measure("throughput", "runs/s", inverse=True),
    "tflops_per_device": Measure("throughput", measures.FLOPS, 1e12, per="device"),
}
BANDWIDTH_ROLES = ("bus_bandwidth", "algorithm_bandwidth")
COUNTING_ROLES = ("devices", "replicas", "placement", "devices_per_node", "nodes")
# A table is still of use without these, so a cell that cannot be read is only warned of.
DESCRIPTIVE = frozenset(name for name, column in RUN_COLUMNS.items() if not column.essential)
_ROLES = METRIC_ROLES | RUN_COLUMNS | COLLECTIVE_COLUMNS | dict.fromkeys(BANDWIDTH_ROLES)
# A column of another role has it only if it holds figures: `nodes` may list host names.
_BY_NAME_ALONE = (*TEXT_COLUMNS, *BOOLEAN_COLUMNS, "collective", "link", "metric", "size_bytes")


@dataclass
class NamedTable:
    """A sheet, and the meaning of its columns, each given by its position."""

    sheet: Sheet
    knows_model: bool = False  # a transformer's shape is known, so one fit can span layouts
    columns: dict[str, int] = field(default_factory=dict)
    metrics: dict[int, Measure] = field(default_factory=dict)
    chosen: set[str] = field(default_factory=set)  # the roles that --column gave
    warnings: list[str] = field(default_factory=list)

    @property
    def is_collective(self) -> bool:
        """Whether the rows are all-reduce timings, not training runs."""
        return "size_bytes" in self.columns and bool(self.timing) and not self.metrics

    @property
    def timing(self) -> str:
        """The role that says how long an all-reduce took, if any does."""
        return next((role for role in ("time", *BANDWIDTH_ROLES) if role in self.columns), "")

    def header(self, role: str) -> str:
        """The name of the column that has a role."""
        return self.sheet.headers[self.columns[role]]

    def texts(self, role: str) -> np.ndarray:
        """The cells of the column that has a role."""
        return self.sheet.texts(self.columns[role])

    def take(self, rows: np.ndarray) -> "NamedTable":
        """Only the rows that a mask or a list of positions picks."""
        return replace(self, sheet=self.sheet.take(rows))

    def understood(self) -> list[dict[str, Any]]:
        """What each column was taken for, as `Measurements.files` lists it."""
        line = self.sheet.line if self.sheet.word == "line" else None
        named = [(index, role, "") for role, index in self.columns.items()]
        named += [(index, measure.column, measure.how) for index, measure in self.metrics.items()]
        return [
            {"name": role, "value": f"column {self.sheet.headers[i]!r}", "line": line, "how": how}
            for i, role, how in sorted(named)
        ]


def caption_measure(sheet: Sheet) -> Measure | None:
    """The one measure that the lines above the table spell out."""
    found = {measures.stated_measure(line) for line in sheet.caption.splitlines()} - {None}
    return found.pop() if len(found) == 1 else None


def whose_flops(name: str, header: str) -> InputError:
    """The error for FLOP/s that are not said to be one device's or the whole job's."""
    return choose_one(
        f"{name}: {header} is in FLOP/s, which may be one device's, as frameworks log them, or the "
        "whole job's.",
        [f"throughput_per_device={header}", f"throughput={header}"],
    )


def _unsaid(name: str, header: str, what: str, is_time: bool = True) -> InputError:
    kinds = {"step_time": "the time of one step", "run_time": "the time of the whole run"}
    if not is_time:
        kinds = {"throughput": "the whole job's rate", "steps_per_second": "steps a second"} | kinds
    options = "".join(f"\n  {flag('--column', f'{r}={header}')}  for {k}" for r, k in kinds.items())
    return InputError(f"{name}: does not say what is measured in {what}. Choose one:{options}")


def chosen_measure(name: str, header: str, role: str, caption: Measure | None = None) -> Measure:
    """What a column of the file `name` holds, given the role that `--column` named, if any."""
    stated = measure_of(header) or measures.other_rate(header)
    wanted = METRIC_ROLES[role or "throughput"]
    if wanted.column == "throughput" and not wanted.unit:  # so only the header can give a unit
        if stated is None and measures.is_share(header):
            raise InputError(
                f"{name}: {header} is a share, not a rate. Name a column of samples, tokens or "
                "TFLOP/s, or one of step times."
            )
        is_time = stated.is_time and role if stated else measures.is_duration(header)
        if is_time and (role or not (caption and caption.is_time)):
            raise _unsaid(name, header, f"the column {header!r}, a time")
        if stated and stated.unit == measures.FLOPS and not (role or measures.says_whose(header)):
            raise whose_flops(name, header)
    if not role:
        return stated or caption or measures.RATE._replace(per=measures.per_what(header))
    if stated and stated.unit in (measures.FLOPS, measures.BYTES) and wanted.unit:
        if stated.unit != wanted.unit:
            raise InputError(
                f"{name}: {header} is in {stated.unit}, so it cannot be {role}. Name another "
                "column, or correct its header."
            )
        return stated._replace(per=wanted.per)
    if wanted.is_time:
        if stated and stated.is_time and stated.unit == wanted.unit:
            return stated
        return wanted._replace(scale=measures.time_scale(header) or 1)
    if stated is None or stated.is_time or stated.column != wanted.column or wanted.scale != 1:
        return wanted._replace(per=wanted.per or measures.per_what(header))
    return stated._replace(unit=wanted.unit or stated.unit, per=wanted.per or stated.per)


def _apply_choice(table: NamedTable, choice: str) -> None:
    sheet, (role, _, name) = table.sheet, choice.partition("=")
    if sheet.find(choice) is not None or not name:
        role, name = "", choice
    elif role not in _ROLES:
        raise InputError(
            f"--column: {choice!r} names no column of {sheet.name}, and {role!r} is not a role. "
            f"Write NAME or ROLE=NAME; the roles are: {listing(_ROLES, len(_ROLES))}."
        )
    index = sheet.require(name, "--column")
    if role and role not in METRIC_ROLES:
        table.columns[role] = index
        table.chosen.add(role)
    elif not role and index in sheet.with_role("time"):
        raise no_metric(sheet, [index])
    else:
        caption = caption_measure(sheet)
        table.metrics[index] = chosen_measure(sheet.name, sheet.headers[index], role, caption)
        table.chosen.add("metric")
    if len({measure.column for measure in table.metrics.values()}) < len(table.metrics):
        raise InputError("--column: two columns were chosen for one figure. Choose one of them.")


def names_devices(sheet: Sheet, index: int) -> bool:
    """Whether every cell holds a device count in words, as `8xH100` and `bert-16gpus` do."""
    column = sheet.columns[index][:50]
    if column.dtype != object or not re.search(r"\d", "".join(column)):
        return False
    counts = [counts_in([cell])[0] for cell in column if cell]
    return all(counts) and len(set(counts)) > 1


def _implied_devices(sheet: Sheet, free: list[int]) -> int | None:
    for index in free:
        if headers.may_count_devices(sheet.headers[index]) and sheet.is_numeric(index):
            found = [cells.quantity(cell) for cell in sheet.texts(index)[:50]]
            counts = [pair[0] for pair in found if pair and pair[1].lower() in ("", "gpu", "gpus")]
            # Neither indices, which start at 0, nor model numbers such as 4090.
            if counts and 0 < min(counts) < 1000 and 2 * len(counts) > len(found):
                return index
    return next((index for index in free if names_devices(sheet, index)), None)


def _holds(sheet: Sheet, index: int, role: str) -> bool:
    if role in _BY_NAME_ALONE or sheet.is_numeric(index):
        return True
    return role == "devices" and (sheet.find("devices") == index or names_devices(sheet, index))


def _one_of(sheet: Sheet, role: str, found: list[int]) -> int:
    if all((sheet.texts(index) == sheet.texts(found[0])).all() for index in found[1:]):
        return found[0]
    exact = [index for index in found if squeezed(sheet.headers[index]) == squeezed(role)]
    if role in ("time", *DESCRIPTIVE) or (len(exact) == 1 and role not in ("devices", "nodes")):
        return (exact or found)[0]
    role = {"batch": "batch_per_device", "replicas": "devices"}.get(role, role)
    problem = f"{sheet.name}: several columns could be {role}, and they differ."
    raise choose_one(problem, (f"{role}={sheet.headers[index]}" for index in found))


def _gives_shapes(table: NamedTable) -> bool:
    """Whether the rows give their models' shapes, or name models whose shapes can be had."""
    if table.columns.keys() >= {"layers", "hidden"}:
        return True
    if "model" not in table.columns:
        return False
    names = table.sheet.distinct(table.columns["model"])[1]
    return all(name.endswith(".json") or identify(name) for name in names)


def named_roles(sheet: Sheet, request: ReadOptions) -> tuple[NamedTable, list[int]]:
    """The roles that names and `--column` give, and the columns that are named as metrics."""
    table = NamedTable(sheet)
    for choice in request.columns:
        _apply_choice(table, choice)
    taken = {*table.columns.values(), *table.metrics}
    found: dict[str, list[int]] = {}
    for index, role in enumerate(map(headers.role_of, sheet.headers)):
        if role and index not in taken and role not in table.chosen and _holds(sheet, index, role):
            found.setdefault(role, []).append(index)
    metrics = found.pop("metric", [])
    has_sizes = "size_bytes" in found or "size_bytes" in table.columns
    if not has_sizes:  # choosing among bandwidths would not help
        found |= {role: found[role][:1] for role in BANDWIDTH_ROLES if role in found}
    table.columns |= {role: _one_of(sheet, role, indices) for role, indices in found.items()}
    table.knows_model = bool(request.model) or _gives_shapes(table)
    if not request.devices and table.columns.keys() & COUNTING_ROLES <= {"nodes"}:
        # A name such as `8xH100` may count the devices too.
        used = {i for role, i in table.columns.items() if role not in ("model", "accelerator")}
        free = [i for i in range(len(sheet.headers)) if i not in {*used, *taken, *metrics}]
        if (implied := _implied_devices(sheet, free)) is not None:
            table.columns["devices"] = implied
    return table, metrics


def unnamed_figures(table: NamedTable) -> list[int]:
    """The numeric columns that have no role, the likeliest to be a measurement first."""
    sheet, used = table.sheet, {index for role, index in table.columns.items() if role != "time"}
    free = [i for i in range(len(sheet.headers)) if i not in used and sheet.is_numeric(i)]
    return sorted(free, key=lambda index: headers.is_decoy(sheet.headers[index]))


def no_metric(sheet: Sheet, candidates: list[int]) -> InputError:
    if not candidates:
        return InputError(
            f"{sheet.name}: no column holds a throughput or a step time. The columns are: "
            f"{listing(sheet.headers, 30)}. Add one named throughput, images/s, tokens/s or "
            "step_time."
        )
    timed = [index for index in sheet.with_role("time") if index in candidates]
    header = sheet.headers[(timed or candidates)[0]]
    if not timed and header != WIDE_VALUES:
        return choose_one(
            f"{sheet.name}: no column is named as a throughput or a step time. A column that you "
            "choose is read as the whole job's rate; for a time, write step_time= or epoch_time= "
            "before its name.",
            (sheet.headers[index] for index in candidates),
        )
    what = f"the column {header!r}" if timed else "its cells"
    return _unsaid(sheet.name, header, what, bool(timed))
