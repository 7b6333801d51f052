"""How each row trains: its adapter, its optimiser, its loss and its schedule, blanks filled."""

from typing import Any

import numpy as np

from jaxscale.core.catalogue.hardware import Accelerator, catalogue
from jaxscale.core.frameworks import framework_of
from jaxscale.core.layout import DISPATCHERS, LORA_TARGETS, OFFLOAD_LEVELS, SCHEDULES, Layout
from jaxscale.core.model import Model
from jaxscale.core.optimisers import OPTIMISERS
from jaxscale.core.units import DTYPE_BYTES
from jaxscale.fitting.blanks import Columns, adapters, each
from jaxscale.laws.counts import trained_params

DEEPEP_LACKS = ("fp16", "fp32")


def _habit(frameworks: np.ndarray, name: str) -> np.ndarray:
    return each(frameworks, lambda framework: getattr(framework_of(framework), name))


def settings(columns: Columns, frameworks: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a layout for adapters, offload and the loss."""
    kind = adapters(columns)
    adapted, (rank, targets) = kind != "none", _habit(frameworks, "lora").T
    stated = columns.texts("lora_targets")
    rank = columns.guess("lora_rank", rank.astype(float), adapted)
    columns.note("lora_targets", adapted & (stated == ""), targets)
    fused = _habit(frameworks, "fused_loss")
    return {
        "lora_rank": adapted * rank,
        "lora_targets": each(np.where(stated == "", targets, stated), LORA_TARGETS.get) * 1.0,
        "quantised": (kind == "qlora") * 1.0,
        "quantised_experts": (kind == "qlora") * 1.0 * _habit(frameworks, "quantises_experts"),
        "offload": np.nan_to_num(columns.levels("offload", OFFLOAD_LEVELS)) * 1.0,
        "fused_loss": columns.guess("fused_loss", fused * 1.0, fused > 0),
    }


def runs_deepep(chip: Accelerator | None) -> bool:
    """DeepEP's kernels are written for NVLink, from Hopper on. Any recent device may have them."""
    return chip is None or (chip.link.startswith("NVLink") and chip.supports("fp8"))


def schedules(
    columns: Columns, frameworks: np.ndarray, chips: np.ndarray, layout: Layout, narrow: Any
) -> dict[str, np.ndarray]:
    """The fields of a layout for the pipeline's schedule, and for how tokens reach experts.

    Published recipes do not split the experts that are `narrow`, whatever their framework would.
    """
    spread, has_deepep = layout.expert_parallel > 1, _habit(frameworks, "deepep")
    has_deepep &= ~np.isin(columns.texts("precision"), DEEPEP_LACKS)
    has_deepep &= each(chips, lambda name: runs_deepep(catalogue().identify(name)))
    usual = {
        "pipeline_schedule": _habit(frameworks, "schedule"),
        "expert_dispatcher": np.where(has_deepep, "deepep", "all-to-all"),
    }
    stated = {name: columns.texts(name) for name in usual}
    words = {name: np.where(stated[name] == "", usual[name], stated[name]) for name in usual}
    name = "expert_dispatcher"
    columns.note(name, spread & (stated[name] == ""), usual[name])
    # Experts that are spread over the tensor ranks too cannot also be split by them.
    split = np.where(_habit(frameworks, "splits_experts") & ~(narrow & spread), 0, 1)
    stage = layout.devices / layout.pipeline_parallel
    split = np.where(stage % (layout.tensor_parallel * layout.expert_parallel) > 0, 1, split)
    blank = np.isnan(columns.numbers("expert_tensor_parallel")) & (layout.tensor_parallel > 1)
    columns.note(
        "expert_tensor_parallel", blank & spread, np.where(split, 1, layout.tensor_parallel)
    )
    overlap = _habit(frameworks, "expert_overlap") * spread * (layout.accumulation > 1)
    return {
        "pipeline_schedule": each(words["pipeline_schedule"], SCHEDULES.get) * 1.0,
        "expert_tensor_parallel": columns.numbers("expert_tensor_parallel", split),
        "expert_overlap": columns.guess("expert_overlap", overlap, overlap > 0),
        "expert_dispatcher": each(words["expert_dispatcher"], DISPATCHERS.get) * 1.0,
    }


def optimisers(
    columns: Columns, frameworks: np.ndarray, model: Model, layout: Layout
) -> tuple[np.ndarray, ...]:
    """Each row's optimiser, and whether its framework would keep no fp32 state unless told."""
    wrapped = (layout.lora_rank > 0) | (layout.sharding > 0) | (layout.offload > 0)
    pure = _habit(frameworks, "pure_bf16") & ~(_habit(frameworks, "upcasts") & wrapped)
    pure &= ~np.isin(columns.texts("precision"), ["fp16", "fp32"])
    # PyTorch's optimisers and optax's keep their state as wide as the weights.
    pure = np.where(model.traced, model.traced_weight_bytes == 2, pure)
    pure &= columns.texts("weight_dtype") != "fp32"
    stated = columns.texts("optimizer")
    named = ~np.isin(stated, ["", "adamw-torch"])
    return np.where(named, stated, np.where(pure, "adamw-bf16", "adamw")), pure


def with_state(columns: Columns, frameworks: np.ndarray, model: Model, layout: Layout) -> Layout:
    """`layout` with the bytes of its weights, gradients and optimiser. They may follow sharding."""
    names, pure = optimisers(columns, frameworks, model, layout)
    moments, width, scratch, fp32, on_tables = each(names, OPTIMISERS.get).astype(float).T
    adapted, bits = layout.lora_rank > 0, layout.precision
    # FSDP has no master copy: weights that it is said to keep in bf16 are updated as they are.
    as_stored = (columns.texts("weight_dtype") == "bf16") & (layout.sharding == 3) & ~adapted
    fp32 = np.where(np.isnan(fp32), ~(pure | (as_stored & _habit(frameworks, "pure_bf16"))), fp32)
    usual = np.where(adapted | (fp32 == 0), 2, _habit(frameworks, "weight_bytes"))
    stored: Any = columns.levels("weight_dtype", DTYPE_BYTES)
    stored = np.where(np.isnan(stored), np.maximum(usual, bits / 8), stored)
    width = np.where(np.isnan(width), 2 + 2 * fp32, width)
    for_tables = on_tables * ~adapted * model.embedding_params / model.params
    moments, scratch = moments + for_tables, scratch + for_tables

    sent = np.where(fp32 > 0, _habit(frameworks, "gradient_width"), 2)
    sent = np.where(columns.texts("precision") == "fp16", 2, np.maximum(sent, bits / 8))
    sent = np.where(model.traced & (frameworks == "pytorch"), stored, sent)  # as DDP sends them
    typed = columns.levels("gradient_dtype", DTYPE_BYTES)
    for stated in (typed, columns.numbers("gradient_bytes") / trained_params(model, layout)):
        sent = np.where(np.isnan(stated), sent, stated)
    return layout._replace(
        weight_bytes=stored,
        fp32_state=fp32,
        moment_bytes=moments * width,
        scratch_bytes=_habit(frameworks, "foreach") * scratch * width,
        gradient_width=columns.numbers("gradient_width", sent),
    )
