"""nanochat's pretraining, midtraining and fine-tuning. `dt` times one whole optimiser step."""

from jaxscale.readers.logs.log import NUMBER, WHOLE, Format, Log, Run
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.measures import MILLISECONDS

_STEP = r"step (?P<step>\d{1,12}+)[^\n]{0,200}? \| dt: "
_EACH = r"Tokens / micro-batch / rank: "
_START = r"Distributed world size: "


def _read(log: Log) -> Run:
    pace = log.series(rf"{_STEP}(?P<value>{NUMBER})ms \| tok/sec: {WHOLE}")
    rates = log.series(rf"{_STEP}{NUMBER}ms \| tok/sec: (?P<value>{WHOLE})")
    settings = Settings(log, pace)
    stated = settings.figure(rf"Total batch size ({WHOLE}) =>")
    seen = rates._replace(values=rates.values * pace.values / 1e3).median()
    facts = log.peak_memory("allocated", rf"Peak memory usage: (?P<value>{NUMBER})MiB", 2**20) | {
        "devices": settings.figure(rf"{_START}({WHOLE})"),
        "tokens_per_step": stated or seen.by("tok/sec times dt"),
        "batch_per_device": settings.figure(rf"{_EACH}({WHOLE}) x "),
        "sequence_length": settings.figure(rf"{_EACH}{WHOLE} x ({WHOLE})"),
        "accumulation": settings.figure(rf"=> gradient accumulation steps: ({WHOLE})"),
        "params": settings.figure(rf"Number of parameters: ({WHOLE})", rf"total {{19}}: ({WHOLE})"),
        "precision": settings.phrase("(FP8) training enabled").means("fp8"),
    }
    # Until it printed the device's peak, it divided by an H100's whatever the device.
    if log.holds("Peak FLOPS", "H100"):
        facts["mfu"] = log.series(rf"mfu: (?P<value>{NUMBER}) \|").median() / 100
    run = Run(pace, MILLISECONDS, facts, pace_name="its dt", counter=pace)
    if not (stated or log.holds(" | epoch: ")):
        run.warnings.append(
            "has no line `Total batch size`, and early versions count only one micro-batch in "
            "tok/sec. If gradients were accumulated, give the log from its start."
        )
    return run


FORMAT = Format("nanochat", ("ms | tok/sec: ",), _read, rf"{_START}\d+", framework="nanochat")
