"""modded-nanogpt and its forks. `train_time` is a running total that leaves out validation."""

from jaxscale.readers.logs.clock import by_clock
from jaxscale.readers.logs.log import NUMBER, Format, Log, Pace, Run, Series
from jaxscale.readers.measures import MILLISECONDS

_STEP = r"step: ?(?P<step>\d{1,12}+)/\d{1,12}+ [^\n]{0,200}?"
# Steps are queued ahead of the device, and alternate in cost: only many together have a pace.
_TICK = 0.01
_LISTED = r"\| ++(\d{1,2})  NVIDIA "


def _read(log: Log) -> Run:
    total = log.series(rf"{_STEP}train_time: ?(?P<value>{NUMBER})ms")
    total = total._replace(values=total.values / 1e3)
    if not total.size:
        total = log.series(rf"{_STEP}train_time: ?(?P<value>{NUMBER})s")
    means = log.series(rf"{_STEP}step_avg: ?(?P<value>{NUMBER})ms")
    pace = by_clock("train_time", total.where(total.steps > 1), _TICK)
    # The log opens with the script's source, so only what a fork prints as name:value is a setting.
    listed = log.words(_LISTED).means(len({match[1] for match in log.matches(_LISTED)}))
    facts = log.peak_memory("reserved", rf" MiB reserved: (?P<value>{NUMBER}) MiB", 2**20) | {
        "devices": log.number(r"world_size:(\d{1,7}) "),
        "likely_devices": listed.by("the GPUs that nvidia-smi lists"),
        "tokens_per_step": log.number(r"train_batch_tokens:(\d{1,15}) "),
        "sequence_length": log.number(r" train_seq_len:(\d{1,9}) "),
        "params": log.number(r"model_params:(\d{1,15})\s"),
    }
    mean = Series.single(means.last())
    if not pace.series.size:
        return Run(mean, MILLISECONDS, facts, warm_up=0)
    others = [Pace("step_avg, the mean of the whole run", mean, MILLISECONDS)]
    return Run.by_clock(pace, facts, others=others, counter=means)


FORMAT = Format("modded-nanogpt", (" train_time:",), _read, framework="nanogpt")
