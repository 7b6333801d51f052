"""Record a PyTorch DistributedDataParallel job on the CPU, with or without a fault put in.

    torchrun --nproc-per-node 2 examples/pytorch_ddp.py steps --slow-compute 0.05
    jaxscale fit steps

The lines that name `recorder` are all that recording adds. With --trace, PyTorch's profiler writes
the folder instead: see the lines that name `profiler`.
"""

import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.autograd.graph import register_multi_grad_hook
from toy_job import LAYERS, parse_arguments, pin_to_a_core

import jaxscale


def load(job):
    inputs, targets = torch.randn(2, job.samples, job.width)

    def collate(_):
        time.sleep(job.slow_loader)
        return inputs, targets

    return torch.utils.data.DataLoader(range(job.steps), collate_fn=collate)


def build(job):
    layers = [nn.Linear(job.width, job.width, bias=False) for _ in range(LAYERS)]
    network = nn.Sequential(*(part for layer in layers for part in (nn.ReLU(), layer)))
    model = nn.parallel.DistributedDataParallel(network)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(job):
    model, optimizer = build(job)
    parameters = list(model.parameters())
    recorder = jaxscale.Recorder(job.folder, gradient_bytes=sum(p.nbytes for p in parameters))
    # This runs once the last gradient is ready, and before DDP waits for the all-reduce.
    register_multi_grad_hook(parameters, lambda _: recorder.computed())
    for inputs, targets in recorder.batches(load(job)):
        loss = nn.functional.mse_loss(model(inputs), targets)
        time.sleep(job.slow_compute)
        loss.backward()
        recorder.synced()
        optimizer.step()
        optimizer.zero_grad()
        recorder.step(samples=len(inputs))


def trace(job):
    model, optimizer = build(job)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=2, warmup=1, active=job.steps - 3, repeat=1),
        on_trace_ready=torch.profiler.tensorboard_trace_handler(job.folder, use_gzip=True),
        record_shapes=True,  # gloo's message sizes
    ) as profiler:
        for inputs, targets in load(job):
            loss = nn.functional.mse_loss(model(inputs), targets)
            time.sleep(job.slow_compute)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            profiler.step()


if __name__ == "__main__":
    job = parse_arguments(__doc__)
    pin_to_a_core(job.rank)
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    (trace if job.trace else train)(job)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # now and then gloo's threads abort a Python that is shutting down
