"""How far more devices can speed a job up: ideal scaling and what holds it back."""

import jax
import jax.numpy as jnp

from jaxscale.laws.arrays import Values, real


def ideal_speedup(devices: Values, base_devices: Values = 1.0) -> jax.Array:
    """Speedup N / N0 when nothing is lost.

    >>> float(ideal_speedup(64, 8))
    8.0
    """
    return real(devices) / real(base_devices)


def global_batch(
    devices: Values,
    batch_per_device: Values,
    accumulation: Values = 1.0,
    model_parallel: Values = 1.0,
) -> jax.Array:
    """Samples in one optimiser step: replicas * micro-batch * accumulation.

    `model_parallel` devices make one replica.

    >>> float(global_batch(64, 4, accumulation=2, model_parallel=8))
    64.0
    """
    return real(devices) / real(model_parallel) * real(batch_per_device) * real(accumulation)


def amdahl_speedup(devices: Values, serial_fraction: Values) -> jax.Array:
    """Speedup 1 / (s + (1 - s) / N) over one device (Amdahl 1967).

    >>> round(float(amdahl_speedup(8, 0.05)), 2)
    5.93
    """
    serial = real(serial_fraction)
    return 1 / (serial + (1 - serial) / real(devices))


def amdahl_ceiling(serial_fraction: Values) -> jax.Array:
    """The speedup 1 / s that no number of devices passes (Amdahl 1967).

    >>> round(float(amdahl_ceiling(0.05)))
    20
    """
    return 1 / real(serial_fraction)


def gustafson_speedup(devices: Values, serial_fraction: Values) -> jax.Array:
    """Speedup s + (1 - s) * N where the work grows with the devices (Gustafson 1988).

    Here s is the serial share of the time on N devices. Amdahl's is that of the time on one.

    >>> round(float(gustafson_speedup(8, 0.05)), 2)
    7.65
    """
    serial = real(serial_fraction)
    return serial + (1 - serial) * real(devices)


def universal_speedup(devices: Values, contention: Values, coherency: Values) -> jax.Array:
    """The universal scalability law, N / (1 + a (N - 1) + b N (N - 1)) (Gunther 2007).

    `contention` a is Amdahl's serial fraction. `coherency` b is a cost for each pair of devices,
    which makes the speedup peak at N = sqrt((1 - a) / b) and then fall.

    >>> round(float(universal_speedup(8, 0.05, 0.001)), 2)
    5.69
    """
    n = real(devices)
    return n / (1 + real(contention) * (n - 1) + real(coherency) * n * (n - 1))


def karp_flatt(devices: Values, speedup: Values) -> jax.Array:
    """The serial fraction (N / S - 1) / (N - 1) that a speedup implies (Karp and Flatt 1990).

    One device says nothing about it, and gives 0.

    >>> round(float(karp_flatt(4, 2.5)), 3)
    0.2
    """
    n = real(devices)
    return jnp.where(n > 1, (n / real(speedup) - 1) / jnp.where(n > 1, n - 1, 1), 0)


def straggler_factor(devices: Values, jitter: Values) -> jax.Array:
    """The slowest of N devices over the mean one: 1 + jitter * sqrt(2 ln N).

    `jitter` is a device's standard deviation as a share of its mean time. This is the leading term
    of the expected maximum of N normal values (David and Nagaraja 2003, Order Statistics).

    >>> round(float(straggler_factor(512, 0.02)), 3)
    1.071
    """
    n = real(devices)
    return 1 + real(jitter) * jnp.where(n > 1, jnp.sqrt(2 * jnp.log(jnp.where(n > 1, n, 2))), 0)


def imbalance_factor(work: Values) -> jax.Array:
    """The most loaded device over the mean one, max / mean, along the last axis.

    >>> float(imbalance_factor([24, 40]))
    1.25
    """
    return jnp.max(real(work), axis=-1) / jnp.mean(real(work), axis=-1)


def loader_limited_throughput(throughput: Values, nodes: Values, loader_rate: Values) -> jax.Array:
    """min(throughput, M * loader_rate), where one node's loader yields `loader_rate` samples/s.

    >>> float(loader_limited_throughput(5000, nodes=2, loader_rate=2000))
    4000.0
    """
    return jnp.minimum(real(throughput), real(nodes) * real(loader_rate))
