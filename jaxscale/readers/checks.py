"""The checks that every row passes, wherever it came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.columns import (
    COLLECTIVE_COLUMNS,
    RUN_COLUMNS,
    TABLE_COLUMNS,
    TEXT_COLUMNS,
    TIMERS,
    holding,
)
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Doubt
from jaxscale.core.values import NUMBER

Place = Callable[[int], str]

WHOLE = frozenset(holding("whole", "switch"))
# No batch of sequences is this large, so a batch that is counts tokens.
LEAST_TOKEN_BATCH = 2**17
_SMALLEST, _LARGEST = 1e-30, 1e30
# A mean rate and a median step time of one run can differ by this share.
_AGREEMENT = 0.1


class RawRows(dict[str, np.ndarray]):
    """A measurement table in the making, by column. An absent column reads as all NaN."""

    def __init__(self, length: int, place: Place, columns: Any = ()) -> None:
        super().__init__(columns)
        self.length, self.place = length, place
        self.warnings: list[str] = []
        self.doubts: list[Doubt] = []

    @classmethod
    def of(cls, records: Sequence[Mapping[str, Any]]) -> "RawRows":
        """From a dictionary for each row, which names its `source`."""
        rows = cls(len(records), lambda row: records[row]["source"])
        for name in {name for record in records for name in record}:
            kind = object if name in (*TEXT_COLUMNS, "group") else float
            rows[name] = np.array([record.get(name) for record in records], kind)
        return rows

    def __missing__(self, name: str) -> np.ndarray:
        return np.full(self.length, np.nan)

    def filled(self, name: str, default: Any = 1) -> np.ndarray:
        """A column, with `default` where it is unknown."""
        return np.where(np.isnan(self[name]), default, self[name])

    @property
    def replicas(self) -> np.ndarray:
        """Copies of the model in each run."""
        return self["devices"] / self.filled("model_parallel")

    @property
    def batch(self) -> np.ndarray:
        """Each run's global batch: as stated, or else by its parts."""
        by_parts = self.replicas * self["batch_per_device"] * self.filled("accumulation")
        return self.filled("global_batch", by_parts)

    def refuse(self, wrong: Any, problem: str, **others: Any) -> None:
        """Raise for the first row that is `wrong`. Its cells, and `others`, fill in `problem`."""
        if np.count_nonzero(wrong):
            row = int(np.argmax(wrong))
            cells = {name: x[row] if np.ndim(x) else x for name, x in {**self, **others}.items()}
            raise InputError(f"{self.place(row)}: {problem.format_map(cells)}")

    def to_frame(self) -> pd.DataFrame:
        """The columns in their usual order, with counts as integers and empty ones left out."""
        kept = {}
        for name in (*(COLLECTIVE_COLUMNS if "size_bytes" in self else RUN_COLUMNS), "group"):
            if name in self and (not (missing := pd.isna(self[name])).all() or name == "devices"):
                is_whole = name in WHOLE and not missing.any()
                kept[name] = self[name].astype(np.int64) if is_whole else self[name]
        return pd.DataFrame(kept, copy=False)


def check_values(name: str, values: np.ndarray, place: Place, label: str = "") -> None:
    """Refuse what column `name` cannot hold. NaN, for unknown, passes."""
    kind = TABLE_COLUMNS[name].values if name in TABLE_COLUMNS else NUMBER
    least, most = 0 if kind.zero else _SMALLEST, kind.most or _LARGEST
    wrong = (values < least) | (values > most)
    if name in WHOLE:
        wrong |= np.floor(values) < values
    if wrong.any():
        row = int(wrong.argmax())
        need = f"a {'whole' if name in WHOLE else 'finite'} number "
        need += "above zero" if least else "of zero or more"
        need += f" and at most {most:,}" if kind.most else ""
        raise InputError(
            f"{place(row)}: {label or name} is {values[row]:.12g}, not {need}. "
            "Correct it or remove the row."
        )


def check_layout(rows: RawRows) -> None:
    """Refuse nodes or replicas that the devices cannot make up."""
    devices, nodes, each = rows["devices"], rows["nodes"], rows["devices_per_node"]
    rows.refuse(
        (devices > nodes * each) | (devices <= (nodes - 1) * each),
        "{devices:g} devices contradict {nodes:g} nodes of {devices_per_node:g}. "
        "Correct or remove one of these columns.",
    )
    rows.refuse(
        nodes > devices,
        "{nodes:.0f} nodes but only {devices:.0f} devices. Give the devices of the whole job, "
        "or add --column devices_per_node=NAME.",
    )
    rows.refuse(
        devices % rows["model_parallel"] > 0,
        "model_parallel {model_parallel:.0f} does not divide {devices:.0f} devices. "
        "Correct one of them.",
    )


def check_batches(rows: RawRows) -> list[str]:
    """Refuse a global batch that its parts do not give. Fills in the accumulation they imply."""
    if "global_batch" not in rows or "batch_per_device" not in rows:
        return []
    micro = rows.replicas * rows["batch_per_device"]
    steps = rows.filled("accumulation", np.maximum(np.round(rows["global_batch"] / micro), 1))
    rows.refuse(
        np.abs(micro * steps / rows["global_batch"] - 1) > 0.01,
        "global_batch {global_batch:g} contradicts replicas {replicas:g} x batch_per_device "
        "{batch_per_device:g} x accumulation {steps:g} = {total:g}. Correct or remove one of "
        "these columns; if several devices share a replica, give --model-parallel.",
        replicas=rows.replicas,
        steps=steps,
        total=micro * steps,
    )
    implied = np.isnan(rows["accumulation"]) & (steps > 1)
    if not implied.any():
        return []
    rows["accumulation"], row = steps, int(implied.argmax())
    return [f"{rows.place(row)}: the batch sizes imply {steps[row]:g} accumulation steps."]


def rounding(values: np.ndarray) -> np.ndarray:
    """One unit in the last printed place of each value, as a share of it."""
    unit = np.zeros_like(values)
    for decimals in (4, 3, 2, 1, 0):
        unit[np.abs(np.round(values, decimals) - values) < 1e-9 * values] = 10.0**-decimals
    return unit / values


def batch_by_rate(rows: RawRows) -> np.ndarray:
    """Samples in one step, going by throughput and step time. NaN where the unit hides it."""
    work, units = rows["throughput"] * rows["step_time"], rows["unit"].astype(object)
    by_tokens = np.where(units == "tokens/s", work / rows["sequence_length"], np.nan)
    return np.where((units == "samples/s") | pd.isna(units), work, by_tokens)


def check_times(rows: RawRows) -> None:
    """Refuse a step time that the throughput, or one of the step's own parts, contradicts."""
    for name in TIMERS:
        rows.refuse(
            rows[name] > rows["step_time"],
            "{name} {part:g} s is longer than step_time {step_time:g} s, of which it is a part. "
            "Correct it, or name its unit in the header, as in `{name} (ms)`.",
            name=name,
            part=rows[name],
        )
    if "throughput" not in rows or "step_time" not in rows:
        return
    batch, seen = rows.batch, batch_by_rate(rows)
    slack = np.log1p(rounding(rows["throughput"]) / 2 + rounding(rows["step_time"]) / 2)
    rows.refuse(
        np.abs(np.log(seen / batch)) > _AGREEMENT + slack,
        "throughput {throughput:g} and step_time {step_time:g} s mean {seen:.4g} samples a step, "
        "which contradicts a global batch of {batch:g}. Correct or remove one of these columns. "
        "Add any accumulation; a rate in tokens needs a unit column, and a rate of one device "
        "--column throughput_per_device=NAME.",
        seen=seen,
        batch=batch,
    )


def check_units(rows: RawRows) -> None:
    """Refuse rates of one group that count different things. No unit is taken for samples."""
    units = [unit if isinstance(unit, str) else None for unit in rows.get("unit", ())]
    if len(set(units)) < 2:
        return
    first: dict[object, int] = {}
    for row in np.flatnonzero(pd.notna(rows["throughput"])).tolist():
        other = first.setdefault(rows["group"][row] if "group" in rows else None, row)
        if (units[row] or "samples/s") != (units[other] or "samples/s"):
            this, that = (f"is in {u}" if u else "has no unit" for u in (units[row], units[other]))
            raise InputError(
                f"{rows.place(row)}: its rate {this}, but that of {rows.place(other)} {that}. "
                "Units cannot be mixed: give every rate the same one, or add --by unit."
            )


def is_flat(rows: RawRows) -> bool:
    """Whether throughput sinks slowly as devices are added, as one device's share does."""
    devices, rate = rows["devices"], rows["throughput"]
    most, fewest = devices.argmax(), devices.argmin()
    # A device loses more of its rate over a wider range of counts.
    least = min(0.6, 0.85 ** np.log2(devices[most] / devices[fewest]))
    return bool(devices[most] >= 2 * devices[fewest] and least < rate[most] / rate[fewest] < 1.05)


def step_doubts(rows: RawRows, source: str, mixed: bool = False) -> tuple[Doubt, ...]:
    """Steps of unknown size that say a job gets slower. `mixed` ones come in several units."""
    sizes = (rows[name] for name in ("throughput", "batch_per_device", "global_batch"))
    if "step_time" not in rows or "group" in rows or any(pd.notna(size).any() for size in sizes):
        return ()
    rate = rows.replicas / rows["step_time"]
    if not rate[rows["devices"].argmax()] < rate[rows["devices"].argmin()]:
        return ()
    settled_by = ("batch_per_device", "global_batch", "scaling")
    # The gradient's size lets a fit weigh the loss against what communication could cost.
    sized = () if mixed else ("params", "gradient_bytes", "model")
    if not mixed and pd.notna(rows["params"]).any():
        return ()
    return (Doubt("no_batch", source, "step_time", "add --scaling weak", settled_by + sized),)
