"""nanotron, which prints three figures of each number, with K, M or B after them."""

import numpy as np

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, Fact, Facts, Format, Log, Run, Series, product
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.shape import shape
from jaxscale.readers.measures import TOKENS

_STEP = r"iteration: (\d{1,12}+) / [^\n]{0,600}?"
_SUFFIXES = {"": 1.0, "K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}
_ROUNDING = 0.005


def _figures(log: Log, name: str) -> Series:
    matches = log.matches(rf"{_STEP}{name}: ({NUMBER})([KMBT]?) ")
    return log.series_at([(float(m[2]) * _SUFFIXES[m[3]], float(m[1]), m.start()) for m in matches])


def _facts(log: Log, settings: Settings) -> Facts:
    degrees = {
        "tensor_parallel": settings.number("tp"),
        "pipeline_parallel": settings.number("pp"),
        "context_parallel": settings.number("context_parallel_size", "cp"),
    }
    scatters = log.words(r"tp_mode=<TensorParallelLinearMode\.(\w+)")
    count = log.words(rf"Total number of parameters: ({NUMBER}[KMBT]) ")
    return {
        **shape(settings),
        **degrees,
        "devices": settings.number("dp")
        * degrees["tensor_parallel"]
        * product(degrees["pipeline_parallel"], degrees["context_parallel"]),
        "expert_parallel": settings.number("expert_parallel_size"),
        "batch_per_device": settings.number("mbs", "micro_batch_size"),
        "accumulation": settings.number("grad_accum", "batch_accumulation_per_replica"),
        "global_batch": log.number(r"grad_accum: [^\n]{0,200}?global_batch_size: (\d{1,12}) "),
        "sequence_length": settings.number("sequence_length"),
        "sharding": settings.choice({"0": "none", "1": "zero1"}, "zero_stage"),
        "recompute": settings.recompute("recompute_layer"),
        "sequence_parallel": scatters.means(int(scatters.value == "REDUCE_SCATTER")),
        "precision": settings.precision(),
        "params": count.map(lambda text: float(text[:-1]) * _SUFFIXES[text[-1]]),
        **log.peak_memory("reserved", rf"Peak reserved: (?P<value>{NUMBER})MiB", 2**20),
    }


def _read(log: Log) -> Run:
    rates, each = _figures(log, " tokens_per_sec"), _figures(log, " tokens_per_sec_per_gpu")
    times = _figures(log, "time_per_iteration_ms")
    facts = _facts(log, Settings(log, rates))
    replicas = facts["global_batch"] / facts["batch_per_device"] / facts["accumulation"]
    ratio = float(np.mean(rates.values / each.values)) if 0 < rates.size == each.size else np.nan
    if 0.5 < ratio < 1e7 and not abs(facts["devices"].value / ratio - 1) < 4 * _ROUNDING:
        del facts["devices"]
        # The rounding can hide a few devices in hundreds, but they make whole replicas.
        unit = replicas.value if replicas.value >= 1 else 1
        how = "the job's rate over one device's"
        count = Fact(round(ratio / unit) * unit, int(rates.lines[0]), how)
        facts["devices" if 2 * _ROUNDING * ratio < unit / 2 else "likely_devices"] = count
        facts |= {"model_parallel": count / replicas}
    facts["step_time"] = steady_time(times) / 1e3
    # Older versions print the batch of each step in sequences, and newer ones in tokens.
    batch = _figures(log, " global_batch_size").last()
    if batch.value < min(1000, (rates.median() * facts["step_time"]).value / 2):
        facts["global_batch"] = facts["global_batch"] or batch
    return Run(rates, TOKENS, facts, pace_name="tokens_per_sec", error=_ROUNDING, counter=rates)


FORMAT = Format(
    "nanotron",
    ("time_per_iteration_ms: ",),
    _read,
    r"mbs: \d+ \| grad_accum: \d+",
    framework="nanotron",
    opens_last=True,
    priority=50,  # its steps are a better pace than MLPerf's time to train
)
