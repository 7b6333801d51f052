"""Megatron-LM and its forks."""

from dataclasses import replace

import numpy as np

from jaxscale.readers.logs.formats import deepspeed
from jaxscale.readers.logs.log import (
    NUMBER,
    WHOLE,
    Fact,
    Facts,
    Format,
    Log,
    Pace,
    Run,
    Series,
    product,
    to_number,
)
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.shape import shape
from jaxscale.readers.logs.state import adapter_facts, state_facts
from jaxscale.readers.measures import MILLISECONDS, SAMPLES, SECONDS

_STEP = r"iteration {1,12}+(?P<step>\d{1,12}+)/[^\n]{0,300}?elapsed time per iteration "
_NAMES = {
    "tensor_parallel": (
        "tensor_model_parallel_size",
        "tensor-model-parallel size",
        "and model-parallel size",
        "tensor model parallel with size",
    ),
    "pipeline_parallel": (
        "pipeline_model_parallel_size",
        "pipeline-model-parallel size",
        "pipeline model parallel with size",
    ),
    "context_parallel": ("context_parallel_size", "context-parallel size"),
    "expert_parallel": ("expert_model_parallel_size",),
    "virtual_stages": ("virtual_pipeline_model_parallel_size",),
    "sequence_parallel": ("sequence_parallel",),
    "global_batch": ("global_batch_size",),
    "batch_per_device": ("micro_batch_size", "batch_size"),
    "sequence_length": ("seq_length", "encoder_seq_length"),
}
_STRATEGIES = {"no_shard": "none", "optim": "zero1", "optim_grads": "zero2"}
_RECOMPUTE = {"none": "none", "null": "none", "selective": "selective", "full": "full"}


def _sharding(settings: Settings) -> Fact:
    if fsdp := settings.if_on("fsdp", "use_custom_fsdp", "use_megatron_fsdp"):
        return settings.choice(_STRATEGIES, "data_parallel_sharding_strategy") or fsdp
    plain = settings.choice({"true": "zero1", "false": "none"}, "use_distributed_optimizer")
    by_name = settings.log.words(r'name"?: "?((?:mcore_)?distributed_(?:fused_adam|optim))')
    return settings.if_on("fsdp", "use_torch_fsdp2", "fsdp") or plain or by_name.means("zero1")


def _shape(settings: Settings) -> Facts:
    if not (facts := shape(settings)):
        return {}
    if settings.number("group_query_attention").value == 0:
        facts["kv_heads"] = settings.number("num_key_value_heads") or facts["heads"]
    if untied := settings.number("untie_embeddings_and_output_weights"):
        facts["tied"] = untied.means(1 - untied.value)
    elif old := settings.word("checkpoint_activations"):  # from before either could be chosen
        facts |= {"tied": facts["tied"] or old.means(1), "gated": facts["gated"] or old.means(0)}
    facts["vocab"] = settings.number("dummy tokens (new size") or facts["vocab"]
    if "experts" in facts:  # a list marks each layer with experts, and a number n every n-th
        layers = settings.phrase(r"moe_layer_freq[ .:]++\[([01, ]{1,2000})\]")
        every = facts["layers"] / settings.number("moe_layer_freq")
        facts["dense_layers"] = layers.means(str(layers.value).count("0")) or every.means(
            facts["layers"].value - np.ceil(every.value)
        )
    return facts


def _dispatch(settings: Settings, facts: Facts) -> Facts:
    """How tokens reach their experts. A dense model's log has the same settings, unused."""
    if not facts["expert_parallel"].value > 1:
        return {}
    dispatchers = {"alltoall": "all-to-all", "flex": "deepep"}
    return {
        "expert_tensor_parallel": settings.number("expert_tensor_parallel_size"),
        "expert_overlap": settings.number("overlap_moe_expert_parallel_comm"),
        "expert_dispatcher": settings.choice(dispatchers, "moe_token_dispatcher_type"),
    }


def core_facts(settings: Settings) -> Facts:
    """The settings of Megatron Core, which NeMo and Megatron-Bridge print by the same names."""
    facts = {column: settings.number(*names) for column, names in _NAMES.items()}
    each_chunk = settings.number("num_layers_per_virtual_pipeline_stage")
    chunks = settings.number("num_layers") / (each_chunk * facts["pipeline_parallel"])
    # The runs table has no word for narrower moments beside fp32 master weights.
    moments = {settings.word(name).value for name in ("exp_avg_dtype", "exp_avg_sq_dtype")}
    is_narrow = any(str(dtype).endswith(("16", "8")) for dtype in moments)
    return {
        **facts,
        **_shape(settings),
        **_dispatch(settings, facts),
        **adapter_facts(settings, {}),
        **state_facts(settings, Fact(), Fact() if is_narrow else Fact("fp32")),
        "virtual_stages": facts["virtual_stages"] or chunks,
        "sharding": _sharding(settings),
        "precision": settings.precision(),
        "recompute": settings.if_on("full", "checkpoint_activations")
        or settings.choice(
            _RECOMPUTE, "recompute_granularity", "activations_checkpoint_granularity"
        ),
        "flash_attention": settings.choice({"unfused": 0, "local": 0}, "attention_backend")
        or settings.choice({"transformer_engine": 1}, "transformer_impl")
        or settings.if_on(1, "transformer_engine")
        or settings.number("use_flash_attn"),
    }


def _params(log: Log, facts: Facts, settings: Settings) -> Fact:
    pattern = rf"parameters on \(tensor, pipeline\) model parallel rank (\(\d+, \d+\)): ({WHOLE})"
    shards = {match[1]: to_number(match[2]) for match in log.matches(pattern)}
    expected = facts["tensor_parallel"] * facts["pipeline_parallel"]
    # With experts spread over ranks, a shard holds only some of them.
    if len(shards) == expected.value and not settings.number("num_experts").value > 1:
        return log.words(pattern).means(sum(shards.values()))
    total = (
        rf"Total number of parameters in billions: ({NUMBER})",
        rf"and total parameters ({NUMBER}) B",
    )
    return log.number(*total) * 1e9


def _timers(log: Log, pace: Series, stages: Fact) -> dict[str, Series]:
    """The parts of each iteration, from the timers printed below its line. `pace` is in seconds."""

    def timer(*names: str) -> np.ndarray:
        """The least and the most across ranks. The old `name: 1.2` is one rank's, with no least."""
        value = rf" ?\.{{0,60}}+: (?:\(({NUMBER}), )?({NUMBER})"
        found = next(filter(None, (list(log.matches(name + value)) for name in names)), [])
        lines = log.line(np.array([match.start() for match in found], int))
        seconds = np.full((pace.size + 1, 2), np.nan)
        pairs = np.array([(float(match[1] or "nan"), float(match[2])) for match in found])
        seconds[np.searchsorted(pace.lines, lines, "right")] = pairs.reshape(-1, 2) / 1e3
        return seconds[1:].T

    data = timer("batch[- ]generator")
    sync = timer("all-grads-sync", "grads-reduce-scatter", "backward-params-all-reduce")
    sync += (gather := np.nan_to_num(timer("params-all-gather")))
    passes = timer("forward-compute") + timer("backward-compute")
    passes = np.where(np.isnan(passes[1]), timer("forward-backward"), passes)
    # A barrier before the sync keeps the wait for a slow rank out of that timer, so the passes
    # show it. A pipeline's stages differ by design.
    wait = np.fmax(np.ptp(sync, axis=0), np.ptp(passes, axis=0) - data[1])
    wait[np.isnan(sync[0]) | (stages.value > 1)] = np.nan
    synced = np.fmax(sync[1], sync[0] + wait)
    # The passes hold the loader's timer, and in Megatron Core `forward-backward` holds the sync's.
    work = np.fmin(*passes) - np.fmin(*data) + np.nan_to_num(timer(" optimizer")[1]) - gather[1]
    parts = {"data_time": data[1], "sync_time": synced, "straggler_time": wait}
    parts["compute_time"] = np.minimum(work, pace.values - data[1] - synced)
    return {name: pace._replace(values=part).where(part >= 0) for name, part in parts.items()}


def _at_last_batch(log: Log, pace: Series) -> tuple[Series, Fact]:
    """The steps at the final batch size, where the batch ramps up."""
    batches = log.series(rf"global batch size: {{1,12}}+(?P<value>{WHOLE})")
    others = batches.lines[batches.values != batches.last().value]
    return pace.where(~np.isin(pace.lines, others)), batches.last()


def _memory(log: Log) -> Facts:
    return log.peak_memory(
        "reserved", rf"max reserved: (?P<value>{NUMBER})", 2**20
    ) or log.peak_memory("reserved", rf"mem-max-reserved-gigabytes: (?P<value>{NUMBER})", 1e9)


def read(log: Log, pace: Series | None = None) -> Run:
    """The run in a log of Megatron-LM or of a fork. `pace` is in milliseconds, if it is given."""
    pace, measure = pace or log.series(rf"{_STEP}\(ms\): (?P<value>{NUMBER})"), MILLISECONDS
    if not pace.size:
        pace, measure = log.series(rf"{_STEP}\(s\): (?P<value>{NUMBER})"), SECONDS
    settings, counter = Settings(log, pace), pace
    facts, engine = core_facts(settings), deepspeed.engine_facts(settings)
    pace, batch = _at_last_batch(log, pace)
    # DeepSpeed's dump also has a world_size, which counts replicas.
    devices = settings.number("using world size") or log.number(
        rf" world_size (?<!print\]   world_size )\.{{2,60}}+ ({WHOLE})"
    )
    replicas = settings.number("data-parallel size", "data-parallel-size", "data_parallel_size")
    other_degrees = product(facts["pipeline_parallel"], facts["context_parallel"])
    replica = facts["tensor_parallel"] * other_degrees
    devices = devices or (replicas * replica).by("the parallel sizes")
    facts |= {
        "devices": devices,
        "model_parallel": devices / replicas,
        "global_batch": batch or facts["global_batch"] or engine["global_batch"],
        "shard_size": devices / settings.number("num_distributed_optimizer_instances"),
        "params": _params(log, facts, settings),
    }
    if fork := settings.if_on("megatron-deepspeed", "deepspeed", "zero_enabled"):
        facts |= {"framework": fork, "sharding": engine["sharding"]}
    facts |= _memory(log)
    rates = log.series(rf"samples(?:/sec| per second): (?P<value>{NUMBER}) \|")
    rates = rates.where(np.isin(rates.lines, pace.lines[1:]))
    others = [Pace("its samples a second", rates, SAMPLES, 0.01)]
    run = Run(pace, measure, facts, others=others, counter=counter)
    timers = _timers(log, counter.scaled(measure.scale), facts["pipeline_parallel"])
    return replace(run, pace_name="its time per iteration", timers=timers)


FORMAT = Format(
    "Megatron-LM",
    ("elapsed time per iteration",),
    read,
    start=r"using world size: \d+(?:[\w ,:-]{0,300}size: \d+)?",
    context=(
        *("using world size: ", "max reserved: ", "forward-backward", "ward-compute"),
        *("batch-generator", "all-grads-sync", "params-all-gather", " optimizer ."),
    ),
    framework="megatron",
    priority=50,  # its steps are a better pace than MLPerf's time to train
)
