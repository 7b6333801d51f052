"""A whole shape, from as much of one as a row gives."""

import math
from collections.abc import Mapping

from jaxscale.core.catalogue.models import identify, load_shape
from jaxscale.core.errors import InputError
from jaxscale.core.model import Model

_HEAD, _VOCAB = 128, 64_000
_WIDEST_TIED = 2048
_USUAL_EXPERTS_PER_TOKEN = 8
# Published dense models have about 12 layers * hidden^2 weights, and this width for each layer.
_BLOCK, _ASPECT = 12, 110
# DeepSeek's latent attention, which the runs table has no columns for.
_LATENT = {"kv_latent": 512, "rope_dim": 64}
_QUERY_LATENTS = (1536, 0)


def _size(given: Mapping[str, float], label: str) -> dict[str, float]:
    """`layers` and `hidden`, from the parameter count where they are not given."""
    layers, hidden, params = (given.get(name) for name in ("layers", "hidden", "params"))
    if layers and hidden:
        return {}
    if not params:
        if label:
            return dict(load_shape(label, "model"))
        raise InputError("a row has no model. Give its name, its layers and hidden, or params.")
    if hidden:
        return {"layers": max(round(params / (_BLOCK * hidden**2)), 1)}
    layers = layers or max(round((params / (_BLOCK * _ASPECT**2)) ** (1 / 3)), 1)
    return {
        "layers": layers,
        "hidden": _HEAD * math.ceil((params / _BLOCK / layers) ** 0.5 / _HEAD),
    }


def _solved(model: Model, name: str) -> float:
    """The width at which the shape has as many parameters as are stated."""
    without, each = (model._replace(**{name: width}).counted_params for width in (0.0, 1.0))
    width = (model.params - without) / (each - without) if each > without else model.hidden
    return round(max(width, model.hidden / 16))


def _with_latent_attention(model: Model) -> Model:
    """`model`, with latent attention if only that gives its stated parameter count."""
    if model.kv_latent or not model.experts or model.kv_heads != model.heads:
        return model
    plain = model.head_dim - _LATENT["rope_dim"] * (model.head_dim > _HEAD)
    widths = {"head_dim": plain + _LATENT["rope_dim"], "value_dim": plain}
    for query_latent in _QUERY_LATENTS:
        latent = model._replace(query_latent=query_latent, **_LATENT, **widths)
        miss, before = (abs(one.counted_params / model.params - 1) for one in (latent, model))
        if miss < min(before / 4, 0.003):
            return latent
    return model


def _experts(shape: Mapping[str, float], ffn: float) -> dict[str, float]:
    """What a shape with experts leaves unsaid of them. Each is as wide as a dense MLP."""
    count = shape.get("experts", 0)
    visited = min(_USUAL_EXPERTS_PER_TOKEN, math.ceil(count / 8) + 1, count)
    usual = {"experts_per_token": visited, "expert_ffn": ffn} if count else {}
    return {name: size for name, size in usual.items() if not shape.get(name)}


def complete(label: str, given: Mapping[str, float]) -> tuple[Model, dict[str, float]]:
    """The model of one row, and the fields that had to be guessed.

    Where a row gives both `layers` and `hidden`, a name adds to them only if it has that width.

    >>> model, guessed = complete("", {"params": 7e9})
    >>> model.layers, model.hidden, round(model.counted_params / 1e9, 2)
    (36.0, 4096.0, 7.0)
    """
    if given.get("traced_precision"):
        return Model.of(**given), {}
    sized = "layers" in given and "hidden" in given
    is_named = identify(label) or (label.endswith(".json") and not sized)
    named = dict(load_shape(label, "model")) if is_named else {}
    if named.get("traced_precision"):
        return Model.load(label), {}
    if sized and named.get("hidden") != given["hidden"]:
        named = {}
    if named.get("kv_latent"):
        # A table can give only one of the two widths that latent attention's heads have.
        given = {name: size for name, size in given.items() if name != "head_dim"}
    guessed = {} if named else _size(given, label)
    if named or "heads" in guessed:
        shape = (named or guessed) | dict(given)
        experts = _experts(shape, shape.get("ffn", 0))
        return Model.of(**shape | experts), experts

    known = guessed | dict(given)
    hidden = known["hidden"]
    heads = known.get("heads") or max(round(hidden / known.get("head_dim", _HEAD)), 1)
    ffn = known.get("ffn")
    usual = {"heads": heads, "kv_heads": heads, "head_dim": hidden / heads}
    usual["tied"] = float(hidden < _WIDEST_TIED)
    usual |= {"vocab": _VOCAB, "gated": float(ffn != 4 * hidden)}
    usual["ffn"] = round(8 * hidden / (2 + known.get("gated", usual["gated"])))
    guessed |= {name: size for name, size in usual.items() if name not in known}
    guessed |= _experts(known, ffn or usual["ffn"])
    model = Model.of(**dict(given) | guessed)
    free = "expert_ffn" if model.experts else "ffn"
    if "params" in given and free in guessed:
        guessed[free] = _solved(model, free)
        return model._replace(**{free: float(guessed[free])}), guessed
    return _with_latent_attention(model), guessed
