"""How well the collective model predicts real nccl-tests measurements that it was not shown.

Exits 1 if sizes left out are missed by over 12% on average, or a plateau by over 5%.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxscale
from jaxscale.fitting.allreduce.fit import fit_collectives

# Logs to fit, and the log of another layout of the same cluster to predict.
OTHER_LAYOUTS = [
    ("p3dn/2p3dn.2GPUs.log", "p3dn/4p3dn.4GPUs.log"),
    ("p3dn/2p3dn.2GPUs.infNet.log", "p3dn/4p3dn.4GPUs.infNet.log"),
    ("xxrjun/nccl_smoke_N2_G1_*.log", "xxrjun/nccl_N10_G1.log"),
    ("xxrjun/nccl_N10_G[14].log", "xxrjun/nccl_N10_G2.log"),
    ("xxrjun/nccl_N10_G[124].log", "xxrjun/nccl_N10_G8.log"),
    ("xxrjun/nccl_N1_G4_*.log", "xxrjun/nccl_N1_G8_cnode3-002.log"),
]


def rows_of(paths):
    table = jaxscale.read(sorted(paths)).collectives
    return table[table.size_bytes > 0].sort_values("size_bytes")


def miss(predicted, rows):
    return np.mean(np.abs(predicted / rows.time - 1))


def one_line(rows, sizes):
    """One latency and one bandwidth, by least squares on relative error."""
    slope, latency = np.polyfit(rows.size_bytes, rows.time, 1, w=1 / rows.time)
    return latency + slope * sizes


def score_sizes(rows):
    """Fit the even sizes, then the odd. The true plateau is the mean of the two largest sizes."""
    plateau = ((2 - 2 / rows.devices) * rows.size_bytes / rows.time).tail(2).mean()
    for shown, held in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
        held = held[held.size_bytes.between(shown.size_bytes.min(), shown.size_bytes.max())]
        model = fit_collectives(shown)
        (curve,) = model.curves
        reached = curve.plateau.status == "measured"
        yield {
            "model": miss(model.allreduce_time(held.size_bytes, curve.devices, curve.nodes), held),
            "one line": miss(one_line(shown, held.size_bytes), held),
            "plateau": abs(curve.plateau.value / plateau - 1) if reached else np.nan,
        }


def show(title, table):
    print(f"| {title} |", *(f"{name} |" for name in table))
    print("| --- " * (1 + table.shape[1]) + "|")
    for name, row in table.iterrows():
        print(f"| {name} |", *("a bound |" if np.isnan(x) else f"{x:.1%} |" for x in row))
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="holds logs/nccl-tests/")
    folder = parser.parse_args().corpus / "logs" / "nccl-tests"
    warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
    logs = [path for path in folder.rglob("*.*") if path.parent.name != "negative"]
    scores = {
        path.name: pd.DataFrame(score_sizes(rows_of([path]))).agg(
            {"model": "mean", "one line": "mean", "plateau": "max"}
        )
        for path in sorted(logs)
    }
    sizes = pd.DataFrame(scores).T
    show("every other size", pd.concat([sizes, sizes.mean().to_frame("mean").T]))

    layouts = {}
    for shown, name in OTHER_LAYOUTS:
        held = rows_of([folder / name])
        model = fit_collectives(rows_of(folder.glob(shown)))
        predicted = model.allreduce_time(held.size_bytes, held.devices, held.nodes)
        errors = np.abs(predicted / held.time - 1)
        layouts[f"{shown} to {Path(name).name}"] = {
            "median": errors.median(),
            "mean": errors.mean(),
            "largest size": errors.iloc[-1],
        }
    show("another layout", pd.DataFrame(layouts).T)
    return int(sizes["model"].mean() > 0.12 or sizes["plateau"].max() > 0.05)


if __name__ == "__main__":
    sys.exit(main())
