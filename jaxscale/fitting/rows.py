"""Runs and requests as arrays: each row's model, layout and cluster, and what was guessed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxscale.core.arrays import Array
from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.frameworks import framework_name, framework_of
from jaxscale.core.habits import Habits
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.scale import Scale, scaled
from jaxscale.fitting.blanks import each

MEMORY_KINDS = ("allocated", "reserved", "device")
# Not a kind of peak, but what a run needs as a share of its device: above 1, it runs out.
FULLNESS = len(MEMORY_KINDS)
# As a row's kind, this asks the law of time for the step less its exposed gradient sync.
WITHOUT_SYNC = FULLNESS + 1
# The fields of a `Cluster` that follow from its accelerator, unless a table has them as columns.
RATINGS = (
    "flops", "memory_bandwidth", "intra_node_bandwidth", "fast_domain", "fp8_speedup",
    "fp4_speedup", "host_bandwidth", "torus", "fp32_speedup",
)  # fmt: skip
_FOR_ALL_ROWS = ("node", "scale", "misfits")
Fields = TypeVar("Fields", Model, Layout, Cluster)


def first(fields: Fields) -> Fields:
    """The first row of a `Model`, a `Layout` or a `Cluster` of arrays."""
    return type(fields)(*(float(array[0]) for array in fields))


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """`values` as integers where all of them are whole."""
    rounded = np.round(values)
    return rounded.astype(int) if np.all(np.abs(values - rounded) < 1e-6) else values


class Guesswork(NamedTuple):
    """How far each guess may be off: a standard deviation, which is 0 where nothing was guessed.

    It is of the field's log, or of its level where the field has a few levels. `aspect` is the
    width of a model against its depth, and `saves_gathered` a habit that a framework may lack.
    """

    batch_per_device: Array = 0.0
    sequence_length: Array = 0.0
    sharding: Array = 0.0
    recompute: Array = 0.0
    sequence_parallel: Array = 0.0
    flash_attention: Array = 0.0
    precision: Array = 0.0
    aspect: Array = 0.0
    kv_heads: Array = 0.0
    vocab: Array = 0.0
    flops: Array = 0.0
    memory: Array = 0.0
    intra_node_bandwidth: Array = 0.0
    link: Array = 0.0
    fused_loss: Array = 0.0
    saves_gathered: Array = 0.0
    expert_overlap: Array = 0.0


class Inputs(NamedTuple):
    """What the compiled laws take of the rows. `memory_kind` is an index into `MEMORY_KINDS`."""

    model: Model
    layout: Layout
    cluster: Cluster
    doubt: Guesswork
    memory_kind: Array
    habits: Habits


@dataclass(frozen=True, eq=False)
class Rows:
    """Layouts, each with its model and its cluster. Every array has one entry a row.

    Attributes:
        framework: its usual name, or empty.
        accelerator: the catalogue's name where it has one, else the table's, or empty.
        assumed: for each column that had blanks, what was put there, and None where it was given.
        labels: columns of words that the numbers do not give back, such as the model's name.
        node: that of all the rows, if it is not the measured one.
        scale: a what-if. `scaled` has applied it to all but the coefficients.
        misfits: the ways in which the rows cannot be launched.
    """

    model: Model
    layout: Layout
    cluster: Cluster
    doubt: Guesswork
    memory_kind: np.ndarray
    framework: np.ndarray
    accelerator: np.ndarray
    assumed: Mapping[str, np.ndarray] = field(default_factory=dict)
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    node: Offer | None = None
    scale: Scale = field(default_factory=Scale)
    misfits: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        model: Model,
        layout: Layout,
        cluster: Cluster,
        framework: str = "",
        accelerator: str = "",
        node: Offer | None = None,
    ) -> "Rows":
        """Rows in which nothing is in doubt. Numbers and arrays broadcast."""
        names = np.array([framework_name(framework)]), np.array([accelerator])
        reserved = np.array(MEMORY_KINDS.index("reserved"))
        return cls(model, layout, cluster, Guesswork(), reserved, *names, node=node).replace()

    def __len__(self) -> int:
        return len(self.framework)

    @property
    def inputs(self) -> Inputs:
        """The numbers alone."""
        habits = Habits(*each(self.framework, lambda name: framework_of(name).habits).T)
        return Inputs(self.model, self.layout, self.cluster, self.doubt, self.memory_kind, habits)

    @property
    def full_nodes(self) -> np.ndarray:
        """The fewest nodes that hold each row's devices."""
        return np.ceil(self.layout.devices / self.cluster.devices_per_node)

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _FOR_ALL_ROWS}

    def label(self, name: str) -> np.ndarray:
        """One of `labels`, which is empty where nothing was said."""
        return self.labels.get(name, np.full(len(self), ""))

    def blocks(self, size: int = 16) -> Iterator[slice]:
        """Slices that cover the rows."""
        return (slice(start, start + size) for start in range(0, len(self), size))

    def take(self, index: Any) -> "Rows":
        """The rows at `index`: a position, positions, a slice or a mask."""
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **jax.tree.map(lambda array: array[chosen], self._arrays))

    def replace(self, **changes: Any) -> "Rows":
        """These rows with another `model`, `layout`, `cluster`, `framework` or `accelerator`.

        Numbers and arrays broadcast, so one row becomes many under a layout of many. A field of
        the layout that changes is no longer in doubt, nor is the cluster of a new accelerator.
        """
        doubt = self.doubt._asdict()
        layout = changes.get("layout", self.layout)
        for name in doubt:
            if name in Layout._fields:
                doubt[name] = doubt[name] * (getattr(layout, name) == getattr(self.layout, name))
            elif name in Cluster._fields:
                doubt[name] = doubt[name] * ("accelerator" not in changes)
            else:
                doubt[name] = doubt[name] * ("model" not in changes)
        changed = replace(self, **{"doubt": Guesswork(**doubt), **changes})
        leaves, tree = jax.tree.flatten(changed._arrays)
        shape = np.broadcast_shapes(*{np.shape(leaf) for leaf in leaves})
        leaves = [one if np.shape(one) == shape else np.full(shape, one) for one in leaves]
        return replace(changed, **jax.tree.unflatten(tree, leaves))

    def at(self, **fields: Any) -> "Rows":
        """These rows with other fields of their layout. New `devices` fill their nodes."""
        if "devices" in fields:
            fields.setdefault("nodes", np.ceil(fields["devices"] / self.cluster.devices_per_node))
        return self.replace(layout=self.layout._replace(**fields))

    def scaled(self, by: Scale) -> "Rows":
        """These rows, with parts that are multiples of what they were."""
        _, layout, cluster = scaled(by, Coefficients(), self.layout, self.cluster)
        product = Scale(*(was * factor for was, factor in zip(self.scale, by, strict=True)))
        return replace(self, layout=layout, cluster=cluster, scale=product)

    def setups(self) -> dict[tuple[str, str], np.ndarray]:
        """The positions of the rows of each framework and accelerator."""
        return {
            (framework, accelerator): np.flatnonzero(
                (self.framework == framework) & (self.accelerator == accelerator)
            )
            for framework, accelerator in sorted(
                set(zip(self.framework.tolist(), self.accelerator.tolist(), strict=True))
            )
        }
