"""Trace the image models of data/traced/timm-rtx3090.csv, and write their counts beside it.

    pip install torch torchvision timm && python benchmarks/trace_timm.py

The rates were measured before timm had fused attention, so that is switched off.
"""

from pathlib import Path

import pandas as pd
import timm
import torch

from jaxscale import Model

FOLDER = Path(__file__).parent.parent / "data/traced"


def loss(module: torch.nn.Module, batch: tuple) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(module(batch[0]), batch[1])


def counts(name: str, side: int) -> dict[str, float]:
    with torch.device("meta"):
        module = timm.create_model(name)
        batch = torch.empty(8, 3, side, side), torch.empty(8, dtype=torch.long)
    return Model.trace(loss, module, batch).stated


if __name__ == "__main__":
    timm.layers.set_fused_attn(False)
    runs = pd.read_csv(FOLDER / "timm-rtx3090.csv")
    table = pd.DataFrame(map(counts, runs.model, runs.image_size), index=runs.model).fillna(0)
    table.round().astype(int).to_csv(FOLDER / "counts.csv")
    print(f"Parameters differ by at most {abs(table.params / runs.params.values - 1).max():.2%}.")
