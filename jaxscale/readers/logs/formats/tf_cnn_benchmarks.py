"""TensorFlow's tf_cnn_benchmarks."""

from jaxscale.readers.logs.log import NUMBER, WHOLE, Format, Log, Run, Series
from jaxscale.readers.measures import SAMPLES, SAMPLES_PER_DEVICE


def _read(log: Log) -> Run:
    batch = log.number(rf"Batch size: {{1,9}}({WHOLE}) global")
    each = log.number(rf"global *+\s[^\n]{{0,60}}?\b({NUMBER}) per device")
    facts = {
        "global_batch": batch,
        "batch_per_device": each,
        "devices": (batch / each).by("the batch sizes"),
        "nodes": log.words(r"Devices: {1,9}(\['/gpu:)").means(1).by("its devices are local"),
        "model": log.words(r"Model: {1,9}(\w{1,60})\s"),
    }
    if total := log.number(r"total images/sec: (\d{1,12}\.\d\d)"):
        return Run(Series.single(total), SAMPLES, facts, warm_up=0)
    # A step line is the running mean of one process, which under Horovod has one device.
    latest = log.series(rf"\simages/sec: (?P<value>{NUMBER}) \+/-").last()
    run = Run(Series.single(latest), SAMPLES, facts, warm_up=0)
    mode = log.words(r"Variables: {1,9}(\w{1,30})")
    if mode.value == "horovod":
        run.measure = SAMPLES_PER_DEVICE
    elif not mode or "/job:" in log.text:
        run.warnings = [
            "has no `total images/sec` line, and its step lines count only one process."
        ]
    return run


FORMAT = Format(
    "tf_cnn_benchmarks", ("images/sec: ",), _read, r"TensorFlow:  ", framework="tensorflow"
)
