"""What XLA's instructions are: compute, a loop around others, or a collective and its size."""

import math
import re
from contextlib import suppress
from functools import cache, lru_cache, partial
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
# The fields that are read of XLA's xplane.proto, hlo.proto and xla_data.proto.
_SCHEMA = {
    "Space": "planes 1 Plane",
    "Plane": "name 2 bytes, events 4 Entry",
    "Entry": "value 2 Event",
    "Event": "name 2 bytes, stats 5 Stat",
    "Stat": "value 6 bytes",
    "Program": "module 1 Module",
    "Module": "computations 3 Computation",
    "Computation": "ops 2 Op, id 5 int",
    "Op": "name 1 bytes, opcode 2 bytes, shape 3 Shape, calls 38 int, groups 49 Group, "
    "list 87 List, iota 92 Iota, mesh 93 MeshAxes",
    "Shape": "type 2 int, dimensions 3 int, parts 4 Shape",
    "Group": "ids 1 int",
    "List": "groups 1 Group, iota 2 Iota",
    "Iota": "count 1 int, size 2 int",
    "MeshAxes": "mesh 1 Mesh, axes 2 AxisRef",
    "Mesh": "axes 1 Axis",
    "AxisRef": "index 1 int, part 2 Axis",
    "Axis": "size 2 int",
}
# Bytes of each PrimitiveType that has more than one.
_WIDTHS = {3: 2, 7: 2, 10: 2, 16: 2, 4: 4, 8: 4, 11: 4, 5: 8, 9: 8, 12: 8, 15: 8, 18: 16}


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


def _collective(opcode: str, size: float, devices: int, world: int) -> Instruction:
    """A collective, from the bytes of its result and the sizes of its groups."""
    name, starts = opcode.removesuffix("-start").replace("-", "_"), opcode.endswith("-start")
    if name in ("all_gather", "reduce_scatter") and starts:  # the input, then the output
        size *= devices / (devices + 1)
    elif name == "reduce_scatter":
        size *= devices
    if not (0 <= devices <= world <= MAX_DEVICES and 0 <= size < 2**47):
        return Instruction(COMMUNICATION)
    sized = name in ("all_reduce", "all_gather", "reduce_scatter")
    return Instruction(
        COMMUNICATION, Message(name, size, devices) if sized else None, world, starts
    )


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
    size = sum(
        int(bits or 8) / 8 * math.prod(int(length) for length in dims.split(",") if length)
        for bits, dims in _ARRAY.findall(shape)
    )
    return _collective(opcode, size, *_groups(attributes))


@cache
def _parser(name: str) -> Any:
    """The class of a message of `_SCHEMA`. Every field reads as a list."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field, pool = descriptor_pb2.FieldDescriptorProto, descriptor_pool.DescriptorPool()
    file = descriptor_pb2.FileDescriptorProto(name="xla")
    for message, fields in _SCHEMA.items():
        add = partial(file.message_type.add(name=message).field.add, label=field.LABEL_REPEATED)
        for key, number, kind in map(str.split, fields.split(",")):
            scalar = {"int": field.TYPE_INT64, "bytes": field.TYPE_BYTES}.get(kind)
            add(name=key, number=int(number), type=scalar, type_name=None if scalar else kind)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _all(message: Any, path: str) -> list[Any]:
    """Every value at a dotted path."""
    found = [message]
    for name in path.split("."):
        found = [value for one in found for value in getattr(one, name)]
    return found


def _bytes(shape: Any) -> float:
    own = _WIDTHS.get(sum(shape.type), 1) * math.prod(map(float, shape.dimensions))
    return sum(map(_bytes, shape.parts)) if shape.parts else own


def _stored_groups(op: Any) -> tuple[int, int]:
    """As `_groups`, from a stored instruction."""
    if listed := _all(op, "groups") + _all(op, "list.groups"):
        return len(listed[0].ids), sum(len(group.ids) for group in listed)
    if iota := _all(op, "iota") + _all(op, "list.iota"):
        return sum(iota[0].size), sum(iota[0].size) * sum(iota[0].count)
    if sizes := dict(enumerate(_all(op, "mesh.mesh.axes.size"))):
        axes = _all(op, "mesh.axes")
        used = (sum(_all(axis, "part.size")) or sizes.get(sum(axis.index), 0) for axis in axes)
        return math.prod(used), math.prod(sizes.values())
    return 0, 0


def _program(stored: bytes) -> dict[str, Instruction]:
    found, inside = {}, {}
    for computation in _all(_parser("Program").FromString(stored), "module.computations"):
        for op in computation.ops:
            name, opcode = (b"".join(text).decode() for text in (op.name, op.opcode))
            if _SENDS.match(opcode):
                what = _collective(opcode, sum(map(_bytes, op.shape)), *_stored_groups(op))
                found[name] = inside[sum(computation.id)] = what
            elif opcode == "async-start" and sum(op.calls) in inside:
                found[name] = inside[sum(op.calls)]
            elif _ENCLOSES.match(opcode):
                found[name] = Instruction(None)
    return found


def programs(xspace: bytes) -> dict[str, dict[str, Instruction]]:
    """The collectives and loops of each program, by `module(id)` and by name.

    `ProfileData` does not show the programs, and XLA may abort on those of another release.
    """
    from google.protobuf.message import DecodeError

    found = {}
    for plane in _parser("Space").FromString(xspace).planes:
        for event in _all(plane, "events.value") if b"/host:metadata" in plane.name else ():
            for stored in _all(event, "stats.value"):
                with suppress(DecodeError):  # other things are stored here too
                    if program := _program(stored):
                        found[b"".join(event.name).decode()] = program
    return found
