"""What is known of a cluster's transformer runs, and what that says of any layout."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.frameworks import FRAMEWORKS
from jaxscale.core.transformer import SHAPES_ONLY, STATE, TRACED
from jaxscale.fitting.rows import FULLNESS, WITHOUT_SYNC, Guesswork, Rows
from jaxscale.fitting.scaling.inference import run_noise
from jaxscale.fitting.transformer import programs, residual, sampling
from jaxscale.fitting.transformer.conditioning import (
    BestFit,
    Evidence,
    find_mode,
    noise_multiplier,
    through,
)
from jaxscale.fitting.transformer.coordinates import (
    MEMORY,
    TIME,
    LawCoordinates,
    memory_coefficients,
    time_coefficients,
)
from jaxscale.fitting.transformer.priors import Belief, LayoutPriors, Setup, learned_priors
from jaxscale.laws.footprint import Memory
from jaxscale.laws.timing import Step

# Of more runs than this, an even spread is used. The work grows as the cube of their number.
MAX_RUNS = 160


class Outcomes(NamedTuple):
    """What became of each run. A figure that was not measured is NaN.

    Attributes:
        data_time, sync_time: the parts of the step that waited for data, and for the gradient sync.
    """

    step_time: np.ndarray
    memory: np.ndarray
    out_of_memory: np.ndarray
    data_time: np.ndarray
    sync_time: np.ndarray


def _thinned(mask: np.ndarray, most: int) -> np.ndarray:
    index = np.flatnonzero(mask)
    return index[np.linspace(0, len(index) - 1, min(len(index), most)).round().astype(int)]


def _samples(rows: Rows) -> np.ndarray:
    """Those that one replica loads in a step."""
    return np.asarray(rows.layout.batch_per_device * rows.layout.accumulation)


def loader_wait(rows: Rows, outcomes: Outcomes) -> float:
    """The seconds that a replica waits for each sample, in the largest runs that timed it."""
    waits, devices = outcomes.data_time / _samples(rows), rows.layout.devices
    known = ~np.isnan(waits)
    return (
        float(np.median(waits[known & (devices == devices[known].max())])) if known.any() else 0.0
    )


def time_evidence(rows: Rows, outcomes: Outcomes, most: int = MAX_RUNS) -> Evidence:
    """The steps that were timed, less their wait for data; and again less a sync that was timed."""
    usual = np.minimum(loader_wait(rows, outcomes) * _samples(rows), outcomes.step_time / 2)
    busy = outcomes.step_time - np.where(np.isnan(outcomes.data_time), usual, outcomes.data_time)
    busy, unsynced = np.maximum(busy, outcomes.step_time / 100), busy - outcomes.sync_time
    timed, split = _thinned(busy > 0, most), _thinned(unsynced > 0, most // 4)
    kinds = np.concatenate([rows.memory_kind[timed], np.full(len(split), WITHOUT_SYNC)])
    seen = rows.take(np.concatenate([timed, split])).replace(memory_kind=kinds)
    return Evidence(
        seen, np.log(np.concatenate([busy[timed], unsynced[split]])), np.zeros(len(seen))
    )


def least_memory(rows: Rows) -> np.ndarray:
    """The state that each row must hold, at the leanest that its blanks allow."""
    sharding = np.where(rows.doubt.sharding > 0, 3, rows.layout.sharding)
    least = programs.usual_parts(MEMORY, rows.at(sharding=sharding))[0].least
    # A pipeline's log may be of its emptiest stage, and an unknown framework's gradients narrower.
    unknown = ~np.isin(rows.framework, [*FRAMEWORKS])
    return least * np.select([rows.layout.pipeline_parallel > 1, unknown], [0.5, 0.85], 0.98)


def most_held(rows: Rows, outcomes: Outcomes) -> np.ndarray:
    """Each run's peak, or else the size of the device that it ran on. NaN if neither is known."""
    size = np.where(rows.doubt.memory > 0, np.nan, rows.cluster.memory)
    return np.where(outcomes.out_of_memory, np.nan, np.fmin(outcomes.memory, size))


def memory_evidence(rows: Rows, outcomes: Outcomes, most: int = MAX_RUNS) -> Evidence:
    """The peaks that were measured, and for each run a bound: it fitted its device, or did not.

    A run that held less than its state is of another job, and teaches nothing.
    """
    possible = ~(most_held(rows, outcomes) < least_memory(rows))
    peaks = _thinned(possible & (outcomes.memory > 0) & ~outcomes.out_of_memory, most // 2)
    fates = _thinned(possible, most // 2)
    kinds = np.concatenate([rows.memory_kind[peaks], np.full(len(fates), FULLNESS)])
    return Evidence(
        rows.take(np.concatenate([peaks, fates])).replace(memory_kind=kinds),
        np.concatenate([np.log(outcomes.memory[peaks]), np.zeros(len(fates))]),
        np.concatenate([np.zeros(len(peaks)), np.where(outcomes.out_of_memory[fates], 1, -1)]),
    )


@dataclass(frozen=True, eq=False)
class _Law:
    """One law, given the evidence for it. The work is done when it is first needed."""

    space: LawCoordinates
    belief: Belief
    evidence: Evidence | None
    _drawn: dict[Setup, np.ndarray] = field(default_factory=dict)

    @cached_property
    def mode(self) -> BestFit | None:
        if self.evidence is None or not len(self.evidence.value):
            return None
        return find_mode(self.space, self.belief, self.evidence)

    @cached_property
    def draws(self) -> sampling.LawDraws:
        if self.evidence is None or self.mode is None:
            return sampling.from_prior(self.space, self.belief)
        return sampling.from_posterior(self.space, self.evidence, self.mode.fit)

    def best(self, rows: Rows) -> np.ndarray:
        """A column of coordinates for each row. Its `scale` holds the residual at that row."""
        columns, mode = np.empty((len(self.space.names), len(rows))), self.mode
        for setup, index in rows.setups().items():
            columns[:, index] = self.belief.centre(setup)[:, None]
            for key, factor in self.belief.factors(setup).items():
                if mode and key in mode.fit.blocks.slices:
                    columns[:, index] += factor @ mode.position[mode.fit.blocks.slices[key], None]
        if mode:
            columns[self.space.names.index("scale")] += (
                residual.features(self.space, rows) @ mode.weights
            )
        return columns + self._what_if(rows)

    def _what_if(self, rows: Rows) -> np.ndarray:
        """What the rows' scale adds to a column of coordinates."""
        latencies = [name.endswith("latency") for name in self.space.names]
        return np.log(rows.scale.latency) * np.c_[latencies]

    def drawn(self, setup: Setup) -> np.ndarray:
        """A column of coordinates for each draw."""
        if setup not in self._drawn:
            self._drawn[setup] = sampling.coordinates(self.space, self.belief, self.draws, setup)
        return self._drawn[setup]

    def parts(self, rows: Rows) -> tuple[Any, np.ndarray]:
        """The law's parts at the best fit, and then its outcome."""
        return programs.parts(self.space.name, self.best(rows), rows.inputs)

    def outcomes(self, rows: Rows, repeat: int | None = 0) -> np.ndarray:
        """Draws of what one future run of each row would measure. Their median is the best fit.

        A sum of many skewed terms has a median above the sum of theirs, and it is the best fit that
        the priors were learned for.
        """
        values = residual.features(self.space, rows) @ self.draws.weights
        noise = 0 if repeat is None else self.draws.regimes.noise * np.roll(run_noise(), repeat)
        for setup, index in rows.setups().items():
            drawn, inputs = self.drawn(setup) + self._what_if(rows), rows.take(index).inputs
            value, overhead = programs.outcomes(self.space.name, drawn, inputs)
            values[index] += value + noise * noise_multiplier(overhead)
        return np.exp(values + (self.parts(rows)[1] - np.median(values, axis=1))[:, None])

    def pinned(self) -> dict[str, float]:
        """For each topic, the largest share of its spread that went, in any run's outcome."""
        topics = np.array([term.topic for term in self.space.terms.values()])
        shares, mode = dict.fromkeys(topics.tolist(), 0.0), self.mode
        if mode is None:
            return shares
        precision = np.tensordot(
            mode.fit.regimes.chance * mode.fit.regimes.breadth**2, mode.fit.inverses, 1
        )
        for topic in shares:
            mask = np.pad(topics == topic, (0, len(Guesswork._fields)))
            effect = through(mode.fit.blocks, mode.fit.law.jacobian * mask)
            shared = effect @ mode.fit.design.T
            removed = np.sum(shared @ precision * shared, 1) / (np.sum(effect**2, 1) + 1e-8)
            shares[topic] = float(1 - np.sqrt(1 - np.clip(removed.max(), 0, 1)))
        return shares


class Calibration:
    """The priors, updated by any runs. Draw k is the same world for every row.

    Attributes:
        runs: the rows that it learned from, or None.
        outcomes: what became of them, or None.
        loader_wait: the seconds that they waited for each sample, which every prediction keeps.
    """

    def __init__(
        self, priors: LayoutPriors, runs: Rows | None = None, outcomes: Outcomes | None = None
    ) -> None:
        self.priors, self.runs, self.outcomes = priors, runs, outcomes
        timed = held = None
        self.loader_wait = 0.0
        if runs is not None and outcomes is not None:
            self.loader_wait = loader_wait(runs, outcomes)
            timed, held = time_evidence(runs, outcomes), memory_evidence(runs, outcomes)
        self._time = _Law(TIME, priors.time, timed)
        self._memory = _Law(MEMORY, priors.memory, held)

    @property
    def converged(self) -> bool:
        """Whether the fit of step time settled."""
        return self._time.mode is None or self._time.mode.converged

    def coefficients(self, rows: Rows) -> Coefficients:
        """The best coefficients for each row, for `laws.step`, `laws.memory` and `jax.grad`.

        The drift holds all that the law is thought to miss at that row. Use them with `cluster`.
        """
        coordinates = self._time.best(rows)
        drift = np.exp(coordinates[TIME.names.index("scale")])
        return time_coefficients(coordinates)._replace(
            memory=memory_coefficients(self._memory.best(rows)),
            habits=rows.inputs.habits,
            data_time=self._waits(rows) / _samples(rows) / drift,
        )

    def _waits(self, rows: Rows) -> np.ndarray:
        return self.loader_wait * _samples(rows) / rows.scale.loader_speed

    def cluster(self, rows: Rows) -> Cluster:
        """Each row's cluster, with any guessed rating moved to where the runs put it."""
        shift = Guesswork(*np.array(rows.doubt) * self._time.best(rows)[-len(Guesswork._fields) :])
        shifts = {name: getattr(shift, name) for name in ("flops", "intra_node_bandwidth", "link")}
        shifts["memory_bandwidth"] = shift.flops
        moved = {name: getattr(rows.cluster, name) * np.exp(by) for name, by in shifts.items()}
        return rows.cluster._replace(**moved)

    def step(self, rows: Rows) -> Step:
        """Where each row's seconds go, at the best fit."""
        step, wait = self._time.parts(rows)[0], self._waits(rows)
        modelled = wait * (1 - step.unexplained / step.total)  # the drift stretches it back
        return step._replace(
            data_loading=step.data_loading + modelled,
            unexplained=step.unexplained + wait - modelled,
            total=step.total + wait,
        )

    def memory(self, rows: Rows) -> Memory:
        """Where each row's bytes go, at the best fit."""
        return self._memory.parts(rows)[0]

    def peak(self, rows: Rows) -> np.ndarray:
        """Each row's peak memory at the best fit, of the kind that the row asks for."""
        return np.choose(rows.memory_kind, self.memory(rows)[6:9])

    def time_draws(self, rows: Rows, repeat: int | None = 0) -> np.ndarray:
        """Seconds for a step of one future run: a row for each row, and a column for each draw."""
        return self._time.outcomes(rows, repeat) + self._waits(rows)[:, None]

    def memory_draws(self, rows: Rows) -> np.ndarray:
        """The same for `peak`."""
        return np.maximum(self._memory.outcomes(rows), least_memory(rows)[:, None])

    def fullness_draws(self, rows: Rows) -> np.ndarray:
        """The same for the memory that a run needs, as a share of its device's."""
        return self._memory.outcomes(rows.replace(memory_kind=FULLNESS))

    def fits(self, rows: Rows) -> np.ndarray:
        """The probability that each row does not run out of memory."""
        return np.mean(self.fullness_draws(rows) < 1, axis=1)

    def pinned(self) -> dict[str, float]:
        """For each topic, the share of the prior's spread that the runs removed, from 0 to 1."""
        found = self._time.pinned() | self._memory.pinned() | {STATE: 1.0}  # which is counted
        is_trace = self.runs is not None and self.runs.model.traced.any()
        foreign = SHAPES_ONLY if is_trace else (TRACED,)
        return {topic: share for topic, share in found.items() if topic not in foreign}

    def knows_accelerator(self, rows: Rows) -> np.ndarray:
        """Whether any run, published or of this fit, used each row's accelerator."""
        own = [] if self.runs is None else self.runs.accelerator.tolist()
        return np.isin(rows.accelerator, [*self.priors.measured, *own])


def prior(priors: LayoutPriors | None = None) -> Calibration:
    """What is known with no runs."""
    return Calibration(priors or learned_priors())


def calibrate(
    rows: Rows,
    step_time: np.ndarray,
    memory: np.ndarray | float = np.nan,
    out_of_memory: np.ndarray | bool = False,
    data_time: np.ndarray | float = np.nan,
    sync_time: np.ndarray | float = np.nan,
    priors: LayoutPriors | None = None,
) -> Calibration:
    """The priors updated by runs, which may mix layouts, models and accelerators."""
    figures = step_time, memory, out_of_memory, data_time, sync_time
    given = zip(figures, (float, float, bool, float, float), strict=True)
    outcomes = (np.broadcast_to(np.asarray(values, kind), len(rows)) for values, kind in given)
    return Calibration(priors or learned_priors(), rows, Outcomes(*outcomes))
