"""GPT-NeoX: Megatron-LM's lines, with settings under names of its own."""

from jaxscale.readers.logs.formats import deepspeed, megatron
from jaxscale.readers.logs.log import NUMBER, Fact, Format, Log, Run
from jaxscale.readers.logs.settings import Settings


def _read(log: Log) -> Run:
    run = megatron.read(log)
    settings = Settings(log, run.pace)
    stages = settings.number("pipe_parallel_size")  # 0 turns the pipeline off
    untied = settings.number("no_weight_tying")
    rate = log.series(rf"samples/sec: (?P<value>{NUMBER}) \|").last()
    engine = {name: fact for name, fact in deepspeed.engine_facts(settings).items() if fact}
    batch = (rate * run.pace.last() / 1e3).by("the rate and the step time")
    run.facts |= {
        "devices": settings.number("global_num_gpus") or run.facts["devices"],
        "global_batch": batch.map(round),
        "tensor_parallel": settings.number("model_parallel_size", "model parallel with size"),
        "pipeline_parallel": stages.means(max(stages.value, 1)),
        "model_parallel": Fact(),
        "recompute": settings.recompute("checkpoint_activations"),
        "flash_attention": log.words(r"attention_config \.++ \[+'(flash)").means(1),
        "tied": untied.means(1 - untied.value),
        "framework": Fact(),
        **engine,
    }
    return run


FORMAT = Format(
    "GPT-NeoX",
    megatron.FORMAT.marks,
    _read,
    start=r"-{20} arguments -{20}\n",
    framework="gpt-neox",
    signs=("approx flops per GPU", "pipe_parallel_size ...", "NeoXArgs."),
    priority=megatron.FORMAT.priority + 1,
)
