"""The OSU micro-benchmarks' `osu_allreduce`."""

import math
import re

from jaxscale.core.errors import InputError
from jaxscale.readers.logs import launch
from jaxscale.readers.logs.log import Format, Log, LoggedSweep, rank_facts

_TITLE = re.compile(r"# OSU (\S[^\n]{0,80}?) Test")
_ROW = re.compile(r"(?:\S{1,80}: ?)?\s*+(\d{1,15})\s++(\d{1,12}\.\d\d++)(?:\s.*)?", re.ASCII)
_RANK = re.compile(r"MPI startup\(\): (\d{1,7}) ++\d++ ++(\S{1,100})", re.ASCII)


def _is_all_reduce(title: str) -> bool:
    return "Allreduce" in title and "Non-blocking" not in title and "Persistent" not in title


def _read(log: Log) -> list[LoggedSweep]:
    sweeps: list[tuple[str, LoggedSweep]] = []
    ranks: dict[str, str] = {}
    rank_line, transport = 0, launch.transport(log)
    for number, line in log.lines():
        if title := _TITLE.search(line):
            facts = rank_facts(list(ranks.values()), rank_line) | {"transport": transport}
            sweeps.append((title[1], LoggedSweep([], facts)))
            ranks = {}
        elif rank := _RANK.search(line):
            ranks[rank[1]], rank_line = rank[2], rank_line if ranks else number
        elif sweeps and (row := _ROW.fullmatch(line)) and int(row[1]) and float(row[2]):
            sweeps[-1][1].rows.append((int(row[1]), float(row[2]) / 1e6, math.nan, number))
    found = [sweep for title, sweep in sweeps if _is_all_reduce(title) and sweep.rows]
    if sweeps and not found:
        titles = sorted({title for title, _ in sweeps})
        is_empty = any(map(_is_all_reduce, titles))
        cause = "has no rows" if is_empty else "is not a blocking all-reduce"
        raise InputError(
            f"{log.name}: OSU's {' and '.join(titles[:4])} test {cause}. Run osu_allreduce."
        )
    return found


FORMAT = Format(
    "OSU", (" Latency Test",), _read, context=("# OSU ", "MPI startup()"), collective=True
)
