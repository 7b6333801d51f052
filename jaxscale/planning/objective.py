"""Time and cost to train, as differentiable functions of a layout and its hardware."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale import laws
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import InputError
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.scale import Scale, scaled
from jaxscale.fitting.rows import Rows
from jaxscale.fitting.transformer import prior
from jaxscale.laws import failures
from jaxscale.laws.arrays import Values, as_real, real
from jaxscale.laws.parameters import as_job
from jaxscale.planning.reliability import TYPICAL


class Configuration(NamedTuple):
    """A layout and its hardware. Any field may be fractional, and arrays broadcast."""

    devices: Values
    nodes: Values
    batch_per_device: Values
    accumulation: Values = 1.0
    scale: Scale = Scale()


@cache
def _typical(framework: str = "") -> Coefficients:
    """The prior's centre for any accelerator, and for this framework or any."""
    row = Rows.of(Model.load("llama-3.1-8b"), Layout(1.0), Cluster(), framework)
    return jax.tree.map(lambda leaf: np.atleast_1d(leaf)[0], prior().coefficients(row))


def _usual_for(model: Model) -> Coefficients:
    """A trace's framework is known. Under `jit`, which one it is may not be."""
    kind = jnp.asarray(model.traced * (1 + model.eager), int)
    choices = _typical(), _typical("jax"), _typical("pytorch")
    return jax.tree.map(lambda *values: jnp.array(values)[kind], *choices)


def _suited(model: Model, layout: Layout, in_tokens: bool) -> Layout:
    """With an image's own length. What a trace cannot do is refused, or under `jit` gives NaN."""
    length, split = layout.sequence_length, layout.model_parallel > 1
    unfit = model.traced & (split | (layout.recompute > 0) | (in_tokens & (length == 1)))
    if not isinstance(unfit, jax.core.Tracer) and jnp.any(unfit):
        raise InputError("A traced model counts samples, and has no other degrees or recompute.")
    length = jnp.where((length == 1) & (model.patches > 0), model.patches, length)
    return layout._replace(sequence_length=jnp.where(unfit, jnp.nan, length))


def _work(samples: Values | None, tokens: Values | None, per_sample: Values | None) -> jax.Array:
    if tokens is None and samples is not None:
        return real(samples)
    if tokens is None or samples is not None:
        raise ValueError("give the work as samples or as tokens, and not both")
    if per_sample is None:
        raise ValueError("tokens needs a fit in tokens a second, or one with a sequence_length")
    return real(tokens) / real(per_sample)


def training_time(
    parameters: laws.Parameters | Model,
    configuration: Configuration | Layout,
    samples: Values | None = None,
    *,
    tokens: Values | None = None,
    cluster: Cluster | None = None,
    coefficients: Coefficients | None = None,
    goodput: Values | None = None,
    critical_batch: Values | None = None,
    base_batch: Values | None = None,
) -> jax.Array:
    """Seconds to train: steps * step time / goodput. It works under `jit`, `vmap` and `grad`.

    The job is a fit's `.parameters`, or its `.draws` for one answer a draw, with a `Configuration`.
    Or it is a `Model`, shaped or traced, with a `Layout` and a `cluster`, which needs no fit.

    Args:
        samples: or `tokens`: the work. With `critical_batch`, it is that at a global batch of
            `base_batch`, and a batch B needs (B + critical_batch) / (base_batch + critical_batch)
            times as much (McCandlish et al. 2018).
        coefficients: for a `Model`; by default those of a typical published run.
        goodput: by default 1 for a fit, and what typical failures leave for a `Model`.

    >>> job = laws.Parameters(sample_time=0.01)
    >>> round(float(training_time(job, Configuration(8, 1, 32), samples=1e6)))
    1250
    """
    if isinstance(parameters, Model):
        if not isinstance(configuration, Layout) or cluster is None:
            raise TypeError("a Model needs a Layout, and a Cluster as cluster")
        layout = _suited(parameters, as_real(configuration), tokens is not None)
        step = laws.step(coefficients or _usual_for(parameters), parameters, layout, cluster).total
        batch, work = layout.global_batch, _work(samples, tokens, layout.sequence_length)
        goodput = failures.goodput(TYPICAL, layout.devices) if goodput is None else goodput
    else:
        if isinstance(configuration, Layout) or cluster or coefficients:
            raise TypeError("a fit's parameters need a Configuration, which has a Scale")
        own, model, layout, rated = as_job(parameters, *configuration[:4])
        own, layout, rated = scaled(as_real(configuration.scale), own, layout, rated)
        step, batch = laws.step(own, model, layout, rated).total, layout.global_batch
        work = _work(samples, tokens, parameters.tokens_per_sample)
    steps = work / batch
    if critical_batch is not None:
        if base_batch is None:
            raise ValueError("critical_batch needs base_batch, the batch that the work is for")
        min_steps = work / (real(base_batch) + real(critical_batch))
        steps = laws.steps_to_target(batch, min_steps, critical_batch)
    return steps * step / real(1.0 if goodput is None else goodput)


def training_cost(
    parameters: laws.Parameters | Model,
    configuration: Configuration | Layout,
    samples: Values | None = None,
    price_per_hour: Values | None = None,
    *,
    tokens: Values | None = None,
    cluster: Cluster | None = None,
    coefficients: Coefficients | None = None,
    goodput: Values | None = None,
    critical_batch: Values | None = None,
    base_batch: Values | None = None,
) -> jax.Array:
    """The rent for `training_time`, where `price_per_hour` is that of one node.

    >>> job = laws.Parameters(sample_time=0.01)
    >>> round(float(training_cost(job, Configuration(8, 1, 32), 2.88e6, price_per_hour=30)))
    30
    """
    if price_per_hour is None:
        raise TypeError("training_cost needs price_per_hour, the price of one node")
    seconds = training_time(
        parameters,
        configuration,
        samples,
        tokens=tokens,
        cluster=cluster,
        coefficients=coefficients,
        goodput=goodput,
        critical_batch=critical_batch,
        base_batch=base_batch,
    )
    nodes = real(configuration.nodes)
    if cluster is not None:
        fewest = jnp.maximum(real(configuration.devices) / real(cluster.devices_per_node), 1)
        nodes = jnp.where(nodes > 0, nodes, fewest)
    return seconds / 3600 * nodes * real(price_per_hour)
