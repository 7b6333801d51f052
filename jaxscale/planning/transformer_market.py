"""A transformer on each offer. The plan chooses its whole layout, and the law says what fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxscale.analysis.transformers import predictions
from jaxscale.analysis.transformers.requests import Request
from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.errors import InputError
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.tables import DEGREES
from jaxscale.fitting import transformer
from jaxscale.fitting.transformer import Rows
from jaxscale.planning import advice
from jaxscale.planning.basis import Basis
from jaxscale.planning.choices import Choice
from jaxscale.planning.frameworks import ANY_FRAMEWORK, LAUNCHERS, Launch
from jaxscale.planning.goals import Candidate, Option
from jaxscale.planning.limits import MAX_BATCH, Excluded, Limits, rentable
from jaxscale.planning.market import Market, Prices, best_buys
from jaxscale.planning.sensitivity import UPGRADES
from jaxscale.planning.transformer_space import ALL_DEVICES, check_held, transformer_space
from jaxscale.planning.trials import trials
from jaxscale.planning.workload import in_sequences
from jaxscale.readers.keywords import global_batch_of

_USUAL_MOST_NODES = 4096
_USUAL_SEQUENCE_LENGTH, _USUAL_BATCH_TOKENS = 4096, 4 * 2**20
# The columns that the search sets, at values that make a first description unambiguous.
_CHOSEN = {
    "devices": 1,
    "batch_per_device": 1,
    "accumulation": 1,
    "sharding": "none",
    "recompute": "none",
    **dict.fromkeys((*DEGREES, "virtual_stages", "expert_parallel"), 1),
}
_HELD = (*DEGREES, "virtual_stages", "expert_parallel", "sharding", "shard_size", "recompute")
# Each factor of `Scale` that is a rating, and its field of `Cluster`.
_RATINGS = {
    "inter_node_bandwidth": "link",
    "intra_node_bandwidth": "intra_node_bandwidth",
    "compute_speed": "flops",
    "memory_bandwidth": "memory_bandwidth",
}


def _first(fields: Any) -> Any:
    """The first row of a `Model`, a `Layout` or a `Cluster` of arrays."""
    return jax.tree.map(lambda array: float(array[0]), fields)


def _with_layouts(row: Rows, layouts: Layout) -> Rows:
    group = np.where(layouts.shard_size == ALL_DEVICES, 0.0, layouts.shard_size)
    return row.replace(layout=layouts._replace(shard_size=group))


class TransformerMarket(Market):
    """The plan chooses the offer, the devices, every degree, sharding, recompute and the batch.

    Attributes:
        rows: for each candidate, one row with its model and its cluster.
    """

    def __init__(
        self,
        basis: Basis,
        limits: Limits,
        prices: Prices,
        parse_work: Callable[..., Any],
        gradient_dtype: str | None,
    ) -> None:
        super().__init__(limits)
        self.basis, self.calibration, self.rows = basis, basis.calibration, list[Rows]()
        self._notes: list[str] = []
        columns = basis.columns_with(limits.columns)
        self.sequence_length = length = self._sequence_length(columns)
        usual_batch = self._global_batch(columns, length)
        in_samples = partial(in_sequences, length)
        self.work, self.request = parse_work(in_samples, usual_batch)
        stated = limits.global_batch or limits.global_batch_tokens
        self.global_batch = usual_batch if stated or not self.request.critical_batch else None
        self.max_nodes = limits.max_nodes or _USUAL_MOST_NODES
        self.precision = columns.get("precision", "bf16")
        if "precision" not in columns:
            self._notes.append("bf16 (--precision)")

        job = {"sequence_parallel": 1, "flash_attention": 1} | columns | _CHOSEN
        job |= {"sequence_length": length, "precision": self.precision, "shard_size": None}
        self._job, offers = job, prices.chosen(basis.origin)
        if prices.listed and prices.hardware is None:
            offers = best_buys(offers)
        rows = basis.rows_on(offers, job, gradient_dtype)
        self.model: Model = _first(rows[0].model)
        self.model_name = columns.get("model") or f"a {units.format_count(self.model.params)} model"
        self.framework = str(rows[0].framework[0]) or None
        self.launcher = LAUNCHERS.get(self.framework or "", ANY_FRAMEWORK)
        check_held(self.model, length, limits.columns, limits.devices)
        for offer, row in zip(offers, rows, strict=True):
            if self._add(offer, partial(self._candidate, offer, row)):
                self.rows.append(row)
        if self.candidates:
            self.excluded += prices.other_makers(basis.origin)

    def _sequence_length(self, columns: Mapping[str, Any]) -> int:
        if "sequence_length" not in columns:
            self._notes.append(
                f"sequences of {_USUAL_SEQUENCE_LENGTH:,} tokens (--sequence-length)"
            )
        return round(columns.get("sequence_length", _USUAL_SEQUENCE_LENGTH))

    def _global_batch(self, columns: Mapping[str, Any], length: int) -> int:
        """The user's, or as many tokens as the largest measured run had, or the usual."""
        limits = self.limits
        batch = global_batch_of(limits.global_batch_tokens, length, limits.global_batch)
        if batch is None:
            tokens = self.basis.batch_tokens or _USUAL_BATCH_TOKENS
            batch = tokens / length
            batch = round(batch) if batch % 1 == 0 else 2 ** max(round(math.log2(batch)), 0)
            source = ", as measured" if self.basis.batch_tokens else ""
            size = f"{batch:,} sequences, {units.format_count(batch * length)} tokens"
            self._notes.append(f"a global batch of {size}{source} (--global-batch-tokens)")
        if batch > MAX_BATCH:
            raise InputError(f"--global-batch-tokens: {batch:,} sequences are too many. Use fewer.")
        return batch

    def _check_hardware(self, offer: Offer) -> None:
        chip, makers = offer.accelerator, self.launcher.makers
        if chip is None:
            return
        if makers and chip.maker not in makers:
            raise Excluded(f"{self.framework} does not run on {chip.maker}'s devices (--framework)")
        has = {"bf16": chip.bf16, "fp8": chip.fp8_flops, "fp4": chip.fp4_flops}
        if not has.get(self.precision, True):
            raise Excluded(f"the devices have no {self.precision} (--precision)")

    def _candidate(self, offer: Offer, row: Rows) -> Candidate:
        self._check_hardware(offer)
        cluster = _first(self.calibration.cluster(row))
        held = {name: self.limits.columns[name] for name in self.limits.columns.keys() & _HELD}
        words = Layout.of(devices=1, **held)
        base = _first(row.layout)._replace(**{name: getattr(words, name) for name in held})
        base = base._replace(shard_size=base.shard_size if "shard_size" in held else ALL_DEVICES)
        counts = rentable(offer, self.limits, self.max_nodes)[1]
        if not counts.size:
            raise Excluded("no node of it can be had")
        given = counts, self.limits, self.global_batch, self.launcher
        space = transformer_space(self.model, base, cluster, *given)

        def memory_shares(layouts: Layout) -> np.ndarray:
            return self.calibration.fullness_draws(_with_layouts(row, layouts))

        def step_times(layouts: Layout) -> np.ndarray:
            return self.calibration.time_draws(_with_layouts(row, layouts))

        centre = jax.tree.map(np.atleast_1d, self.calibration.coefficients(row))
        return Candidate(offer, space, self.model, cluster, centre, step_times, memory_shares)

    def row_of(self, option: Option) -> Rows:
        """The option, as `estimate` and `predict` would describe it."""
        return _with_layouts(self.rows[option.offer], option.layout)

    def launch(self, option: Option, choice: Choice, steps: int) -> str:
        """The lines that run `choice` for this many optimiser steps."""
        between = max(round(choice.checkpoint_interval / (choice.step_time or 1)), 1)
        cluster = self.candidates[option.offer].cluster
        return "\n".join(self.launcher.lines(Launch(choice, self.model, cluster, steps, between)))

    def _particulars(self, option: Option, choice: Choice) -> dict[str, Any]:
        row = self.row_of(option)
        found = {
            "precision": self.precision,
            "framework": self.framework,
            "memory": float(np.median(self.calibration.memory_draws(row))),
            "fits": float(self.calibration.fits(row)[0]),
            "mfu": float(transformer.mfu(row, np.array(choice.step_time))[0]),
        }
        steps = math.ceil(np.median(self.work.steps(option.layout.global_batch)) - 1e-6)
        return found | {"launch": self.launch(option, choice._replace(**found), steps)}

    def was_measured(self, option: Option) -> bool:
        runs, row = self.calibration.runs, self.row_of(option)
        if runs is None:
            return False
        same = (runs.accelerator == row.accelerator) & (runs.model.params == row.model.params)
        for name in (*_HELD, "sequence_length", "precision"):
            if name != "shard_size":
                same &= getattr(runs.layout, name) == getattr(row.layout, name)
        return bool((same & (runs.layout.devices >= row.layout.devices)).any())

    def elasticities(self, option: Option) -> dict[str, np.ndarray]:
        # The draws are made outside JAX, so these are differences over each whole upgrade.
        row, scales = self.row_of(option), [getattr(UPGRADES, name) for name in _RATINGS]
        factors = np.where(np.eye(len(scales), len(scales) + 1, k=1), np.c_[scales], 1)
        changed = zip(_RATINGS.values(), factors, strict=True)
        cluster = row.cluster._replace(**{f: getattr(row.cluster, f) * by for f, by in changed})
        logs = np.log(self.calibration.time_draws(row.replace(cluster=cluster)))
        return dict(zip(_RATINGS, (logs[1:] - logs[0]) / np.log(np.c_[scales]), strict=True))

    def _predicted(self, option: Option) -> tuple[Request, pd.DataFrame]:
        request = Request(pd.DataFrame([self._job]), self.row_of(option))
        return request, predictions.predict_layouts(self.calibration, request)

    def sections(self, ranked: Sequence[tuple[Option, Choice]], target: float) -> dict[str, Any]:
        request, predicted = self._predicted(ranked[0][0])
        parts = predictions.breakdowns(self.calibration, request.rows, predicted)
        return {"predictions": predicted, "breakdown": tuple(parts), "trials": trials(self, ranked)}

    def assumptions(self, option: Option) -> list[str]:
        notes = [*self._notes, *predictions.assumptions(self.rows[option.offer])]
        offer = self.candidates[option.offer].offer
        if offer.inter_node_bandwidth is None and option.layout.nodes > 1:
            link = units.format_bandwidth(self.candidates[option.offer].cluster.link)
            notes.append(f"a usual network, of {link} a node (--offers)")
        if self.framework is None:
            notes.append("a typical framework (--framework megatron, torchtitan or maxtext)")
        return [*notes, "Adam's state in memory"]

    def warnings(self, option: Option) -> list[str]:
        found = [
            *self.basis.warnings,
            *predictions.cautions(self.calibration, *self._predicted(option)),
        ]
        found += advice.batch_in_tokens(option.layout.global_batch, self.sequence_length)
        if self.work.samples < option.layout.global_batch:
            found.append(advice.LESS_THAN_A_STEP)
        return found
