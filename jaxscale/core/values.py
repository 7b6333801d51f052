"""The kinds of value that a column can hold: how each is typed, spelt and bounded."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from jaxscale.core import units
from jaxscale.core.errors import InputError

_MAX_MESSAGE_BYTES = 2**44
_MAX_BATCH = 2**40
# Below these, a bare figure was surely meant in gigabytes, or in TFLOP/s.
LEAST_MEMORY, _LEAST_FLOPS = 1e6, 1e9
_YES, _NO = "1|true|yes|y|on|enabled", "0|false|no|n|off|disabled|none"


class Values(NamedTuple):
    """One kind of value.

    Attributes:
        metavar: its name in a flag's help.
        parse: checks what was typed. It takes that, and the place to blame.
        type: a switch is held as 1 or 0, so that NaN can stand for unknown.
        words: each word that it may be, and a pattern for its spellings.
        zero: whether a number may be zero.
    """

    metavar: str
    parse: Callable[[Any, str], Any]
    type: Literal["real", "whole", "switch", "text"] = "real"
    words: Mapping[Any, str] | None = None
    most: float | None = None
    zero: bool = False

    def or_zero(self) -> "Values":
        """The same kind, with zero allowed."""

        def parse(value: Any, place: str) -> Any:
            return 0 if value in (0, "0") else self.parse(value, place)

        return self._replace(parse=parse, zero=True)

    def word(self, text: str) -> Any:
        """`text` as a table holds it. None for a word that it cannot hold.

        >>> SHARDING.word("ZeRO-3"), SWITCH.word("yes"), PRECISION.word("int3")
        ('fsdp', 1, None)
        """
        if self.words is None:
            return text.lower() if self in (FRAMEWORK, LOWER_CASE) else text
        return _spelt(self.words, text)


def _spelt(words: Mapping[Any, str], text: str) -> Any:
    key = re.sub(r"[\W_]", "", text[:300].removesuffix(".0").lower())
    return next((word for word, pattern in words.items() if re.fullmatch(pattern, key)), None)


def choice(metavar: str, words: Mapping[Any, str], type: Any = "text") -> Values:
    """One of `words`, whose patterns match a spelling with its case and punctuation gone."""

    def parse(value: Any, place: str) -> Any:
        if (word := _spelt(words, str(value))) is None:
            names = ["true", "false"] if type == "switch" else words
            raise InputError(f"{place}: unknown value {value!r}. Write {' or '.join(names)}.")
        return word

    return Values(metavar, parse, type, words, zero=True)


def text(metavar: str) -> Values:
    """Any text."""
    return Values(metavar, lambda value, _: str(value), "text")


def _whole(most: int) -> Values:
    return Values(
        "N", lambda value, place: units.parse_whole(value, place, most), "whole", most=most
    )


def _parse_samples(value: Any, place: str) -> int:
    try:
        return units.parse_whole(value, place, _MAX_BATCH)
    except InputError as error:
        hint = "A batch counts samples (sequences), not tokens: see --global-batch-tokens."
        raise InputError(f"{error} {hint}") from None


def _parse_memory(value: Any, place: str) -> float:
    size = units.parse_bytes(value, place)
    if size < LEAST_MEMORY:
        raise InputError(f"{place}: {value} is {units.format_bytes(size)}. Write it as 80GiB.")
    return size


def _parse_flops(value: Any, place: str) -> float:
    peak = units.parse_count(value, place)
    if peak < _LEAST_FLOPS:
        raise InputError(f"{place}: {value} FLOP/s is no accelerator. Write 989T for 989 TFLOP/s.")
    return peak


def _parse_unit(value: Any, place: str) -> str:
    if str(value).lower() not in ("samples/s", "tokens/s"):
        raise InputError(
            f"{place}: unknown value {value!r}. Write samples/s or tokens/s. Any other unit goes "
            "beside its figure or in its header, as in 150TFLOP/s/GPU."
        )
    return str(value).lower()


def _parse_framework(value: Any, place: str) -> str:
    from jaxscale.core.frameworks import parse_framework  # `--help` need not load them

    return parse_framework(value, place)


def _parse_model(value: Any, _: str) -> str:
    from jaxscale.core.catalogue.models import described  # nor the catalogue

    return described(value)


NUMBER = Values("N", units.parse_number)
WHOLE = Values("N", units.parse_whole, "whole")
DEVICES, STEPS, MESSAGE = _whole(units.MAX_DEVICES), _whole(10**15), _whole(_MAX_MESSAGE_BYTES)
SAMPLES = Values("N", _parse_samples)  # a log may give a mean
LENGTH = Values("N", units.parse_length)
COUNT = Values("COUNT", units.parse_count)
PARAMS = Values("COUNT", units.parse_params)
FLOPS = Values("COUNT", _parse_flops)
SHARE = Values("SHARE", units.parse_share, most=1, zero=True)
SECONDS = Values("TIME", units.parse_duration)
BYTES = Values("SIZE", units.parse_bytes)
MEMORY = Values("SIZE", _parse_memory)
BANDWIDTH = Values("SPEED", units.parse_bandwidth)
RATE_UNIT = Values("RATE", _parse_unit, "text")  # a table may hold other rates too
FRAMEWORK = Values("NAME", _parse_framework, "text")
MODEL = Values("NAME|FILE", _parse_model, "text")
LOWER_CASE = text("NAME")

SWITCH = choice("", {1: _YES, 0: _NO}, "switch")
TRUTH = choice("", {True: _YES, False: _NO})
SCALING = choice("KIND", {"weak": "weak", "strong": "strong"})
SHARDING = choice(
    "KIND",
    {
        "none": f"{_NO}|noshard|ddp|dp|zero0|stage0",
        "zero1": "(?:zero)?(?:stage)?1|dist(?:ributed)?opt(?:imizer)?",
        "zero2": "(?:zero)?(?:stage)?2|shardgradop",
        "fsdp": "(?:zero)?(?:stage)?3|fsdp[12]?|fullshard",
    },
)
RECOMPUTE = choice(
    "KIND", {"none": _NO, "selective": "selective|sac|partial", "full": f"{_YES}|full|all"}
)
_FLOATS = {
    "fp32": "(?:fp|f|float|tf)?32(?:true)?",
    "fp16": "(?:amp)?(?:fp|f|float)?16(?:mixed|true)?|half|amp",
    "bf16": "(?:amp)?(?:bf|bfloat)16(?:mixed|true)?",
    "fp8": "(?:amp)?(?:mx)?(?:fp|f|float)8(?:e[45]m[23]|hybrid|mx|cs)?",
}
DTYPE = choice("TYPE", _FLOATS)
PRECISION = choice("TYPE", _FLOATS | {"fp4": "(?:mx|nv)?(?:fp|f|float)4"})
OPTIMIZER = choice(
    "NAME",
    {
        "adamw-torch": "adamw?(?:torch|hf)(?:xla|npu)?(?:fused)?",
        "adamw": "(?!adam$)(?:paged|(?:distributed)?fused|deepspeedcpu)?adamw?(?:apex|pax)?"
        "(?:fused|32bit)?",
        "adam": "adam",
        "adamw-bf16": "adamw?bf16",
        "adamw-8bit": "(?:paged)?adamw?(?:bnb|torch)?8bit|8bitadamw?",
        "adafactor": "adafactor",
        "muon": "(?:dist)?muon",
        "sgd": "sgd",
    },
)
ADAPTER = choice(
    "KIND", {"none": f"{_NO}|null|full(?:ft|finetun(?:e|ing))?", "lora": "lora", "qlora": "qlora"}
)
LORA_TARGETS = choice(
    "KIND",
    {  # or the modules' names, in any order
        "qv": "(?:[qv](?:proj)?){2}",
        "attention": "attention|attn|(?:(?:[qkvo]|out(?:put)?)(?:proj)?){4}",
        "all": "all(?:linear)?|(?:(?:[qkvo]|output|gate|up|down)(?:proj)?){7}",
    },
)
WEIGHT_DTYPE = choice(
    "TYPE",
    {"fp32": _FLOATS["fp32"], "bf16": f"{_FLOATS['bf16']}|fp16|float16", "fp8": _FLOATS["fp8"]},
)
OFFLOAD = choice("KIND", {"none": _NO, "optimizer": "optim(?:i[sz]er)?|cpu", "all": "all|both"})
SCHEDULE = choice(
    "KIND",
    {
        "1f1b": "(?:interleaved)?1f1b|interleaved",
        "gpipe": "gpipe|afab",
        "zero-bubble": "(?:interleaved)?zerobubble|zb(?:h?1p?)?",
        "dualpipe": "dualpipe",
    },
)
DISPATCHER = choice("KIND", {"all-to-all": "alltoall|a2a", "deepep": "deepep|hybridep|flex"})
STATUS = choice(
    "KIND",
    {
        "ok": "ok|success(?:ful)?|succeeded|finished|completed?|done|pass(?:ed)?",
        "oom": "(?:cuda)?(?:oom|outofmemory)",
    },
)
MEMORY_KIND = choice(
    "KIND",
    {
        "allocated": "(?:max|peak)?(?:allocated|active)",
        "reserved": "(?:max|peak)?(?:reserved|cached)",
        "device": "device|nvidiasmi|smi",
    },
)
