"""Numbers that change when a law does, by which a stored fit knows if its priors still hold."""

from functools import cache

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import programs, residual
from jaxscale.fitting.transformer.coordinates import MEMORY, TIME

# Six made-up jobs that between them reach every term.
_SHAPE = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "vocab": 128256}
_EXPERTS = {"experts": 64, "experts_per_token": 6, "expert_ffn": 1408, "shared_expert_ffn": 2816}
_TRACE = dict.fromkeys(Model._fields[Model._fields.index("flops_per_sample") :], 1e8)
_TRACE |= {"params": 3e8, "layers": 9, "flops_per_sample": 4e8, "bytes_per_sample": 2e8, "eager": 1}
_TRACE |= {"traced_precision": 16, "kernels_per_sample": 1, "fixed_kernels": 500}
_MODELS = (_SHAPE, _SHAPE | {"gated": 1}, _SHAPE | {"tied": 1}, _SHAPE | _EXPERTS, _SHAPE, _TRACE)
_FRAMEWORKS = ("huggingface", "torchtitan", "megatron", "", "deepspeed", "pytorch")
_LAYOUTS = {
    "devices": (4, 1024, 512, 256, 2, 8),
    "batch_per_device": (1, 2, 1, 1, 1, 32),
    "accumulation": (1, 4, 16, 8, 2, 2),
    "sequence_length": (512, 32768, 4096, 4096, 2048, 1),
    "tensor_parallel": (1, 2, 8, 1, 1, 1),
    "pipeline_parallel": (1, 1, 4, 2, 1, 1),
    "virtual_stages": (1, 1, 2, 1, 1, 1),
    "context_parallel": (1, 4, 1, 1, 1, 1),
    "expert_parallel": (1, 1, 1, 16, 1, 1),
    "sharding": (0, 3, 1, 2, 3, 3),
    "shard_size": (0, 256, 0, 0, 0, 0),
    "recompute": (0, 2, 1, 0, 2, 0),
    "flash_attention": (0, 1, 1, 1, 1, 1),
    "precision": (32, 16, 16, 8, 16, 32),
    "lora_rank": (0, 0, 0, 0, 16, 0),
    "quantised": (0, 0, 0, 0, 1, 0),
    "offload": (0, 0, 1, 0, 2, 0),
    "fused_loss": (0, 1, 0, 0, 1, 0),
    "pipeline_schedule": (0, 0, 2, 3, 0, 0),
    "expert_overlap": (0, 0, 0, 1, 0, 0),
    "expert_dispatcher": (0, 0, 0, 1, 0, 0),
}


@cache
def fingerprint() -> tuple[float, ...]:
    """Each law's outcome for those jobs at its declared coefficients, and the residual's."""
    model = Model(*np.transpose([Model.of(**shape) for shape in _MODELS]))
    layout = Layout(**{name: np.array(values, float) for name, values in _LAYOUTS.items()})
    rows = Rows.of(model, layout, Cluster(torus=np.array([2, 0, 0, 0, 0, 0.0]))).replace(
        framework=np.array(_FRAMEWORKS)
    )
    outcomes = [programs.usual_parts(law, rows)[1] for law in (TIME, MEMORY)]
    return tuple(np.ravel([*outcomes, residual.features(TIME, rows).sum(axis=1)]).tolist())
