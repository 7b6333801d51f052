"""Tables that people make."""

import io
import re
import shlex

import openpyxl
import pandas as pd
import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import parse_runs, read, read_groups, read_layouts, read_table

CLEAN = {"devices": [1, 8], "throughput": [641, 4419.5], "unit": ["samples/s"] * 2}
CSV = "GPUs,img/s\n1,641\n8,4419.5\n"


def workbook():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in (["Results"], [], ["GPUs", "img/s"], [1, 641], [8, 4419.5]):
        book.active.append(row)
    book.save(data)
    return data.getvalue()


SPELLINGS = {
    "csv": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "old line ends": CSV.replace("\n", "\r"),
    "upper case": CSV.upper(),
    "decimal comma": "GPUs;img/s\n1;641\n8;4.419,5\n",
    "thousands commas": 'GPUs,img/s\n1.0,641\n8.0,"4,419.5"\n',
    "thousands spaces": "GPUs;img/s\n1;641\n8;4\u00a0419,5\n",
    "title and gaps": "Scaling, March\nExported,2024\n\nGPUs,img/s\n1,641\n,\n8,4419.5\nnote\n",
    "units row": "GPUs,Speed\n,(img/s)\n1,641\n8,4419.5\n",
    "units in cells": "GPUs,Speed\n1 GPU,641 img/s\n8 GPUs,4.4195k img/s\n",
    "per device": "# GPUs,images/sec/GPU\n1,641\n8,552.4375\n",
    "total beside per device": "GPUs,img/s/GPU,img/s\n1,641,641\n8,552,4419.5\n",
    "decoys": "GPU,num_gpu,num_workers,nodes,img/s,ideal img/s,eval img/s,speedup\n"
    "A100,1,4,n01,641,641,9,1\nA100,8,4,n[01-02],4419.5,5128,9,6.9\n",
    "counts of work": "GPUs,steps,epochs,iterations,steps per epoch,img/s\n"
    "1,90,3,90,30,641\n8,90,3,90,30,4419.5\n",
    "other speeds": "GPUs,link speed (Gb/s),relative throughput,first step time,img/s\n"
    "1,100,1,30,641\n8,100,6.9,31,4419.5\n",
    "product in a cell": "GPUs,img/s\n1 * 1,641\n2 * 4,4419.5\n",
    "counts in names": "Name,img/s\nr50-1gpu,641\nr50-8gpu,4419.5\n",
    "counts in the header": "GPUs,1,8\nimg/s,641,4419.5\n",
    "counts in the header, by model": "model (img/s),1 GPU,8 GPUs\nresnet,641,4419.5\n",
    "markdown": "Hi.\n\n| GPUs | img/s |\n|:-:|--:|\n"
    "| **1** | 641 ± 2 |\n| 4 | TBD |\n| 8 | 4,419.5 |\n",
    "chinese": "吞吐率(images/sec)\n\n|卡数|FP32|\n|-|-|\n|1|641|\n|8|4419.5|\n",
    "box": "+------+--------+\n| GPUs | img/s  |\n+======+========+\n"
    "| 1    | 641    |\n| 8    | 4419.5 |\n",
    "ruled": "Number   Images\nof GPUs  per sec\n=======  =======\n1        641\n8        4419.5\n",
    "aligned": "GPUs   Images per second\n1      641\n8      4419.5\n",
    "single spaces": "GPUs Images per second\n1 641\n8 4419.5\n",
    "printed frame": str(pd.read_csv(io.StringIO(CSV))),
    "json rows": '[{"gpus": 1, "img/s": 641}, {"gpus": 8, "img/s": 4419.5}]',
    "json columns": pd.read_csv(io.StringIO(CSV)).to_json(),
    "json nested": '{"unit": "img/s", "runs": [{"job": {"world_size": 1}, "throughput": 641}, '
    '{"job": {"world_size": 8}, "throughput": 4419.5}]}',
    "json lines, cut off": '{"gpus": 1, "ips": 641}\n{"gpus": 8, "ips": 4419.5}\n{"gpus": 16, "i',
    "workbook": workbook(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(spelling, columns):
    assert columns(SPELLINGS[spelling], "table.csv") == {k: approx(v) for k, v in CLEAN.items()}


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("ms/step", "250", {"step_time": 0.25}),
        ("it/s", "4", {"step_time": 0.25}),
        ("s/it", "4", {"step_time": 4}),
        ("Iteration time (µs)", "250", {"step_time": 250e-6}),
        ("step_time", "250 ms", {"step_time": 0.25}),
        ("time per 100 steps (s)", "25", {"step_time": 0.25}),
        ("tokens/s/GPU", "100", {"throughput": 400, "unit": "tokens/s"}),
        ("Throughput (k tokens/s)", "2", {"throughput": 2000, "unit": "tokens/s"}),
        ("Throughput (T/s)", "2", {"throughput": 2, "unit": "tokens/s"}),
        ("train_samples_per_second", "2", {"throughput": 2, "unit": "samples/s"}),
        ("sequences/min", "120", {"throughput": 2, "unit": "samples/s"}),
        ("minutes per epoch", "2", {"throughput": 1 / 120, "unit": "epochs/s"}),
        ("epoch time", "1:00:00", {"throughput": 1 / 3600, "unit": "epochs/s"}),
        ("throughput", "2", {"throughput": 2}),
    ],
)
def test_units_in_headers_and_cells(header, cell, expected, columns):
    found = columns(f"devices,{header}\n4,{cell}\n")
    assert {name: values[0] for name, values in found.items()} == approx({"devices": 4} | expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodes,gpus per node,ips\n1,4,9\n2,8,30", {"devices": [4, 16]}),
        ("placement,ips\n1,9\n244,30", {"devices": [1, 10], "nodes": [1, 3]}),
        ("gpus,batch size,ips\n1,32,9\n4,128,30", {"global_batch": [32, 128]}),
        ("gpus,batch size,ips\n1,32,9\n4,32,30", {"batch_per_device": [32, 32]}),
        ("gpus,batch size,s/it\n1,32,4\n4,32,1.1", {"global_batch": [32, 32]}),
        ("gpus,TP,PP,MBS,GBS,ips\n8,2,2,1,16,9", {"model_parallel": [4], "accumulation": [8]}),
        ("gpus,params,MFU,ips\n8,7B,41.5,9", {"params": [7e9], "mfu": [0.415]}),
        ("gpus,gbs,ips,step_time\n8,128,7,17", {"throughput": [7]}),
        ("gpus,tokens/step,s/step\n8,4096,0.5", {"throughput": [8192]}),
        ("gpus,TFLOPS/GPU\n8,150", {"throughput": [1.2e15]}),
        ("gpus,img/s (real data)\n8,150", {"throughput": [150]}),
        ("gpus,size,time (us),iterations\n8,1024,50,1000", {"time": [50e-6]}),
        ("gpus,run,ips\n1,a,9\n1,b,8\n2,a,17\n2,b,16", {"devices": [1, 1, 2, 2]}),
        ("gpus,size (MiB),time (us),op\n8,1,50,allreduce\n8,1,9,bcast", {"size_bytes": [2**20]}),
    ],
)
def test_other_columns(text, expected, columns):
    found = columns(text)
    assert {name: found[name] for name in expected} == {k: approx(v) for k, v in expected.items()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("devices,throughput\n", "no rows"),
        ("devices,colour\n1,red\n", "no column holds a throughput.*devices, colour"),
        ("GPU,throughput\n3090,5\n4090,6\n", "no column counts devices"),
        ("devices,throughput\n1,5\n2,0\n", "line 3: throughput is 0.*Correct"),
        ("devices,throughput\n1,5\n\n2,-3\n", "line 4: throughput is -3"),
        ("devices,throughput\n1,5\n2,inf\n", "line 3: throughput is inf"),
        ("devices,throughput\n1,5\n2,nan\n", "line 3: throughput is nan"),
        ("devices,throughput\n1,5\n2,fast\n", "line 3: cannot read 'fast'"),
        ("devices,throughput\n1,5\n2.5,9\n", "line 3: devices is 2.5, not a whole"),
        ("devices,throughput\n1,5\n,9\n", "line 3: the device count is missing"),
        ("devices,throughput\n1,5\n2,1,200\n", "line 3: has 3 cells"),
        ("devices;throughput\n1;641\n2;1.200\n", "line 3: throughput could be 1.200 or 1200"),
        ("devices,nodes,throughput\n2,4,5\n", "line 2: 4 nodes but only 2 devices"),
        ("devices,mbs,gbs,throughput\n4,32,100,5\n", "line 2: global_batch 100 contradicts.*= 128"),
        ("devices,mbs,step_time,ips\n4,32,0.5,64\n", "line 2: throughput 64 and step_time 0.5"),
        ("devices,step_time,sync_time\n4,0.5,30\n", "line 2: sync_time 30 s is longer"),
        ("devices,throughput,unit\n1,5,img/s\n2,9,tok/s\n", "line 3.*tokens/s.*line 2.*samples/s"),
        ("devices,img/s\n1,5\n2,9 tok/s\n", "line 3: the unit 'tok/s' does not suit"),
        ("devices,size,time\n8,1024,35.2\n", "too long to be seconds"),
        ('[{"devices": 1,\n "throughput": }]', "line 2: damaged JSON"),
    ],
)
def test_bad_input_names_the_place_and_the_value(text, message, write):
    with pytest.raises(InputError, match=f"^file.*{message}"):
        read(write(text))


@pytest.mark.parametrize(
    "text",
    [
        "gpus,fp32 img/s,amp img/s\n1,5,9\n2,9,17\n",
        "gpus,vgg,resnet\n1,5,9\n2,9,17\n",
        "gpus,time\n1,5\n2,6\n",
        "batch,1,2\n64,5,9\n",
        "nodes,gpus,ips\n1,8,5\n2,8,9\n",
        "nodes,ips\n1,5\n2,9\n",
        "gpus,Model name,ips\n1,a b,5\n2,a b,9\n1,c,6\n2,c,11\n",
        "gpus,tuning,ips\n1,on,5\n2,on,9\n1,off,6\n2,off,11\n",
        f"{CSV}\nSecond try\n{CSV}",
        "gpus,world size,ips\n1,2,5\n2,4,9\n",
    ],
)
def test_an_ambiguous_table_is_read_with_each_flag_it_suggests(text, cli, write):
    refused = cli("read", write(text))
    suggestions = re.findall(r"^  (--.*?)(?:  .*)?$", refused.err, re.MULTILINE)
    assert (refused.code, bool(suggestions)) == (2, True)
    for flags in suggestions:
        assert len(cli("read", "file", *shlex.split(flags), "--json").json["runs"]) > 1


def test_a_rate_that_does_not_grow_may_be_one_devices(write):
    (warning,) = read(write("gpus,ips\n1,100\n8,93\n")).warnings
    assert "--column throughput_per_device=ips" in warning
    assert read("file", column="throughput_per_device=ips").runs["throughput"][1] == 744


def test_tables_with_the_same_columns_can_be_joined(columns):
    assert columns(f"{CSV}\nMore\nGPUs,img/s\n16,8000\n", table="1,2")["devices"] == [1, 8, 16]


def test_a_count_inside_a_name_does_not_split_its_group(columns):
    text = "card,gpus,ips\nT4,1,5\n2x T4,2,9\nL4,1,6\n2x L4,2,11\n"
    assert columns(text, by="card")["group"] == ["T4", "T4", "L4", "L4"]
    assert columns(text, where="card=l4")["throughput"] == [6, 11]


def test_one_bad_group_does_not_lose_the_others(write):
    frame = pd.DataFrame({"job": [7, 7, 8, 8], "gpus": [1, 2, 1, 2], "throughput": [5, 9, 5, -1]})
    groups = read_groups(frame, "job")
    assert groups[7].runs["throughput"].tolist() == [5, 9]
    assert str(groups[8]).startswith("the DataFrame, row 3: throughput is -1")
    path = write(frame.to_csv(index=False))
    assert "line 5" in str(read_groups(path, "job")["8"])
    kept = read(path, by="job")
    assert set(kept.runs["group"]) == {"7"}
    assert "Left out the group 8" in kept.warnings[0]


def test_units_may_differ_between_groups():
    frame = pd.DataFrame(
        {"job": ["a", "b"], "devices": 1, "throughput": 5, "unit": ["img/s", "tok/s"]}
    )
    assert read(frame, by="job").runs["unit"].tolist() == ["samples/s", "tokens/s"]


def test_a_frame_keeps_only_its_own_columns_and_is_not_changed():
    frame = pd.DataFrame({"ms/step": pd.array([250, 300], "Int64")}, pd.Index([1, 8], name="GPUs"))
    before = frame.copy()
    assert read(frame).runs.to_dict("list") == {"devices": [1, 8], "step_time": [0.25, 0.3]}
    assert frame.equals(before)


def test_layout_flags_complete_a_table():
    frame = pd.DataFrame({"nodes": [1, 2], "mbs": 4, "gbs": [16, 32], "throughput": [5, 9]})
    runs = read(frame, devices_per_node=8, model_parallel=2).runs
    assert runs["devices"].tolist() == [8, 16]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4=0.5s/it", {"step_time": 0.5}),
        ("4=2.5it/s", {"step_time": 0.4}),
        ("4=300ms", {"step_time": 0.3}),
        ("4=1531.9", {"throughput": 1531.9}),
        ("4 = 3e4 tokens/s", {"throughput": 3e4, "unit": "tokens/s"}),
        ("4=100img/s/GPU", {"throughput": 400, "unit": "samples/s"}),
        ("4=2min/epoch", {"throughput": 1 / 120, "unit": "epochs/s"}),
    ],
)
def test_typed_runs(text, expected):
    (run,) = parse_runs([text]).runs.drop(columns="source").to_dict("records")
    assert run == approx({"devices": 4} | expected)


@pytest.mark.parametrize(
    "texts",
    [
        ["4"],
        ["2.5=1"],
        ["4=0"],
        ["4=nan"],
        ["4=1,531"],
        ["4=3 cows"],
        ["1=2s", "4=9"],
        ["1=2", "4=9tok/s"],
    ],
)
def test_bad_typed_runs_are_named(texts):
    with pytest.raises(InputError, match=f"^--run {re.escape(texts[-1])}"):
        parse_runs(texts)


def test_any_table_by_its_column_names(write):
    path = write("Offers\n\nName;Price (USD);Note\nbig;1.234,5;new\nsmall;;\n")
    wanted = {"name": [], "price_per_hour": ["price"]}
    first, second = read_table(path, wanted, ["name"])
    assert first == (
        "file, line 4",
        {"name": "big", "price_per_hour": "1234.5"},
        {"price_per_hour": "USD"},
        {"Note": "new"},
    )
    assert second.cells == {"name": "small"}
    with pytest.raises(InputError, match=r"has no column steps. The columns are: Name"):
        read_table(path, {"steps": []}, ["steps"])


def test_points_beside_semicolons_are_never_read_silently(write):
    with pytest.raises(InputError, match=r"27\.200 or 27200"):
        read(write("GPUs;tokens/s\n8;27.200\n16;52.800\n", "runs.csv"))
    assert "27.213" in read(write("GPUs;tokens/s\n8;27.213\n16;52.871\n", "runs.csv")).warnings[0]
    assert not read(write("GPUs;tokens/s\n8;27.213\n16;52.87\n", "runs.csv")).warnings


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("GPUs,Tokens/day (B)\n8,8.64\n16,17.28\n", "throughput", [1e5, 2e5]),
        ("GPUs,tokens/sec/node\n8,100\n16,90\n", "throughput", [100, 180]),
        ("Slice,step time (s)\nv5p-16,4\nv5p-32,4.1\n", "nodes", [2, 4]),
    ],
)
def test_what_a_header_or_a_name_implies(write, text, column, expected):
    runs = read(write(text, "runs.csv"), devices_per_node=8).runs
    assert runs[column].tolist() == pytest.approx(expected)


def test_milliseconds_without_their_unit_draw_a_warning(write):
    assert "(ms)" in read(write("GPUs,step time\n8,2100\n16,2520\n", "runs.csv")).warnings[0]
    assert not read(write("GPUs,step time (s)\n8,2100\n16,2520\n", "runs.csv")).warnings


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?"])
def test_a_spreadsheet_error_is_not_a_comment(write, cell):
    with pytest.raises(InputError, match="line 3"):
        read(write(f"GPUs,img/s\n1,10\n{cell},19\n4,37\n", "runs.csv"))


SPREAD = """model,Layers,hidden size,GPUs,TP,PP,VP,CP,EP,ZeRO,MBS,GBS,flash attention,dtype,\
activation checkpointing,status,s/step,peak memory (GiB)
a,32,4096,64,2,4,2,2,1,zero-3,1,64,true,bfloat16,Selective,ok,2.5,62
a,32,4096,64,1,1,1,1,1,SHARD_GRAD_OP,1,64,0,FP8,no,OOM,,
b,80,8192,64,8,1,1,1,2,1,2,64,,bf16,full,ok,,70
"""


def test_layouts_and_models_may_be_mixed_where_the_shape_is_given(write):
    for source in (write(SPREAD), pd.read_csv("file")):
        runs = read(source).runs
        assert runs["model_parallel"].tolist() == [16, 1, 8]
        assert runs["tensor_parallel"].tolist() == [2, 1, 8]
        assert runs["sharding"].tolist() == ["fsdp", "zero2", "zero1"]
        assert runs["recompute"].tolist() == ["selective", "none", "full"]
        assert runs["precision"].tolist() == ["bf16", "fp8", "bf16"]
        assert runs["status"].tolist() == ["ok", "oom", "ok"]
        assert runs["flash_attention"].fillna(-1).tolist() == [1, 0, -1]
        assert runs["memory"].dropna().tolist() == [62 * 2**30, 70 * 2**30]


def test_layouts_to_predict_keep_their_rows_and_need_no_time():
    frame = pd.read_csv(io.StringIO(SPREAD)).drop(columns=["s/step", "status"]).assign(source="x")
    layouts = read_layouts(frame[::-1])
    assert layouts["model_parallel"].tolist() == [8, 1, 16]
    assert not {"source", "memory"} & set(layouts)
    with pytest.raises(InputError, match="row 0: cannot read 'int3' as dtype"):
        read_layouts(frame.assign(dtype="int3"))


def test_a_setting_that_cannot_be_read_does_not_lose_the_runs(write):
    result = read(write("gpus,precision,ips\n1,O2,5\n2,O2,9\n"))
    assert "precision" not in result.runs
    assert "cannot read 'O2' as precision" in result.warnings[0]
