"""How fast, by the measurements, is the layout that `plan` calls fastest?

    python benchmarks/plan_profiles.py --corpus DIR [--no-sync]

DIR/profiles holds step times of six models on 16 nodes of 4 T4s, from the Pollux paper's artifact.
Each is fitted to 12 random rows on up to 4 nodes, and planned on up to 16 at global batches up to
the largest measured. A layout's true step time is interpolated between its measured batches. Below
them it is that of the smallest, and above them it grows in proportion. Each further micro-step adds
the measured step less its `sync_time`. The priors are learned without the pollux-aws series, which
come from the same files.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from learn_priors import leaving_out
from profiles import DRAWS, PARAMS, read_profile, twelve_rows
from published import Series, all_series

import jaxscale

PER_NODE, MOST_NODES = 4, 16


def true_time(rows, batch, accumulation):
    step, sync = (np.interp(batch, rows.index, rows[key]) for key in ("step_time", "sync_time"))
    return (step + (accumulation - 1) * (step - sync)) * max(batch / rows.index.max(), 1)


def best_time(rows, devices, global_batch, most):
    """The quickest way to split `global_batch` on one measured placement."""
    share, remainder = divmod(global_batch, devices)
    batches = [b for b in range(1, min(share, most) + 1) if share % b == 0]
    return min((true_time(rows, b, share // b) for b in batches if not remainder), default=np.inf)


def score(corpus, model, priors, synced):
    """For each fit and global batch: the pick's time over the best, and two rules of thumb."""
    small, large = read_profile(corpus, model)
    everything = pd.concat([small, large]).eval(
        "step_time = devices * batch_per_device / throughput"
    )
    measured = {
        key: rows.groupby("batch_per_device")[["step_time", "sync_time"]].median()
        for key, rows in everything.groupby(["nodes", "devices"])
    }
    least, most = small.batch_per_device.min(), small.batch_per_device.max()
    largest = (everything.devices * everything.batch_per_device).max()
    # With 2^k or 3 * 2^k samples, every node count that divides the batch was measured.
    sizes = np.outer([1, 3], 2 ** np.arange(2, 20)).ravel()
    batches = sizes[(sizes >= 8 * least) & (sizes <= largest)]
    truth = {
        size: {key: best_time(rows, key[1], size, most) for key, rows in measured.items()}
        for size in batches
    }
    for seed in range(DRAWS):
        rows = twelve_rows(small if synced else small.drop(columns="sync_time"), seed)
        series = Series(model, "", rows, {"params": PARAMS[model], "devices_per_node": PER_NODE})
        fit = series.fit(priors)
        for size, times in truth.items():
            pick = jaxscale.plan(
                fit, samples=1e8, global_batch=size, max_nodes=MOST_NODES, price_per_hour=1
            ).best
            rows = measured[pick.nodes, pick.devices]
            time = true_time(rows, pick.batch_per_device, pick.accumulation)
            full = {n: t for (n, d), t in times.items() if d == n * PER_NODE and np.isfinite(t)}
            best = min(full.values())
            yield {
                "model": model,
                "pick": time / best - 1,
                "pick, against partly filled nodes too": time / min(times.values()) - 1,
                "picks on partly filled nodes": pick.devices < pick.nodes * PER_NODE,
                "always the most nodes": full[max(full)] / best - 1,
                "always one node": full[1] / best - 1,
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--no-sync", action="store_true", help="fit without the sync_time column")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
    priors = leaving_out(all_series())["pollux-aws"]
    corpus, synced = arguments.corpus, not arguments.no_sync
    scores = pd.DataFrame(row for model in PARAMS for row in score(corpus, model, priors, synced))
    means = scores.groupby("model").mean()
    means.loc["mean"] = means.mean()
    print(f"Percent by which a step is slower than the best on full nodes, in {len(scores)} plans.")
    print((100 * means).round(1).to_string())
    print(f"Worst pick: {scores.pick.max():.0%}. Within 10%: {(scores.pick <= 0.1).mean():.0%}.")
