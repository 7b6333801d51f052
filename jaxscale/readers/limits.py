"""How much input is accepted. Each limit is far above real use; past it, input is refused."""

from jaxscale.core.errors import InputError

MAX_FILES = 10_000
MAX_LINE_BYTES = 16 * 2**20
MAX_LOG_BYTES = 64 * 2**30
MAX_TRACE_BYTES = 16 * 2**30
MAX_XPLANE_BYTES = 2 * 2**30  # protobuf's own limit
MAX_TABLE_BYTES = 32 * 2**20
MAX_ROWS = 250_000
MAX_COLUMNS = 2_000
MAX_CELLS = 5_000_000
MAX_JSON_DEPTH = 100

# Real logs shrink 5 to 100 times under gzip, which cannot pass about 1,000.
MAX_COMPRESSION_RATIO = 500
FREE_DECOMPRESSED_BYTES = 64 * 2**20


def check_log(name: str, size: int, line: int = 0) -> None:
    """Refuse a file of `size` bytes, or a line of `line` bytes, that is past its limit."""
    if size > MAX_LOG_BYTES:
        raise InputError(f"{name}: is over {MAX_LOG_BYTES >> 30} GiB, the limit. Give a part.")
    if line > MAX_LINE_BYTES:
        raise InputError(
            f"{name}: has a line over {MAX_LINE_BYTES >> 20} MiB, the limit. "
            "Give a log or a table with line ends."
        )


def check_trace(name: str, size: int, most: int, event: int = 0) -> None:
    """Refuse a trace of over `most` bytes, or one with an event that is longer than any line."""
    if size > most:
        raise InputError(
            f"{name}: is over {most >> 30} GiB, the limit for such a trace. Trace fewer steps, "
            "and leave out Python's stacks."
        )
    if event > MAX_LINE_BYTES:
        raise InputError(
            f"{name}: has {MAX_LINE_BYTES >> 20} MiB with no trace event. Give the file as the "
            "profiler wrote it."
        )


def check_expansion(name: str, size: int, packed: int) -> None:
    """Refuse an archive that expands as no log does."""
    if size > max(FREE_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * packed):
        raise InputError(
            f"{name}: expands over {MAX_COMPRESSION_RATIO} times, the limit for gzip. "
            "If it really is a log, unpack it first."
        )


def check_table(name: str, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is past the limits."""
    sizes = {"rows": rows, "columns": columns, "cells": rows * columns}
    for (noun, count), most in zip(sizes.items(), (MAX_ROWS, MAX_COLUMNS, MAX_CELLS), strict=True):
        if count > most:
            raise InputError(f"{name}: has over {most:,} {noun}, the limit. Split it or trim it.")


def table_too_large(name: str) -> InputError:
    """The error for a table of too many bytes."""
    return InputError(
        f"{name}: is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table. Trim it."
    )
