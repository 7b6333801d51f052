"""MLPerf Training's `:::MLLOG` lines."""

import json
import re
from typing import Any

from jaxscale.core.errors import InputError
from jaxscale.readers.counts import counts_in
from jaxscale.readers.logs.log import Fact, Facts, Format, Log, Pace, Run, Series
from jaxscale.readers.measures import SAMPLES, TOKENS

Events = dict[str, list[tuple[int, dict[str, Any]]]]
_SETTINGS = {
    "nodes": "number_of_nodes",
    "global_batch": "global_batch_size",
    "batch_per_device": "micro_batch_size",
    "accumulation": "gradient_accumulation_steps",
    "sequence_length": "max_sequence_length",
    **{f"{k}_parallel": f"{k}_parallelism" for k in ("tensor", "pipeline", "context", "expert")},
}
_PROGRESS_KEYS = ("eval_accuracy", "eval_error", "epoch_stop", "block_stop", "run_stop")


def _events(log: Log) -> Events:
    events: Events = {}
    for match in log.matches(r":::MLLOG (\{[^\n]{0,5000}+)"):
        try:
            event = json.JSONDecoder().raw_decode(match[1])[0]
        except (ValueError, RecursionError):
            continue  # cut off, or run together with another rank's output
        if isinstance(event.get("metadata"), dict):
            event = event["metadata"] | event
        events.setdefault(str(event.get("key")), []).append((int(log.line(match.start())), event))
    return events


def _last(events: Events, keys: tuple[str, ...], field: str = "value") -> Fact:
    """The largest number that a field takes in the events with these keys."""
    found = [
        Fact(float(event[field]), line)
        for key in keys
        for line, event in events.get(key, ())
        if isinstance(event.get(field), int | float) and 0 < event[field] < 1e18
    ]
    return max(found, default=Fact())


def _text(events: Events, key: str) -> Fact:
    found = (Fact(str(event.get("value"))[:100], line) for line, event in events.get(key, ()))
    return next(found, Fact())


def _layout(events: Events) -> Facts:
    facts = {name: _last(events, (key,)) for name, key in _SETTINGS.items()}
    nodes = facts["nodes"]
    facts["devices"] = nodes * _last(events, ("accelerators_per_node",))
    # The platform's number counts nodes, or a TPU's cores.
    if platform := _text(events, "submission_platform"):
        if "tpu" in platform.value.lower() and (chips := counts_in([platform.value])[0]):
            facts["devices"] = Fact(chips, platform.line, f"the chips of a {platform.value}")
        elif count := re.match(r"([0-9]{1,5}) ?x(?! ?(?:NVIDIA )?[ABHV]\d00)", platform.value):
            facts["nodes"] = nodes or Fact(int(count[1]), platform.line)
    if len(starts := events.get("init_start", [])) > 1:
        facts["likely_devices"] = Fact(len(starts), starts[0][0], "the number of init_start lines")
    return facts


def _work(log: Log, events: Events) -> tuple[Fact, bool]:
    """How much was trained on, and whether that is in tokens."""
    if samples := _last(events, _PROGRESS_KEYS, "samples_count"):
        return samples, False
    epochs = _last(events, _PROGRESS_KEYS[:3], "epoch_num")
    size, benchmark = _last(events, ("train_samples",)), _text(events, "submission_benchmark")
    # The language benchmarks put their count of samples, or of tokens, in epoch_num.
    if epochs.value > 20_000:
        return epochs, benchmark.value == "gpt3"
    if epochs and size:
        from_zero = any(e.get("epoch_num") == 0 for _, e in events.get("epoch_stop", ()))
        return epochs.means(size.value * (epochs.value + from_zero)), False
    raise InputError(
        f"{log.name}: an MLPerf log that does not say how many samples were trained on. "
        "Give its rate with --run, or a --pattern for its speed lines."
    )


def _evaluations(events: Events, start: float, stop: float) -> float:
    """The seconds from each eval_start to its eval_stop, within the run."""
    starts, stops = (
        [time for _, event in events.get(key, ()) if isinstance(time := event.get("time_ms"), int)]
        for key in ("eval_start", "eval_stop")
    )
    spans = zip(starts, stops, strict=False) if len(starts) == len(stops) else ()
    return sum(end - begin for begin, end in spans if start <= begin < end <= stop) / 1e3


def _read(log: Log) -> Run:
    events = _events(log)
    start = _last(events, ("run_start",), "time_ms")
    if not start:
        return Run(Series.of([]), SAMPLES)
    stop = _last(events, ("run_stop",), "time_ms")
    status = events["run_stop"][-1][1].get("status", "success") if stop else "missing"
    stop = stop or _last(events, _PROGRESS_KEYS[:3], "time_ms")
    if not stop or stop.value <= start.value:
        raise InputError(
            f"{log.name}: the MLPerf run stops before its first epoch ends. Give a longer log."
        )
    seconds = (stop.value - start.value) / 1e3
    work, in_tokens = _work(log, events)
    facts = _layout(events)
    facts |= {"time_to_train": stop.means(seconds), "model": _text(events, "submission_benchmark")}
    rate, measure = stop.means(work.value / seconds), TOKENS if in_tokens else SAMPLES
    run = Run(Series.single(rate), measure, facts, warm_up=0, pace_name="the time to train")
    evaluating = _evaluations(events, start.value, stop.value)
    without = Series.single(stop.means(work.value) / (seconds - evaluating))
    run.others.append(Pace("the time outside evaluations", without, measure))
    if str(status).lower() != "success":
        run.warnings.append(
            f"the status of run_stop is {str(status)[:40]}, so the rate is of the part that ran."
        )
    return run


FORMAT = Format(
    "MLPerf",
    (":::MLLOG",),
    _read,
    start='"run_start"',
    progress=tuple(f'"{key}"' for key in _PROGRESS_KEYS),
    priority=40,  # over the lines of the framework that it wraps
)
