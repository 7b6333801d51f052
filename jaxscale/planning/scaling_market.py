"""A job of unknown shape on each offer. It keeps its layout, and its runs vouch for its memory."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxscale.core import units
from jaxscale.core.errors import flag
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.layouts import at_sizes, complete_layouts
from jaxscale.planning import advice, sensitivity
from jaxscale.planning.choices import Choice
from jaxscale.planning.goals import Candidate, Option
from jaxscale.planning.limits import (
    MAX_NODES,
    MOST_ACCUMULATION,
    Excluded,
    Limits,
    batch_settings,
    rentable,
)
from jaxscale.planning.market import Market, Prices
from jaxscale.planning.memory import largest_batches, state_of
from jaxscale.planning.relaxation import few_of
from jaxscale.planning.remedies import suggestions
from jaxscale.planning.scenario import (
    Scenario,
    carry,
    changed_job,
    refuse_shape_flags,
    throughput_columns,
)
from jaxscale.planning.space import LayoutSpace, as_rows, divisors, ladder
from jaxscale.planning.workload import model_samples, require_batch
from jaxscale.readers.keywords import global_batch_of

_BATCH_TOO_LARGE = (
    "memory binds: no measured run shows that the batch per device fits. Give a smaller "
    "--batch-per-device, or allow it with --max-batch-per-device"
)


def _part_filled(nodes: np.ndarray, per_node: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of `nodes` with an equal part of each in use, and the devices that this makes."""
    pairs = {(1, used) for used in range(1, min(per_node, 64))} if nodes[0] == 1 else set()
    for count in np.intersect1d(nodes, ladder(nodes[-1])):
        pairs |= {(count, count * used) for used in divisors(per_node)[:-1]}
    counts, devices = np.array(sorted(pairs), int).reshape(-1, 2).T
    return counts, devices


class ScalingMarket(Market):
    """The plan chooses the offer, the nodes and how full they are, and the batch."""

    def __init__(
        self,
        base: Scenario,
        limits: Limits,
        prices: Prices,
        parse_work: Callable[..., Any],
        gradient_dtype: str | None,
    ) -> None:
        super().__init__(limits)
        refuse_shape_flags(limits.columns.keys() - {"sharding", "shard_size"})
        job, runs = base.training.job, base.training.runs
        in_samples, smallest = partial(model_samples, job), runs.layout.global_batch.min()
        self.work, self.request = parse_work(in_samples, float(smallest), job)
        self.sequence_length = job.sequence_length
        self.max_nodes = limits.max_nodes or min(max(64, 32 * int(runs.nodes.max())), MAX_NODES)
        self._choose_batches(base)
        self.scenarios: list[Scenario] = []
        self._offers = prices.chosen(base.origin)
        for offer in self._offers:
            scenario = changed_job(carry(base, offer), gradient_dtype, **limits.columns)
            if self._add(offer, partial(self._candidate, scenario)):
                self.scenarios.append(scenario)
        if self.candidates:
            self.excluded += prices.other_makers(base.origin)

    def _choose_batches(self, base: Scenario) -> None:
        """Set the held global batch, and the settings. With none, the batch stays as measured."""
        limits, job, runs = self.limits, base.training.job, base.training.runs
        for name in Limits._fields[:5]:
            if getattr(limits, name) is not None:
                require_batch(job, flag(name))
        held = global_batch_of(limits.global_batch_tokens, job.sequence_length, limits.global_batch)
        both = limits.batch_per_device and limits.accumulation
        chosen = held is not None or self.request.critical_batch is not None
        if not chosen and job.scaling == "strong" and job.batch_known and not both:
            held, chosen = round(runs.layout.global_batch[runs.devices.argmax()]), True
        most_batch = limits.max_batch_per_device or max(math.floor(runs.batch_per_device.max()), 1)
        most_steps = max(MOST_ACCUMULATION, math.floor(runs.accumulation.max()))
        self.global_batch = held
        self._settings = batch_settings(limits, held, most_batch, most_steps) if chosen else ()

    def _largest_batches(self, scenario: Scenario, devices: np.ndarray) -> np.ndarray:
        largest = largest_batches(scenario, devices, self.limits.optimizer)
        if allowed := self.limits.max_batch_per_device or self.limits.batch_per_device:
            return np.where((largest > 0) | (scenario.offer.memory is not None), allowed, 0)
        return largest

    def _space(self, scenario: Scenario, nodes: np.ndarray, devices: np.ndarray) -> LayoutSpace:
        """The layouts on these sizes. Raises `Excluded` if there are none."""
        training, limits = scenario.training, self.limits
        split = training.job.model_parallel
        group = np.minimum(devices, training.job.shard_size or devices)
        if not (whole := (devices % split == 0) & (devices % group == 0)).any():
            raise Excluded(
                f"no count up to {units.plural(nodes.max(initial=0), 'node')} makes whole replicas "
                f"of {units.plural(split, 'device')} (--devices, --max-nodes)"
            )
        nodes, devices = nodes[whole], devices[whole]
        state, memory = state_of(training, limits.optimizer), scenario.offer.memory or math.inf
        if not (holds := state.per_device(devices) < memory).any():
            raise Excluded(advice.state_too_large(state, scenario.offer, nodes[-1], devices[-1]))
        nodes, devices = nodes[holds], devices[holds]
        counts = np.unique(devices)
        largest = partial(np.interp, xp=counts, fp=self._largest_batches(scenario, counts))

        def vouched_for(layout: Layout) -> np.ndarray:
            return layout.batch_per_device <= largest(layout.devices)

        if not self._settings:
            held = {
                "batch_per_device": limits.batch_per_device,
                "accumulation": limits.accumulation,
            }
            usual = complete_layouts(training, devices=devices, nodes=nodes, **held)
            space = LayoutSpace(as_rows(usual)[vouched_for(usual)])
        else:
            batch, *others = self._settings
            fitting = replace(batch, allows=lambda one: batch.allows(one) & vouched_for(one))
            meshes = as_rows(at_sizes(training, devices, nodes, 1, 1))
            space = LayoutSpace(meshes, (fitting, *others), self.global_batch).usable()
            if not len(space.meshes) and self.global_batch:
                any_size = batch_settings(limits, self.global_batch, math.inf, math.inf)
                if not len(LayoutSpace(meshes, any_size, self.global_batch).usable().meshes):
                    replicas = devices[0] // split
                    raise Excluded(advice.no_split(self.global_batch, limits, nodes, replicas))
        if not len(space.meshes):
            raise Excluded(_BATCH_TOO_LARGE)
        return space

    def _candidate(self, scenario: Scenario) -> Candidate:
        offer, training = scenario.offer, scenario.training
        wants_bf16 = training.job.gradient_dtype in ("bf16", "bfloat16")
        if wants_bf16 and offer.accelerator and not offer.accelerator.bf16:
            raise Excluded("the devices have no bf16")
        sizes = rentable(offer, self.limits, self.max_nodes)
        space = self._space(scenario, *sizes)
        if not self.limits.devices and not offer.pod_size:
            parts = _part_filled(sizes[0], offer.devices_per_node)
            with suppress(Excluded):
                extra = self._space(scenario, *parts).meshes
                space = replace(space, meshes=np.vstack([space.meshes, extra]))
        return Candidate(
            offer,
            space,
            training.model,
            training.cluster,
            few_draws=jax.tree.map(few_of, training.draws),
            step_times=lambda layouts: np.asarray(training.over_draws(layouts).total),
        )

    def _particulars(self, option: Option, choice: Choice) -> dict[str, Any]:
        training, layout = self.scenarios[option.offer].training, option.layout
        job = training.job
        state = float(state_of(training, self.limits.optimizer).per_device(layout.devices))
        found = {
            "memory": state if job.gradient_bytes else None,
            "sequence_length": job.sequence_length,
        }
        if not job.time_known:
            found["step_time"] = None
        if not job.batch_known:
            found |= dict.fromkeys(("batch_per_device", "accumulation", "global_batch"))
        if layout.tensor_parallel > 1:  # it also stands for degrees that the runs did not state
            found["tensor_parallel"] = None
        unknown = ("recompute", "sequence_parallel", "flash_attention", "precision")
        return found | dict.fromkeys(unknown)

    def was_measured(self, option: Option) -> bool:
        scenario, layout = self.scenarios[option.offer], option.layout
        runs = scenario.measured.runs
        within = layout.devices <= runs.devices.max() and layout.nodes <= runs.nodes.max()
        return bool(within) and not scenario.assumptions

    def elasticities(self, option: Option) -> dict[str, np.ndarray]:
        return sensitivity.elasticities(self.scenarios[option.offer].training, option.layout)

    def sections(self, ranked: Sequence[tuple[Option, Choice]], target: float) -> dict[str, Any]:
        option = ranked[0][0]
        scenario, layout = self.scenarios[option.offer], option.layout
        efficiency = throughput_columns(scenario, Layout(*as_rows([layout]).T))["efficiency"][0]
        needed = sensitivity.bandwidth_needed(scenario.training, layout, efficiency, target)
        held = bool(self._settings or self.limits.accumulation)
        return {"bandwidth_needed": needed, "remedies": suggestions(scenario, layout, held)}

    def assumptions(self, option: Option) -> list[str]:
        scenario = self.scenarios[option.offer]
        notes = [*scenario.changes, *scenario.measured.job.assumptions, *scenario.assumptions]
        sized = scenario.training.job.gradient_bytes is not None
        if not sized or scenario.offer.memory is None:
            missing = "--memory or --measured-on" if sized else "fit --params"
            notes.append(f"what fitted in the measured runs' memory fits here ({missing})")
        elif self.limits.optimizer is None:
            notes.append("Adam's state in memory (--optimizer)")
        return notes

    def warnings(self, option: Option) -> list[str]:
        scenario, layouts = self.scenarios[option.offer], Layout(*as_rows([option.layout]).T)
        grows = not self._settings and scenario.training.job.scaling == "weak"
        return [
            *advice.layout_warnings(scenario, self.request, layouts, grows, self.limits.optimizer),
            *advice.work_warnings(scenario, self.work),
            *advice.offer_warnings(scenario.origin, self._offers),
        ]
