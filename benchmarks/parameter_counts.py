"""Parameters counted from a config.json, against those of the model that `transformers` builds.

    python benchmarks/parameter_counts.py        # needs torch and transformers; about a minute

Models are built on the meta device, so they take no memory. There are three sets: published sizes,
every causal and image-to-text architecture at its class's defaults, and encoders and
encoder-decoders, which must be right or refused. Of a multimodal model, only the text model is
counted. The exit status is 1 if a count is more than 1% out with no warning of an assumption.
"""

import json
import re
import sys
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from jaxscale.core.catalogue.configs import shape_of
from jaxscale.core.errors import InputError
from jaxscale.core.model import Model

TOLERANCE = 0.01
CAUSAL = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
MULTIMODAL = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
ENCODERS = (
    *auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.items(),
    *auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.items(),
    *auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.items(),
)
OUTSIDE_TEXT = re.compile(
    r"vision|visual|audio|image_|video_|projector|connector|qformer|vqmodel|resampler|merger|aligner"
    r"|generation_|language_projection|query_tokens|adapt[eo]r|vit\b"
)


def built(kind, settings):
    """The saved config, and the text model's parameters by name."""
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(settings)))
    maker = auto.AutoModelForImageTextToText if kind in MULTIMODAL else auto.AutoModelForCausalLM
    with torch.device("meta"):
        model = maker.from_config(config)
    weights = {n: p.shape for n, p in model.named_parameters() if not OUTSIDE_TEXT.search(n)}
    return json.loads(config.to_json_string()), weights


def totals(saved, weights):
    """All the parameters, and those that one token meets."""
    text = saved.get("text_config", saved)
    text = text | text.get("ffn_config", {})
    keys = ("num_experts_per_tok", "num_experts_per_token", "moe_topk", "moe_k", "moe_top_k")
    visited = next((text[key] for key in (*keys, "top_k_experts") if text.get(key)), 0)
    total = active = 0
    for name, shape in weights.items():
        is_routed = len(shape) == 3 and re.search(r"(?<!shared_)experts\.|moe\.", name)
        experts = (
            shape[0] if is_routed else text.get("moe_num_experts") if ".experts." in name else 0
        )
        total += shape.numel()
        active += shape.numel() * (visited / experts if experts and visited else 1)
    return total, active


def verdict(settings, total, active):
    """How the file fares, a remark, and whether the active parameters are within 1% too."""
    try:
        shape, notes = shape_of(settings, "config.json")
    except InputError as error:
        return "refused", re.split(r", so the|\. [A-Z]", str(error))[0][13:], False
    model = Model.of(**shape)
    errors = model.params / total - 1, model.active_params / active - 1
    remark = f"{total / 1e9:.2f}B {errors[0]:+.2%}, active {active / 1e9:.2f}B {errors[1]:+.2%}"
    if abs(errors[0]) <= TOLERANCE:
        return "within 1%", remark, abs(errors[1]) <= TOLERANCE
    is_warned = any("new to jaxscale" in note or "not understood" in note for note in notes)
    return "wrong, with a warning" if is_warned else "wrong in silence", remark, False


def renamed(settings):
    """The same file from a family that jaxscale has not heard of."""
    inner = {"text_config": renamed(settings["text_config"])} if "text_config" in settings else {}
    return settings | inner | {"model_type": "unheard_of"}


def compare(title, cases):
    """Print each miss and the tally. A case with settings is read as typed, and again as saved."""
    tally, unnamed = Counter(), Counter()
    print(f"\n{title}")
    for name, (kind, settings) in cases.items():
        try:
            saved, weights = built(kind, settings)
        except Exception as error:  # many classes' defaults do not make a model
            tally["not built by transformers"] += 1
            print(f"  {name}: not built: {error!r:.80}") if settings else None
            continue
        truth = totals(saved, weights)
        files = [saved, {"model_type": kind} | settings][: 1 + bool(settings)]
        found = [verdict(file, *truth) for file in files]
        outcome, remark, is_active_right = max(found, key=lambda one: one[0] != "within 1%")
        tally.update([outcome] + ["active within 1% too"] * is_active_right)
        unnamed[verdict(renamed(saved), *truth)[0]] += 1
        if not is_active_right or settings:
            print(f"  {name}: {outcome}: {remark}")
    print(f"{len(cases)} in all: {dict(tally)}\nunder an unknown model_type: {dict(unnamed)}")
    return tally["wrong in silence"]


def wrong_encoders():
    """Print the encoders and encoder-decoders that were not refused, and count the wrong ones."""
    outcomes = {}
    for kind, name in ENCODERS:
        try:
            config = transformers.AutoConfig.for_model(kind)
            with torch.device("meta"):
                total = getattr(transformers, name)(config).num_parameters()
        except Exception:  # it has no defaults, or several classes
            continue
        saved = json.loads(config.to_json_string())
        if "text_config" not in saved:  # those are decoders with an audio tower
            outcomes[name] = verdict(saved | {"architectures": [name]}, total, total)[0]
    admitted = {name: outcome for name, outcome in outcomes.items() if outcome != "refused"}
    print(f"\nEncoders and encoder-decoders: {len(outcomes)} in all, not refused: {admitted}")
    return sum(outcome != "within 1%" for outcome in admitted.values())


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    print(f"transformers {transformers.__version__}")
    published = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    cases = {name: (one.pop("model_type"), one) for name, one in published.items()}
    wrong = compare("Published sizes", cases)
    wrong += compare("Every architecture", {kind: (kind, {}) for kind in CAUSAL | MULTIMODAL})
    return int(wrong + wrong_encoders() > 0)


if __name__ == "__main__":
    sys.exit(main())
