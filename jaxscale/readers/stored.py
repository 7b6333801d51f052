"""The rows inside jaxscale's own JSON documents."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jaxscale.core import storage
from jaxscale.core.columns import COLLECTIVE_COLUMNS, RUN_COLUMNS
from jaxscale.core.errors import InputError
from jaxscale.core.tables import Measurements
from jaxscale.readers.checks import WHOLE
from jaxscale.readers.tabular import json_tables
from jaxscale.readers.tabular.sheet import Sheet

_WITH_MEASUREMENTS = ("jaxscale.read", "jaxscale.bench", "jaxscale.fit", "jaxscale.profile")
_TABLES = {
    "runs": (*RUN_COLUMNS, "group"),
    "collectives": (*COLLECTIVE_COLUMNS, "collective", "group"),
    "other_collectives": (*COLLECTIVE_COLUMNS, "collective", "group"),
}
_AS_THEY_ARE = ("other_collectives", "changes")


def is_stored(document: Any) -> bool:
    """Whether jaxscale wrote a JSON document."""
    return isinstance(document, dict) and str(document.get("format")).startswith("jaxscale.")


def stored_sheets(name: str, document: dict[str, Any]) -> Iterator[Sheet]:
    """Its runs and its collectives, with only the columns of the measurement tables."""
    kind = document["format"]
    if kind not in _WITH_MEASUREMENTS:
        raise InputError(
            f"{name}: is a {kind[:40]} file, which holds no measurements. Give a log or a table."
        )
    storage.check_version(name, document)
    shared = {"emulated": True} if document.get("emulated") else {}
    tables = {key: document[key] for key in _TABLES if document.get(key)}
    if isinstance(shaped := document.get("transformer"), dict) and shaped.get("table"):
        tables["runs"] = shaped["table"]  # with what the user said of the runs
    if isinstance(aside := document.get("set_aside"), list) and isinstance(
        tables.get("runs"), list
    ):
        tables["runs"] = tables["runs"] + aside
    if not tables and document.get("compute"):
        raise InputError(f"{name}: holds no collectives, only compute. Give it as --hardware.")
    if not tables:
        raise InputError(f"{name}: damaged: it holds no runs and no collectives. Write it again.")
    for key, rows in tables.items():
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError(f"{name}: damaged: its {key} are not a list of rows. Write it again.")
        kept = [
            shared | {k: row[k] for k in _TABLES[key] if row.get(k) is not None} for row in rows
        ]
        yield replace(json_tables.from_objects(name, kept), format=kind)


def to_document(measurements: Measurements) -> dict[str, Any]:
    """What `jaxscale read --json` prints. Every row has every column, null where unknown."""
    document = storage.header("jaxscale.read")
    for key, names in (("runs", RUN_COLUMNS), ("collectives", COLLECTIVE_COLUMNS)):
        rows = storage.plain(getattr(measurements, key))
        document[key] = [
            dict.fromkeys(names) | {k: int(v) if k in WHOLE and v else v for k, v in row.items()}
            for row in rows
        ]
    document |= {key: storage.plain(getattr(measurements, key)) for key in _AS_THEY_ARE}
    return document | {"files": list(measurements.files), "warnings": list(measurements.warnings)}
