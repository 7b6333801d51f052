"""What a framework's file says of it, and the habits that several share."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from jaxscale.core.habits import Habits

GPUS = ("NVIDIA", "AMD")


class Framework(NamedTuple):
    """One framework's habits, as far as its source says. Runs teach the rest.

    Attributes:
        names: its usual name, and then others that mean the same habits.
        gradient_width: bytes that it sends for each gradient, when it trains in bf16.
        sharding: what it does unless told otherwise, or None where that is left to the user.
        mfu_counts: what its logged MFU counts of attention: `causal`, `full` or `none`.
        copies_kv_heads: whether it runs with more tensor ranks than key and value heads.
        splits: the degrees that a setting turns on, with no change to the model's code.
        selective: whether it has selective recompute.
        fine_tunes: whether adapters, offload and narrower optimisers are as easily had.
        weight_bytes: of each weight as stored, when it is trained with fp32 state.
        pure_bf16: whether it trains in the checkpoint's bf16, with no fp32 state.
        upcasts: whether, if so, it still widens adapters and sharded weights to fp32.
        foreach: whether its optimiser is PyTorch's unfused one, which makes temporaries.
        quantises_experts: whether QLoRA packs the routed experts too.
        fused_loss: 1 where its recipes never hold the logits whole, and 0.5 where only those of
            recent releases do not.
        lora: its adapters' usual rank and targets.
        schedule: its pipeline's, unless told otherwise.
        splits_experts: whether tensor ranks split each routed expert too, unless told otherwise.
        deepep: whether it can send tokens with DeepEP, which is then taken to be used.
        expert_overlap: 0.5 where some of its recipes hide the experts' traffic.
        time: the time coefficients in which it differs from the defaults.
        memory: the same for memory.
    """

    names: tuple[str, ...] = ("",)
    gradient_width: float = 4.0
    sharding: str | None = None
    mfu_counts: str = "full"
    copies_kv_heads: bool = True
    splits: tuple[str, ...] = (
        "tensor_parallel",
        "pipeline_parallel",
        "context_parallel",
        "expert_parallel",
    )
    selective: bool = True
    fine_tunes: bool = True
    weight_bytes: float = 2.0
    pure_bf16: bool = False
    upcasts: bool = False
    foreach: bool = False
    quantises_experts: bool = True
    fused_loss: float = 0.0
    lora: tuple[int, str] = (16, "all")
    schedule: str = "1f1b"
    splits_experts: bool = True
    deepep: bool = False
    expert_overlap: float = 0.0
    habits: Habits = Habits()
    time: Mapping[str, float] = MappingProxyType({})
    memory: Mapping[str, float] = MappingProxyType({})

    @property
    def compiled(self) -> bool:
        """Whether its models are written in JAX."""
        return self.time is XLA_TIME


# Eager PyTorch. Its loss holds fp32 log-probabilities, their gradient, and the logits' gradient.
PYTORCH = Habits(
    copied_buckets=1,
    autocast=1,
    fused=0,
    saves_frozen=0,
    saves_gathered=1,
    logit_bytes=12,
    selective_latent=1,
)
# Liger's fused loss takes as many tokens at once as make a tensor like the residual stream.
HUGGING_FACE = PYTORCH._replace(wraps_layers=1, fused_logit_bytes=0.25)
# Megatron's loss works in place on an fp32 copy, and Transformer Engine's fused one on the logits
# themselves. Selective recompute drops only attention's scores, and what it expands latents to.
MEGATRON = Habits(
    gradient_buffer=1,
    fp8_copy_bytes=2,
    fused=1,
    saves_fp8=1,
    saves_frozen=0,
    saves_gathered=0,
    logit_bytes=6,
    fused_logit_bytes=2,
    selective_norms=1,
    selective_mlp=1,
    selective_experts=1,
    dispatches_fp8=0,
)
DEEPSPEED = {"gradient_buffer": 1, "bucket_bytes": 1e9, "flattens": 1, "update_group": 1e9}
DEEPSPEED |= {"swaps_heads": 1}
# XLA gathers one matrix at a time, and fuses the logits' cast into the loss.
XLA = Habits(
    gathered_share=1 / 3,
    splits_stream=1,
    fused=1,
    saves_frozen=0,
    saves_gathered=0,
    logit_bytes=4,
    selective_mlp=0,
    selective_experts=0,
    selective_latent=1,
)
# A planned step leaves few holes, and so do PyTorch's expandable segments.
FEW_HOLES = {"working_slack": 0.04, "stream_slack": 0.02, "stored_slack": 0.02}

# Time. Transformer Engine has an attention kernel for each new device.
ENGINE = {"attention_ceiling": 2.5e15}
# Hugging Face's layers make a pass over memory for each step of a norm, a rotation or an adapter.
EAGER = {"stream_traffic": 80.0, "inner_traffic": 10.0, "adapter_traffic": 8.0, "launch_time": 6e-4}
# ZeRO-3 hooks every module, and FSDP only every layer. benchmarks/sharding_hooks.py times both.
HOOKED_MODULES = {"gather_launch_time": 2.5e-3}
# Sharded layers are fetched one ahead. A policy for each operator recomputes some products.
PREFETCHED = {"overlap": 0.85, "tail": 0.1, "selective_share": 0.4}
# Gradients are sent once the pipeline has drained, and stages wait for what they pass on.
AFTER_THE_PASSES = {"tail": 0.8, "tensor_overlap": 0.1, "pipeline_overlap": 0.1}
# XLA launches a step as one program.
_COMPILED = {f"{kind}launch_time": 2e-5 for kind in ("", "tensor_", "expert_", "gather_")}
_COMPILED |= {"step_overhead": 5e-4, "loop_time": 5e-4}
XLA_TIME = _COMPILED | PREFETCHED | ENGINE | {"tensor_overlap": 0.7}
# The count of its fusions has each pass that a norm makes over memory, as PyTorch's does not.
XLA_TIME |= {"kernel_traffic": 1.2}
