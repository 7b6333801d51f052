"""What a framework's file says of it, and the habits that several share."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model

GPUS = ("NVIDIA", "AMD")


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
    """What a plan may choose for one framework, and how it is launched.

    Attributes:
        makers: of the devices that it runs on. None means any.
        can_run: which of some layouts it can run. Their `shard_size` is never 0.
        rules: what `can_run` demands, in words.
        lines: its flags or config lines. No text of the user's goes into them unquoted.
    """

    makers: tuple[str, ...] | None
    can_run: Callable[[Model, Layout], Any]
    rules: str
    lines: Callable[[Launch], list[str]]


class Framework(NamedTuple):
    """One framework's habits, as far as its source says. Runs teach the rest.

    Attributes:
        names: its usual name, and then others that mean the same habits.
        gradient_width: bytes that it sends for each gradient, when it trains in bf16.
        sharding: what it does unless told otherwise, or None where that is left to the user.
        mfu_counts: what its logged MFU counts of attention: `causal`, `full` or `none`.
        copies_kv_heads: whether it runs with more tensor ranks than key and value heads.
        time: the time coefficients in which it differs from the defaults.
        memory: the same for memory.
    """

    names: tuple[str, ...] = ("",)
    gradient_width: float = 4.0
    sharding: str | None = None
    mfu_counts: str = "full"
    copies_kv_heads: bool = True
    time: Mapping[str, float] = MappingProxyType({})
    memory: Mapping[str, float] = MappingProxyType({})
    launcher: Launcher | None = None


def continued(arguments: list[str]) -> list[str]:
    """Lines that a shell joins."""
    return [f"{line} \\" for line in arguments[:-1]] + arguments[-1:]


# Memory: bytes for each parameter's weight, gradient and optimiser state, and what is kept.
FP32_GRADIENTS = {"weight_bytes": 2.0, "gradient_bytes": 4, "optimiser_bytes": 12}
# Gradients stay in 16 bits until the optimiser makes an fp32 copy of its share.
HALF_GRADIENTS = {"weight_bytes": 2.0, "gradient_bytes": 2, "optimiser_bytes": 16}
FP32_WEIGHTS = {"weight_bytes": 4.0, "gradient_bytes": 4, "optimiser_bytes": 8}
# PyTorch's own loss keeps the logits, an fp32 copy, their log-softmax and its gradient.
PLAIN_LOSS = {"logit_bytes": 14.0}
PYTORCH = FP32_WEIGHTS | PLAIN_LOSS
# Megatron's loss works in place, and its selective recompute drops only attention's scores.
MEGATRON_LAYERS = {"logit_bytes": 6, "selective_share": 0.95, "gathered_bytes": 0.3}
# XLA plans a step's memory beforehand.
XLA_MEMORY = FP32_WEIGHTS | {"cache_share": 0.02, "selective_share": 0.3}

# Time. Transformer Engine has an attention kernel for each new device.
ENGINE = {"attention_ceiling": 2e15}
# Sharded layers are fetched one ahead. A policy for each operator recomputes some products.
PREFETCHED = {"overlap": 0.85, "tail": 0.1, "selective_share": 0.4}
# XLA launches a step as one program.
_COMPILED = dict.fromkeys(("launch_time", "tensor_launch_time", "expert_launch_time"), 2e-5)
XLA_TIME = _COMPILED | PREFETCHED | ENGINE
