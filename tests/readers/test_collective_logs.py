"""nccl-tests, rccl-tests and OSU."""

import json

import pytest
from pytest import approx

from jaxscale.core.errors import InputError
from jaxscale.readers import read
from tests.readers.samples import OSU, SIZES, nccl, nccl_report, seconds

TIMES = approx([seconds(size) for size in SIZES], rel=1e-3)
OLDEST = "# Using devices\n#   Rank  0 on a device 0\n#   Rank  1 on b device 0\n" + (
    "#      bytes    N    type      op     time  algbw  busbw      res\n"
    + "".join(
        f"{size} {size // 4} float sum {seconds(size) * 1e3:.5f} {speed:.2f} {speed:.2f} 0e+00\n"
        for size in SIZES
        for speed in [size / seconds(size) / 1e9]
    )
)


@pytest.mark.parametrize(
    ("text", "devices"),
    [
        (nccl(), 4),
        (nccl(old=True), 4),
        (OLDEST, 2),
        (nccl(16, hosts=0, name=""), 16),
        ("".join(f"0: {line}\n" for line in nccl().splitlines()), 4),
        (nccl().replace("  -1 ", "  -1[1,0]<stdout>: "), 4),
        (nccl().replace("  -1 ", "  -1host:1:1 [0] NCCL INFO Launch mode\n"), 4),
        (
            nccl(name="all_gather_perf", factor=0.75)
            + nccl()
            + nccl(name="sendrecv_perf", factor=1),
            4,
        ),
        (json.dumps(nccl_report()), 8),
    ],
    ids=[
        "new",
        "old",
        "oldest",
        "no ranks",
        "srun",
        "mpirun",
        "split rows",
        "among others",
        "json",
    ],
)
def test_every_generation_gives_the_all_reduce(text, devices, columns):
    found = columns(text)
    assert (found["size_bytes"], found["time"]) == (list(SIZES), TIMES)
    assert set(found["devices"]) == {devices}


def test_sweeps_keep_their_own_hosts_errors_and_transport(write):
    socket = nccl(8, 4, wrong=3).replace(
        "#  size", "h:1:1 [0] NCCL INFO Using network Socket\n#  size"
    )
    sweeps = read(write(nccl() + socket)).collectives.fillna({"transport": ""})
    sweeps = sweeps.drop_duplicates("source")[["nodes", "hosts", "wrong", "transport"]]
    assert sweeps.values.tolist() == [
        [2, "node0,node1", 0, ""],
        [4, "node0,node1,node2,node3", 6, "socket"],
    ]


def test_the_ratio_does_not_guess_a_large_rank_count(write):
    result = read(write(nccl(512, hosts=0)))
    assert result.collectives["devices"].isna().all()
    assert "--devices" in result.warnings[0]


def test_a_row_cut_in_its_time_is_left_out(columns):
    text = nccl()
    assert columns(text[: text.rindex("10757.42") - 40])["size_bytes"] == list(SIZES[:2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nccl(name="alltoall_perf", factor=0.75), "alltoall_perf"),
        (nccl(old=True, factor=0.75), "gather, scatter or all-to-all"),
        (nccl(old=True, factor=1), "reduce, broadcast"),
        (nccl(2, name="").replace("  -1 ", "   0 "), "with a root"),
        (nccl(1, 1), "one rank"),
        (nccl().partition("           0 ")[0], "no timed rows"),
        (OSU.replace("Allreduce", "Non-blocking Allreduce"), "not a blocking all-reduce"),
    ],
    ids=lambda value: value[:20],
)
def test_other_benchmarks_are_refused_with_the_cause(text, cause, write):
    with pytest.raises(InputError, match=cause):
        read(write(text))


def test_an_old_log_counts_wrong_values_in_its_footer(write):
    text = nccl(old=True) + "# Out of bounds values : 7 FAILED\n"
    assert read(write(text)).collectives["wrong"].sum() == 7


def test_osu(columns):
    found = columns(OSU + OSU.replace("Allreduce", "Allgather"), devices=64)
    assert (found["time"], set(found["devices"])) == (TIMES, {64})


def test_the_environment_in_a_report_is_never_shown(cli, write):
    report = nccl_report()
    for document in (report, report | {"results": [{"out_of_place": 3}]}, report | {"results": []}):
        outcome = cli("read", write(json.dumps(document)), "--json")
        assert "hunter2" not in outcome.out + outcome.err
        assert outcome.code == (0 if document is report else 2)
