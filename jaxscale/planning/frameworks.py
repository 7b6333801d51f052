"""What each framework can run, and a layout in its own flags or config lines.

The names and the rules are those of Megatron Core 0.21, torchtitan 0.4 and MaxText 0.2.7. No text
of the user's goes into them, except through `shlex`.
"""

import math
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.planning.words import layout_as_flags


class Launch(NamedTuple):
    """All that goes into a framework's lines.

    Attributes:
        steps: optimiser steps in the run.
        checkpoint_steps: those between two checkpoints.
    """

    choice: Any  # a `Choice` whose fields are all known
    model: Model
    cluster: Cluster
    steps: int
    checkpoint_steps: int

    @property
    def groups(self) -> int:
        """Sharding groups, each of which holds the whole model once."""
        return self.choice.devices // (self.choice.shard_size or self.choice.devices)

    @property
    def replicas(self) -> int:
        c = self.choice
        return c.devices // (c.tensor_parallel * c.pipeline_parallel * c.context_parallel)


class Launcher(NamedTuple):
    """One framework.

    Attributes:
        makers: of the devices that it runs on. None means any.
        can_run: which of some layouts it can run. Their `shard_size` is never 0.
        rules: what `can_run` demands, in words.
    """

    makers: tuple[str, ...] | None
    can_run: Callable[[Model, Layout], Any]
    rules: str
    lines: Callable[[Launch], list[str]]


def _megatron_stages(layers: int, chunks: int) -> str:
    """The embedding, the layers of each chunk, and the loss. The last chunks have the fewest."""
    fewest, fuller = divmod(layers, chunks)
    runs = ((fewest + 1, fuller), (fewest, chunks - fuller - 1))
    return "E" + "".join(f"(t*{size}|)*{count}" for size, count in runs if count) + f"t*{fewest}L"


def _megatron(launch: Launch) -> list[str]:
    c, layers = launch.choice, round(launch.model.layers)
    flags = [
        f"--tensor-model-parallel-size {c.tensor_parallel}",
        f"--pipeline-model-parallel-size {c.pipeline_parallel}",
        f"--context-parallel-size {c.context_parallel}",
    ]
    if layers % (chunks := c.pipeline_parallel * c.virtual_stages):
        stages = shlex.quote(_megatron_stages(layers, chunks))
        flags.append(f"--pipeline-model-parallel-layout {stages}")
    elif c.virtual_stages > 1:
        flags.append(f"--num-layers-per-virtual-pipeline-stage {layers // chunks}")
    if launch.model.experts:
        flags.append(f"--expert-model-parallel-size {c.expert_parallel}")
        flags.append("--moe-token-dispatcher-type alltoall --moe-grouped-gemm")
    if c.sequence_parallel:
        flags.append("--sequence-parallel")
    flags.append("--overlap-grad-reduce")
    if c.sharding != "none":
        flags.append("--use-distributed-optimizer --overlap-param-gather")
    if c.sharding in ("zero2", "fsdp"):
        strategy = "optim_grads_params" if c.sharding == "fsdp" else "optim_grads"
        flags.append("--use-megatron-fsdp --ckpt-format fsdp_dtensor")
        flags.append(f"--data-parallel-sharding-strategy {strategy}")
    if launch.groups > 1:
        flags.append(f"--num-distributed-optimizer-instances {launch.groups}")
    if c.recompute != "none":
        flags.append(f"--recompute-granularity {c.recompute}")
    if c.recompute == "full":
        flags.append("--recompute-method uniform --recompute-num-layers 1")
    if c.precision != "fp32":
        narrow = {"fp8": " --fp8-format hybrid", "fp4": " --fp4-format e2m1"}.get(c.precision, "")
        flags.append("--fp16" if c.precision == "fp16" else "--bf16" + narrow)
    flags += [
        f"--seq-length {c.sequence_length}",
        f"--micro-batch-size {c.batch_per_device} --global-batch-size {c.global_batch}",
        f"--train-iters {launch.steps} --save-interval {launch.checkpoint_steps}",
    ]
    return _continued(flags)


def _continued(arguments: list[str]) -> list[str]:
    """Lines that a shell joins."""
    return [f"{line} \\" for line in arguments[:-1]] + arguments[-1:]


def _torchtitan(launch: Launch) -> list[str]:
    c = launch.choice
    parallelism = {
        "data_parallel_replicate_degree": launch.groups,
        "data_parallel_shard_degree": launch.replicas // launch.groups,
        "tensor_parallel_degree": c.tensor_parallel,
        "pipeline_parallel_degree": c.pipeline_parallel,
        "context_parallel_degree": c.context_parallel,
        "expert_parallel_degree": c.expert_parallel,
    }
    if c.pipeline_parallel > 1:
        schedule = "Interleaved1F1B" if c.virtual_stages > 1 else "1F1B"
        parallelism["pipeline_parallel_schedule"] = f'"{schedule}"'
        parallelism["num_pp_microbatches"] = c.accumulation
    if c.tensor_parallel > 1:
        parallelism["enable_sequence_parallel"] = c.sequence_parallel
    training = {
        "max_context_length": c.sequence_length,
        "num_tokens_per_microbatch_per_dp_rank": c.batch_per_device * c.sequence_length,
        "num_tokens_per_train_step": c.global_batch * c.sequence_length,
        "steps": launch.steps,
    }
    if c.precision == "fp32":
        training["mixed_precision_param"] = '"float32"'
    remat = {"selective": "DefaultActivationRematConfig()", "full": "FullActivationRematConfig()"}
    lines = [
        "# In the recipe of torchtitan 0.4. Build the model with this parallelism and length.",
        *(f"config.parallelism.{name} = {value}" for name, value in parallelism.items()),
        *(f"config.training.{name} = {value}" for name, value in training.items()),
        f"config.activation_remat = {remat.get(c.recompute)}",
        f"config.checkpointer = CheckpointManager.Config(interval={launch.checkpoint_steps})",
    ]
    if c.context_parallel > 1:
        lines.append("# Apply ContextParallelTransform to the config.")
    if converter := {"fp8": "MXFP8LinearConverter", "fp4": "NVFP4LinearConverter"}.get(c.precision):
        lines.append(f"# Apply a {c.precision} converter to the model, such as {converter}.")
    local = c.batch_per_device * (c.accumulation if c.pipeline_parallel > 1 else 1)
    older = [
        f"--training.local_batch_size {local} --training.global_batch_size {c.global_batch}",
        f"--training.seq_len {c.sequence_length} --activation_checkpoint.mode {c.recompute}",
    ]
    if c.pipeline_parallel > 1:
        older.append(f"--parallelism.pipeline_parallel_microbatch_size {c.batch_per_device}")
    return [*lines, "# Version 0.2 takes the degrees as flags, with:", *(f"#   {o}" for o in older)]


def _maxtext(launch: Launch) -> list[str]:
    c, piped = launch.choice, launch.choice.pipeline_parallel > 1
    # Its expert axis is one of the data-parallel ones.
    data = launch.replicas // c.expert_parallel
    shards = data // launch.groups if c.sharding == "fsdp" else 1
    axes = {
        "tensor": c.tensor_parallel,
        "context": c.context_parallel,
        "expert": c.expert_parallel,
        "fsdp": shards,
        "data": data // shards,
        "pipeline": c.pipeline_parallel,
    }
    # A slice of TPUs is all on the fast link. Each node of GPUs counts as a slice.
    is_slice = launch.cluster.fast_domain >= c.devices
    room, settings = c.devices if is_slice else c.devices // c.nodes, {}
    for name, size in axes.items():
        inside = math.gcd(room, size)
        room //= inside
        settings[f"ici_{name}_parallelism"] = inside
        if size > inside or name == "data":
            settings[f"dcn_{name}_parallelism"] = size // inside
    at_once = c.global_batch if piped else c.global_batch // c.accumulation
    policy = {"selective": "save_dot_except_mlp"}.get(c.recompute, c.recompute)
    others: dict[str, Any] = {
        "per_device_batch_size": at_once / c.devices,
        "gradient_accumulation_steps": 1 if piped else c.accumulation,
        "max_target_length": c.sequence_length,
        "remat_policy": policy,
        "steps": launch.steps,
        "checkpoint_period": launch.checkpoint_steps,
    }
    if piped:
        chunks = c.pipeline_parallel * c.virtual_stages
        others["num_layers_per_pipeline_stage"] = round(launch.model.layers) // chunks
        others["num_pipeline_microbatches"] = c.accumulation
    if c.sharding == "zero1":
        others["shard_optimizer_over_data"] = "true"
    if kind := {"fp8": "fp8_full" if is_slice else "fp8", "fp4": "te_nvfp4"}.get(c.precision):
        others["quantization"] = kind
    if c.precision == "fp32":
        others["dtype"] = "float32"
    return _continued([f"{name}={value}" for name, value in (settings | others).items()])


def _unpiped(layout: Layout) -> np.ndarray:
    return layout.pipeline_parallel == 1


def _megatron_runs(model: Model, layout: Layout) -> np.ndarray:
    # Experts that are split among tensor ranks need sequence parallelism.
    experts_ok = (
        (layout.sequence_parallel > 0) | (layout.tensor_parallel == 1) | (not model.experts)
    )
    return ((layout.sharding < 2) | _unpiped(layout)) & experts_ok


def _torchtitan_runs(model: Model, layout: Layout) -> np.ndarray:
    experts_ok = (layout.tensor_parallel == 1) | (not model.experts)
    whole_groups = layout.shard_size % layout.model_parallel == 0
    return (layout.sharding == 3) & (layout.virtual_stages <= 2) & experts_ok & whole_groups


def _maxtext_runs(model: Model, layout: Layout) -> np.ndarray:
    stages, group = layout.pipeline_parallel, layout.shard_size
    even = (model.layers % (stages * layout.virtual_stages) == 0) & (not model.dense_layers)
    piped_ok = even & (layout.accumulation % stages == 0) & (layout.sharding != 1)
    whole_groups = group % (layout.model_parallel * layout.expert_parallel) == 0
    sharding_ok = (layout.sharding == 3) | ((layout.sharding < 2) & (group == layout.devices))
    return (_unpiped(layout) | piped_ok) & sharding_ok & whole_groups


_GPUS = ("NVIDIA", "AMD")
LAUNCHERS = {
    "megatron": Launcher(_GPUS, _megatron_runs, "zero2 and fsdp go without a pipeline", _megatron),
    "torchtitan": Launcher(
        _GPUS,
        _torchtitan_runs,
        "sharding is fsdp, with up to 2 virtual stages, and experts go without tensor parallelism",
        _torchtitan,
    ),
    "maxtext": Launcher(
        ("Google", *_GPUS),
        _maxtext_runs,
        "there is no zero2, only fsdp has groups, and stages divide the layers and the micro-steps",
        _maxtext,
    ),
}
ANY_FRAMEWORK = Launcher(
    None,
    lambda _, layout: (layout.sharding != 2) | _unpiped(layout),
    "zero2 goes without a pipeline",
    lambda launch: [layout_as_flags(launch.choice._asdict())],
)
