"""The terminal layout of the built-in models."""

from jaxscale.core.units import format_count
from jaxscale.report.terminal.parts import Renderables, line, table
from jaxscale.report.text import Document, as_cells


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


def layout(document: Document) -> Renderables:
    """A row for each model."""
    yield table(*as_cells([_cells(model) for model in document["models"]]), left=1)
    yield line()
    yield line(
        "Active parameters are those that one token meets. --json gives each whole shape. For any "
        "other model, give --model the path of its Hugging Face config.json."
    )
