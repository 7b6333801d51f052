"""A rate's unit is never guessed, by whichever way the rate comes in."""

import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import parse_runs, read
from jaxscale.readers.keywords import parse_columns


@pytest.mark.parametrize(
    ("text", "rate", "unit"),
    [
        ("8=150TFLOP/s/GPU", 1.2e15, "FLOP/s"),
        ("8=150 teraflops per device", 1.2e15, "FLOP/s"),
        ("8=1.2PFLOP/s/job", 1.2e15, "FLOP/s"),
        ("1=150TFLOP/s", 1.5e14, "FLOP/s"),
        ("8=150img", 150, "samples/s"),
        ("8=1.5M", 1.5e6, None),
        ("8=2m", 1 / 120, "runs/s"),
    ],
)
def test_a_typed_rate_keeps_its_unit(text, rate, unit):
    (run,) = parse_runs([text]).runs.to_dict("records")
    assert (run["throughput"], run.get("unit")) == (approx(rate), unit)


@pytest.mark.parametrize(
    ("unit", "remedy"),
    [
        ("TFLOP/s", "Write 8=150TFLOP/s/GPU"),
        ("GB/s", "is a bandwidth"),
        ("MB/s/GPU", "is a bandwidth"),
        ("Gbps", "is a bandwidth"),
        ("%", "share of the peak"),
        ("% MFU", "share of the peak"),
        ("widgets/s", "unknown unit"),
        ("T", "unknown unit"),
        ("tokens/epoch", "unknown unit"),
    ],
)
def test_a_typed_figure_that_counts_no_samples_is_refused(unit, remedy):
    with pytest.raises(InputError, match=f"--run 8=150{unit}: .*{remedy}"):
        parse_runs([f"8=150{unit}"])


def test_the_unit_flag_says_where_other_units_go():
    with pytest.raises(InputError, match=r"--unit: unknown value 'TFLOP/s'.*150TFLOP/s/GPU"):
        parse_columns(unit="TFLOP/s")


def table(header, suffix="", rates=(150, 140)):
    return f"GPUs,{header}\n8,{rates[0]}{suffix}\n16,{rates[1]}{suffix}\n"


def history(header):
    return f"step,{header}\n" + "".join(f"{step},{150 + step % 2 / 1e6}\n" for step in range(6))


@pytest.mark.parametrize(
    ("text", "column", "rate", "unit"),
    [
        (table("throughput (GB/s)"), None, 150e9, "bytes/s"),
        (table("throughput_mib_per_sec"), None, 150 * 2**20, "bytes/s"),
        (table("throughput", " MB/s"), None, 150e6, "bytes/s"),
        (table("throughput (atoms/s)"), None, 150, "atoms/s"),
        (
            table("throughput (atoms/s)"),
            "samples_per_second=throughput (atoms/s)",
            150,
            "samples/s",
        ),
        (table("throughput", " TFLOP/s/GPU"), None, 1.2e15, "FLOP/s"),
        (table("throughput,unit", ",TFLOP/s/GPU"), None, 1.2e15, "FLOP/s"),
        (table("throughput,unit", ",FLOP/s"), None, 150, "FLOP/s"),
        (table("throughput (TFLOP/s)", rates=(150, 290)), None, 150e12, "FLOP/s"),
        (table("TFLOP/s"), "throughput=TFLOP/s", 150e12, "FLOP/s"),
        (table("GFLOPS"), "tflops_per_device=GFLOPS", 1.2e12, "FLOP/s"),
        (history("read MB/s"), "read MB/s", 150e6, "bytes/s"),
        (history("tflops"), "throughput_per_device=tflops", 1.2e15, "FLOP/s"),
    ],
)
def test_a_column_keeps_its_unit(text, column, rate, unit, columns):
    found = columns(text, column=column, devices=None if "GPUs" in text else 8)
    assert (found["throughput"][0], found["unit"][0]) == (approx(rate), unit)


def test_a_step_time_goes_before_bytes_a_second(columns):
    found = columns("GPUs,step time,throughput (GB/s)\n8,0.5,3\n16,0.6,5\n")
    assert found == {"devices": [8, 16], "step_time": [0.5, 0.6]}


@pytest.mark.parametrize(
    ("text", "column", "remedy"),
    [
        (table("throughput (TFLOP/s)"), None, "throughput_per_device="),
        ("GPUs,throughput\n8,150 TFLOP/s\n", None, "throughput_per_device="),
        (table("TFLOP/s"), "TFLOP/s", "throughput_per_device="),
        (table("GB/s"), "tokens_per_second=GB/s", "is in bytes/s"),
        (table("throughput", " ms"), None, "does not suit"),
        (table("throughput,unit", ",s"), None, "does not suit"),
        (table("throughput,unit", ",%"), None, "does not suit"),
        (table("speed (ms)"), None, "no column is named"),
        (table("speed (ms)"), "speed (ms)", "step_time="),
        (table("MFU"), "MFU", "is a share"),
        (table("time"), "throughput=time", "step_time=time"),
        (history("time"), "time", "step_time=time"),
        (history("train/dt"), "train/dt", "step_time=train/dt"),
        (history("throughput/device/mfu"), None, "no timing data"),
        (history("disk throughput (MB/s)"), None, "no timing data"),
        (history("throughput/flops_per_sec"), None, "no timing data"),
    ],
)
def test_a_column_that_is_no_known_rate_is_refused(text, column, remedy, write):
    with pytest.raises(InputError, match=remedy):
        read(write(text), column=column)


@pytest.mark.parametrize(
    ("line", "pattern", "remedy"),
    [
        ("at 150 TFLOP/s", r"at (?P<throughput>\d+)", "line 1: .*'TFLOP/s' beside"),
        ("speed (MB/s): 150", r": (?P<throughput_per_device>\d+)", r"'\(MB/s\)' beside"),
        ("took 150ms", r"took (?P<throughput>\d+)", "'ms' beside"),
        ("mfu=45", r"=(?P<throughput>\d+)", "'mfu' beside"),
        ("at 150 TFLOP/s", r"at (?P<throughput>\d+) (?P<unit>\S+)", "tflops_per_device"),
        ("at 150 ms", r"at (?P<throughput>\d+) (?P<unit>\S+)", "do not suit"),
    ],
)
def test_a_pattern_does_not_make_samples_of_another_figure(line, pattern, remedy, write):
    with pytest.raises(InputError, match=remedy):
        read(write(f"{line}\n" * 4), pattern=pattern, devices=8)


@pytest.mark.parametrize(
    ("line", "pattern", "rate"),
    [
        ("at 150 TFLOP/s", r"at (?P<tflops_per_device>\d+)", 1.2e15),
        ("at 150 TFLOP/s", r"at (?P<total_throughput_tflops>\d+)", 1.5e14),
        ("at 150 TFLOP/s/GPU", r"at (?P<throughput>\d+) (?P<unit>\S+)", 1.2e15),
        ("time: 3 rate: 150 tflops: 9", r"rate: (?P<throughput>\d+)", 150),
    ],
)
def test_a_pattern_reads_what_its_group_names(line, pattern, rate, columns):
    assert columns(f"{line}\n" * 4, pattern=pattern, devices=8)["throughput"] == approx([rate])
