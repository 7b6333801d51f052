"""Set a traced Llama beside the built-in shape, and time the tracing of a 70B.

    python benchmarks/traced_llama.py

Each timed trace runs in a new process, in turn with one that only imports jax, optax and pandas.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

import jaxscale
from jaxscale import Model


def _norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * scale


def _rotated(x: jax.Array) -> jax.Array:
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] / 5e5 ** (jnp.arange(half) / half)
    cos, sin = (turn(angles).astype(x.dtype) for turn in (jnp.cos, jnp.sin))
    left, right = x[..., :half], x[..., half:]
    return jnp.concatenate([left * cos - right * sin, right * cos + left * sin], -1)


def _block(head_dim: int, kernel: str, x: jax.Array, w: dict) -> tuple[jax.Array, None]:
    h = _norm(x, w["norm"])
    q, k, v = ((h @ w[name]).reshape(*x.shape[:2], -1, head_dim) for name in "qkv")
    mixed = jax.nn.dot_product_attention(
        _rotated(q), _rotated(k), v, is_causal=True, implementation=kernel
    )
    x += mixed.reshape(*x.shape[:2], -1) @ w["o"]
    h = _norm(x, w["mlp_norm"])
    return x + (jax.nn.silu(h @ w["up"]) * (h @ w["gate"] if "gate" in w else 1)) @ w["down"], None


def traced(
    shape: Model, length: int, kernel: str = "cudnn", remat: bool = False, scan: bool = True
) -> Model:
    """A Llama of this shape in plain JAX, with bf16 weights."""
    layers, d, ffn, vocab = map(int, (shape.layers, shape.hidden, shape.ffn, shape.vocab))
    q, kv = (int(heads * shape.head_dim) for heads in (shape.heads, shape.kv_heads))
    sizes = {"q": (d, q), "k": (d, kv), "v": (d, kv), "o": (q, d), "norm": (d,), "mlp_norm": (d,)}
    sizes |= {"up": (d, ffn), "down": (ffn, d)} | ({"gate": (d, ffn)} if shape.gated else {})
    weight = partial(jax.ShapeDtypeStruct, dtype=jnp.bfloat16)
    stacked = {name: weight((layers, *size)) for name, size in sizes.items()}
    apart = [{name: weight(size) for name, size in sizes.items()}] * layers
    params = {"embed": weight((vocab, d)), "norm": weight((d,))}
    params |= {} if shape.tied else {"head": weight((vocab, d))}
    block: Callable = partial(_block, int(shape.head_dim), kernel)
    block = jax.checkpoint(block) if remat else block

    def loss(w: dict, tokens: jax.Array) -> jax.Array:
        x = w["embed"][tokens]
        if scan:
            x = jax.lax.scan(block, x, w["blocks"])[0]
        for one in () if scan else w["blocks"]:
            x = block(x, one)[0]
        logits = (_norm(x, w["norm"]) @ w.get("head", w["embed"]).T).astype(jnp.float32)
        right = jnp.take_along_axis(logits, jnp.roll(tokens, -1, 1)[..., None], -1)
        return (jax.nn.logsumexp(logits, -1) - right[..., 0]).mean()

    params["blocks"] = stacked if scan else apart
    return Model.trace(loss, params, jax.ShapeDtypeStruct((1, length), jnp.int32))


def ratios(name: str, length: int, hardware: str, remat: bool, scan: bool = True) -> dict:
    """The trace's figures over the built-in shape's, on 64 devices under FSDP."""
    shape = Model.load(name)
    model = traced(shape, length, remat=remat, scan=scan)
    job = {"hardware": hardware, "devices": 64, "batch_per_device": 1, "sharding": "fsdp"}
    job |= {"framework": "jax", "optimizer": "adamw-bf16", "precision": "bf16"}
    code = {"sequence_length": length, "recompute": "full" if remat else "none"}
    [own] = jaxscale.estimate(model=model, **job).to_dict()["predictions"]
    [built_in] = jaxscale.estimate(model=name, **job, **code).to_dict()["predictions"]
    flops = (model.flops_per_sample - model.recomputed_flops) / length
    found = {key: own[key] / built_in[key] for key in ("params", "step_time", "memory")}
    return found | {"flops": float(flops / jaxscale.laws.flops_per_token(shape, length))}


def _seconds_and_bytes(code: str) -> tuple[float, int]:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", code], cwd=os.path.dirname(__file__))  # noqa: PTH120
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def speed(scan: bool) -> str:
    trace = f"traced(Model.load('llama-3.1-70b'), 8192, remat=True, scan={scan})"
    programs = "import jax, optax, pandas", f"from traced_llama import *; {trace}"
    rounds = [[_seconds_and_bytes(code) for code in programs] for _ in range(5)]
    ratio = statistics.median(own[0] / imports[0] for imports, own in rounds)
    return f"{ratio:.2f} times the imports, {max(own[1] for _, own in rounds) / 1e9:.2f} GB"


if __name__ == "__main__":
    # First, since a child's peak memory starts from its parent's.
    print(f"70B, scanned: {speed(True)}. Unrolled: {speed(False)}.")
    warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
    for name, length in (("llama-3.2-1b", 2048), ("llama-3.1-8b", 8192), ("llama-3.1-70b", 4096)):
        for hardware, remat, scan in (
            (h, r, s) for h in ("H100", "v5p") for r in (False, True) for s in (False, True)
        ):
            found = {k: round(v, 3) for k, v in ratios(name, length, hardware, remat, scan).items()}
            print(name, length, hardware, f"{remat=} {scan=}", found)
