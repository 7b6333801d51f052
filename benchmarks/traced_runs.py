"""Published runs of traced models, as a runs table with each model's counts as columns."""

import math
from pathlib import Path

import pandas as pd

DATA = Path(__file__).parent.parent / "data"
DEVICES = {
    "V100": "V100 SXM 16GB",
    "A100": "A100 SXM 40GB",
    "T4": "T4",
    "B200": "B200 SXM",
    "RTX PRO 6000": "RTX PRO 6000",
    "MI250X": "MI250X",
}


def _with_counts(runs: pd.DataFrame) -> pd.DataFrame:
    runs = runs.merge(pd.read_csv(DATA / "traced/counts.csv"), on="model")
    samples = runs.devices * runs.batch_per_device
    return runs.assign(
        step_time=samples / runs.throughput, status="ok", optimizer="sgd", memory=math.nan
    )


def timm_runs() -> pd.DataFrame:
    """Thirty image models on one card."""
    runs = pd.read_csv(DATA / "traced/timm-rtx3090.csv").drop(columns=["params", "image_size"])
    runs["family"] = runs.model.str.removeprefix("wide_").str.extract(r"^(res2net|[a-z]+)")
    runs["family"] = runs.family.replace({"resnext": "resnet"})
    setup = {"source": "timm", "accelerator": "RTX 3090", "devices": 1, "precision": "fp16"}
    return _with_counts(runs.assign(**setup))


def resnet_runs() -> pd.DataFrame:
    """The scaling series of ResNet-50 on images of the usual size, in any framework."""
    series = pd.read_csv(DATA / "scaling-series.csv")
    series = series[(series.model == "ResNet-50") & ~series.series.str.contains("1024px")]
    series = series.assign(
        model="resnet50",
        accelerator=series.hardware.str.extract(f"({'|'.join(DEVICES)})")[0].map(DEVICES),
        precision=series.precision.replace({"mixed": "fp16"}),
        software=series.framework,
    )
    kept = ["series", "source", "model", "accelerator", "precision", "software", "devices_per_node"]
    runs = pd.read_csv(DATA / "scaling-runs.csv").drop(columns="accumulation")
    return _with_counts(series[kept].merge(runs, on="series"))
