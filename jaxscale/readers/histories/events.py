"""TensorBoard's event files."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxscale.core.errors import InputError
from jaxscale.readers import limits
from jaxscale.readers.logs.excerpt import EvenSample
from jaxscale.readers.logs.log import Run, Series
from jaxscale.readers.logs.tags import no_timing, run_from_tags
from jaxscale.readers.logs.totals import WALL_CLOCK
from jaxscale.readers.request import ReadOptions

# A record is its length, a checksum, the event and another checksum.
_BEFORE, _AFTER = 12, 4
_LARGEST_RECORD = 16 * limits.MAX_LINE_BYTES
_LARGEST_SCALAR_EVENT = 2**16
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}  # TensorFlow's DataType


def claims(head: bytes) -> bool:
    """Whether a file that starts with `head` is an event file."""
    return head[4:8] == bytes(4) and b"brain.Event:" in head[:100]


def _records(name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The records that are small enough to hold scalars, up to any that was cut off."""
    data, at = b"", 0
    for block in blocks:
        data, at = data[at:] + block, max(at - len(data), 0)
        while at + _BEFORE <= len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            if length > _LARGEST_RECORD:
                raise InputError(f"{name}: is a damaged event file. Copy it again.")
            end = at + _BEFORE + length
            if length <= _LARGEST_SCALAR_EVENT:
                if end + _AFTER > len(data):
                    break
                yield data[at + _BEFORE : end]
            at = end + _AFTER


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if not value.HasField("tensor") or tensor.dtype not in _DTYPES:
        return None
    dtype = np.dtype(_DTYPES[tensor.dtype])
    if len(tensor.tensor_content) == dtype.itemsize:
        return float(np.frombuffer(tensor.tensor_content, dtype)[0])
    listed = [*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val]
    return float(listed[0]) if len(listed) == 1 else None


def _points(name: str, blocks: Iterable[bytes]) -> dict[str, EvenSample]:
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    points: dict[str, EvenSample] = {}
    for record in _records(name, blocks):
        try:
            event = Event.FromString(record)
        except DecodeError:
            raise InputError(f"{name}: is a damaged event file. Copy it again.") from None
        for value in event.summary.value:
            if (number := _scalar(value)) is None:
                continue
            if value.tag not in points and len(points) < limits.MAX_COLUMNS:
                points[value.tag] = EvenSample()
            if value.tag in points and points[value.tag].wants_next():
                points[value.tag].items.append((number, event.step, event.wall_time))
    return points


def read_events(name: str, blocks: Iterable[bytes], request: ReadOptions) -> Run:
    """The run whose scalars a file holds."""
    tags, clock = {}, None
    for tag, points in _points(name, blocks).items():
        values, steps, times = np.array(points.items, dtype=float).T
        tags[tag] = Series(values, steps, np.zeros(len(steps), int)).where(np.isfinite(values))
        if clock is None or len(steps) > clock.size:
            clock = Series(times, steps, np.zeros(len(steps), int))
    if clock is not None and clock.size > 1:
        tags[WALL_CLOCK] = clock
    if (run := run_from_tags(name, tags, request.columns, "iteration")) is None:
        raise no_timing(name, tags)
    return run
