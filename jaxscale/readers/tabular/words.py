"""The usual spelling of settings that are words: `ZeRO-3` is `fsdp`, and `yes` is 1."""

import re
from typing import Any

from jaxscale.core.tables import BOOLEAN_COLUMNS
from jaxscale.readers.measures import phrase

_YES, _NO = "1|true|yes|y|on|enabled", "0|false|no|n|off|disabled|none"
# Matched against a word with its case, spaces and punctuation gone.
SPELLINGS: dict[str, dict[Any, str]] = {
    **dict.fromkeys(BOOLEAN_COLUMNS, {1: _YES, 0: _NO}),  # noqa: RUF024 (never changed)
    "emulated": {True: _YES, False: _NO},
    "sharding": {
        "none": f"{_NO}|noshard|ddp|dp|zero0|stage0",
        "zero1": "(?:zero)?(?:stage)?1|dist(?:ributed)?opt(?:imizer)?",
        "zero2": "(?:zero)?(?:stage)?2|shardgradop",
        "fsdp": "(?:zero)?(?:stage)?3|fsdp[12]?|fullshard",
    },
    "recompute": {"none": _NO, "selective": "selective|sac|partial", "full": f"{_YES}|full|all"},
    "precision": {
        "fp32": "(?:fp|f|float|tf)?32(?:true)?",
        "fp16": "(?:amp)?(?:fp|f|float)?16(?:mixed|true)?|half|amp",
        "bf16": "(?:amp)?(?:bf|bfloat)16(?:mixed|true)?",
        "fp8": "(?:amp)?(?:mx)?(?:fp|f|float)8(?:e[45]m[23]|hybrid|mx|cs)?",
        "fp4": "(?:mx|nv)?(?:fp|f|float)4",
    },
    "status": {
        "ok": "ok|success(?:ful)?|succeeded|finished|completed?|done|pass(?:ed)?",
        "oom": "(?:cuda)?(?:oom|outofmemory)",
    },
    "memory_kind": {
        "allocated": "(?:max|peak)?(?:allocated|active)",
        "reserved": "(?:max|peak)?(?:reserved|cached)",
        "device": "device|nvidiasmi|smi",
    },
}


def canonical(column: str, text: str) -> Any:
    """`text` as the runs table holds it in `column`. None for a word that it cannot hold.

    >>> canonical("sharding", "ZeRO-3"), canonical("gated", "yes"), canonical("precision", "int3")
    ('fsdp', 1, None)
    """
    if column not in SPELLINGS:
        return text.lower() if column in ("transport", "framework") else text
    key = phrase(text.removesuffix(".0")).replace(" ", "")
    return next(
        (word for word, spelt in SPELLINGS[column].items() if re.fullmatch(spelt, key)), None
    )
