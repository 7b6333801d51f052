"""A log's text, the ways to search it, and what a format's reader makes of it."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxscale.readers.logs.bloom import BloomFilter, literal_prefix
from jaxscale.readers.measures import Measure

# Neither matches at the very end of the text, where a log may have been cut in mid-number.
NUMBER = r"\d{1,20}+(?:\.\d{0,30}+)?+(?:[eE][+-]?\d{1,3}+)?+(?![\d.]|\Z)"
WHOLE = r"\d{1,18}+(?:,\d{3}){0,5}+(?!\d|,\d|,?\Z)"
# Rates within this factor agree. A pace whose `overrules` is this wins every disagreement.
RATE_TOLERANCE = 1.035
_AFTER_KEY = r"""['"] ?: *+['"]?"""
_OBJECT_REACH = 3000  # characters on each side of a key


class Fact(NamedTuple):
    """Something that a log states, and on which line.

    `Fact()` is unknown: it is false, and so is any product or quotient that it enters.
    """

    value: Any = math.nan
    line: int | None = None
    how: str = ""  # where it was worked out and not read

    def __bool__(self) -> bool:
        return isinstance(self.value, str) or not math.isnan(self.value)

    def __mul__(self, other: "Fact | float") -> "Fact":  # type: ignore[override]
        factor = other.value if isinstance(other, Fact) else other
        return self._replace(value=self.value * factor)

    def __truediv__(self, other: "Fact | float") -> "Fact":
        divisor = other.value if isinstance(other, Fact) else other
        return self._replace(value=self.value / (divisor or math.nan))

    def means(self, value: Any) -> "Fact":
        """Another value, on the evidence of this fact's line. Unknown if either is."""
        return self._replace(value=value) if self and value is not None else Fact()

    def map(self, convert: Callable[[Any], Any]) -> "Fact":
        """As `means`, with a function of this fact's value. It is called only if that is known."""
        return self.means(convert(self.value)) if self else Fact()

    def by(self, how: str) -> "Fact":
        """The same fact, with how it was worked out."""
        return self._replace(how=how)


Facts = dict[str, Fact]


def product(*facts: Fact) -> Fact:
    """The product of the facts that are known, on the line of the first."""
    known = list(filter(None, facts)) or [Fact()]
    return known[0] * math.prod(fact.value for fact in known[1:])


class Series(NamedTuple):
    """One figure for each logged step."""

    values: np.ndarray
    steps: np.ndarray  # NaN where the log does not number them
    lines: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[tuple[float, float, int]]) -> "Series":
        """From rows of value, step and line."""
        values, steps, lines = np.array(rows, dtype=float).reshape(-1, 3).T
        return cls(values, steps, lines.astype(int))

    @classmethod
    def single(cls, fact: Fact) -> "Series":
        """From a figure that sums up the whole run."""
        return cls.of([(fact.value, np.nan, fact.line or 0)] if fact else [])

    @property
    def size(self) -> int:
        """How many figures there are."""
        return len(self.values)

    @property
    def is_new_step(self) -> np.ndarray:
        """For each figure, whether its step differs from the previous figure's."""
        return np.diff(self.steps, prepend=np.nan) != 0

    def where(self, keep: np.ndarray | slice) -> "Series":
        """Only the figures that `keep` picks."""
        return Series(self.values[keep], self.steps[keep], self.lines[keep])

    def positive(self) -> "Series":
        """Only the figures that are finite and above zero."""
        return self.where((self.values > 1e-30) & (self.values < 1e30))

    def scaled(self, factor: float) -> "Series":
        """Each figure times `factor`."""
        return self._replace(values=self.values * factor)

    def last(self) -> Fact:
        """The latest figure."""
        return Fact(float(self.values[-1]), int(self.lines[-1]) or None) if self.size else Fact()

    def median(self) -> Fact:
        """The typical figure, leaving out the first."""
        if self.size < 2:
            return self.last()
        return Fact(float(np.median(self.values[1:])), int(self.lines[1]) or None)


class Pace(NamedTuple):
    """Another measure of a run's pace, to check the stated one against.

    Attributes:
        name: where it comes from, to follow "by", as in `the time stamps`.
        error: its rounding, as a share.
        overrules: it replaces the stated pace if the two differ by more than this factor.
        is_counted: whether it rests on a counter, which may count micro-batches.
    """

    name: str
    series: Series
    measure: Measure
    error: float = 0.0
    overrules: float = math.inf
    is_counted: bool = False


@dataclass
class Run:
    """What the log of one training run states.

    Attributes:
        pace: the figure of each logged step, or one that sums up the run.
        measure: what that figure is.
        facts: columns of the runs table; also `tokens_per_step`, `samples_per_step`, and
            `likely_devices`, which yields to any count that is stated. Others are only shown.
        timers: the seconds of a step that went to each of `TIMERS`, at each logged step.
        warm_up: how many first figures to drop, if there are more.
        first_step: steps with a lower number are start-up, and never count.
        sampled: whether a figure times one step, and not all since the previous figure.
        thinned: whether the middle of the file was read less densely than its ends.
        name: the run's own name, in a file that holds several.
        others: whatever else in the log measures the pace.
        pace_name, error: as `Pace.name` and `Pace.error`, for `pace`.
        counter: figures whose steps only rise within a run, so that a fall is a restart.
            An infinite step marks the run's end.
    """

    pace: Series
    measure: Measure
    facts: Facts = field(default_factory=dict)
    warm_up: int = 1
    first_step: int = 0
    sampled: bool = False
    thinned: bool = False
    name: str = ""
    warnings: list[str] = field(default_factory=list)
    others: list[Pace] = field(default_factory=list)
    pace_name: str = "its own figure"
    error: float = 0.0
    counter: Series | None = None
    timers: dict[str, Series] = field(default_factory=dict)

    @classmethod
    def by_clock(cls, pace: Pace, facts: Facts, **fields: Any) -> "Run":
        """A run whose pace comes from a clock, and so has no warm-up figure to drop."""
        return cls(pace.series, pace.measure, facts, warm_up=0, pace_name=pace.name, **fields)

    @property
    def is_timed(self) -> bool:
        """Whether it has a pace, or another measure to fall back on."""
        fallbacks = (other for other in self.others if other.overrules <= RATE_TOLERANCE)
        return bool(self.pace.size or any(other.series.size for other in fallbacks))


@dataclass
class LoggedSweep:
    """All-reduce timings on one layout: rows of bytes, seconds, wrong values and line."""

    rows: list[tuple[float, float, float, int]]
    facts: Facts = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    name: str = ""
    bandwidths: list[float] = field(default_factory=list)  # of each row, in bytes a second
    bandwidth_rounding: float = 0.0


def rank_facts(hosts: Sequence[str], line: int | None) -> Facts:
    """What the host name of each rank says about a sweep."""
    devices, names = Fact(len(hosts) or math.nan, line), sorted(set(hosts))
    return {
        "devices": devices,
        "nodes": devices.means(len(names)),
        "hosts": devices.means(",".join(names)),
    }


def to_number(text: str) -> float:
    """A number that may have thousands commas."""
    return float(text.replace(",", ""))


@dataclass(frozen=True)
class Log:
    """Text whose lines keep their numbers in the file, even where others were left out."""

    name: str
    text: str
    starts: np.ndarray  # where each line starts in `text`
    numbers: np.ndarray  # each line's number in the file
    bloom: BloomFilter
    thinned: bool = False

    def holds(self, *texts: str) -> bool:
        """Whether any of `texts` occurs."""
        return any(self.bloom.may_hold(text) and text in self.text for text in texts)

    def line(self, offset: Any) -> Any:
        """The number of the line at an offset, or at each of an array of them."""
        return self.numbers[np.searchsorted(self.starts, offset, side="right") - 1]

    def offset(self, line: Any) -> Any:
        """Where a line starts, or each of an array of them."""
        return np.append(self.starts, len(self.text))[np.searchsorted(self.numbers, line)]

    def lines_with(self, texts: Sequence[str]) -> np.ndarray:
        """The numbers of the lines that hold any of `texts`, in order."""
        offsets = [match.start() for text in texts for match in self.matches(re.escape(text))]
        return np.unique(self.line(np.array(offsets, int)))

    def follows(self, texts: Sequence[str], lines: np.ndarray) -> np.ndarray:
        """For each of `lines`, whether any of `texts` occurred since the one before it."""
        seen = np.searchsorted(self.lines_with(texts), lines)
        return np.diff(seen, prepend=seen[:1]) > 0

    def fact(self, value: Any, offset: int) -> Fact:
        """A fact on the line at an offset."""
        return Fact(value, int(self.line(offset)))

    def part(self, start: int, end: int) -> "Log":
        """The lines from one offset to another."""
        first, last = np.searchsorted(self.starts, [start, end])
        lines = slice(first, max(last, first + 1))
        starts, numbers = self.starts[lines] - start, self.numbers[lines]
        return replace(self, text=self.text[start:end], starts=starts, numbers=numbers)

    def before(self, offset: int) -> str:
        """The text on the same line that leads up to an offset."""
        return self.text[max(offset - 300, 0) : offset].rpartition("\n")[2]

    def is_comment(self, offset: int) -> bool:
        """Whether an offset is in a script's comment, or just after an example's prompt."""
        return bool(re.search(r"(?:^|\s)#(?!\d)|\$ $", self.before(offset)))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number."""
        return zip(self.numbers.tolist(), self.text.split("\n"), strict=False)

    def matches(
        self, pattern: str, start: int = 0, end: int = sys.maxsize
    ) -> Iterator[re.Match[str]]:
        """Every match between two offsets. A pattern with a literal prefix is the quickest."""
        if not self.bloom.may_hold(literal_prefix(pattern)):
            return iter(())
        return re.compile(pattern, re.ASCII).finditer(self.text, start, end)

    def words(self, *patterns: str) -> Fact:
        """The first group of the first pattern that matches."""
        for pattern in patterns:
            if match := next(self.matches(pattern), None):
                return self.fact(match[1], match.start(1))
        return Fact()

    def number(self, *patterns: str) -> Fact:
        """As `words`, for a number."""
        return self.words(*patterns).map(to_number)

    def series_at(self, rows: Sequence[tuple[float, float, int]]) -> Series:
        """From rows of value, step and offset."""
        found = Series.of(rows)
        return found._replace(lines=self.line(found.lines))

    def series(self, pattern: str) -> Series:
        """The group `value` of every match, with the group `step` if the pattern has one."""
        numbered = "(?P<step>" in pattern
        rows = [
            (to_number(m["value"]), float((numbered and m["step"]) or "nan"), m.start("value"))
            for m in self.matches(pattern)
        ]
        return self.series_at(rows)

    def keyed(
        self, key: str, step_key: str, value: str = NUMBER, parse: Callable[[str], float] = float
    ) -> Series:
        """The value under `key` in each JSON object or Python dict that also has `step_key`.

        Both are patterns, and may come in either order.
        """
        find_step = re.compile(rf"""['"](?:{step_key}){_AFTER_KEY}({NUMBER})""", re.ASCII).search
        text, rows = self.text, []
        for match in self.matches(rf"{key}{_AFTER_KEY}({value})"):
            at = match.start()
            start = text.rfind("{", max(at - _OBJECT_REACH, 0), at)
            end = text.find("}", at, at + _OBJECT_REACH)
            is_key = text[at - 1] in "'\"" and 0 <= start < end
            if is_key and (step := find_step(text, start, end + 1)):
                rows.append((parse(match[1]), float(step[1]), at))
        return self.series_at(rows)

    def peak_memory(self, kind: str, pattern: str, unit: float) -> Facts:
        """The largest figure that the group `value` of a pattern finds, in bytes."""
        sizes = self.series(pattern)
        peak = sizes.where(np.argsort(sizes.values)).last()
        return {"memory": peak * unit, "memory_kind": peak.means(kind)} if peak.value > 0 else {}


class Format(NamedTuple):
    """One kind of log.

    Attributes:
        name: what users call it.
        marks: plain text, one piece of which is on every line that holds a timing. Pieces of
            seven letters or more are found fastest.
        read: gives what a log holds. If the marks misled, that is a run with no pace.
        start: a pattern for what opens a run, so that a file may hold several. Every rank of
            one run must print the same match.
        context: plain text on other lines that matter even deep inside a very long log.
        framework: the runs table's word for it, unless `read` finds a better one.
        signs: plain text of which the log must hold a piece, where another format has its marks.
        progress: plain text that shows that a run got going, where the marks do not.
        opens_last: whether the settings are printed before the opening, and not after it.
        collective: whether it gives sweeps, which a job may run before it trains.
        priority: of the training formats that find timings in one log, the highest is taken.
            A fork's is above its origin's.
    """

    name: str
    marks: tuple[str, ...]
    read: Callable[[Log], Run | list[LoggedSweep]]
    start: str = ""
    context: tuple[str, ...] = ()
    framework: str = ""
    signs: tuple[str, ...] = ()
    progress: tuple[str, ...] = ()
    opens_last: bool = False
    collective: bool = False
    priority: int = 0
