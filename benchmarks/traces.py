"""Read real profiler traces, beside their expected figures and Holistic Trace Analysis (HTA).

    python benchmarks/traces.py FOLDER [--hta-python /path/to/python] [--megabytes 1000]

FOLDER holds traces and an expected.csv with `file`, `step_s`, `compute_s` and `exposed_comm_s`.
`--hta-python` has HolisticTraceAnalysis and pandas 2. Each file is read in a process of its own.
Its time is CPU time, without imports. The large trace is synthetic: a real one's steps, repeated.
"""

import argparse
import csv
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE, LEAST_SPEEDUP, MOST_MEMORY = 0.05, 3, 500e6
TIMED = """
import json, os, re, sys, time
{imports}
def clock():
    return time.process_time() + sum(os.times()[2:4])
start, path = clock(), sys.argv[1]
{work}
seconds, status = clock() - start, open("/proc/self/status").read()
print(json.dumps([figures, seconds, 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status)[1])]))
"""
OURS = TIMED.format(
    imports="from jaxscale.readers import read",
    work="figures = read(path).runs.loc[0, ['step_time', 'compute_time', 'sync_time']].tolist()",
)
# HTA gives totals over the steps that it keeps. Its `non_compute_time` includes exposed copies.
HTA = TIMED.format(
    imports="from hta.trace_analysis import TraceAnalysis",
    work="""
analysis = TraceAnalysis(trace_dir=os.path.dirname(path))
row = analysis.get_temporal_breakdown(visualize=False).iloc[0]
steps = len(analysis.t.get_iterations(int(row["rank"])))
figures = [row[f"{part}_time(us)"] / 1e6 / steps for part in ("kernel", "compute", "non_compute")]
""",
)


def timed(python, program, path):
    """The step, compute and exposed communication; CPU seconds; and peak resident bytes."""
    done = subprocess.run([python, "-c", program, path], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def repeated(source, target, megabytes):
    """Write `source`'s events again and again, each time as later steps."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = [event for event in trace.pop("traceEvents") if event["ph"] != "M"]
    marks = [e for e in events if e["name"].startswith("ProfilerStep#") and "gpu" not in e["cat"]]
    length = max(e["ts"] + e["dur"] for e in marks) - min(e["ts"] for e in marks)
    linked = [e["args"] for e in events if "correlation" in e.get("args", ())]
    launches = max(args["correlation"] for args in linked)
    with target.open("w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": [')
        while file.tell() < megabytes * 1e6:
            file.write(json.dumps(events)[1:-1] + ",\n")
            for event in events:
                event["ts"] = round(event["ts"] + length, 3)
            for args in linked:
                args["correlation"] += launches
            for mark in marks:
                mark["name"] = f"ProfilerStep#{int(mark['name'].split('#')[1]) + len(marks)}"
        file.write('{"ph": "i", "name": "Record Window End"}]}')


def show(reader, figures, note=""):
    print(f"  {reader:9}" + "".join(f"{1e3 * seconds:10.2f}" for seconds in figures) + f"  {note}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta-python")
    parser.add_argument("--megabytes", type=float, default=1000, help="of the synthetic trace")
    options, passed = parser.parse_args(), True
    rows = list(csv.DictReader((options.folder / "expected.csv").read_text().splitlines()))
    print(f"{'ms':11}{'step':>10}{'compute':>10}{'exposed':>10}")
    for row in rows:
        expected = [float(row[name]) for name in ("step_s", "compute_s", "exposed_comm_s")]
        print(row["file"])
        show("expected", expected)
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copy(options.folder / row["file"], scratch)
            figures, seconds, _ = timed(sys.executable, OURS, path)
            error = max(abs(a - b) for a, b in zip(figures, expected, strict=True)) / expected[0]
            show("jaxscale", figures, f"{seconds:.2f} s, off by {error:.1%} of a step")
            passed &= error <= TOLERANCE
            if options.hta_python and ".json" in path:
                figures, theirs, _ = timed(options.hta_python, HTA, path)
                show("HTA", figures, f"{theirs:.2f} s, {theirs / seconds:.1f} times as long")
                passed &= theirs >= LEAST_SPEEDUP * seconds
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "repeated.json")
        repeated(options.folder / rows[0]["file"], path, options.megabytes)
        print(f"synthetic: {rows[0]['file']}, repeated to {path.stat().st_size / 1e6:,.0f} MB")
        figures, seconds, memory = timed(sys.executable, OURS, path)
        show("jaxscale", figures, f"{seconds:.1f} s, peak memory {memory / 1e6:.0f} MB")
    sys.exit(0 if passed and memory < MOST_MEMORY else 1)


if __name__ == "__main__":
    main()
