"""Files, folders, gzip and standard input, as blocks of bytes and then of whole lines."""

import codecs
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from jaxscale.core.errors import InputError
from jaxscale.readers import limits

BLOCK_BYTES = 2**20
# The judging of prose is turned off: it takes a log's colours and bars for a wrong encoding.
_CHARSET_OPTIONS: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": 100,
    "preemptive_behaviour": False,
}
_SAMPLE_BYTES = 2**14
_NOT_ASCII = bytes(range(128, 256))


class File(NamedTuple):
    """A file to read. One found in a folder may be skipped; one named by the user may not."""

    path: str
    in_folder: bool = False

    @property
    def name(self) -> str:
        """What to call it in messages."""
        return "standard input" if self.path == "-" else self.path

    @property
    def size(self) -> int:
        """Its bytes as stored, or 0 where they are not known beforehand."""
        return 0 if self.path == "-" else Path(self.path).stat().st_size


def _natural(path: str) -> list[str | int]:
    """A sort key under which `2gpus` comes before `16gpus`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", path))]


def _walk(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Check its permissions.")

    paths: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        paths += [str(file) for file in files if file.is_file()]
        if len(paths) > limits.MAX_FILES:
            raise InputError(
                f"{folder}: holds over {limits.MAX_FILES:,} files, the limit. "
                "Name the logs, or a smaller folder."
            )
    if not paths:
        raise InputError(f"{folder}: the folder holds no files. Check the path.")
    return sorted(paths, key=_natural)


def list_files(paths: Iterable[str]) -> list[File]:
    """Each file once, with the files of folders in natural order."""
    found: dict[str, File] = {}
    for path in paths:
        if path != "-" and not (path and os.path.exists(path)):  # noqa: PTH110 (long names raise)
            raise InputError(f"{path[:300]}: no such file or folder. Check the path.")
        is_folder = path != "-" and Path(path).is_dir()
        for file in _walk(path) if is_folder else [path]:
            found.setdefault(os.path.realpath(file), File(file, is_folder))
    if not found:
        raise InputError("No file was given. Name a log, a table or a folder.")
    return list(found.values())


def _stored_blocks(file: File) -> Iterator[bytes]:
    if file.path == "-" and sys.stdin is None:
        raise InputError(f"{file.name}: is closed. Name a file.")
    try:
        with nullcontext(sys.stdin.buffer) if file.path == "-" else open(file.path, "rb") as stream:  # noqa: PTH123
            limits.check_log(file.name, file.size)
            yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
    except OSError as error:
        raise InputError(f"{file.name}: {error.strerror}. Check the file.") from None


def _unpacked(name: str, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """What a gzip archive holds, up to where it may have been cut off."""
    member, packed, size = zlib.decompressobj(wbits=31), 0, 0
    for block in blocks:
        packed += len(block)
        while block:
            try:
                data = member.decompress(block, BLOCK_BYTES)
            except zlib.error as error:
                raise InputError(f"{name}: damaged gzip ({error}). Copy the file again.") from None
            block, size = member.unconsumed_tail, size + len(data)
            if member.eof:
                member, block = zlib.decompressobj(wbits=31), member.unused_data.lstrip(b"\0")
            limits.check_expansion(name, size, packed)
            yield data


def open_file(file: File) -> tuple[bytes, Iterator[bytes]]:
    """How a file starts, and all of it in blocks. Both are unpacked if it is gzip."""
    blocks = _stored_blocks(file)
    if (head := next(blocks, b"")).startswith(b"\x1f\x8b"):
        blocks = _unpacked(file.name, chain([head], blocks))
        head = next(blocks, b"")
    return head[:_SAMPLE_BYTES], chain([head], blocks)


def as_utf8(name: str, head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A text file's blocks as UTF-8."""
    # The sample must not end inside a letter.
    text = from_bytes(head.rstrip(_NOT_ASCII), **_CHARSET_OPTIONS).best()
    if text is None or "\0" in str(text)[:16]:
        raise InputError(f"{name}: is not text. Give a log or a table, saved as UTF-8 or xlsx.")
    if text.encoding != "utf_8" or text.bom:
        parts = codecs.iterdecode(blocks, text.encoding, "replace")
        blocks = (part.removeprefix("\ufeff").encode() for part in parts)
    return blocks


def whole_lines(name: str, head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A text file as UTF-8, in blocks that end at the end of a line."""
    waiting, size = b"", 0
    for block in as_utf8(name, head, blocks):
        waiting, size = waiting + block, size + len(block)
        end = waiting.rfind(b"\n") + 1 or waiting.rfind(b"\r") + 1
        limits.check_log(name, size, len(waiting) - end)
        if end and len(waiting) >= BLOCK_BYTES:
            yield waiting[:end]
            waiting = waiting[end:]
    if waiting:
        yield waiting


def whole_table(name: str, blocks: Iterator[bytes]) -> bytes:
    """All of a file that can only be a table."""
    taken, complete = take(blocks)
    if not complete:
        raise limits.table_too_large(name)
    return b"".join(taken)


def take(blocks: Iterator[bytes]) -> tuple[list[bytes], bool]:
    """As many blocks as the largest table fills, and whether that was all of them."""
    taken: list[bytes] = []
    for block in blocks:
        taken.append(block)
        if sum(map(len, taken)) > limits.MAX_TABLE_BYTES:
            return taken, False
    return taken, True
