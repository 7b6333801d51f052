"""MMEngine, and MMCV's runner before it. `time` is the seconds of one batch on each device."""

from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.measures import SECONDS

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


def _read(log: Log) -> Run:
    times = log.series(rf"{_STEP}time: (?P<value>{NUMBER}),? ++data_time")
    waits = log.series(rf"{_STEP}data_time: (?P<value>{NUMBER})")
    settings = Settings(log, times)
    steps = settings.number("accumulative_counts", "cumulative_iters") or Fact(1, how="none is set")
    listed = log.words(r"GPU ((?:\d{1,2},){0,63}\d{1,2}): ")
    facts = log.peak_memory("allocated", rf" memory: (?P<value>{WHOLE})", 2**20) | {
        "devices": settings.number("GPU number")
        or log.words("Distributed training: (False)").means(1),
        "likely_devices": listed.means(str(listed.value).count(",") + 1).by("the GPUs of one node"),
        "batch_per_device": settings.figure(*_BATCHES) or settings.number("samples_per_gpu"),
        "accumulation": steps,
        "context_parallel": settings.number("sequence_parallel_size"),  # XTuner's
    }
    timers = {"data_time": waits.scaled(steps.value)}
    return Run(times.scaled(steps.value), SECONDS, facts, pace_name="its time", timers=timers)


FORMAT = Format(
    "MMEngine", (" data_time: ",), _read, start=r"GPU number: \d+", framework="mmengine"
)
