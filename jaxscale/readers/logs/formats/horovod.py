"""Horovod's synthetic benchmark."""

from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Pace, Run, Series
from jaxscale.readers.measures import SAMPLES, SAMPLES_PER_DEVICE


def _read(log: Log) -> Run:
    facts = {
        "devices": log.number(rf"Total img/sec on ({WHOLE}) ", rf"Number of [A-Z]PUs: ({WHOLE})"),
        "batch_per_device": log.number(rf"Batch size: ({WHOLE})"),
        "accumulation": Fact(1),
        "model": log.words(r"Model: (\w{1,60})\s"),
    }
    steps = log.series(rf"Iter #(?P<step>\d{{1,9}}): (?P<value>{NUMBER}) img/sec per")
    if total := log.number(rf"Total img/sec on \d{{1,7}} \w{{1,9}}\(s\): ({NUMBER})"):
        if steps.size > 2:
            facts["spread"] = Fact(float(steps.values.std())) / float(steps.values.mean())
        others = [Pace("its steps", steps, SAMPLES_PER_DEVICE)]
        return Run(Series.single(total), SAMPLES, facts, warm_up=0, others=others)
    return Run(steps, SAMPLES_PER_DEVICE, facts, warm_up=0)


FORMAT = Format("Horovod", (" img/sec ",), _read, r"Model: ", framework="horovod")
