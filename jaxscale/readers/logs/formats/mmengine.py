"""MMEngine, and MMCV's runner before it. `time` is the seconds of one batch on each device."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.tags import OF_ONE_BATCH
from jaxscale.readers.logs.totals import are_durations
from jaxscale.readers.measures import SECONDS
from jaxscale.readers.tabular.headers import role_of

_STEP = (
    r"(?:\(train\) ++|Epoch |Iter )(?:\[ *+\d{1,9}+\])?\[ *+(?P<step>\d{1,12}+)/\d{1,12}+\]"
    r"\s[^\n]{0,600}? "
)
# The loader's own batch_size, indented once, or else the first that follows within a few lines.
_LOADER = r"train_dataloader(?<!\wtrain_dataloader) ?= ?dict\("
_BATCHES = (
    rf"{_LOADER}\n(?: [^\n]*+\n){{0,300}}? {{4}}batch_size=({WHOLE})",
    rf"{_LOADER}(?:[^\n]*+\n){{0,3}}?[^\n#]{{0,200}}?\bbatch_size=({WHOLE})",
)
_RECORD = r'\{\s*+"(?:[^{}]++|\{[^{}]*+\})*+\}'  # an object of JSON, nested at most once


def run_name(path: Path) -> str:
    """What a run's files share: `T/T.log` and `T/vis_data/*.json`, or `T.log` and `T.log.json`."""
    if path.parent.name == "vis_data":
        return str(path.parents[1] / path.parents[1].name)
    return str(path).removesuffix(".json").removesuffix(".log")


def _is_training(record: dict[str, Any]) -> bool:
    """MMCV's `.log.json` says so. In MMEngine's `scalars.json`, validation has no `lr`."""
    if "mode" in record:
        return bool(record["mode"] == "train" and "iter" in record)
    return "step" in record and any(key.endswith("lr") for key in record)


def _from_json(log: Log) -> tuple[Series, Series]:
    """`time` and `data_time`, unless the records are a history that names its own rate."""
    times, waits, keys = [], [], set()
    for match in log.matches(_RECORD):
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            if _is_training(record := json.loads(match[0])):
                step = float(record.get("iter") or record["step"])
                time, wait = float(record["time"]), float(record["data_time"])
                times.append((time, step, match.start()))
                waits.append((wait, step, match.start()))
                keys |= record.keys()
    is_own = are_durations(Series.of(times)) and "metric" not in map(role_of, keys)
    return log.series_at(times if is_own else []), log.series_at(waits)


def _read(log: Log) -> Run:
    times = log.series(rf"{_STEP}time: (?P<value>{NUMBER}),? ++data_time")
    waits = log.series(rf"{_STEP}data_time: (?P<value>{NUMBER})")
    if is_json := not times.size:
        times, waits = _from_json(log)
    settings = Settings(log, Series.of([]) if is_json else times)  # JSON may be on one line
    steps = settings.number("accumulative_counts", "cumulative_iters") or Fact(1, how="none is set")
    listed = log.words(r"GPU ((?:\d{1,2},){0,63}\d{1,2}): ")
    facts = log.peak_memory(
        "allocated", rf"""memory(?<=[ "]memory)"?: ?"?(?P<value>{WHOLE})""", 2**20
    ) | {
        "devices": settings.number("GPU number")
        or settings.figure(r"gpu_ids = range\(0, ([2-9]|\d{2,7})\)")
        or log.words("Distributed training: (False)").means(1),
        "likely_devices": listed.means(str(listed.value).count(",") + 1).by("the GPUs of one node"),
        "batch_per_device": settings.figure(*_BATCHES) or settings.number("samples_per_gpu"),
        "accumulation": steps,
        "context_parallel": settings.number("sequence_parallel_size"),  # XTuner's
    }
    timers = {"data_time": waits.scaled(steps.value)}
    run = Run(times.scaled(steps.value), SECONDS, facts, pace_name="its time", timers=timers)
    if is_json and not log.holds('"config":'):
        del facts["accumulation"]
        run.warnings.append(OF_ONE_BATCH)
    return run


FORMAT = Format(
    "MMEngine",
    (" data_time: ", '"data_time":'),
    _read,
    start=r"GPU number: \d+",
    framework="mmengine",
)
