"""Made-up profiler traces whose true times are known. Arguments are in seconds."""

import gzip
import json
from pathlib import Path

from jax.profiler import ProfileData

GPU = "NVIDIA H100 80GB HBM3"
KERNEL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def event(category, name, start, seconds, pid=100, tid=100, **args):
    times = {"ts": round((1000 + start) * 1e6, 3), "dur": round(seconds * 1e6, 3)}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def torch_trace(
    compute=0.08,
    communication=0.02,
    data=0.0,
    *,
    wait=0.0,
    hidden=0.0,
    idle=0.0,
    rank=0,
    world_size=2,
    per_node=8,
    steps=6,
    first_step=10,
    size=100e6,
    collective="allreduce",
    group=None,
    lag=0.0,
    marks=True,
):
    """One rank's trace, as a dictionary.

    A step is `data`, `idle`, `compute` and then a collective of `size` bytes. That takes `wait` for
    other ranks and `communication` on the links, and its first `hidden` run beside the compute.
    The device runs `lag` behind the host.
    """
    length, events, slot = (
        data + idle + compute + wait + communication - hidden,
        [],
        rank % per_node,
    )
    group = list(group or range(world_size))
    sent = {"Collective name": collective, "dtype": "Float", "Group size": len(group)}
    sent |= {"In msg nelems": int(size / 4), "Out msg nelems": int(size / 4)}
    sent |= {"Process Group Ranks": str(group)}
    for step in range(first_step - 3 * bool(lag), first_step + steps):
        start = step * length
        begin = start + data + idle
        kernels = [("gemm", begin, compute, {})]
        if communication:
            kernels.append((KERNEL, begin + compute - hidden, wait + communication, sent))
        for stream, (name, at, seconds, args) in enumerate(kernels):
            link = {"correlation": 2 * step + stream + 100}
            events.append(event("kernel", name, at + lag, seconds, slot, stream, **link, **args))
            if step >= first_step:
                events.append(event("cuda_runtime", "cudaLaunchKernel", begin + 1e-6, 1e-6, **link))
        if step >= first_step:
            loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
            events.append(event("user_annotation", loader, start, data))
            events.append(event("cpu_op", "aten::mm", begin, 1e-5))
            events.append(event("user_annotation", "Optimizer.step#SGD.step", begin + 1e-5, 1e-5))
            events += [event("user_annotation", f"ProfilerStep#{step}", start, length)] * marks
    return {
        "schemaVersion": 1,
        "deviceProperties": [{"id": index, "name": GPU} for index in range(per_node)],
        "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world_size},
        "host_name": f"node{rank // per_node}",
        "traceEvents": events,
        "traceName": "trace.json",
    }


def write(path, trace):
    """Save a dictionary or bytes, packed if the name ends in `.gz`."""
    path = Path(path)
    data = trace if isinstance(trace, bytes) else json.dumps(trace, indent=1).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def torch_job(
    folder, compute=0.08, communication=0.02, data=0.0, *, slow=0.0, world_size=2, **more
):
    """A folder of every rank's trace. The last rank computes `slow` longer, and the others wait."""
    for rank in range(world_size):
        late = slow * (rank == world_size - 1)
        own = {"wait": slow - late, "rank": rank, "world_size": world_size}
        trace = torch_trace(compute + late, communication, data, **own, **more)
        write(Path(folder, f"rank{rank}.pt.trace.json"), trace)
    return Path(folder)


def xspace(planes):
    """An XSpace, from {plane: {line: [(name, start, seconds, statistics)]}}."""
    text = ""
    for plane, lines in planes.items():
        names, keys, body = {}, {}, ""
        for line, events in lines.items():
            body += f"lines {{ name: {json.dumps(line)} "
            for name, start, seconds, statistics in events:
                body += f"events {{ metadata_id: {names.setdefault(name, len(names) + 1)} "
                body += f"offset_ps: {round(start * 1e12)} duration_ps: {round(seconds * 1e12)} "
                for key, value in statistics.items():
                    kind = "str_value" if isinstance(value, str) else "int64_value"
                    number = keys.setdefault(key, len(keys) + 1)
                    body += f"stats {{ metadata_id: {number} {kind}: {json.dumps(value)} }} "
                body += "} "
            body += "} "
        for field, table in (("event_metadata", names), ("stat_metadata", keys)):
            for name, number in table.items():
                body += f"{field} {{ key: {number} value {{ name: {json.dumps(name)} }} }} "
        text += f"planes {{ name: {json.dumps(plane)} {body} }} "
    return ProfileData.text_proto_to_serialized_xspace(text)
