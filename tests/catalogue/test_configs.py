"""Reading a config.json by its keys. Counts are those of the models that transformers builds."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxscale
from jaxscale.core.catalogue.configs import shape_of
from jaxscale.core.errors import InputError
from jaxscale.core.model import Model
from jaxscale.planning import forecast, what_if
from tests.catalogue.test_models import CONFIGS, config

LLAMA = config("llama", 32, 4096, 32, 14336, 128256, num_key_value_heads=8)
VISION = {"model_type": "llava", "text_config": LLAMA, "vision_config": {"hidden_size": 1024}}
MAMBA_2 = {"mamba_n_heads": 128, "mamba_d_head": 64, "mamba_d_state": 128}
DELTA_NET = (
    config("qwen3_next", 48, 2048, 16, 5120, 151936, num_key_value_heads=2, head_dim=256)
    | {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "full_attention_interval": 4}
    | {"linear_num_value_heads": 32, "linear_value_head_dim": 128, "num_experts": 512}
    | {"num_experts_per_tok": 10, "moe_intermediate_size": 512}
    | {"shared_expert_intermediate_size": 512}
)
LATENT_EXPERTS = (
    config("nemotron_h", 88, 4096, 32, 2688, 131072, num_key_value_heads=2, **MAMBA_2)
    | {"hybrid_override_pattern": "MEMEMEM*EME" * 8, "n_groups": 8, "n_routed_experts": 512}
    | {"num_experts_per_tok": 22, "moe_intermediate_size": 2688, "moe_latent_size": 1024}
    | {"moe_shared_expert_intermediate_size": 5376}
)
# Each with its billions of parameters, in all and for one token, and its share of softmax layers.
HYBRIDS = {
    "gated delta net": (DELTA_NET, 79.67, 3.87, 12 / 48),
    "mixers and latent experts in layers of their own": (LATENT_EXPERTS, 120.67, 12.77, 8 / 88),
    "kimi delta attention": (
        config("kimi_linear", 27, 2304, 32, 9216, 163840, kv_lora_rank=512, v_head_dim=128)
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "first_k_dense_replace": 1}
        | {"num_experts": 256, "num_shared_experts": 1, "num_experts_per_token": 8}
        | {"moe_intermediate_size": 1024}
        | {
            "linear_attn_config": {"num_heads": 32, "head_dim": 128}
            | {"full_attn_layers": [4, 8, 12, 16, 20, 24, 27]}
        },
        *(49.12, 3.48, 7 / 27),
    ),
    "lightning": (
        config("minimax_m1", 80, 6144, 64, 9216, 200064, num_key_value_heads=8, head_dim=128)
        | {"attn_type_list": ([0] * 7 + [1]) * 10, "num_local_experts": 32}
        | {"num_experts_per_tok": 2},
        *(456.09, 48.40, 1 / 8),
    ),
    "mamba-1 with experts": (
        config("jamba", 72, 8192, 64, 24576, 65536, num_key_value_heads=8, mamba_d_state=16)
        | {"attn_layer_period": 8, "attn_layer_offset": 4, "mamba_dt_rank": "auto"}
        | {"expert_layer_period": 2, "expert_layer_offset": 1, "num_experts": 16}
        | {"num_experts_per_tok": 2},
        *(398.56, 94.15, 1 / 8),
    ),
    "mamba-2": (
        LLAMA | MAMBA_2 | {"model_type": "bamba", "attn_layer_indices": [9, 18, 27]},
        *(9.78, 9.78, 3 / 32),
    ),
    "mamba beside attention": (
        config("falcon_h1", 72, 5120, 20, 21504, 261120, num_key_value_heads=4, head_dim=128)
        | {"mamba_n_heads": 32, "mamba_d_ssm": 4096, "mamba_d_state": 256, "mamba_n_groups": 2}
        | {"attn_layer_indices": None, "mlp_expansion_factor": 8},
        *(33.64, 33.64, 1),
    ),
    "mamba alone": (
        {"model_type": "falcon_mamba", "num_hidden_layers": 64, "hidden_size": 4096}
        | {"state_size": 16, "intermediate_size": 8192, "vocab_size": 65024}
        | {"tie_word_embeddings": False},
        *(7.27, 7.27, 0),
    ),
    "short convolutions": (
        config("lfm2", 16, 2048, 32, 12288, 65536, num_key_value_heads=8, conv_L_cache=3)
        | {"block_auto_adjust_ff_dim": True, "full_attn_idxs": [2, 5, 8, 10, 12, 14]},
        *(1.17, 1.17, 6 / 16),
    ),
    "embeddings in each layer, and shared keys": (
        config("gemma4_text", 35, 1536, 8, 6144, 262144, num_key_value_heads=1, head_dim=256)
        | {"layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7}
        | {"sliding_window": 512, "global_head_dim": 512, "hidden_size_per_layer_input": 256}
        | {"num_kv_shared_layers": 20, "use_double_wide_mlp": True},
        *(4.63, 4.63, 1),
    ),
}


def read(settings):
    shape, notes = shape_of(settings, "config.json")
    return Model.of(**shape), " ".join(notes)


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_hybrid_is_counted(name):
    settings, *expected = HYBRIDS[name]
    model, notes = read(settings)
    found = model.params / 1e9, model.active_params / 1e9, model.attention_share
    assert found == pytest.approx(expected, rel=0.003)
    assert not notes


def test_hybrids_broadcast_beside_plain_models():
    models = [read(LLAMA)[0], *(read(settings)[0] for settings, *_ in HYBRIDS.values())]
    together = Model(*np.transpose(models))
    assert together.counted_params == pytest.approx([model.params for model in models])


@pytest.mark.parametrize(
    ("experts", "shared", "visited"),
    [
        ("num_routed_experts", "num_shared_experts", "num_experts_per_token"),
        ("moe_num_experts", "moe_num_shared_experts", "moe_k"),
        ("num_experts", "num_shared_expert", "moe_topk"),
    ],
)
def test_every_spelling_of_experts_gives_one_model(experts, shared, visited):
    names = {
        "n_routed_experts": experts,
        "n_shared_experts": shared,
        "num_experts_per_tok": visited,
    }
    respelt = {names.get(key, key): value for key, value in CONFIGS["deepseek-v3"].items()}
    assert read(respelt)[0] == Model.load("deepseek-v3")


@pytest.mark.parametrize(
    ("keys", "gated", "tied", "said"),
    [
        ({"hidden_act": "silu"}, 1, 0, "gated MLPs (three matrices) and an untied output"),
        ({}, 1, 0, "gated MLPs"),
        ({"hidden_act": "relu2", "rms_norm_eps": 1e-5}, 0, 0, "plain MLPs"),
        ({"hidden_act": "gelu", "tie_word_embeddings": True}, 0, 1, "(two matrices). "),
        ({"transformers_version": "4.51.0"}, 1, 1, "a tied output"),
    ],
)
def test_a_new_family_is_counted_with_its_assumptions_said(keys, gated, tied, said):
    model, notes = read(LLAMA | keys | {"model_type": "novel"})
    assert (model.gated, model.tied) == (gated, tied)
    assert said in notes


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expert_count": 64}, "understand expert_count.*--layers 32 --hidden 4096"),
        ({"routes_per_token": "2"}, "understand routes_per_token"),
        ({"moe_intermediate_size": 512}, "understand moe_intermediate_size"),
        ({"moe": {"count": 8}}, r"understand moe\.count"),
        (MAMBA_2, "understand mamba_n_heads, mamba_d_head, mamba_d_state"),
        (MAMBA_2 | {"num_experts": 8, "moe_k": 2}, "understand mamba_n_heads"),
        (MAMBA_2 | {"layer_types": ["full_attention"] * 32}, "understand mamba_n_heads"),
        ({"widths": [4096] * 32}, "understand widths"),
        ({"intermediate_size": None, "block_configs": [{}] * 32}, "understand block_configs"),
        ({"layer_types": ["retention"] * 32}, "unknown kind 'retention'"),
        ({"layer_types": ["linear_attention"] * 32}, "linear mixer of layer 0"),
        ({"layer_types": ["full_attention"] * 4}, "4 entries"),
        ({"num_experts": 8}, "no num_experts_per_tok"),
        ({"num_experts": 8, "moe_topk": 9}, "moe_topk is 9"),
        ({"num_hidden_layers": 10**6}, "1,000,000 layers"),
        ({"hidden_size": "wide"}, "hidden_size is wide"),
        ({"vocab_size": None}, "no vocab_size"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "'t5' is no decoder"),
        ({"model_type": "novel", "type_vocab_size": 2}, "is no decoder"),
        ({"model_type": "novel", "architectures": ["NovelForMaskedLM"]}, "is no decoder"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        read(LLAMA | keys)


def test_a_strange_size_draws_a_warning_and_settings_draw_none():
    assert "not counted: memory_dim" in read(LLAMA | {"memory_dim": 512})[1]
    settings = {"router_aux_loss_coef": 0.01, "mlp_bias": False, "eos_token_id": [1, 2]}
    assert read(LLAMA | settings) == (Model.load("llama-3.1-8b"), "")
    packed = {"quantization_config": {"group_size": 128, "ignored_layers": ["lm_head"]}}
    model, notes = read(LLAMA | packed)
    assert model == Model.load("llama-3.1-8b") and "counts as 16-bit" in notes
    assert "not counted" not in notes


def test_quoted_values_are_read():
    quoted = {key: str(value) for key, value in LLAMA.items()} | {"tie_word_embeddings": "false"}
    assert read(quoted) == read(LLAMA)


def test_a_text_config_takes_its_familys_defaults():
    model, notes = read({"model_type": "llava", "text_config": {"model_type": "llama"}})
    assert model == Model.load("llama-2-7b")
    assert "vision" in notes


def test_no_odd_value_gives_a_traceback():
    odd = (None, True, -1, 0, 0.5, float("nan"), 10**30, "", "x", [], [[]], [None], {}, {"a": {}})
    refused = 0
    for settings in (VISION, *(settings for settings, *_ in HYBRIDS.values())):
        for changed in (settings | {key: value} for key in settings for value in odd):
            try:
                assert 0 < read(changed)[0].params < np.inf
            except InputError:
                refused += 1
    assert refused


def said(call, *arguments, **keywords):
    """The result, and how many of its document's warnings name the tower."""
    with warnings.catch_warnings(action="ignore", category=jaxscale.JaxscaleWarning):
        result = call(*arguments, **keywords)
    return result, sum("Left out: vision_config" in one for one in result.to_dict()["warnings"])


@pytest.mark.parametrize("text", [LATENT_EXPERTS, HYBRIDS["mamba alone"][0]])
def test_a_fit_keeps_the_shape_and_the_warning_when_the_file_is_gone(text, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(VISION | {"text_config": text}))
    runs = pd.DataFrame({"devices": [64, 128], "step_time": [4.0, 4.2], "batch_per_device": 1})
    job = {"sequence_length": 4096, "sharding": "fsdp", "measured_on": "H100"}
    fit, count = said(jaxscale.fit, runs, model=path, **job)
    before, again = said(forecast, what_if(fit), devices=256)
    fit.save(tmp_path / "fit.json")
    path.unlink()
    stored = jaxscale.load(tmp_path / "fit.json")
    after, still = said(forecast, what_if(stored), devices=256)
    assert (count, again, still) == (1, 1, 1)
    assert np.ravel(stored.posterior.runs.take(0).model) == pytest.approx(read(text)[0])
    assert after.predictions.step_time[0] == pytest.approx(before.predictions.step_time[0], 1e-4)


def test_an_estimate_and_a_plan_say_that_a_tower_is_left_out(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(VISION))
    job = {"model": tmp_path, "hardware": "p5.48xlarge", "sequence_length": 4096}
    assert said(jaxscale.estimate, devices=8, **job)[1] == 1
    assert said(jaxscale.plan, tokens="1B", global_batch=64, max_nodes=1, **job)[1] == 1
