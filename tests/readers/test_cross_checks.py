"""Rates that a log states twice, files that hold several runs, and what else a log says.

The logs are synthetic, in the forms that each framework's source and public logs show.
"""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read

OOM = (
    "Traceback (most recent call last):\n"
    '  File "train.py", line 9, in train_step\n'
    "torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 79.00 GiB of which\n"
)


def stamp(seconds):
    return f"{datetime(2026, 1, 1, 23, 58) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}"


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


def dump(**settings):
    return "".join(
        f"  {name} {'.' * (40 - len(name))} {value}\n" for name, value in settings.items()
    )


def megatron(timer=2.0, wall=None, steps=12, pause="", batch=64):
    text, now = "", 0
    for step in range(10, 10 * steps + 1, 10):
        now += 10 * (wall or timer) + (60 if pause else 0)
        text += (
            f" [{stamp(now)}] iteration {step:8}/ 500 | elapsed time per iteration (ms): "
            f"{timer * 1e3:.1f} | global batch size: {batch} |\n{pause}"
        )
    return text


def opening(devices=8, micro=2, **settings):
    world = f"using world size: {devices}, data-parallel size: {devices}\n"
    return world + dump(micro_batch_size=micro, global_batch_size=64, **settings)


def bar(step, total, seconds, label=""):
    state = f"{step}/{total} [{clock(seconds)}<01:00,  1.00s/it]"
    return f"\r{label}{100 * step // total:3}%|##   | {state}"


def trainer(total=600, pace=0.4, first=0, evaluation=0, shown=True):
    """The console at the default log level, with 32 samples a step."""
    text, now = bar(4, 4, 900, "Loading checkpoint shards: ") + "\n", 20.0
    for step in range(first + 1, total + 1):
        now += pace
        text += bar(step, total, now) if shown else ""
        if step % 50 == 0:
            text += f"\r{{'loss': '2.0', 'epoch': '{step / total:.4g}'}}\n"
        if evaluation and step % 100 == 0:
            now += evaluation
            text += bar(7, 7, evaluation) if shown else ""
            text += (
                f"\n{{'eval_loss': 2.0, 'eval_runtime': {evaluation}, 'epoch': {step / total}}}\n"
            )
    now -= 0 if shown else 20
    return text + (
        f"{{'train_runtime': {now:.3f}, 'train_samples_per_second': {32 * total / now:.3f}, "
        f"'train_steps_per_second': {total / now:.3f}, 'train_loss': {2 - 2 * first / total}, "
        "'epoch': 1.0}\n"
    )


def one(write, text, **flags):
    result = read(write(text), **flags)
    (run,) = result.runs.to_dict("records")
    return run, " ".join(result.warnings)


@pytest.mark.parametrize(
    ("log", "step_time", "told"),
    [
        (megatron(), 2, ""),
        (megatron(wall=2.4), 2, "2.4 s a step by the time stamps"),
        (megatron(wall=8), 8, "2 s a step by its time per iteration does not measure"),
        (megatron(pause=" validation loss at iteration 9\n"), 2, ""),
    ],
    ids=["agree", "a little slower", "far slower", "validation"],
)
def test_time_stamps_check_a_timer(log, step_time, told, write):
    run, warnings = one(write, log, devices=8)
    assert run["step_time"] == approx(step_time)
    assert told in warnings if told else not warnings


def test_stamps_on_buffered_output_time_nothing(write):
    lines = [line.partition("] ")[2] for line in megatron(steps=60).splitlines(keepends=True)]
    text = "".join(f"{stamp(n // 20 * 400)} {line}" for n, line in enumerate(lines))
    assert one(write, text, devices=8)[0]["step_time"] == 2


@pytest.mark.parametrize("shown", [True, False], ids=["bar", "no bar"])
@pytest.mark.parametrize(
    "fault", [{"first": 400}, {"evaluation": 30}, {"first": 200, "evaluation": 9}]
)
def test_the_trainer_gives_its_steady_rate(fault, shown, write):
    run, warnings = one(write, trainer(shown=shown, **fault), devices=4)
    assert run["throughput"] == approx(80, rel=0.02)
    assert "train_samples_per_second" in warnings


def state(first, entries):
    steps = np.arange(1, entries + 1) * 10
    losses = np.round(1 + 30 / (steps + 10), 4)
    runtime, total = 2.0 * (steps[-1] - first), int(steps[-1])
    summary = {"step": total, "train_loss": losses[steps > first].sum() * 10 / total}
    summary |= {"train_runtime": runtime, "train_samples_per_second": 32 * total / runtime}
    summary |= {"train_steps_per_second": round(total / runtime, 3)}
    history = [{"loss": x, "step": int(n)} for x, n in zip(losses, steps, strict=True)]
    return {"global_step": total, "log_history": [*history, summary], "max_steps": total}


@pytest.mark.parametrize(("first", "entries"), [(0, 12), (80, 12), (1000, 150), (995, 150)])
def test_a_saved_state_shows_a_resume_by_its_mean_loss(first, entries, write):
    run, warnings = one(write, json.dumps(state(first, entries), indent=2), devices=4)
    assert run["throughput"] == approx(16, rel=0.015)
    assert bool(warnings) == bool(first)


def test_the_order_of_keys_does_not_matter(write):
    text = json.dumps(
        json.loads(json.dumps(state(80, 12)), object_pairs_hook=lambda p: dict(p[::-1]))
    )
    assert one(write, text, devices=4)[0]["throughput"] == approx(16)
    lines = ({"elapsed_time": f"0:{clock(2 * n)}", "current_steps": str(n)} for n in (9, 60, 99))
    assert one(write, json.dumps(list(lines), indent=1), devices=4)[0]["step_time"] == 2


def test_an_output_folder_is_one_run_by_its_fullest_file(write):
    saved = state(80, 12)
    write(json.dumps(saved["log_history"][-1], indent=2), "out/all_results.json")
    write(json.dumps(saved, indent=2), "out/trainer_state.json")
    lines = ({"current_steps": n, "elapsed_time": f"0:{clock(2 * n)}"} for n in (10, 60, 110))
    write("\n".join(map(json.dumps, lines)), "out/trainer_log.jsonl")
    assert read("out", devices=4).runs["throughput"].tolist() == approx([16])


def test_packed_samples_do_not_shorten_the_step(write):
    settings = "per_device_train_batch_size=1,\ngradient_accumulation_steps=2,\n"
    run, _ = one(write, settings + trainer(pace=2), devices=4)  # 32 examples in 8 sequences
    assert (run["step_time"], "global_batch" in run) == (approx(2, rel=0.02), False)


def test_whole_seconds_do_not_time_short_epochs(write):
    text = "".join(
        f"\rEpoch {epoch}:  50%|# | {n}/29 [{clock(n / 10)}<00:01, 10.00it/s]"
        for epoch in range(90)
        for n in range(1, 30)
    )
    assert one(write, text, devices=2)[0]["step_time"] == approx(0.1)


def test_axolotl_totals_expose_a_rate_that_is_not_per_device(write):
    text = "".join(
        f"{bar(n, 99, 4 * n)}\n{{'loss': '1.0', 'tokens/train_per_sec_per_gpu': '8000', "
        f"'tokens/trainable': {32000 * n}, 'epoch': '0.1'}}\n"
        for n in range(1, 40)
    )
    run, warnings = one(write, text, devices=8)
    assert (run["throughput"], run["unit"]) == (approx(8000), "tokens/s")
    assert "for each device" in warnings


@pytest.mark.parametrize(
    ("text", "step_times"),
    [
        (megatron() + megatron(timer=2.05), [2, 2.05]),
        (megatron() + megatron(), [2]),
        (opening() + megatron() + opening(16) + megatron(timer=1), [2, 1]),
        (trainer(pace=1) + trainer(pace=2), [1, 2]),
    ],
    ids=["joined", "a rank's copy", "with openings", "trainer"],
)
def test_joined_logs(text, step_times, columns):
    assert columns(text, devices=8)["step_time"] == approx(step_times, rel=0.035)


def test_the_latest_settings_count_and_comments_do_not(write):
    text = opening(micro=8) + opening(micro=2) + "# micro_batch_size: 4\n" + megatron()
    assert one(write, text)[0]["batch_per_device"] == 2


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        (opening() + OOM, ["oom"]),
        (opening() + megatron(steps=1) + OOM, ["oom"]),
        (opening() + megatron() + OOM, ["", "oom"]),
        (opening() + OOM + megatron(), [""]),
        (opening() + megatron() + OOM.replace("train_step", "evaluate"), [""]),
    ],
    ids=["at once", "in start-up", "late", "recovered", "in evaluation"],
)
def test_out_of_memory(text, statuses, write):
    runs = read(write(text)).runs.reindex(columns=["status", "step_time", "device_memory"])
    assert runs["status"].astype(object).fillna("").tolist() == statuses
    failed = runs[runs["status"] == "oom"]
    assert failed["step_time"].isna().all()
    assert (failed["device_memory"] == 79 * 2**30).all()


def test_out_of_memory_with_no_settings_is_named(write):
    with pytest.raises(InputError, match="ran out of memory before"):
        read(write(OOM))


LLAMA = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "gated": 1}
LLAMA |= {"vocab": 128256, "tied": 0, "precision": "bf16", "recompute": "selective"}
TITAN = (
    "INFO - CUDA capacity: NVIDIA H100 80GB HBM3 with 79.00GiB memory\n"
    "INFO - Building 2-D device mesh with ['pp', 'dp_shard'], [2, 4]\n"
    "INFO - Building llama3 8B with ModelArgs(dim=4096, n_layers=32, n_heads=32, n_kv_heads=8, "
    "vocab_size=128256, multiple_of=1024, ffn_dim_multiplier=1.3, max_seq_len=131072)\n"
    "INFO - Model llama3 8B size: 8,030,261,248 total parameters\n"
    "INFO - Applied selective activation checkpointing to the model\n"
    "INFO - Applied FSDP to the model\n"
    "INFO - Using pipeline schedule Interleaved1F1B with 4 microbatches and 4 stages.\n"
    "INFO - Trainer is initialized with local batch size 8, global batch size 32, gradient "
    "accumulation steps 1, sequence length 2048, total steps 9\n"
) + "".join(
    f"INFO - step: {n} loss: 7.0 memory: {n}0.00GiB(1%) tps: 4,096 x\n" for n in range(1, 6)
)
NEMO_TUNING = (
    "[NeMo I 2026-01-01 00:00:00 tuning:5]\n    model:\n      tensor_model_parallel_size: 2\n"
    "      data:\n        train_ds:\n          global_batch_size: 32\n"
    "          micro_batch_size: 2\n"
    "        validation_ds:\n          global_batch_size: 8\n          micro_batch_size: 1\n"
    "All distributed processes registered. Starting with 8 processes\n"
) + "".join(
    f"\rEpoch 0: :  1%|#| {n}/900 [{clock(3 * n)}<09:00, train_step_timing in s=3.000]" * 2
    + "\nValidation DataLoader 0: 50%|#| 1/2 [00:09<00:09,  0.10it/s]\n" * (n == 20)
    for n in range(1, 50)
)
NEMO_BATCHES = "".join(
    f"\r[default0]:Epoch 0:   0%| | {n}/9000 [{clock(2 * n)}<09:00,  0.50it/s, "
    f"global_step={n // 4}.000, train_step_timing in s=2.000, reduced_train_loss=2.390]"
    for n in range(1, 70)
)
NANOTRON = (
    "[default0]: Config(parallelism=ParallelismArgs(dp=128,\n[default0]: pp=1,\n[default0]: tp=2,\n"
    "[default0]: [Start training] mbs: 2 | grad_accum: 2 | global_batch_size: 512 | "
    "sequence_length: 4096 | train_steps: 20\n"
) + "".join(
    f"[default0]: iteration: {n} / 20 | elapsed_time_per_iteration_ms: 2.1K | tokens_per_sec: 999K"
    " | tokens_per_sec_per_gpu: 3.9K | global_batch_size: 512 | lm_loss: 9\n"
    "[default0]: Memory usage: 9.00MiB. Peak allocated 10.00MiB. Peak reserved: 2048.00MiB\n"
    for n in range(1, 6)
)
LITGPT_TUNING = (
    "{'devices': 1,\n 'train': TrainArgs(global_batch_size=8, micro_batch_size=4)}\n"
    + "".join(
        f"Epoch 1 | iter {n} step {n // 2} | loss train: 1.6, val: n/a | iter time: "
        + ("300.00 ms\n" if n % 2 else "500.00 ms (step)\n")
        for n in range(1, 12)
    )
)
FAIRSEQ_JSON = "[x][fairseq_cli.train][INFO] - training on 4 devices (GPUs/TPUs)\n" + "".join(
    f'[x][train_inner][INFO] - {{"epoch": 1, "wps": "{wps}", "ups": "0.02", "wpb": "16384", '
    f'"bsz": "8", "num_updates": "{n}"}}\n'
    '[x][valid][INFO] - {"valid_wps": "99999", "valid_wpb": "9", "valid_num_updates": "1"}\n'
    for n, wps in enumerate([0, 256, 256, 256])
)
XTUNER = (
    "    GPU number: 2\naccumulative_counts = 4\ntrain_dataloader = dict(\n    dataset=dict(\n"
    "        batch_size=99),\n    batch_size=3)\n"
) + "".join(
    f"mmengine - INFO - Iter(train) [{n:3}/720]  lr: 9e-05  eta: 0:31:46  time: 0.5000  "
    "data_time: 0.0077  memory: 1024\n"
    "mmengine - INFO - Iter(val) [1/9]  time: 9.0  data_time: 1.0\n"
    for n in (10, 20, 30)
)
SPEEDRUN = (
    'assert world_size == 8\nprint0(f"step:{step}/{n} train_time:{ms:.0f}ms")\n'
    + "".join(
        f"|   {n}  NVIDIA H100 80GB HBM3   On  | 00000000:19:00.0 Off |  0 |\n" for n in range(8)
    )
    + "| Processes:  |\n|  GPU   GI   CI   PID   Type   Process name   GPU Memory |\n"
    + "".join(f"|    {n}   N/A  N/A   77{n}   C   /usr/bin/python   1510MiB |\n" for n in range(8))
    + "".join(
        f"step:{n}/400 train_time:{30 * n + 4 * (n % 2)}ms step_avg:30.00ms\n" for n in range(401)
    )
)
TORCHTUNE_CONSOLE = (
    "Running FullFinetuneRecipeSingleDevice with resolved config:\n\nbatch_size: 2\n"
    "gradient_accumulation_steps: 4\ndtype: bf16\n"
) + "".join(bar(n, 300, n, f"1|{n}|Loss: 1.25: ") for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            opening(
                num_layers=32, hidden_size=4096, num_attention_heads=32, num_query_groups=8,
                group_query_attention=True, ffn_hidden_size=14336, swiglu=True, bf16=True, fp8=None,
                untie_embeddings_and_output_weights=True, recompute_granularity="selective",
            )
            + " > padded vocab (size: 128000) with 256 dummy tokens (new size: 128256)\n"
            + megatron() + "[Rank 0] memory (MB) | reserved: 1.0 | max reserved: 2048.0\n",
            LLAMA | {"memory": 2**31, "memory_kind": "reserved"},
        ),
        (
            TITAN,
            LLAMA
            | {"accelerator": "NVIDIA H100 80GB HBM3", "memory": 50 * 2**30, "step_time": 2}
            | {"batch_per_device": 2, "accumulation": 4, "virtual_stages": 2},
        ),
        (NEMO_TUNING, {"step_time": 3, "global_batch": 32, "batch_per_device": 2, "devices": 8}),
        (NEMO_BATCHES, {"step_time": 8}),
        (NANOTRON, {"devices": 256, "throughput": 999e3, "tensor_parallel": 2, "memory": 2**31}),
        (LITGPT_TUNING, {"devices": 1, "step_time": 0.8, "throughput": 10}),
        (FAIRSEQ_JSON, {"devices": 4, "throughput": 256, "step_time": 64}),
        (XTUNER, {"devices": 2, "throughput": 12, "step_time": 2, "global_batch": 24}),
        (SPEEDRUN, {"devices": 8, "step_time": approx(0.03, rel=0.005)}),
        (TORCHTUNE_CONSOLE, {"devices": 1, "throughput": 8, "precision": "bf16"}),
    ],
    ids=[
        "megatron", "torchtitan", "nemo tuning", "nemo batches", "nanotron", "litgpt", "fairseq",
        "xtuner", "speedrun", "torchtune",
    ],
)  # fmt: skip
def test_other_versions_and_all_that_they_state(text, expected, write):
    run, warnings = one(write, text)
    assert {column: run.get(column) for column in expected} == expected
    assert " by " not in warnings


def test_older_litgpt_counts_iterations_from_zero(write):
    text = "".join(
        f"iter {n} step {(n + 1) // 8}: loss 1.9, iter time: "
        + ("100.00ms\n" if (n + 1) % 8 else "300.00ms (optimizer.step)\n")
        for n in range(20)
    )
    assert one(write, text, devices=1)[0]["step_time"] == approx(1)


def test_a_shape_that_the_parameters_rule_out_is_dropped(write):
    assert "hidden" not in one(write, TITAN.replace("dim=4096", "dim=128"))[0]
