import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads

from jaxscale import laws
from jaxscale.core import units
from jaxscale.core.numerics import host_float64

BUSY = laws.Parameters(
    sample_time=0.01,
    fixed_time=0.02,
    intra_node_time=0.01,
    inter_node_time=0.1,
    latency=1e-5,
    node_latency=1e-3,
    hierarchy=0.3,
    congestion=0.1,
    two_nodes=0.1,
    card_scaling=0.2,
    overlap=0.5,
    tail=0.2,
    contention=0.05,
    jitter=0.01,
    slowdown=0.005,
    loader_time=2e-4,
    data_time=1e-4,
    batch_curvature=0.01,
    reference_batch=32.0,
    drift=np.full(16, 0.01),
)

# Each law as a function of the device count.
LAWS = {
    "ideal": laws.ideal_speedup,
    "batch": lambda n: laws.global_batch(n, 32, 2),
    "amdahl": lambda n: laws.amdahl_speedup(n, 0.05),
    "gustafson": lambda n: laws.gustafson_speedup(n, 0.05),
    "universal": lambda n: laws.universal_speedup(n, 0.05, 1e-3),
    "ceiling": lambda n: laws.amdahl_ceiling(0.5 / n),
    "karp_flatt": lambda n: laws.karp_flatt(n, 0.9 * n),
    "ring": lambda n: laws.ring_allreduce_time(14_000_000_000, n, 100e9, 1e-5),
    "tree": lambda n: laws.tree_allreduce_time(1e9, n, 1e10, 1e-5),
    "two_level": lambda n: laws.two_level_allreduce_time(1e9, n, 1, 1e11, 1e10),
    "sharded": lambda n: laws.sharded_communication_time(2e9, 1e9, n, 1e10, "fsdp", 2, 4),
    "stragglers": lambda n: laws.straggler_factor(n, 0.02),
    "imbalance": lambda n: laws.imbalance_factor(jnp.stack([n, 2 * n + 1], axis=-1)),
    "loader": lambda n: laws.loader_limited_throughput(100 * n, 1, 500),
    "rate": lambda n: laws.scaled_learning_rate(0.1, n, "noise", noise_ratio=8),
    "warmup": lambda n: laws.warmup_learning_rate(n, 1.0, 10),
    "steps": lambda n: laws.steps_to_target(32 * n, 1000, 4096),
    "weak": lambda n: laws.step_time(BUSY, n, jnp.ceil(n / 8), 32, 2),
    "strong": lambda n: laws.strong_step_time(BUSY, n, jnp.ceil(n / 8), 4096),
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_eager_jit_and_vmap_agree_and_gradients_are_finite_from_one_device(law):
    devices = jnp.array([1.0, 2.0, 8.0, 64.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(law)))(devices)
    np.testing.assert_allclose(values, law(devices), rtol=1e-5)
    assert np.isfinite(slopes).all()


def test_amdahl_ceilings():
    np.testing.assert_allclose(laws.amdahl_ceiling([0.05, 0.1]), [20, 10])
    assert laws.amdahl_speedup(1e7, 0.05) == pytest.approx(20, rel=1e-4)
    assert laws.karp_flatt(16, laws.amdahl_speedup(16, 0.07)) == pytest.approx(0.07, rel=1e-5)


def test_the_universal_law_peaks_where_it_should_and_holds_amdahls():
    assert jax.grad(laws.universal_speedup)(30.0, 0.1, 1e-3) == pytest.approx(0, abs=1e-6)
    assert laws.universal_speedup(64, 0.05, 0) == pytest.approx(64 / (1 + 0.05 * 63))


def test_gustafsons_law_is_amdahls_for_the_grown_problem():
    speedup = float(laws.gustafson_speedup(64, 0.05))
    assert laws.amdahl_speedup(64, 0.05 / speedup) == pytest.approx(speedup, rel=1e-5)


def test_seven_billion_parameters_in_bf16_are_14_gb():
    size = units.parse_count("7B", "") * units.DTYPE_BYTES["bf16"]
    assert size == units.parse_bytes("14GB", "") == 14e9


def test_ring_factor():
    np.testing.assert_allclose(laws.ring_factor([1, 2, 10**6]), [0, 1, 2], atol=1e-5)


@pytest.mark.parametrize("job", [BUSY, laws.Parameters(0.01)], ids=["busy", "ideal"])
@pytest.mark.parametrize("layout", [(1, 1), (8, 1), (16, 2)])
def test_every_parameter_has_a_finite_gradient_in_float32(job, layout):
    slopes = jax.jit(jax.grad(laws.step_time))(job, *map(float, layout), 32.0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


def test_gradients_match_finite_differences():
    def time(inter, overlap, batch):
        return laws.step_time(BUSY._replace(inter_node_time=inter, overlap=overlap), 32, 4, batch)

    with host_float64():
        check_grads(jax.jit(time), (0.1, 0.5, 32.0), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("sharding", ["none", "zero1", "zero2", "fsdp"])
@pytest.mark.parametrize("split", [1, 2])
def test_the_step_model_joins_the_communication_laws(sharding, split):
    job = laws.Parameters(
        sample_time=0.01,
        intra_node_time=4e9 / split / 1e10,
        devices_per_node=16,
        model_parallel=split,
        sharding_stage=laws.communication.SHARDING_STAGES[sharding],
        weight_ratio=0.5,
    )
    alone = laws.sharded_communication_time(4e9, 2e9, 16, 1e10, sharding, 3, None, split)
    assert laws.step_time(job, 16, 1, 10, 3) == pytest.approx(0.3 + float(alone), rel=1e-5)


def test_sharded_traffic_by_hand():
    def seconds(sharding, **more):
        return laws.sharded_communication_time(4, 2, 8, 1, sharding, accumulation=3, **more)

    assert seconds("fsdp") == pytest.approx(3 * 7 / 8 * (2 * 2 + 4))
    assert seconds("zero2") == pytest.approx(7 / 8 * (3 * 4 + 2))
    assert seconds("zero1") == pytest.approx(2 * 7 / 8 * 4)
    assert seconds("fsdp", shard_size=4) == pytest.approx(3 * 3 / 4 * 8 + 4 / 4)


def test_a_fixed_global_batch_contains_amdahls_law():
    job, devices = laws.Parameters(sample_time=0.95 / 1024, fixed_time=0.05), np.array([1, 8, 64])
    speedup = 1 / laws.strong_step_time(job, devices, 1, 1024)
    np.testing.assert_allclose(speedup, laws.amdahl_speedup(devices, 0.05), rtol=1e-5)


def test_the_parts_add_up():
    step = laws.step_breakdown(BUSY, np.array([1, 4, 64]), np.array([1, 1, 8]), 32, 2)
    np.testing.assert_allclose(sum(step[:7]), step.total, rtol=1e-5)


step_time = jax.jit(laws.step_time)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 8), st.integers(1, 64), st.floats(1e-3, 10), st.floats(0, 1))
def test_a_faster_link_never_slows_a_step(local, nodes, seconds, overlap):
    job = BUSY._replace(inter_node_time=seconds, overlap=overlap)
    slow = step_time(job, local * nodes, nodes, 32)
    for link in ("inter_node_time", "intra_node_time"):
        faster = job._replace(**{link: getattr(job, link) / 2})
        assert step_time(faster, local * nodes, nodes, 32) <= slow * (1 + 1e-6)
