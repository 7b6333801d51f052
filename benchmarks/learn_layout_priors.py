"""Learn the priors of the transformer laws from published runs.

    python benchmarks/learn_layout_priors.py

It rewrites jaxscale/fitting/transformer/priors.json from the layout runs in data/. Each source
is fitted alone, and the laws are linearised at that fit. Rounds of expectation-maximisation then
move the priors to what the fits have in common. A source counts as one site, whatever its size.
"""

import argparse
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from traced_runs import timm_runs

from jaxscale import Model, readers
from jaxscale.core.columns import RUN_COLUMNS
from jaxscale.core.frameworks import FRAMEWORKS
from jaxscale.core.storage import plain
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import describe, residual
from jaxscale.fitting.transformer.calibration import Outcomes, memory_evidence, time_evidence
from jaxscale.fitting.transformer.conditioning import (
    Conditioned,
    Linearised,
    arrange,
    condition,
    find_mode,
)
from jaxscale.fitting.transformer.coordinates import MEMORY, TIME, LawCoordinates
from jaxscale.fitting.transformer.generations import GENERATIONS, generation, starting_shift
from jaxscale.fitting.transformer.priors import (
    Belief,
    Effect,
    LayoutPriors,
    Regimes,
    to_document,
)

ROOT = Path(__file__).parent.parent
RUNS = [ROOT / "data/layout-runs.csv", ROOT / "data/finetune/layout-runs.csv"]
COUNTED = ROOT / "data/counted-peaks.csv"  # from memory_referee.py
ROUNDS, RUNS_PER_SOURCE = 2, 64
# The starting spreads count as much as this many sources.
STARTING_WEIGHT = 6
# The starting values are taken to be off by this share of the spread among sites.
COMMON_SHARE = 0.6
TAIL_DEGREES = 2
# Of a framework's or an accelerator's spread, this share differs again from site to site.
LOCAL_SHARE = 0.45
# An accelerator that no run used adds this much to the spread of the log of step time.
UNMEASURED = {"same generation": 0.06, "other": 0.15}
# (chance, noise, walk). A run repeats more closely than the law carries it to twice the devices.
LEVELS = {
    "time": ((0.5, 0.007, 0.007), (0.35, 0.02, 0.025)),
    "memory": ((0.4, 0.005, 0.003), (0.4, 0.015, 0.005), (0.2, 0.05, 0.01)),
}
# (chance, misfit, breadth): a cluster that follows the law, one that does less so, a broken one.
# Their chances are not learned: two sweeps of untuned layouts would set every cluster's tail.
TEMPERS = {
    "time": ((0.5, 1.2, 0.8), (0.46, 2.2, 1.15), (0.04, 6.0, 1.9)),
    "memory": ((0.55, 0.8, 0.7), (0.42, 1.5, 1.0), (0.03, 5.0, 1.8)),
}


class Source(NamedTuple):
    """One source's rows and linearised law, by the name of each law that it has evidence for."""

    laws: dict[str, tuple[Rows, Linearised]]
    accelerators: set[str]


def outcomes_of(runs: pd.DataFrame) -> Outcomes:
    """What became of the runs of a table."""
    untimed, ran_out = np.full(len(runs), np.nan), (runs.status == "oom").to_numpy()
    return Outcomes(runs.step_time.to_numpy(), runs.memory.to_numpy(), ran_out, untimed, untimed)


def rows_of(runs: pd.DataFrame):
    """The layouts of a table of runs."""
    outcomes = ["source", "status", "step_time", "throughput", "memory"]
    layouts = runs[[name for name in runs if name in RUN_COLUMNS and name not in outcomes]]
    counts = {name: runs[name].to_numpy() for name in {*runs} & {*Model._fields} - {*RUN_COLUMNS}}
    return describe(readers.read_layouts(layouts).assign(**counts))


def read_runs(paths: Iterable[Path] = RUNS) -> pd.DataFrame:
    """The runs of several tables."""
    return pd.concat([pd.read_csv(path, low_memory=False) for path in paths], ignore_index=True)


def source_of(runs: pd.DataFrame) -> Source:
    """The evidence of one source's runs."""
    runs = runs.sample(frac=1, random_state=0)
    rows, outcomes = rows_of(runs), outcomes_of(runs)
    # The law has no offload of activations. Runs that do not state their recompute may use it.
    offloads = (runs.model.str.contains("offload") | (runs.source == "maxtext")).to_numpy()
    stated = (rows.doubt.recompute == 0) & ~offloads & ~rows.model.traced
    shown = [(TIME, time_evidence(rows, outcomes, RUNS_PER_SOURCE))]
    if stated.any():
        held = rows.take(stated), outcomes_of(runs[stated]), 2 * RUNS_PER_SOURCE
        shown.append((MEMORY, memory_evidence(*held)))
    laws = {
        space.name: (evidence.rows, find_mode(space, starting_belief(space), evidence).fit.law)
        for space, evidence in shown
        if len(evidence.value)
    }
    return Source(laws, set(rows.accelerator.tolist()) - {""})


def load_sources(paths: Iterable[Path] = RUNS) -> dict[str, Source]:
    """The evidence of each source."""
    # The referee's steps were not timed, and its allocator never ran short.
    counted = pd.read_csv(COUNTED).assign(source="referee", status="ok", device_memory=1e13)
    runs = pd.concat([read_runs(paths), counted, timm_runs()], ignore_index=True)
    return {name: source_of(own) for name, own in runs.groupby("source")}


def starting_regimes(space: LawCoordinates) -> Regimes:
    """Each level of noise with each temper."""
    table = np.array(
        [
            (chance * share, noise, walk, misfit, breadth)
            for chance, noise, walk in LEVELS[space.name]
            for share, misfit, breadth in TEMPERS[space.name]
        ]
    ).T
    return Regimes(table[0] / table[0].sum(), *table[1:])


def starting_belief(space: LawCoordinates) -> Belief:
    """The prior before anything is learned."""
    mean = space.usual("")
    # Tools that train adapters or offload run from eager scripts to hand-written kernels.
    wider = {"together": 0.03} | (
        {"adapter": 0.12, "offload": 0.08, "traced": 0.1} if space is TIME else {}
    )
    return Belief(
        mean=mean,
        site=np.diag(space.spread("site")),
        frameworks={
            name: Effect(space.usual(name) - mean, space.framework_spread(name))
            for name in ("", *FRAMEWORKS)
        },
        accelerators={
            name: Effect(starting_shift(space, name), space.spread("accelerator"))
            for name in ("", *GENERATIONS)
        },
        residual=np.array([wider.get(group, 0.02) for group in residual.GROUPS]),
        regimes=starting_regimes(space),
    )


def weight_of(fit: Conditioned) -> float:
    """A site's weight if sites follow Student's t: less than 1 for one far from the rest."""
    site, chances = fit.design[:, fit.blocks.slices["site"]], fit.regimes.chance
    chances = chances * fit.regimes.breadth**2
    position = chances @ fit.pulls @ site
    pinned = np.sum(site * (np.tensordot(chances, fit.inverses, 1) @ site))
    return (TAIL_DEGREES + pinned) / (TAIL_DEGREES + position @ position)


def common_effects(
    space: LawCoordinates, belief: Belief, fits: list[tuple[Rows, Conditioned]]
) -> dict[tuple[str, str], Effect]:
    """What all sites share, and what each framework and generation adds, by least squares."""
    setups = {setup for rows, _ in fits for setup in rows.setups()}
    spreads = {("all", ""): COMMON_SHARE * space.spread("site") * ~space.counted}
    for framework, accelerator in sorted(setups):
        if accelerator:
            spreads["accelerator", generation(accelerator)] = space.spread("accelerator")
        if framework in FRAMEWORKS:
            spreads["framework", framework] = space.framework_spread(framework)
    free = np.concatenate([*spreads.values()]) > 0
    precision, pull = np.eye(free.sum()), np.zeros(free.sum())
    for rows, fit in fits:
        target = fit.target.copy()
        for setup, index in rows.setups().items():
            start = space.usual(setup[0]) + starting_shift(space, generation(setup[1]))
            target[index] += fit.law.jacobian[index] @ (belief.centre(setup) - start)
        members = {
            "all": np.full(len(rows), ""),
            "framework": rows.framework,
            "accelerator": np.array([generation(name) for name in rows.accelerator]),
        }
        design = np.hstack(
            [
                (members[level] == name)[:, None] * fit.law.jacobian * spread
                for (level, name), spread in spreads.items()
            ]
        )[:, free]
        weighted = weight_of(fit) * design.T @ np.tensordot(fit.regimes.chance, fit.inverses, 1)
        precision += weighted @ design
        pull += weighted @ target
    covariance = np.linalg.inv(precision)
    moments = np.zeros((2, len(free)))
    moments[:, free] = covariance @ pull, np.sqrt(np.diag(covariance))
    means, doubts = moments.reshape(2, len(spreads), -1)
    return {
        key: Effect(mean * spread, doubt * spread)
        for (key, spread), mean, doubt in zip(spreads.items(), means, doubts, strict=True)
    }


def site_covariance(
    space: LawCoordinates, belief: Belief, solved: Iterable[Conditioned]
) -> np.ndarray:
    """The covariance among sites, shrunk towards the starting one."""
    total, count = STARTING_WEIGHT * np.diag(space.spread("site") ** 2), STARTING_WEIGHT
    for fit in solved:
        design, regimes = fit.design[:, fit.blocks.slices["site"]], fit.regimes
        pulls = fit.pulls
        weights = regimes.chance * regimes.breadth**2
        surprise = (pulls.T * weights) @ pulls - np.tensordot(weights, fit.inverses, 1)
        moment = np.eye(design.shape[1]) + design.T @ surprise @ design
        total += belief.site @ moment @ belief.site.T
        count += 1
    learned = np.arange(len(space.names)) < len(space.terms)
    return np.where(np.outer(learned, learned), total / count, np.eye(len(learned)))


def residual_spreads(
    space: LawCoordinates, belief: Belief, solved: Iterable[Conditioned]
) -> np.ndarray:
    """The spread along each axis, by MacKay's update: what was fitted over what could be."""
    explained = STARTING_WEIGHT / 2 * starting_belief(space).residual ** 2
    freedom = np.full(len(explained), STARTING_WEIGHT / 2)
    for fit in solved:
        for chance, spread, inverse in zip(
            fit.regimes.chance, fit.spreads, fit.inverses, strict=True
        ):
            if chance < 1e-3:
                continue
            scaled = fit.law.features * spread
            weighted = scaled.T @ inverse
            seen = np.bincount(residual.GROUP_OF, (weighted @ fit.target) ** 2)
            explained += chance * seen * belief.residual**2
            freedom += chance * np.bincount(residual.GROUP_OF, np.sum(weighted * scaled.T, axis=1))
    return np.sqrt(explained / freedom)


def regime_chances(space: LawCoordinates, solved: list[Conditioned]) -> Regimes:
    """How common each level of noise is, in each temper."""
    start = starting_regimes(space)
    counts = 2 * STARTING_WEIGHT * start.chance + sum(fit.regimes.chance for fit in solved)
    counts = counts.reshape(-1, len(TEMPERS[space.name]))
    tempers = [chance for chance, _, _ in TEMPERS[space.name]]
    return start._replace(chance=(counts / counts.sum(axis=0) * tempers).ravel())


def improved(space: LawCoordinates, belief: Belief, fits: list[tuple[Rows, Conditioned]]) -> Belief:
    """The prior after one round. Its spreads leave out the doubt about the learned means."""
    start, solved = starting_belief(space), [fit for _, fit in fits]
    effects = common_effects(space, belief, fits)
    frameworks, accelerators = dict(start.frameworks), dict(start.accelerators)
    for (level, name), effect in effects.items():
        if level == "framework":
            shift, spread = start.frameworks[name]
            frameworks[name] = Effect(shift + effect.shift, LOCAL_SHARE * spread)
        elif level == "accelerator":
            shift = starting_shift(space, name) + effect.shift
            accelerators[name] = Effect(shift, LOCAL_SHARE * space.spread("accelerator"))
    return Belief(
        mean=start.mean + effects["all", ""].shift,
        site=np.linalg.cholesky(site_covariance(space, belief, solved)),
        frameworks=frameworks,
        accelerators=accelerators,
        residual=residual_spreads(space, belief, solved),
        regimes=regime_chances(space, solved),
    )


def widened(
    space: LawCoordinates, belief: Belief, fits: list[tuple[Rows, Conditioned]], measured: set[str]
) -> Belief:
    """The prior for a new site: with the doubt about the means, and about unmeasured devices."""
    frameworks, accelerators = dict(belief.frameworks), dict(belief.accelerators)
    effects = common_effects(space, belief, fits)
    for (level, name), effect in effects.items():
        if level != "all":
            table = frameworks if level == "framework" else accelerators
            spread = np.hypot(table[name].spread, LOCAL_SHARE * effect.spread)
            table[name] = table[name]._replace(spread=spread)
    own = {name: accelerators.get(generation(name), accelerators[""]) for name in sorted(measured)}
    scale = (np.array(space.names) == "scale") * (space is TIME)
    for name, effect in accelerators.items():
        extra = UNMEASURED["same generation" if ("accelerator", name) in effects else "other"]
        accelerators[name] = effect._replace(spread=np.hypot(effect.spread, extra * scale))
    covariance = belief.site @ belief.site.T + np.diag(effects["all", ""].spread ** 2) / 2
    return belief._replace(
        site=np.linalg.cholesky(covariance), frameworks=frameworks, accelerators=accelerators | own
    )


def fitted(belief: Belief, shown: list[tuple[Rows, Linearised]]) -> list[tuple[Rows, Conditioned]]:
    """Each source's linearised law, under `belief`."""
    return [(rows, condition(belief, arrange(belief, rows), law)) for rows, law in shown]


def learn(sources: Iterable[Source], rounds: int = ROUNDS) -> LayoutPriors:
    """The priors that these sources teach."""
    sources = list(sources)
    measured = set().union(*(source.accelerators for source in sources))
    beliefs = []
    for space in (TIME, MEMORY):
        shown = [source.laws[space.name] for source in sources if space.name in source.laws]
        belief = starting_belief(space)
        for _ in range(rounds):
            belief = improved(space, belief, fitted(belief, shown))
        beliefs.append(widened(space, belief, fitted(belief, shown), measured))
    return LayoutPriors(*beliefs, tuple(sorted(measured)))


def write(priors: LayoutPriors, path: Path) -> None:
    """Store the priors to four decimals, with a line for each list."""
    text = json.dumps(plain(to_document(priors)))
    rounded = json.loads(text, parse_float=lambda digits: round(float(digits), 4) or 0)
    text = json.dumps(rounded, separators=(",", ":"))
    path.write_text(re.sub(r"(?<=[\]}],)", "\n", text) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, nargs="+", default=RUNS)
    parser.add_argument(
        "--out", type=Path, default=ROOT / "jaxscale/fitting/transformer/priors.json"
    )
    arguments = parser.parse_args()
    priors = learn(load_sources(arguments.runs).values())
    write(priors, arguments.out)
    for space in (TIME, MEMORY):
        belief = getattr(priors, space.name)
        spreads = np.linalg.norm(belief.site, axis=1)
        for (name, value), spread in zip(space.values(belief.mean).items(), spreads, strict=False):
            print(f"{space.name:7}{name:22}{value:10.3g}  spread {spread:.2f}")


if __name__ == "__main__":
    main()
