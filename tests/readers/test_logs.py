"""Training logs."""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read, require_devices
from jaxscale.readers.counts import counts_in_path
from jaxscale.readers.logs import excerpt, formats, recognition
from tests.readers import samples
from tests.readers.samples import TRAINING


def prefixed(text):
    return "".join(f"12: [1,3]<stdout>:{line}" for line in text.splitlines(keepends=True))


FORMS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "after noise": lambda text: ("warning: deprecated, see 1, 2, 3\n" * 300 + text).encode(),
}


def megatron(times, first=1):
    line = (
        " iteration {}/ 99999 | elapsed time per iteration (ms): {:.1f} | global batch size: 64 |\n"
    )
    return "".join(line.format(first + n, time) for n, time in enumerate(times))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TRAINING)
def test_each_format_gives_its_figures(name, form, write):
    text, expected = TRAINING[name]
    result = read(write(FORMS[form](text)))
    (run,) = result.runs.to_dict("records")
    assert {key: run[key] for key in expected} == approx(expected)
    assert result.files[0]["format"] == name.removesuffix(" JSON").removesuffix(", core")
    assert read(result.runs).runs["devices"][0] == expected["devices"]


@pytest.mark.parametrize("name", TRAINING)
def test_launcher_prefixes_change_no_pace(name, columns):
    text, expected = TRAINING[name]
    pace = "throughput" if "throughput" in expected else "step_time"
    assert columns(prefixed(text))[pace] == approx([expected[pace]])


@pytest.mark.parametrize("name", TRAINING)
def test_a_log_cut_anywhere_near_its_end_is_never_misread(name, write):
    text, expected = TRAINING[name]
    pace = "throughput" if "throughput" in expected else "step_time"
    last_line = text.rstrip().replace("\r", "\n").rfind("\n")
    for end in range(last_line, len(text), 5):
        if name == "MLPerf":  # its rate is then that of the epochs that were finished
            expected = {pace: 8080 if end < len(text) - 1 else 8000}
        assert read(write(text[:end])).runs[pace][0] == approx(expected[pace], rel=0.011)


@pytest.mark.parametrize(
    ("taken", "other"),
    [
        ("Megatron-LM", "DeepSpeed"),
        ("Hugging Face Trainer", "DeepSpeed"),
        ("MaxText", "MLPerf"),
        ("MLPerf", "DLLogger"),
        ("MLPerf", "Hugging Face Trainer"),
        ("DLLogger", "PaddleClas"),
        ("timm", "Lightning"),
        ("DeepSpeed", "Lightning"),
    ],
)
def test_of_two_formats_in_one_log_the_higher_priority_is_taken(taken, other, write):
    for first, second in ((taken, other), (other, taken)):
        result = read(write(TRAINING[first][0] + "\n" + TRAINING[second][0]), devices=16)
        assert result.files[0]["format"] == taken


NEW_FORMAT = """
from jaxscale.readers.logs.log import NUMBER, Format, Run
from jaxscale.readers.measures import SECONDS

FORMAT = Format(
    "Made-up", ("a lap took",), lambda log: Run(log.series(rf"took (?P<value>{NUMBER})"), SECONDS)
)
"""


def test_a_new_format_is_one_file(write, monkeypatch, request):
    write(NEW_FORMAT, "more/made_up.py")
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(Path("more").resolve())])
    request.addfinalizer(lambda: sys.modules.pop(f"{formats.__name__}.made_up"))
    monkeypatch.setattr(recognition, "FORMATS", formats.find_formats())
    result = read(write("a lap took 2.5 s\n" * 9), devices=8)
    assert (result.files[0]["format"], result.runs["step_time"][0]) == ("Made-up", 2.5)


def test_facts_name_their_lines(write):
    understood = read(write(samples.MEGATRON)).files[0]["understood"]
    lines = {fact["name"]: fact["line"] for fact in understood}
    assert (lines["devices"], lines["sequence_length"], lines["step_time"]) == (1, 4, 12)


def test_stalls_are_dropped_and_counted(write):
    times = [9000, 3000] + ([1000] * 9 + [6000]) * 4
    run = read(write(megatron(times)), devices=8).runs.iloc[0]
    assert (run["step_time"], run["spread"]) == (1, 0)
    assert run["stall_share"] == approx(20 / 60)


def test_drift_is_warned_of_and_noise_is_not(write):
    noise = np.random.default_rng(0).normal(1000, 30, 100)
    assert not read(write(megatron(noise)), devices=8).warnings
    (warning,) = read(write(megatron(noise * np.linspace(1, 1.4, 100))), devices=8).warnings
    assert "drifts" in warning


def test_a_ramping_batch_keeps_only_the_final_size(columns):
    text = megatron([500] * 9).replace("size: 64", "size: 32") + megatron([1000] * 4, first=10)
    assert columns(text, devices=8)["throughput"] == [64]


def test_a_file_may_hold_several_runs(columns):
    second = samples.HOROVOD.replace("4 GPU", "8 GPU").replace("400.0", "750.0")
    found = columns(samples.HOROVOD + second)
    assert (found["devices"], found["throughput"]) == ([4, 8], [400, 750])


def test_an_attempt_that_never_stepped_lends_no_settings(columns):
    found = columns("using world size: 64, data-parallel size: 64,\nkilled\n" + samples.MEGATRON)
    assert found["devices"] == [16]


def test_start_up_alone_is_refused(write):
    with pytest.raises(InputError, match="no timed step past start-up"):
        read(write(samples.MAXTEXT.partition("completed step: 2")[0]))


def test_padding_hides_the_devices_of_maxtext(write):
    with pytest.raises(InputError, match=r"--devices.*4,096 tokens/s, is for one device"):
        read(write(samples.MAXTEXT.replace("65536", "57001")))


def test_hugging_face_without_a_summary_uses_the_training_bar(columns):
    assert columns(samples.HUGGING_FACE.partition("{'eval")[0])["throughput"] == [512]


def test_hugging_face_files_of_one_folder_count_once(write):
    summary = {"train_runtime": 800.0, "train_samples_per_second": 16.0}
    summary["train_steps_per_second"] = 0.125
    state = {"global_step": 100, "log_history": [{"step": 1, "loss": 2.0}, summary | {"step": 100}]}
    write(json.dumps(summary), "4gpus/all_results.json")
    write(
        json.dumps(state | {"train_batch_size": 8, "trial_name": None}, indent=2),
        "4gpus/state.json",
    )
    (run,) = read("4gpus").runs.to_dict("records")
    assert (run["devices"], run["global_batch"], run["accumulation"]) == (4, 128, 4)


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("runs/bert_b208_cpu20_gpux16.log", (16, None)),
        ("N4C32/workerlog.0", (32, 4)),
        ("8xH100/slurm-123.out", (8, None)),
        ("2x8xA100.log", (16, 2)),
        ("bs_32_gpus_4.log", (None, None)),
        ("4n8g/r50.log", (32, 4)),
        ("v5p-128/out", (64, 16)),
        ("v6e-16.log", (16, None)),
        ("nodes_16/train.log", (None, 16)),
        ("2nodes_8gpus.log", (None, 2)),
        ("2nodes_16gpus.log", (16, 2)),
        ("8gpus/16gpus.log", (None, None)),
        ("gpu0.log", (None, None)),
        ("rank3.log", (None, None)),
        ("llama2_7b_seq4096.log", (None, None)),
        ("4gpus/events.out.tfevents.1.gpu12", (4, None)),
    ],
)
def test_counts_in_paths(path, counts):
    assert counts_in_path("/a/b/c/d/" + path) == counts


def test_where_the_device_count_comes_from(write):
    text = megatron([1000] * 3)
    assert "took 16 devices from the path" in read(write(text, "16gpus/log")).warnings[0]
    assert read(write(text, "nodes_2/log"), devices_per_node=8).runs["devices"][0] == 16
    launched = "+ torchrun --nnodes=2 --nproc_per_node=4 train.py\n" + text
    assert read(write(launched)).runs[["devices", "nodes"]].values.tolist() == [[8, 2]]
    assert "suggests 4" in read(write(samples.MEGATRON, "4gpus.log")).warnings[0]
    unknown = read(write(text))
    assert "--devices" in unknown.warnings[0]
    with pytest.raises(InputError, match=r"file: neither.*--devices"):
        require_devices(unknown)


@pytest.mark.parametrize(
    ("line", "transport"),
    [
        ("Using network Socket", "socket"),
        ("NET/Socket : Using [0]eth0\nhost:1:1 [0] NCCL INFO Using network IB", "ib"),
        (
            "NET/OFI Selected Provider is tcp\nh:1:1 [0] NCCL INFO Using network AWS Libfabric",
            "socket",
        ),
    ],
)
def test_transport(line, transport, columns):
    assert columns(f"host:1:1 [0] NCCL INFO {line}\n{samples.MEGATRON}")["transport"] == [transport]


def test_a_long_log_is_sampled_evenly(monkeypatch, write):
    monkeypatch.setattr("jaxscale.readers.files.BLOCK_BYTES", 2**15)
    monkeypatch.setattr(excerpt, "MARK_BYTES", 2**17)
    noise = "loading shard\n" * 20_000
    # The start and the end are kept whole, and must not outvote the rest.
    steps = megatron([2000] * 1500 + [1000] * 27_000 + [2000] * 1500)
    middle = steps.index("\n", len(steps) // 2) + 1
    socket = "h:1:1 [0] NCCL INFO Using network Socket\n"
    text = noise + "using world size: 8, x\n" + steps[:middle] + socket + steps[middle:]
    result = read(write(text))
    assert result.runs[["devices", "step_time", "transport"]].values.tolist() == [[8, 1, "socket"]]
    lines = {fact["name"]: fact["line"] for fact in result.files[0]["understood"]}
    assert text.splitlines()[lines["transport"] - 1] == socket.strip()


def test_a_pattern_reads_any_log(columns):
    text = "".join(
        f"world {n}\n"
        + "".join(f"it {i}: {rate:,} tok/s\n" for i, rate in enumerate([9, n * 900, n * 900]))
        for n in (2, 8)
    )
    found = columns(text, pattern=r"world (?P<devices>\d+)|(?P<throughput>[\d,]+) (?P<unit>\S+/s)")
    assert found == {"devices": [2, 8], "throughput": [1800, 7200], "unit": ["tokens/s"] * 2}
    assert columns("t=250\nt=250\n", pattern=r"t=(?P<step_time_ms>\d+)")["step_time"] == [0.25]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "not a regular expression"),
        (r"(\d+)", "no group holds the pace"),
        (r"(?P<throughput>\d+)(?P<colour>.)", "colour means nothing"),
        (r"x(?P<throughput>\d+)", "matches no line"),
        (r"(?P<throughput>\w+)", "line 1.*'speed'"),
    ],
)
def test_a_bad_pattern_is_explained(pattern, message, write):
    with pytest.raises(InputError, match=message):
        read(write("speed 5\n"), pattern=pattern)


@pytest.mark.parametrize("other", ["epoch_time", "tokens_per_second"])
def test_a_pattern_with_two_paces_is_refused(tmp_path, other):
    (tmp_path / "out.log").write_text("rate 120 x=35.5\n")
    pattern = rf"rate (?P<samples_per_second>\d+) x=(?P<{other}>[\d.]+)"
    with pytest.raises(InputError, match="each hold a pace"):
        read(tmp_path / "out.log", pattern=pattern)


def test_mmengines_files_of_one_run_count_once(write):
    for run in ("monday", "tuesday"):
        for name in (f"{run}.json", "scalars.json"):
            write(samples.MMCV_JSON, f"work/{run}/vis_data/{name}")
    assert len(read("work", devices=8).runs) == 2
