"""The speed of the transformer laws, warm: layouts a second, and `estimate --model` to its imports.

    python benchmarks/layout_speed.py

Times are CPU seconds, so that a busy machine changes them little.
"""

import os
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np
from speed import IMPORT, python

from jaxscale import laws
from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import prior

ESTIMATE = (
    "-m jaxscale estimate --model llama-3.1-8b --hardware H100 --devices 64 "
    "--sequence-length 8192 --global-batch 512 --sharding fsdp"
)


def cpu_seconds(work: Callable[[], object]) -> float:
    """The CPU time of one call, with that of any process which it starts."""
    start, children = time.process_time(), sum(os.times()[2:4])
    work()
    return time.process_time() - start + sum(os.times()[2:4]) - children


def layouts_a_second(count: int = 100_000) -> None:
    """Step time and memory of random layouts: by the laws under `jit`, and by a calibration."""
    doublings = np.random.default_rng(0).integers(0, 4, (6, count)).astype(float)
    tensor, stages, context, batch, steps, replicas = 2**doublings
    layouts = Layout.of(
        devices=tensor * stages * context * replicas * 8,
        tensor_parallel=tensor,
        pipeline_parallel=stages,
        context_parallel=context,
        batch_per_device=batch,
        accumulation=steps,
        sequence_length=8192,
        sharding=doublings[0, ::-1],
    )
    model, cluster = Model.load("llama-3.1-70b"), Cluster.load("H100")
    rows, known = Rows.of(model, layouts, cluster, "megatron", "H100 SXM"), prior()
    one = known.coefficients(rows.take(0))

    @jax.jit
    def both(c, model, layouts, cluster):
        return laws.step(c, model, layouts, cluster).total, laws.memory(c, model, layouts).needed

    some = rows.take(slice(1000))
    sides = {
        "the laws": (count, lambda: jax.block_until_ready(both(one, model, layouts, cluster))),
        "every part": (count, lambda: (known.step(rows), known.memory(rows))),
        "with 512 draws": (len(some), lambda: (known.time_draws(some), known.fits(some))),
    }
    for name, (size, work) in sides.items():
        work()
        print(f"{name}: {size / cpu_seconds(work):,.0f} layouts a second")


def command(rounds: int = 3) -> None:
    """The whole command, with its programs in the cache, beside the imports that it needs."""
    with tempfile.TemporaryDirectory() as cache:
        sides = (lambda: python(*ESTIMATE.split(), cache=cache), lambda: python(*IMPORT))
        first = cpu_seconds(sides[0])
        times = [[cpu_seconds(side) for side in sides] for _ in range(rounds)]
    whole, imports = np.median(times, axis=0)
    print(f"estimate --model: {whole:.2f} s, {whole / imports:.2f} times the imports")
    print(f"its first run, which compiles: {first:.1f} s")


if __name__ == "__main__":
    layouts_a_second()
    command()
