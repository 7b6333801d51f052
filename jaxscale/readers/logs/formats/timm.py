"""timm's training script."""

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run, Series
from jaxscale.readers.measures import SAMPLES

# Batch 0 of each epoch waits for the data loader to start.
_STEP = r"Train: \d{1,9} \[ {0,9}+(?P<step>[1-9]\d{0,11}+)/[^\n]{0,200}?Time: "
_DATA = rf"{_STEP}[^\n]{{0,120}}?Data: "
_LEAST_MEANS, _APART = 5, 0.1
_START = r"Training (?:in distributed mode|with a single process)"


def _since_last(means: Series) -> Series:
    """From means since the epoch began, the mean of the steps since the line before."""
    steps = np.diff(means.steps, prepend=np.inf)
    gained = np.diff(means.values * (means.steps + 1), prepend=0)
    return means._replace(values=gained / steps).where(steps > 0)


def _read(log: Log) -> Run:
    pace = log.series(rf"{_STEP}{NUMBER}s, {{1,9}}+(?P<value>{NUMBER})/s")
    times = log.series(rf"{_STEP}(?P<value>{NUMBER})s, {{1,9}}+{NUMBER}/s")
    waits = log.series(rf"{_DATA}(?P<value>{NUMBER})")
    samples = pace._replace(values=times.values * pace.values).median()
    # A line times one step, and so may always miss a loader's bursts, or always meet them. The
    # means show that. Their rate has more digits than their time.
    rates = log.series(rf"{_STEP}[^\n(]{{0,40}}+\({NUMBER}s, {{1,9}}+(?P<value>{NUMBER})/s")
    means = _since_last(rates._replace(values=samples.value / rates.values)).positive()
    if means.size >= _LEAST_MEANS and any(
        abs(np.log(average(times.values) / average(means.values))) > _APART
        for average in (np.median, np.mean)
    ):
        times, pace = means, means._replace(values=samples.value / means.values)
        waits = _since_last(log.series(rf"{_DATA}{NUMBER} \((?P<value>{NUMBER})"))
    facts = {
        "devices": log.number(rf"Process \d{{1,7}}, total ({WHOLE})", r"a single process on (1) "),
        "samples_per_step": samples,
        "step_time": steady_time(times),
        "params": log.number(rf"created, param count: ?({WHOLE})"),
        "model": log.words(r"Model (\S{1,80}) created"),
        "accumulation": Fact(1, how="the log does not say"),
    }
    return Run(pace, SAMPLES, facts, warm_up=0, timers={"data_time": waits})


FORMAT = Format("timm", ("Train: ",), _read, _START, framework="timm")
