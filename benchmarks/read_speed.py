"""Time the readers on synthetic input: very long logs, large tables, and input past the limits.

python benchmarks/read_speed.py [--megabytes 1000] [--only logs|tables|growth|limits]

Each log is read by the command, in a process of its own, so its time includes Python's start.
"""

import argparse
import contextlib
import gzip
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

MEMORY_CAP = 2 * 2**30
NOISE = "node{0:02}:4411:4490 [3] NCCL INFO Channel {0:02}/0 : 3[3] -> 4[4] via P2P/CUMEM/read\n"
MEGATRON = (
    " [2025-01-01 00:00:00] iteration {0:8}/ 9000000 | consumed samples: {0:12} | elapsed time "
    "per iteration (ms): {1:.1f} | learning rate: 3.0E-04 | global batch size:  1024 | lm loss: "
    "2.1E+00 | loss scale: 1.0 | grad norm: 0.3 | number of skipped iterations:   0 |\n"
)
NANOGPT = "iter {0}: loss 3.1415, time {1:.2f}ms, mfu 35.00%\n"
STEP_MS = 500
# A block of lines, given its step numbers, and the flags that the log needs.
LOGS = {
    "Megatron-LM, every line a step": (lambda steps: timed(MEGATRON, steps), []),
    "nanoGPT, every line a step": (lambda steps: timed(NANOGPT, steps), []),
    "Hugging Face, a bar for each step": (lambda steps: trainer(steps), []),
    "NCCL debug lines, few steps": (lambda steps: noise(steps) + timed(MEGATRON, steps[:1]), []),
    "steps only at the end": (lambda steps: noise(steps), []),
    "--pattern, every line a step": (
        lambda steps: timed(MEGATRON, steps),
        ["--pattern", r"iteration \(ms\): (?P<step_time_ms>[\d.]+)"],
    ),
}


def timed(template, steps):
    return "".join(template.format(step, random.gauss(STEP_MS, 5)) for step in steps)


def trainer(steps):
    text = ""
    for step in steps:
        clock = f"{step // 120:02}:{step // 2 % 60:02}"
        text += f"\r  1%|#         | {step}/9000000 [{clock}<99:00:00,  2.00it/s]"
        if step % 10 == 0:
            text += f"\r{{'loss': 2.0, 'learning_rate': 2e-05, 'epoch': {step / 9e6:.4f}}}\n"
    return text


def noise(steps):
    return "".join(NOISE.format(step % 32) for step in steps)


def run(*arguments):
    """The command's exit code, output, CPU seconds and peak megabytes, under a cap on memory."""
    child = subprocess.Popen(
        [sys.executable, "-m", "jaxscale", "read", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode, output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def write(path, block, megabytes, start=b"", end=b""):
    with path.open("wb") as file:
        file.write(start)
        while file.tell() < megabytes * 1e6:
            file.write(block)
        file.write(end)


def logs(folder, megabytes):
    """Each log at a tenth of the size and at the whole: memory should not grow."""
    path = folder / "train.log"
    for name, (lines, flags) in LOGS.items():
        block = lines(range(1, 10_001)).encode()
        end = timed(MEGATRON, range(1, 20)).encode() if "at the end" in name else b""
        start = b"Total optimization steps = 9000000\n" if "Hugging Face" in name else b""
        for size in (megabytes / 10, megabytes):
            write(path, block, size, start, end)
            code, output, seconds, peak = run(path, "--devices", 8, "--json", *flags)
            step = json.loads(output)["runs"][0]["step_time"] * 1e3 if not code else 0
            print(
                f"{name:34} {size:5.0f} MB {path.stat().st_size / 1e6 / seconds:6.0f} MB/s "
                f"{peak:5.0f} MB in memory  step time off by {abs(step / STEP_MS - 1):.2%}"
            )


def best(call, repeats=3):
    return min(timeit.repeat(call, number=1, repeat=repeats, timer=time.process_time))


def tables(folder, _):
    import pandas as pd

    from jaxscale.readers import read

    for rows in (6, 1000, 10_000, 100_000):
        devices = [2 ** (row % 6) for row in range(rows)]
        frame = pd.DataFrame({"devices": devices, "nodes": 1, "batch_per_device": 32})
        frame["throughput"] = [90.5 * count for count in devices]
        frame.to_csv(folder / "runs.csv", index=False)
        repeats = 200 if rows == 6 else 3
        from_frame = best(lambda: read(frame), repeats)  # noqa: B023
        from_file = best(lambda: read(folder / "runs.csv"), repeats)
        print(
            f"{rows:7,} rows: DataFrame {from_frame * 1e3:7.2f} ms, CSV {from_file * 1e3:7.1f} ms"
        )


def growth(folder, _):
    """The worst growth in time, for ten times the input, over repetitive text."""
    from jaxscale.core.errors import InputError
    from jaxscale.readers import read
    from jaxscale.readers.logs.formats import FORMATS

    def seconds(text):
        (folder / "file").write_text(text)

        def attempt():
            with contextlib.suppress(InputError):
                read(folder / "file")

        return best(attempt, 2)

    marks = [mark for format in FORMATS for mark in format.marks]
    pieces = [" ", "1", "1,", "a b\n", "1 2\n", "-", "|a|\n", "|-|\n", "a,b\n\n", '"', "== ==\n"]
    cases = [("devices,throughput\n1,", piece) for piece in pieces]
    cases += [("GPUs  img/s\n", piece) for piece in pieces]
    cases += [(mark, piece) for mark in marks for piece in (" ", "1", mark, mark + "1\n")]
    results = []
    for opening, piece in cases:
        small, large = (seconds(opening + piece * (n // len(piece))) for n in (20_000, 200_000))
        results.append((large / small, large, opening, piece))
    for label, key in (("growth", 0), ("time", 1)):
        ratio, large, opening, piece = max(results, key=lambda result: result[key])
        print(
            f"worst {label} of {len(cases)}: {ratio:.1f} times, "
            f"{large:.2f} s for 200 kB: {opening + piece!r}"
        )


def limits(folder, _):
    path = folder / "file"
    cases = {
        "300 MB of rows": lambda: write(path, b"devices,throughput\n" + b"1,2\n8,9\n" * 10**6, 300),
        "a million rows": lambda: path.write_bytes(
            b"devices,throughput\n" + b"1,2\n8,9\n" * 500_000
        ),
        "a 300 MB line": lambda: write(path, b"x" * 2**20, 300),
        "gzip of 10 GB": lambda: path.write_bytes(gzip.compress(b"\n" * 10**7) * 1000),
        "JSON a million deep": lambda: path.write_bytes(b"[" * 10**6),
    }
    for name, make in cases.items():
        make()
        code, _, seconds, peak = run(path)
        print(f"{name:22} exit {code} after {seconds:.1f} s, {peak:4.0f} MB")


def main():
    parts = {part.__name__: part for part in (logs, limits, tables, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, part in parts.items():
            if options.only in (None, name):
                part(Path(folder), options.megabytes)


if __name__ == "__main__":
    main()
