"""Record a JAX job of several CPU processes, with or without a fault put in.

    export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500
    RANK=0 python examples/jax_pmap.py steps --slow-compute 0.05 &
    RANK=1 python examples/jax_pmap.py steps --slow-compute 0.05
    jaxscale fit steps

The lines that name `recorder` are all that recording adds. With --trace, JAX's profiler writes the
folder instead: see the lines that name `profiler`.
"""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from toy_job import LAYERS, parse_arguments, pin_to_a_core

import jaxscale


def loss(layers, batch):
    values, targets = batch
    for weights in layers:
        values = jax.nn.relu(values) @ weights
    return jnp.mean((values - targets) ** 2)


def load(job):
    shape = (2, 1, job.samples, job.width)  # the 1 is this process's devices, for pmap
    inputs, targets = np.random.default_rng(job.rank).standard_normal(shape, np.float32)
    for _ in range(job.steps):
        time.sleep(job.slow_loader)
        yield inputs, targets


def initial_layers(job):
    shape = (1, LAYERS, job.width, job.width)
    return np.random.default_rng(0).standard_normal(shape, np.float32) / job.width**0.5


def train(job):
    local = jax.local_devices()
    gradients_of = jax.pmap(jax.grad(loss), devices=local)
    average = jax.pmap(lambda gradients: jax.lax.pmean(gradients, "replicas"), "replicas")
    update = jax.pmap(lambda layers, gradients: layers - 0.01 * gradients, devices=local)
    layers = initial_layers(job)

    recorder = jaxscale.Recorder(job.folder, gradient_bytes=layers.nbytes, overlap=0)
    for batch in recorder.batches(load(job)):
        time.sleep(job.slow_compute)
        gradients = gradients_of(layers, batch)
        recorder.computed(gradients)
        gradients = average(gradients)
        recorder.synced(gradients)
        layers = update(layers, gradients)
        recorder.step(layers, samples=job.samples)


def trace(job):
    def train_step(layers, batch):
        return layers - 0.01 * jax.lax.pmean(jax.grad(loss)(layers, batch), "replicas")

    train_step, batches = jax.pmap(train_step, "replicas"), load(job)
    layers = train_step(initial_layers(job), next(batches)).block_until_ready()  # compiles
    with jax.profiler.trace(f"{job.folder}/rank{job.rank}"):  # a host's processes would collide
        for step in range(1, job.steps):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                with jax.profiler.TraceAnnotation("data_loading"):
                    batch = next(batches)
                time.sleep(job.slow_compute)
                layers = train_step(layers, batch).block_until_ready()


if __name__ == "__main__":
    job = parse_arguments(__doc__)
    pin_to_a_core(job.rank)
    jax.config.update("jax_platforms", "cpu")
    if job.world_size > 1:
        address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        jax.distributed.initialize(
            address, job.world_size, job.rank, coordinator_bind_address=address
        )
    (trace if job.trace else train)(job)
