"""What a column name or a unit says is being measured: `ms/step`, `tokens/s/GPU`, `epoch time`."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple

from jaxscale.core.units import SECONDS_IN, byte_scale, parse_count
from jaxscale.readers.counts import GPU_NAME


class Measure(NamedTuple):
    """How to turn a figure into a column of the runs table."""

    column: str  # throughput or step_time
    unit: str | None = None
    scale: float = 1.0
    inverse: bool = False
    per: str = ""  # device or node, where the rate is not the whole job's
    covers: float = 1  # steps or samples in one time; `scale` allows for it

    def apply(self, values: Any) -> Any:
        """`values` in seconds a step, or in `unit` (still for each `per`)."""
        return 1 / (values * self.scale) if self.inverse else values * self.scale

    @property
    def is_time(self) -> bool:
        """Whether the figure as written is a duration."""
        return self.inverse == (self.column == "throughput")

    @property
    def how(self) -> str:
        """What is done to a figure, in words."""
        steps = {f"for one {self.per}": self.per, "inverted": self.inverse}
        steps[f"times {self.scale:g}"] = self.scale != 1
        return ", ".join(words for words, applies in steps.items() if applies)


RATE = Measure("throughput")
SAMPLES = Measure("throughput", "samples/s")
TOKENS = Measure("throughput", "tokens/s")
SAMPLES_PER_DEVICE = SAMPLES._replace(per="device")
TOKENS_PER_DEVICE = TOKENS._replace(per="device")
SECONDS = Measure("step_time")
MILLISECONDS = Measure("step_time", scale=1e-3)
STEPS = Measure("step_time", inverse=True)
FLOPS, BYTES = "FLOP/s", "bytes/s"  # rates of the hardware, which count no training data

# In a column's name, a lone d or w is no unit.
_TIME_UNITS = {word: seconds for word, seconds in SECONDS_IN.items() if word not in ("d", "w")}
TIME_SUFFIXES = SECONDS_IN | {"m": 60}  # after a figure, m is minutes
_NOUNS = {
    "samples/s": "samples?|images?|imgs?|ims?|sequences?|seqs?|examples?|ex|sentences?|sents?"
    "|frames?|videos?|clips?|records?|instances?|utterances?|graphs?",
    "tokens/s": "tokens?|toks?|tks?|words?",
    "steps/s": "(?:global ?)?steps?|iterations?|iters?|its?|(?:mini ?)?batch(?:es)?|updates?",
    "epochs/s": "epochs?",
    "items/s": "items?",
}
MULTIPLIERS = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
_CHINESE = {
    "吞吐率": "throughput", "吞吐量": "throughput", "吞吐": "throughput", "速度": "speed",
    "单卡": "per gpu", "每卡": "per gpu", "卡数": "num gpus", "节点数": "num nodes",
    "节点": "nodes", "机器数": "num nodes", "数量": "num", "加速比": "speedup", "模型": "model",
    "单步耗时": "step time", "耗时": "time", "毫秒": "ms", "秒": "s", "样本": "samples",
}  # fmt: skip

_TIME = "|".join(_TIME_UNITS)
_NOUN = "|".join(_NOUNS.values())
_MANY = "|".join(MULTIPLIERS)
_DEVICE = "gpus?|devices?|dev|chips?|cards?|tpus?|[nhx]pu|gcd|accelerator|worker|rank|replica|core"
_DEVICE += rf"|proc(?:ess)?|accel|dp(?: rank| replica)?|{GPU_NAME}|v\d ?[ep]?|gaudi ?\d?|[345]090"
_NODE = "node|host|machine|server|instance|vm|dgx|hgx"
_DURATION = "time|timing|duration|latency|cost"
_RATE = re.compile(
    rf"\b(?:({_MANY})s? ?(?:of )??)??({_NOUN}|(?<!per )[st](?= per s\b))"
    rf"(?: ?per ?(?:{_DEVICE}|{_NODE})(?: \d+ ?gb?)?)? ?per ?({_TIME})(?:\b|per)"
)
_LOOSE_RATE = re.compile(
    rf"\b(?:({_MANY}) ?)??({_NOUNS['samples/s']}|{_NOUNS['tokens/s']}) (s|sec)\b"
)
_COUNT = rf"(\d{{1,9}}) ?({_MANY})? ?"
_TIME_WORD = rf"\b(?:{_TIME}|{_DURATION}|runtime)\b"
_TIME_PER = re.compile(rf"{_TIME_WORD}.*? ?per ?(?:{_COUNT})?(?:train(?:ing)? )?({_NOUN})\b")
_TIME_FOR = re.compile(rf"{_TIME_WORD}.*?\b{_COUNT}(?:train(?:ing)? )?({_NOUN})\b")
_AVERAGED = re.compile(r"\b(?:avg|average|averaged|mean|median)\b.*\b(?:over|across|last) \d")
_TIME_OF_MANY = re.compile(rf"\b{_COUNT}({_NOUN}) (?:\w+ )?{_TIME_WORD}")
_ONE = "step|iter|iteration|batch|epoch"
_TIME_OF = re.compile(
    rf"\b({_NOUNS['steps/s']}|epoch) ?(?:{_DURATION})|\b({_ONE}) (?:in )?(?:{_TIME})$"
)
_LONG = "minutes|mins?|hours?|hrs?|days?|weeks?"
_WHOLE_RUN = re.compile(
    r"\b(?:(?:train(?:ing)?|total|wall(?: ?clock)?|elapsed|run|job|completion) ?(?:time|duration)"
    r"|time ?to ?(?:train|solution|finish|complete|converge))"
    # No step takes minutes, so whatever is counted in them is the whole run.
    r"|^(?:(?:estimated|est|projected|total|train|training|run|wall|clock|elapsed|time|duration|eta"
    rf"|in) )*+(?:{_LONG}|h|total seconds|eta)(?: (?:total|to \w+|elapsed|needed|taken|per run))?$"
)
_PER_DEVICE = re.compile(
    rf"(?:per ?|\b(?:each|one|single) )(?:{_DEVICE})\b|\bdevice per (?:{_NOUN})\b|\btgs\b"
)
# A rate over a product or with negative powers: `/(s*GPU)`, `/GPU-hour`, `s^-1 GPU^-1`.
_OVER_PRODUCT = re.compile(r"/ ?(?:\((\w+) (?:x )?|\(?(\w+) ?[*\u00b7\u00d7\u22c5] ?)(?=[a-zA-Z])")
_OVER_DEVICE_TIME = re.compile(rf"\bper ({_DEVICE}|{_NODE}) ({_TIME})\b")
_NEGATIVE_POWER = re.compile(r"(\w+) ?(?:\^ ?[-\u2212]|\u2212)1\b")
_FLOPS = re.compile(r"\b(?:([kmgtp])(?:ilo|ega|iga|era|eta)? ?)?flop|\b([gtp])f per s")
_BYTE_RATE = re.compile(
    r"(?i)(?<![a-z])((?:[kmgt]i?)?(?:byte|bit)s?|[kmgt]i?b)"
    rf"(?:ps\b|(?:/(?:{_DEVICE}))?(?:/|[ _]per[ _])({_TIME})(?![a-z]))"
)
_OTHER_RATE = re.compile(
    rf"\b(?!(?:{_MANY}|{_DEVICE}|{_NODE}|throughput|speed|rate|num|train|total|avg|mean)\b)"
    rf"([a-z]+)(?: per (?:{_DEVICE}|{_NODE}))? per ({_TIME})\b"
)
_COUNTED = re.compile(rf"(?:(?:{_MANY}) ?)?(?:{_NOUN})(?: per (?:{_DEVICE}))?")
_SHARE = re.compile(r"\b(?:[mh]fu|utili[sz]ation|efficiency|percent|pct)\b")
_TIME_ALONE = re.compile(rf"\b(?:{_DURATION}|runtime|elapsed|dt)\b|(?<!per )\b(?:{_TIME})$")
_NAMED_RATES = {
    r"\b(?:tps|wps|tgs)\b|\btokens? throughput": TOKENS,
    r"\b(?:ips|fps)\b|\b(?:sample|image)s? throughput": SAMPLES,
    r"throughput|\b(?:tput|thpt|speed|qps)\b|^(?:rate|perf|performance)$": RATE,
    rf"^(?:model |achieved )?[tgp]flop.*\b(?:{_DEVICE})\b|^per (?:{_DEVICE}) [tgp]flop": RATE,
}


@lru_cache(maxsize=4096)
def phrase(text: str) -> str:
    """Lower-case words, with `/` and `#` spelled out.

    >>> phrase("# GPUs"), phrase("SeqLen (T)"), phrase("tok/s")
    ('num gpus', 'seq len t', 'tok per s')
    """
    text = unicodedata.normalize("NFKC", text[-300:])
    if not text.isascii():
        for word, english in _CHINESE.items():
            text = text.replace(word, f" {english} ")
    text = _OVER_PRODUCT.sub(r"/\1\2/", text)
    text = _NEGATIVE_POWER.sub(r"/\1", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return " ".join(re.findall(r"[^\W_]+", text.replace("/", " per ").replace("#", " num ")))


def time_scale(text: str) -> float | None:
    """Seconds in the last time unit that `text` names."""
    return next(filter(None, map(_TIME_UNITS.get, reversed(phrase(text).split()))), None)


def _unit_of(noun: str) -> str:
    short = {"s": "samples/s", "t": "tokens/s"}
    return short.get(noun) or next(u for u, names in _NOUNS.items() if re.fullmatch(names, noun))


def _measure(unit: str, scale: float, is_time: bool) -> Measure:
    """For a rate in `unit`, or else for the time that one of what it counts takes."""
    if unit == "steps/s":
        return Measure("step_time", scale=scale, inverse=not is_time)
    return Measure("throughput", unit, scale, inverse=is_time)


def multiplier(text: str) -> float:
    """The factor in `throughput (k)`, `(x1000)` or `millions of`, else 1."""
    if power := re.search(r"\b10 ?\^ ?(\d)\b|\b1e(\d)\b", text):
        return 10.0 ** int(power[1] or power[2])
    words = phrase(text.replace("\u00d7", "x"))
    if found := re.search(r"\b(thousand|million|billion)s?\b|\b([kmb])(?: per s(?:ec)?)?$", words):
        return MULTIPLIERS[found[1] or found[2]]
    return 1e3 if re.search(r"\bx ?1 ?000\b", words) else 1.0


def per_what(text: str) -> str:
    """`device` or `node` where `text` says that a rate is for one of them, else nothing."""
    words = phrase(text)
    if _PER_DEVICE.search(words):
        return "device"
    return "node" if re.search(rf"per ?(?:{_NODE})\b", words) else ""


def stated_measure(text: str) -> Measure | None:
    """The measure that `text` spells out in full, as `images per second` does."""
    words, seconds = phrase(text), time_scale(text) or 1
    words = _OVER_DEVICE_TIME.sub(r"per \2 per \1", words)
    if found := _RATE.search(words) or _LOOSE_RATE.search(words):
        factor = MULTIPLIERS[found[1]] if found[1] else multiplier(text)
        rate = _measure(_unit_of(found[2]), factor / (time_scale(found[3]) or 1), is_time=False)
        return rate._replace(per=per_what(words)) if rate.column == "throughput" else rate
    # In `step time over 100 steps`, the count is only of the steps that were averaged.
    single = _TIME_OF.search(re.sub(rf"\b{_COUNT}(?:{_NOUN})\b", "", words))
    many = None if single else _TIME_FOR.search(words) or _TIME_OF_MANY.search(words)
    if found := _TIME_PER.search(words) or many:
        count = (int(found[1] or 1) or 1) * MULTIPLIERS.get(found[2], 1)
        count = 1 if found is many and _AVERAGED.search(words) else count
        return _measure(_unit_of(found[3]), seconds / count, is_time=True)._replace(covers=count)
    if single:
        return _measure(_unit_of(single[1] or single[2]), seconds, is_time=True)
    return None


def other_rate(text: str) -> Measure | None:
    """A rate of FLOPs, of bytes, or of something unknown, which keeps its own name.

    >>> [other_rate(text)[1:3] for text in ("TFLOP/s", "speed (MiB/s)", "k atoms/min")]
    [('FLOP/s', 1000000000000.0), ('bytes/s', 1048576.0), ('atoms/min', 1000.0)]
    """
    words = phrase(text)
    if found := _FLOPS.search(words):
        unit, scale = FLOPS, parse_count(f"1{found[1] or found[2] or ''}", text)
    elif found := _BYTE_RATE.search(text[-300:]):
        size = byte_scale(found[1]) or byte_scale(found[1].upper()) or 1
        unit, scale = BYTES, size / (time_scale(found[2] or "") or 1)
    elif found := _OTHER_RATE.search(words):
        many = re.search(rf"\b({_MANY})s? (?:of )?$", words[: found.start()])
        unit = f"{found[1]}/{'s' if time_scale(found[2]) == 1 else found[2]}"
        scale = MULTIPLIERS[many[1]] if many else multiplier(text)
    else:
        return None
    return Measure("throughput", unit, scale, per=per_what(text))


def is_share(text: str) -> bool:
    """Whether `text` names a share of something, such as MFU."""
    return "%" in text or bool(_SHARE.search(phrase(text)))


def is_duration(text: str) -> bool:
    """Whether `text` names a time, of whatever it may be."""
    return bool(_TIME_ALONE.search(phrase(text)))


def says_whose(text: str) -> bool:
    """Whether `text` says that a rate is of one device or node, or of the whole job."""
    return bool(per_what(text) or re.search(r"\b(?:job|total|global|aggregate)\b", phrase(text)))


@lru_cache(maxsize=4096)
def measure_of(text: str) -> Measure | None:
    """The measure that a column name or a unit stands for, or None.

    >>> measure_of("Throughput (k tokens/s/GPU)")[:5]
    ('throughput', 'tokens/s', 1000.0, False, 'device')
    >>> measure_of("ms/step").apply(250), measure_of("it/s").apply(4)
    (0.25, 0.25)
    """
    if stated := stated_measure(text):
        return stated
    words = phrase(text)
    if _WHOLE_RUN.search(words):
        return _measure("runs/s", time_scale(text) or 1, is_time=True)
    measure = next((m for name, m in _NAMED_RATES.items() if re.search(name, words)), None)
    if measure is RATE:
        if other := other_rate(text):
            return other
        if noun := re.search(r"\b(tokens?|samples?|images?)\b", words):
            measure = RATE._replace(unit=_unit_of(noun[1]))
        elif is_share(text) or is_duration(text):
            return None
    return measure and measure._replace(scale=measure.scale * multiplier(text), per=per_what(text))


def refine(measure: Measure, unit: str) -> Measure | None:
    """`measure`, given the unit written beside one figure. None where the two do not agree."""
    if not unit:
        return measure
    if measure.is_time and (seconds := TIME_SUFFIXES.get(phrase(unit))):
        return measure._replace(scale=seconds / measure.covers)
    if not measure.is_time and unit.lower() in MULTIPLIERS:
        return measure._replace(scale=MULTIPLIERS[unit.lower()])
    stated = measure_of(unit)
    if stated is None and not measure.is_time:
        # Beside a rate, `images` is images a second. A lone letter may be any of several things.
        counted = _COUNTED.fullmatch(phrase(unit))
        stated = other_rate(unit) or (stated_measure(unit + "/s") if counted else None)
    if stated is None or (measure.unit and stated.unit != measure.unit):
        return None
    return stated._replace(per=stated.per or measure.per) if stated.unit else stated
