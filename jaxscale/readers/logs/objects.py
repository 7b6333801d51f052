"""Figures in the JSON objects and Python dicts that a log holds, whatever their keys' order."""

import re
from collections.abc import Callable

from jaxscale.readers.logs.log import NUMBER, Log, Series

_IS = r"""['"] ?: *+['"]?"""
_LONGEST = 3000  # characters on each side of a key


def keyed(
    log: Log, key: str, step_key: str, value: str = NUMBER, parse: Callable[[str], float] = float
) -> Series:
    """The value under `key` in each object that also has `step_key`. Both are patterns."""
    find_step = re.compile(rf"""['"](?:{step_key}){_IS}({NUMBER})""", re.ASCII).search
    text, rows = log.text, []
    for match in log.matches(rf"{key}{_IS}({value})"):
        at = match.start()
        start, end = text.rfind("{", max(at - _LONGEST, 0), at), text.find("}", at, at + _LONGEST)
        if text[at - 1] in "'\"" and 0 <= start < end and (step := find_step(text, start, end + 1)):
            rows.append((parse(match[1]), float(step[1]), at))
    return log.series_at(rows)
