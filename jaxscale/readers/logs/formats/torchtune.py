"""torchtune: the lines of its disk or standard-output logger, and its progress bar."""

from jaxscale.core.catalogue.models import identify
from jaxscale.readers.logs import progress
from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import NUMBER, Format, Log, Run
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.state import adapter_facts, state_facts
from jaxscale.readers.measures import TOKENS_PER_DEVICE

_STEP = r"Step (?P<step>\d{1,12}+) ++\| [^\n]{0,600}?tokens_per_second(?:_per_gpu)?:"
_BUILDER = r"\nmodel:\s+_component_: torchtune\.models\.\w{1,40}\.(?:q?lora_)?(\w{1,60})"
_MLP = "gate up down"


def _read(log: Log) -> Run:
    rates = log.series(rf"{_STEP}(?P<value>{NUMBER})")
    bar = progress.bars(log, progress.TQDM, r"\d\|Loss: ")[0]
    settings = Settings(log, rates if rates.size else bar.clock)
    facts = log.peak_memory("reserved", rf"peak_memory_reserved:(?P<value>{NUMBER})", 2**30) | {
        "devices": log.words(r"Running \w{1,60}(SingleDevice) with").means(1),
        "batch_per_device": settings.number("batch_size"),
        "accumulation": settings.number("gradient_accumulation_steps"),
        "tensor_parallel": settings.number("tensor_parallel_dim"),
        "context_parallel": settings.number("context_parallel_dim"),
        "sharding": log.words(r"(FSDP) is enabled").means("fsdp"),
        "recompute": settings.recompute("enable_activation_checkpointing"),
        "precision": settings.precision(),
        "model": settings.phrase(_BUILDER).map(identify),
    }
    listed = settings.phrase(r"lora_attn_modules:(\s{1,9}\[[^]]{0,99}|(?:\s{1,9}- \w+){1,9})")
    adapted = listed.map(lambda names: names + settings.modules({"apply_lora_to_mlp": _MLP}))
    facts |= adapter_facts(settings, {}, adapted) | state_facts(settings, settings.word("dtype"))
    facts["adapter"] = facts["adapter"] or settings.phrase(r"Running (Full)Finetune").means("none")
    by_bar = bar.run(log, facts)
    if not rates.size:
        return by_bar
    # The rate counts only tokens that are trained on, so no batch turns it into a step time.
    timer = steady_time(log.series(rf"time_per_step_s:(?P<value>{NUMBER})"))
    facts["step_time"] = timer or steady_time(by_bar.others[0].series) or bar.pace.median()
    return Run(rates, TOKENS_PER_DEVICE, facts, counter=rates)


FORMAT = Format(
    "torchtune",
    (" tokens_per_second", "|Loss: "),
    _read,
    start=r"Running \w+ with resolved config",
    framework="torchtune",
)
