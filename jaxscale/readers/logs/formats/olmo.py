"""OLMo and OLMo-core, which print a step's figures on the lines below `[step=N/M]`.

Their rates are of one device. OLMo's is the mean of its latest steps, since the last evaluation
or checkpoint. OLMo-core's `TPS` is of one step, and its `actual avg` of the whole run.
"""

import math
import re

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, WHOLE, Fact, Facts, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.totals import gain_per_step
from jaxscale.readers.measures import TOKENS_PER_DEVICE

_FIGURE = rf"(?P<value>\d{{1,3}}+(?:,\d{{3}}){{1,5}}+|{NUMBER})(?=\s)"
_BLOCK = 500  # lines, at most, of one step's figures
_DEGREES = {"tp": "tensor_parallel", "pp": "pipeline_parallel", "cp": "context_parallel"}


def _figures(log: Log, steps: Series, name: str) -> Series:
    """The figures of a name, each with the step and the line, and so the time, of its heading."""
    found = log.series(rf"throughput/{name}={_FIGURE}")
    heading = np.searchsorted(steps.lines, found.lines, side="right") - 1
    found, heading = found.where(heading >= 0), heading[heading >= 0]
    is_own = (found.lines - steps.lines[heading] < _BLOCK) & (np.diff(heading, prepend=-1) > 0)
    return steps.where(heading)._replace(values=found.values).where(is_own)


def _mesh(settings: Settings) -> Facts:
    mesh = settings.phrase(r"Built (?:dense_mesh )?\dD device mesh with shape \(([^)\n]{1,200})\)")
    sizes = {name: int(size) for name, size in re.findall(r"(\w+)=(\d{1,7})\b", str(mesh.value))}
    degrees = {column: mesh.means(sizes.get(name, 1)) for name, column in _DEGREES.items()}
    return degrees | {"devices": mesh.means(math.prod(sizes.values()))} if sizes else {}


def _devices_by_tokens(tokens: Fact, rate: Fact, batches: Fact) -> Fact:
    """A step's tokens over one device's, if the rounding of the two rates leaves one count."""
    count = tokens / rate * batches
    slack = count.value * (max(5e-5 / (batches.value or math.nan), 5e-4) + 1 / (rate.value or 1))
    is_sure = slack < 0.5 and abs(count.value - round(count.value)) <= 2 * slack
    return count.map(round).by("a step's tokens over one device's") if is_sure else Fact()


def _read(log: Log) -> Run:
    steps = log.series(r"\[step=(?P<value>(?P<step>\d{1,12}+))/")
    pace = _figures(log, steps, "device/(?:tokens_per_second|TPS)")
    batches = _figures(log, steps, "device/(?:batches_per_second|BPS)").positive()
    settings, is_core = Settings(log, pace), log.holds("throughput/device/TPS")
    length = settings.number("sequence_length", "max_sequence_length")
    total = settings.number("global_train_batch_size")
    # OLMo-core counts its batches in tokens, and rounds a total of over a billion.
    tokens = gain_per_step(_figures(log, steps, "total[_ ]tokens"))
    tokens = tokens or total * length or settings.number("global_batch_size")
    facts = _mesh(settings)
    facts |= {
        "devices": facts.get("devices")
        or (total / settings.number("device_train_batch_size")).by("the batch sizes")
        or _devices_by_tokens(tokens, pace.median(), batches.median()),
        "tokens_per_step": tokens,
        "step_time": Fact() if tokens else steady_time(batches._replace(values=1 / batches.values)),
        "sequence_length": length,
        "batch_per_device": settings.number("device_train_microbatch_size")
        or settings.number("rank_microbatch_size") / length,
        "params": settings.figure(
            rf"Total number of parameters: ({WHOLE})", rf"transformer with ({WHOLE}) total params"
        ),
        "mfu": _figures(log, steps, "device/MFU").median() / 100,
    }
    facts |= log.peak_memory("allocated", rf"Peak GPU Memory \(MB\)={_FIGURE}", 1e6)
    facts |= log.peak_memory("reserved", rf"GPU reserved mem \(GiB\)={_FIGURE}", 2**30)
    waits = _figures(log, steps, r"device/data loading \(s\)")
    timers = {"data_time": waits} if waits.size else {}
    return Run(pace, TOKENS_PER_DEVICE, facts, sampled=is_core, counter=pace, timers=timers)


FORMAT = Format(
    "OLMo",
    ("throughput/device/tokens_per_second=", "throughput/device/TPS="),
    _read,
    context=("[step=", "device/data loading (s)="),
    framework="olmo",
)
