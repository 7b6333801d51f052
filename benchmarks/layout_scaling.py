"""Score the transformer laws on the scaling series whose shapes are known, beside the scaling fit.

    python benchmarks/layout_scaling.py

Each series is cut after its third run, its fourth, and so on, and the runs ahead are predicted.
The transformer laws have the series' source left out of their priors. The scaling fit has the
priors that ship, which have seen it. Figures are in percent.
"""

import warnings

import numpy as np
import pandas as pd
from layout_accuracy import left_out_priors
from learn_layout_priors import RUNS
from published import Series, all_series, cuts

import jaxscale
from jaxscale.core.columns import SHAPE_COLUMNS
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import calibrate, describe
from jaxscale.fitting.transformer.priors import LayoutPriors

# For each source of series: the source of layouts that gives its shapes, and its accelerator.
SHAPES = {
    "llm-foundry": ("llm-foundry", "A100-40GB"),
    "leonardo": ("modalities", "A100-80GB"),
    "marenostrum5": ("modalities", "H100"),
    "internlm": ("internevo", "A100-80GB"),
}
FACTS = ["params", *SHAPE_COLUMNS, "accelerator", "device_memory", "link", "framework", "precision"]


def described(
    series: Series, runs: pd.DataFrame, published: pd.DataFrame
) -> tuple[Rows, np.ndarray]:
    """The rows of `runs` with the series' shape, and their step times. Recompute stays blank."""
    source, accelerator = SHAPES[series.source]
    own = published[(published.source == source) & (published.accelerator == accelerator)]
    nearest = own.loc[(own.params - series.keywords["params"]).abs().idxmin()]
    rows = describe(runs.assign(**series.keywords | nearest[FACTS].to_dict()))
    per_sample = rows.layout.sequence_length if series.keywords["unit"] == "tokens/s" else 1
    return rows, rows.layout.global_batch * per_sample / runs.throughput.to_numpy()


def score(priors: dict[str, LayoutPriors]) -> pd.DataFrame:
    """For each law, kind of cut and source: the error, the coverage and the interval's width."""
    published, found = pd.read_csv(RUNS), []
    for series in (one for one in all_series() if one.source in SHAPES):
        rows, times = described(series, series.runs, published)
        for kind, seen, ahead in cuts(series):
            cut, own = len(seen.runs), priors[SHAPES[series.source][0]]
            fitted = calibrate(rows.take(slice(cut)), times[:cut], priors=own)
            speeds = times[cut:, None] / fitted.time_draws(rows.take(slice(cut, None)))
            layouts = ahead.drop(columns="throughput").to_dict("list")
            scaled = jaxscale.fit(seen.runs, **seen.keywords).predict(**layouts)
            ratios = {
                "transformer": np.quantile(speeds, [0.5, 0.05, 0.95], axis=1),
                "scaling": scaled[["throughput", "low", "high"]].values.T / ahead.throughput.values,
            }
            for law, (middle, low, high) in ratios.items():
                figures = {
                    "error": 100 * np.abs(np.log(middle)),
                    "coverage": 100.0 * ((low <= 1) & (high >= 1)),
                    "width": high / low,
                }
                found.append(pd.DataFrame(figures).assign(law=law, kind=kind, source=series.source))
    groups = pd.concat(found).groupby(["kind", "law", "source"])
    return groups.agg({"error": "mean", "coverage": "mean", "width": "median"})


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
    table = score(left_out_priors())
    print(table.round(2), table.groupby(["kind", "law"]).mean().round(2), sep="\n\n")
