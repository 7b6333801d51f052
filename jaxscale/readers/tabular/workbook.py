"""Excel workbooks."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import time, timedelta
from typing import Any

from jaxscale.core.errors import InputError
from jaxscale.readers import files, limits
from jaxscale.readers.tabular.grid import Row, find_blocks, to_sheet
from jaxscale.readers.tabular.sheet import Sheet, as_text


def claims(head: bytes) -> bool:
    """Whether a file that starts with `head` is a zip archive, as a workbook is."""
    return head.startswith(b"PK\x03\x04")


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, time):
        return value.isoformat()
    text = as_text(value)
    # A fourth decimal keeps a typed 1.234 from being taken for 1,234.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." else text


def _rows(name: str, page: Any) -> Iterator[Row]:
    page.reset_dimensions()
    for number, values in enumerate(page.iter_rows(values_only=True), start=1):
        row = [_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        limits.check_table(name, number if row else 0, len(row))
        yield number, row


def _pages(name: str, data: bytes) -> list[tuple[str, list[Row]]]:
    import openpyxl

    unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    if unpacked > limits.FREE_DECOMPRESSED_BYTES:
        raise InputError(
            f"{name}: unpacks to over {limits.FREE_DECOMPRESSED_BYTES >> 20} MiB, the limit for a "
            "workbook. Save the sheet as CSV."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [(page.title, list(_rows(name, page))) for page in book.worksheets]


def sheets(name: str, blocks: Iterator[bytes]) -> list[Sheet]:
    """The tables on every sheet of a workbook."""
    try:
        pages = _pages(name, files.whole_table(name, blocks))
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{name}: is a zip archive but not a readable xlsx workbook. Unpack it, or save the "
            "table as xlsx or CSV."
        ) from None
    found = []
    for title, rows in pages:
        width = max((len(row) for _, row in rows), default=0)
        padded = ((number, row and row + [""] * (width - len(row))) for number, row in rows)
        place = f"{name}, sheet {title}" if len(pages) > 1 else name
        found += [to_sheet(place, block, "xlsx", word="row") for block in find_blocks(padded)]
    if not found:
        raise InputError(f"{name}: the workbook holds no table. Add a header and rows.")
    return found
