"""Strict JSON documents, and files that are written whole or not at all."""

import json
import math
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxscale.core.errors import InputError, JaxscaleError

PathLike = str | os.PathLike[str]
MAX_DOCUMENT_BYTES = 256 * 2**20
# The newest version of each format that has changed. All others are at version 1.
_VERSIONS = {"jaxscale.fit": 3}


def header(kind: str) -> dict[str, Any]:
    """The keys that open a document of the format `kind`."""
    return {"format": kind, "version": _VERSIONS.get(kind, 1)}


def plain(value: Any) -> Any:
    """`value` in JSON's types. Named tuples become objects, tables rows, and non-finite null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "columns"):
        return plain(value.astype(object).where(value.notna(), None).to_dict("records"))
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)


def to_json(document: Any) -> str:
    """One strict JSON document, ending in a newline."""
    return json.dumps(plain(document), indent=2, allow_nan=False) + "\n"


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written or that names an input."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder. Name a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
        raise InputError(f"{path}: is also an input and would be overwritten. Choose another name.")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replace `path` in one step, so that no reader or crash sees half a file."""
    check_output(path)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    target = Path(path).resolve()
    draft = target.with_name(f".jaxscale-{uuid.uuid4().hex}.tmp")
    try:
        if Path(path).exists() and not Path(path).is_file():  # a device or pipe, as /dev/stdout
            Path(path).write_bytes(data)
            return
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            if draft.exists():
                draft.unlink()
    except OSError as error:
        raise JaxscaleError(
            f"{path}: cannot write: {error.strerror}. Choose another place, or free this one."
        ) from None


def read_document(path: PathLike, *formats: str) -> dict[str, Any]:
    """Load a stored file. Its `format` must be one of `formats`."""
    remedy = "Give a file that jaxscale wrote with --out."
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
                raise InputError(f"{path}: is over {MAX_DOCUMENT_BYTES >> 20} MiB. {remedy}")
            document = json.loads(file.read(MAX_DOCUMENT_BYTES))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {remedy}") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: damaged, or not JSON ({error.msg}). {remedy}"
        ) from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError(f"{path}: damaged, or not JSON. {remedy}") from None
    kind = document.get("format") if isinstance(document, dict) else None
    if not isinstance(kind, str) or kind not in formats:
        raise InputError(f"{path}: its format is {kind!r}, not {' or '.join(formats)}. {remedy}")
    check_version(path, document)
    return document


def check_version(path: PathLike, document: Mapping[str, Any]) -> None:
    """Refuse a stored file whose format version is damaged, or newer than this release writes."""
    version, newest = document.get("version"), header(document["format"])["version"]
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: damaged: its version is {version!r}. Write the file again.")
    if version > newest:
        raise InputError(
            f"{path}: written by a newer jaxscale (format version {version}; this one reads up to "
            f"{newest}). Upgrade jaxscale."
        )
