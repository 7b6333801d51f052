"""Predict 6 to 16 nodes from runs on 1 to 4, for the six models of the Pollux paper's artifact.

    python benchmarks/profiles.py --corpus DIR

DIR/profiles/MODEL holds placements.csv and scalability.csv from petuum/adaptdl. The priors are
learned without the pollux-aws series, which come from the same files.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from accuracy import with_jaxscale
from learn_priors import leaving_out
from published import Series, all_series

PARAMS = {
    "bert": 109.5e6,
    "cifar10": 11.2e6,
    "deepspeech2": 41.2e6,
    "imagenet": 25.6e6,
    "ncf": 1.6e6,
    "yolov3": 61.6e6,
}
DRAWS = 8


def read_profile(corpus: Path, model: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs on up to four nodes, and those on more."""
    small = pd.read_csv(corpus / "profiles" / model / "placements.csv", dtype={"placement": str})
    small["num_nodes"] = small.placement.str.len()
    small["num_replicas"] = [sum(map(int, placement)) for placement in small.placement]
    large = pd.read_csv(corpus / "profiles" / model / "scalability.csv")
    names = {"num_nodes": "nodes", "num_replicas": "devices", "local_bsz": "batch_per_device"}
    seen, ahead = (
        table.rename(columns=names)
        .assign(accumulation=1, throughput=table.num_replicas * table.local_bsz / table.step_time)
        .filter([*names.values(), "accumulation", "throughput", "sync_time"])
        for table in (small, large)
    )
    return seen, ahead


def twelve_rows(runs: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Two runs on one device, four more on one node, and six on several."""
    one, inside = runs.devices == 1, runs.nodes == 1
    groups = ((one, 2), (inside & ~one, 4), (~inside, 6))
    return pd.concat([runs[rows].sample(count, random_state=seed) for rows, count in groups])


def main() -> None:
    """Print each model's error from all rows and from twelve."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", type=Path, required=True)
    corpus = parser.parse_args().corpus
    priors = leaving_out(all_series())["pollux-aws"]
    rival = peers.available().get("AdaptDL")
    rows = []
    for model, params in PARAMS.items():
        runs, ahead = read_profile(corpus, model)
        trials = [("all", runs)] + [("twelve", twelve_rows(runs, seed)) for seed in range(DRAWS)]
        for size, seen in trials:
            series = Series(model, "", seen, {"params": params, "devices_per_node": 4})
            row = with_jaxscale(series, ahead, priors).mean().to_dict()
            if rival is not None:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    row["AdaptDL"] = (
                        100 * np.abs(np.log(rival(seen, ahead) / ahead.throughput)).mean()
                    )
            rows.append({"rows": size, "model": model, **row})
    table = pd.DataFrame(rows).groupby(["rows", "model"]).mean()
    print(table.round(2), table.groupby("rows").mean().round(2), sep="\n\n")


if __name__ == "__main__":
    main()
