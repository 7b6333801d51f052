"""One job on each offer: the layouts to choose among, and what is said of the chosen ones."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Protocol

import jax
import numpy as np

from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.columns import SIZES
from jaxscale.core.evidence import Status, summarise
from jaxscale.core.layout import Layout
from jaxscale.core.units import plural
from jaxscale.fitting import prediction
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import changes
from jaxscale.fitting.rows import Rows, first
from jaxscale.fitting.scaling.evaluation import take
from jaxscale.planning import advice
from jaxscale.planning.any_layout import AnyLayout
from jaxscale.planning.choices import Choice, layout_columns
from jaxscale.planning.goals import Candidate, Draws, Goal, Option
from jaxscale.planning.limits import Excluded, Limits
from jaxscale.planning.measured_space import MeasuredLayout
from jaxscale.planning.prices import Exclusion, Prices, best_buys
from jaxscale.planning.reliability import Reliability
from jaxscale.planning.space import ALL_DEVICES, LayoutSpace, as_rows
from jaxscale.planning.surrogate import FEW_DRAWS, few_of
from jaxscale.planning.workload import Workload, WorkRequest

# A plan that keeps the measured layout can still change these.
_WHAT_IFS = {"sharding", "shard_size", "gradient_dtype", "optimizer"}
# The fields in which two layouts must agree for one to count as measured by the other.
_SAME_JOB = {*Layout._fields} - {*SIZES, "shard_size", "sequence_parallel"}
_NUMBERS = ("model", "layout", "cluster", "doubt", "memory_kind", "framework", "accelerator")


class Layouts(Protocol):
    """What a plan may choose: any layout of a known shape, or sizes of the measured one.

    Attributes:
        free: whether it chooses the whole layout, and so asks the posterior what fits.
        global_batch: where it is held.
        base_batch: the global batch that the work is for, unless the user says.
        max_nodes: how far the search looks.
    """

    free: bool
    global_batch: int | None
    base_batch: float
    max_nodes: int

    def row(self, offer: Offer) -> Rows:
        """The job on an offer, in any one layout. Raises `Excluded` if it cannot run there."""

    def space(self, offer: Offer, row: Rows) -> LayoutSpace:
        """The layouts of `row`. Raises `Excluded` if there are none."""

    def particulars(self, choice: Choice, row: Rows, steps: int) -> Choice:
        """`choice` with its memory and its launch, and without what the runs did not say."""

    def assumptions(self, offer: Offer, row: Rows) -> list[str]:
        """What it takes for granted, beside what the posterior does."""


def _layouts(posterior: Posterior, limits: Limits, has_critical_batch: bool) -> Layouts:
    """A known shape gets any layout. With no memory to fit into, it keeps a measured one."""
    known, changed = posterior.known, changes(posterior, limits.columns)
    posterior.refuse(changed)
    guessed = {name for name, put in posterior.runs.assumed.items() if changed.get(name) in put}
    can_keep = len(posterior.usual.curve) > 1 and changed.keys() <= _WHAT_IFS | guessed
    has_memory = known.hardware or (posterior.origin and posterior.origin.memory)
    kind = AnyLayout if known.shape and (has_memory or not can_keep) else MeasuredLayout
    return kind(posterior, limits, has_critical_batch)


def _with_layouts(row: Rows, layouts: Layout) -> Rows:
    group = np.where(layouts.shard_size == ALL_DEVICES, 0.0, layouts.shard_size)
    return row.replace(layout=layouts._replace(shard_size=group))


class Market:
    """A posterior's job on each offer.

    Attributes:
        candidates: the offers that allow some layout, and `rows` the job on each.
        excluded: why the others do not.
    """

    work: Workload
    request: WorkRequest

    def __init__(
        self,
        posterior: Posterior,
        limits: Limits,
        prices: Prices,
        parse_work: Callable[[Posterior, Rows, float], tuple[Workload, WorkRequest]],
        has_critical_batch: bool = False,
    ) -> None:
        self.posterior, self.limits = posterior, limits
        self.layouts = layouts = _layouts(posterior, limits, has_critical_batch)
        self.offers = prices.chosen(posterior.origin)
        if prices.listed and prices.hardware is None and layouts.free:
            self.offers = best_buys(self.offers)
        self.candidates: list[Candidate] = []
        self.rows: list[Rows] = []
        self.excluded: list[Exclusion] = []
        for offer in self.offers:
            try:
                row = layouts.row(offer)
                self.candidates.append(self._candidate(offer, row))
                self.rows.append(row)
            except Excluded as reason:
                self.excluded.append(Exclusion(offer.name, str(reason)))
        if self.rows:
            self.work, self.request = parse_work(posterior, self.rows[0], layouts.base_batch)
            self.excluded += prices.other_makers(posterior.origin)

    def _candidate(self, offer: Offer, row: Rows) -> Candidate:
        posterior, space = self.posterior, self.layouts.space(offer, row)
        draws = jax.tree.map(np.atleast_1d, posterior.coefficients(row))
        draws = jax.tree.map(lambda field: few_of(field, min(len(field), FEW_DRAWS)), draws)
        return Candidate(
            offer,
            space,
            first(row.model),
            first(posterior.cluster(row)),
            few_draws=draws if self.layouts.free else draws._replace(memory=None),
        )

    @cached_property
    def _table(self) -> Rows:
        """The job on every offer, as one table of numbers."""
        columns = {name: [getattr(row, name) for row in self.rows] for name in _NUMBERS}
        return Rows(
            **{k: jax.tree.map(lambda *own: np.hstack(own), *v) for k, v in columns.items()}
        )

    def _ask(self, question: Callable, offers: np.ndarray, layouts: Layout) -> np.ndarray:
        """The posterior's draws. For a known shape, all the offers go into one call."""
        if self.layouts.free:
            return question(_with_layouts(self._table.take(offers), layouts))
        groups = [np.flatnonzero(offers == offer) for offer in np.unique(offers)]
        found = [
            question(_with_layouts(self.rows[offers[at[0]]], take(layouts, at))) for at in groups
        ]
        return np.vstack(found)[np.argsort(np.concatenate(groups))]

    @property
    def draws(self) -> Draws:
        """What the search judges layouts by."""
        memory = partial(self._ask, self.posterior.fullness_draws) if self.layouts.free else None
        return Draws(partial(self._ask, self.posterior.time_draws), memory)

    @property
    def sequence_length(self) -> int | None:
        """Where samples are sequences of tokens."""
        length = self.rows[0].layout.sequence_length[0]
        return round(length) if prediction.known_of(self.posterior, self.rows[0]).length else None

    def row_of(self, option: Option) -> Rows:
        """The option, as `estimate` and `predict` would describe it."""
        return _with_layouts(self.rows[option.offer], Layout(*as_rows([option.layout]).T))

    def steps(self, option: Option) -> int:
        """Optimiser steps in the option's run."""
        return math.ceil(np.median(self.work.steps(option.layout.global_batch)) - 1e-6)

    def was_measured(self, option: Option) -> bool:
        """Whether some run had the option's layout and hardware, on as many devices or more."""
        runs, row, notes = self.posterior.runs, self.row_of(option), self.posterior.assumptions
        if not len(runs):
            return False
        same = (runs.accelerator == row.accelerator) & (runs.model.params == row.model.params)
        for name in _SAME_JOB:
            same &= getattr(runs.layout, name) == getattr(row.layout, name)
        same &= runs.layout.devices >= row.layout.devices
        same &= runs.layout.nodes >= row.layout.nodes
        return bool(same.any()) and set(notes(row)) <= set(notes(runs))

    def cautions(self, row: Rows) -> list[str]:
        """The warnings that depend on which option is chosen."""
        posterior, layouts, limits = self.posterior, self.layouts, self.limits
        grows = posterior.usual.scaling == "weak" and not (layouts.global_batch or layouts.free)
        found = prediction.cautions(posterior, row)
        found += advice.batch_warnings(posterior, self.request, row, grows)
        if not (limits.max_nodes or limits.devices) and row.layout.nodes[0] == layouts.max_nodes:
            stop = plural(layouts.max_nodes, "node")
            found.append(f"The search stopped at {stop}. --max-nodes lets it go on.")
        return found

    def describe(
        self, options: Sequence[Option], goal: Goal, reliability: Reliability
    ) -> dict[Option, Choice]:
        """Each option with its names and its intervals."""
        options = list(dict.fromkeys(options))
        offers, layouts = [one.offer for one in options], as_rows([one.layout for one in options])
        each = zip(
            options, self.draws.step_times(np.array(offers), Layout(*layouts.T)), strict=True
        )
        return {one: self._choice(one, steps, goal, reliability) for one, steps in each}

    def _choice(
        self, option: Option, steps: np.ndarray, goal: Goal, reliability: Reliability
    ) -> Choice:
        offer, row = self.candidates[option.offer].offer, self.row_of(option)
        times = self.work.seconds(row.layout, steps)[0]
        costs = times * option.price_per_second
        status: Status = "measured" if self.was_measured(option) else "assumed"
        choice = Choice(
            **layout_columns(option.layout),
            offer=offer.name,
            provider=offer.provider,
            price_date=offer.price_date,
            price_kind=offer.price_kind,
            price_source=offer.price_source,
            price_per_hour=offer.price_per_hour or 1.0,
            devices_per_node=offer.devices_per_node,
            accelerator=offer.accelerator.name if offer.accelerator else None,
            time=summarise(times, status),
            cost=summarise(costs, status),
            time_at_confidence=option.time_at_confidence,
            cost_at_confidence=option.cost_at_confidence,
            feasible=goal.met_by(option),
            chance=float(np.mean((times <= goal.deadline) & (costs <= goal.budget))),
            memory=None,
            framework=str(row.framework[0]) or None,
            step_time=float(np.median(steps)) if self.posterior.known.time else None,
            goodput=float(np.median(self.work.goodputs(row.layout.devices))),
            checkpoint_interval=reliability.cost(option.layout.devices).checkpoint_interval,
            warnings=tuple(self.cautions(row)),
        )
        return self.layouts.particulars(choice, row, self.steps(option))
