"""What a traced model's code settles of a row, and what cannot be asked of it."""

from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.columns import DEGREES
from jaxscale.core.errors import InputError, flag
from jaxscale.core.frameworks import framework_name, framework_of
from jaxscale.core.model import Model
from jaxscale.fitting.blanks import Columns, each
from jaxscale.fitting.rules import MISCOUNT

SPLITS = (*DEGREES, "model_parallel", "expert_parallel", "virtual_stages")
PRECISIONS: dict[Any, str] = {32: "fp32", 8: "fp8"}  # which 16 bits it is follows from the device
# Settings of the code itself, at the values that add nothing to what was traced.
IN_THE_CODE = {
    **dict.fromkeys(("recompute", "adapter", "offload"), "none"),
    **dict.fromkeys(("lora_rank", "lora_targets", "pipeline_schedule")),
    "expert_dispatcher": "all-to-all",
    "flash_attention": 1,
    "fused_loss": 0,
}


def without_the_code(runs: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Runs of a traced model, less what their logs say of its code. It must be what was traced."""
    counted, stated = {*Model._fields, *IN_THE_CODE, "trained_params"} - {"offload"}, Columns(runs)
    recompute = stated.texts("recompute")
    differs = {name: runs[name].nunique() > 1 for name in {*runs} & {*counted, "sequence_length"}}
    differs["params"] = np.any(np.abs(stated.numbers("params") / model.params - 1) > MISCOUNT)
    differs["recompute"] = np.any(recompute == ("none" if model.recomputed_flops else "full"))
    for name in sorted(filter(differs.get, differs)):
        values = ", ".join(map(str, runs[name].dropna().unique()[:3]))
        raise InputError(
            f"--model: some runs did not train the code that was traced, by their {name} "
            f"({values}). Trace each variant, and fit its runs apart."
        )
    return runs.drop(columns=[*counted], errors="ignore")


def settle(columns: Columns, model: Model) -> None:
    """Fill the blanks of the traced rows. A cell that the trace cannot answer for is refused."""
    if not (traced := model.traced).any():
        return
    for name, plain in (dict.fromkeys(SPLITS, 1) | IN_THE_CODE).items():
        if np.any(traced & pd.notna(columns[name]) & (columns[name] != plain)):
            remedy = "Drop it, or change the code and trace it again."
            if name in (*SPLITS, "offload"):
                remedy = "Its layouts are --sharding, --shard-size and --accumulation."
            raise InputError(f"{flag(name)} (or its column) does not apply to a trace. {remedy}")
    named = each(columns.texts("framework"), framework_name)
    is_jax = each(named, lambda name: framework_of(name).compiled)
    for row in np.flatnonzero(traced & (named != "") & (is_jax == (model.eager > 0)))[:1]:
        raise InputError(
            f"--framework: {named[row][:80]} does not run a model that was traced from "
            f"{'PyTorch' if model.eager[row] else 'JAX'}. Drop it."
        )
    known: dict[str, Any] = {
        name: plain for name, plain in IN_THE_CODE.items() if plain is not None
    }
    known |= {"sequence_length": 1, "framework": np.where(model.eager, "pytorch", "jax")}
    known["precision"] = each(model.traced_precision, PRECISIONS.get)
    known["weight_dtype"] = np.where(model.traced_weight_bytes == 2, "bf16", np.array(None))
    columns.fill({name: np.where(traced, np.array(v, object), np.nan) for name, v in known.items()})
