"""timm's training script."""

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run
from jaxscale.readers.measures import SAMPLES

# Batch 0 of each epoch waits for the data loader to start.
_STEP = r"Train: \d{1,9} \[ {0,9}+(?P<step>[1-9]\d{0,11}+)/[^\n]{0,200}?Time: "
_START = r"Training (?:in distributed mode|with a single process)"


def _read(log: Log) -> Run:
    pace = log.series(rf"{_STEP}{NUMBER}s, {{1,9}}+(?P<value>{NUMBER})/s")
    times = log.series(rf"{_STEP}(?P<value>{NUMBER})s, {{1,9}}+{NUMBER}/s")
    facts = {
        "devices": log.number(rf"Process \d{{1,7}}, total ({WHOLE})", r"a single process on (1) "),
        "samples_per_step": pace._replace(values=times.values * pace.values).median(),
        "step_time": steady_time(times),
        "params": log.number(rf"created, param count: ?({WHOLE})"),
        "model": log.words(r"Model (\S{1,80}) created"),
        "accumulation": Fact(1, how="the log does not say"),
    }
    waits = log.series(rf"{_STEP}[^\n]{{0,120}}?Data: (?P<value>{NUMBER})")
    return Run(pace, SAMPLES, facts, warm_up=0, timers={"data_time": waits})


FORMAT = Format("timm", ("Train: ",), _read, _START, framework="timm")
