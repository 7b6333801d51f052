"""Quantities as people type and read them. Inside the library: seconds, bytes, bytes a second.

Each parser takes text with a unit or a bare number in base units, and `name`, the flag or place to
blame. Each returns a finite number above zero or raises InputError.
"""

import math
import re
from collections.abc import Callable, Iterable

from jaxscale.core.errors import InputError

# The rates of reinforcement learning, whose steps include generation.
GENERATING_UNITS = ("prompts/s", "rounds/s")
MAX_DEVICES = 2**20
DTYPE_BYTES = {
    **dict.fromkeys(("fp32", "float32", "f32"), 4),
    **dict.fromkeys(("bf16", "bfloat16", "fp16", "float16", "f16"), 2),
    **dict.fromkeys(("fp8", "float8", "f8"), 1),
}

# Below these, a bare number was surely meant in gigabytes, or in millions.
_LEAST_BANDWIDTH, _LEAST_PARAMS = 1e5, 1000
_QUANTITY = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(.*)")
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_BINARY_PREFIXES = {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
SECONDS_IN = {
    **dict.fromkeys(("ns", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(
        ("us", "\u00b5s", "\u03bcs", "usec", "usecs", "microsecond", "microseconds"), 1e-6
    ),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}


def _parse(
    value: str | float, name: str, scale_of: Callable[[str], float | None], remedy: str
) -> float:
    match = _QUANTITY.fullmatch(str(value).strip())
    scale = scale_of(match[2]) if match else None
    if match is None or scale is None:
        raise InputError(f"{name}: cannot read {str(value)!r}. {remedy}")
    number = float(match[1].replace("_", "")) * scale
    if not 0 < number < math.inf:
        raise InputError(f"{name}: {value} is not a finite number above zero. {remedy}")
    return number


def byte_scale(unit: str) -> float | None:
    """Bytes in `unit`. None where it could mean bits or bytes, as `gb` and `G` could."""
    match = re.fullmatch(r"(?i)([kmgt]i|[kmgtp]?)(bits?|bytes?|b)", unit)
    if match is None:
        return None if unit else 1.0
    prefix, base = match.groups()
    if base == "b" and prefix.islower():
        return None
    bits = base == "b" or base.lower().startswith("bit")
    return (_PREFIXES | _BINARY_PREFIXES)[prefix.lower()] / (8 if bits else 1)


def _bandwidth_scale(unit: str) -> float | None:
    match = re.fullmatch(r"(.+?)(?:/s|/sec|ps)|(.*bit)|", unit)
    return byte_scale(match[1] or match[2] or "") if match else None


def parse_number(value: str | float, name: str) -> float:
    """A plain number above zero."""
    return _parse(value, name, {"": 1.0}.get, "Write a plain number, such as 0.1 or 3e-4.")


def parse_count(value: str | float, name: str) -> float:
    """A count such as `7B`, `2T`, `4Mi` or `3e8`.

    >>> parse_count("7B", "--params")
    7000000000.0
    """
    scales = _PREFIXES | _BINARY_PREFIXES | {"b": 1e9}
    return _parse(value, name, lambda unit: scales.get(unit.lower()), "Write 110M, 7B, 1T or 3e8.")


def parse_params(value: str | float, name: str) -> float:
    """The parameters in a model. `7` is refused, since it was surely meant as `7B`."""
    count = parse_count(value, name)
    if not _LEAST_PARAMS <= count <= 1e15:
        size = "few" if count < _LEAST_PARAMS else "many"
        raise InputError(f"{name}: {value} parameters are too {size}. Write 110M, 7B or 3e8.")
    return count


def parse_whole(value: str | float, name: str, most: int = 2**53) -> int:
    """A whole number from 1 to `most`."""
    remedy = f"Write a whole number from 1 to {most:,}." if most < 2**53 else "Write it in digits."
    number = _parse(value, name, {"": 1.0}.get, remedy)
    if not number.is_integer() or number > most:
        problem = "is too large" if number > most else "is not a whole number"
        raise InputError(f"{name}: {value} {problem}. {remedy}")
    return int(number)


def parse_length(value: str | float, name: str) -> int:
    """Tokens in a sequence. As people use it for a context's length, `128k` is 128 x 1,024.

    >>> parse_length("128k", "--sequence-length"), parse_length("2048", "--sequence-length")
    (131072, 2048)
    """
    scales = {"": 1.0, "k": 2.0**10, "ki": 2.0**10, "m": 2.0**20, "mi": 2.0**20}
    number = _parse(value, name, lambda unit: scales.get(unit.lower()), "Write 8192 or 8k.")
    return parse_whole(number, name)


def parse_wholes(text: str, name: str, most: int = MAX_DEVICES) -> list[int]:
    """A comma-separated list of whole numbers, such as `64,256`."""
    return [parse_whole(part, name, most) for part in text.split(",")]


def parse_bytes(value: str | float, name: str) -> float:
    """A size such as `14GB` or `25MiB`. GB is 10^9 bytes and Gb is 10^9 bits."""
    return _parse(value, name, byte_scale, "Write 14GB, 25MiB or a number of bytes.")


def parse_bandwidth(value: str | float, name: str) -> float:
    """A speed in one direction, such as `12.5GB/s` or `8x400Gbit/s`.

    >>> parse_bandwidth("8x400Gbit/s", "--link")
    400000000000.0
    """
    cards = re.fullmatch(r"\s*([1-9]\d{0,3})\s*[x*\u00d7]\s*(.+)", str(value))
    remedy = "Write bits as 100Gbit/s and bytes as 12.5GB/s; several cards as 8x400Gbit/s."
    speed = _parse(cards[2] if cards else value, name, _bandwidth_scale, remedy)
    if speed < _LEAST_BANDWIDTH:
        raise InputError(f"{name}: {value} is only {format_bandwidth(speed)}. {remedy}")
    return speed * (int(cards[1]) if cards else 1)


def parse_duration(value: str | float, name: str) -> float:
    """A time such as `300ms`, `36h` or `14d`."""
    remedy = "Write 300ms, 20s, 90min, 36h or 14d."
    return _parse(value, name, lambda unit: SECONDS_IN.get(unit.lower() or "s"), remedy)


def parse_share(value: str | float, name: str) -> float:
    """A fraction from 0 to 1, or a percentage with its sign. Unlike the others, it may be zero."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise InputError(f"{name}: {text!r} is not a share. Write a fraction from 0 to 1, as 0.9.")
    return share


def format_number(value: float) -> str:
    """Three significant figures, or a whole number with separators.

    >>> [format_number(x) for x in (0.01234, 12.0, 45678.9, 2.5e9)]
    ['0.0123', '12', '45,679', '2.5e+09']
    """
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def significant(value: float, digits: int) -> float:
    """`value`, rounded to this many significant figures."""
    return float(f"{value:.{digits}g}")


def known_digits(value: float, low: float, high: float) -> list[float]:
    """A positive figure and its interval, without the digits that the interval leaves open.

    >>> known_digits(16_230_344, 6_481_002, 18_436_844), known_digits(8732.4, 8611.2, 8790.9)
    ([16000000.0, 6500000.0, 18000000.0], [8730.0, 8610.0, 8790.0])
    """
    if not 0 < low < high < math.inf:
        return [value, low, high]
    place = math.floor(math.log10((high - low) / 3))
    figures = (value, low, high)
    return [significant(x, max(math.floor(math.log10(x)) - place + 1, 2)) for x in figures]


def _with_unit(value: float, units: tuple[tuple[float, str], ...]) -> str:
    scale, unit = next((pair for pair in units if abs(value) >= pair[0] * 0.9995), units[-1])
    return format_number(value / scale) + unit


def format_count(value: float) -> str:
    """A count as `110M` or `7B`."""
    return _with_unit(value, ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1, "")))


def format_bytes(value: float) -> str:
    """A size in powers of ten."""
    return _with_unit(value, ((1e12, " TB"), (1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B")))


def format_bandwidth(value: float) -> str:
    """A speed in bytes a second."""
    return format_bytes(value) + "/s"


def format_duration(value: float) -> str:
    """A time in the unit that suits it.

    >>> [format_duration(x) for x in (0.245, 75, 5400, 3e5)]
    ['245 ms', '75 s', '90 min', '3.47 days']
    """
    for scale, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if value >= 2 * scale:
            return f"{format_number(value / scale)} {unit}"
    return _with_unit(value, ((1, " s"), (1e-3, " ms"), (1e-6, " µs"))) if value else "0 s"


def plural(count: float, noun: str) -> str:
    """`1 node`, `2 nodes`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_gib(size: float) -> str:
    """Bytes as frameworks and `nvidia-smi` count them."""
    return f"{format_number(size / 2**30)} GiB"


def listing(items: Iterable[object], most: int = 12, joint: str = ", ") -> str:
    """The first few different `items`, and how many more there are."""
    texts = [text[:200] for text in dict.fromkeys(map(str, items))]
    more = f"{joint}and {len(texts) - most:,} more" if len(texts) > most else ""
    return joint.join(texts[:most]) + more
