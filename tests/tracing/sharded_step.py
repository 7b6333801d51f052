"""Run each set of mesh lines on standard input through a real step, on eight emulated devices."""

import json
import sys
from functools import partial

import jax
import numpy as np
import optax

jax.config.update("jax_num_cpu_devices", 8)
random, optimiser = np.random.default_rng(0), optax.adam(1e-2)
start = [random.normal(size=sides).astype("float32") / 8 for sides in ((64, 256), (256, 64), (3,))]


def loss(w, x, by_sample):
    return ((by_sample(jax.nn.gelu(by_sample(x @ w[0])) @ w[1]) - x) ** 2).mean() + w[2].sum()


def step(params, state, batches, by_sample=lambda x: x):
    gradients = [jax.grad(loss)(params, batch, by_sample) for batch in batches]
    updates, state = optimiser.update(jax.tree.map(lambda *g: sum(g) / len(g), *gradients), state)
    return optax.apply_updates(params, updates), state


def held(tree):
    """The share of a tree's bytes that the first device holds."""
    leaves = jax.tree.leaves(tree)
    return sum(x.addressable_shards[0].data.nbytes for x in leaves) / sum(x.nbytes for x in leaves)


def tried(lines):
    exec(lines, made := {})
    data = random.normal(size=(made["accumulation"], made["micro_batch"], 64)).astype("float32")
    before = start, optimiser.init(start)
    kinds = made["param_sharding"], made["state_sharding"]
    shardings = tuple(map(jax.tree.map, kinds, before))
    batches = jax.device_put(list(data), made["batch_sharding"])
    train = jax.jit(partial(step, by_sample=made["by_sample"]), out_shardings=shardings)
    after = train(*jax.device_put(before, shardings), batches)
    alone = jax.jit(step)(*before, [data.reshape(-1, 64)])
    np.testing.assert_allclose(after[1][0].mu[0], alone[1][0].mu[0], atol=1e-6)
    assert not np.allclose(after[0][0], start[0])
    return {"held": [*map(held, (*after, batches))], "samples": data.size // 64}


if __name__ == "__main__":
    json.dump([tried(lines) for lines in json.load(sys.stdin)], sys.stdout)
