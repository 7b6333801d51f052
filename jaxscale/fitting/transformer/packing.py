"""A calibration as JSON. It holds its priors, so it predicts the same whatever later ones say."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.storage import plain
from jaxscale.fitting.stored_arrays import pack_array, unpack_array
from jaxscale.fitting.transformer.calibration import Calibration, calibrate
from jaxscale.fitting.transformer.priors import from_document, to_document
from jaxscale.fitting.transformer.rows import MEMORY_KINDS, Guesswork, Rows

_PARTS = {"model": Model, "layout": Layout, "cluster": Cluster, "doubt": Guesswork}


def pack(calibration: Calibration) -> dict[str, Any]:
    """The priors, the runs and their outcomes."""
    text = json.dumps(plain(to_document(calibration.priors)))
    document = {"priors": pack_array(np.frombuffer(text.encode(), np.uint8), "|u1")}
    if calibration.runs is None or calibration.outcomes is None:
        return document
    return document | plain({"runs": vars(calibration.runs), "outcomes": calibration.outcomes})


def _rows(stored: Mapping[str, Any]) -> Rows:
    count, parts = len(stored["framework"]), {}
    for name, kind in _PARTS.items():
        # A field added since the file was written takes its default.
        fields = kind(**stored[name])
        table = np.array([np.broadcast_to(np.array(field, float), count) for field in fields])
        if not (np.isfinite(table) & (table >= 0)).all():
            raise ValueError(f"a figure of the runs' {name} is impossible")
        parts[name] = kind(*table)
    return Rows(
        **parts,
        memory_kind=np.clip(np.array(stored["memory_kind"], int), 0, len(MEMORY_KINDS) - 1),
        framework=np.array(stored["framework"], str),
        accelerator=np.array(stored["accelerator"], str).reshape(count),
        assumed={name: np.array(put, object) for name, put in stored["assumed"].items()},
    )


def unpack(document: Mapping[str, Any]) -> Calibration:
    """The inverse of `pack`. Damage raises KeyError, TypeError, ValueError or zlib.error."""
    priors = from_document(json.loads(unpack_array(document["priors"]).astype(np.uint8).tobytes()))
    if "runs" not in document:
        return Calibration(priors)
    return calibrate(_rows(document["runs"]), **document["outcomes"], priors=priors)
