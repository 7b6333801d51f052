"""jaxscale's speed, as ratios to its peers and to its own imports within one run.

    python benchmarks/speed.py [--corpus DIR] [--only command|fit|many|rows] [--series 1000]

Extra-P and AdaptDL are compared where they are installed; AdaptDL also needs DIR/profiles. Each
side is timed in turn with the other, so that a busy machine slows both.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import peers
import synthetic
from profiles import PARAMS, read_profile
from published import Series, all_series
from scipy import optimize

import jaxscale
from jaxscale.core.numerics import host_float64
from jaxscale.fitting.scaling import inference, solver
from jaxscale.fitting.scaling.observations import prepare
from jaxscale.fitting.scaling.priors import learned_priors

IMPORT = ("-c", "import jax, optax, pandas")


def seconds(work: Callable[[], object]) -> float:
    """Wall time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(rounds: int, **sides: Callable[[], object]) -> pd.Series:
    """Each side's median seconds."""
    times = [{name: seconds(side) for name, side in sides.items()} for _ in range(rounds)]
    return pd.DataFrame(times).median()


def python(*arguments: object, cache: object = "", code: int = 0) -> None:
    """Run Python, which must exit with `code`."""
    environment = os.environ | {"JAXSCALE_CACHE": str(cache)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    if done.returncode != code:
        sys.exit(done.stderr.decode())


def report(what: str, ours: float, theirs: float, peer: str, target: str) -> None:
    """Print one row of the Markdown table."""
    times = f"{1e3 * ours:,.1f} ms | {peer}, {1e3 * theirs:,.1f} ms"
    print(f"| {what} | {times} | {ours / theirs:.3g} | {target} |", flush=True)


def six_rows() -> list[Series]:
    """The published series of six runs."""
    return [one for one in all_series() if len(one.runs) == 6]


def command(_: argparse.Namespace) -> None:
    """The command from start to exit. Each warm run is given a table that it has not seen."""
    with tempfile.TemporaryDirectory() as folder:
        tables, cache = iter(six_rows()), Path(folder, "cache")

        def fit(cache: object) -> None:
            next(tables).runs.to_csv(f"{folder}/runs.csv", index=False)
            python("-m", "jaxscale", "fit", f"{folder}/runs.csv", "--params", "110M", cache=cache)

        fit(cache)
        stored = set(cache.iterdir())
        times = in_turns(
            7,
            imports=partial(python, *IMPORT),
            warm=partial(fit, cache),
            first=lambda: fit(tempfile.mkdtemp(dir=folder)),
            help=partial(python, "-m", "jaxscale", "--help"),
            version=partial(python, "-m", "jaxscale", "--version"),
            missing=partial(python, "-m", "jaxscale", "fit", f"{folder}/none.csv", code=2),
        )
        if set(cache.iterdir()) != stored:
            sys.exit("A new table compiled something new.")
    report("`fit`, six rows, warm cache", times.warm, times.imports, "imports", "2")
    report("`fit`, the first run ever", times["first"], times.imports, "imports", "5")
    for name, key in (("`--help`", "help"), ("`--version`", "version"), ("no file", "missing")):
        report(name, times[key], times.imports, "imports", "0.25")


def fit(flags: argparse.Namespace) -> None:
    """A warm fit and its intervals, in the library."""
    series, installed = six_rows(), peers.available()
    if "Extra-P" in installed:
        times = in_turns(
            7,
            ours=lambda: [jaxscale.fit(one.runs, **one.keywords).predict() for one in series],
            theirs=lambda: [peers.extrap_model(one.runs) for one in series],
        )
        report("fit and predict, six rows", *times / len(series), "Extra-P", "1.2")
    if "AdaptDL" in installed and flags.corpus:
        profiles = {model: read_profile(flags.corpus, model) for model in PARAMS}
        model = min(profiles, key=lambda name: abs(len(profiles[name][0]) - 700))
        runs, ahead = profiles[model]
        times = in_turns(
            5,
            ours=lambda: jaxscale.fit(runs, params=PARAMS[model]).predict(),
            theirs=partial(peers.adaptdl, runs, ahead),
        )
        report(f"fit and predict, {len(runs)} rows", *times, "AdaptDL", "0.1")


@jax.jit
def _expansion(position: np.ndarray, *fixed: object) -> tuple:
    return solver.expand(position, *fixed)[:3]


def _scipy_losses(starts, regimes, scales, data, steps, tolerance) -> np.ndarray:
    """What `find_modes` reaches, by SciPy's Newton method with the same compiled derivatives."""
    losses, shared = np.full(len(starts), np.inf), jax.device_put((scales, data))
    for index in np.flatnonzero(steps > 0):
        regime = jax.device_put(solver.Regime(*(field[index] for field in regimes)))
        last = {}

        def value_and_gradient(position, regime=regime, last=last):
            value, gradient, last["curvature"] = jax.device_get(
                _expansion(position, regime, *shared)
            )
            return value, gradient

        losses[index] = optimize.minimize(
            value_and_gradient,
            starts[index],
            jac=True,
            hess=lambda _, last=last: last["curvature"],
            method="trust-exact",
            options={"gtol": (2 * tolerance) ** 0.5, "maxiter": steps[index]},
        ).fun
    return losses


def many(flags: argparse.Namespace) -> None:
    """Many synthetic series. SciPy gets the same losses and starts, in both of the passes."""
    tables = [synthetic.make_job("ring", seed)[1] for seed in range(flags.series)]
    table = pd.concat(runs.assign(series=seed) for seed, runs in enumerate(tables))
    jaxscale.fit(tables[0], params=1e8)
    times = in_turns(
        3,
        ours=partial(jaxscale.fit_many, table, params=1e8),
        imports=partial(python, *IMPORT),
    )
    report("`fit_many`, a series", times.ours / len(tables), times.imports, "imports", "0.01")

    jobs = [Series("", "", runs, {"params": 1e8}).completed() for runs in tables]

    def search(job: tuple) -> solver.Mode:
        return inference.search(*job, prepare(*job, None), learned_priors())[1]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ours = seconds(lambda: list(pool.map(search, jobs)))
    with mock.patch.object(solver, "find_modes", wraps=solver.find_modes) as calls:
        losses, found = np.array([search(job).loss for job in jobs]), []
    with host_float64():
        _scipy_losses(*calls.call_args.args)
        theirs = seconds(lambda: found.extend(_scipy_losses(*c.args) for c in calls.call_args_list))
    report(f"the optima of {len(jobs):,} series", ours, theirs, "SciPy", "0.1")
    gaps = (np.array(found[1::2]) - losses)[np.isfinite(losses)]
    same, lower = np.mean(np.abs(gaps) < 0.1), np.mean(gaps < -0.1)
    print(f"Of {len(gaps):,} optima, {same:.1%} agree within 0.1; SciPy's is lower in {lower:.1%}.")


def rows(_: argparse.Namespace) -> None:
    """Reading, fitting and describing a synthetic CSV, beside one with a tenth of its rows."""
    truth, _, random = synthetic.make_job("ring", 0)
    times, peaks = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        for count in (100, 1000, 10_000, 100_000):
            layout = 2 ** random.integers(0, 8, count), random.integers(8, 200, count), 1
            truth.measure(random, *layout).to_csv(path, index=False)
            work = lambda: jaxscale.fit(path, params=1e8).to_dict()  # noqa: E731
            times[count] = in_turns(3, work=work).work
            tracemalloc.start()
            work()
            peaks[count] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
    for count in list(times)[1:]:
        what = f"{count:,} rows, {peaks[count]:.0f} MB"
        report(what, times[count], times[count // 10], f"{peaks[count // 10]:.0f} MB", "10")


def main() -> None:
    """Print the table."""
    parts = {part.__name__: part for part in (command, fit, many, rows)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--series", type=int, default=1000)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| what | jaxscale | beside | ratio | at most |\n" + "| --- " * 5 + "|")
    for name, part in parts.items():
        if flags.only in (None, name):
            part(flags)


if __name__ == "__main__":
    main()
