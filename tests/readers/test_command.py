"""`jaxscale read`, folders, and jaxscale's own files."""

import io
import json
import re
import subprocess
import sys

import pytest

from jaxscale.core.errors import InputError
from jaxscale.readers import read, read_groups
from tests.readers import samples


def scaled(count):
    text = re.sub(r"[\d.]+ img/sec per", "90.0 img/sec per", samples.HOROVOD)
    return text.replace("4 GPU", f"{count} GPU").replace("400.0", f"{90 * count}.0")


def test_a_folder_is_read_in_natural_order_and_names_what_it_skips(write):
    for count in (16, 2):
        write(scaled(count), f"logs/{count}gpus/out")
    write("#!/bin/sh\nsrun train\n", "logs/job.sh")
    write(bytes(100), "logs/model.ckpt")
    result = read("logs")
    assert result.runs["devices"].tolist() == [2, 16]
    assert [warning.split(":")[0] for warning in result.warnings] == [
        "Skipped logs/job.sh",
        "Skipped logs/model.ckpt",
    ]


def test_a_folder_with_nothing_readable_gives_the_reasons(write):
    write("hello\n", "logs/a.txt")
    with pytest.raises(InputError, match=r"no file could be read.\nlogs/a.txt: holds no table"):
        read("logs")


def test_different_jobs_are_warned_of_and_can_be_grouped(write):
    write(scaled(2), "logs/a")
    write(scaled(8).replace("resnet50", "vgg16"), "logs/b")
    assert (
        "different jobs: model is resnet50 in logs/a, vgg16 in logs/b" in read("logs").warnings[0]
    )
    assert list(read_groups("logs", "model")) == ["resnet50", "vgg16"]
    assert read("logs", where="model=vgg16").runs["devices"].tolist() == [8]


def test_logs_of_a_built_in_model_may_differ_in_layout(write):
    for name, mesh in (("a", "['dp_shard'], [8]"), ("b", "['dp_shard', 'tp'], [8, 2]")):
        opening = f"Building device mesh with {mesh}\nModel llama3 8B size: 8,030,261,248 total\n"
        write(opening + "".join(f"step: {n}  loss: 9  tps: 7,000 \n" for n in (10, 20, 30)), name)
    result = read(["a", "b"])
    assert result.runs["model_parallel"].tolist() == [1, 2]
    assert not result.warnings


def test_units_are_never_mixed(write):
    with pytest.raises(InputError, match="b: its rate is in tokens/s, but that of a is in samples"):
        read([write(samples.HOROVOD, "a"), write(samples.TORCHTITAN, "b")])


def test_devices_gives_one_count_for_each_file(cli, write):
    files = [write(samples.OSU, name) for name in "ab"]
    rows = cli("read", *files, "--devices", "8,32", "--json").json["collectives"]
    assert {(row["source"], row["devices"], row["nodes"]) for row in rows} == {
        ("a", 8, None),
        ("b", 32, None),
    }
    refused = cli("read", *files, "--devices", "1,2,4")
    assert (refused.code, "3 counts for 2 files: a, b" in refused.err) == (2, True)


def test_the_terminal_shows_each_fact_with_its_line(cli, write):
    outcome = cli("read", write(samples.MEGATRON, "[bold]\x1b.log"), write(samples.nccl(), "b"))
    shown = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert {"[bold]\\x1b.log: Megatron-LM", "devices 16 line 1", "b: nccl-tests"} <= set(shown)
    assert "4 2 3 1.02 kB in 20 µs 1.07 GB in 10.8 ms" in shown


def test_pasted_text(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"GPUs  it/s\n1  4\n8  2\n")))
    assert cli("read", "-", "--csv").out.splitlines()[:2] == [
        "devices,step_time,source",
        '1,0.25,"standard input, line 2"',
    ]


@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_what_read_prints_reads_back(form, cli, write):
    files = [write(samples.MEGATRON, "a"), write(samples.DEEPSPEED, "b")]
    write(cli("read", *files, form).out, "saved")
    assert cli("read", "saved", "--json").json["runs"] == cli("read", *files, "--json").json["runs"]


def test_out_never_overwrites_a_file_of_a_folder(cli, write):
    path = write(scaled(2) + scaled(4), "logs/a")
    assert cli("read", "logs", "--out", path).code == 2


def test_a_bench_file_gives_its_all_reduces(write):
    rows = [
        {"collective": name, "devices": 4, "size_bytes": 8, "time": time, "bus_bandwidth": 1.0}
        for name, time in (("all_reduce", 0.5), ("all_gather", 0.25))
    ]
    document = {"format": "jaxscale.bench", "version": 1, "emulated": True, "collectives": rows}
    found = read(write(json.dumps(document))).collectives
    assert found[["time", "emulated"]].values.tolist() == [[0.5, True]]
    with pytest.raises(InputError, match="newer jaxscale"):
        read(write(json.dumps(document | {"version": 2})))


def test_importing_the_readers_loads_no_heavy_library():
    code = "import sys, jaxscale.readers\n"
    code += "print({'jax', 'openpyxl', 'tensorboardX'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
