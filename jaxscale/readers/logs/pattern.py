"""Any other log, through the user's regular expression."""

import re
from collections.abc import Iterable

from jaxscale.core.errors import InputError
from jaxscale.core.units import listing
from jaxscale.readers import measures
from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.excerpt import EvenSample, clean, numbered
from jaxscale.readers.logs.log import Run, Series
from jaxscale.readers.logs.tags import LOGGED_TIMERS, at_last_batch, stated_facts, stated_timers
from jaxscale.readers.logs.totals import Tags
from jaxscale.readers.tabular import cells
from jaxscale.readers.tabular.headers import role_of

_FACTS = (
    "devices", "nodes", "batch_per_device", "accumulation", "global_batch", "sequence_length",
    "model_parallel", "params", "mfu",
)  # fmt: skip
_OTHERS = (*_FACTS, *LOGGED_TIMERS)
_LABEL = re.compile(r"[^\s:=]+(?= ?[:=] *\Z)")  # before a figure, as in `TFLOP/s: 150`
_SUFFIX = re.compile(r" ?([^\s,|:=]++)(?![:=])")
_EXAMPLE = r"--pattern 'speed: (?P<samples_per_second>[\d.]+)'"


def compile_pattern(pattern: str) -> tuple[re.Pattern[str], str]:
    """The expression, and the name of its group that holds the pace."""
    try:
        compiled = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", pattern), re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(
            f"--pattern: is not a regular expression ({error}). Write, say, {_EXAMPLE}"
        ) from None
    paces = [group for group in compiled.groupindex if role_of(group) == "metric"]
    unknown = [
        group
        for group in compiled.groupindex
        if group not in (*paces, "step", "unit") and role_of(group) not in _OTHERS
    ]
    if not paces or unknown:
        problem = f"the group {unknown[0]} means nothing" if unknown else "no group holds the pace"
        raise InputError(
            f"--pattern: {problem}. Name one group for what it holds: throughput, "
            "throughput_per_device, samples_per_second, tokens_per_second, steps_per_second, "
            "tflops_per_device, step_time or step_time_ms. Others may be step, unit, "
            f"{listing(_OTHERS)}. For example: {_EXAMPLE}"
        )
    pace, *others = sorted(paces, key=lambda group: _measure(group).column == "step_time")
    if others and not (len(others) == 1 and _is_step_time(others[0]) and not _is_step_time(pace)):
        raise InputError(
            f"--pattern: the groups {listing(paces)} each hold a pace. Keep one, or a rate and "
            "step_time."
        )
    return compiled, pace


def _is_step_time(group: str) -> bool:
    return _measure(group).column == "step_time" and _measure(group).is_time


def _measure(group: str) -> measures.Measure:
    return measures.measure_of(group) or measures.RATE


def _series(name: str, group: str, found: list[tuple[int, dict[str, str]]]) -> Series:
    rows = [(line, groups) for line, groups in found if groups[group]]
    texts = cells.respell([[groups[group].strip().rstrip(".,") for _, groups in rows]])[0]
    points = []
    for (line, groups), text in zip(rows, texts, strict=True):
        pair, step = cells.quantity(text), cells.quantity(groups.get("step") or "")
        if pair is None or pair[1]:
            raise InputError(
                f"{name}, line {line}: --pattern's group {group} matched {text[:40]!r}, which is "
                "not a plain number. Narrow the group."
            )
        points.append((pair[0], step[0] if step else float("nan"), line))
    return Series.of(points)


def _run(name: str, pace: str, found: list[tuple[int, dict[str, str]]]) -> Run:
    tags: Tags = {group: _series(name, group, found) for group in found[0][1] if group != "unit"}
    tags = at_last_batch(tags)
    facts = stated_facts(tags, _FACTS)
    for group in tags:
        if group != pace and role_of(group) == "metric":
            facts["step_time"] = steady_time(tags[group]) * _measure(group).scale
    units = {groups.get("unit") or "" for _, groups in found if groups[pace]}
    measure = measures.refine(_measure(pace), min(units, default="")) if len(units) < 2 else None
    if measure is None:
        raise InputError(
            f"{name}: --pattern found the units {listing(sorted(units))}, which do not suit "
            f"{pace}. Match only one kind of line."
        )
    if measure.unit == measures.FLOPS and not any(map(measures.says_whose, (pace, *units))):
        raise InputError(
            f"{name}: --pattern's group {pace} is in FLOP/s, which may be one device's or the "
            "job's. Name it tflops_per_device, as frameworks log them, or total_throughput_tflops."
        )
    return Run(tags[pace], measure, facts, timers=stated_timers(tags))


def _check_unit(place: str, pace: str, match: re.Match[str]) -> None:
    """Refuse a group with no unit whose figure the log itself calls FLOPs, bytes or a time."""
    text, (start, end) = match.string, match.span(pace)
    label, suffix = _LABEL.search(text, max(start - 40, 0), start), _SUFFIX.match(text, end)
    for word in (label[0] if label else "", suffix[1] if suffix else ""):
        stated = measures.measure_of(word) or measures.other_rate(word)
        if stated:
            is_wrong = stated.is_time or stated.unit in (measures.FLOPS, measures.BYTES)
        else:
            is_wrong = measures.is_duration(word) or measures.is_share(word)
        if is_wrong:
            raise InputError(
                f"{place}: --pattern's group {pace} would count samples, but the log has {word!r} "
                "beside its figure. Name the group for what it holds, such as step_time, "
                "step_time_ms, tflops_per_device or samples_per_second."
            )


def read_with_pattern(name: str, blocks: Iterable[bytes], pattern: str) -> list[Run]:
    """One run, or one for each device count that the group `devices` finds."""
    compiled, pace = compile_pattern(pattern)
    counter = next((group for group in compiled.groupindex if role_of(group) == "devices"), "")
    sample = EvenSample(2**16)
    count = ""
    is_bare = _measure(pace)._replace(per="") == measures.RATE and "unit" not in compiled.groupindex
    for first, block in numbered(blocks):
        text, line, counted = clean(block), first, 0
        for match in compiled.finditer(text):
            count = (counter and match[counter]) or count
            if sample.wants_next() or not match[pace]:
                line, counted = line + text.count("\n", counted, match.start()), match.start()
                sample.items.append((count, line, match.groupdict("")))
                if is_bare and match[pace]:
                    _check_unit(f"{name}, line {line}", pace, match)
                    is_bare = False
    first_count = next((count for count, _, _ in sample.items if count), "")
    runs: dict[str, list[tuple[int, dict[str, str]]]] = {}
    for count, line, groups in sample.items:
        runs.setdefault(count or first_count, []).append((line, groups))
    timed = [found for found in runs.values() if any(groups[pace] for _, groups in found)]
    if not timed:
        raise InputError(
            f"{name}: --pattern matches no line. Check it against one of the file's lines."
        )
    return [_run(name, pace, found) for found in timed]
