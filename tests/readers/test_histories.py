"""TensorBoard event files from real writers, and Lightning and W&B exports."""

from pathlib import Path

import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read


def log_scalars(folder, **tags):
    from tensorboardX import SummaryWriter

    with SummaryWriter(folder) as writer:
        writer.add_text("notes", "x" * 100_000)
        for step in range(1, 9):
            for tag, value in tags.items():
                writer.add_scalar(tag, value / 9 if step == 1 else value, step, walltime=2.0 * step)
    return next(Path(folder).iterdir())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(write):
    pass


def test_simple_values():
    for count in (2, 8):
        log_scalars(f"tb/{count}gpus", **{"Loss/train": 2.0, "Throughput/train": 90.0 * count})
    runs = read("tb").runs
    assert runs[["devices", "throughput"]].values.tolist() == [[2, 180], [8, 720]]


def test_tensors_from_tensorboards_own_writer():
    from tensorboard.summary import Writer

    writer = Writer("4gpus")
    for step in range(5):
        writer.add_scalar("perf/step_time_seconds", 0.25, step)
        writer.add_scalar("perf/per_device_tokens_per_sec", 1000.0, step)
        writer.add_scalar("eval/samples_per_second", 5.0, step)
    writer.close()
    (run,) = read("4gpus").runs.to_dict("records")
    assert (run["throughput"], run["unit"], run["step_time"]) == (4000, "tokens/s", 0.25)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"throughput(tps)": 1000.0}, {"throughput": 4000}),
        ({"throughput": 150.0, "iteration-time": 2.0, "batch-size": 64.0}, {"throughput": 32}),
    ],
    ids=["torchtitan", "Megatron-LM"],
)
def test_tags_that_mean_more_than_they_say(tags, expected):
    from tensorboardX import FileWriter
    from tensorboardX.proto.summary_pb2 import Summary

    writer = FileWriter("4gpus")  # SummaryWriter would respell the brackets
    for step in range(5):
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in tags.items()]
        writer.add_summary(Summary(value=values), step)
    writer.close()
    assert read("4gpus").runs["throughput"][0] == expected["throughput"]


def test_an_event_file_that_was_cut_off_gives_what_it_holds(write):
    data = log_scalars("tb", images_per_sec=50.0).read_bytes()
    assert read(write(data[:-9]), devices=1).runs["throughput"][0] == 50


def test_losses_alone_are_refused_unless_the_clock_is_asked_for():
    path = log_scalars("8gpus", loss=2.0)
    with pytest.raises(InputError, match=r"no timing data, only loss.*--column wall_clock"):
        read(path)
    assert read(path, column="wall_clock").runs["step_time"][0] == approx(2)


def test_rival_series_need_a_choice():
    path = log_scalars("8gpus", **{"a/throughput": 10.0, "b/throughput": 20.0})
    with pytest.raises(InputError, match="--column a/throughput\n  --column b/throughput"):
        read(path)
    assert read(path, column="b/throughput").runs["throughput"][0] == 20


def test_lightning_throughput_monitor(columns):
    header = (
        "epoch,step,train/batches_per_sec,train/device/samples_per_sec,train/samples_per_sec,loss\n"
    )
    rows = "".join(f"0,{step},8,100,800,\n0,{step},,,,2.5\n" for step in range(4))
    found = columns(header + rows, "metrics.csv")
    assert (found["devices"], found["throughput"]) == ([8], [800])


def test_a_wandb_chart_holds_a_run_in_each_column(columns):
    names = [f"{run} - tokens/s{twin}" for run in ("a-8gpu", "a-16gpu") for twin in ("", "__MAX")]
    text = f"Step,{','.join(names)}\n0,5,9,5,9\n1,100,999,190,999\n2,100,999,,\n"
    assert columns(text) == {"devices": [8, 16], "throughput": [100, 190], "unit": ["tokens/s"] * 2}


def test_a_wandb_runs_table_is_not_a_history(columns):
    found = columns("Name,_step,tokens_per_sec\na-8gpu,50,100\na-16gpu,70,190\n")
    assert (found["devices"], found["throughput"]) == ([8, 16], [100, 190])


def test_one_history_may_hold_several_device_counts(columns):
    found = columns("gpus,step,step_time\n1,1,5\n1,2,0.5\n1,3,0.5\n2,1,6\n2,2,0.6\n2,3,0.6\n")
    assert found == {"devices": [1, 2], "step_time": [0.5, 0.6]}


def test_a_tensorboard_download_is_named_for_its_tag(columns):
    text = "Wall time,Step,Value\n1.0,1,5\n2.0,2,70\n3.0,3,70\n"
    assert columns(text, "run-4gpus-tag-train_samples_per_sec.csv")["throughput"] == [70]


MISREAD = Path(__file__).parent / "misread" / "tables"


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("olmo-history", {"devices": 16}, {"throughput": 131072, "step_time": 4}),
        ("olmo-total-tokens", {"devices": 32}, {"throughput": 209715.2, "step_time": 5}),
        ("step-is-not-optimiser-step", {"devices": 8, "column": "wall_clock"}, {"step_time": 1.5}),
        ("nanotron-tokens", {}, {"devices": 16, "throughput": 262144, "step_time": 4}),
    ],
)
def test_the_wandb_samples(name, flags, expected):
    result = read(MISREAD / f"wandb-{name}.csv", **flags)
    (run,) = result.runs.to_dict("records")
    assert {key: run[key] for key in expected} == approx(expected, rel=0.002)
    assert ("global_batch" in run, result.warnings) == (False, ())


def test_a_bare_throughput_is_in_doubt_until_it_is_given_a_role():
    path = MISREAD / "wandb-megatron-tflops-only.csv"
    assert [(d.code, d.column) for d in read(path, devices=32).doubts] == [
        ("no_unit", "throughput")
    ]
    told = read(path, devices=32, column="tflops_per_device=throughput")
    assert (told.runs["throughput"][0], told.doubts) == (approx(32 * 412e12), ())


def history(**series):
    """A W&B history of twelve calls, each series a function of the call's number."""
    rows = (",".join(map(str, [n, *(value(n) for value in series.values())])) for n in range(12))
    return "\n".join([",".join(["_step", *series]), *rows]) + "\n"


CLOCK = {"_runtime": lambda n: 30.5 + 20 * n}
COUNTED = {**CLOCK, "train/global_step": lambda n: 1000 + 10 * n}


@pytest.mark.parametrize(
    "tag", ["train/num_input_tokens_seen", "consumed_tokens", "time/token", "throughput/tokens"]
)
def test_a_running_total_of_a_resumed_run_gives_the_rate(tag, columns):
    found = columns(history(**COUNTED, **{tag: lambda n: 10**9 + 8000 * n}), devices=4)
    assert (found["throughput"], found["step_time"]) == ([approx(400)], [approx(2)])


def test_a_running_total_is_never_a_rate(write):
    with pytest.raises(InputError, match="no timing data"):
        read(write(history(**{"throughput/total_tokens": lambda n: 8000 * n})), devices=4)


def test_the_clock_overrules_the_summary_of_a_resumed_run(write):
    summary = {
        "train_samples_per_second": lambda n: 48 if n == 11 else "",
        "train_steps_per_second": lambda n: 1.5 if n == 11 else "",
    }
    result = read(write(history(**COUNTED, **summary)), devices=4)
    assert result.runs["throughput"][0] == approx(16)
    assert "by the wall clock" in result.warnings[0]


@pytest.mark.parametrize(
    ("tag", "rate"), [("tokens_per_sec", 400), ("tokens_per_sec_per_gpu", 800)]
)
def test_a_rate_that_a_total_contradicts_is_warned_of(tag, rate, write):
    series = {"total_tokens": lambda n: 8000 * n, tag: lambda n: 100}
    result = read(write(history(**CLOCK, **series)), devices=8)
    assert result.runs["throughput"][0] == approx(rate)
    assert "total_tokens over the wall clock" in result.warnings[0]


def test_calls_to_the_logger_are_not_taken_for_steps_in_silence(write):
    path = write(history(**CLOCK, loss=lambda n: 3, step_time=lambda n: 2))
    assert read(path, devices=4).warnings == ()
    assert "may count calls" in read(path, devices=4, column="wall_clock").warnings[0]


def test_a_history_keeps_its_settings_and_its_peak_memory(columns):
    series = {"tp": 2, "n_layers": 12, "hidden_size": 768, "precision": "bfloat16", "step_time": 2}
    text = history(
        **{name: lambda n, value=value: value for name, value in series.items()},
        **{"memory/max_active(GiB)": lambda n: 50, "memory/max_reserved(GiB)": lambda n: 51 + n},
    )
    found = {name: values[0] for name, values in columns(text, devices=4).items()}
    expected = {"tensor_parallel": 2, "layers": 12, "precision": "bf16", "memory": 62 * 2**30}
    assert found.items() >= (expected | {"memory_kind": "reserved"}).items()
