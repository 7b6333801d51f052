"""Score extrapolation on the published series in data/, beside the peers.

    python benchmarks/accuracy.py [--leave-out | --held-out] [--no-peers]

Each series is cut after its third run, its fourth, and so on; every run after a cut is predicted
from those before it. The error is |ln(predicted / measured)| in percent, averaged within a source
and then over sources. Bias is that log with its sign: above zero is too hopeful. Coverage and below
are the runs inside the 90% interval and under it. The interval score is ln(high / low), plus 20
times the log distance of a run outside. Width is the median of high / low.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import peers
from learn_priors import leaving_out
from published import Series, all_series, cuts, held_out_series

from jaxscale import JaxscaleWarning
from jaxscale.fitting.scaling.priors import Priors

# The sources that the law's terms were not designed on.
NEWER = (
    "alps", "aurora", "azure-ncv3", "dell-xe8545", "dgxc", "hipergator", "kempner", "libai",
    "ncsa-hal", "nous", "piz-daint", "sunspot",
)  # fmt: skip


def with_jaxscale(seen: Series, ahead: pd.DataFrame, priors: Priors | None) -> pd.DataFrame:
    """The scores of jaxscale's predictions of `ahead`."""
    layout = ahead.filter(["devices", "nodes", "batch_per_device", "accumulation"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", JaxscaleWarning)
        found = seen.fit(priors).predict(**layout.to_dict("list"))
    measured = ahead.throughput.to_numpy()
    miss = 100 * np.log(found.throughput / measured)
    outside = np.abs(np.log(measured / np.clip(measured, found.low, found.high)))
    return pd.DataFrame(
        {
            "error": np.abs(miss),
            "bias": miss,
            "coverage": 100.0 * (outside == 0),
            "below": 100.0 * (measured < found.low),
            "interval score": np.log(found.high / found.low) + 20 * outside,
            "width": found.high / found.low,
        }
    )


def score(series: list[Series], priors: dict[str, Priors]) -> pd.DataFrame:
    """jaxscale's figures by kind of cut and source. `priors` replace a source's shipped ones."""
    parts = [
        with_jaxscale(seen, ahead, priors.get(one.source)).assign(kind=kind, source=one.source)
        for one in series
        for kind, seen, ahead in cuts(one)
    ]
    by_source = pd.concat(parts).groupby(["kind", "source"])
    medians = {"width": by_source.width.median(), "median error": by_source.error.median()}
    return by_source.mean().assign(**medians)


def score_peers(series: list[Series]) -> pd.DataFrame:
    """Each peer's error by kind of cut and source."""
    parts = []
    for one in series:
        runs = one.completed()[1]  # gives the peers nominal batches where the source has none
        filled = one.runs.assign(
            batch_per_device=runs.batch_per_device, accumulation=runs.accumulation
        )
        for kind, seen, ahead in cuts(one._replace(runs=filled)):
            errors = {
                name: 100 * np.abs(np.log(peer(seen.runs, ahead) / ahead.throughput))
                for name, peer in peers.available().items()
            }
            parts.append(pd.DataFrame(errors).assign(kind=kind, source=one.source))
    return pd.concat(parts).groupby(["kind", "source"]).mean()


def show(title: str, table: pd.DataFrame) -> None:
    """Print a table by source, then its means over all sources and over the newer ones."""
    newer = table.query("source in @NEWER").rename(index="{}, newer".format, level="kind")
    parts = table, pd.concat([table, newer]).groupby("kind").mean()
    print(title, *(part.round(2).to_string() for part in parts), "", sep="\n", flush=True)


def main() -> None:
    """Print the comparison."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--leave-out", action="store_true", help="also relearn without each source")
    parser.add_argument(
        "--held-out", action="store_true", help="score the source that shaped nothing"
    )
    parser.add_argument("--no-peers", action="store_true", help="score jaxscale alone")
    flags = parser.parse_args()
    series = held_out_series() if flags.held_out else all_series()
    show("jaxscale, with the shipped priors", score(series, {}))
    if flags.leave_out:
        priors = leaving_out(series)
        show("jaxscale, each source left out of its priors", score(series, priors))
    if not flags.no_peers:
        show("Peers' error", score_peers(series))


if __name__ == "__main__":
    main()
