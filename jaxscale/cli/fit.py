"""`jaxscale fit`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxscale.cli import flags, output, reading
from jaxscale.cli.flags import Text, option
from jaxscale.core import units
from jaxscale.core.errors import InputError

if TYPE_CHECKING:
    from jaxscale.analysis.description import Description
    from jaxscale.core.tables import Measurements

_DESCRIBING = (
    "gradient_bytes", "devices_per_node", "model_parallel", "pipeline_bubble", "scaling", "overlap",
    "link", "device_memory", "memory", "memory_kind", "unit",
)  # fmt: skip


@flags.with_columns(*_DESCRIBING, *flags.JOB)
def command(
    context: typer.Context,
    files: Annotated[list[str] | None, reading.FILES] = None,
    run: Annotated[
        list[str] | None, option("N=FIGURE", "A run in place of a file: 4=0.5s/it or 8=1531.9.")
    ] = None,
    measured_on: flags.MeasuredOn = None,
    batch_per_device: Annotated[
        Text, option("N", "Micro-batch to predict at; also the runs', if they do not say.")
    ] = None,
    accumulation: Annotated[
        Text, option("N", "Micro-steps to predict at; also the runs', if they state no batch.")
    ] = None,
    global_batch: Annotated[
        Text, option("N", "Hold this fixed in predictions; with --scaling strong, the runs' too.")
    ] = None,
    predict: Annotated[
        Text, option("N,N", "Device counts to predict. Default: 2, 4 and 8 times the largest.")
    ] = None,
    min_bandwidth: Annotated[
        Text, option("SPEED", "Exit 1 if an all-reduce log's bandwidth is below this.")
    ] = None,
    devices: reading.Devices = None,
    pattern: reading.Pattern = None,
    column: reading.Column = None,
    where: reading.Where = None,
    table: reading.Table = None,
    by: reading.By = None,
    out: output.Out = None,
    plot: output.Plot = None,
    report: output.Report = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
    **columns: Any,
) -> None:
    """Fit runs or all-reduce logs, and predict larger runs.

    Bandwidths are bytes a second in one direction; vendors often print the sum of both.
    """
    if bool(files) == bool(run):
        raise InputError("give either files to fit, or runs such as --run 1=641 --run 4=2380.")
    if by is not None and (run or out or plot or report or min_bandwidth):
        raise InputError(
            "--by makes several fits, so it takes no --run, --out, --plot, --report or "
            "--min-bandwidth. Choose one group with --where."
        )
    output.check_paths([*(files or []), *flags.config_file(columns["model"])], [out, plot, report])
    least = min_bandwidth and units.parse_bandwidth(min_bandwidth, "--min-bandwidth")
    batches = {
        "batch_per_device": batch_per_device,
        "accumulation": accumulation,
        "global_batch": global_batch,
        "global_batch_tokens": columns["global_batch_tokens"],
    }
    layout = {"devices": predict and units.parse_wholes(predict, "--predict"), **batches}

    from jaxscale import readers
    from jaxscale.readers.keywords import for_reading

    given = {"measured_on": measured_on, **batches, **columns}
    choices = {"devices": devices, "pattern": pattern, "column": column, "where": where}
    how: dict[str, Any] = {**choices, "table": table, **for_reading(given)}
    if by is not None:
        _fit_groups(readers.read_groups(files or [], by, **how), given, layout, as_json, as_csv)
        return
    read = readers.parse_runs(run) if run else readers.read(files or [], **how)
    output.check_paths([file["path"] for file in read.files if files], [out, plot, report])
    if least and not len(read.collectives):
        raise InputError("--min-bandwidth judges all-reduce logs, and none was given. Add one.")

    from jaxscale.analysis.entry import fit_measurements
    from jaxscale.report.terminal import fit as terminal

    result = fit_measurements(read, _description(given, read))
    document = result.to_dict(**layout)
    output.warn(*document["warnings"])
    rows = document["predictions"] or document["collectives"] or document["runs"]
    output.emit(document, terminal.layout, rows=rows, **output.flags(context))
    if least and result.collective is not None:
        result.collective.check_minimum(least)


def _description(given: dict[str, Any], read: "Measurements | InputError") -> "Description":
    """The flags that describe the runs. A batch flag does so only for runs that state none."""
    from jaxscale.analysis.description import describe

    total = {"global_batch": None, "global_batch_tokens": None}
    if {"batch_per_device", "global_batch"} & set(getattr(read, "runs", ())):
        given = given | total | {"batch_per_device": None, "accumulation": None}
    elif str(given["scaling"]).lower() != "strong" and not _one_count(read):
        given = given | total
    return describe(**given)


def _one_count(read: "Measurements | InputError") -> bool:
    return len(set(getattr(read, "runs", {}).get("devices", ()))) == 1


def _fit_groups(
    groups: dict[Any, "Measurements | InputError"],
    given: dict[str, Any],
    layout: dict[str, Any],
    as_json: bool,
    as_csv: bool,
) -> None:
    from jaxscale.analysis.entry import describe_groups
    from jaxscale.report.terminal import fit as terminal

    readable = (group for group in groups.values() if not isinstance(group, InputError))
    described = _description(given, next(readable, next(iter(groups.values()))))
    with output.progress("Fitting") as progress:
        document = describe_groups(groups, described, layout, progress)
    for name, error in document["errors"].items():
        output.warn(f"{name}: not fitted: {error}")
    for name, fit in document["fits"].items():
        for warning in fit["warnings"]:
            output.warn(f"{name}: {warning}")
    if not document["fits"]:
        raise InputError("no group could be fitted. Mend the causes above.")
    fits = document["fits"].items()
    rows = [{"group": name, **row} for name, fit in fits for row in fit["predictions"]]
    output.emit(document, terminal.summary_layout, as_json=as_json, as_csv=as_csv, rows=rows)
