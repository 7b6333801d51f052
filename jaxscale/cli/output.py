"""Everything the command prints: results on standard output, the rest on standard error."""

import csv
import io
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxscale.core import storage
from jaxscale.core.errors import InputError
from jaxscale.report import charts
from jaxscale.report.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType


def _chart_path(path: Path | None) -> Path | None:
    if path is not None:
        charts.check_path(path)
    return path


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print the main table as CSV.")]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the document that --json prints.")
]
Plot = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Draw a chart: PNG, SVG or PDF.", callback=_chart_path),
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML report.")
]
FLAGS = ("out", "plot", "report", "as_json", "as_csv")


def write(text: str) -> None:
    """Print `text` as it is."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def warn(*messages: object) -> None:
    """Print warnings on standard error."""
    sys.stderr.writelines(f"warning: {printable(message)}\n" for message in messages)


def fail(message: object) -> None:
    """Print an error on standard error."""
    sys.stderr.write(f"error: {printable(message)}\n")


def check_paths(
    inputs: Sequence[str | Path | None] = (), outputs: Sequence[Path | None] = ()
) -> None:
    """Refuse missing inputs and unusable outputs, before the slow imports. None is not given."""
    sources = [path for path in inputs if path is not None]
    for path in sources:
        if str(path) != "-" and not Path(path).exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
    named = [path for path in outputs if path is not None]
    for index, path in enumerate(named):
        storage.check_output(path, sources)
        if path.resolve() in [other.resolve() for other in named[:index]]:
            raise InputError(f"{path}: is named for two outputs. Give each its own name.")


def check_format(as_json: bool, as_csv: bool) -> None:
    """Refuse two formats at once."""
    if as_json and as_csv:
        raise InputError("--json and --csv both claim standard output. Give one of them.")


def _csv_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    return ("'" if value.lstrip().startswith(tuple("=+-@")) else "") + printable(value)


def _flatten(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}_")
        else:
            yield prefix + key, " ".join(map(str, value)) if isinstance(value, list) else value


def to_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Rows as CSV. A nested object becomes one column a key, such as `time_low`."""
    flat = [dict(_flatten(row)) for row in rows]
    columns = list(dict.fromkeys(key for row in flat for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(key)) for key in columns] for row in flat)
    return text.getvalue()


def emit(
    document: Mapping[str, Any],
    layout: Callable[[Any], Iterable["RenderableType"]],
    *,
    as_json: bool,
    as_csv: bool = False,
    rows: Iterable[Mapping[str, Any]] = (),
    out: Path | None = None,
    plot: Path | None = None,
    report: Path | None = None,
) -> None:
    """Write the files asked for, then print `document` as JSON, CSV (`rows`) or `layout`."""
    check_format(as_json, as_csv)
    if out is not None:
        storage.write_atomically(out, storage.to_json(document))
    if plot is not None:
        charts.save(document, plot)
    if report is not None:
        from jaxscale.report import page

        page.save(document, report, shlex.join(["jaxscale", *sys.argv[1:]]))
    if as_json:
        write(storage.to_json(document))
    elif as_csv:
        write(to_csv(storage.plain(list(rows))))
    else:
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False)
        console.width = min(console.width, 100) if console.is_terminal else 100
        with console.capture() as captured:
            for part in layout(storage.plain(document)):
                console.print(part)
        write("".join(text.rstrip() + "\n" for text in captured.get().splitlines()))


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar on standard error, if that is a terminal. Yields `update(done, total)`."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def flags(context: typer.Context) -> dict[str, Any]:
    """Those of a command's flags that `emit` takes."""
    return {name: value for name, value in context.params.items() if name in FLAGS}
