"""The posterior of transformers of known shape. Its runs may mix layouts and models, or be none."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.columns import about
from jaxscale.core.errors import InputError
from jaxscale.core.frameworks import FRAMEWORKS
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.scale import Scale
from jaxscale.core.units import GENERATING_UNITS, format_gib
from jaxscale.fitting.blanks import Columns
from jaxscale.fitting.posterior import MEASURED, Known, Parts, Posterior, Usual
from jaxscale.fitting.prediction import far_beyond
from jaxscale.fitting.request import CLUSTER_COLUMNS, MODEL_COLUMNS, node_columns
from jaxscale.fitting.rows import RATINGS, Rows
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.knees import unseen_loss
from jaxscale.fitting.transformer import figures, recipes, words
from jaxscale.fitting.transformer.calibration import Calibration, Outcomes, calibrate, prior
from jaxscale.fitting.transformer.description import describe, labels, models_of
from jaxscale.fitting.transformer.utilisation import mfu, tokens_per_flop
from jaxscale.laws.timing import Step

# What a prediction keeps of the reference run.
_KEPT = (*MODEL_COLUMNS, *CLUSTER_COLUMNS, *about("layout"), "model_parallel")
# The guesses at it that a prediction keeps too. Flash attention and sequence parallelism are on.
_GUESSED = (
    "batch_per_device",
    "sequence_length",
    "sharding",
    "recompute",
    "precision",
    "fused_loss",
    "expert_overlap",
    "expert_tensor_parallel",
)
# The runs of one job may differ in these: a group may be the whole job, and logs round.
_LOOSE = ("shard_size", "params", "device_memory")


def timed(table: pd.DataFrame) -> np.ndarray:
    """A mask of the runs with a rate or a step time. Others have a peak memory, or ran out."""
    blank = np.full(len(table), np.nan)
    rates, times = table.get("throughput", blank), table.get("step_time", blank)
    return pd.notna(np.asarray(rates)) | pd.notna(np.asarray(times))


def is_one_job(table: pd.DataFrame) -> bool:
    """Whether the runs differ only in their device counts and their batches."""
    columns = Columns(table)
    return all(len(columns.distinct(name)) <= 1 for name in _KEPT if name not in _LOOSE)


def missing_for_step_time(table: pd.DataFrame) -> str | None:
    """The flag without which the runs' figures say nothing of how much work a second is."""
    columns = Columns(table)
    unit = np.where(pd.notna(columns["throughput"]), columns.texts("unit", "samples/s"), "")
    no_tokens = timed(table) & (unit != "tokens/s")
    model = models_of(columns)
    # A trace knows the work of a sample, and a shape that of a token.
    needs_length = np.where(model.traced, unit == "tokens/s", no_tokens & (model.patches == 0))
    if (needs_length & pd.isna(columns["sequence_length"])).any():
        return "--sequence-length"
    if np.isin(unit, GENERATING_UNITS).any():
        return "runs of plain training, whose steps hold no generation"
    is_other = ~np.isin(unit, ["", "samples/s", "tokens/s"])
    if (is_other & np.isnan(columns.numbers("step_time"))).any():
        return f"a step time, or a rate in samples or tokens and not in {unit[is_other][0]}"
    batch = np.fmax(columns.numbers("batch_per_device"), columns.numbers("global_batch"))
    no_work = no_tokens & (unit != "samples/s") & np.isnan(batch * columns.numbers("step_time"))
    batch_flags = "--batch-per-device; or, if it was held, --global-batch with --scaling strong"
    return batch_flags if no_work.any() else None


def flops_as_tokens(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """`throughput` and `unit` in tokens a second, for runs in FLOP/s whose length is known."""
    columns = Columns(table)
    is_flops = columns.texts("unit", "") == "FLOP/s"
    if not is_flops.any() or pd.isna(columns["sequence_length"]).any():
        return {}
    rate = columns.numbers("throughput")
    tokens = rate * tokens_per_flop(describe(columns))
    is_known = is_flops & np.isfinite(tokens)
    unit = np.where(is_known, "tokens/s", table["unit"])
    return {"throughput": np.where(is_known, tokens, rate), "unit": unit}


def _step_times(columns: Columns, rows: Rows) -> np.ndarray:
    """Seconds for a step of each row's batch. A rate holds even where the batch is a guess."""
    unit = columns.texts("unit", "samples/s")
    per_sample = np.select(
        [unit == "tokens/s", unit == "samples/s"], [rows.layout.sequence_length, 1], np.nan
    )
    from_rate = rows.layout.global_batch * per_sample / columns.numbers("throughput")
    return np.where(np.isnan(from_rate), columns.numbers("step_time"), from_rate)


def _timers(columns: Columns, rows: Rows, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wait for data and the gradient sync, in a step of `times`.

    A log's sync timer misses what ZeRO-2 and FSDP send inside the passes. A trace's has that, but
    also the traffic of a split model.
    """
    layout, scale = rows.layout, times / columns.numbers("step_time")
    is_whole = (layout.model_parallel == 1) & (layout.expert_parallel == 1)
    is_exact = np.where(columns.numbers("communication_time") >= 0, is_whole, layout.sharding < 2)
    sync = columns.numbers("sync_time") - columns.numbers("straggler_time", 0)
    return columns.numbers("data_time") * scale, np.where(is_exact, sync * scale, np.nan)


@dataclass(frozen=True, eq=False)
class TransformerFit(Posterior):
    """A `Calibration` as a posterior.

    Attributes:
        table: the runs, with what the user said of them.
        series: the scaling fit of those that were timed, if they are one job at several sizes.
        memory: that of a measured device, where a user says so.
    """

    table: pd.DataFrame
    calibration: Calibration
    series: TrainingFit | None = None
    memory: float | None = None

    @cached_property
    def runs(self) -> Rows:
        if self.calibration.runs is None:
            return Rows.of(Model(0.0), Layout(1.0), Cluster()).take(slice(0))
        rows = self.calibration.runs
        rows = rows.replace(labels=labels(Columns(self.table), rows))
        return rows.at(nodes=np.where(rows.layout.nodes > 0, rows.layout.nodes, rows.full_nodes))

    @property
    def step_times(self) -> np.ndarray:
        outcomes = self.calibration.outcomes
        return np.empty(0) if outcomes is None else outcomes.step_time

    @cached_property
    def fitted(self) -> np.ndarray:
        return np.asarray(self.calibration.step(self.runs).total)

    @property
    def outliers(self) -> np.ndarray:
        marked = self.usual.runs[self.series.outliers] if self.series else []
        return np.isin(np.arange(len(self.runs)), marked)

    @property
    def converged(self) -> bool:
        return self.calibration.converged

    @cached_property
    def reference(self) -> int:
        """The run that predictions resemble unless told: the largest model's largest and best."""
        rows, utilisation = self.runs, np.nan_to_num(mfu(self.runs, self.step_times))
        order = np.lexsort((utilisation, rows.layout.devices, rows.model.params, utilisation > 0))
        return int(order[-1])

    @cached_property
    def known(self) -> Known:
        if not len(self.runs):
            return Known("tokens/s")
        columns, layout = Columns(self.table), self.runs.layout
        units = set(columns.texts("unit", "samples/s")[pd.notna(columns["throughput"])])
        if self.series is not None:
            units = {self.series.job.unit}
        crossed = (layout.nodes > 1) & (layout.devices > layout.model_parallel)
        return Known(
            "samples/s" if units == {"samples/s"} else "tokens/s",
            hardware=not self.runs.doubt.flops[self.reference],
            network=bool(crossed.any() or (self.series and self.series.boundary_measured)),
        )

    def _usual_columns(self) -> dict[str, Any]:
        columns, run = Columns(self.table), self.runs.take(self.reference)
        stated = {name: columns[name].tolist()[self.reference] for name in (*_KEPT, "memory_kind")}
        usual = {name: value for name, value in stated.items() if pd.notna(value)}
        if str(usual.get("model")).endswith(".json"):  # the file may be gone
            usual |= {name: float(size[0]) for name, size in run.model._asdict().items()}
        if run.layout.tensor_parallel[0] == 1:  # it meant nothing there, whatever the log said
            usual.pop("sequence_parallel", None)
        if usual.get("adapter") == "none":  # so that a rank alone still means LoRA
            usual.pop("adapter")
        if usual.get("shard_size", 0) >= run.layout.devices[0]:
            usual.pop("shard_size")
        if self.known.hardware:
            usual |= {name: float(getattr(run.cluster, name)[0]) for name in RATINGS}
            usual["device_memory"] = float(run.cluster.memory[0])
        if self.memory:
            usual["device_memory"] = self.memory
        usual["devices_per_node"] = int(run.cluster.devices_per_node[0])
        return usual | {"gradient_width": float(run.layout.gradient_width[0])}

    @cached_property
    def usual(self) -> Usual:
        if not len(self.runs):
            return Usual({}, np.empty(0, int), np.empty(0, int))
        columns, layout = self._usual_columns(), self.runs.layout
        if self.series is not None:
            runs = np.flatnonzero(timed(self.table))
            return Usual(columns, runs, runs[self.series.on_curve], self.series.job.scaling)
        table, alike = Columns(self.table), timed(self.table)
        for name in (name for name in _KEPT if name in table and name not in _LOOSE):
            alike &= table.texts(name) == table.texts(name)[self.reference]
        alike[self.reference] = True
        held = np.ptp(layout.global_batch) == 0 and np.ptp(layout.devices) > 0
        scaling = "strong" if held else "weak"
        return Usual(columns, np.flatnonzero(alike), np.array([self.reference]), scaling)

    @cached_property
    def origin(self) -> Offer | None:
        if not len(self.runs):
            return None
        usual = self.usual.columns
        return Offer(
            MEASURED,
            usual["devices_per_node"],
            accelerator=catalogue().identify(str(self.runs.accelerator[self.reference])),
            memory=usual.get("device_memory"),
            inter_node_bandwidth=usual.get("link"),
        )

    def time_draws(self, rows: Rows, repeat: int | None = 0) -> np.ndarray:
        draws = self.calibration.time_draws(rows, repeat)
        if self.series is None:
            return draws
        beyond = np.maximum(np.log2(rows.layout.devices / self.series.runs.devices.max()), 0)
        return draws * np.exp(np.outer(beyond, unseen_loss(draws.shape[1])))

    def fullness_draws(self, rows: Rows) -> np.ndarray:
        return self.calibration.fullness_draws(rows)

    def coefficients(self, rows: Rows) -> Coefficients:
        return self.calibration.coefficients(rows)

    def cluster(self, rows: Rows) -> Cluster:
        return self.calibration.cluster(rows)

    def steps(self, rows: Rows) -> Step:
        step = Step(*(part[:, None] for part in self.calibration.step(rows)))
        return step._replace(unexplained=0 * step.total)  # it stretches all parts alike

    def refuse(self, changes: Mapping[str, Any]) -> None:
        if changes.get("loader_speed", 1) < 1 and not self.calibration.loader_wait:
            raise InputError(
                "--scale loader_speed: the loader is taken to keep up with a model of known shape, "
                "so these runs cannot tell what a slower one would do. Time it alone."
            )

    def describe(self, table: Columns, node: Offer | None, typed: Set[str] | None) -> Rows:
        if node is not None and node.accelerator is None and not len(self.runs):
            raise InputError(
                f"--offers: {node.name} names no accelerator, and no run was measured. Add a "
                "column accelerator, with names from `jaxscale hardware`."
            )
        rows = describe(table, chosen=typed is not None).replace(node=node)
        if len(self.runs):
            rows = self._as_guessed(rows, table, typed)
        speed = node.relative_speed if node and node.accelerator is None else None
        return rows.scaled(Scale(compute_speed=speed, memory_bandwidth=speed)) if speed else rows

    def _as_guessed(self, rows: Rows, table: Columns, typed: Set[str] | None) -> Rows:
        """What had to be guessed of the reference run is the same elsewhere, and as doubtful."""
        run = self.runs.take(self.reference)
        same = (rows.model.params == run.model.params) & (rows.accelerator == run.accelerator)
        same &= rows.layout.model_parallel == run.layout.model_parallel
        layout, doubt = {}, {}
        for name in _GUESSED:
            now, was = getattr(rows.layout, name), getattr(run.layout, name)
            kept = same & (name not in table)
            if name == "batch_per_device":  # it is filled in before this, from the run
                kept = same & (now == was) & (typed is not None and name not in typed)
            if name.startswith("expert"):
                kept &= rows.layout.expert_parallel == run.layout.expert_parallel
            layout[name] = np.where(kept, was, now)
            if name in rows.doubt._fields:
                doubt[name] = np.where(kept, getattr(run.doubt, name), getattr(rows.doubt, name))
        assumed = {**rows.assumed}
        for name in assumed.keys() & run.assumed.keys() & layout.keys():
            assumed[name] = np.where(same & (name not in table), run.assumed[name], assumed[name])
        changed = rows.layout._replace(**layout)
        rows = rows.replace(layout=recipes.with_state(table, rows.framework, rows.model, changed))
        said = labels(table, rows)
        if "optimizer" in assumed:
            assumed["optimizer"] = np.where(
                pd.isna(assumed["optimizer"]), np.array(None), said["optimizer"]
            )
        return replace(rows, doubt=rows.doubt._replace(**doubt), assumed=assumed, labels=said)

    def columns(self, rows: Rows, step_time: np.ndarray, level: float) -> dict[str, Any]:
        """Efficiency is against the best MFU on the fewest devices, or else of one device alone."""
        utilisation, devices = mfu(rows, step_time), self.runs.layout.devices
        if (ran := self.step_times > 0).any():
            smallest = ran & (devices == devices[ran].min())
            efficiency = utilisation / mfu(self.runs, self.step_times)[smallest].max()
        else:
            efficiency = figures.own_work(self.calibration.step(rows))
        return {
            "efficiency": efficiency,
            "mfu": np.where(rows.doubt.flops == 0, utilisation, np.nan),
            **figures.layout_columns(rows),
            **figures.memory_columns(self.calibration, rows, level),
        }

    def breakdown(self, rows: Rows, predicted: Mapping[str, Any]) -> list[Parts]:
        return figures.breakdowns(self.calibration, rows, predicted)

    def assumptions(self, rows: Rows) -> list[str]:
        if self.calibration.loader_wait:
            return [
                *words.assumptions(rows.assumed),
                "each sample waits for data as long as it did",
            ]
        loader = ["the loader keeps up already"] * (rows.scale.loader_speed != 1)
        loader = loader or ["a loader that keeps up"] * bool(rows.model.traced.any())
        return words.assumptions(rows.assumed) + loader

    def cautions(self, rows: Rows) -> list[str]:
        unseen = ~self.calibration.knows_accelerator(rows)
        found = [*map(words.unseen_accelerator, np.unique(rows.accelerator[unseen]))]
        unknown = {*rows.framework.tolist()} - {"", *FRAMEWORKS, *self.runs.framework.tolist()}
        found += map(words.unknown_framework, sorted(unknown))
        found += words.framework_traps(rows) + words.trace_doubts(rows, self.runs)
        own, asked = self.runs.layout.devices.max(initial=0), rows.layout.devices.max()
        found += far_beyond(own, asked, self.series is not None)
        real = own and not np.any(self.table.get("emulated", False))
        for name, given in (("framework", "--framework"), ("accelerator", "--measured-on")):
            named = {*getattr(rows, name).tolist()} - {""}
            if named and real and not getattr(self.runs, name)[self.reference]:
                found.append(
                    f"The runs name no {name}, so {min(named)[:80]} is taken to be another one. If "
                    f"they used it, fit again with {given}."
                )
        fitting = (self.calibration.fits(rows.take(part)).max() >= 0.5 for part in rows.blocks())
        if not any(fitting):
            peaks = self.calibration.peak(rows)
            found.append(
                f"No layout here is likely to fit: the least takes {format_gib(peaks.min())}, and "
                f"a device has {format_gib(rows.cluster.memory[peaks.argmin()])}. `jaxscale plan` "
                "searches all layouts."
            )
            if np.any(rows.model.traced & (rows.model.recomputed_flops == 0)):
                found[-1] += " Checkpointing each block would cut the activations: trace it again."
        return found

    def measured_on(self, node: Offer | None, memory: float | None) -> "TransformerFit":
        was = self.origin and self.origin.accelerator
        if node and was and node.accelerator != was:
            raise InputError(
                f"--measured-on: this fit was measured on {was.name}, not {node.name}. Fit again "
                "to correct that, or ask about other devices with --hardware."
            )
        if node is None or self.known.hardware:
            return replace(self, memory=memory) if memory else self
        # The stored rows hold the gradient's width, which an older table may not.
        table = self.table.assign(
            accelerator=node.accelerator and node.accelerator.name,
            gradient_width=self.runs.layout.gradient_width,
        )
        return replace(fit_transformer(table, node), series=self.series, memory=memory)

    def below(self, devices: float) -> "TransformerFit":
        kept, known = self.runs.layout.devices < devices, self.calibration
        assert known.outcomes is not None
        outcomes = Outcomes(*(column[kept] for column in known.outcomes))
        series = self.series and replace(
            self.series, runs=self.series.runs.take(self.series.runs.devices < devices)
        )
        rest = Calibration(known.priors, self.runs.take(kept), outcomes)
        return TransformerFit(self.table[kept], rest, series)


@cache
def without_runs() -> TransformerFit:
    """What the published runs alone say. `estimate` predicts from it."""
    return TransformerFit(pd.DataFrame(), prior())


def fit_transformer(table: pd.DataFrame, node: Offer | None) -> TransformerFit:
    """Calibrate on the runs: their times, their peak memory, and which of them ran out."""
    if missing := missing_for_step_time(table):
        raise InputError(
            f"the runs' speed cannot be set against the model's work without {missing}. Give that."
        )
    if node is not None:
        told = node_columns(node)
        if not node.provider:  # only a cloud's node is known whole
            del told["devices_per_node"]
        table = table.fillna(told).assign(**{k: v for k, v in told.items() if k not in table})
    columns = Columns(table)
    rows, ran_out = describe(columns), columns.texts("status") == "oom"
    times, memory = _step_times(columns, rows), columns.numbers("memory")
    calibration = calibrate(rows, times, memory, ran_out, *_timers(columns, rows, times))
    return TransformerFit(table.reset_index(drop=True), calibration)
