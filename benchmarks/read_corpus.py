"""Read every file of a corpus of real logs, and check it against the corpus's manifest.

python benchmarks/read_corpus.py --corpus DIR

DIR/logs/manifest.csv gives each file's true device count and its expected figure, in words. A log
is read with no flags, and again with --devices only if it asks. A table is read with the flags
that its own messages suggest, trying each suggestion.
"""

import argparse
import csv
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.readers import read

TOLERANCE, SUMMARY_TOLERANCE = 0.02, 0.04
NEGATIVE = re.compile(r"no timing data|no all-reduce|not an all-reduce|non-blocking|peak_busbw")
CAUSE = re.compile(r"no timing data|no all-reduce|not a blocking all-reduce|not the message size")
NUMBER = r"(\d[\d.]*)"


def readings(path, flags, depth=0):
    """Every result that following the messages' suggestions leads to."""
    try:
        yield read(path, **flags)
    except InputError as error:
        suggestions = re.findall(r"^  (--.*?)(?:  .*)?$", str(error), re.MULTILINE)
        for suggestion in suggestions if depth < 4 else ():
            words, more = shlex.split(suggestion), dict(flags)
            for name, value in zip(words[::2], words[1::2], strict=True):
                key = name.removeprefix("--")
                more[key] = [*more.get(key, ()), value] if key in ("column", "where") else value
            yield from readings(path, more, depth + 1)


def table_error(path, expected):
    """The least error, over the suggested readings, in the first figure that is listed."""
    wanted = float(re.search(r"(?:: |^|step )(\d+\.\d+|\d{4,})", expected)[1])
    errors = [np.inf]
    for runs in (result.runs for result in readings(path, {})):
        figures = [runs[name] for name in ("throughput", "step_time") if name in runs]
        figures += [1 / runs["step_time"]] if "step_time" in runs else []
        errors += [np.abs(figure / wanted - 1).min() for figure in figures]
    return min(errors)


def sweep_errors(rows, expected):
    for time, size in re.findall(rf"{NUMBER} us at ([1-9]\d*) B", expected):
        yield rows["time"][rows["size_bytes"] == int(size)].iloc[0] * 1e6 / float(time) - 1
    if peak := re.search(rf"peak busbw {NUMBER}", expected):
        ring = 2 * (rows["devices"] - 1) / rows["devices"]
        yield (rows["size_bytes"] / rows["time"] * ring).max() / 1e9 / float(peak[1]) - 1


def run_errors(result, expected):
    run = result.runs.iloc[0]
    if found := re.search(rf"{NUMBER} \w+/s (global|per device|PER DEVICE|\(last)", expected):
        share = run["devices"] if found[2].lower() == "per device" else 1
        yield run["throughput"] / share / float(found[1]) - 1
    if found := re.search(rf"{NUMBER} (ms/iteration|s/step)", expected):
        yield run["step_time"] * (1e3 if found[2].startswith("ms") else 1) / float(found[1]) - 1
    if found := re.search(rf"train {NUMBER} s.*epoch_num {NUMBER}; train_samples (\d+)", expected):
        seconds, epochs, samples = map(float, found.groups())
        yield run["throughput"] / (samples * epochs / seconds) - 1


def log_error(path, entry):
    """The largest error in a log's figures, and whether it stated its device count."""
    try:
        result = read(path)
        frame = result.runs if len(result.runs) else result.collectives
        stated = not frame["devices"].hasnans
    except InputError as error:
        if "--devices" not in str(error):
            raise
        stated = False
    if not stated:
        result = read(path, devices=entry["devices"] or 8)
    frame = result.runs if len(result.runs) else result.collectives
    for name in ("devices", "nodes"):
        if entry[name] and name in frame and set(frame[name]) != {int(entry[name])}:
            raise InputError(f"{name} is {frame[name].iloc[0]}, not {entry[name]}")
    check = (
        run_errors(result, entry["expected"])
        if len(result.runs)
        else sweep_errors(frame, entry["expected"])
    )
    return max(map(abs, check)), stated


def check(path, entry):
    """The kind of file, whether it passed, and a note."""
    expected = entry["expected"]
    if NEGATIVE.search(expected):
        try:
            read(path)
        except InputError as error:
            return "negative", bool(CAUSE.search(str(error))), str(error).partition(": ")[2][:70]
        return "negative", False, "was accepted"
    if entry["format"] == "tables":
        error = table_error(path, expected)
        return "table", error <= TOLERANCE, f"{error:.2%}"
    error, stated = log_error(path, entry)
    limit = SUMMARY_TOLERANCE if "Summary" in expected else TOLERANCE
    known = f"; the manifest says {entry['devices']}" if entry["devices"] else ""
    return (
        "log",
        error <= limit,
        f"{error:.2%}" + ("" if stated else f", asks for --devices{known}"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", type=Path, required=True)
    folder = parser.parse_args().corpus / "logs"
    totals, passes = Counter(), Counter()
    for entry in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        try:
            kind, passed, note = check(folder / entry["file"], entry)
        except InputError as error:
            kind, passed, note = "log", False, str(error)
        totals[kind] += 1
        passes[kind] += passed
        print(f"{'ok  ' if passed else 'FAIL'} {entry['file']:66} {note}")
    print(", ".join(f"{passes[kind]} of {total} {kind}s" for kind, total in totals.items()))
    sys.exit(passes != totals)


if __name__ == "__main__":
    main()
