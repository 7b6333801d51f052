"""Logs as people keep them: cut short, printed twice, or with the script on top. All synthetic."""

import json

import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read

OPENING = (
    "[INFO|2026-01-01 23:00:00] trainer.py:1 >> ***** Running training *****\n"
    "  Num examples = 3,200\n  Instantaneous batch size per device = 4\n"
    "  Total train batch size (w. parallel, distributed & accumulation) = 16\n"
    "  Gradient Accumulation steps = 1\n  Total optimization steps = 1,000\n"
)


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


def bar(step, seconds, pace, label="", total=1000):
    return f"{label} 50%|## | {step}/{total} [{clock(seconds)}<09:00, {pace:.2f}s/it]\n"


def loss(step):
    return f"{{'loss': {9 - step / 100}, 'epoch': {step / 200:.2f}}}\n"


def lines(line, values):
    return "".join(map(line, values))


def nemo(step, samples):
    return (
        f"Epoch 0: :  9%|# | {step + 1}/90 [03:00<09:00, reduced_train_loss=3.0, "
        f"global_step={step}.00, consumed_samples={samples}.0, train_step_timing in s=4.000]\n"
    )


def fairseq(n):
    pause, rate = ("begin validation\n", 800) if n % 2 else ("", 1000)
    return f"{pause}epoch 1: wps={rate}, ups=1, wpb=1000, bsz=8, num_updates={n}00, lr=1\n"


def progress(**figures):
    return json.dumps({"current_steps": 100, "elapsed_time": "0:05:00", **figures}) + "\n"


SPEEDRUN = (
    "import torch\ndef setup(rank=0, world_size=1):\n"
    + "=" * 100
    + lines(lambda n: f"\n|   {n}  NVIDIA H100 80GB HBM3    On  |", range(4))
    + lines(lambda n: f"\nstep:{n}/90 train_time:{n}00ms step_avg:100.00ms ", range(1, 40))
)
STOPPED = (
    "{'train_runtime': 600.0, 'train_samples_per_second': 26.667, 'train_steps_per_second': 1.667, "
    "'epoch': 3.0}\n" + bar(300, 600, 2)
)
VALIDATED = (
    bar(50, 50, 1, "Epoch 0:", 50)
    + bar(9, 20, 2, "Validation:", 9)
    + bar(50, 70, 1.4, "Epoch 0:", 50)
)
CASES = {
    "a script's defaults": (SPEEDRUN, {"devices": 4, "step_time": 0.1}, "nvidia-smi"),
    "losses printed twice": (
        OPENING + lines(lambda n: f"01/01/2026 23:{clock(9 * n)} {loss(n) * 2}", range(5, 40, 5)),
        {"devices": 4, "step_time": 9},
        "",
    ),
    "checkpoints alone": (
        OPENING + "[INFO|2026-01-03 00:00:00] t:2 >> Saving model checkpoint to checkpoint-900\n",
        {"step_time": 100},
        "includes start-up",
    ),
    "a bar just after a resume": (
        OPENING + lines(lambda n: bar(500 + n, 2 * n, 0.05 * n), range(1, 7)),
        {"step_time": 2},
        "by the bar's clock",
    ),
    "a bar of three steps": (bar(3, 21, 7, "1|3|Loss: 1.9:"), {"step_time": 7}, "too briefly"),
    "stopped early, by the closing bar": (STOPPED, {"step_time": 2}, "300 steps that ran"),
    "a bar redrawn after validation": (VALIDATED, {"step_time": 1}, "counts batches"),
    "Axolotl's rate alone": (
        "world_size: 2\n" + "{'loss': 1, 'tokens_per_second_per_gpu': 50, 'epoch': 0.1}\n" * 3,
        {"throughput": 100},
        "nothing in it checks",
    ),
    "NeMo's list": ("train_step_timing in s: [9.5, 7.0, 7.0, 7.0]\n", {"step_time": 7}, ""),
    "NeMo's last line": (nemo(12, 13 * 64), {"global_batch": 64}, "one timed step"),
    "NeMo's count of samples lags": (nemo(12, 768) + nemo(13, 832), {"global_batch": 64}, ""),
    "nanotron's batch in sequences": (
        lines(
            lambda n: f"iteration: {n} / 9 | elapsed_time_per_iteration_ms: 500 | tokens_per_sec: "
            "8K | tokens_per_sec_per_gpu: 8K | global_batch_size: 4 | lr: 1\n",
            range(1, 5),
        ),
        {"global_batch": 4},
        "",
    ),
    "litgpt in seconds": (
        lines(lambda n: f"iter  {n} step  {n} | iter time: 40.0 s (step)\n", range(70, 75))
        + "Training time: 3000.00s\n",
        {"step_time": 40},
        "",
    ),
    "fairseq around validation": (lines(fairseq, range(1, 10)), {"throughput": 1000}, ""),
    "fairseq without updates": (
        "| epoch 1 loss=1.5, wps=900, wpb=450, bsz=32, lr=0.1, clip=9%, gnorm=2.0\n" * 4,
        {"step_time": 0.5},
        "",
    ),
    "LLaMA-Factory's last line": (
        progress(epoch=1, total_tokens=60000), {"throughput": 200}, "one timed step",
    ),
    "LLaMA-Factory's prediction": (
        progress() + progress(current_steps=200, elapsed_time="0:10:00"),
        {"step_time": 3}, "no loss",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("text", "expected", "doubt"), CASES.values(), ids=CASES)
def test_the_figures_and_any_doubt(text, expected, doubt, write):
    result = read(write(text))
    assert result.runs[list(expected)].to_dict("records") == [approx(expected, rel=0.005)]
    doubts = " ".join(warning for warning in result.warnings if "neither the file" not in warning)
    assert doubt in doubts if doubt else not doubts


def test_iterations_inside_one_step_are_refused(write):
    text = lines(lambda n: f"Epoch 1 | iter {n} step 1 | iter time: 4.0 ms\n", range(50, 60))
    with pytest.raises(InputError, match="no whole optimiser step"):
        read(write(text))
