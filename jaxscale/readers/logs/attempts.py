"""The attempts in one file: retries, restarts, and logs that were joined."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.readers.logs.launch import OUT_OF_MEMORY
from jaxscale.readers.logs.log import Format, Log, LoggedSweep, Run, Series

Attempt = tuple[Log, Run | list[LoggedSweep]]
_MOST_RUNS = 1000
_FAILURES = (*OUT_OF_MEMORY, "Traceback (most recent call last)")
_COPY = 0.005  # the ranks of one run print figures that are this close
_LEAST_STEPS = 3  # on each side of a restart; fewer are ranks that print out of turn


def _by_openings(log: Log, format: Format) -> Iterator[int]:
    """Where a run opens after another's timings or failure, or after a different opening."""
    previous, opened = 0, None
    for match in log.matches(format.start) if format.start else ():
        line = max(log.text.rfind("\n", previous, match.start()) + 1, previous)
        signs = (format.progress or format.marks) + (_FAILURES if opened else ())
        last = max(log.text.rfind(sign, previous, line) for sign in signs)
        if last >= 0:
            yield log.text.find("\n", last) + 1
        elif line > previous and opened not in (None, match[0]):
            yield log.text.find("\n", previous) + 1 if format.opens_last else line
        previous, opened = match.end(), match[0]


def _is_restart(before: Series, after: Series) -> bool:
    """Whether steps that are counted again are another run's, and not another rank's copy."""
    if np.isinf(before.steps[-1]):
        return True
    if min(before.size, after.size) < _LEAST_STEPS or after.steps[0] > before.steps[1]:
        return False
    _, earlier, later = np.intersect1d(before.steps, after.steps, return_indices=True)
    return not (
        len(later) and abs(np.median(before.values[earlier] / after.values[later]) - 1) < _COPY
    )


def _by_restarts(log: Log, counter: Series) -> Iterator[int]:
    """Where the count of steps starts again."""
    is_last_copy = np.append(counter.steps[1:] != counter.steps[:-1], True)
    counter = counter.where(is_last_copy[: counter.size])
    drops = np.flatnonzero(np.diff(counter.steps) < 0) + 1
    for first, drop, end in zip([0, *drops], drops, [*drops[1:], counter.size], strict=False):
        if _is_restart(counter.where(slice(first, drop)), counter.where(slice(drop, end))):
            yield int(log.offset(counter.lines[drop - 1] + 1))


def _cut(log: Log, cuts: list[int]) -> list[Log]:
    if len(cuts) >= _MOST_RUNS:
        raise InputError(f"{log.name}: holds over {_MOST_RUNS:,} runs, the limit. Split it.")
    edges = pairwise([0, *cuts, len(log.text)])
    return [log.part(start, end) for start, end in edges if end > start]


def attempts(log: Log, format: Format) -> Iterator[Attempt]:
    """Each attempt's lines, and what `format` reads in them."""
    for part in _cut(log, list(_by_openings(log, format))):
        found = format.read(part)
        counter = found.counter if isinstance(found, Run) else None
        if counter is not None and (cuts := list(_by_restarts(part, counter))):
            yield from ((piece, format.read(piece)) for piece in _cut(part, cuts))
        else:
            yield part, found


def ends_out_of_memory(log: Log, run: Run) -> int:
    """The line on which training ran out of device memory and did not go on, or else 0."""
    lines = [int(pace.lines[-1]) for pace in (run.pace, run.counter) if pace and pace.size]
    start = int(log.offset(max(lines))) if lines else 0
    for sign in OUT_OF_MEMORY:
        at = log.text.find(sign, start) if log.bloom.may_hold(sign) else -1
        # XLA uses one code for memory and for a service's quota.
        if at >= 0 and re.search("(?i)memory|allocat", log.text[at : at + 300]):
            call = log.text[max(start, log.text.rfind("Traceback", start, at)) : at]
            elsewhere = lines and re.search(r"in \w*(?:evaluat|validat|predict|save)", call)
            return 0 if elsewhere else int(log.line(at))
    return 0
