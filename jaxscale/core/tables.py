"""The measurement tables: what readers and benchmarks produce, and what fits consume."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# A runs table has one row a run. Only `devices`, and `throughput` or `step_time`, are required.
# A column may be absent, and a cell NaN or None, where the source does not say.
RUN_COLUMNS = {
    "devices": "devices in the whole job",
    "nodes": "machines that hold them",
    "throughput": "rate of the whole job, in `unit`",
    "unit": "samples/s, tokens/s, epochs/s or another rate",
    "step_time": "seconds for one optimiser step",
    "batch_per_device": "micro-batch of one replica, in samples (sequences)",
    "accumulation": "micro-steps in one optimiser step",
    "global_batch": "samples in one optimiser step of the whole job",
    "sequence_length": "tokens in one sample",
    "model_parallel": "devices that make one replica: the tensor, pipeline and context degrees",
    "tensor_parallel": "devices that split each layer's matrices",
    "pipeline_parallel": "stages that split the layers",
    "virtual_stages": "chunks of layers on each stage of an interleaved pipeline",
    "context_parallel": "devices that split each sequence, and hold the same weights",
    "expert_parallel": "devices that the experts are spread over, among those already counted",
    "pipeline_bubble": "idle micro-steps in a step: pipeline stages less one, over virtual stages",
    "sharding": "none, zero1, zero2 or fsdp",
    "shard_size": "devices in one sharding group, model-parallel ones included",
    "recompute": "activations that are computed again: none, selective or full",
    "sequence_parallel": "true where tensor ranks also split the activations between matrices",
    "flash_attention": "true where attention keeps no matrix of scores",
    "precision": "of the matrix products: fp32, fp16, bf16, fp8 or fp4",
    "framework": "what trained it, in lower case: megatron, torchtitan, maxtext and so on",
    "model": "a built-in name or a config.json; only a label where the shape is given",
    "params": "parameters in the model",
    "layers": "transformer layers",
    "hidden": "width of the residual stream",
    "heads": "attention heads",
    "kv_heads": "key and value heads",
    "head_dim": "width of one head",
    "ffn": "inner width of a dense layer's MLP",
    "gated": "true where an MLP has three matrices, as SwiGLU does",
    "vocab": "tokens in the vocabulary",
    "tied": "true where the output layer shares the embedding's weights",
    "experts": "routed experts in a layer",
    "experts_per_token": "routed experts that each token visits",
    "expert_ffn": "inner width of one routed expert",
    "shared_expert_ffn": "inner width of all the experts that every token visits",
    "dense_layers": "layers with no experts, in a model that has them",
    "gradient_bytes": "bytes in one whole gradient",
    "accelerator": "the kind of device, as the source names it",
    "device_memory": "bytes of memory on one device",
    "devices_per_node": "devices in a full node",
    "link": "one node's whole network rating, in bytes a second in one direction",
    "status": "ok, or oom for a run that ran out of memory",
    "memory": "peak bytes on the fullest device",
    "memory_kind": "which peak that is: allocated, reserved (the default) or device",
    "sync_time": "seconds of a step spent in exposed communication and waiting for other ranks",
    "straggler_time": "the part of sync_time spent waiting for the slowest rank",
    "data_time": "seconds of a step spent waiting for data",
    "overlap": "the largest share of compute that communication could hide behind",
    "mfu": "model FLOPs utilisation, from 0 to 1",
    "spread": "standard deviation of the steady steps, as a share of their mean",
    "stall_share": "share of wall time taken by the stalls that were dropped",
    "transport": "what NCCL said it used between nodes: socket, or the name of a faster path",
    "emulated": "true where the devices were emulated on a CPU",
    "source": "the file, and the line where there is one",
}

# A collectives table has one row for each all-reduce size on each layout.
COLLECTIVE_COLUMNS = {
    "devices": "ranks that took part",
    "nodes": "machines that hold them",
    "size_bytes": "bytes in each rank's buffer",
    "time": "seconds for one out-of-place all-reduce",
    "hosts": "host names, sorted and joined by commas",
    "wrong": "values that failed the benchmark's own check",
    "accelerator": RUN_COLUMNS["accelerator"],
    "transport": RUN_COLUMNS["transport"],
    "emulated": RUN_COLUMNS["emulated"],
    "source": "the file; one sweep shares one source",
}

# What `bench` times beside the all-reduce.
OTHER_COLLECTIVES = ("all_gather", "reduce_scatter", "all_to_all", "send_recv")

# The degrees whose product is `model_parallel`.
DEGREES = ("tensor_parallel", "pipeline_parallel", "context_parallel")
SHAPE_COLUMNS = (
    "layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated", "vocab", "tied",
    "experts", "experts_per_token", "expert_ffn", "shared_expert_ffn", "dense_layers",
)  # fmt: skip
# These hold 1 or 0, so that NaN can stand for unknown.
BOOLEAN_COLUMNS = ("sequence_parallel", "flash_attention", "gated", "tied")
TEXT_COLUMNS = (
    "unit", "sharding", "recompute", "precision", "framework", "model", "accelerator", "status",
    "memory_kind", "transport", "emulated", "source", "hosts",
)  # fmt: skip


def steps_shorten(step_time: np.ndarray, replicas: np.ndarray) -> bool:
    """Whether steps shorten with more replicas, as they do not at a fixed batch per device."""
    return bool(step_time[replicas.argmax()] < 0.8 * step_time[replicas.argmin()])


class Doubt(NamedTuple):
    """Figures that can be read in two ways, each of which would tell another story.

    Attributes:
        code: `whole_job`, `one_device` or `no_unit` for a rate, `no_batch` for step times.
        source: the file.
        column: the column or the series, by its own name.
        remedy: what to type for the other reading.
        settled_by: the keywords of `fit`, any of which ends the doubt.
    """

    code: str
    source: str
    column: str
    remedy: str
    settled_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measurements:
    """What was read.

    Attributes:
        runs: the runs table.
        collectives: the collectives table.
        ranks: for recorded runs, one row a rank, joined to `runs` by `source`.
        files: for each file, its `path`, its `format`, and what was `understood` from which line.
        warnings: what deserves a look, in words.
        doubts: what could be read in another way. `warnings` has a sentence for each.
        other_collectives: rows like those of `collectives`, with a `collective` that says which.
    """

    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
    collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
    ranks: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: tuple[dict[str, Any], ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    other_collectives: pd.DataFrame = field(default_factory=pd.DataFrame)
