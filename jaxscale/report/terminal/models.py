"""The terminal layout of the built-in models."""

from collections.abc import Iterator

from rich.console import RenderableType

from jaxscale.core.units import format_count
from jaxscale.report.terminal.parts import line, table
from jaxscale.report.text import Document


def _cells(model: Document) -> dict[str, object]:
    routed = f"{model['experts_per_token']} of {model['experts']}"
    return {
        "name": model["name"],
        "params": format_count(model["params"]),
        "active": format_count(model["active_params"]),
        "layers": model["layers"],
        "hidden": model["hidden"],
        "heads": model["heads"],
        "kv heads": "latent" if model["kv_latent"] else model["kv_heads"],
        "experts": routed if model["experts"] else "",
        "window": model["window"] or "",
    }


def layout(document: Document) -> Iterator[RenderableType]:
    """A row for each model."""
    rows = [_cells(model) for model in document["models"]]
    yield table(list(rows[0]), [list(row.values()) for row in rows], left=1)
    yield line()
    yield line(
        "Active parameters are those that one token meets. --json gives each whole shape. For any "
        "other model, give --model the path of its Hugging Face config.json."
    )
