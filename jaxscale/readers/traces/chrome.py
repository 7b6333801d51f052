"""The events of a Chrome trace in JSON, decoded a block at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from jaxscale.core.errors import InputError
from jaxscale.core.units import plural
from jaxscale.readers import limits

_OPENS = re.compile(rb'"traceEvents"\s*:\s*\[|^\s*\[')
_BETWEEN = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*(?:"[^{}]{0,999}?)?"(?:ph|args)"\s*:)')
_CLAIM = re.compile(
    rb'\W*(?:\{.*"(?:traceEvents|deviceProperties|distributedInfo)"\s*:|\[\s*\{[^{]*"ph"\s*:)', re.S
)
# Kineto has written raw backslashes, control bytes and quotes in names, and blank or bare values.
_UNESCAPED = re.compile(rb"[^ -~]|\\")
_NAME = re.compile(rb'(?<="name": ").*?(?=",\s*"pid")')
_BARE = re.compile(rb'(?<=":)\s*(?:-?nan|-?inf|N/A)?\s*(?=[,}])', re.I)
_LAST_BYTES = 2**14  # of a block, in which its last event starts
_MOST_LOST = 0.001
_Finite = Annotated[float, msgspec.Meta(gt=-1e20, lt=1e20)]


class Args(msgspec.Struct, gc=False):
    """The arguments that are used. Shapes are on most operations, so they are decoded on demand."""

    correlation: _Finite = -1
    dims: msgspec.Raw = msgspec.field(name="Input Dims", default=msgspec.Raw(b"[]"))
    types: msgspec.Raw = msgspec.field(name="Input type", default=msgspec.Raw(b"[]"))
    collective: str | None = msgspec.field(name="Collective name", default=None)
    elements_in: int | None = msgspec.field(name="In msg nelems", default=None)
    elements_out: int | None = msgspec.field(name="Out msg nelems", default=None)
    dtype: Any = None
    group_size: int | None = msgspec.field(name="Group size", default=None)
    group_ranks: Any = msgspec.field(name="Process Group Ranks", default=None)


class Event(msgspec.Struct, gc=False):
    """One event. Its times are in microseconds."""

    cat: str = ""
    name: str = ""
    ts: _Finite = 0
    dur: _Finite = -1
    pid: int | str | None = None
    tid: int | str | None = None
    args: Args | None = None


_DECODER = msgspec.json.Decoder(list[Event], strict=False)
_DAMAGE = (ValueError, RecursionError, msgspec.MsgspecError)


def claims(head: bytes) -> bool:
    """Whether a file that starts with `head`, in any encoding, is a Chrome trace."""
    return _CLAIM.match(head.replace(b"\0", b"")) is not None


class Stream:
    """Iterate once for lists of events. `field` and `warnings` then tell the rest of the file."""

    def __init__(self, name: str, blocks: Iterator[bytes]) -> None:
        self._name, self._blocks, self._outside = name, blocks, ""
        self._read = self._lost = 0
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[list[Event]]:
        waiting, size, opened = b"", 0, None
        for block in self._blocks:
            waiting, size = waiting + block, size + len(block)
            limits.check_trace(self._name, size, limits.MAX_TRACE_BYTES, len(waiting))
            if not opened and (opened := _OPENS.search(waiting)):
                self._outside = waiting[: opened.end()].decode(errors="replace")
                waiting = waiting[opened.end() :]
            late = [*_BETWEEN.finditer(waiting, max(len(waiting) - _LAST_BYTES, 0))]
            if opened and (cuts := late or [*_BETWEEN.finditer(waiting)]):
                yield self._decode(waiting[: cuts[-1].start()])
                waiting = waiting[cuts[-1].end() :]
        yield self._close(waiting.decode(errors="replace").strip())

    def _close(self, rest: str) -> list[Event]:
        """The last events. The bracket after them shows that the file is whole."""
        try:
            end = json.JSONDecoder(strict=False).raw_decode(f"[{rest}")[1] - 2
        except _DAMAGE:
            raise InputError(
                f"{self._name}: is cut off or damaged after {plural(self._read, 'event')}, and a "
                "device's events come last. Copy it again, or let the profiler finish writing it."
            ) from None
        self._outside += rest[end:]
        events = self._decode(rest[:end].encode())
        lost = f"{self._name}: {self._lost:,} of {self._read + self._lost:,} events are damaged"
        if self._lost > _MOST_LOST * self._read:
            raise InputError(f"{lost}. Copy it again, or record it again.")
        self.warnings += [f"{lost}, and are left out."] if self._lost else []
        return events

    def _decode(self, text: bytes) -> list[Event]:
        try:
            events = _DECODER.decode(b"[%b]" % text)
        except _DAMAGE:
            events = [event for one in _BETWEEN.split(text) for event in self._mended(one)]
        self._read += len(events)
        return events

    def _mended(self, text: bytes) -> list[Event]:
        with suppress(*_DAMAGE):
            return _DECODER.decode(b"[%b]" % text)
        text = _NAME.sub(lambda name: name[0].replace(b'"', b"'"), _UNESCAPED.sub(b" ", text), 1)
        with suppress(*_DAMAGE):
            return _DECODER.decode(b"[%b]" % _BARE.sub(b"null", text))
        self._lost += 1
        return []

    def field(self, key: str, kind: Any) -> Any:
        """A value beside the events, or None. Each is decoded alone: the user's may be invalid."""
        if not (found := re.search(rf'"{key}"\s*:\s*', self._outside)):
            return None
        try:
            value = json.JSONDecoder().raw_decode(self._outside, found.end())[0]
            return msgspec.convert(value, kind, strict=False)
        except _DAMAGE as error:
            raise InputError(f"{self._name}: {key} is damaged ({error}). Correct it.") from None
