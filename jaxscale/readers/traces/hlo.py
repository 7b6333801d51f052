"""What XLA's instructions are: compute, a loop around others, or a collective and its size."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from jaxscale.core.units import MAX_DEVICES
from jaxscale.readers.traces.timeline import COMMUNICATION, COMPUTE, Message

_COLLECTIVES = (
    "all-reduce|all-gather|reduce-scatter|(?:ragged-)?all-to-all|collective-permute"
    "|collective-broadcast|async-collective"
)
_LINE = re.compile(r"\s*(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*)")
_SENDS = re.compile(rf"(?:{_COLLECTIVES})|(?:send|recv|barrier-cores)\b")
# Without its text, an instruction is known by its name, which may be that of JAX's primitive.
_PRIMITIVE = re.compile(r"(?:psum\w*|p(?:max|min|permute)|all_gather|all_to_all|reduce_scatter)\b")
_ENCLOSES = re.compile(r"(?:while|conditional|call)(?:\.\d+)?$")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+?(\d{1,3})\w*)\[([\d,]{0,80})\]")
# Groups are listed, or are an iota of [groups, size], or are axes of a mesh.
_LISTED = re.compile(r"replica_groups=\{(\{[\d,{} ]*\})\}")
_IOTA = re.compile(r"replica_groups=\[(\d{1,7}),(\d{1,7})\]<=")
_MESH = re.compile(r"replica_groups=mesh\[([^\]]*)\][^{]*\{([^}]*)\}")


class Instruction(NamedTuple):
    """`kind` is None for one that only encloses others. `world` counts its groups' devices."""

    kind: int | None
    message: Message | None = None
    world: int = 0
    starts: bool = False


def _groups(attributes: str) -> tuple[int, int]:
    """The devices in one group, and in all. Zero where the text does not say."""
    if found := _LISTED.search(attributes):
        return found[1].partition("}")[0].count(",") + 1, found[1].count(",") + 1
    if found := _IOTA.search(attributes):
        return int(found[2]), int(found[1]) * int(found[2])
    if found := _MESH.search(attributes):
        axes = {name: int(size) for name, size in re.findall(r"(\w+)'?=(\d{1,7})", found[1])}
        used = re.findall(r"(\w+)'?(?::\(\d+\)(\d{1,7}))?", found[2])
        return math.prod(int(n or axes.get(axis, 0)) for axis, n in used), math.prod(axes.values())
    return 0, 0


@lru_cache(maxsize=2**16)
def instruction(text: str) -> Instruction:
    """An instruction, by its line of HLO or by its bare name.

    >>> instruction("%psum = bf16[8,64]{1,0} all-reduce(%x), replica_groups=[2,4]<=[8]").message
    Message(collective='all_reduce', size=1024.0, devices=4, members=(), exact=True)
    """
    if not (line := _LINE.match(text)):
        sends = _SENDS.match(text) or _PRIMITIVE.match(text)
        return Instruction(COMMUNICATION if sends else None if _ENCLOSES.match(text) else COMPUTE)
    name, shape, opcode, attributes = line.groups()
    if _ENCLOSES.match(opcode):
        return Instruction(None)
    if not _SENDS.match(opcode):  # a TPU wraps some collectives in fusions and async calls
        wraps = _SENDS.match(name) or re.search(f"calls=%?(?:{_COLLECTIVES})", attributes)
        return Instruction(COMMUNICATION if wraps else COMPUTE)
    (devices, world), starts = _groups(attributes), opcode.endswith("-start")
    collective = opcode.removesuffix("-start").replace("-", "_")
    size = sum(
        int(bits or 8) / 8 * math.prod(int(length) for length in dims.split(",") if length)
        for bits, dims in _ARRAY.findall(shape)
    )
    if collective in ("all_gather", "reduce_scatter") and starts:  # the input, then the output
        size *= devices / (devices + 1)
    elif collective == "reduce_scatter":
        size *= devices
    if world > MAX_DEVICES or collective not in ("all_reduce", "all_gather", "reduce_scatter"):
        return Instruction(COMMUNICATION, world=world * (world <= MAX_DEVICES))
    return Instruction(COMMUNICATION, Message(collective, size, devices), world, starts)


def _fields(messages: Iterable[bytes], *path: int) -> Iterator[Any]:
    """The values at a path of field numbers, in protobuf messages whose schema is not installed."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    for message in messages:
        fields: Any = UnknownFieldSet(Empty.FromString(message))
        values = [field.data for field in fields if field.field_number == path[0]]
        yield from _fields(values, *path[1:]) if path[1:] else values


def programs(xspace: bytes) -> dict[str, dict[str, str]]:
    """The lines of each program that communicates, by `module(id)` and by instruction.

    `ProfileData` does not show the programs. They are statistics of the metadata plane's events.
    """
    from google.protobuf.message import DecodeError
    from jaxlib import xla_client

    planes = (plane for plane in _fields([xspace], 1) if b"/host:metadata" in plane[:32])
    found = {}
    for event in _fields(planes, 4, 2):  # XPlane.event_metadata, and the map's values
        # Another release's program may not load. Its collectives are then known by name alone.
        with suppress(DecodeError, RuntimeError, StopIteration, TypeError, ValueError):
            module = next(_fields([event], 5, 6, 1))  # stats, bytes_value, HloProto.hlo_module
            if re.search(_COLLECTIVES.encode(), module):
                lines = xla_client.XlaComputation(module).as_hlo_text().splitlines()
                matches = filter(None, map(_LINE.match, lines))
                found[next(_fields([event], 2)).decode()] = {m[1]: m[0] for m in matches}
    return found
