"""Plans for transformers: the search against exhaustive search, and the command's time.

    python benchmarks/plan_layouts.py quality [--problems 100] [--seed 0]
    python benchmarks/plan_layouts.py time

`quality` draws a model, a sequence length, a batch, one or two nodes, a framework, and a device
count, a deadline or a budget. Judging each of up to a million layouts under 512 draws would take
hours. So sizes that lose even at the devices' peak are dropped, every other layout is screened at
the prior's centre, and all that could win are judged: those whose screened figures, times the
smallest ratio of judged to screened seen for that offer, would fit, meet the limits and beat the
best so far.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxscale import Model, laws
from jaxscale.fitting.transformer import without_runs
from jaxscale.planning.goals import Goal
from jaxscale.planning.limits import parse_limits
from jaxscale.planning.market import Market
from jaxscale.planning.prices import Prices
from jaxscale.planning.reliability import parse_reliability
from jaxscale.planning.search import Search
from jaxscale.planning.space import COLUMN, as_rows
from jaxscale.planning.surrogate import screen, surrogate_of
from jaxscale.planning.workload import parse_workload

MODELS = (
    "llama-3.2-1b", "llama-3.2-3b", "llama-3.1-8b", "gemma-2-27b", "qwen3-32b", "llama-3.1-70b",
    "gpt-3-175b", "llama-3.1-405b", "qwen3-30b-a3b", "mixtral-8x7b", "gpt-oss-120b",
    "qwen3-235b-a22b", "deepseek-v3",
)  # fmt: skip
NODES = ("p4de", "p5.48xlarge", "p5en", "p6-b200", "p6e-gb200", "BM.GPU.MI355X.8", "v5p-8")
FRAMEWORKS = (None, None, "megatron", "torchtitan", "maxtext")
COMMAND = (  # the README's
    "plan --model llama-3.1-70b --tokens 2T --sequence-length 8192 --global-batch-tokens 4Mi "
    "--deadline 30d"
)


class Comparison(NamedTuple):
    problem: str
    gap: float
    devices: int
    judged: int
    judged_exhaustively: int
    layouts: int


def random_market(rng, small):
    """A job on one or two nodes. Its devices are held a third of the time."""
    model = str(rng.choice(MODELS[:3] if small else MODELS))
    length = int(2 ** rng.integers(12, 15 if small else 18))
    least = max(
        math.ceil(math.log2(Model.load(model).params * 20 / 6e10 * (length / 4096) ** 0.3)), 3
    )
    devices = 2 ** int(rng.integers(least, 7 if small else 15))
    held = small or rng.random() < 1 / 3
    batch = int(rng.choice([2, 4, 6, 8, 16, 32])) * 2**20 // length
    nodes, framework = (
        list(rng.choice(NODES, rng.choice([1, 1, 2]), replace=False)),
        rng.choice(FRAMEWORKS),
    )
    most_nodes = None if held else min(max(devices // 2, 2), 2048)
    batches = dict.fromkeys(("batch_per_device", "accumulation", "max_batch_per_device"))
    columns = {"model": model, "sequence_length": length, "framework": framework}
    limits = parse_limits(
        batches | {"global_batch": batch}, devices if held else None, most_nodes, columns
    )
    reliability = parse_reliability(None, None, None, None, by_default=True)
    work = partial(parse_workload, None, 1e12, None, None, reliability)
    market = Market(without_runs(), limits, Prices(None, None, nodes), work)
    return market, devices, f"{model}, {batch} x {length}, {'+'.join(nodes)}, {framework}"


def random_goal(rng, market, devices):
    """The fastest on held devices; else a deadline or a budget that about `devices` would meet."""
    confidence = float(rng.choice([0.5, 0.8, 0.9, 0.9]))
    if market.limits.devices:
        return Goal(confidence=confidence)
    first = market.candidates[0]
    seconds = (
        6e12 * first.model.active_params / (devices * first.cluster.flops * rng.uniform(0.1, 0.3))
    )
    seconds *= 1 + market.sequence_length / (10 * first.model.hidden)
    if rng.random() < 0.7:
        return Goal(deadline=seconds, confidence=confidence)
    nodes = devices / first.offer.devices_per_node
    return Goal(budget=seconds * nodes * first.price_per_second, confidence=confidence)


def with_enough_devices(candidate, market, goal, pick):
    """The space, less the sizes that would lose to `pick` even at the devices' full peak."""
    meshes, tokens = candidate.space.meshes, market.work.samples * market.sequence_length
    flops = tokens * laws.flops_per_token(candidate.model, market.sequence_length)
    least = flops / (meshes[:, COLUMN["devices"]] * candidate.cluster.flops)
    longest = goal.deadline if goal.cheapest else pick.time_at_confidence
    return replace(candidate.space, meshes=meshes[(least <= longest) | (not goal.met_by(pick))])


def exhaustively(market, goal, known):
    """The best option, the layouts judged to find it, and all the layouts. See the docstring."""
    search, rng, count = Search(market.candidates, market.work, goal), np.random.default_rng(0), 0
    search.options |= known
    for offer, candidate in enumerate(market.candidates):
        space = with_enough_devices(candidate, market, goal, search.leaders()[0])
        if not len(space.meshes):
            continue
        rows, surrogate = space.every_layout(), surrogate_of(candidate, market.work, goal)
        count += len(rows)
        screened, waiting = np.exp(screen(surrogate, rows)), np.ones(len(rows), bool)
        rent = rows[:, COLUMN["nodes"]] * candidate.price_per_second
        search.judge(offer, rows[rng.choice(len(rows), 16)])
        while True:
            seen = [one for one in search.options.values() if one.offer == offer]
            judged = np.array([(one.memory_share, one.time_at_confidence) for one in seen])
            ratios = judged / np.exp(screen(surrogate, as_rows([one.layout for one in seen])))
            # Layouts that are far too full say nothing of those that could win.
            near = judged[:, 0] < 2 * max(judged[:, 0].min(), 1)
            memory, time = (screened * ratios[near].min(axis=0)).T
            keys = np.transpose(goal.keys(memory, time, time * rent))
            best = np.array(goal.rank(search.leaders()[0]))
            hopeful = np.flatnonzero(waiting & (keys[:, :4] <= best[:4]).all(axis=1))
            if not hopeful.size:
                break
            batch = hopeful[np.lexsort(keys[hopeful].T[::-1])][:512]
            waiting[batch] = False
            search.judge(offer, rows[batch])
    return search.leaders()[0], len(search.options), count


def compare(seed, small=False):
    """One problem. One that nothing solves is drawn again."""
    rng = np.random.default_rng(seed)
    while True:
        market, devices, name = random_market(rng, small)
        if not market.candidates:
            continue
        goal = random_goal(rng, market, devices)
        search = Search(market.candidates, market.work, goal)
        pick = search.solve()[0][0]
        if pick.memory_share > 2:
            continue
        best, judged, layouts = exhaustively(market, goal, search.options)
        if goal.met_by(best):
            gap = goal.rank(pick)[3] / goal.rank(best)[3] - 1 if goal.met_by(pick) else math.inf
            return Comparison(
                name, gap, int(best.layout.devices), len(search.options), judged, layouts
            )


def quality(problems, first_seed):
    found = []
    for seed in range(first_seed, first_seed + problems):
        found.append(compare(seed))
        print(seed, *found[-1], flush=True)
    _, gaps, devices, judged, checked, layouts = map(np.array, zip(*found, strict=True))
    print(
        f"Within 2%: {(gaps <= 0.02).sum()} of {problems}. The optimum itself: {(gaps == 0).sum()}."
    )
    print(f"Worst gap: {gaps.max():.1%}. Devices: {devices.min()} to {devices.max():,}.")
    print("Medians of layouts: judged by the search, by the check, and in all:", end=" ")
    print(*(f"{np.median(counts):,.0f}" for counts in (judged, checked, layouts)))


def cost_of(*arguments):
    """The CPU seconds and the peak bytes of one Python process."""
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def timing():
    """The least of three trials, each of which begins with an empty cache."""
    trials, command = [], ("-m", "jaxscale", *COMMAND.split())
    for _ in range(3):
        with tempfile.TemporaryDirectory() as os.environ["JAXSCALE_CACHE"]:
            first, imports = cost_of(*command)[0], cost_of("-c", "import jax, optax, pandas")[0]
            trials.append((imports, first, *cost_of(*command)))
    imports, first, later, peak = np.min(trials, axis=0)
    for name, seconds in (("The first plan", first), ("A later one", later)):
        print(
            f"{name}: {seconds:.1f} s, {seconds / imports:.1f} times the imports' {imports:.1f} s."
        )
    print(f"Peak memory: {peak / 1e9:.2f} GB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "time"])
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.part == "quality":
        quality(arguments.problems, arguments.seed)
    else:
        timing()
