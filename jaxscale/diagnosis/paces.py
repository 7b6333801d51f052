"""One job at two paces: within a run, or in runs of one layout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxscale.core.columns import about
from jaxscale.core.evidence import Finding
from jaxscale.core.tables import Measurements, PaceChange
from jaxscale.core.units import format_duration, format_number, listing, plural
from jaxscale.diagnosis.growth import growth
from jaxscale.diagnosis.ranks import gaps_of

_APART = 1.1  # repeats of a layout that are closer than this agree
_CLEAR = 3.0  # times the scatter among the repeats that agree
_LAYOUT = (*about("size", "layout", "model", "cluster", "job"), "group", "unit", "emulated")
_FEW = 0.4  # of all the steps
_MOST_SHOWN = 3


class Disagreement(NamedTuple):
    """Runs of one layout that fall into two groups. `ratio` is their paces'."""

    quick: pd.DataFrame
    slow: pd.DataFrame
    ratio: float

    @property
    def were_steady(self) -> bool:
        """Whether each run is known to have held its own pace, so that noise is no explanation."""
        error = standard_errors(pd.concat([self.quick, self.slow]))
        return bool((2 * _CLEAR * error < np.log(self.ratio)).all())

    @property
    def odd(self) -> pd.DataFrame:
        """The quicker runs, so that a forecast errs on the safe side, unless the slow are few."""
        quick, slow = (
            runs.reindex(columns=["steady_steps"]).astype(float).fillna(1).to_numpy().sum()
            for runs in (self.quick, self.slow)
        )
        return self.slow if slow <= _FEW * (quick + slow) else self.quick


def layouts(runs: pd.DataFrame) -> pd.Series:
    """A number for each run, which runs of one layout share."""
    known = runs[[name for name in _LAYOUT if name in runs]].astype(str)
    known["has_rate"] = runs.reindex(columns=["throughput"])["throughput"].notna()
    return known.groupby(list(known), dropna=False).ngroup()


def standard_errors(runs: pd.DataFrame) -> pd.Series:
    """That of each run's own pace, as a share of it. NaN for a bare figure."""
    known = runs.reindex(columns=["spread", "steady_steps"]).astype(float)
    return known["spread"] / (known["steady_steps"] - 1).clip(lower=1) ** 0.5


def _log_times(runs: pd.DataFrame) -> pd.Series:
    pace = runs.reindex(columns=["throughput", "step_time"]).astype(float)
    return (1 / pace["throughput"]).fillna(pace["step_time"]).map(np.log)


def disagreements(runs: pd.DataFrame) -> list[Disagreement]:
    """The layouts whose runs show two paces, the furthest apart first."""
    if len(runs) < 2:
        return []
    runs = runs.reset_index(drop=True)
    logs = _log_times(runs).dropna()
    groups = logs.groupby(layouts(runs))
    ranges, found = (groups.max() - groups.min()).sort_values(ascending=False), []
    for group in ranges.index[ranges > np.log(_APART)]:
        own = groups.get_group(group).sort_values()
        cut = int(np.diff(own).argmax()) + 1
        quick, slow = own.iloc[:cut], own.iloc[cut:]
        ratio = float(np.exp(slow.median() - quick.median()))
        one = Disagreement(runs.loc[quick.index], runs.loc[slow.index], ratio)
        # Bare figures may be noisy throughout, which the other layouts' repeats would show.
        others = 0 if one.were_steady else ranges.drop(group).max()
        scatter = np.nanmax([np.ptp(quick), np.ptp(slow), others])
        if slow.min() - quick.max() > max(np.log(_APART), _CLEAR * scatter):
            found.append(one)
    return found


def with_one_pace(read: Measurements) -> Measurements:
    """What was read, with one side of each disagreement among steady runs set aside."""
    odd = [at for one in disagreements(read.runs) if one.were_steady for at in one.odd.index]
    if not odd:
        return read
    is_odd = np.isin(np.arange(len(read.runs)), odd)
    return replace(
        read, runs=read.runs[~is_odd].reset_index(drop=True), set_aside=read.runs[is_odd]
    )


def _named(runs: pd.DataFrame) -> str:
    run = runs.iloc[len(runs) // 2].dropna()
    if "step_time" in run:
        pace = f"{format_duration(run['step_time'])} a step"
    else:
        pace = f"{format_number(run['throughput'])} {run.get('unit', 'a second')}"
    return f"{pace} ({listing(runs['source'], 2)})" if "source" in run else pace


def _disagreement(one: Disagreement, read: Measurements) -> Finding:
    why = growth(*(gaps_of(side, read.ranks) for side in (one.quick, one.slow)))
    followed = "slower" if one.odd is one.quick else "quicker"
    used = f"The fit follows the {followed}; for the other pace, give only its part of the logs."
    if not one.were_steady:
        used = "The fit has both, so its intervals are wide. Repeat the run, and drop the odd one."
    reason = (
        f"In the slower, {why.explanation[0].lower()}{why.explanation[1:]} " if why.parts else ""
    )
    devices = plural(one.slow["devices"].iloc[0], "device")
    return Finding(
        "runs_differ",
        f"Runs of one layout on {devices} disagree by {one.ratio - 1:.0%}: {_named(one.quick)} "
        f"against {_named(one.slow)}. {reason}{used}",
    )


def _slowdown(change: PaceChange, runs: pd.DataFrame) -> Finding:
    run = runs.loc[runs["source"] == change.source, ["devices"]].head(1)
    sides = (gaps_of(run.assign(**side), pd.DataFrame()) for side in (change.before, change.after))
    return Finding(
        "slowdown",
        f"{change.source} gets {change.ratio - 1:.0%} slower: the pace {change.summary}. "
        f"{growth(*sides).explanation} The fit takes {change.pace(change.taken)}.",
    )


def slowdowns(read: Measurements) -> list[PaceChange]:
    """The changes of pace that get a finding, the largest first."""
    slower = [change for change in read.changes if change.kind != "quicker"]
    return sorted(slower, key=lambda change: -change.ratio)[:_MOST_SHOWN]


def findings(read: Measurements) -> Iterator[tuple[Finding, str]]:
    """Each slowdown and each disagreement, with a sentence for the verdict."""
    runs = read.all_runs
    for change in slowdowns(read):
        when = "for a while from" if change.kind == "passing" else "from"
        yield (
            _slowdown(change, runs),
            f"A run's steps are {change.ratio - 1:.0%} longer {when} {change.place}.",
        )
    for one in disagreements(runs)[:_MOST_SHOWN]:
        yield _disagreement(one, read), f"Runs of one layout disagree by {one.ratio - 1:.0%}."
