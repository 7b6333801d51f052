"""Encoders are shapes too: attention has no mask, and only a language model has logits."""

import json

import pytest

import jaxscale
from jaxscale import Cluster, Layout, Model, laws
from jaxscale.planning import training_time
from tests.catalogue.test_models import config

pytestmark = pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
BERT = config("bert", 12, 768, 12, 3072, 30522, max_position_embeddings=512, type_vocab_size=2)
VIT = config("vit", 12, 768, 12, 3072, None, image_size=224, patch_size=16, num_channels=3)


@pytest.fixture
def written(tmp_path):
    def write(settings, architecture):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(settings | {"architectures": [architecture]}))
        return path

    return write


# The counts are those of the models that transformers builds.
@pytest.mark.parametrize(
    ("settings", "architecture", "params", "vocab"),
    [
        (BERT, "BertForMaskedLM", 109_514_298, 30522),
        (BERT, "BertForSequenceClassification", 109_483_778, 0),
        (VIT, "ViTForImageClassification", 85_800_194, 0),
    ],
)
def test_an_encoders_config_is_counted(settings, architecture, params, vocab, written):
    model = Model.load(written(settings, architecture))
    assert (model.causal, model.vocab) == (0, vocab)
    assert model.params == pytest.approx(params, rel=0.005)


def test_a_vit_counts_images_of_its_own_length_and_is_planned_with_no_decoders_launch(written):
    job = {"model": written(VIT, "ViTModel"), "hardware": "H100", "devices": 8}
    estimate = jaxscale.estimate(**job, global_batch=1024)
    row = estimate.predictions.iloc[0]
    assert (row.sequence_length, row.unit) == (197, "samples/s")
    assert estimate.breakdown[0].bytes["logits"] == 0
    # Its paper gives 17.6G multiply-adds forward.
    flops = 197 * laws.flops_per_token(Model.load(job["model"]), 197)
    assert flops == pytest.approx(6 * 17.6e9, rel=0.02)
    best = jaxscale.plan(**job, samples=1e8, global_batch=1024).best
    assert best.framework == "pytorch"
    assert best.launch.startswith("--devices 8 ")


def test_no_causal_doubles_attention_alone(cli):
    job = "estimate --model llama-3.1-8b --hardware H100 --devices 64 --sequence-length 32768"
    job += " --batch-per-device 1 --recompute full --sharding fsdp --json"
    masked, whole = (cli(*job.split(), flag).json for flag in ("--causal", "--no-causal"))
    before, after = (one["breakdown"][0]["seconds"] for one in (masked, whole))
    assert after["attention"] / before["attention"] == pytest.approx(2, rel=0.03)
    assert after["matmul"] == pytest.approx(before["matmul"], rel=0.01)
    before, after = (one["predictions"][0] for one in (masked, whole))
    flops = [row["mfu"] / row["throughput"] * 64 * 989e12 for row in (before, after)]
    assert flops[1] - flops[0] == pytest.approx(6 * 32 * 4096 * 32768, rel=0.01)


def test_an_encoders_default_length_is_its_own(written):
    job = {"model": written(BERT, "BertForMaskedLM"), "hardware": "H100", "devices": 8}
    assert jaxscale.estimate(**job).predictions.sequence_length[0] == 512
    assert jaxscale.plan(**job, samples=1e6).best.sequence_length == 512
    vit, cluster = Model.load(written(VIT, "ViTModel")), Cluster.load("H100")
    layouts = Layout.of(devices=8), Layout.of(devices=8, sequence_length=197)
    assert (
        len({float(training_time(vit, one, cluster=cluster, samples=1e6)) for one in layouts}) == 1
    )
