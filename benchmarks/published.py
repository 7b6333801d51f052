"""The published scaling series in data/, and the cuts on which predictions are scored."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale import FitResult, Measurements
from jaxscale.analysis.description import describe
from jaxscale.fitting.scaling import Job, Runs, fit_training
from jaxscale.fitting.scaling.completion import complete
from jaxscale.fitting.scaling.priors import Priors
from jaxscale.fitting.scaling.trend import Trend

DATA = Path(__file__).parent.parent / "data"
_FACTS = (
    "params",
    "sequence_length",
    "devices_per_node",
    "sharding",
    "shard_size",
    "model_parallel",
    "scaling",
    "unit",
)


class Series(NamedTuple):
    """One job on one cluster: its runs by device count, and `fit`'s keywords for it."""

    name: str
    source: str
    runs: pd.DataFrame
    keywords: dict

    def completed(self) -> tuple[Job, Runs]:
        """The series as the fitting code takes it."""
        return complete(self.runs, describe(**self.keywords).facts)

    def fit(self, priors: Priors | None = None) -> FitResult:
        """What `jaxscale.fit` gives, under `priors` in place of the shipped ones."""
        training = fit_training(*self.completed(), priors=priors)
        posterior = Trend(training, self.runs)
        return FitResult(Measurements(self.runs), training, None, None, posterior=posterior)


def all_series(folder: Path = DATA) -> list[Series]:
    """Every series in `folder`."""
    facts = pd.read_csv(folder / "scaling-series.csv", index_col="series")
    return [
        Series(
            str(name),
            facts.source[name],
            runs.drop(columns="series").dropna(axis=1).sort_values("devices"),
            facts.loc[name, list(_FACTS)].dropna().to_dict(),
        )
        for name, runs in pd.read_csv(folder / "scaling-runs.csv").groupby("series", sort=False)
    ]


def held_out_series() -> list[Series]:
    """Hugging Face's sweep among the layout runs, as series of one layout and one global batch.

    Nothing in the scaling model was learned from these runs, or chosen with them in view.
    """
    runs = pd.read_csv(DATA / "layout-runs.csv", low_memory=False)
    runs = runs.query("source == 'ultrascale' and step_time > 0").eval("""
        nodes = devices / devices_per_node
        model_parallel = tensor_parallel * pipeline_parallel
        accumulation = global_batch * model_parallel / devices / batch_per_device
        throughput = global_batch / step_time
    """)
    facts = ["params", "sequence_length", "devices_per_node", "sharding", "model_parallel"]
    sizes = ["devices", "nodes", "batch_per_device", "accumulation", "throughput"]
    jobs = runs.groupby([*facts, "pipeline_parallel", "global_batch", "batch_per_device"])
    return [
        Series(
            str(key),
            "ultrascale",
            job.groupby("devices", as_index=False)[sizes[1:]].median(),
            dict(zip(facts, key, strict=False)) | {"scaling": "strong"},
        )
        for key, job in jobs
    ]


def thinned(series: list[Series], most: int) -> list[Series]:
    """At most `most` series of each source, evenly spaced."""
    kept = []
    for source in sorted({one.source for one in series}):
        own = [one for one in series if one.source == source]
        picks = np.unique(np.linspace(0, len(own) - 1, most).round().astype(int))
        kept += [own[index] for index in picks]
    return kept


def cuts(series: Series) -> Iterator[tuple[str, Series, pd.DataFrame]]:
    """Cut after the third run, the fourth, and so on: the kind, what is seen, and what is ahead.

    A cut is "crossed" when its runs span nodes, and "unseen" when only the runs ahead do.
    """
    if series.runs.nodes.max() > 1:
        for cut in range(3, len(series.runs)):
            seen = series._replace(runs=series.runs.iloc[:cut])
            yield "crossed" if seen.runs.nodes.max() > 1 else "unseen", seen, series.runs.iloc[cut:]
