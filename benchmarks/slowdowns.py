"""How often steady logs get `slowdown`, and how often a real change is found and placed.

    python benchmarks/slowdowns.py [--logs 200] [--seed 0]

The logs are synthetic, in Megatron's format, and go through the readers as a user's would.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxscale

EVERY = 10  # iterations between two lines of a log
SETTINGS = (
    "using world size: {devices}, data-parallel size: {devices}, tensor-model-parallel size: 1, "
    "pipeline-model-parallel size: {stages}\n"
)


def megatron_log(figures=40, *, devices=16, stages=1, batch=64, untimed=0.01, **parts):
    """A log with Megatron Core's timers. Each of `parts` is seconds: one, or one for each figure.

    They are `compute`, `data`, `sync`, and `late`, by which the slowest rank trails the others.
    A part that is None has no timer.
    """
    parts = {"compute": 1.0, "data": 0.01, "sync": 0.05, "late": 0.0, "untimed": untimed} | parts
    text = SETTINGS.format(devices=devices, stages=stages)
    for at in range(figures):
        now = {k: 0 if v is None else 1e3 * np.resize(v, figures)[at] for k, v in parts.items()}
        passes = now["compute"] / 2
        timers = {
            "forward-backward": (sum(now.values()) - now["untimed"],) * 2,
            "forward-compute": (passes + now["data"], passes + now["data"] + now["late"]),
            "backward-compute": (passes, passes),
            "batch-generator": (now["data"],) * 2,
            "all-grads-sync": (now["sync"],) * 2,
        }
        untimed = {"data": ("batch-generator", "forward-compute"), "sync": ("all-grads-sync",)}
        absent = {name for part, names in untimed.items() if parts[part] is None for name in names}
        text += (
            f" iteration {EVERY * (at + 1):8}/{EVERY * figures:8} | elapsed time per iteration "
            f"(ms): {sum(now.values()):.1f} | global batch size: {batch:5} |\n"
            "(min, max) time across ranks (ms):\n"
        )
        for name, (least, most) in timers.items():
            text += f"    {name + ' ':.<48}: ({least:.2f}, {most:.2f})\n" * (name not in absent)
    return text


def spells(random, size, memory):
    """Unit noise in which each value keeps `memory` of the one before."""
    values = random.standard_normal(size)
    for at in range(1, size):
        values[at] = memory * values[at - 1] + np.sqrt(1 - memory**2) * values[at]
    return values


def steady(random, memory=None):
    """A steady run's compute: 20 to 600 figures, 0.5 to 8% noise, warm-up, and stalls in half."""
    size = int(np.exp(random.uniform(np.log(20), np.log(600))))
    noise = np.exp(random.uniform(np.log(0.005), np.log(0.08)))
    memory = random.uniform(0, 0.6) if memory is None else memory
    times = np.exp(noise * spells(random, size, memory))
    times[0] *= 3
    stalls = random.random(size) < random.choice([0, 0.05])
    return times * (1 + stalls * random.exponential(1.0, size))


def slowdown_in(times, path):
    """The change of pace that `fit` would report of a log with these times, or None."""
    path.write_text(megatron_log(len(times), compute=times))
    return next((one for one in jaxscale.read(path).changes if one.kind != "quicker"), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random, logs = np.random.default_rng(options.seed), range(options.logs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        for name, memory in (("steady", None), ("steady, with long spells of noise", 0.9)):
            alarms = sum(slowdown_in(steady(random, memory), path) is not None for _ in logs)
            print(f"{name}: {alarms} of {len(logs)} get slowdown")
        for loss in (0.1, 0.2):
            found = placed = 0
            for _ in logs:
                times = steady(random)
                start = int(random.uniform(0.25, 0.75) * len(times))
                times[start:] += loss * 1.07  # of the whole step
                if change := slowdown_in(times, path):
                    found += 1
                    placed += abs(change.step / EVERY - 1 - start) <= max(2, 0.02 * len(times))
            print(f"{loss:.0%} slower: {found} of {len(logs)} found, {placed} placed")


if __name__ == "__main__":
    main()
