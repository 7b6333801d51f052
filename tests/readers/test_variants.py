"""What differs between the versions and the trainers of a framework, and the timers in logs."""

import json

import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read
from tests.readers import samples
from tests.readers.samples import json_lines, swift_entry


@pytest.fixture
def one(write):
    """The only run in a text, with its format and its warnings."""

    def read_one(text, **flags):
        result = read(write(text), **flags)
        (run,) = result.runs.to_dict("records")
        return run | {"format": result.files[0]["format"], "warnings": " ".join(result.warnings)}

    return read_one


def verl(figures, steps=range(1, 7)):
    pairs = "".join(f" - {name}:{value}" for name, value in figures.items())
    return "".join(f"(main_task pid=1) step:{step}{pairs}\n" for step in steps)


PHASES = {"timing_s/gen": 30, "timing_s/agent_loop/slowest": 29, "timing_s/update_actor": 28}


@pytest.mark.parametrize(
    "figures",
    [
        {"timing/gen": 30, "timing/ref": 2, "timing/update_actor": 28, "timing/testing": 9},
        PHASES | {"timing_s/testing": 20, "timing_s/save_checkpoint": 10, "timing_s/step": 90},
        PHASES | {"timing_s/testing": 20, "timing_s/save_checkpoint": 10, "timing_s/step": 70},
        PHASES | {"timing_s/testing": 20, "perf/time_per_step": "np.float64(60.0)"},
    ],
    ids=["no total", "pauses inside", "checkpoint inside", "pauses outside"],
)
def test_a_step_of_verl_counts_each_phase_once_and_no_pause(figures, one):
    run = one(verl(figures), devices=8)
    assert (run["step_time"], run["throughput"], run["unit"]) == (60, approx(1 / 60), "rounds/s")
    assert "include generation" in run["warnings"] and "global_batch" not in run


def test_verl_skips_the_critics_warm_up_and_tells_of_longer_responses(one):
    whole = PHASES | {"timing_s/step": 60, "perf/total_num_tokens": 96000, "perf/throughput": 50}
    run = one(
        verl({"timing_s/gen": 30, "timing_s/step": 31}, range(20))
        + verl(whole | {"response_length/mean": 200}, range(20, 24))
        + verl(whole | {"response_length/mean": 300}, range(24, 28))
    )
    assert (run["step_time"], run["devices"]) == (60, 32)
    assert "from 200 to 300 tokens" in run["warnings"]


def test_a_history_of_verl_is_read_as_its_console_is(one):
    header = "_step,timing_s/gen,timing_s/update_actor,timing_s/step,timing_per_token_ms/gen\n"
    run = one(header + "".join(f"{step},30,28,60,0.1\n" for step in range(6)), devices=8)
    assert (run["step_time"], run["unit"]) == (60, "rounds/s")


def bar(label, steps, total=93, seconds=2):
    return "".join(
        f"{label}:   1%|1   | {step}/{total} [{seconds * step // 60:02}:{seconds * step % 60:02}"
        f"<02:11, {f' {seconds:.2f}s/it' if step else '?it/s'}]\n"
        for step in steps
    )


@pytest.mark.parametrize("is_timed", [True, False])
def test_verls_fine_tuning_is_plain_training(is_timed, one):
    opening = "Normalize batch size by dp 4\nUsing sequence parallel size: 2\n"
    opening += "{'data': {'train_batch_size': 64, 'micro_batch_size_per_gpu': 4}}\n"
    steps = verl({"train/loss": 1.5} | ({"train/time(s)": 2.0} if is_timed else {}))
    run = one(opening + steps + ("" if is_timed else bar("Epoch 1/2", range(90))))
    assert (run["devices"], run["global_batch"], run["accumulation"]) == (8, 256, 16)
    assert (run["throughput"], run["unit"], run["warnings"]) == (128, "samples/s", "")


def test_nanochats_stages_are_runs_of_their_own(columns):
    midtraining = samples.NANOCHAT.replace("/21400", "").replace("dt: 1000.", "dt: 2000.")
    assert columns(samples.NANOCHAT + midtraining)["throughput"] == [524288, 262144]


def test_nanochat_without_its_opening_doubts_its_rate_and_its_mfu(one):
    run = one(samples.NANOCHAT[samples.NANOCHAT.index("step 0") :], devices=4)
    assert run["throughput"] == 131072 and "one micro-batch" in run["warnings"]
    assert "mfu" not in run


def test_olmo_counts_devices_by_its_tokens_only_where_rounding_allows(one):
    steps = samples.OLMO[samples.OLMO.index("2024") :]
    assert one(steps)["devices"] == 16
    with pytest.raises(InputError, match=r"Give --devices.*for one device"):
        one(steps.replace("=8,192", "=32.77").replace("=0.2500", "=0.0010"))


def scalars(**more):
    train = [
        {"lr": 0.01, "data_time": 0.02, "time": 0.3, **more, "iter": step, "step": step}
        for step in range(50, 350, 50)
    ]
    return json_lines(train + [{"mAP": 0.3, "data_time": 0.01, "time": 0.05, "step": 1}] * 9)


def test_mmengines_scalars_leave_out_validation_and_doubt_the_accumulation(one):
    run = one(scalars(), devices=8, column="time")
    assert (run["step_time"], run["data_time"], run["format"]) == (0.3, 0.02, "MMEngine")
    assert "accumulated" in run["warnings"] and "accumulation" not in run


@pytest.mark.parametrize("style", [{"sort_keys": True, "indent": 1}, {"separators": (",", ":")}])
def test_mmcvs_records_are_read_however_they_were_saved(style, one):
    records = [json.loads(line) for line in samples.MMCV_JSON.splitlines()]
    records[1]["lr"] = {"generator": 0.1, "discriminator": 0.2}
    assert one(json.dumps(records, **style))["step_time"] == 0.5


def test_json_lines_that_name_a_rate_are_still_a_history(one):
    assert one(scalars(images_per_second=900), devices=8)["throughput"] == 900


@pytest.mark.parametrize("column", [None, "time"])
def test_time_beside_data_time_is_a_step_time_unless_it_is_a_clock(column, one):
    def history(time):
        return "step,time,data_time\n" + "".join(f"{n},{time(n)},0.02\n" for n in range(8))

    assert one(history(lambda _: 0.3), devices=8, column=column)["step_time"] == 0.3
    with pytest.raises(InputError, match="--column"):
        one(history(lambda step: 0.3 * step), devices=8, column=column)


def steps_of_swift(first, seconds=5):
    return [swift_entry(first + step, 40 + seconds * step) for step in range(20, 140, 20)]


def test_swift_times_a_resumed_run_by_its_clock(one):
    run = one(json_lines(steps_of_swift(0) + steps_of_swift(100)), devices=1)
    assert (run["step_time"], run["format"]) == (5, "ms-swift")


def test_swift_leaves_out_evaluations(one):
    entries = []
    for step in range(1, 7):
        entries += [swift_entry(20 * step, 130 * step)]
        entries += [swift_entry(20 * step, 130 * step + 30, eval_loss=1.0)]
    assert one(json_lines(entries), devices=1)["step_time"] == 5


@pytest.mark.parametrize("version", ["before elapsed_time", "history", "s/it", "Megatron"])
def test_swifts_mean_since_the_start_is_never_the_pace(version, one):
    entries = steps_of_swift(500)
    for step, entry in zip(range(20, 140, 20), entries, strict=True):
        if version in ("before elapsed_time", "history"):
            entry["global_step"] = 500 + step
            del entry["elapsed_time"], entry["global_step/max_steps"]
        else:
            entry["train_speed(s/it)"] = 5 + 40 / step
            del entry["train_speed(iter/s)"]
        if version == "Megatron":
            entry["iteration"] = entry.pop("global_step/max_steps")
    text = json_lines(entries)
    if version == "history":
        rows = (f"{entry['global_step']},{entry['train_speed(iter/s)']}\n" for entry in entries)
        text = "step,train/train_speed(iter/s)\n" + "".join(rows)
    assert one(text, devices=1)["step_time"] == approx(5, rel=1e-3)


def test_a_finished_log_of_swift_counts_samples_at_the_steady_pace(one):
    entries = steps_of_swift(0)
    summary = {"train_runtime": 640.0, "train_samples_per_second": 6.0}
    entries += [swift_entry(120, 640, **summary, train_steps_per_second=0.1875)]
    run = one(json_lines([*entries, {"log_history": entries}]), devices=1)
    assert (run["step_time"], run["throughput"]) == (5, approx(32 / 5))


def test_swifts_reinforcement_learning_is_not_plain_training(one):
    entries = [entry | {"completions/mean_length": 300.0} for entry in steps_of_swift(0)]
    assert one(json_lines(entries), devices=1)["unit"] == "rounds/s"


@pytest.mark.parametrize(
    "text",
    [
        bar("Epoch 1/2", [0, 1]) + "KeyboardInterrupt\n",
        "GPU available: True\n" + bar("Epoch 0", [1]),
        "  Total optimization steps = 93\n{'loss': 2.0, 'epoch': 0.01}\n" + bar("Train", [0, 1]),
        json_lines([swift_entry(1, 45)]),
    ],
)
def test_a_first_step_alone_gives_no_pace(text, one):
    with pytest.raises(InputError, match="no timed step past start-up"):
        one(text, devices=1)


def test_a_bar_alone_names_no_framework(one):
    run = one(bar("Epoch 1/2", range(60)), devices=1)
    assert (run["step_time"], run["format"]) == (2, "progress bar") and "framework" not in run


@pytest.mark.parametrize(
    ("cells", "timers"),
    [
        ({"step_time": 2, "train/data_time_ms": 30, "val/data_time": 1}, {"data_time": 0.03}),
        ({"step_time": 2, "sync_time": 0.4}, {"sync_time": 0.4}),
        (
            {"time_metrics/end_to_end(s)": 2, "time_metrics/data_loading(s)": 0.1}
            | {"time_metrics/data_loading(%)": 20},  # of four micro-batches
            {"data_time": 0.4},
        ),
        (
            {"iteration-time": 2, "batch-generator-time": 0.1, "all-grads-sync-time": 0.3}
            | {"params-all-gather-time": 0.2},
            {"data_time": 0.1, "sync_time": 0.5},
        ),
    ],
)
def test_a_history_gives_timers(cells, timers, one):
    rows = "".join(f"{step},{','.join(map(str, cells.values()))}\n" for step in range(6))
    run = one(f"step,{','.join(cells)}\n{rows}", devices=8)
    assert {name: run[name] for name in ("data_time", "sync_time") if name in run} == approx(timers)


def test_megatrons_timers_count_only_where_every_version_divides_them_rightly(one):
    rows = (f"{n},{'' if n % 10 else 2},{0.3 / ((n - 1) % 10 + 1)}\n" for n in range(1, 60))
    run = one("step,iteration-time,all-grads-sync-time\n" + "".join(rows), devices=8)
    assert run["sync_time"] == approx(0.3)


def test_a_step_time_beside_a_rate_is_of_the_same_phase(one):
    times = [1.0] * 90 + [1.25] * 30
    rows = "".join(f"{step},{1000 / time},{time}\n" for step, time in enumerate(times))
    run = one(f"step,tokens_per_second,step_time\n{rows}", devices=8)
    assert run["throughput"] * run["step_time"] == approx(1000)


def test_a_pattern_gives_timers(one):
    pattern = r"took (?P<step_time>[\d.]+), waited (?P<data_time_ms>\d+)"
    assert one("took 0.5, waited 40\n" * 5, pattern=pattern, devices=1)["data_time"] == 0.04


@pytest.mark.parametrize(("stage", "sync"), [(0, 0.1), (2, None)])
def test_deepspeeds_all_reduce_is_the_whole_sync_only_without_zero(stage, sync, one):
    timers = (
        "time (ms) | fwd_microstep: 50.00 | bwd_allreduce_microstep: 7.00 | step_microstep: 9.00\n"
        "time (ms) | fwd: 100.00 | bwd: 300.00 | bwd_inner: 200.00 | bwd_allreduce: 100.00 | "
        "step: 20.00\n"
    )
    text = samples.DEEPSPEED.replace("stage ...... 2", f"stage ...... {stage}")
    assert one(text.replace("5GB\n", f"5GB\n{timers}")).get("sync_time") == approx(sync)
