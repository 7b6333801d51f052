"""Profiler traces: made-up ones whose true times are known, and one that JAX really records."""

import codecs
import contextlib
import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.fitting.allreduce.equivalence import link_rows
from jaxscale.fitting.allreduce.fit import CollectiveFit, fit_collectives
from jaxscale.readers import files, limits, read
from jaxscale.readers.traces import hlo
from tests.readers.trace_samples import GPU, KERNEL, event, torch_job, torch_trace, write, xspace

PARTS = ["step_time", "compute_time", "communication_time", "sync_time", "idle_time"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parts(trace, *more, **flags):
    """The parts of the step in milliseconds, then any `more` columns."""
    path = write("trace", trace) if isinstance(trace, dict | bytes) else trace
    [run] = read(path, **flags).runs.reindex(columns=[*PARTS, *more]).to_numpy(float)
    return approx(1e3 * run, abs=0.05, nan_ok=True)


def network(path, link=None, **flags):
    fit = fit_collectives(link_rows(read(path, **flags)))
    return fit.bandwidth, [finding.code for finding in fit.findings(link)]


def test_a_step_is_split_into_its_parts():
    result = read(write("trace.json.gz", torch_trace(0.08, 0.03, 0.01, hidden=0.02, idle=0.005)))
    assert parts("trace.json.gz", "data_time") == [105, 80, 30, 10, 15, 10]
    run = result.runs.iloc[0]
    assert [*run[["devices", "nodes", "accelerator", "emulated"]]] == [2, 1, GPU, False]
    assert "straggler_time" not in run and "1 of 2 ranks" in result.warnings[0]


def test_a_device_that_runs_behind_keeps_its_own_pace():
    trace = torch_trace(lag=0.2)
    for one in trace["traceEvents"]:  # the host marks and launches its steps twice as fast
        if one["cat"] != "kernel":
            one |= {"ts": 1.001e9 + (one["ts"] - 1.001e9) / 2, "dur": one["dur"] / 2}
    assert parts(trace) == [100, 80, 20, 20, 0]


def test_loading_counts_only_while_the_step_waits_for_it():
    assert parts(torch_trace(data=0.01, lag=0.05), "data_time") == [110, 80, 20, 20, 10, 0]
    trace = torch_trace(data=0.01)
    for one in trace["traceEvents"]:
        one["tid"] += "DataLoader" in one["name"]
    assert parts(trace, "data_time") == [110, 80, 20, 20, 10, np.nan]


def test_warm_up_and_an_unfinished_last_step_are_left_out():
    trace = torch_trace(first_step=10, steps=4)
    trace["traceEvents"] += [
        event("user_annotation", "ProfilerStep#9", 0.5, 0.5),
        event("kernel", "gemm", 0.6, 0.1, 0, 0),
        event("kernel", "gemm", 0.7, 0.1, 0, 0),
        event("user_annotation", "ProfilerStep#14", 1.4, 0.001),
    ]
    assert parts(trace) == [100, 80, 20, 20, 0]


def test_without_marks_steps_are_found_or_the_whole_capture_is_named():
    assert parts(torch_trace(marks=False)) == [100, 80, 20, 20, 0]
    assert "repeats of Optimizer.step" in read("trace").warnings[0]
    assert parts(torch_trace(marks=False, steps=2)) == [200, 160, 40, 40, 0]
    assert "whole capture" in read("trace").warnings[0]


def test_parts_add_up_and_the_order_of_events_changes_nothing(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 701)
    for seed in range(20):
        draw, trace = random.Random(seed), torch_trace(data=0.01, idle=0.05, steps=4)
        for number in range(30):
            name, start = draw.choice(["gemm", KERNEL]), draw.uniform(1.6, 2.2)
            link = {"correlation": 1000 + number}
            trace["traceEvents"] += [
                event("kernel", name, start, draw.uniform(0, 0.03), 0, number, **link),
                event("cuda_runtime", "cudaLaunchKernel", start - draw.uniform(0, 0.1), 0, **link),
            ]
        run = read(write("trace", trace)).runs.iloc[0]
        assert run.compute_time + run.sync_time + run.idle_time == approx(run.step_time)
        assert run.sync_time <= run.communication_time and run.data_time <= run.idle_time + 1e-9
        draw.shuffle(trace["traceEvents"])
        assert (
            read(write("trace", json.dumps(trace, sort_keys=True).encode()))
            .runs.iloc[0]
            .equals(run)
        )


def test_waiting_for_a_slow_rank_is_no_slow_link():
    job = torch_job("job", communication=0.004, slow=0.1, world_size=8, size=1e9)
    result = read(job)
    assert parts(job, "straggler_time") == [184, 92.5, 91.5, 91.5, 0, 87.5]
    assert result.ranks["slow_time"].tolist() == approx([0] * 7 + [0.1], abs=1e-5)
    bandwidth, codes = network(job)
    assert bandwidth.intra_node.value == approx(1.75e9 / 0.004) and codes == ["bandwidth_normal"]
    bandwidth, codes = network(job / "rank0.pt.trace.json")
    assert bandwidth.intra_node.status == "lower_bound" and codes == ["bandwidth_not_judged"]


def test_all_ranks_show_a_slow_network_and_the_fit_is_stored():
    job = torch_job("job", communication=0.1, world_size=4, per_node=2)
    bandwidth, codes = network(job, "100Gbit/s")
    assert bandwidth.inter_node[::3] == (approx(1.5e9), "measured")
    assert codes == ["bandwidth_below_expected"]
    fit = fit_collectives(read(job).collectives)
    assert CollectiveFit.from_dict(fit.to_dict()).findings() == fit.findings()


def test_a_sharded_job_gives_a_bandwidth_of_its_own_groups():
    for rank in range(4):
        group = [rank % 2, rank % 2 + 2]
        own = {"rank": rank, "world_size": 4, "per_node": 2, "group": group}
        write(f"job/{rank}.json", torch_trace(collective="_allgather_base", **own))
    [row] = read("job").other_collectives.to_dict("records")
    assert [row[name] for name in ("collective", "devices", "nodes")] == ["all_gather", 2, 2]
    assert network("job")[0].inter_node.value == approx(50e6 / 0.02)


def test_gloo_collectives_that_overlap_share_the_link():
    for rank in range(2):
        events = []
        for step in range(4):
            shape = {"Input Dims": [[10**6]], "Input type": ["float"]}
            events += [
                event("user_annotation", f"ProfilerStep#{step}", step, 1),
                event("cpu_op", "aten::mm", step, 0.6),
                event("cpu_op", "_c10d_functional::wait_tensor", step + 0.6, 0.3),
                event("user_annotation", "gloo:all_reduce", step + 0.5, 0.35, tid=1, **shape),
                event("user_annotation", "gloo:all_reduce", step + 0.55, 0.35, tid=2, **shape),
            ]
        job = {"backend": "gloo", "rank": rank, "world_size": 2}
        write(f"job/{rank}.json", {"distributedInfo": job, "traceEvents": events})
    assert parts("job", "emulated") == [1000, 600, 400, 300, 100, 1000]
    assert network("job", devices_per_node=1)[0].inter_node.value == approx(8e6 / 0.4)


def test_sizes_come_from_the_call_that_launched_a_kernel():
    trace = torch_trace(world_size=16)
    for one in list(trace["traceEvents"]):
        if one["name"] == KERNEL:
            one["args"] = {"correlation": one["args"]["correlation"]}
        if one["name"] == "aten::mm":
            shape = {"Input Dims": [[1000, 500]], "Input type": ["c10::BFloat16"]}
            one |= {"cat": "user_annotation", "name": "nccl:all_reduce", "args": shape}
    result = read(write("trace", trace))
    assert result.collectives[["devices", "size_bytes"]].to_numpy().tolist() == [[16, 1e6]]
    assert "names no process groups" in result.warnings[0]
    trace["distributedInfo"]["pg_config"] = [{"pg_size": 16}, {"pg_size": 4}]
    assert read(write("trace", trace)).collectives.empty


def test_files_are_sorted_into_jobs_and_flags_are_used():
    torch_job("runs/before")
    torch_job("runs/after", communication=0.04)
    torch_job("runs/wide/iteration_10", world_size=4)
    torch_job("runs/wide/iteration_30", world_size=4, first_step=30, steps=3)
    result = read("runs", by="folder", devices_per_node=2, model_parallel=2)
    assert result.runs["source"].tolist() == ["runs/after", "runs/before", "runs/wide"]
    assert result.runs["step_time"].tolist() == approx([0.12, 0.1, 0.1])
    assert result.runs["nodes"].tolist() == [1, 1, 2] and result.runs["group"][0] == "after"
    assert len(result.files) == 12 and "9 steps" in str(result.files[4])
    assert read("runs", where="devices=4").runs["source"].tolist() == ["runs/wide"]
    write("mixed/a.json", torch_trace(rank=0))
    write("mixed/b.json", torch_trace(rank=1) | {"baseTimeNanoseconds": 3600e9})
    assert len(read("mixed").runs) == 2
    refused = {"devices": 8, "pattern": "(?P<step_time>.)", "column": "x", "model_parallel": 3}
    for name, value in refused.items():
        with pytest.raises(InputError, match="--" + name.replace("_", "-")):
            read("runs/before", **{name: value})


def test_a_job_of_unknown_size_asks_for_it():
    trace = torch_trace()
    del trace["distributedInfo"]
    assert "--devices" in read(write("trace", trace)).warnings[0]
    assert read("trace").runs["devices"].isna().all()
    assert read("trace", devices=2).runs["devices"].tolist() == [2]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text.decode().encode("utf-16"),
        lambda text: json.dumps(
            json.loads(text, object_pairs_hook=lambda p: dict(p[::-1]))
        ).encode(),
        lambda text: text.replace(b'"gemm"', b'"C:\\users\x01\xff {"a": "b"}\n(1)"'),
        lambda text: text.replace(b'"dtype"', b'"Description": , "GB/s": -nan, "dtype"'),
        lambda text: text.replace(b'"trace.json"', b'"C:\\users\\trace.json"'),
        lambda text: text.replace(b'"kernel"', b'"Kernel"').replace(b"user_annotation", b"cpu_op"),
    ],
)
def test_other_encodings_old_releases_and_kinetos_invalid_json(change):
    assert parts(change(json.dumps(torch_trace()).encode())) == [100, 80, 20, 20, 0]


def test_standard_input(monkeypatch):
    data = write("trace.gz", torch_trace()).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert parts("-") == [100, 80, 20, 20, 0]


def test_refusals_name_the_remedy(monkeypatch):
    trace = torch_trace()
    text, host = json.dumps(trace).encode(), [e for e in trace["traceEvents"] if e["pid"] == 100]
    for content, problem in [
        (text[: len(text) // 2], "cut off"),
        (text.replace(b'"dur": 80000.0', b'"dur": "nan"'), "events are damaged"),
        (text.replace(b'"world_size": 2', b'"world_size": -2'), "distributedInfo is damaged"),
        (trace | {"traceEvents": host}, "ProfilerActivity.CUDA"),
        (json.dumps([event("v8", "Compile", 0, 1)]).encode(), "no PyTorch operations"),
        ({"traceEvents": [{"ph": "M", "args": {"name": "/host:CPU"}}]}, r"\.xplane\.pb"),
        (xspace(tpu_planes())[:-9], "cut off or damaged"),
        (xspace({"/host:CPU": {}}), "no work on any device"),
    ]:
        with pytest.raises(InputError, match=problem):
            read(write("trace", content))
    monkeypatch.setattr(limits, "MAX_TRACE_BYTES", 4000)
    for name in ("trace", "trace.gz"):
        with pytest.raises(InputError, match="Trace fewer steps"):
            read(write(name, trace))


def test_damage_never_gives_a_traceback():
    draw = random.Random(0)
    for whole in (json.dumps(torch_trace(steps=3)).encode(), xspace(tpu_planes())):
        for _ in range(50):
            data = bytearray(whole)
            data[draw.randrange(len(data))] = draw.choice(b'0019-e"{]\x00\xff')
            with contextlib.suppress(InputError):
                read(write("trace", bytes(data)))


def tpu_planes(marks=True, first=0):
    """Steps of 100 ms on 4 devices: 70 of compute, 20 of communication (half hidden), 20 idle."""
    groups = "replica_groups={{0,1,2,3}}"
    gather = f"%g = (f32[250000], f32[1000000]) all-gather-start(f32[250000] %w), {groups}"
    lines = {"XLA Modules": [], "XLA Ops": [], "Async XLA Ops": [], "Steps": []}
    for start in (1 + 0.1 * step for step in range(first, 5)):
        lines["XLA Modules"] += [
            ("jit_step(1)", start, 0.08, {}),
            ("jit_fold(2)", start + 0.09, 0, {}),
        ]
        lines["Steps"] += [("0", start, 0.08, {}), ("1", start + 0.09, 0, {})]
        lines["Async XLA Ops"] += [(gather, start + 0.06, 0.015, {})]
        lines["XLA Ops"] += [
            ("%while.1 = (f32[8]{0:T(256)}) while((f32[8]) %t), body=%b", start, 0.08, {}),
            (
                "%fusion.2 = f32[8]{0:T(256)} fusion(f32[8] %all-gather.3), kind=kLoop",
                start,
                0.07,
                {},
            ),
            ("%d = f32[1000000] all-gather-done((f32[250000]) %g)", start + 0.07, 0.005, {}),
            (f"%psum = bf16[1000,500]{{1,0}} all-reduce(%x), {groups}", start + 0.075, 0.005, {}),
        ]
    host = [("train", 0.9 + step / 1000, 0.001, {"step_num": step}) for step in range(5 * marks)]
    return {"/device:TPU:0": lines, "/device:TPU:1": lines, "/host:CPU": {"python": host}}


@pytest.mark.parametrize("marks", [True, False])
def test_the_hosts_of_a_tpu_job(marks):
    for host in range(2):
        write(f"profile/w{host}.xplane.pb", xspace(tpu_planes(marks, first=host)))
        write(f"profile/w{host}.trace.json.gz", {"traceEvents": [{"args": {"name": "/host:CPU"}}]})
    result = read("profile")
    assert parts("profile") == [100, 70, 20, 10, 20]
    assert result.runs[["devices", "nodes"]].to_numpy().tolist() == [[4, 2]]
    assert len(result.warnings) == (not marks)
    assert result.collectives["size_bytes"].tolist() == [1e6]
    assert result.other_collectives["size_bytes"].tolist() == [4e6]
    assert result.other_collectives["traced"].tolist() == ["transfer and wait"]


@pytest.mark.parametrize("marks", [True, False])
def test_a_gpu_under_jax(marks):
    kernels, host = [], []
    for step in range(6):
        host += [("train", step / 100, 0.01, {"step_num": step})] * marks
        for place, (name, seconds) in enumerate([("gemm", 0.04), ("gemm", 0.04), (KERNEL, 0.01)]):
            link = {"correlation_id": 3 * step + place}
            host.append(("cuLaunchKernel", step / 100 + 1e-5, 0, link))
            named = link | {"hlo_module": "jit_step", "hlo_op": "command_buffer"}
            kernels.append((name, 0.5 + step / 10 + 0.04 * place, seconds, named))
    planes = {"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #7(Compute)": kernels}}
    assert parts(xspace(planes), devices=8) == [100, 80, 10, 10, 10]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f32[8,4] reduce-scatter(%x), replica_groups=[2,4]<=[4,2]T(1,0)", (512, 4, 8)),
        (
            "(f32[2], /*index=1*/f8e4m3fn[8]) all-reduce(%x), replica_groups={{0,2},{1,3}}",
            (16, 2, 4),
        ),
        ("bf16[8] all-gather(%x), replica_groups=mesh['a'=2,'b'=8] {'b':(1)4}", (16, 4, 16)),
    ],
)
def test_sizes_and_groups_in_hlo(text, expected):
    found = hlo.instruction(f"%one = {text}")
    assert (found.message.size, found.message.devices, found.world) == expected


CAPTURE = """
import time, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
step = jax.pmap(lambda x: jax.lax.pmean(x @ x, "i"), "i")
x = step(np.zeros((2, 256, 256), "float32")).block_until_ready()
with jax.profiler.trace("profile"):
    for number in range(5):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            with jax.profiler.TraceAnnotation("data_loading"):
                time.sleep(0.01)
            x = step(x).block_until_ready()
"""


def test_a_real_capture_by_jax():
    subprocess.run([sys.executable, "-c", CAPTURE], check=True)
    result = read("profile")
    [run] = result.runs.to_dict("records")
    assert run["devices"] == 2 and run["emulated"] and "StepTraceAnnotation" in str(result.files)
    assert min(run["compute_time"], run["sync_time"], run["data_time"]) > 0
    assert result.collectives["size_bytes"].tolist() == [4 * 256 * 256]
    assert not any("Skipped" in warning for warning in result.warnings)
