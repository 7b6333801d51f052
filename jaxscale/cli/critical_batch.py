"""`jaxscale critical-batch`."""

import warnings
from typing import Annotated, Any

from typer import Argument

from jaxscale.cli import output, reading
from jaxscale.cli.flags import Text, option
from jaxscale.core import storage
from jaxscale.core.errors import InputError, JaxscaleWarning

_FILE = "A table with the columns global_batch and steps, or a file from --out."


def command(
    file: Annotated[str, Argument(metavar="FILE", help=_FILE)],
    predict: Annotated[
        Text, option("N,N", "Global batches to predict. By default, each doubling.")
    ] = None,
    where: reading.Where = None,
    by: reading.By = None,
    table: reading.Table = None,
    out: output.Out = None,
    plot: output.Plot = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Find the batch past which a larger one stops saving steps."""
    output.check_paths([file], [out, plot])
    if plot is not None and by is not None:
        raise InputError("--plot draws one workload. Choose it with --where, in place of --by.")

    from jaxscale.learning import critical_batch, critical_batch_by
    from jaxscale.report.terminal.critical_batch import layout, layout_by

    if by is not None:
        document = _each_document(
            critical_batch_by(file, by, where=where, table=table), by, predict
        )
        fits = document["results"].items()
        rows = [{by: name, **row} for name, fit in fits for row in fit["predictions"]]
        output.emit(document, layout_by, as_json=as_json, as_csv=as_csv, rows=rows, out=out)
        return
    with warnings.catch_warnings(action="ignore", category=JaxscaleWarning):  # the document has all
        document = critical_batch(file, where=where, table=table).to_dict(predict)
    rows = document["predictions"]
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=rows, out=out, plot=plot)
    output.warn(*document["warnings"])


def _each_document(fits: dict[str, Any], by: str, predict: str | None) -> dict[str, Any]:
    results, errors = {}, {}
    for name, result in fits.items():
        if isinstance(result, InputError):
            errors[name] = str(result)
            output.warn(f"{name}: {result}")
        else:
            results[name] = result.to_dict(predict)
            output.warn(*(f"{name}: {warning}" for warning in results[name]["warnings"]))
    if not results:
        raise InputError(f"--by: no value of {by!r} could be fitted. Mend the runs named above.")
    header = storage.header("jaxscale.critical_batches")
    return {**header, "by": by, "results": results, "errors": errors}
