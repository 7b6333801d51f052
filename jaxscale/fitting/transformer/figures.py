"""What a known shape adds to a prediction: its whole layout, its memory, and the parts of both."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxscale.core.layout import (
    DISPATCHERS,
    LORA_TARGETS,
    OFFLOAD_LEVELS,
    PRECISION_BITS,
    RECOMPUTE_LEVELS,
    SCHEDULES,
    SHARDING_STAGES,
)
from jaxscale.fitting.posterior import Parts
from jaxscale.fitting.prediction import with_interval
from jaxscale.fitting.rows import MEMORY_KINDS, Rows, whole_if_possible
from jaxscale.fitting.transformer.calibration import Calibration
from jaxscale.laws.counts import trained_params
from jaxscale.laws.parallelism import AXES
from jaxscale.laws.timing import Step

# What one device would take for its share of the work, with no other to wait for.
_OWN_WORK = ("matmul", "attention", "elementwise", "recompute", "launch", "optimiser", "offload")
_TIME_PARTS = (
    *_OWN_WORK, *(axis.name for axis in AXES), "bubble", "intra_node", "inter_node", "contention",
    "stragglers", "data_loading",
)  # fmt: skip
_MEMORY_PARTS = ("weights", "gradients", "optimiser", "activations", "logits", "buffers")
_MOST_BROKEN_DOWN = 64


def own_work(step: Step) -> np.ndarray:
    """The share of each step that a device spends on its own work."""
    own = sum(getattr(step, part) for part in _OWN_WORK)
    return own / np.asarray(step.total - step.unexplained)


def _word(levels: dict[str, int], values: np.ndarray) -> np.ndarray:
    names = {level: name for name, level in reversed(levels.items())}
    return np.array([names[level] for level in np.ceil(values)])


def _or_none(texts: np.ndarray, blank: Any = None) -> np.ndarray:
    return np.where(texts == "", np.array(blank, object), texts)


def _where(applies: Any, values: np.ndarray) -> np.ndarray:
    return values if np.all(applies) else np.where(applies, values, np.array(None))


def layout_columns(rows: Rows) -> dict[str, Any]:
    """The columns of the runs table, as the law took them."""
    layout, adapted = rows.layout, rows.layout.lora_rank > 0
    piped, spread = layout.pipeline_parallel > 1, layout.expert_parallel > 1
    sizes = ("devices", "nodes", "global_batch", "batch_per_device", "accumulation")
    names = (*sizes, "sequence_length", *(axis.column for axis in AXES), "virtual_stages")
    counts = {name: getattr(layout, name) for name in names}
    counts["shard_size"] = np.where(layout.shard_size > 0, layout.shard_size, layout.devices)
    has_length = ~rows.model.traced | (layout.sequence_length > 1)
    return {
        "model": _or_none(rows.label("model")),
        "params": rows.model.params,
        **{name: whole_if_possible(values) for name, values in counts.items()},
        "sequence_length": _where(has_length, whole_if_possible(layout.sequence_length)),
        "pipeline_schedule": _where(piped, _word(SCHEDULES, layout.pipeline_schedule)),
        "expert_tensor_parallel": _where(rows.model.experts > 0, layout.expert_split.astype(int)),
        "expert_overlap": _where(spread, layout.expert_overlap > 0.5),
        "expert_dispatcher": _where(spread, _word(DISPATCHERS, layout.expert_dispatcher)),
        "sharding": _word(SHARDING_STAGES, layout.sharding),
        "recompute": _word(RECOMPUTE_LEVELS, layout.recompute),
        "precision": _or_none(rows.label("precision"), _word(PRECISION_BITS, layout.precision)),
        "adapter": np.array(["none", "lora", "qlora"])[(adapted + layout.quantised).astype(int)],
        "lora_rank": _where(adapted, layout.lora_rank.astype(int)),
        "lora_targets": _where(adapted, _word(LORA_TARGETS, layout.lora_targets)),
        "trained_params": trained_params(rows.model, layout),
        "optimizer": _or_none(rows.label("optimizer")),
        "weight_dtype": _word({"fp8": 1, "bf16": 2, "fp32": 4}, layout.weight_bytes),
        "offload": _word(OFFLOAD_LEVELS, layout.offload),
        "fused_loss": _where(layout.fused_loss % 1 == 0, layout.fused_loss > 0),
        "framework": _or_none(rows.framework),
        "accelerator": _or_none(rows.accelerator),
        "device_memory": rows.cluster.memory,
    }


def memory_columns(calibration: Calibration, rows: Rows, level: float) -> dict[str, Any]:
    """The peak on the fullest device, and the probability that the run does not run out."""
    return with_interval("memory", calibration.memory_draws(rows), level) | {
        "memory_kind": np.array(MEMORY_KINDS)[rows.memory_kind],
        "fits": calibration.fits(rows),
        "host_memory": calibration.memory(rows).host,
    }


def _adding_up(parts: Mapping[str, Any], totals: np.ndarray) -> list[dict[str, float]]:
    sizes = np.maximum(list(parts.values()), 0)
    sizes *= np.asarray(totals)[: sizes.shape[1]] / sizes.sum(axis=0)
    return [dict(zip(parts, row, strict=True)) for row in sizes.T.tolist()]


def breakdowns(calibration: Calibration, rows: Rows, predicted: Mapping[str, Any]) -> list[Parts]:
    """The parts of the first layouts, in the proportions of the best fit."""
    first = rows.take(slice(_MOST_BROKEN_DOWN))
    step, held = calibration.step(first), calibration.memory(first)
    sizes = {part: getattr(held, part) for part in _MEMORY_PARTS}
    sizes["overhead"] = calibration.peak(first) - held.allocated
    seconds = {part: getattr(step, part) for part in _TIME_PARTS}
    times = _adding_up(seconds, predicted["step_time"])
    pairs = zip(times, _adding_up(sizes, predicted["memory"]), strict=True)
    return [Parts(row, *pair) for row, pair in enumerate(pairs)]
