"""A log of any length, in bounded memory: its two ends, and its timing lines in between."""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxscale.readers.logs.bloom import BloomFilter
from jaxscale.readers.logs.log import Format, Log

# In blocks of about a megabyte. Settings are printed at the start, and summaries at the end.
HEAD_BLOCKS = 3
TAIL_BLOCKS = 1
# For the lines of each mark in between. Past this they are sampled, evenly through the file.
MARK_BYTES = 2 * 2**20
_LEAST_QUOTA = 2**11
_LONGEST_LINE = 2**14
_MOST_OPENINGS = 4
_ALWAYS = ("INFO Using network", "out of memory")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}+[A-Za-z]")
_MPIRUN_TAG = re.compile(r"\[\d{1,9}+,\d{1,9}+\]<std(?:out|err)>:")

Piece = tuple[int, bytes]  # whole lines, and the number of the first


class EvenSample:
    """Items as they come. Whenever there are too many, every other one is dropped."""

    def __init__(self, most: int = 2**14) -> None:
        self.items: list[Any] = []
        self._most, self._seen, self._stride = most, 0, 1

    def wants_next(self) -> bool:
        """Whether the next item is to be added."""
        self._seen += 1
        if len(self.items) > self._most:
            self.items, self._stride = self.items[::2], 2 * self._stride
        return (self._seen - 1) % self._stride == 0


class _MarkedLines:
    """The lines that hold one mark: all of them while they fit, then the first of each block."""

    def __init__(self, mark: str) -> None:
        self.mark = mark.encode()
        self.blocks = EvenSample(MARK_BYTES // _LEAST_QUOTA)
        self.quota = MARK_BYTES  # of one block
        self._size = 0

    def add(self, number: int, block: bytes) -> None:
        if (at := block.find(self.mark)) < 0 or not self.blocks.wants_next():
            return
        pieces, counted, size = [], 0, 0
        while at >= 0 and size < self.quota:
            start = block.rfind(b"\n", 0, at) + 1
            end = block.find(b"\n", at) + 1 or len(block)
            number += block.count(b"\n", counted, start)
            # Of a progress bar redrawn thousands of times, the latest state.
            pieces.append((number, block[max(start, end - _LONGEST_LINE) : end]))
            counted, size = start, size + len(pieces[-1][1]) + 100
            at = block.find(self.mark, end)
        self.blocks.items.append(pieces)
        self._size += size
        while self._size > MARK_BYTES and self.quota > _LEAST_QUOTA:
            self.quota, self._size = self.quota // 2, 0
            for pieces in self.blocks.items:
                sizes = np.cumsum([len(text) + 100 for _, text in pieces])
                del pieces[np.searchsorted(sizes, self.quota) + 1 :]
                self._size += int(sizes[len(pieces) - 1])


def numbered(blocks: Iterable[bytes]) -> Iterator[Piece]:
    """Each block with the number of its first line."""
    number = 1
    for block in blocks:
        if b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        yield number, block
        number += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def clean(data: bytes) -> str:
    """Text without colours, mpirun's tags or Windows line ends."""
    text = data.decode(errors="replace").replace("\xa0", " ")
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    text = _MPIRUN_TAG.sub("", text) if "<" in text else text
    return text.replace("\r\n", "\n") if "\r" in text else text


def _join(name: str, pieces: Iterable[Piece], thinned: bool) -> Log:
    lines: dict[int, str] = {}
    for number, data in pieces:
        lines.update(enumerate(io.StringIO(clean(data)), start=number))
    numbers = sorted(lines)
    ordered = [lines[number] for number in numbers]
    starts = np.cumsum([0, *map(len, ordered)])
    text, past_end = "".join(ordered), max(lines, default=0) + 1
    bloom = BloomFilter(text.encode())
    return Log(name, text, starts, np.array([*numbers, past_end]), bloom, thinned)


def _is_marked(block: bytes, bloom: BloomFilter, format: Format) -> bool:
    return any(bloom.may_hold(mark) and mark.encode() in block for mark in format.marks)


def excerpt(name: str, blocks: Iterable[bytes], formats: Sequence[Format]) -> Log:
    """All of a short log. Of a long one, what `formats` need."""
    whole: list[Piece] = []
    recent: deque[Piece] = deque(maxlen=TAIL_BLOCKS + 1)
    samples = {mark: _MarkedLines(mark) for mark in _ALWAYS}
    unseen, openings = list(formats), 0
    for index, (number, block) in enumerate(numbered(blocks)):
        recent.append((number, block))
        # Once a log's kind is plain, other kinds are looked for only now and then.
        settled = any(sample.quota < MARK_BYTES for sample in samples.values()) and index % 16
        bloom = None if settled else BloomFilter(block)
        met = [format for format in unseen if bloom and _is_marked(block, bloom, format)]
        for format in met:
            unseen.remove(format)
            for mark in format.marks + format.context:
                samples.setdefault(mark, _MarkedLines(mark))
        if index < HEAD_BLOCKS:
            whole.append((number, block))
            continue
        if met and openings < _MOST_OPENINGS:
            whole, openings = [*whole, *recent], openings + 1
        for mark, sample in samples.items():
            if bloom is None or bloom.may_hold(mark):
                sample.add(number, block)
    sampled = [piece for one in samples.values() for kept in one.blocks.items for piece in kept]
    thinned = any(
        sample.quota < MARK_BYTES for mark, sample in samples.items() if mark not in _ALWAYS
    )
    return _join(name, [*sampled, *dict([*whole, *recent]).items()], thinned)
