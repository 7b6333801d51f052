"""Which format a log is in, and the runs or sweeps that it holds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from jaxscale.core.errors import InputError
from jaxscale.readers.logs import launch
from jaxscale.readers.logs.attempts import attempts, ends_out_of_memory
from jaxscale.readers.logs.bloom import BloomFilter
from jaxscale.readers.logs.clock import by_time_stamps
from jaxscale.readers.logs.excerpt import excerpt
from jaxscale.readers.logs.formats import FORMATS
from jaxscale.readers.logs.log import Fact, Format, Log, LoggedSweep, Run, Series
from jaxscale.readers.logs.steady import steady

_MANY_LINES, _OPENING = 50, 2**18  # timing lines, within the first characters
Items = Sequence[Run | LoggedSweep]
# A timer may miss a little of each step, but the wall clock cannot be this far off.
_STAMPS_OVERRULE = 1.5
_OF_A_FINISHED_STEP = ("step_time", "sync_time", "data_time", "mfu", "memory", "memory_kind")


def _add_shared(run: Run, format: Format, *logs: Log) -> Run:
    """Add what any log may say: the launcher's lines, from the first of `logs` with them."""
    run.thinned = logs[0].thinned
    if format.framework:
        run.facts["framework"] = run.facts.get("framework") or Fact(format.framework)
    printed = [launch.after_script(log) for log in logs]
    for name, find in launch.FINDERS.items():
        run.facts[name] = run.facts.get(name) or next(filter(None, map(find, printed)), Fact())
    stamps = by_time_stamps(logs[0], run.pace)
    overrules = _STAMPS_OVERRULE if stamps.series.size > 2 else stamps.overrules
    run.others.append(stamps._replace(overrules=overrules, is_counted=True))
    return run


def _failed(run: Run, log: Log, line: int) -> Run:
    """The same settings, as a run that ran out of memory and has no pace."""
    facts = {name: fact for name, fact in run.facts.items() if name not in _OF_A_FINISHED_STEP}
    facts["status"] = Fact("oom", line)
    facts["device_memory"] = facts.get("device_memory") or launch.capacity(log)
    return replace(run, pace=Series.of([]), facts=facts, others=[], warnings=[])


def _got_going(run: Run, least: int) -> bool:
    """Whether a run has `least` steady figures, or a summary of the whole run."""
    if not (run.warm_up or run.first_step):
        return run.is_timed
    figure = steady(run)
    return figure is not None and figure.figures >= least


def _read(log: Log, format: Format) -> Items:
    """The timed runs, then those that ran out of memory; or the sweeps."""
    found = list(attempts(log, format))
    runs = [(part, run) for part, run in found if isinstance(run, Run)]
    is_alone = sum(run.is_timed for _, run in runs) == 1 < len(runs)
    timed, failed = [], []
    for part, run in runs:
        has_settings = run.facts.get("batch_per_device") or run.facts.get("global_batch")
        if line := ends_out_of_memory(part, run) if has_settings else 0:
            failed.append(_add_shared(_failed(run, part, line), format, part))
        if run.is_timed and ((len(runs) == 1 and not line) or _got_going(run, 3 if line else 1)):
            timed.append(_add_shared(run, format, *([part, log] if is_alone else [part])))
    sweeps = [sweep for _, result in found if isinstance(result, list) for sweep in result]
    # Start-up alone is kept only to be refused for what it is.
    return [*timed, *failed, *sweeps] or [run for _, run in runs if run.is_timed][:1]


def _is_timed(items: Items) -> bool:
    return any(isinstance(item, Run) and item.is_timed for item in items)


def _candidates(log: Log) -> Iterator[Format]:
    """The formats whose marks a log holds; after an OOM, also those whose opening it holds."""
    formats = [format for format in FORMATS if not format.signs or log.holds(*format.signs)]
    marked = [format for format in formats if log.holds(*format.marks)]
    yield from marked
    if log.holds(*launch.OUT_OF_MEMORY):
        opened = (f for f in formats if f.start and f not in marked)
        yield from (format for format in opened if re.search(format.start, log.text))


def is_plainly_a_log(text: str) -> bool:
    """Whether a text has more timing lines than a document would quote."""
    bloom = BloomFilter(text[:_OPENING].encode())
    marks = {mark for format in FORMATS if not format.collective for mark in format.marks}
    return any(
        text.count(mark, 0, _OPENING) >= _MANY_LINES for mark in filter(bloom.may_hold, marks)
    )


def read_log(name: str, blocks: Iterable[bytes]) -> tuple[str, list[Run | LoggedSweep]]:
    """The format's name, and what the log holds: a training format's runs, and any sweeps."""
    log = excerpt(name, blocks, FORMATS)
    training: dict[str, Items] = {}
    sweeps: dict[str, Items] = {}
    refusals = []
    for format in _candidates(log):
        try:
            is_wanted = format.collective or not any(map(_is_timed, training.values()))
            items = _read(log, format) if is_wanted else ()
        except InputError as error:
            refusals.append(error)
            continue
        if items and format.collective:
            sweeps[format.name] = items
        elif items and (not training or _is_timed(items)):
            training = {format.name: items}
    found = training | sweeps
    if not found and log.holds("Traceback") and log.holds(*launch.OUT_OF_MEMORY):
        raise InputError(
            f"{name}: ran out of memory before it logged a timed step or its batch size. "
            "Give the log of a run that trained."
        )
    if refusals and not found:
        raise refusals[0]
    return " and ".join(found), [item for items in found.values() for item in items]
