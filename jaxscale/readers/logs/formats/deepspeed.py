"""DeepSpeed's throughput timer, and the dump of its settings that other frameworks also print."""

from jaxscale.readers.logs.log import NUMBER, Fact, Facts, Format, Log, Run
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.state import state_facts
from jaxscale.readers.measures import SAMPLES

_SHARDINGS = {"0": "none", "1": "zero1", "2": "zero2", "3": "fsdp"}


def engine_facts(settings: Settings) -> Facts:
    """The batch sizes, sharding and precision in DeepSpeed's dump."""
    return {
        "global_batch": settings.number("train_batch_size"),
        "batch_per_device": settings.number("train_micro_batch_size_per_gpu"),
        "accumulation": settings.number("gradient_accumulation_steps"),
        "sharding": settings.choice(_SHARDINGS, "zero_optimization_stage", "zero_stage"),
        "precision": settings.precision(),
    }


def _read(log: Log) -> Run:
    pace = log.series(
        rf"global_step=(?P<step>\d{{1,12}}), [^\n]{{0,80}}?CurrSamplesPerSec=(?P<value>{NUMBER})"
    )
    if not pace.size:  # before 2022 there was only a running mean
        pace = log.series(rf"(?P<step>\d{{1,12}}), SamplesPerSec=(?P<value>{NUMBER})")
    settings = Settings(log, pace)
    # The dump's world size counts replicas, and the launcher's counts devices.
    replicas = log.number(rf" world_size \.{{2,60}}+ ({NUMBER})")
    devices = settings.number("dist_world_size")
    facts = engine_facts(settings) | {"devices": devices or replicas}
    facts |= state_facts(settings, Fact(), Fact("fp32"))
    if devices.value > replicas.value:
        facts["model_parallel"] = devices / replicas
    facts |= log.peak_memory("allocated", rf"MaxMemAllocated=(?P<value>{NUMBER})GB", 2**30)
    # ZeRO exchanges most of its bytes inside the other timers, and a pipeline outside them all.
    is_plain = facts["sharding"].value == "none" and "model_parallel" not in facts
    syncs = log.series(rf"_allreduce: (?P<value>{NUMBER}) \| step: ").scaled(1e-3)
    timers = {"sync_time": syncs} if is_plain and syncs.positive().size else {}
    return Run(pace, SAMPLES, facts, pace_name="DeepSpeed's timer", timers=timers)


FORMAT = Format(
    "DeepSpeed",
    ("SamplesPerSec=",),
    _read,
    r"DeepSpeed info: version",
    context=("_allreduce: ",),
    framework="deepspeed",
    priority=-10,  # its timer sees only part of a step, so the framework around it goes first
)
