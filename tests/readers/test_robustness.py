"""Whatever the bytes, a reader returns rows or raises InputError, and soon."""

import contextlib
import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxscale.core.errors import InputError
from jaxscale.readers import limits, parse_runs, read
from tests.readers import samples

TABLES = [
    "GPUs,nodes,batch size,Step time (ms),model\n1,1,32,250.5,a\n8,1,32,260,a\n16,2,32,300,a\n",
    "Title\n\ndevices;tokens/s/GPU;unit\n1;1.234,5;tokens/s\n2 * 8;980;tokens/s\n",
    "| GPUs | img/s | tokens/s |\n|:-:|---|---|\n| **1** | 100 ± 2 | 400 |\n| 8 | 700 | 2,800 |\n",
    "Number   it/s\nof GPUs\n=======  ====\n1        3.5\n4        3.1\n",
    "model (img/s),1 GPU,2 GPUs\nresnet,100,190\n",
    "GPUs   Time per epoch\n1      1h 20m\n2      45 min\n",
    "devices,size (MB),time (us),op\n8,1,50,all_reduce\n8,100,900,all_reduce\n",
    'Step,"a-8gpu - throughput",_runtime\n1,5,1\n2,100,2\n3,101,3\n',
    '{"unit": "tokens/s", "runs": [{"config": {"world_size": 1}, "throughput": 100}]}',
    '{"gpus": 1, "step_time": 0.5}\n{"gpus": 2, "step_time": 0.6}\n',
    '{"format": "jaxscale.bench", "version": 1, "collectives": '
    '[{"devices": 2, "size_bytes": 8, "time": 0.1, "collective": "all_reduce"}]}',
    json.dumps(samples.nccl_report()),
    "run,GPUs,tps,speedup,GBS,s/it\nr1,1,90,1,4096,2\nr2,3,80,2.7,4096,1\nTotal,4,170,,,\n",
    "GPUs,steps,total tokens,hours\n1,50,2B,1:30:00\n2,50,2B,1h 5m\n",
    "GPUs,size (MiB),busbw (GB/s)\n8,512,200\n",
    "layers,hidden,GPUs,TP,PP,link,status,memory,tokens/s\n2,64,8,2,2,8x400Gbit/s,ok,6GiB,9\n"
    "2,64,8,1,1,,oom,,\n",
    "_step,_runtime,global_step,total_tokens,tokens/s,max_mem (GB)\n"
    + "".join(f"{n},{9 * n}.5,{5 * n},{900 * n},100,6\n" for n in range(6)),
]
SEEDS = [text for text, _ in samples.TRAINING.values()] + [samples.nccl(), samples.OSU, *TABLES]
MUTATIONS = [25] * len(SEEDS)
SEEDS += [path.read_text() for path in sorted(Path(__file__).parent.glob("misread/logs/*"))]
MUTATIONS += [5] * (len(SEEDS) - len(MUTATIONS))
NASTY = [
    "0",
    "-1",
    "1e999",
    "9" * 30,
    "nan",
    "0.0",
    "1e-320",
    "\n",
    ",",
    '"',
    "|",
    "{",
    "[",
    "٣",
    "",
]
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def check(path, **flags):
    try:
        result = read(path, **flags)
    except InputError as error:
        assert str(error)
        return
    assert len(result.runs) or len(result.collectives)
    for frame in (result.runs, result.collectives):
        for name in {"devices", "throughput", "step_time", "time", "size_bytes"} & set(frame):
            values = frame[name].dropna().to_numpy(float)
            assert (np.isfinite(values) & (values > 0)).all()


def mutated(text, random):
    """`text` with a few numbers replaced, stretches dropped or repeated, or its end cut off."""
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(text) + 1)
        end = min(start + random.integers(1, 60), len(text))
        numbers = list(re.finditer(r"\d[\d.]*", text))
        choice = random.integers(6)
        if choice < 3 and numbers:
            start, end = numbers[random.integers(len(numbers))].span()
        middle = text[start:end] * 3 if choice == 3 else NASTY[random.integers(len(NASTY))]
        text = text[:start] + middle + (text[end:] if choice < 5 else "")
    return text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_damaged_files_give_rows_or_a_refusal(seed, tmp_path):
    random = np.random.default_rng(seed)
    for _ in range(MUTATIONS[seed]):
        (tmp_path / "file").write_text(mutated(SEEDS[seed], random), encoding="utf-8")
        check(tmp_path / "file")


@seeded
@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"PK\x03\x04", b"\xff\xfe"]), st.binary(max_size=200))
def test_any_bytes_give_rows_or_a_refusal(tmp_path, start, data):
    (tmp_path / "file").write_bytes(start + data)
    check(tmp_path / "file")


KEYS = st.sampled_from(["devices", "throughput", "step", "runs", "format", "version", "0", "1", ""])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | KEYS | st.just("jaxscale.fit")


@seeded
@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=20
    )
)
def test_any_json_gives_rows_or_a_refusal(tmp_path, document):
    (tmp_path / "file").write_text(json.dumps(document))
    check(tmp_path / "file")


@seeded
@given(st.text("0123456789.,=e-+ sitmk/", max_size=12))
def test_any_typed_run_gives_a_row_or_a_refusal(text):
    with contextlib.suppress(InputError):
        runs = parse_runs(["4=" + text]).runs
        assert 0 < runs.iloc[0, 1] < np.inf


# At this length, a search that restarted from every position would run for many minutes.
@pytest.mark.parametrize("filler", [" ", "1", "1,", "a", "-", "(", "|", "1 "])
@pytest.mark.parametrize(
    "opening", ["devices,throughput\n1,", "# nThread 1\nalgbw busbw\n", "DLL 2024-01-01 10:00 - "]
)
def test_long_repetitions_do_not_stall_a_parser(opening, filler, tmp_path):
    (tmp_path / "file").write_text(opening + filler * 200_000 + "x\n")
    check(tmp_path / "file")


def workbook_bomb():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * (limits.FREE_DECOMPRESSED_BYTES + 1))
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"devices,throughput\n" + b"1,2\n" * (limits.MAX_ROWS + 1000), "250,000 rows"),
        (lambda: b"x" * (limits.MAX_LINE_BYTES + 1), "line over 16 MiB"),
        (lambda: gzip.compress(b"x" * 2**22 + b"\n") * 20, "limit for gzip"),
        (lambda: b"[" * 100_000, "nested over"),
        (lambda: b'{"a":' * 200 + b"1" + b"}" * 200, "nested over"),
        (lambda: b"devices,throughput\n2000000,5\n", "at most 1,048,576"),
        (lambda: b"devices,size_bytes,time\n2,1e15,5\n", "at most 17,592,186,044,416"),
        (workbook_bomb, "limit for a workbook"),
    ],
)
def test_input_past_a_limit_is_refused(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content())
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_reads_as_people_save_it(encoding, pack, write):
    text = "model;GPUs;step time (µs)\nrésnet \u2013 5 €;8;4\u00a0419,5 ± 2\n"
    runs = read(write(pack(text.encode(encoding)))).runs
    assert (runs["model"][0], runs["step_time"][0]) == (
        "résnet \u2013 5 €",
        pytest.approx(4419.5e-6),
    )


@pytest.mark.parametrize("damage", [b"", b"\x96\x8f"], ids=["whole", "cut inside a letter"])
def test_colours_and_bars_are_still_text(damage, write):
    bars = "\x1b[32m 10%|██▏| 3/30\x1b[0m\n" * 2000
    assert len(read(write(damage + (bars + samples.HOROVOD).encode())).runs) == 1
