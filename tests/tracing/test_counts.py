"""What a trace of JAX code counts, against closed forms."""

import sys
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import pallas
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention
from jax.experimental.pallas.ops.tpu.megablox import gmm
from jax.extend.core import Primitive

from benchmarks import traced_llama
from jaxscale import InputError, JaxscaleWarning, Model

pytestmark = pytest.mark.filterwarnings("error:In the trace")


def array(*shape, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, dtype)


def mlp(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x.sum()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 3000), min_size=2, max_size=5), st.integers(1, 64))
def test_an_mlp_makes_three_passes_but_for_its_inputs_gradient(widths, batch):
    weights = [array(*sides) for sides in pairwise(widths)]
    model = Model.trace(mlp, weights, array(batch, widths[0]))
    assert model.params == sum(one.size for one in weights)
    assert model.flops_per_sample == 6 * model.params - 2 * weights[0].size
    assert model.fixed_flops == model.recomputed_flops == 0


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (4, 1), (4, 2), (32, 2)])
def test_a_grouped_convolutions_backward_passes_cost_what_its_forward_does(groups, stride):
    def loss(w, x):
        layout = "NHWC", "HWIO", "NHWC"
        convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=layout)
        return (
            convolve(x + w["bias"], w["kernel"], [stride] * 2, "SAME", feature_group_count=groups)
            ** 2
        ).sum()

    weights = {"kernel": array(3, 3, 32 // groups, 64), "bias": array(32)}
    model = Model.trace(loss, weights, array(4, 16, 16, 32))
    assert model.flops_per_sample == 6 * weights["kernel"].size * (16 // stride) ** 2
    assert model.grouped_flops == (groups > 1) * model.flops_per_sample


@pytest.mark.parametrize(
    ("kernel", "causal", "seen"), [("xla", True, 1), ("cudnn", False, 1), ("cudnn", True, 0.5)]
)
def test_attention_skips_masked_scores_and_keeps_none_only_in_a_fused_kernel(kernel, causal, seen):
    def loss(w, x):
        attend = partial(jax.nn.dot_product_attention, is_causal=causal, implementation=kernel)
        return attend(x + w[0], x + w[1], x + w[2]).sum()

    model = Model.trace(loss, [array(64)] * 3, array(2, 4096, 8, 64))
    scores = 8 * 4096**2
    assert model.flops_per_sample == 12 * scores * 64 * seen
    assert model.head_dim == 64 * (kernel == "cudnn")
    assert (model.activations_per_sample > 2 * scores) == (kernel == "xla")


def stack(layers, wrap):
    def block(x, w):
        return jnp.tanh(jnp.tanh(x @ w[0]) @ w[1]), None

    def loss(weights, x):
        return jax.lax.scan(wrap(block), x, weights)[0].sum()

    return Model.trace(loss, (array(layers, 256, 1024), array(layers, 1024, 256)), array(8, 256))


def test_a_scan_counts_each_layer_and_remat_a_fourth_pass_for_one_input_a_layer():
    plain, again, deeper = stack(24, lambda f: f), stack(24, jax.checkpoint), stack(48, jax.remat)
    assert plain.params == again.params == 24 * 2 * 256 * 1024
    assert (plain.flops_per_sample, plain.recomputed_flops) == (6 * plain.params, 0)
    assert (again.flops_per_sample, again.recomputed_flops) == (8 * plain.params, 2 * plain.params)
    assert deeper.activations_per_sample - again.activations_per_sample == 24 * 2 * 256
    assert plain.activations_per_sample > 24 * 2 * (256 + 1024)


def test_a_custom_derivative_is_counted_as_it_is_written():
    @jax.custom_vjp
    def product(x, w):
        return x @ w

    product.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, g: (None, 0.5 * kept[1]))
    model = Model.trace(jax.jit(lambda w, x: product(x, w).sum()), array(64, 32), array(8, 64))
    assert model.flops_per_sample == 2 * 64 * 32


def test_a_chain_of_element_wise_work_moves_no_more_bytes_than_one_link():
    def moved(links):
        def loss(w, x):
            for _ in range(links):
                x = jnp.sin(x) + 1
            return (x @ w).sum()

        return Model.trace(loss, array(512, 512), array(8, 512)).bytes_per_sample

    assert moved(9) == moved(1) >= 4 * 2 * 512


def test_work_on_the_weights_alone_is_fixed_and_stopped_weights_are_frozen():
    def loss(w, x):
        return (x @ (jax.lax.stop_gradient(w["base"]) + w["a"] @ w["b"])).sum()

    weights = {"base": array(256, 256), "a": array(256, 4), "b": array(4, 256)}
    model = Model.trace(loss, weights, array(8, 256))
    assert (model.flops_per_sample, model.fixed_flops) == (4 * 256**2, 6 * 256**2 * 4)
    assert (model.params, model.frozen_params) == (256**2 + 2048, 256**2)


def test_arrays_give_what_their_shapes_do_and_other_leaves_are_passed_through():
    def loss(w, batch):
        noise = jax.random.normal(batch["key"], batch["x"].shape)
        return w["act"]((batch["x"] + noise) @ w["w"]).sum() * batch["scale"], {"aux": 1}

    def traced(make, key):
        batch = {"x": make(8, 64), "key": key, "scale": 2.0}
        return Model.trace(loss, {"w": make(64, 64), "act": jax.nn.relu}, batch)

    real = traced(lambda *shape: np.ones(shape), jax.random.key(0))
    assert real == traced(partial(array, dtype="float32"), jax.random.key(0))
    assert real.traced_precision == 32
    assert traced(partial(array, dtype="float32"), jax.random.PRNGKey(0)).flops_per_sample == 16384


def looped(w, x):
    def halve(z):
        return z @ jax.lax.stop_gradient(w) / 2

    return jax.lax.while_loop(lambda z: z.sum() > 1, halve, x)


def called_back(w, x):
    return jax.pure_callback(np.matmul, x, x, jax.lax.stop_gradient(w))


@pytest.mark.parametrize(("hidden", "named"), [(looped, "loop halve"), (called_back, "callback")])
def test_what_cannot_be_counted_is_named_and_refused_if_it_may_be_most(hidden, named):
    def loss(w, x):
        side = len(w["hidden"])
        return mlp(w["seen"], x * hidden(w["hidden"], x[:, :side]).sum())

    def traced(hidden_side, seen_side):
        weights = {"hidden": array(hidden_side, hidden_side), "seen": [array(4096, seen_side)]}
        return Model.trace(loss, weights, array(512, 4096))

    with pytest.warns(JaxscaleWarning, match=named):
        assert traced(8, 4096).caveats == 1
    with pytest.raises(InputError, match=f"{named}.*may be most of the work"):
        traced(4096, 8)


def test_a_pallas_kernel_is_counted_over_its_grid():
    def tile(left, right, out):
        out[...] = left[...] @ right[...]

    def loss(w, x):
        rows = pallas.BlockSpec((8, 128), lambda i: (i, 0))
        call = pallas.pallas_call(
            tile, x, grid=len(x) // 8, in_specs=[rows, pallas.BlockSpec()], out_specs=rows
        )
        return (call(x, jax.lax.stop_gradient(w)) * w[0]).sum()

    with pytest.warns(JaxscaleWarning, match="kernel tile"):
        model = Model.trace(loss, array(128, 128, dtype="float32"), array(32, 128, dtype="float32"))
    assert model.flops_per_sample == 2 * 128**2


@pytest.mark.parametrize("causal", [False, True])
def test_the_tpus_attention_kernel_makes_nine_products_under_its_mask(causal):
    def loss(w, x):
        return flash_attention(x + w, x + w, x + w, causal=causal).sum()

    with pytest.warns(JaxscaleWarning, match="a causal mask" if causal else "no mask"):
        model = Model.trace(loss, array(128), array(2, 8, 2048, 128))
    product = 2 * 8 * 2048**2 * 128 / (1 + causal)
    assert model.attention_flops * 3.5 / 3 == pytest.approx(9 * product)


def test_a_primitive_that_jax_imports_after_a_first_trace_is_still_its_own(monkeypatch):
    late = Primitive("late")
    late.def_abstract_eval(lambda x: x)
    Model.trace(mlp, [array(8, 8)], array(4, 8))
    monkeypatch.setitem(sys.modules, "jax._src.late", SimpleNamespace(late=late))
    assert not Model.trace(lambda w, x: mlp(w, late.bind(x)), [array(8, 8)], array(4, 8)).caveats


def test_a_kernel_whose_grid_follows_the_data_is_opaque():
    def loss(w, x):
        return gmm(x.reshape(-1, 512), w, jnp.full(8, len(x) * 128)).sum()

    with pytest.raises(InputError, match="opaque"):
        Model.trace(loss, array(8, 512, 512), array(2, 1024, 512))


def test_a_contrastive_loss_holds_until_its_pairs_are_a_tenth_of_a_count():
    def traced(batch):
        def loss(w, x):
            return jnp.exp((y := x @ w) @ y.T).sum()

        return Model.trace(loss, array(4096, 4096), array(batch, 4096))

    small = traced(8)
    limit = int(small.batch_limit)
    assert 1.05 < traced(limit).flops_per_sample / small.flops_per_sample < 1.11
    assert traced(16 * limit).batch_limit == 16 * limit
    assert stack(4, jax.remat).batch_limit == 0


@pytest.mark.parametrize(
    ("loss", "batch", "said"),
    [
        (lambda w, x: x @ w, array(8, 4), "must give one number"),
        (lambda w, x: (x.reshape(8, 4) @ w).sum(), array(8, 4), "at a batch of 16"),
        (lambda w, x: 1.0 if (x @ w).sum() else 0.0, array(8, 4), "decide a branch"),
        (lambda w, x: x.sum(), array(8, 4), "depends on no floating-point array"),
        (lambda w, x: (x[0] @ w).sum(), (array(8, 4), array(3)), r"leading axes of \[3, 8\]"),
        (lambda w, x: (w @ w).sum(), array(8, 4), "does not use its second argument"),
        (lambda w, x: w.sum(), None, "leading axes"),
    ],
)
def test_a_loss_that_cannot_be_counted_is_refused_with_the_cause(loss, batch, said):
    with pytest.raises(InputError, match=said):
        Model.trace(loss, array(4, 4), batch)


@pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
@pytest.mark.parametrize(("hardware", "remat"), [("H100", False), ("v5p", True)])
def test_a_traced_llama_agrees_with_the_built_in_shape(hardware, remat):
    ratios = traced_llama.ratios("llama-3.1-8b", 8192, hardware, remat)
    assert ratios["params"] == 1
    assert ratios["flops"] == pytest.approx(1, abs=0.03)
    assert ratios["step_time"] == pytest.approx(1, abs=0.15)
