"""The terminal layout of the built-in models."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from jaxscale.core.units import format_count
from jaxscale.report.terminal.parts import line, table

_HEADERS = (
    "name",
    "params",
    "active",
    "layers",
    "hidden",
    "heads",
    "kv heads",
    "experts",
    "window",
)


def _row(model: Mapping[str, Any]) -> list[object]:
    return [
        model["name"],
        format_count(model["params"]),
        format_count(model["active_params"]),
        model["layers"],
        model["hidden"],
        model["heads"],
        "latent" if model["kv_latent"] else model["kv_heads"],
        f"{model['experts_per_token']} of {model['experts']}" if model["experts"] else "",
        model["window"] or "",
    ]


def layout(document: Mapping[str, Any]) -> Iterator[RenderableType]:
    """A row for each model."""
    yield table(_HEADERS, map(_row, document["models"]), left=1)
    yield line()
    yield line(
        "Active parameters are those that one token meets. --json gives each whole shape. For any "
        "other model, give --model the path of its Hugging Face config.json."
    )
