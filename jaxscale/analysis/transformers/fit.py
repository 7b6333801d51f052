"""The fit of runs whose models' shapes are known. They may mix layouts and models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.analysis.transformers import predictions, requests
from jaxscale.analysis.transformers.requests import CLUSTER_COLUMNS, MODEL_COLUMNS, Request
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.errors import InputError
from jaxscale.core.tables import DEGREES
from jaxscale.core.units import DTYPE_BYTES
from jaxscale.diagnosis import layout_words as words
from jaxscale.diagnosis.next_layout import next_layouts
from jaxscale.diagnosis.utilisation import Standing, standings
from jaxscale.fitting import transformer
from jaxscale.fitting.scaling.job import Facts
from jaxscale.fitting.transformer import Calibration, Rows
from jaxscale.readers.keywords import LAYOUT_COLUMNS

_KEPT = (*MODEL_COLUMNS, *CLUSTER_COLUMNS, *LAYOUT_COLUMNS, "model_parallel", "sequence_length")
_FROM_FACTS = (
    "params", "devices_per_node", "sharding", "shard_size", "model_parallel", "sequence_length",
    "link", "unit",
)  # fmt: skip


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    return table.reindex(columns=[name])[name].to_numpy(float, na_value=np.nan)


def _words(table: pd.DataFrame, name: str, blank: str) -> np.ndarray:
    return table.reindex(columns=[name])[name].to_numpy(object, na_value=blank)


def _with_facts(table: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """`table`, with the user's facts where it is blank."""
    names = list(_FROM_FACTS)
    if not table.reindex(columns=["batch_per_device", "global_batch"]).notna().any(axis=None):
        names += ["batch_per_device", "accumulation", "global_batch"]
    known = {name: getattr(facts, name) for name in names if getattr(facts, name) is not None}
    return table.assign(
        **{
            name: table[name].where(table[name].notna(), value) if name in table else value
            for name, value in known.items()
        }
    )


def is_one_job(table: pd.DataFrame) -> bool:
    """Whether the runs differ only in their device counts and their batches."""
    settings = table[[name for name in _KEPT if name in table]]
    settings = settings.drop(columns=["shard_size", "params", "device_memory"], errors="ignore")
    return bool((settings.nunique() <= 1).all())


def missing_for_step_time(table: pd.DataFrame, facts: Facts) -> str | None:
    """The flag without which the runs' figures say nothing of how much work a second is."""
    table = _with_facts(table, facts)
    rate, time = (~np.isnan(_numbers(table, name)) for name in ("throughput", "step_time"))
    unit = _words(table, "unit", "samples/s")
    in_tokens, in_samples = rate & (unit == "tokens/s"), rate & (unit == "samples/s")
    batch = np.fmax(_numbers(table, "batch_per_device"), _numbers(table, "global_batch"))
    if ((rate | time) & ~in_tokens & np.isnan(_numbers(table, "sequence_length"))).any():
        return "--sequence-length"
    if (
        (rate | time) & ~in_tokens & ~in_samples & np.isnan(batch * _numbers(table, "step_time"))
    ).any():
        return "--batch-per-device"
    return None


def _step_times(table: pd.DataFrame, rows: Rows) -> np.ndarray:
    """Seconds for a step of each row's batch. A rate holds even where the batch is a guess."""
    unit = _words(table, "unit", "samples/s")
    per_sample = np.select(
        [unit == "tokens/s", unit == "samples/s"], [rows.layout.sequence_length, 1], np.nan
    )
    from_rate = rows.layout.global_batch * per_sample / _numbers(table, "throughput")
    return np.where(np.isnan(from_rate), _numbers(table, "step_time"), from_rate)


@dataclass(frozen=True, eq=False)
class TransformerFit:
    """The priors for transformers, updated by runs.

    Attributes:
        table: the runs, with what the user said of them.
    """

    table: pd.DataFrame
    calibration: Calibration

    @property
    def rows(self) -> Rows:
        """The runs, with their blanks filled."""
        assert self.calibration.runs is not None
        return self.calibration.runs

    @property
    def step_times(self) -> np.ndarray:
        """Each run's, or NaN."""
        assert self.calibration.outcomes is not None
        return self.calibration.outcomes.step_time

    @property
    def unit(self) -> str:
        """That of the predicted throughput: the runs' own, or else tokens a second."""
        rated = self.table[~np.isnan(_numbers(self.table, "throughput"))]
        units = _words(rated, "unit", "samples/s")
        return "samples/s" if len(units) and (units == "samples/s").all() else "tokens/s"

    @cached_property
    def reference(self) -> int:
        """The run that predictions resemble unless told: the largest model's largest and best."""
        rows, utilisation = self.rows, np.nan_to_num(transformer.mfu(self.rows, self.step_times))
        return int(
            np.lexsort((utilisation, rows.layout.devices, rows.model.params, utilisation > 0))[-1]
        )

    @cached_property
    def usual(self) -> dict[str, Any]:
        """The columns that predictions keep, and under `devices` the counts that they are for."""
        run, layout = self.table.iloc[self.reference], self.rows.take(self.reference).layout
        usual = {name: run[name] for name in (*_KEPT, "memory_kind") if pd.notna(run.get(name))}
        if str(usual.get("model")).endswith(".json"):  # the file may be gone
            model = self.rows.take(self.reference).model
            usual |= {name: float(size[0]) for name, size in model._asdict().items()}
        if layout.tensor_parallel[0] == 1:  # it meant nothing there, whatever the log said
            usual.pop("sequence_parallel", None)
        if usual.get("shard_size", 0) >= run["devices"]:
            usual.pop("shard_size")
        usual["devices"] = [int(run["devices"]) * times for times in (2, 4, 8)]
        usual["devices_per_node"] = int(self.rows.cluster.devices_per_node[self.reference])
        usual |= {
            name: float(getattr(layout, name)[0]) for name in ("batch_per_device", "accumulation")
        }
        everyone = self.rows.layout
        if np.ptp(everyone.global_batch) == 0 and np.ptp(everyone.devices) > 0:
            usual["global_batch"] = float(layout.global_batch[0])
        return usual

    @cached_property
    def standings(self) -> tuple[Standing, ...]:
        """Each timed run, beside what such a layout usually reaches."""
        return standings(self.rows, self.step_times)

    def request(
        self, layouts: Any = None, hardware: str | Offer | None = None, **columns: Any
    ) -> Request:
        """The layouts asked for, with what is not said of them as in the reference run."""
        node = hardware if isinstance(hardware, Offer | None) else catalogue().find(hardware)
        usual = self.usual
        if layouts is None and any(columns.get(name) for name in DEGREES):
            usual = {"flash_attention": 1, "sequence_parallel": 1} | usual  # as a plan chooses
        request = requests.make_request(layouts, usual, node, **columns)
        rows, run = request.rows, self.rows.take(self.reference)
        # What had to be guessed of the run is the same on more devices, and as doubtful.
        same = (rows.model.params == run.model.params) & (rows.accelerator == run.accelerator)
        same &= rows.layout.model_parallel == run.layout.model_parallel
        kept = {
            name: np.where(same, getattr(run.layout, name), getattr(rows.layout, name))
            for name in ("sharding", "recompute")
            if name not in request.table
        }
        return request._replace(
            rows=rows.replace(layout=rows.layout._replace(**kept), doubt=rows.doubt)
        )

    def predict(self, request: Request, level: float | str = 0.9) -> pd.DataFrame:
        """A row for each layout. Efficiency is against the best MFU on the fewest devices."""
        utilisation, devices = transformer.mfu(self.rows, self.step_times), self.rows.layout.devices
        timed, usual = utilisation > 0, None
        if timed.any():
            usual = float(utilisation[timed & (devices == devices[timed].min())].max())
        return predictions.predict_layouts(self.calibration, request, level, self.unit, usual)

    def beside(self, scaled: pd.DataFrame) -> tuple[Request, pd.DataFrame]:
        """The scaling fit's predictions, with the memory and the MFU of their layouts.

        For the one layout that was run at several sizes, those runs' own trend sets the speed.
        """
        sizes = scaled[["devices", "nodes", "batch_per_device", "accumulation"]].dropna(axis=1)
        whole: Any = sizes.round().clip(lower=1).astype(int).to_dict("list")
        request = self.request(**whole)
        own = predictions.predict_layouts(self.calibration, request, unit=scaled["unit"].iloc[0])
        work = own["throughput"] * own["step_time"]
        timing = {
            "step_time": work / scaled["throughput"],
            "step_time_low": work / scaled["high"],
            "step_time_high": work / scaled["low"],
            "mfu": (own["mfu"] * scaled["throughput"] / own["throughput"]).fillna(
                scaled.get("mfu", np.nan)
            ),
        }
        kept = scaled[["throughput", "low", "high", "efficiency"]]
        return request, own.assign(**timing, **kept)

    def section(self, request: Request, predicted: pd.DataFrame) -> dict[str, Any]:
        """The `transformer` section of the fit's document."""
        runs = pd.DataFrame(predictions.layout_columns(self.table, self.rows)).assign(
            status=_words(self.table, "status", "ok"),
            step_time=self.step_times,
            fitted_step_time=np.asarray(self.calibration.step(self.rows).total),
            mfu=np.where(
                self.rows.doubt.flops, np.nan, transformer.mfu(self.rows, self.step_times)
            ),
            logged_mfu=transformer.converted_mfu(self.rows, _numbers(self.table, "mfu")),
            memory=_numbers(self.table, "memory"),
            fitted_memory=self.calibration.peak(self.rows),
        )
        usual = pd.DataFrame(self.standings, columns=Standing._fields).set_index("row")
        return {
            "runs": runs.join(usual[["usual_mfu", "usual_mfu_low", "usual_mfu_high"]]),
            "reference": self.reference,
            "pinned": self.calibration.pinned(),
            "breakdown": predictions.breakdowns(self.calibration, request.rows, predicted),
            "table": self.table,
            "calibration": transformer.pack(self.calibration),
        }

    def next_run(self, request: Request) -> dict[str, Any] | None:
        """The cheapest run that would most narrow the largest prediction."""
        target = request.rows.take(int(request.rows.layout.devices.argmax()))
        for run in next_layouts(self.calibration, target, most=1):
            return run._asdict() | {"message": words.next_layout(run)}
        return None


def fit_transformer(table: pd.DataFrame, facts: Facts, node: Offer | None) -> TransformerFit:
    """Calibrate on the runs: their times, their peak memory, and which of them ran out."""
    if missing := missing_for_step_time(table, facts):
        raise InputError(
            f"the runs do not say how many tokens a second they train, so the model's shape cannot "
            f"be set against them. Give {missing}."
        )
    table = _with_facts(table.reset_index(drop=True), facts)
    rows = requests.on_node(transformer.describe(table), node)
    if facts.gradient_dtype or facts.gradient_bytes:
        width = (facts.gradient_bytes or 0) / rows.model.params
        width = np.where(width > 0, width, DTYPE_BYTES[facts.gradient_dtype or "fp32"])
        rows = rows.replace(layout=rows.layout._replace(gradient_width=width))
    ran_out = _words(table, "status", "ok") == "oom"
    times, memory = _step_times(table, rows), _numbers(table, "memory")
    return TransformerFit(table, transformer.calibrate(rows, times, memory, ran_out))
