"""PaddleClas, and the other Paddle suites that log as it does."""

import re

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Format, Log, Run
from jaxscale.readers.measures import SAMPLES_PER_DEVICE, TOKENS_PER_DEVICE

_STEP = (
    rf"batch_cost: ({NUMBER})[^\n]{{0,150}}? ips: ({NUMBER}) ([a-z]{{1,12}})/s"
    rf"(?:[^\n]{{0,30}}? ips_per_card: ({NUMBER}))?"
)


def _read(log: Log) -> Run:
    is_evaluation = re.compile("(?i)eval|valid").search
    steps = [m for m in log.matches(_STEP) if not is_evaluation(log.before(m.start()))]
    pace = log.series_at([(float(m[4] or m[2]), np.nan, m.start()) for m in steps])
    times = pace._replace(values=np.array([float(match[1]) for match in steps]))
    waits = log.series(rf"reader_cost: (?P<value>{NUMBER})")
    facts = {
        "devices": log.number(rf"PADDLE_TRAINERS_NUM['\" :=]{{1,60}}+({WHOLE})"),
        "step_time": steady_time(times),
    }
    timers = {"data_time": waits.where(np.isin(waits.lines, pace.lines))}
    if steps and steps[0][3] in ("tokens", "words"):
        return Run(pace, TOKENS_PER_DEVICE, facts, timers=timers)
    batch = pace._replace(values=times.values * pace.values).median().by("ips times batch_cost")
    if batch.value < 1e9 and abs(batch.value - round(batch.value)) < 0.02 * batch.value:
        facts["batch_per_device"] = batch.map(round)
        facts["accumulation"] = Fact(1, how="the log does not say")
    return Run(pace, SAMPLES_PER_DEVICE, facts, timers=timers)


FORMAT = Format("PaddleClas", ("batch_cost: ",), _read, framework="paddle")
