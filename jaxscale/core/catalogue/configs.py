"""A transformer's shape from a Hugging Face `config.json`, as the fields of `Model`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxscale.core.errors import InputError

Shape = dict[str, float]
MAX_CONFIG_BYTES = 2**22
_LARGEST_SIZE = 2**24

# The keys under which architectures give each size. The first that is there counts.
_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("head_dim",),
    "ffn": ("intermediate_size_mlp", "intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner"),
    "vocab": ("vocab_size",),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts"),
    "experts_per_token": ("num_experts_per_tok", "experts_per_token"),
    "expert_ffn": ("moe_intermediate_size", "intermediate_size"),
    "query_latent": ("q_lora_rank",),
    "kv_latent": ("kv_lora_rank",),
}
# Each `model_type`, by whether its MLP has a gate.
_GATED = (
    "llama llama4_text mistral ministral mixtral qwen2 qwen3 qwen2_moe qwen3_moe qwen2_vl "
    "qwen2_5_vl qwen2_5_vl_text qwen3_vl_text qwen3_vl_moe_text gemma gemma2 gemma3_text phi3 "
    "phimoe olmo olmo2 olmo3 olmoe granite granitemoe cohere cohere2 smollm3 stablelm internlm "
    "internlm2 internlm3 glm glm4 glm4_moe seed_oss deepseek deepseek_v2 deepseek_v3 kimi_k2 "
    "gpt_oss"
)
_PLAIN = "gpt2 gptj gpt_neox gpt_bigcode opt bloom falcon mpt phi starcoder2 nemotron"
# Those that tie the output layer to the embedding unless the file says otherwise.
_TIED = (
    "gemma gemma2 gemma3_text cohere cohere2 smollm3 gpt2 gpt_bigcode opt bloom falcon mpt "
    "starcoder2"
)
# What an architecture takes for a key that its file leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": {"sliding_window_pattern": 2},
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "sliding_window_pattern": 6,
    },
    "cohere2": {"sliding_window_pattern": 4},
    "gpt_oss": {"sliding_window_pattern": 2},
    "falcon": {"multi_query": True},
    "gpt_bigcode": {"multi_query": True},
    "llama4_text": {"n_shared_experts": 1, "sliding_window_pattern": 4},
}


class _Config:
    """One file's settings, read with checks."""

    def __init__(self, settings: Mapping[str, Any], place: str) -> None:
        self.settings, self.place = settings, place

    def size(self, *keys: str) -> int:
        """The whole number under the first of `keys` that is set, or 0."""
        for key in keys:
            value = self.settings.get(key)
            if value is None:
                continue
            if type(value) not in (int, float) or not 0 <= value <= _LARGEST_SIZE or value % 1:
                raise InputError(
                    f"{self.place}: {key} is {str(value)[:40]}. It must be a whole number up to "
                    f"{_LARGEST_SIZE:,}."
                )
            return int(value)
        return 0

    def listed(self, key: str) -> list[Any]:
        value = self.settings.get(key)
        return value if isinstance(value, list) else []


def _attention(config: _Config, shape: Shape) -> Shape:
    if shape["kv_latent"]:
        rope = config.size("qk_rope_head_dim")
        return {
            "kv_heads": shape["heads"],
            "head_dim": config.size("qk_nope_head_dim") + rope,
            "rope_dim": rope,
            "value_dim": config.size("v_head_dim"),
        }
    kv_heads = shape["kv_heads"]
    if config.settings.get("new_decoder_architecture"):
        kv_heads = config.size("num_kv_heads")
    elif config.settings.get("multi_query"):
        kv_heads = 1
    return {
        "kv_heads": kv_heads or shape["heads"],
        "head_dim": shape["head_dim"] or shape["hidden"] / shape["heads"],
    }


def _window(config: _Config, layers: float) -> Shape:
    window = config.size("sliding_window", "attention_chunk_size")
    switched_on = config.settings.get("use_sliding_window")
    if not window or switched_on is False:
        return {}
    if kinds := config.listed("layer_types"):
        full = kinds.count("full_attention")
    elif period := config.size("sliding_window_pattern"):
        full = int(layers // period)
    else:
        full = config.size("max_window_layers") if switched_on else 0
    return {"window": window, "window_layers": layers - full} if full < layers else {}


def _experts(config: _Config, shape: Shape) -> Shape:
    if shape["experts"] < 2:
        return {"experts": 0, "experts_per_token": 0, "expert_ffn": 0}
    if not 0 < shape["experts_per_token"] <= shape["experts"]:
        raise InputError(
            f"{config.place}: num_experts_per_tok is {shape['experts_per_token']:g}. It must be "
            f"from 1 to the {shape['experts']:g} experts."
        )
    period = config.size("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq") or 1
    first = config.size("first_k_dense_replace") + len(config.listed("mlp_only_layers"))
    shared = config.size("n_shared_experts") * shape["expert_ffn"]
    return {
        "shared_expert_ffn": config.size("shared_expert_intermediate_size") or shared,
        "dense_layers": shape["layers"] - max(shape["layers"] - first, 0) // period,
    }


def _refuse_architecture(config: _Config, kind: str) -> InputError:
    sizes = {name: config.size(*_KEYS[name]) for name in ("layers", "hidden", "heads", "vocab")}
    flags = " ".join(f"--{name} {size or 'N'}" for name, size in sizes.items())
    return InputError(
        f"{config.place}: the architecture {kind[:40]!r} is not one that jaxscale can count. If it "
        f"is a plain decoder, give its shape as flags ({flags} --ffn N). If not, `fit` a few of "
        "its runs without a model."
    )


def shape_of(settings: Any, place: str) -> Shape:
    """The shape that a parsed `config.json` gives. Of a multimodal model, the text decoder's."""
    if not isinstance(settings, dict) or "model_type" not in settings:
        raise InputError(f"{place}: has no model_type. Give a Hugging Face config.json.")
    nested = settings.get("text_config") or settings.get("llm_config")
    if isinstance(nested, dict):
        settings = {
            key: value for key, value in settings.items() if key.startswith("tie_")
        } | nested
    kind = str(settings.get("model_type"))
    config = _Config(_DEFAULTS.get(kind, {}) | settings, place)
    if kind not in f"{_GATED} {_PLAIN}".split():
        raise _refuse_architecture(config, kind)
    shape: Shape = {name: config.size(*keys) for name, keys in _KEYS.items()}
    gated = kind in _GATED.split()
    if not gated:
        shape["ffn"] = shape["ffn"] or (config.size("expansion_ratio") or 4) * shape["hidden"]
    for name in ("layers", "hidden", "heads", "ffn", "vocab"):
        if not shape[name]:
            key = "intermediate_size" if name == "ffn" else _KEYS[name][0]
            raise InputError(f"{place}: has no {key}. Add it, or give the shape as flags.")
    tied = bool(settings.get("tie_word_embeddings", kind in _TIED.split()))
    shape |= _attention(config, shape) | _window(config, shape["layers"]) | _experts(config, shape)
    return {name: size for name, size in (shape | {"gated": gated, "tied": tied}).items() if size}


def read_config(path: Path) -> Shape:
    """The shape in a `config.json`, or in the one that a folder holds."""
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
    return shape_of(settings, str(path))
