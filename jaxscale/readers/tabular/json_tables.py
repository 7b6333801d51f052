"""Tables in JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jaxscale.core.errors import InputError
from jaxscale.readers import limits
from jaxscale.readers.tabular.grid import WIDE_VALUES, Block, to_sheet
from jaxscale.readers.tabular.headers import is_decoy, role_of
from jaxscale.readers.tabular.sheet import Sheet, as_text

Record = Mapping[str, Any]
KeyPath = tuple[str, ...]


def _too_deep(name: str) -> InputError:
    return InputError(
        f"{name}: is nested over {limits.MAX_JSON_DEPTH} deep, the limit. Give a list of rows."
    )


def _unfenced(text: str) -> str:
    """Text less a Markdown code fence around the whole of it."""
    return re.sub(r"\A\s*+```\w*+(?=[\r\n])", "", text).rstrip().removesuffix("```")


def claims(text: str) -> bool:
    """Whether text opens as a JSON table does, and no log's line does."""
    return re.match(r'\s*+(?:\{\s*+["}]|\[\s*+[][{])', _unfenced(text)) is not None


def parse(name: str, text: str) -> Any:
    """One JSON document, or None where the text is not one."""
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError:
        return None


def _leaves(name: str, record: Record, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if len(path) > limits.MAX_JSON_DEPTH:
        raise _too_deep(name)
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(name, value, (*path, key))
        elif not isinstance(value, list):
            yield (*path, key), "nan" if value != value else as_text(value)


def from_objects(
    name: str, records: Sequence[Record], lines: Sequence[int] | None = None, caption: str = ""
) -> Sheet:
    """Objects as rows. A nested key goes by its own name where that is plain."""
    limits.check_table(name, len(records))
    flat = [dict(_leaves(name, record)) for record in records]
    paths = list(dict.fromkeys(path for record in flat for path in record))
    limits.check_table(name, len(records), len(paths))
    uses = Counter(path[-1] for path in paths)
    header = [
        path[-1]
        if uses[path[-1]] == 1 and role_of(path[-1]) and not any(map(is_decoy, path[:-1]))
        else ".".join(path)
        for path in paths
    ]
    numbers = lines or range(1, len(records) + 1)
    rows = [(n, [r.get(path, "") for path in paths]) for n, r in zip(numbers, flat, strict=True)]
    format, word = ("JSON Lines", "line") if lines else ("JSON", "item")
    return to_sheet(name, Block(numbers[0], header, [caption], rows), format, word=word)


def _all(kind: Any, values: Any) -> bool:
    return len(values) > 0 and all(isinstance(value, kind) for value in values)


def _are_plain(values: Any) -> bool:
    return not any(isinstance(value, dict | list) for value in values)


def _from_columns(node: Record) -> list[Record] | None:
    """The rows of `{"devices": [1, 2], ...}`, or of the same with numbered objects for lists."""
    series = {
        key: list(value.values()) if isinstance(value, dict) else value
        for key, value in node.items()
        if isinstance(value, list) or (isinstance(value, dict) and "0" in value)
    }
    lengths = {len(values) for values in series.values()}
    if len(series) < 2 or len(lengths) > 1 or not all(map(_are_plain, series.values())):
        return None
    return [dict(zip(series, row, strict=True)) for row in zip(*series.values(), strict=True)]


def _from_named_rows(node: Record) -> list[Record] | None:
    """The rows of `{"8": ...}`, by device count, or of `{"first": {...}, "second": {...}}`."""
    if node and all(key.isdigit() for key in node):
        rows = [v if isinstance(v, dict) else {WIDE_VALUES: v} for v in node.values()]
        counted = any(role_of(key) == "devices" for key in rows[0])
        return [r if counted else {"devices": k, **r} for k, r in zip(node, rows, strict=True)]
    if len(node) < 2 or not _all(dict, node.values()):
        return None
    alike = len({frozenset(row) for row in node.values()}) == 1
    first = next(iter(node.values()))
    if alike and _are_plain(first.values()) and not any(map(str.isdigit, first)):
        return [{"name": key, **row} for key, row in node.items()]
    return None


def _as_records(node: Any) -> list[Record] | None:
    """The rows of a list or an object in any of the shapes that tables take in JSON."""
    if isinstance(node, list):
        if _all(list, node) and _all(str, node[0]):
            return [dict(zip(node[0], row, strict=False)) for row in node[1:]]
        return node if _all(dict, node) else None
    names, rows = node.get("columns"), node.get("data")
    if isinstance(names, list) and isinstance(rows, list) and _all(str, names) and _all(list, rows):
        return _as_records([names, *rows])
    return _from_columns(node) or _from_named_rows(node)


def _tables(name: str, node: Any, shared: Record, key: str, depth: int) -> Iterator[Sheet]:
    if depth > limits.MAX_JSON_DEPTH:
        raise _too_deep(name)
    if isinstance(node, dict):
        own = {k: v for k, v in node.items() if not isinstance(v, dict | list) and role_of(k)}
        shared = {**shared, **own}
    if records := _as_records(node):
        yield from_objects(name, [{**shared, **record} for record in records], caption=key)
    else:
        for child_key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(child, dict | list):
                yield from _tables(name, child, shared, str(child_key), depth + 1)


def _line_sheet(name: str, lines: dict[int, str]) -> Sheet:
    """The table of a JSON Lines file, less a last line that was cut off."""
    limits.check_table(name, len(lines))
    parsed = {number: parse(name, line) for number, line in lines.items()}
    good = {number: record for number, record in parsed.items() if isinstance(record, dict)}
    sheet = from_objects(name, list(good.values()), list(good))
    bad = [number for number in lines if number not in good]
    if bad == [max(lines)]:
        return replace(sheet, notes=(f"{name}, line {bad[0]}: is cut off, and was left out.",))
    fault = f"{name}, line {bad[0]}: is not a JSON object. Correct or remove it." if bad else ""
    return replace(sheet, fault=fault)


def sheets(name: str, text: str) -> list[Sheet]:
    """The tables in a JSON document or in JSON Lines. An object that holds none is one row."""
    try:
        document = json.loads(text := _unfenced(text))
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        if isinstance(parse(name, lines[min(lines)]), dict):
            return [_line_sheet(name, lines)]
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", "a number is too long")
        raise InputError(f"{name}, line {line}: damaged JSON ({problem}). Correct it.") from None
    found = list(_tables(name, document, {}, "", 0))
    known = any(role_of(header) for sheet in found for header in sheet.headers)
    return [from_objects(name, [document])] if isinstance(document, dict) and not known else found
