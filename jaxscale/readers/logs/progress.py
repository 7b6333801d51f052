"""Progress bars, tqdm's and Rich's, which several frameworks print in place of a rate."""

import re
from typing import NamedTuple

import numpy as np

from jaxscale.readers.logs.clock import DURATION, by_clock, to_seconds
from jaxscale.readers.logs.log import NUMBER, RATE_TOLERANCE, Facts, Log, Run, Series
from jaxscale.readers.measures import SECONDS

_STRETCHES, _STRETCH = 100, 5000  # how many, and their characters
_UNSETTLED = "its bar ran too briefly for its rate to settle. A longer log is safer."
_RATE = rf"(?:(?P<rate>{NUMBER}) ?(?P<unit>it/s|s/it|batch/s|s/batch|step/s|s/step))?"
TQDM = (
    r"%\|[^|\n\r]{0,400}+\| *+(?P<step>\d{1,12}+)/(?P<total>\d{1,12}+) "
    rf"\[(?P<clock>{DURATION})<[\d:?]{{1,12}}+(?:, {{1,3}}{_RATE})?"
)
ENDLESS = rf": (?P<step>\d{{1,12}}+)it (?P<total>)\[(?P<clock>{DURATION}), {{1,3}}{_RATE}"
RICH = (
    r" (?P<step>\d{1,12}+)/(?P<total>\d{1,12}+|--) ++"
    rf"(?P<clock>{DURATION}) • [\d:-]{{1,12}}+ ++{_RATE}"
)


class Bar(NamedTuple):
    """The states of the bars that count up to one total."""

    total: float
    clock: Series  # seconds since the bar began
    pace: Series  # seconds a step, as the bar states them
    rounding: float  # of that pace, as a share

    def run(self, log: Log, facts: Facts) -> Run:
        """A run at the bar's stated rate, which yields to the bar's own clock."""
        clock = by_clock("the bar's clock", self.clock.where(self.clock.steps > 0), 1.0, log)
        others = [clock._replace(overrules=RATE_TOLERANCE)]
        rates = self.pace.values
        is_unsettled = rates.size and (
            rates.max() > 1.05 * rates.min() or self.pace.steps.max() < 10
        )
        is_unchecked = not clock.series.size or clock.error > 0.03
        # A bar that resumes opens at the step of its checkpoint.
        first = 1 + (self.clock.steps[0] if self.clock.size and not self.clock.values[0] else 0)
        is_start_up = self.clock.steps.max(initial=0) == first != self.total
        return Run(
            self.pace,
            SECONDS,
            facts,
            warm_up=0,
            first_step=int(first) + 1 if is_start_up else 0,
            warnings=[_UNSETTLED] if is_unsettled and is_unchecked else [],
            others=others,
            pace_name="the bar's rate",
            error=self.rounding,
        )


NO_BAR = Bar(np.nan, Series.of([]), Series.of([]), 0.0)


def _bar(log: Log, total: str, states: list[re.Match[str]]) -> Bar:
    clock = log.series_at([(to_seconds(m["clock"]), float(m["step"]), m.start()) for m in states])
    rates = np.array([float(m["rate"] or 0) for m in states])
    powers = np.array([1.0 if (m["unit"] or "").startswith("s/") else -1.0 for m in states])
    stated = rates > 1e-9
    pace = clock.where(stated)._replace(values=rates[stated] ** powers[stated])
    rounding = 0.005 / float(np.median(rates[stated])) if stated.any() else 0.0
    return Bar(float(total) if total.isdigit() else np.nan, clock, pace, rounding)


def _states(log: Log, pattern: str) -> list[re.Match[str]]:
    """Every state of every bar; or of very many, those in stretches spread through the log."""
    if len(log.text) < _STRETCHES * _STRETCH:
        return list(log.matches(pattern))
    ends = np.linspace(_STRETCH, len(log.text), _STRETCHES).astype(int).tolist()
    found = [match for end in ends for match in log.matches(pattern, end - _STRETCH, end)]
    return found if len(found) > _STRETCHES else list(log.matches(pattern))


def bars(log: Log, pattern: str, label: str) -> list[Bar]:
    """The bars whose label, the text to their left, matches `label`. The longest comes first."""
    is_wanted = re.compile(label).search
    states: dict[str, list[re.Match[str]]] = {}
    for match in _states(log, pattern):
        if is_wanted(re.split(r"\r|it/s\]|s/it\]", log.before(match.start()))[-1]):
            states.setdefault(match["total"], []).append(match)
    found = [_bar(log, total, each) for total, each in states.items()]
    return sorted(found, key=lambda bar: -bar.clock.values.max()) or [NO_BAR]
