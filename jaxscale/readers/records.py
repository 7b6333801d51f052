"""What a file holds, recognised by its content: tables, a log's runs and sweeps, or a trace."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from jaxscale.core.errors import InputError
from jaxscale.core.tables import Doubt
from jaxscale.readers import files, limits, recorded, recorded_files, stored
from jaxscale.readers.histories import events, exports
from jaxscale.readers.logs import pattern
from jaxscale.readers.logs.formats import megatron_bridge, nccl_tests
from jaxscale.readers.logs.log import LoggedSweep, Run
from jaxscale.readers.logs.recognition import is_plainly_a_log, read_log
from jaxscale.readers.logs.tags import unit_doubts
from jaxscale.readers.request import ReadOptions
from jaxscale.readers.tabular import finding, json_tables, workbook
from jaxscale.readers.tabular.sheet import Sheet
from jaxscale.readers.traces import chrome, kineto, xplane
from jaxscale.readers.traces.timeline import Trace

_FIRST_LINES = 2**16  # bytes in which a table that is a whole file shows its header


class Records(NamedTuple):
    """What one file holds. The recorder's files hold nothing yet: they are read together."""

    format: str
    sheets: Sequence[Sheet] = ()
    logged: Sequence[Run | LoggedSweep] = ()
    doubts: Sequence[Doubt] = ()
    trace: Trace | None = None
    has_columns: bool = False


def _from_history(name: str, format: str, runs: list[Run], request: ReadOptions) -> Records:
    doubts = () if request.columns else unit_doubts(name, runs)
    return Records(format, logged=runs, doubts=doubts, has_columns=True)


def _from_sheets(name: str, sheets: list[Sheet], request: ReadOptions) -> Records:
    sheet = finding.choose(name, finding.likeliest(sheets), request.tables)
    if (step := exports.step_column(sheet)) is None:
        return Records(sheet.format, [sheet], has_columns=True)
    runs = exports.read_history(sheet, step, request)
    return _from_history(name, exports.describe(sheet), runs, request)


def _from_text(name: str, stream: Iterator[bytes], request: ReadOptions) -> Records:
    blocks, complete = files.take(stream)
    if not any(block.strip() for block in blocks):
        raise InputError(f"{name}: is empty. Give a log, or a table with one row for each run.")
    opening = blocks[0][:_FIRST_LINES].decode(errors="replace")
    is_json = json_tables.claims(opening)
    # A short file may have a table anywhere; a long one is a table from the top, or a log.
    whole = complete and (len(blocks) == 1 or is_json)
    text = b"".join(blocks).decode(errors="replace") if whole else opening.rpartition("\n")[0]
    document: Any = json_tables.parse(name, text) if is_json and whole else None
    if stored.is_stored(document):
        return Records(document["format"], list(stored.stored_sheets(name, document)))
    if nccl_tests.is_report(document):
        return Records("nccl-tests JSON", logged=nccl_tests.read_report(name, document))
    if document is None and is_plainly_a_log(text):  # the search for tables is slow
        format, logged = read_log(name, chain(blocks, stream))
        if logged:
            return Records(format, logged=logged)
    sheets, refusal = [], None
    try:
        sheets = list(filter(finding.is_plausible, finding.text_sheets(name, text)))
    except InputError as error:
        refusal = error
    if text.strip().count("\n") > 2:  # a lone line with bars or commas in it is a log's
        sheets = [sheet for sheet in sheets if len(sheet) or sheet.fault]
    if megatron_bridge.is_steps(text) or not any(map(finding.outranks_a_log, sheets)):
        try:
            format, logged = read_log(name, chain(blocks, stream))
            if logged:
                return Records(format, logged=logged)
        except InputError:
            # A table may only borrow a benchmark's column names.
            if not any(s.format != "aligned text" and finding.has_measurement(s) for s in sheets):
                raise
    if not complete and (sheets or is_json):
        raise limits.table_too_large(name)
    if sheets and not whole:
        sheets = finding.text_sheets(name, b"".join(blocks).decode(errors="replace"))
    if not sheets:
        raise refusal or InputError(
            f"{name}: holds no table and no timing lines in a known format. For a table, name its "
            "columns devices and throughput. For another kind of log, give --pattern, as in "
            r"--pattern 'speed: (?P<samples_per_second>[\d.]+)'"
        )
    return _from_sheets(name, sheets, request)


def read_records(file: files.File, request: ReadOptions) -> Records:
    """Open a file and recognise it."""
    name, (head, blocks) = file.name, files.open_file(file)
    if file.path != "-" and recorded.claims(head):
        return Records(recorded_files.FORMAT)
    if xplane.claims(head):
        limits.check_trace(name, file.size, limits.MAX_XPLANE_BYTES)
        return Records(xplane.FORMAT, trace=xplane.read_xplane(name, blocks))
    if chrome.claims(head):
        if xplane.is_copy(head):
            return Records(xplane.COPY_FORMAT)
        limits.check_trace(name, file.size, limits.MAX_TRACE_BYTES)
        trace = kineto.read_kineto(name, files.as_utf8(name, head, blocks))
        return Records(kineto.FORMAT, trace=trace)
    if events.claims(head):
        run = events.read_events(name, blocks, request)
        return _from_history(name, "TensorBoard", [run], request)
    if workbook.claims(head):
        return _from_sheets(name, workbook.sheets(name, blocks), request)
    lines = files.whole_lines(name, head, blocks)
    if request.pattern is not None:
        return Records("--pattern", logged=pattern.read_with_pattern(name, lines, request.pattern))
    return _from_text(name, lines, request)
