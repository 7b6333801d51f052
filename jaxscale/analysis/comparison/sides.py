"""One side of a comparison, from a stored fit or from anything that `fit` reads."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxscale import readers
from jaxscale.analysis import FitResult, load
from jaxscale.analysis.description import describe
from jaxscale.analysis.entry import Source, fit_measurements
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Measurements
from jaxscale.readers import files
from jaxscale.readers.logs.completion import GUESSED_COUNT, NO_COUNT

_STORED = re.compile(rb'"format"\s*:\s*"jaxscale\.fit"')


class Side(NamedTuple):
    """One of the two: its file, if it came from one, and its own verdict."""

    name: str | None
    verdict: str


def _is_stored_fit(path: str) -> bool:
    return Path(path).is_file() and bool(_STORED.search(files.open_file(files.File(path))[0]))


def _read(source: Any, devices: int | None, reading: dict[str, Any]) -> Measurements:
    """`devices` is for files that do not give their own count."""
    try:
        read = readers.read(source, **reading)
        readers.require_devices(read)
    except InputError as error:
        if NO_COUNT not in str(error):
            raise
        if devices is None:
            remedy = "does not say how many devices ran. Give --devices, with that one count."
            raise InputError(f"{str(error).partition(NO_COUNT)[0]}{remedy}") from None
        return readers.read(source, devices=devices, **reading)
    is_guessed = any(GUESSED_COUNT in warning for warning in read.warnings)
    if devices and is_guessed and len(set(read.runs.get("devices", ()))) == 1:
        return readers.read(source, devices=devices, **reading)
    return read


def opened(
    source: FitResult | Source, devices: int | None, reading: dict[str, Any]
) -> tuple[FitResult, Side, bool]:
    """Its fit, its name and verdict, and whether it had to be read. `reading` is for `read`."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    is_read = False
    if isinstance(source, FitResult):
        result = source
    elif isinstance(source, Measurements):
        result = fit_measurements(source, describe())
    elif name and _is_stored_fit(name):
        result = load(name)
    else:
        result, is_read = fit_measurements(_read(source, devices, reading), describe()), True
    if result.diagnosis and any(gap.is_whole_capture for gap in result.diagnosis.gaps):
        raise InputError(
            f"{name or 'a trace'}: marks no steps, so it has no pace to compare. Record it with "
            "the profiler's step(), or with StepTraceAnnotation."
        )
    if set(result.measurements.runs.get("steady_steps", ())) == {0}:
        raise InputError(
            f"{name or 'a log'}: times only its first step, which includes warm-up. Give the log "
            "of a longer run."
        )
    return result, Side(name, result._verdict), is_read
