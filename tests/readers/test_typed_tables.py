"""Tables as people type them: summary rows, one device's rates, times of many steps."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import parse_runs, read

MISREAD = Path(__file__).parent / "misread" / "tables"


@pytest.mark.parametrize(
    ("name", "count", "devices", "rate"),
    [
        ("table-total-row.csv", 8, 64, 7750),
        ("table-average-row.md", 8, 20, 5100),
        ("table-tflops-per-gpu.csv", 9, 1024, 366e12 * 1024),
        ("table-tps-per-device.csv", 9, 1024, 5200 * 1024),
        ("table-tokens-per-h100.csv", 9, 1024, 5200 * 1024),
        ("table-tokens-per-second-gpu.csv", 9, 1024, 5200 * 1024),
    ],
)
def test_the_largest_run_of_each_sample(name, count, devices, rate):
    result = read(MISREAD / name)
    largest = result.runs.loc[result.runs["devices"].idxmax()]
    assert (len(result.runs), largest["devices"], result.doubts) == (count, devices, ())
    assert largest["throughput"] == approx(rate)


RUNS = "run,GPUs,img/s\na,2,100\nb,4,190\nc,6,280\n"


@pytest.mark.parametrize(
    "row",
    [
        "Total,12,570",
        "**Grand total:**,12,570",
        "Sum of all runs,,570",
        "AVG,4,190",
        "Mean ± SD,4,190 ± 90",
        "Average (3 runs),4,190",
        "4 Total,4,190",
        "All runs,12,570",
        "Mean throughput,4,190",
        "max,6,280",
        "平均,4,190",
        "x,Total,570",
        ",12,570",
        ",,570",
        "all,12,570\nstd dev,2,90",
    ],
)
def test_a_summary_row_is_no_run(row, write):
    result = read(write(RUNS + row))
    assert result.runs["devices"].tolist() == [2, 4, 6]
    assert "summary of other rows" in result.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "run,GPUs,ips\nr1,1,100\nr2,3,280\nours,4,380\n",
        "Setup,ips\n1xH100,100\n3xH100,280\nAverage,190\n",
        "GPUs   ips\n1      100\n3      280\n-----  ---\nTotal  380\n",
    ],
)
def test_a_summary_row_in_other_forms(text, columns):
    assert columns(text)["devices"] == [1, 3]


@pytest.mark.parametrize("header", ["tokens/s (A100)", "tokens/s GPU", "tokens/s on 8 H100"])
def test_a_device_that_is_only_named_divides_nothing(header, columns):
    assert columns(f"GPUs,{header}\n8,100\n")["throughput"] == [100]


def test_a_frames_total_is_known_by_its_index():
    frame = pd.DataFrame({"devices": [1, 3], "throughput": [10, 28]})
    frame.loc["Total"] = frame.sum()
    assert read(frame).runs["devices"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("GPUs,ips\n1,100\n1,100\n2,200\n4,400\n", [100, 100, 200, 400]),
        ("GPUs,ips,notes\n1,100,average of 3\n2,190,mean\n", [100, 190]),
        ("GPUs,ips,notes\n1,100,\n2,190,mean of 3 runs\n", [100, 190]),
        ("GPUs,stat,ips\n1,mean,100\n1,std,2\n2,mean,190\n2,std,3\n", [100, 190]),
        ("name,GPUs,ips\nmaxtext-1,1,100\ntotal-recall,2,190\n", [100, 190]),
    ],
)
def test_runs_that_only_look_like_summaries(text, rates, columns):
    assert columns(text)["throughput"] == rates


@pytest.mark.parametrize(
    "header",
    [
        "tokens/s/A100-80GB",
        "tok/s per MI300X",
        "tokens/H100/s",
        "tokens/(GPU·s)",
        "tokens / (sec × device)",  # noqa: RUF001
        "tokens per GPU-second",
        "tokens/GPU-s",
        "tokens s⁻¹ GPU⁻¹",
        "tokens s^-1 GPU^-1",
        "tokens/s (each GPU)",
        "single-GPU tokens/s",
        "per-chip tokens/s",
        "tokens/s/v5e",
        "tokens/sec/process",
        "tps_per_gpu",
        "TGS",
    ],
)
def test_one_devices_rate_in_any_wording(header, columns):
    found = columns(f"GPUs,{header}\n2,100\n4,90\n")
    assert (found["throughput"], found["unit"][0]) == ([200, 360], "tokens/s")


@pytest.mark.parametrize(
    "text",
    [
        "GPUs,tokens/s,efficiency\n2,100,100%\n4,90,90%\n",
        "GPUs,tokens/s,speedup\n2,100,1x\n4,90,1.8x\n",
        "GPUs,tokens/s,MFU\n2,100,40\n4,90,36\n",
        "GPUs,tokens/s,tokens/step,step time\n2,100,400,2\n4,90,720,2\n",
        "GPUs,tokens/s,total tokens/s\n2,100,200\n4,90,360\n",
        "GPUs,tokens/s\n,(per GPU)\n2,100\n4,90\n",
        "GPUs,tokens per GPU hour\n2,360000\n4,324000\n",
        "GPUs,TP,tokens/s/replica\n2,2,200\n4,2,180\n",
        "GPUs,nodes,img/s,GBS,s/step\n2,1,200,400,2\n4,2,180,720,2\n",
        "GPUs,tokens/s,speedup\n2,200,1\n4,360,1.8\n",
    ],
)
def test_other_columns_show_whose_rate_it_is(text, write):
    result = read(write(text))
    assert (result.runs["throughput"].tolist(), result.doubts) == (approx([200, 360]), ())


def test_a_flat_rate_is_in_doubt_until_a_flag_or_a_column_settles_it(write):
    result = read(write("GPUs,tokens/s\n1,100\n4,93\n"))
    assert ([doubt.code for doubt in result.doubts], result.runs["throughput"][1]) == (
        ["whole_job"],
        93,
    )
    assert not read("file", column="tokens/s").doubts
    assert read(write("GPUs,batch size,img/s,s/step\n1,32,64,0.5\n4,32,61.5,0.52\n")).doubts
    assert not read(write("GPUs,tokens/s,speedup\n1,100,1\n4,93,0.93\n")).doubts


def test_a_rate_that_is_flat_over_hundreds_of_devices_is_one_devices(write):
    result = read(write("GPUs,tokens/s\n8,100\n64,80\n512,50\n"))
    assert result.runs["throughput"].tolist() == [800, 5120, 25600]
    assert result.warnings[0].endswith("If it is the whole job's, add --column tokens/s.")
    assert read("file", column="tokens/s").runs["throughput"].tolist() == [100, 80, 50]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("GPUs,500-step time (s)\n1,100", 0.2),
        ("GPUs,time for 500 steps\n1,100", 0.2),
        ("GPUs,Time (500 iters) [ms]\n1,100", 2e-4),
        ('GPUs,"minutes for 1,000 training steps"\n1,10', 0.6),
        ("GPUs,sec/1k iterations\n1,100", 0.1),
        ("GPUs,time_100_steps\n1,100", 1),
        ("GPUs,100 iterations (s)\n1,100", 1),
        ("GPUs,wall time for 200 batches\n1,1:40", 0.5),
        ("GPUs,total time (s) for 50 steps\n1,100", 2),
        ("GPUs,avg step time over 100 steps (s)\n1,2", 2),
        ("GPUs,ms/step (mean of 50 steps)\n1,200", 0.2),
        ("GPUs,mean time over 100 steps\n1,2", 2),
        ("GPUs,steps,total time (s)\n1,50,100", 2),
        ("GPUs,max_steps,train_runtime\n1,1k,100", 0.1),
        ("Time for 200 steps\n\nGPUs,time (s)\n1,100", 0.5),
    ],
)
def test_the_time_of_many_steps(text, seconds, columns):
    assert columns(text + "\n") == {"devices": [1], "step_time": [approx(seconds)]}


@pytest.mark.parametrize(
    ("text", "rate", "unit"),
    [
        ("GPUs,estimated total hours\n1,2", 1 / 7200, "runs/s"),
        ("GPUs,hours\n1,2", 1 / 7200, "runs/s"),
        ("GPUs,Time (min)\n1,120", 1 / 7200, "runs/s"),
        ("GPUs,duration [h]\n1,2", 1 / 7200, "runs/s"),
        ("GPUs,days to train\n1,2", 1 / 172800, "runs/s"),
        ("GPUs,training days\n1,2", 1 / 172800, "runs/s"),
        ("GPUs,Time to 75% accuracy (min)\n1,120", 1 / 7200, "runs/s"),
        ("GPUs,ETA\n1,2:00:00", 1 / 7200, "runs/s"),
        ("GPUs,time\n1,1h 30m", 1 / 5400, "runs/s"),
        ("GPUs,time\n1,2 days", 1 / 172800, "runs/s"),
        ("GPUs,runtime\n1,2d", 1 / 172800, "runs/s"),
        ("GPUs,runtime\n1,1-00:00:00", 1 / 86400, "runs/s"),
        ("GPUs,GPU hours\n4,8", 1 / 7200, "runs/s"),
        ("GPUs,epochs,hours\n1,2,1", 1 / 1800, "epochs/s"),
        ("GPUs,total tokens,days\n1,8.64B,1", 1e5, "tokens/s"),
        ("GPUs,total tokens (B),days\n1,8.64,1", 1e5, "tokens/s"),
        ("GPUs,hours per 1B tokens\n1,1", 1e9 / 3600, "tokens/s"),
    ],
)
def test_the_time_of_a_whole_run(text, rate, unit, columns):
    found = columns(text + "\n")
    assert (found["throughput"], found["unit"]) == ([approx(rate)], [unit])


@pytest.mark.parametrize(
    ("header", "cell", "bandwidth"),
    [
        ("bus bandwidth (GB/s)", "200", 200e9),
        ("busbw", "200", 200e9),
        ("busbw_gb_s", "200", 200e9),
        ("Bus BW [Gbit/s]", "200", 25e9),
        ("BusBw (Gbps)", "200", 25e9),
        ("busbw", "200 MB/s", 200e6),
        ("algbw (GB/s)", "200", 350e9),
    ],
)
def test_a_bandwidth_stands_for_a_time(header, cell, bandwidth, columns):
    (time,) = columns(f"GPUs,nodes,size (MiB),{header}\n8,1,512,{cell}\n")["time"]
    assert 2 * 7 / 8 * 2**29 / time == approx(bandwidth)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("GPUs,size (MB),bandwidth (GB/s)\n8,1,200\n", "--column 'bus_bandwidth=bandwidth"),
        ("GPUs,bus bandwidth\n8,200\n", "not the message size"),
        ("GPUs,avg busbw,peak busbw\n8,200,230\n", "not the message size"),
        ("GPUs,size (MB),busbw\n1,1,200\n", "line 2: one device has no bus bandwidth"),
    ],
)
def test_a_bandwidth_that_says_too_little(text, message, write):
    with pytest.raises(InputError, match=message):
        read(write(text))


def test_steps_of_unknown_size_are_in_doubt_where_they_say_the_job_got_slower(write):
    for mixed in (
        read(write("GPUs,speed\n1,5 it/s\n2,1.5 s/it\n")),
        parse_runs(["1=5it/s", "2=1.5s/it"]),
    ):
        (doubt,) = mixed.doubts
        assert (doubt.code, "params" in doubt.settled_by) == ("no_batch", False)
        assert "step rates say nothing until the batches are known" in mixed.warnings[0]
    assert "params" in read(write("GPUs,s/it\n2,2.46\n4,8.68\n")).doubts[0].settled_by
    assert not read(write("GPUs,s/it\n2,2.46\n4,2.9\n")).doubts
    assert not read(write("GPUs,GBS,s/it\n1,128,0.48\n4,128,2.3\n")).doubts


def test_a_global_batch_in_tokens(columns):
    text = "GPUs,seq len,global batch size,tokens/s,step time\n8,4096,1048576,262144,4\n"
    assert columns(text)["global_batch"] == [256]


def test_an_oom_cell_is_a_run_where_the_model_is_known(write):
    path = write("GPUs,TP,MBS,tokens/s\n8,1,1,OOM\n8,2,1,900\n8,4,2,800\n")
    assert read(path, model="llama-3.1-8b").runs["status"].tolist() == ["oom", "ok", "ok"]
    assert len(read(path).runs) == 2


@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_a_copy_beside_its_source_is_not_counted_twice(form, cli, write):
    write((MISREAD / "folder-with-own-fit.csv").read_text(), "runs/runs.csv")
    for name in ("a", "z"):
        write(cli("read", "runs", form).out, f"runs/{name}")
    for paths in ("runs", ["runs/a", "runs/runs.csv"], ["runs/a", "runs/z"]):
        result = read(paths)
        assert (len(result.runs), "left out 9 rows" in result.warnings[0]) == (9, True)
    write("GPUs,samples/s\n1,140\n", "runs/runs.csv")  # measured again
    assert read("runs").runs["throughput"].tolist().count(136) == 0


def test_a_stored_fit_beside_its_logs_is_not_counted_twice(cli, write):
    write((MISREAD / "folder-with-own-fit.csv").read_text(), "runs/runs.csv")
    assert cli("fit", "runs", "--out", "runs/fit.json").code == 0
    assert len(read("runs").runs) == len(json.loads(Path("runs/fit.json").read_text())["runs"]) == 9


def test_the_summary_of_groups_says_which_get_slower(cli, write):
    path = write("job,GPUs,ips\na,1,100\na,2,190\na,4,350\nb,1,100\nb,2,180\nb,4,90\n")
    assert cli("fit", path, "--by", "job").out.splitlines()[:2] == [
        "Slower on more devices: 1 of 2 groups.",
        "  b: 4 devices give 50% of the throughput of 2",
    ]


def test_models_may_be_mixed_where_their_names_give_their_shapes(write):
    text = "model,GPUs,seq len,tokens/s\n{},8,4096,9000\nLlama-3.1-70B,8,4096,1000\n"
    assert len(read(write(text.format("llama-3.1-8b"))).runs) == 2
    with pytest.raises(InputError, match="mixes experiments"):
        read(write(text.format("our-own")))


def test_the_terminal_shows_layouts_and_what_ran_out_of_memory(cli, write):
    path = write(
        "model,GPUs,TP,PP,memory,s/it\nllama-3.1-8b,8,1,1,,OOM\nllama-3.1-8b,8,2,1,6GB,2\n"
    )
    shown = [" ".join(line.split()) for line in cli("read", path).out.splitlines()]
    assert shown[-3:] == ["devices TP step time memory", "8 1 OOM -", "8 2 2 s 6 GB"]
