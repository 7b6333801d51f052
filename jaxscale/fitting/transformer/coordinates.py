"""The coordinates in which a transformer's coefficients are fitted, and where learning starts.

Each is the log of a coefficient, or the logit of a share. Those of `Guesswork` come last: standard
normal values that move the guesses at blank columns, so that runs can teach those too.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.numerics import Array
from jaxscale.core.transformer import MemoryCoefficients, TransformerCoefficients
from jaxscale.fitting.transformer.frameworks import Framework, habits
from jaxscale.fitting.transformer.rows import FULLNESS, Guesswork, Inputs


class Term(NamedTuple):
    """What is believed of one coefficient before anything is learned.

    Attributes:
        topic: what it is about, in a user's words.
        site: the standard deviation of its coordinate among clusters.
        framework: what the framework adds to that.
        accelerator: what the kind of device adds.
        share: whether it lies between 0 and 1.
    """

    topic: str
    site: float
    framework: float = 0.0
    accelerator: float = 0.0
    share: bool = False


SPEED, ATTENTION, SMALL = "compute speed", "attention", "small micro-batches"
LOW_PRECISION, RECOMPUTE = "fp8 and fp4", "recompute"
TENSOR, CONTEXT = "tensor parallelism", "context parallelism"
EXPERTS, PIPELINE = "experts", "pipeline parallelism"
FAST_LINK, NETWORK, KNEES = "links inside a node", "network between nodes", "large jobs"
STATE, ACTIVATIONS = "memory for weights and optimiser", "memory for activations"
OVERHEAD = "memory overhead"

_TIME = {
    "scale": Term(SPEED, 0.04, 0.03, 0.04),
    "matmul_share": Term(SPEED, 0.05, 0.02, 0.1),
    "low_precision_gain": Term(LOW_PRECISION, 0.5, 0.4, 0.4, share=True),
    "weight_traffic": Term(SMALL, 0.4, 0.3, 0.2),
    "operand_traffic": Term(SMALL, 0.4, 0.0, 0.3),
    "attention_share": Term(ATTENTION, 0.18, 0.12, 0.15),
    "attention_ceiling": Term(ATTENTION, 0.55, 0.4, 0.3),
    "attention_ramp": Term(ATTENTION, 0.4, 0.0, 0.3),
    "score_traffic": Term(ATTENTION, 0.25, 0.2, 0.1),
    "stream_traffic": Term(SPEED, 0.4, 0.35, 0.2),
    "inner_traffic": Term(SPEED, 0.4, 0.35, 0.2),
    "cast_traffic": Term(LOW_PRECISION, 0.5, 0.4, 0.2),
    "routing_traffic": Term(EXPERTS, 0.6, 0.4),
    "logit_traffic": Term(SPEED, 0.4, 0.4),
    "optimiser_traffic": Term(SMALL, 0.4, 0.3),
    "selective_share": Term(RECOMPUTE, 0.5, 0.8, share=True),
    "launch_time": Term(SMALL, 0.4, 0.35),
    "tensor_launch_time": Term(TENSOR, 0.5, 0.4),
    "expert_launch_time": Term(EXPERTS, 0.6, 0.4),
    "stage_launch_time": Term(PIPELINE, 1.2, 1.3),
    "step_overhead": Term(SMALL, 0.8, 0.4),
    "expert_slowdown": Term(EXPERTS, 0.2, 0.15, 0.1),
    "expert_imbalance": Term(EXPERTS, 0.8),
    "context_imbalance": Term(CONTEXT, 0.7, 0.4),
    "stage_imbalance": Term(PIPELINE, 1.0, 0.8, share=True),
    "pipeline_stall": Term(PIPELINE, 0.7, 0.4),
    "tensor_exposed": Term(TENSOR, 0.3, 0.25, 0.15),
    "context_exposed": Term(CONTEXT, 0.5, 0.3),
    "expert_exposed": Term(EXPERTS, 0.5, 0.3),
    "pipeline_exposed": Term(PIPELINE, 0.6, 0.4),
    "collective_latency": Term(FAST_LINK, 0.6, 0.3, 0.2),
    "crossing_latency": Term(NETWORK, 0.8),
    "intra_node_share": Term(FAST_LINK, 0.4, 0.0, 0.4, share=True),
    "inter_node_share": Term(NETWORK, 0.9, share=True),
    "latency": Term(NETWORK, 1.0),
    "node_latency": Term(NETWORK, 1.0),
    "hierarchy": Term(NETWORK, 1.2, share=True),
    "congestion": Term(NETWORK, 0.6),
    "overlap": Term(NETWORK, 1.0, 0.8, share=True),
    "tail": Term(NETWORK, 0.9, 0.7, share=True),
    "slowdown": Term(KNEES, 0.8),
    "shard_knee": Term(KNEES, 1.3),
    "fabric_knee": Term(KNEES, 1.3),
    "knee_slope": Term(KNEES, 0.2),
    "knee_sharpness": Term(KNEES, 1.25),
}
_MEMORY = {
    "scale": Term(OVERHEAD, 0.07, 0.03),
    "weight_bytes": Term(STATE, 0.05, 0.25),
    "gradient_bytes": Term(STATE, 0.15, 0.3),
    "optimiser_bytes": Term(STATE, 0.06, 0.15),
    "gathered_layers": Term(STATE, 0.4, 0.3),
    "stream_bytes": Term(ACTIVATIONS, 0.2, 0.25),
    "gathered_bytes": Term(ACTIVATIONS, 0.6, 0.8),
    "inner_bytes": Term(ACTIVATIONS, 0.12, 0.15),
    "score_bytes": Term(ACTIVATIONS, 0.2, 0.2),
    "routed_bytes": Term(ACTIVATIONS, 0.4, 0.3),
    "logit_bytes": Term(ACTIVATIONS, 0.35, 0.35),
    "selective_share": Term(ACTIVATIONS, 0.5, 1.0, share=True),
    "working_layers": Term(ACTIVATIONS, 0.5, 0.3),
    "low_precision_bytes": Term(STATE, 0.6, 0.5),
    "low_precision_share": Term(ACTIVATIONS, 0.08, 0.1),
    "workspace": Term(OVERHEAD, 0.6, 0.3),
    "cache_share": Term(OVERHEAD, 0.6, 0.4),
    "runtime": Term(OVERHEAD, 0.4, 0.0, 0.3),
    "headroom": Term(OVERHEAD, 0.9),
}
# Where the coefficients that every job has start from.
_SHARED = {
    "scale": 1.0,
    "intra_node_share": 0.72,
    "inter_node_share": 0.7,
    "latency": 5e-6,
    "node_latency": 1e-3,
    "hierarchy": 0.3,
    "congestion": 0.04,
    "overlap": 0.65,
    "tail": 0.2,
    "slowdown": 0.004,
    "shard_knee": 0.06,
    "fabric_knee": 0.02,
    "knee_slope": 0.85,
    "knee_sharpness": 1.8,
}


class LawCoordinates(NamedTuple):
    """The coordinates of one law: step time, or memory."""

    name: str
    terms: dict[str, Term]
    defaults: dict[str, float]
    habit: Callable[[Framework], Mapping[str, float]]

    @property
    def names(self) -> tuple[str, ...]:
        """One for each coordinate."""
        return (*self.terms, *(f"blank_{name}" for name in Guesswork._fields))

    def usual(self, framework: str) -> np.ndarray:
        """The coordinates of the defaults, with a framework's habits in their place."""
        chosen = self.defaults | dict(self.habit(habits(framework)))
        values = np.array([chosen[name] for name in self.terms])
        odds = values / np.where([term.share for term in self.terms.values()], 1 - values, 1)
        return np.pad(np.log(odds), (0, len(Guesswork._fields)))

    def spread(self, level: str) -> np.ndarray:
        """The standard deviations that `Term` gives for a site, a framework or an accelerator."""
        spreads = [getattr(term, level) for term in self.terms.values()]
        return np.array(spreads + [float(level == "site")] * len(Guesswork._fields))

    def values(self, coordinates: Array) -> dict[str, Array]:
        """The coefficients by name, from coordinates that lie along the first axis."""
        xp = np if isinstance(coordinates, np.ndarray) else jnp
        odds = xp.exp(xp.clip(coordinates[: len(self.terms)], -40, 40))
        return {
            name: odds[at] / (1 + odds[at]) if term.share else odds[at]
            for at, (name, term) in enumerate(self.terms.items())
        }


TIME = LawCoordinates(
    "time", _TIME, _SHARED | TransformerCoefficients()._asdict(), lambda one: one.time
)
MEMORY = LawCoordinates("memory", _MEMORY, MemoryCoefficients()._asdict(), lambda one: one.memory)


def time_coefficients(coordinates: Array) -> Coefficients:
    """The coefficients of step time. `scale` becomes the drift's first entry."""
    values = TIME.values(coordinates)
    own = TransformerCoefficients(**{k: values.pop(k) for k in TransformerCoefficients._fields})
    del values["scale"]
    drift = coordinates[TIME.names.index("scale")][..., None]
    return Coefficients(**values, drift=drift, transformer=own)


def memory_coefficients(coordinates: Array) -> MemoryCoefficients:
    """The coefficients of memory."""
    return MemoryCoefficients(**MEMORY.values(coordinates))


def varied(coordinates: Array, inputs: Inputs) -> tuple[Model, Layout, Cluster]:
    """The rows, with each guess moved by its doubt times its coordinate."""
    model, layout, cluster, doubt, memory_kind = inputs
    shift = Guesswork(
        *(size * z for size, z in zip(doubt, coordinates[-len(doubt) :], strict=True))
    )
    factor = jax.tree.map(jnp.exp, shift)

    # Whoever leaves these two open would use as much of them as it takes to fit.
    least = memory_kind == FULLNESS
    samples = layout.batch_per_device * layout.accumulation
    batch = jnp.clip(layout.batch_per_device * factor.batch_per_device, 1, samples)
    batch = jnp.where(doubt.batch_per_device > 0, batch, layout.batch_per_device)
    layout = layout._replace(
        batch_per_device=batch,
        accumulation=samples / batch,
        sequence_length=layout.sequence_length * factor.sequence_length,
        sharding=jnp.clip(layout.sharding + jnp.round(shift.sharding), least * layout.sharding, 3),
        recompute=jnp.clip(layout.recompute + shift.recompute, least * layout.recompute, 2),
        sequence_parallel=layout.sequence_parallel * (shift.sequence_parallel > -0.5),
        flash_attention=layout.flash_attention * (shift.flash_attention > -0.5),
        precision=layout.precision * 2 ** jnp.clip(jnp.round(shift.precision), -1, 1),
    )
    # A wider model with as many parameters has fewer layers.
    widths = ("hidden", "heads", "ffn", "expert_ffn")
    model = model._replace(
        **{name: getattr(model, name) * factor.aspect for name in widths},
        layers=model.layers / factor.aspect**2,
        kv_heads=model.kv_heads * factor.aspect * jnp.minimum(factor.kv_heads, 1),
        vocab=model.vocab * factor.vocab,
    )
    cluster = cluster._replace(
        flops=cluster.flops * factor.flops,
        memory=cluster.memory * factor.memory,
        memory_bandwidth=cluster.memory_bandwidth * factor.flops,
        intra_node_bandwidth=cluster.intra_node_bandwidth * factor.intra_node_bandwidth,
        link=cluster.link * factor.link,
    )
    return model, layout, cluster
