"""Score traced models' rates from no runs, each with its own family or source left out.

    python benchmarks/traced_accuracy.py

Figures are in percent. The bias is ln(predicted / measured) of the rate, the error is its size,
and the coverage is that of the 90% interval.
"""

import numpy as np
import pandas as pd
from learn_layout_priors import learn, load_sources, read_runs, rows_of, source_of
from traced_llama import traced
from traced_runs import resnet_runs, timm_runs

from jaxscale import Model
from jaxscale.fitting.transformer import prior


def scored(runs: pd.DataFrame, sources: dict) -> pd.DataFrame:
    rows, known = rows_of(runs), prior(learn(sources.values()))
    low, middle, high = np.quantile(known.time_draws(rows), [0.05, 0.5, 0.95], axis=1)
    ratio = runs.step_time / middle
    return runs.assign(
        error=100 * abs(np.log(ratio)),
        bias=100 * np.log(ratio),
        coverage=100 * runs.step_time.between(low, high),
        width=high / low,
        fits=100 * known.fits(rows),
    )


def maxtext_runs() -> pd.DataFrame:
    """MaxText's dense runs under FSDP that state full recompute, as traces of plain JAX."""
    runs = read_runs().query("framework == 'maxtext' and recompute == 'full' and not experts > 0")
    runs = runs.query("tensor_parallel == 1 and precision == 'bf16'").reset_index()
    sizes = ["layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated", "vocab", "tied"]
    counts = [
        traced(
            Model.of(**run[sizes]),
            int(run.sequence_length),
            "xla" if run.flash_attention == 0 else "cudnn",
            remat=True,
        ).stated
        for _, run in runs.iterrows()
    ]
    layout = ["devices", "devices_per_node", "sharding", "shard_size", "batch_per_device"]
    kept = ["source", "accelerator", "step_time", "global_batch", *layout]
    return runs[kept].join(pd.DataFrame(counts)).assign(optimizer="adamw", memory=np.nan)


def show(title: str, runs: pd.DataFrame, by: str | list[str]) -> None:
    table = runs.groupby(by)[["error", "bias", "coverage", "width", "fits"]].mean()
    print(f"{title}\n{table.round(1).to_string()}")
    print(f"Mean of these: {table.mean().round(1).to_dict()}")
    print(f"Median error of {len(runs)} runs: {runs.error.median():.1f}\n")


def main() -> None:
    sources, timm = load_sources(), timm_runs()
    families = [
        scored(own, sources | {"timm": source_of(timm[timm.family != family])})
        for family, own in timm.groupby("family")
    ]
    show("timm, each family left out", pd.concat(families), "model")
    show("ResNet-50", scored(resnet_runs(), sources), "source")
    on_tpus = [
        scored(own, {name: one for name, one in sources.items() if name != source})
        for source, own in maxtext_runs().groupby("source")
    ]
    show("JAX on TPUs", pd.concat(on_tpus), "accelerator")


if __name__ == "__main__":
    main()
