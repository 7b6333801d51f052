"""What a trace of PyTorch code counts, against closed forms and the same model in JAX."""

import os
from collections import UserDict
from functools import partial

import jax
import pytest

import jaxscale
from jaxscale import InputError, Model

torch = __import__("torch") if os.environ.get("CI") else pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


def summed(module, batch):
    return module(batch).float().pow(2).sum()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 4, stride=4, bias=False)
        self.grouped = nn.Conv2d(32, 64, 3, stride=2, padding=1, groups=8, bias=False)
        self.mix, self.head = nn.Linear(64, 192, bias=False), nn.Linear(64, 10, bias=False)

    def forward(self, x):
        x = self.grouped(self.stem(x).relu()).flatten(2).transpose(1, 2)
        heads = (one.unflatten(-1, (4, 16)).transpose(1, 2) for one in self.mix(x).chunk(3, -1))
        return self.head(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


def net(w, x):
    convolve = partial(jax.lax.conv_general_dilated, padding="SAME")
    x = jax.nn.relu(convolve(x, w["stem.weight"], (4, 4)))
    x = convolve(x, w["grouped.weight"], (2, 2), feature_group_count=8).reshape(len(x), 64, -1).mT
    heads = (x @ w["mix.weight"].T).reshape(len(x), -1, 12, 16)
    mixed = jax.nn.dot_product_attention(*jax.numpy.split(heads, 3, 2))
    return ((mixed.reshape(x.shape) @ w["head.weight"].T) ** 2).sum()


def test_one_model_has_the_same_parameters_and_flops_in_both_frameworks():
    module, shape = Net(), partial(jax.ShapeDtypeStruct, dtype="bfloat16")
    eager = Model.trace(summed, module, torch.zeros(4, 3, 64, 64))
    weights = {name: shape(one.shape) for name, one in module.named_parameters()}
    compiled = Model.trace(net, weights, shape((4, 3, 64, 64)))
    assert eager.params == compiled.params == sum(one.numel() for one in module.parameters())
    assert eager.flops_per_sample == pytest.approx(compiled.flops_per_sample, rel=0.02)
    assert eager.grouped_flops == compiled.grouped_flops == 6 * 8**2 * 64 * 4 * 9


def test_the_users_module_and_torch_are_left_as_they_were():
    module = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
    before = {name: one.clone() for name, one in module.state_dict().items()}
    Model.trace(summed, module, torch.ones(4, 8))
    torch.testing.assert_close(module.state_dict(), before)
    assert all(one.grad is None for one in module.parameters())
    assert module(torch.rand(4, 8)).dtype == torch.float32


class Stack(nn.Module):
    def __init__(self, layers, call):
        super().__init__()
        block = [nn.Linear(256, 1024, bias=False), nn.GELU(), nn.Linear(1024, 256, bias=False)]
        self.block, self.layers, self.call = nn.Sequential(*block, nn.Tanh()), layers, call

    def forward(self, x):
        for _ in range(self.layers):
            x = self.call(self.block, x)
        return x


@pytest.mark.parametrize(
    ("checkpoint", "passes", "kept"), [(False, 3, 2 * (2 * 1024 + 256)), (True, 4, 2 * 256)]
)
def test_each_layer_adds_its_passes_and_what_it_keeps_in_16_bits(checkpoint, passes, kept):
    call = partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    call = call if checkpoint else nn.Module.__call__
    few, more = (Model.trace(summed, Stack(n, call), torch.zeros(4096, 256)) for n in (3, 4))
    assert more.flops_per_sample - few.flops_per_sample == 2 * passes * few.params
    assert more.recomputed_flops - few.recomputed_flops == 2 * (passes - 3) * few.params
    assert more.activations_per_sample - few.activations_per_sample == kept


def test_frozen_weights_get_no_gradient_and_no_optimiser_state():
    with torch.device("meta"):
        module = nn.Sequential(nn.Linear(2**15, 2**15).requires_grad_(False), nn.Linear(2**15, 8))
    model = Model.trace(summed, module, torch.zeros(2, 2**15))
    assert model.flops_per_sample == 2 * 2**30 + 4 * 2**18
    [parts] = jaxscale.estimate(model=model, hardware="H100", devices=1).breakdown
    assert parts.bytes["weights"] == pytest.approx(4 * model.params, rel=0.01)
    assert parts.bytes["optimiser"] == pytest.approx(8 * 2**18, rel=0.01)


def test_a_branch_may_follow_the_batch_but_not_a_weight():
    def padded(module, batch):
        return summed(module, batch[0] if batch[1].all() else batch[0].repeat(1, 2, 1))

    module, x = nn.Linear(8, 8), torch.ones(2, 5, 8)
    whole, holed = (Model.trace(padded, module, (x, torch.full((2, 5), n))) for n in (1, 0))
    assert holed.flops_per_sample == 2 * whole.flops_per_sample
    with pytest.raises(InputError, match="decide a branch"):
        Model.trace(lambda m, x: summed(m, x) * summed(m, x).item(), module, x)


@pytest.mark.parametrize("width", [32, 64, 128])
def test_attentions_values_may_have_another_width_than_its_keys(width):
    def loss(module, x):
        mixed = functional.scaled_dot_product_attention(x, x, module(x), is_causal=True)
        return (mixed * module.bias).sum()

    model = Model.trace(loss, nn.Linear(64, width), torch.zeros(2, 4, 256, 64))
    assert model.attention_flops == 3 * 4 * 256**2 * (64 + width)


def test_a_tokenizers_batch_is_taken_and_a_whole_output_is_refused():
    module, batch = nn.Linear(8, 8), UserDict(x=torch.ones(2, 8))
    assert Model.trace(lambda m, b: summed(m, b["x"]), module, batch).flops_per_sample == 256
    with pytest.raises(InputError, match=r"gives a dict, where its \.loss"):
        Model.trace(lambda m, b: {"loss": summed(m, b["x"])}, module, batch)
