"""nccl-tests and rccl-tests: the printed tables of every generation, and the JSON of `-J`."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxscale.core.errors import InputError
from jaxscale.readers.logs import launch
from jaxscale.readers.logs.log import Fact, Format, Log, LoggedSweep, rank_facts

_NAME = re.compile(
    r"\b((?:all_?reduce|all_?gather|reduce_?scatter|alltoallv?|sendrecv|broadcast|reduce|gather|scatter|hypercube)(?:_bias)?)_perf"
)
_RANK = re.compile(
    r"Rank ++(\d{1,7}) ++(?:Group ++(\d{1,7}) ++)?(?:Pid ++\d++ ++)?on ++(\S{1,200}) "
    r"(?:device ++\d++ \[[^]]{0,30}\] ++(\w[\w .()/-]{0,60}))?",
    re.ASCII,
)
_ROW = re.compile(
    r"(?<![\w.])(\d{1,15}+) ++\d{1,15}+ ++(?:float|double|half|bfloat|u?int|char|[bf]p?\d)\w*+"
    r"(?: ++(?P<redop>sum|prod|max|min|avg|mulsum|none))?",
    re.ASCII,
)
_ROOT = re.compile(r" ++(-1|\d{1,7}(?= ))", re.ASCII)
_FIGURE = r"\d{1,12}+(?:\.\d++)?+(?:e[+-]\d\d)?+"
_TIMING = re.compile(rf"\s*+({_FIGURE}) ++({_FIGURE}) ++({_FIGURE})\s++(\S*+)(.*)", re.ASCII)
_GREPPED = re.compile(r"([^\s:]{1,300}\.(?:log|out|txt))[:-]")
_FAILED = re.compile(r"Out of bounds values : ([1-9][0-9]{0,9})")  # where rows do not count them
_ROUNDING = 0.005  # of a printed bandwidth, in GB/s


class _Row(NamedTuple):
    size: float
    time: float  # as printed
    algbw: float
    busbw: float
    wrong: float
    line: int


@dataclass
class _Block:
    """One table of results, and the lines above it."""

    name: str = ""
    certain: bool = False  # whether the benchmark printed the name, and not a script
    ranks: dict[int, tuple[int, str]] = field(default_factory=dict)  # group and host
    rank_line: int | None = None
    header: str = ""
    reduces: bool = True  # to every rank, going by the redop and root columns
    rows: list[_Row] = field(default_factory=list)
    accelerator: Fact = field(default_factory=Fact)
    label: str = ""  # the file name that grep put before each row
    network: Fact = field(default_factory=Fact)


def _timing(block: _Block, size: float, text: str, line: int) -> _Row | None:
    if (match := _TIMING.match(text)) is None:
        return None
    wrong = math.nan
    if "#wrong" in block.header or (not block.header and match[4].isdigit()):
        words = [match[4], *match[5].split()]
        checks = words[:: 8 if "i_min" in block.header else 4][:2]
        counts = [float(word) for word in checks if re.fullmatch(_FIGURE, word, re.ASCII)]
        wrong = min(sum(map(round, counts)), 10**15) if counts else math.nan
    return _Row(size, float(match[1]), float(match[2]), float(match[3]), wrong, line)


def _add_row(block: _Block, row: re.Match[str], line: int) -> float:
    """Add a row. Returns its size if its timings are not on the same line."""
    rest = row.string[row.end() :]
    root, is_bare = _ROOT.match(rest), not block.header and len(rest.split()) == 9
    root = root if root and (root[1] == "-1" or "root" in block.header or is_bare) else None
    if not block.rows:
        block.reduces = row["redop"] not in (None, "none") and (root is None or root[1] == "-1")
    if timing := _timing(block, float(row[1]), rest[root.end() if root else 0 :], line):
        block.rows.append(timing)
    return 0 if timing else float(row[1])


def _label(row: re.Match[str]) -> str:
    found = _GREPPED.match(row.string[: row.start()])
    return found[1] if found else ""


def _starts_again(block: _Block, size: float, label: str) -> bool:
    """Whether a row is of another sweep, where no header says so."""
    if not block.rows:
        return False
    return label != block.label or (not block.header and 0 < size <= block.rows[-1].size)


def _blocks(log: Log) -> list[_Block]:
    blocks, starts = [_Block()], [0]
    waiting = 0.0  # the size of a row whose timings were pushed onto a later line
    for number, line in log.lines():
        block = blocks[-1]
        row = _ROW.search(line[:600])
        if row is None and "NCCL INFO" in line:
            continue
        named = _NAME.search(line) if "_perf" in line and "concluded" not in line else None
        is_header = "algbw" in line and "busbw" in line
        rank = _RANK.search(line) if "Rank " in line else None
        opens = "nThread " in line or (named and "test starting" in line)
        label = _label(row) if row else block.label
        opens = opens or (row and _starts_again(block, float(row[1]), label))
        if (block.rows and (named or is_header or rank or opens)) or (opens and block.ranks):
            blocks.append(block := _Block())
            starts.append(int(log.offset(number)))
        if named and not block.certain:
            block.name, block.certain = named[1], "test starting" in line
        elif rank:
            block.ranks[int(rank[1])] = int(rank[2] or 0), rank[3]
            block.rank_line = block.rank_line or number
            block.accelerator = block.accelerator or Fact(rank[4] or math.nan, number)
        elif is_header:
            block.header = line
        elif block.rows and (failed := _FAILED.search(line)) and math.isnan(block.rows[-1].wrong):
            block.rows[-1] = block.rows[-1]._replace(wrong=int(failed[1]))
        elif row:
            block.label = label
            waiting = _add_row(block, row, number)
        elif waiting and (timing := _timing(block, waiting, line.rpartition(": ")[2], number)):
            block.rows.append(timing)
            waiting = 0
    for block, start, end in zip(blocks, starts, [*starts[1:], len(log.text)], strict=True):
        block.network = launch.transport(log.part(start, end))
    return [block for block in blocks if block.rows or block.header or block.ranks]


def _ratio(block: _Block) -> tuple[float, float]:
    """The least and the most that busbw / algbw can be, given their rounding."""
    best = max(block.rows, key=lambda row: row.algbw)
    slack = _ROUNDING if best.busbw < 1000 else 10 * _ROUNDING
    most = (best.busbw + slack) / (best.algbw - slack) if best.algbw > slack else math.inf
    return (best.busbw - slack) / (best.algbw + slack), most


def _group(block: _Block) -> list[str]:
    """The host of each rank in the first group."""
    first = min((group for group, _ in block.ranks.values()), default=0)
    return [host for group, host in block.ranks.values() if group == first]


def _why_not(block: _Block) -> str:
    """Why a block is no use, or nothing if it times an all-reduce."""
    if not any(row.size and row.time for row in block.rows):
        return "a run with no timed rows"
    least, most = _ratio(block)
    named = block.name and not re.match("all_?reduce", block.name)
    if named and (block.certain or least <= 1):
        return f"{block.name}_perf"
    if len(block.ranks) == 1 and least <= 1:
        return "a run on one rank"
    if most < 0.999:
        return f"a gather, scatter or all-to-all (busbw / algbw is {(least + most) / 2:.3g})"
    if not block.reduces:
        return "a collective with no redop, or with a root"
    if most < 1.3 and len(_group(block)) > 2:
        return "a reduce, broadcast or send-receive (busbw equals algbw)"
    return ""


def _sweep(block: _Block) -> LoggedSweep:
    rows = [row for row in block.rows if row.size and row.time]
    best = max(rows, key=lambda row: row.algbw)
    # Times were in milliseconds until 2018.
    in_ms = 900 < best.size / best.time / max(best.algbw, _ROUNDING) / 1e3 < 1100
    in_ms = in_ms and "cputime" not in block.header
    per_second = 1e3 if in_ms else 1e6
    sweep = LoggedSweep([(row.size, row.time / per_second, row.wrong, row.line) for row in rows])
    sweep.bandwidths, sweep.bandwidth_rounding = [row.algbw * 1e9 for row in rows], _ROUNDING * 1e9
    sweep.name = block.label
    least, most = _ratio(block)
    hosts = _group(block)
    if len(hosts) > 1 and least - 1e-3 <= 2 - 2 / len(hosts) <= most + 1e-3:
        sweep.facts = rank_facts(hosts, block.rank_line)
    elif most < 2 and (count := max(math.ceil(2 / (2 - least) - 1e-6), 2)) == math.floor(
        2 / (2 - most) + 1e-6
    ):
        sweep.facts["devices"] = Fact(count, best.line or None, "busbw / algbw, which is 2(n-1)/n")
    sweep.facts |= {"transport": block.network, "accelerator": block.accelerator.map(str.strip)}
    return sweep


def _all_reduces(name: str, blocks: list[_Block]) -> list[LoggedSweep]:
    if found := [_sweep(block) for block in blocks if not _why_not(block)]:
        return found
    others = " and ".join(list(dict.fromkeys(map(_why_not, blocks)))[:5])
    raise InputError(
        f"{name}: holds no all-reduce timings, only {others}. "
        "Run all_reduce_perf on two ranks or more."
    )


def _read(log: Log) -> list[LoggedSweep]:
    blocks = _blocks(log)
    return _all_reduces(log.name, blocks) if blocks else []


def is_report(document: Any) -> bool:
    """Whether a JSON document is what `-J` writes."""
    return (
        isinstance(document, dict)
        and isinstance(document.get("config"), dict)
        and isinstance(results := document.get("results"), list)
        and all(isinstance(row, dict) and "out_of_place" in row for row in results[:1])
        and ("nccl_version" in document or "devices" in document["config"])
    )


def _report_block(document: dict[str, Any]) -> _Block:
    named = _NAME.search(str((document.get("args") or [""])[0]))
    block = _Block(named[1] if named else "", certain=True)
    config = document["config"]
    # One entry stands for a process, and so for each of its devices.
    each = min(int(config.get("nthreads", 1)) * int(config.get("ngpus", 1)), 64)
    for device in config.get("devices", ()):
        first = int(device["rank"]) // each * each
        place = int(device.get("group", 0)), str(device["hostname"])
        block.accelerator = Fact(str(device.get("device_info") or "")[:60] or math.nan)
        block.ranks |= dict.fromkeys(range(first, first + each), place)
    for result in document["results"]:
        halves = [half for half in (result["out_of_place"], result.get("in_place")) if half]
        counts = [int(half["nwrong"]) for half in halves if half.get("nwrong") is not None]
        block.reduces = result.get("redop", "sum") != "none" and int(result.get("root", -1)) < 0
        if halves and (time := halves[0].get("time", halves[0].get("cpu_time"))):
            figures = (result["size"], time, halves[0]["alg_bw"], halves[0]["bus_bw"])
            size, time, algbw, busbw = map(float, figures)
            wrong = sum(counts) if counts else math.nan
            block.rows.append(_Row(size, time, algbw, busbw, wrong, 0))
    return block


def read_report(name: str, document: dict[str, Any]) -> list[LoggedSweep]:
    """The sweep in a JSON report. Its `env`, which may hold secrets, is never looked at."""
    try:
        block = _report_block(document)
        if not all(0 <= x < 1e30 for row in block.rows for x in row[:4]):
            raise ValueError
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{name}: a damaged nccl-tests report. Give its printed output.") from None
    return _all_reduces(name, [block])


FORMAT = Format(
    "nccl-tests",
    (" algbw ", "# nThread ", "  sum  ", "float sum", "float\tsum"),
    _read,
    context=(" Pid ", "  none  ", "_perf"),
    collective=True,
)
