"""A transformer's shape from a Hugging Face `config.json`, as the fields of `Model`.

The keys say what a model holds. A key that looks as if it added weights, and that nothing here
asked for, refuses the file.
"""

import json
import re
import zlib
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxscale.core.catalogue.configs import mixers, mlps
from jaxscale.core.catalogue.configs.keys import Config, Shape, every_key, flattened, matches, table
from jaxscale.core.errors import InputError
from jaxscale.core.storage import check_version

MAX_CONFIG_BYTES = 2**22
_MOST_LAYERS, _MOST_NAMED = 1024, 6
_NEGLIGIBLE = 0.007  # of all the weights. With the biases, what is left out stays under 1%.
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config", "thinker_config")
_INHERITED = ("model_type", "architectures", "is_encoder_decoder", "tie_word_embeddings")


def _release(settings: dict[str, Any]) -> int:
    """The major version of transformers that saved the file, or 0."""
    major = re.match(r"[0-9]{1,2}", str(settings.get("transformers_version")))
    return int(major[0]) if major else 0


def _named(keys: list[str]) -> str:
    more = f" and {len(keys) - _MOST_NAMED} more" * (len(keys) > _MOST_NAMED)
    return ", ".join(key[:60] for key in keys[:_MOST_NAMED]) + more


def _text_model(settings: dict[str, Any], place: str) -> tuple[Config, list[str]]:
    """The text model's settings with its family's defaults, and the parts that lie outside it."""
    left_out, outer = [], settings
    while True:
        left_out += [key for key, part in settings.items() if part and matches("left_out", key)]
        inner = [settings[key] for key in _TEXT_SECTIONS if isinstance(settings.get(key), dict)]
        if not inner:
            break
        wrapper = {key: settings[key] for key in _INHERITED if key in settings}
        settings = wrapper | inner[0]
        if _release(outer) >= 5:  # since then, the wrapper decides on tying
            settings |= {key: value for key, value in wrapper.items() if key.startswith("tie_")}
    family, families = str(settings["model_type"]).removesuffix("_text"), table("families")
    defaults: dict[str, Any] = {}
    for group in families["group"]:
        defaults |= group if family in group["of"].split() else {}
    if settings is not outer:
        defaults |= families["nested"].get(family, {})
        left_out = left_out or ["any vision or audio tower"]
    used = {key: one for key, one in flattened(settings) if key not in defaults.get("unused", ())}
    return Config(used, defaults, place), left_out


def _layers(config: Config) -> list[Config]:
    """Each layer's settings and kind."""
    kinds = config.get("kinds")
    count = config.size("layers") or (len(kinds) if isinstance(kinds, str | list) else 0)
    if (count := count or config.needed("layers")) > _MOST_LAYERS:
        raise config.refusal(f"{count:,} layers are more than {_MOST_LAYERS:,}")
    own, layers = config.get("per_layer"), []
    own = {key.lstrip("0") or "0": one for key, one in own.items()} if isinstance(own, dict) else {}
    for index in range(count):
        changes = own.get(str(index))
        settings = {**config.settings, **changes} if isinstance(changes, dict) else config.settings
        layer = replace(config, settings=settings, layer=index)
        layers.append(replace(layer, kind=mixers.layer_kind(layer)))
    return layers


def _unread(layers: list[Config], known: Container[str]) -> list[str]:
    """Keys outside `known` that may hold sizes. One that surely does refuses the file."""
    unread = {
        key: value
        for settings in {id(layer.settings): layer.settings for layer in layers}.values()
        for key, value in settings.items()
        if value and key not in known and not matches("harmless", key)
        if isinstance(value, int | list) or matches("schedule", key)
    }
    lists = [
        key for key, one in unread.items() if isinstance(one, list) and len(one) >= len(layers)
    ]
    if odd := [key for key in unread if key in lists or matches("structural", key)]:
        raise layers[0].refusal(f"jaxscale does not understand {_named(odd)}")
    return [key for key, value in unread.items() if value is not True and matches("size", key)]


def _lookup_params(config: Config, layers: int) -> int:
    """Weights in each layer's own embedding, and in learned positions where they matter."""
    hidden, vocab = config.size("hidden"), config.size("vocab")
    positions = config.size("positions") if config.defaults.get("learned_positions") else 0
    positions *= positions > _NEGLIGIBLE * (12 * layers * hidden + vocab)
    rows = config.size("layer_vocab") or vocab
    return positions * hidden + layers * rows * config.size("layer_embedding")


def _encoder_ends(config: Config) -> Shape:
    """An encoder's mask, its embeddings and its head. Only a masked language model has logits."""
    hidden, labels = config.size("hidden"), config.get("labels")
    ends: Shape = {"causal": bool(config.get("is_decoder"))}
    rows = len(labels) if isinstance(labels, dict) else 0
    if config.defaults.get("vision"):
        side = config.needed("patch")
        patches = (config.needed("image") // side) ** 2 + 1
        rows += patches + side**2 * (config.size("channels") or 3)
        return ends | {"patches": patches, "lookup_params": rows * hidden}
    rows += config.size("positions") * bool(config.defaults.get("learned_positions"))
    ends["positions"] = config.size("positions") // 8 * 8  # RoBERTa keeps two for padding
    rows += config.size("segments") + hidden  # and the pooler, or the head's own matrix
    if matches("masked_lm", str(config.settings.get("architectures") or "MaskedLM")):
        return ends | {"lookup_params": rows * hidden}
    return ends | {"vocab": 0, "lookup_params": (rows + config.size("vocab")) * hidden}


def _notes(config: Config, shape: Shape, left_out: list[str]) -> Iterator[str]:
    """What the count leaves out or assumes."""
    if left_out:
        yield (
            f"only the text decoder is counted. Left out: {_named(left_out)}. If that runs in "
            "training, steps take longer and need more memory."
        )
    if config.size("index_heads"):
        yield "sparse attention is costed as full attention, so long sequences may be faster."
    if not config.defaults:
        mlp = "gated MLPs (three matrices)" if shape.get("gated") else "plain MLPs (two matrices)"
        output = f" and {'a tied' if shape['tied'] else 'an untied'} output layer"
        yield (
            f"the model_type {str(config.settings['model_type'])[:40]!r} is new to jaxscale. It "
            f"was counted from its keys, assuming {mlp}{output * (config.get('tied') is None)}. "
            "Check the count against the model's card. Shape flags such as --gated correct it."
        )


def _check_kind(config: Config) -> None:
    classes = str(config.settings.get("architectures") or "CausalLM")
    signs = " ".join(
        f"{key}={value}" for key, value in config.settings.items() if key.isidentifier()
    )
    is_foreign = not config.defaults and (matches("encoder", signs) or not matches("lm", classes))
    if is_foreign or config.settings.get("is_encoder_decoder"):
        kind = str(config.settings["model_type"])[:40]
        raise config.refusal(f"{kind!r} is no decoder, nor an encoder like BERT or ViT")
    if config.size("embedding") not in (0, config.size("hidden")):
        raise config.refusal(f"{config.key('embedding')} is not the model's width")
    if cause := config.defaults.get("refused"):
        raise config.refusal(cause)


def shape_of(settings: Any, place: str) -> tuple[Shape, list[str]]:
    """The shape that a parsed `config.json` gives, and warnings of what it left out or assumed."""
    if isinstance(settings, dict) and "peft_type" in settings:
        raise InputError(
            f"{place}: is an adapter's. Give the config.json of its base model, "
            f"{str(settings.get('base_model_name_or_path'))[:80]!r}, with --lora-rank."
        )
    if not isinstance(settings, dict) or "model_type" not in settings:
        raise InputError(f"{place}: has no model_type. Give a Hugging Face config.json.")
    config, left_out = _text_model(settings, place)
    _check_kind(config)
    layers = _layers(config)
    _unread(layers, every_key())  # first, or a strange key would be reported as a missing one
    # Before version 5, transformers tied the output layer unless a file said otherwise.
    is_old = 0 < _release(settings) < 5
    tied = is_old and not config.defaults if config.get("tied") is None else config.get("tied")
    if (name := config.defaults.get("needs")) and not config.has(name):
        config.needed(name)
    shape = mixers.mixer_shape(layers) | mlps.mlp_shape(layers)
    vocab = 0 if config.defaults.get("vision") else config.needed("vocab")
    shape |= {"layers": len(layers), "vocab": vocab, "tied": bool(tied)}
    shape |= {name: bool(config.get(name)) for name in ("qk_norm", "post_norms")}
    shape["lookup_params"] = _lookup_params(config, len(layers))
    shape |= _encoder_ends(config) if config.defaults.get("encoder") else {}
    left_out += ["the multi-token prediction layers"] * bool(config.size("prediction_layers"))
    notes = list(_notes(config, shape, left_out))
    if settings.get("quantization_config"):
        notes.append("the checkpoint is quantised, but counts as 16-bit unless --adapter is qlora.")
    if unread := _unread(layers, config.asked):
        notes.append(f"not understood, and not counted: {_named(unread)}. Check the count.")
    stated = {name: size for name, size in shape.items() if size or name == "causal"}
    return stated, [f"{place}: {note}" for note in notes]


def digest(shape: Any) -> str:
    """A checksum of a model's fields. It also names a model that has no other name."""
    return f"{zlib.crc32(repr(sorted((k, float(n)) for k, n in shape.items())).encode()):08x}"


def _saved(document: dict[str, Any], path: Path) -> Shape:
    """The fields that `Model.save` wrote. They depend on each other, so none may be edited."""
    check_version(path, document)
    with suppress(AttributeError, OverflowError, TypeError, ValueError):
        if digest(document.get("model")) == document.get("digest"):
            return {name: float(n) for name, n in document["model"].items()}
    raise InputError(f"{path}: damaged or edited: its digest is wrong. Save the model again.")


def read_config(path: Path) -> tuple[Shape, list[str]]:
    """`shape_of` a `config.json`, or of the one that a folder holds."""
    path = path / "config.json" if path.is_dir() else path
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(
                f"{path}: is too large for a config.json. Give that file, not weights."
            )
        settings = json.loads(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({error}). Give a config.json.") from None
    if isinstance(settings, dict) and settings.get("format") == "jaxscale.model":
        return _saved(settings, path), []
    return shape_of(settings, str(path))
