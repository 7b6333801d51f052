"""Check intervals and `next_run` on synthetic jobs, whose truth is known.

    python benchmarks/synthetic.py [--jobs 500]

The generators use neither the priors nor `jaxscale.laws`. "ring" is the textbook form of the model:
a flat ring with latency, a hard limit on overlap, and stragglers. "other" follows another law: a
two-level tree whose bandwidth sags with scale and halves past one switch, p-norm overlap, and a
log-normal tail of stragglers. "knee" is "ring" under a hard floor that grows with the nodes, and
passes the step somewhere between 4 and 512 of them.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxscale
from jaxscale.diagnosis import next_run
from jaxscale.fitting.request import request
from jaxscale.fitting.scaling.evaluation import take


class Truth(NamedTuple):
    """One synthetic job."""

    law: str
    full: int
    batch: int
    compute: float
    fixed: float
    gradient_bytes: float
    intra: float
    inter: float
    latency: float
    overlap: float
    jitter: float
    noise: float
    knee_nodes: float
    knee_slope: float

    def allreduce(self, devices: np.ndarray) -> np.ndarray:
        """Seconds for the gradient's all-reduce."""
        nodes, local = np.ceil(devices / self.full), np.minimum(devices, self.full)
        if self.law != "other":
            speed = np.where(nodes > 1, self.inter, self.intra)
            return 2 * (devices - 1) * (self.gradient_bytes / devices / speed + self.latency)
        speed = self.inter * nodes**-0.1 / np.where(nodes > 16, 2, 1)
        across = np.minimum(nodes - 1, 2) / speed + 2 * (1 - 1 / local) / self.intra
        return self.gradient_bytes * across + 40 * self.latency * np.log2(devices)

    def throughput(self, devices: np.ndarray, batch: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Samples a second, without noise."""
        work = self.compute * (self.fixed + (1 - self.fixed) * batch / self.batch)
        slowest, sync = self.jitter * np.sqrt(2 * np.log(devices)), self.allreduce(devices)
        if self.law != "other":
            time = work * steps * (1 + slowest) + np.maximum(sync - self.overlap * work, 0)
        else:
            power = 1 + 2 * self.overlap
            time = (work * (steps - 1) + (work**power + sync**power) ** (1 / power)) * np.exp(
                slowest
            )
        if self.law == "knee":
            growth = (np.ceil(devices / self.full) / self.knee_nodes) ** self.knee_slope
            time = np.maximum(time, self.compute * growth * (devices > self.full))
        return devices * batch * steps / time

    def measure(self, random: np.random.Generator, *layout: object) -> pd.DataFrame:
        """Noisy runs at `layout`: devices, micro-batch and accumulation."""
        devices, batch, steps = np.broadcast_arrays(*map(np.atleast_1d, layout))
        luck = np.exp(self.noise * random.standard_normal(len(devices)))
        rate = self.throughput(devices, batch, steps) * luck
        columns = {"devices": devices, "batch_per_device": batch, "accumulation": steps}
        return pd.DataFrame(columns | {"throughput": rate})

    def fit(self, runs: pd.DataFrame) -> jaxscale.FitResult:
        """jaxscale's fit of `runs`."""
        return jaxscale.fit(runs, gradient_bytes=self.gradient_bytes, devices_per_node=self.full)


def make_job(law: str, seed: int) -> tuple[Truth, pd.DataFrame, np.random.Generator]:
    """A job, and its runs on 1 device up to 2, 4 or 8 nodes, at one batch or two."""
    random = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    truth = Truth(
        law=law,
        full=int(random.choice([4, 8])),
        batch=32,
        compute=between(0.05, 2),
        fixed=random.uniform(0, 0.2),
        gradient_bytes=4 * between(2e7, 1e9),
        intra=between(2e10, 3e11),
        inter=between(1e9, 2e10),
        latency=between(1e-6, 2e-5),
        overlap=random.uniform(0, 0.8),
        jitter=random.uniform(0, 0.03),
        noise=between(0.003, 0.04),
        knee_nodes=between(4, 512) if law == "knee" else np.inf,
        knee_slope=random.uniform(0.6, 1.2) if law == "knee" else 1.0,
    )
    devices = 2 ** np.arange(np.log2(truth.full).astype(int) + random.integers(2, 5))
    batches = [32] if random.uniform() < 0.6 else [16, 32]
    runs = pd.concat([truth.measure(random, devices, batch, 1) for batch in batches])
    return truth, runs.reset_index(drop=True), random


def coverage(law: str, jobs: int) -> dict[str, float]:
    """How often the 90% intervals hold the truth, and their median high / low."""
    rows = []
    for seed in range(jobs):
        truth, runs, _ = make_job(law, seed)
        result, largest = truth.fit(runs), runs.devices.max()
        ahead, found = result.predict(), result.bandwidth.inter_node
        real = truth.throughput(ahead.devices, truth.batch, 1)
        speed = 2 * (1 - 1 / largest) * truth.gradient_bytes / truth.allreduce(largest)
        held = found.low <= speed <= (found.high or np.inf)
        rows.append(
            {
                "prediction coverage": 100 * np.mean((ahead.low <= real) & (real <= ahead.high)),
                "below the interval": 100 * np.mean(real < ahead.low),
                "prediction error": 100 * np.mean(np.abs(np.log(ahead.throughput / real))),
                "prediction width": np.median(ahead.high / ahead.low),
                "bandwidth coverage": 100.0 * held,
                "... where two-sided": 100.0 * held if found.high else np.nan,
                "bandwidth width": found.high / found.low if found.high else np.nan,
                "lower bounds": 100.0 * (found.high is None),
            }
        )
    table = pd.DataFrame(rows)
    return {name: table[name].agg("median" if "width" in name else "mean") for name in table}


def next_runs(law: str, jobs: int) -> pd.DataFrame:
    """What the suggested run buys, and what one drawn from the same candidates does."""
    rows = []
    for seed in range(jobs):
        truth, runs, random = make_job(law, seed)
        runs = runs[runs.devices <= truth.full * random.choice([1, 2, 4])]
        target = 32 * truth.full
        real = truth.throughput(np.array(target), truth.batch, 1)

        def judge(
            result: jaxscale.FitResult, target: int = target, real: float = real
        ) -> np.ndarray:
            row = result.predict(target, batch_per_device=32, accumulation=1).iloc[0]
            return 100 * np.abs(np.log([row.high / row.low, row.throughput / real]))

        result = truth.fit(runs)
        fit = result.posterior
        asked = request(fit, devices=target)
        advice, options = next_run.next_runs(fit, asked)[0], next_run.candidates(fit, asked)
        any_run = take(options.layout, random.integers(len(options)))
        for name, run in (("suggested", advice), ("random", any_run)):
            layout = run.devices, run.batch_per_device, run.accumulation
            more = pd.concat([runs, truth.measure(random, *layout)], ignore_index=True)
            width, error = judge(result) - judge(truth.fit(more))
            rows.append({"run": name, "devices": layout[0], "narrowing": width, "error cut": error})
    table = pd.DataFrame(rows).groupby("run").mean()
    each = table.drop(columns="devices").div(table.devices, axis=0).add_suffix(" a device")
    return table.join(each)


def main() -> None:
    """Print both checks for each generator."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=500)
    jobs = parser.parse_args().jobs
    warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
    laws = ("ring", "other", "knee")
    print(pd.DataFrame({law: coverage(law, jobs) for law in laws}).round(2), flush=True)
    for law in laws:
        print(f"\nNext run on {law} jobs, in points of 100 ln(ratio):")
        print(next_runs(law, jobs * 2 // 5).round(2).to_string())


if __name__ == "__main__":
    main()
