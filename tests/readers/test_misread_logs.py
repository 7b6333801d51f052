"""Synthetic logs that are easy to misread, each against the figures in `misread/logs.csv`."""

import csv
from pathlib import Path

import pytest
from pytest import approx

from jaxscale.readers import read

FOLDER = Path(__file__).parent / "misread"
CASES = {row["file"]: row for row in csv.DictReader((FOLDER / "logs.csv").read_text().splitlines())}
# What a warning must say. The other files are read in silence, or with only a bar's usual note.
WARNINGS = {
    "hf-resumed.log": "320 samples/s",
    "hf-stopped-early.log": "1,280 samples/s",
    "hf-stopped-early-trainer_state.json": "300 steps that ran",
    "hf-runtime-includes-eval.log": "34.6 samples/s",
    "hf-eval-trainer_state.json": "480 s of training",
    "hf-tensor-parallel.log": "8 ranks make 2 replicas",
    "retry-megatron.log": "out of memory on line 13",
    "retry-maxtext.log": "out of memory on line 15",
    "nccl-cputime.log": "6.73 us",
    "lightning-rounded-rate.log": "rounded",
    "lightning-rich-bar.log": "counts batches",
}


def read_case(name, write):
    words = CASES[name]["flags"].split()
    flags = {key[2:].replace("-", "_"): n for key, n in zip(words[::2], words[1::2], strict=True)}
    return read(write((FOLDER / "logs" / name).read_bytes()), **flags)


@pytest.mark.parametrize("name", CASES)
def test_the_true_figures(name, write):
    case, result = CASES[name], read_case(name, write)
    if case["unit"] == "B/s":
        row = result.collectives.sort_values(["devices", "size_bytes"]).iloc[-1]
        rate = row["size_bytes"] / row["time"]
    else:
        row = result.runs.loc[result.runs["devices"].idxmax()]
        rate = 1 / row["step_time"] if case["unit"] == "steps/s" else row["throughput"]
        assert case["unit"] in ("steps/s", row.get("unit"))
        assert len(read(result.runs, by="source").runs) == len(result.runs)
    assert (row["devices"], rate) == (int(case["devices"]), approx(float(case["rate"]), rel=0.01))
    if case["step_time"]:
        assert row["step_time"] == approx(float(case["step_time"]), rel=0.01)
    if case["runs"]:
        assert len(result.runs) == int(case["runs"])
    for column, value in (pair.split("=") for pair in case["layout"].split()):
        usual = row["devices"] if column == "shard_size" else 1
        assert str(row.get(column, usual)).removesuffix(".0") == value
    if name in WARNINGS:
        assert any(WARNINGS[name] in warning for warning in result.warnings)
    elif name != "mlperf-two-runs-concatenated.log":
        assert not result.warnings


def test_a_failed_attempt_is_a_run_with_its_own_settings_and_no_time(write):
    good, failed = read_case("retry-megatron.log", write).runs.to_dict("records")
    assert (failed["status"], failed["batch_per_device"], failed["sequence_length"]) == (
        "oom",
        4,
        8192,
    )
    assert (good["batch_per_device"], good["sequence_length"]) == (1, 4096)
    assert failed["step_time"] != failed["step_time"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dllogger-global-batch.log", {"global_batch": 65536, "batch_per_device": 8192}),
        ("dllogger-accumulation.log", {"global_batch": 4096, "accumulation": 4}),
        ("torchtitan-tokens-header.log", {"accumulation": 2, "sequence_length": 8192}),
        ("torchtune.log", {"memory": approx(38.2 * 2**30), "memory_kind": "reserved"}),
        ("mmengine.log", {"accelerator": "NVIDIA A100-SXM4-80GB", "global_batch": 16}),
    ],
)
def test_what_else_they_state(name, expected, write):
    (run,) = read_case(name, write).runs.to_dict("records")
    assert {column: run[column] for column in expected} == expected


def test_a_sweep_names_its_device(write):
    sweep = read_case("nccl-cputime.log", write).collectives
    assert set(sweep["accelerator"]) == {"NVIDIA H100 80GB HBM3"}
