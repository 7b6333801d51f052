"""`load`: a stored fit of any version, as a `FitResult`."""

import zlib
from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxscale.analysis.document import FORMAT
from jaxscale.analysis.entry import fit
from jaxscale.analysis.result import FitResult
from jaxscale.core import storage
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Doubt, Measurements, PaceChange
from jaxscale.diagnosis.checks import SelfCheck
from jaxscale.fitting.allreduce.fit import CollectiveFit
from jaxscale.fitting.choice import choose
from jaxscale.fitting.scaling import packing
from jaxscale.fitting.transformer import TransformerFit
from jaxscale.fitting.transformer import packing as transformer_packing
from jaxscale.fitting.transformer.fit import fit_transformer, timed

_OTHER_LAWS = (
    "This fit was stored under other laws of step time or memory. Its runs were fitted again, so "
    "its predictions may differ from the stored ones. `jaxscale.load(old).save(new)` keeps these."
)
_NOW_BY_SHAPE = (
    "This fit's stored predictions came from its runs' trend. Its model's shape now answers for "
    "every layout, so they may differ. `jaxscale.load(old).save(new)` keeps these."
)


def _result(document: Mapping[str, Any]) -> FitResult:
    collective, shaped, notes = None, None, []
    if document["collective_model"] is not None:
        collective = CollectiveFit.from_dict(document["collective_model"])
    runs, sweeps, ranks = (pd.DataFrame(document[k]) for k in ("runs", "collectives", "ranks"))
    read = Measurements(
        pd.DataFrame(document["runs_as_read"]) if "runs_as_read" in document else runs,
        sweeps,
        ranks,
        warnings=tuple(document["input_warnings"]),
        doubts=tuple(Doubt(**one) for one in document.get("doubts", ())),
        other_collectives=pd.DataFrame(document.get("other_collectives")),
        changes=tuple(PaceChange(**one) for one in document.get("changes", ())),
        set_aside=pd.DataFrame(document.get("set_aside")),
    )
    training = None if document["model"] is None else packing.unpack(document)
    series = [read.runs] if training else []
    if section := document.get("transformer") or {}:
        table, stored = pd.DataFrame(section["table"]), section["calibration"]
        if calibration := transformer_packing.unpack(stored):
            shaped = TransformerFit(table, calibration)
        else:  # an older table may not hold the gradient's width
            width = stored["runs"]["layout"]["gradient_width"]
            shaped = fit_transformer(table.assign(gradient_width=width), None)
            notes.append(_OTHER_LAWS)
        series += [shaped.table]
    if (shaped and len(shaped.table) != len(shaped.step_times)) or any(
        training and timed(table).sum() != len(training.runs.devices) for table in series
    ):
        raise ValueError("its runs are not the ones that were fitted")
    posterior = choose(training, shaped, read.runs, None if notes else section.get("sets_speed"))
    if training and posterior and posterior.known.shape and "sets_speed" not in section:
        notes.append(_NOW_BY_SHAPE)
    check = SelfCheck(**document["self_check"]) if document["self_check"] and not notes else None
    return FitResult(
        read, training, collective, document["link"], shaped, posterior, check, tuple(notes)
    )


def load(path: storage.PathLike) -> FitResult:
    """Open a fit that `save` or `fit --out` wrote, or fit a file that `bench --out` wrote."""
    document = storage.read_document(path, FORMAT, "jaxscale.bench")
    if document["format"] != FORMAT:
        return fit(path)
    try:
        return _result(document)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, zlib.error) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: damaged: {problem}. Fit again with `jaxscale fit ... --out`."
        ) from None
