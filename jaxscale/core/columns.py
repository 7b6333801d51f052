"""The columns of the runs table. This one table drives headers, keywords, flags and their checks.

A run needs only `devices`, and `throughput` or `step_time`. Any other column may be absent, and a
cell NaN or None, where the source does not say.
"""

from typing import Any, Literal, NamedTuple

from jaxscale.core import values as kinds
from jaxscale.core.values import Values

# What a column describes. Those on `layout` and `model` are flags of every command for a job.
Topic = Literal["size", "layout", "model", "cluster", "job", "outcome"]


class Column(NamedTuple):
    """One column, under its name in `COLUMNS`.

    Attributes:
        help: what it holds.
        header: its other names in a table's header, with case, spaces and punctuation gone.
        in_tables: false for one that is only a keyword.
        essential: whether a cell that cannot be read refuses a table, or only draws a warning.
    """

    topic: Topic
    values: Values
    help: str
    header: str = ""
    in_tables: bool = True
    essential: bool = False


# Parts of the headers' patterns.
DEVICE = "(?:gpu|device|chip|card|tpu|tpuchip|[nhx]pu|gcd|accelerator|rank|proc(?:ess(?:es)?)?)"
NODE = "(?:node|machine|host|server|instance)"
TOTAL, COUNT = "(?:total|tot|number|num|no|nb|nr|n|of)", "(?:num|number|count|used|total)"
BATCH = "(?:train(?:ing)?)?(?:mini)?(?:batch(?:size|sz)?|bsz?)"
DEGREE = "(?:ism)?(?:size|degree)?"
_EACH = f"(?:per)?(?:{DEVICE}|worker|replica)"
_BYTES = "(?:in)?(?:[kmgt]i?b|bytes)?"
_SECONDS = "(?:in)?(?:[mu]?s|secs?|seconds)?"


def counted(noun: str) -> str:
    """The pattern of a header that counts `noun`."""
    return f"{TOTAL}+{noun}s?{COUNT}?|{noun}s?{COUNT}"


def _essential(topic: Topic, values: Values, text: str, header: str = "") -> Column:
    return Column(topic, values, text, header, essential=True)


# fmt: off
COLUMNS = {
    "devices": _essential(
        "size", kinds.DEVICES, "Devices in the whole job.",
        f"{counted(DEVICE)}|{DEVICE}s|processes|worldsize|gpu数|gpunum"),
    "nodes": _essential(
        "size", kinds.DEVICES, "Machines that hold the devices.",
        f"{counted(NODE)}|(?:node|machine|server|instance)s"),
    "throughput": _essential("outcome", kinds.NUMBER, "Rate of the whole job, in `unit`."),
    "unit": _essential(
        "outcome", kinds.RATE_UNIT, "samples/s or tokens/s, if the runs do not say.", "units?"),
    "step_time": _essential("outcome", kinds.SECONDS, "Time of one optimiser step."),
    "batch_per_device": _essential(
        "size", kinds.SAMPLES, "One replica's micro-batch, in samples (sequences).",
        f"{BATCH}{_EACH}|{_EACH}{BATCH}|(?:local|micro){BATCH}(?:{_EACH})?"
        f"|trainmicro{BATCH}(?:{_EACH})?|mbs|lbs"),
    "accumulation": _essential(
        "size", kinds.STEPS, "Micro-steps in one optimiser step.",
        "(?:num)?(?:grad(?:ient)?)?(?:accum(?:ulation)?|accumulate)(?:steps?)?"
        "|grad(?:ient)?acc(?:steps?)?|accsteps?|gas?|accumulategradbatches"),
    "global_batch": _essential(
        "size", kinds.SAMPLES, "Samples (sequences) in one optimiser step of the whole job.",
        f"(?:global|total|effective|eff){BATCH}(?:samples|sequences|seqs?)?|gbs"
        f"|{BATCH}(?:global|total)"),
    "global_batch_tokens": Column(
        "size", kinds.COUNT, "The global batch in tokens: 4Mi.", in_tables=False),
    "sequence_length": _essential(
        "layout", kinds.LENGTH, "Tokens in a sample.",
        "(?:max)?(?:seq(?:uence)?|context|ctx)(?:len(?:gth)?|size)(?:t|tokens)?"
        "|seq|cutofflen|blocksize|maxtargetlength"),
    "model_parallel": _essential(
        "job", kinds.DEVICES,
        "Devices that make one replica: the product of the tensor, pipeline and context degrees.",
        f"(?:mp|modelparallel){DEGREE}"),
    "tensor_parallel": _essential(
        "layout", kinds.DEVICES, "Devices that split each layer's matrices.",
        f"(?:tp|tensor(?:model)?parallel){DEGREE}"),
    "pipeline_parallel": _essential(
        "layout", kinds.DEVICES, "Stages that split the layers.",
        f"(?:pp|pipeline(?:model)?parallel){DEGREE}"),
    "virtual_stages": _essential(
        "layout", kinds.WHOLE, "Chunks of layers on each stage of an interleaved pipeline.",
        f"(?:vpp?|virtual(?:pipeline)?(?:(?:model)?parallel|stages)?){DEGREE}"),
    "context_parallel": _essential(
        "layout", kinds.DEVICES, "Devices that split each sequence, and hold the same weights.",
        f"(?:cp|contextparallel){DEGREE}"),
    "expert_parallel": Column(
        "layout", kinds.DEVICES, "Devices that the experts are spread over.",
        f"(?:ep|expert(?:model)?parallel){DEGREE}"),
    "pipeline_schedule": Column(
        "layout", kinds.SCHEDULE, "1f1b (interleaved with virtual stages), gpipe, zero-bubble or "
        "dualpipe.", "(?:pp|pipeline(?:parallel)?)schedule"),
    "expert_tensor_parallel": Column(
        "layout", kinds.DEVICES, "Devices that split each routed expert's matrices.",
        f"(?:etp|experttensorparallel){DEGREE}"),
    "expert_overlap": Column(
        "layout", kinds.SWITCH, "Whether the experts' all-to-all runs beside another micro-batch."),
    "expert_dispatcher": Column(
        "layout", kinds.DISPATCHER,
        "all-to-all (a copy for each expert) or deepep (one for each node).",
        "(?:expert|moe(?:token)?)dispatcher(?:type)?"),
    "pipeline_bubble": _essential(
        "job", kinds.NUMBER.or_zero(),
        "Idle micro-steps in a step: (pipeline stages - 1) / virtual stages."),
    "sharding": Column(
        "layout", kinds.SHARDING, "none, zero1, zero2 or fsdp.",
        "sharding(?:strategy)?|zero(?:stage)?"),
    "shard_size": _essential(
        "layout", kinds.DEVICES, "Devices in a sharding group, model-parallel ones included."),
    "recompute": Column(
        "layout", kinds.RECOMPUTE, "Activations that are computed again: none, selective or full.",
        "(?:activations?)?recomput(?:e|ation)(?:granularity)?|remat|ac"
        "|(?:activation|act|grad(?:ient)?)(?:checkpoint(?:ing|s)?|ckpt)"),
    "sequence_parallel": Column(
        "layout", kinds.SWITCH, "Whether tensor ranks also split the activations.",
        "sequenceparallel(?:ism)?"),
    "flash_attention": Column(
        "layout", kinds.SWITCH, "Whether attention keeps no matrix of scores.",
        "(?:use)?flash(?:att(?:entio)?n)?"),
    "precision": Column(
        "layout", kinds.PRECISION, "Of the matrix products: fp32, fp16, bf16, fp8 or fp4.",
        "precision|(?:compute)?dtype"),
    "gradient_dtype": Column(
        "layout", kinds.DTYPE, "Of the gradients that are sent: fp32, bf16, fp16 or fp8."),
    "weight_dtype": Column(
        "layout", kinds.WEIGHT_DTYPE, "Of the stored weights, frozen ones too: fp32, bf16 or fp8."),
    "optimizer": Column(
        "layout", kinds.OPTIMIZER,
        "adamw (fp32 state), adamw-bf16, adamw-8bit, adafactor, muon or sgd.", "optim(?:i[sz]er)?"),
    "adapter": Column(
        "layout", kinds.ADAPTER, "none (all weights train), lora or qlora (4-bit frozen weights)."),
    "lora_rank": Column(
        "layout", kinds.WHOLE, "The adapters' rank. Alone, it means lora.", "lorar(?:ank)?"),
    "lora_targets": Column(
        "layout", kinds.LORA_TARGETS, "The matrices that get an adapter: qv, attention or all."),
    "offload": Column(
        "layout", kinds.OFFLOAD, "What the host holds: none, optimizer or all (weights too)."),
    "fused_loss": Column("layout", kinds.SWITCH, "Whether the logits are never held whole."),
    "framework": Column("layout", kinds.FRAMEWORK, "megatron, torchtitan, maxtext and so on."),
    "model": Column(
        "model", kinds.MODEL,
        "A name from `jaxscale models`, a Hugging Face config.json, or a saved trace.",
        "model(?:name)?"),
    "params": _essential(
        "model", kinds.PARAMS, "Parameters in the model: 110M, 7B.",
        f"{TOTAL}*(?:model)?param(?:eter)?s?(?:count)?(?:[mb]|[mb]illions?)?"),
    "layers": Column(
        "model", kinds.WHOLE, "Transformer layers.", f"{TOTAL}*(?:hidden)?layers|nlayer"),
    "hidden": Column(
        "model", kinds.WHOLE, "Width of the residual stream.", "hidden(?:size|dim)?|dmodel|nembd"),
    "heads": Column(
        "model", kinds.WHOLE, "Attention heads.", f"{TOTAL}*(?:att(?:entio)?n)?heads|nhead"),
    "kv_heads": Column(
        "model", kinds.WHOLE, "Key and value heads.",
        f"{TOTAL}*(?:(?:kv|keyvalue)heads|querygroups)"),
    "head_dim": Column("model", kinds.WHOLE, "Width of one head.", "head(?:dim|size)|kvchannels"),
    "ffn": Column(
        "model", kinds.WHOLE, "Inner width of a dense MLP.",
        "ffn(?:hidden)?(?:size|dim)?|intermediatesize|dff"),
    "gated": Column("model", kinds.SWITCH, "Whether an MLP has three matrices, as SwiGLU does."),
    "vocab": Column(
        "model", kinds.WHOLE.or_zero(), "Tokens in the vocabulary; 0 for a model with no logits.",
        "vocab(?:ulary)?(?:size)?"),
    "tied": Column(
        "model", kinds.SWITCH, "Whether the output layer shares the embedding's weights.",
        "tied?(?:word)?(?:embeddings)?"),
    "causal": Column(
        "model", kinds.SWITCH, "Whether a token attends only to earlier ones, as in a decoder."),
    "experts": Column(
        "model", kinds.WHOLE.or_zero(), "Routed experts in a layer.",
        f"{TOTAL}*(?:local|routed)?experts"),
    "experts_per_token": Column(
        "model", kinds.WHOLE.or_zero(), "Routed experts that each token visits.",
        f"{TOTAL}*expertspertok(?:en)?|(?:moe)?(?:router)?topk"),
    "expert_ffn": Column("model", kinds.WHOLE.or_zero(), "Inner width of one routed expert."),
    "shared_expert_ffn": Column(
        "model", kinds.WHOLE.or_zero(), "Inner width of the shared experts together."),
    "dense_layers": Column(
        "model", kinds.WHOLE.or_zero(), "Layers with no experts, in a model that has them."),
    "trained_params": Column(
        "job", kinds.PARAMS, "Parameters that are trained, from which adapters are solved.",
        "(?:num)?trainableparam(?:eter)?s"),
    "gradient_bytes": _essential("job", kinds.BYTES, "The whole gradient's size: 14GB."),
    "accelerator": Column(
        "cluster", kinds.text("NAME"), "The kind of device.",
        "accelerator|(?:gpu|device|accelerator|chip)(?:type|name|model)"),
    "device_memory": Column(
        "cluster", kinds.MEMORY, "Memory of one device: 80GiB.", f"devicememory{_BYTES}"),
    "devices_per_node": _essential(
        "cluster", kinds.DEVICES, "Devices in a full node.",
        f"{TOTAL}*{DEVICE}s?{COUNT}?(?:per|each){NODE}|ppn|n?tasks?pernode"),
    "link": Column(
        "cluster", kinds.BANDWIDTH,
        "A node's whole network rating, in one direction: 8x400Gbit/s.",
        "link(?:[gt]b(?:it)?(?:pers|ps))?"),
    "intra_node_bandwidth": Column(
        "cluster", kinds.BANDWIDTH, "One device's link inside a node, in one direction: 450GB/s.",
        in_tables=False),
    "flops": Column(
        "cluster", kinds.FLOPS, "One device's dense 16-bit peak, in FLOP/s: 989T.",
        in_tables=False),
    "status": Column("outcome", kinds.STATUS, "ok, or oom for a run that ran out of memory."),
    "memory": Column(
        "outcome", kinds.MEMORY, "The runs' peak on the fullest device: 62GiB.",
        f"(?:peak|max)?(?:gpu|cuda)?(?:mem(?:ory)?|vram)(?:used|usage|peak)?(?:{_EACH})?{_BYTES}"),
    "memory_kind": Column(
        "outcome", kinds.MEMORY_KIND,
        "Which peak is meant: reserved (assumed), allocated or device."),
    "sync_time": _essential(
        "outcome", kinds.SECONDS.or_zero(),
        "Time of a step spent in exposed communication and waiting for other ranks.",
        f"(?:sync|exposedcomm(?:unication)?)(?:time)?{_SECONDS}"),
    "straggler_time": _essential(
        "outcome", kinds.SECONDS.or_zero(),
        "The part of `sync_time` spent waiting for the slowest rank."),
    "data_time": _essential(
        "outcome", kinds.SECONDS.or_zero(), "Time of a step spent waiting for data.",
        f"(?:data(?:load(?:ing|er)?|wait)?time|readercost){_SECONDS}"),
    "compute_time": _essential(
        "outcome", kinds.SECONDS.or_zero(), "Time of a step in which a device computes."),
    "communication_time": _essential(
        "outcome", kinds.SECONDS.or_zero(),
        "Time of a step in which a device communicates, hidden behind compute or not."),
    "idle_time": _essential(
        "outcome", kinds.SECONDS.or_zero(),
        "Time of a step in which a device does neither. It includes `data_time`."),
    "overlap": _essential(
        "job", kinds.SHARE, "Share of compute, 0 to 1, that communication can hide behind."),
    "scaling": Column(
        "job", kinds.SCALING, "weak (a fixed batch per device) or strong (a fixed global batch).",
        in_tables=False),
    "mfu": _essential("outcome", kinds.SHARE, "Model FLOPs utilisation, from 0 to 1.", "mfu"),
    "spread": _essential(
        "outcome", kinds.NUMBER.or_zero(),
        "Standard deviation of the steady steps, as a share of their mean."),
    "steady_steps": _essential(
        "outcome", kinds.STEPS.or_zero(),
        "How many figures after warm-up the pace and its `spread` come from."),
    "stall_share": _essential(
        "outcome", kinds.SHARE, "Share of wall time that the steady pace leaves out."),
    "transport": _essential(
        "outcome", kinds.LOWER_CASE, "What NCCL used between nodes: socket, or a faster path."),
    "emulated": Column("outcome", kinds.TRUTH, "Whether the devices were emulated on a CPU."),
    "source": _essential(
        "outcome", kinds.text("FILE"), "The file, and the line where there is one."),
}
# A collectives table has a row for each all-reduce size on each layout. These are its own columns.
_SWEPT = {
    "size_bytes": _essential("size", kinds.MESSAGE, "Bytes in each rank's buffer."),
    "time": _essential("outcome", kinds.SECONDS, "Time of one out-of-place all-reduce."),
    "hosts": _essential("cluster", kinds.text("NAMES"), "Host names, sorted and joined by commas."),
    "traced": _essential(
        "outcome", kinds.LOWER_CASE, "What a trace's time holds: transfer, or transfer and wait."),
    "wrong": _essential(
        "outcome", kinds.STEPS.or_zero(), "Values that failed the benchmark's own check."),
}
# fmt: on

RUN_COLUMNS = {name: column for name, column in COLUMNS.items() if column.in_tables}
COLLECTIVE_COLUMNS = {
    name: (COLUMNS | _SWEPT)[name]
    for name in ("devices", "nodes", *_SWEPT, "accelerator", "transport", "emulated", "source")
}
TABLE_COLUMNS = RUN_COLUMNS | COLLECTIVE_COLUMNS


def about(*topics: Topic) -> tuple[str, ...]:
    """The names of the columns on these topics."""
    return tuple(name for name, column in COLUMNS.items() if column.topic in topics)


def holding(*types: str) -> tuple[str, ...]:
    """The names of the tables' columns whose values are of these types."""
    return tuple(name for name, column in TABLE_COLUMNS.items() if column.values.type in types)


# The parts of a step that a log, the recorder or a trace may time.
TIMERS = (
    *("data_time", "sync_time", "straggler_time"),
    *("compute_time", "communication_time", "idle_time"),
)
SIZES = tuple(name for name in about("size") if name in RUN_COLUMNS)
SHAPE_COLUMNS = tuple(name for name in about("model") if name not in ("model", "params"))
BOOLEAN_COLUMNS, TEXT_COLUMNS = holding("switch"), holding("text")
# The degrees whose product is `model_parallel`.
DEGREES = ("tensor_parallel", "pipeline_parallel", "context_parallel")


def canonical(column: str, text: str) -> Any:
    """`text` as a table holds it in `column`. None for a word that it cannot hold."""
    return TABLE_COLUMNS[column].values.word(text) if column in TABLE_COLUMNS else text
