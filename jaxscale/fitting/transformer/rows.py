"""Layouts as arrays, with what was left blank in them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.core.numerics import Array
from jaxscale.fitting.transformer.frameworks import framework_name

MEMORY_KINDS = ("allocated", "reserved", "device")
# Not a kind of peak, but what a run needs as a share of its device: above 1, it runs out.
FULLNESS = len(MEMORY_KINDS)


class Guesswork(NamedTuple):
    """How far each guess may be off: a standard deviation, which is 0 where nothing was guessed.

    It is of the field's log, or of its level where the field has a few levels. `aspect` is the
    width of a model against its depth.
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


class Inputs(NamedTuple):
    """What the compiled laws take of the rows. `memory_kind` is an index into `MEMORY_KINDS`."""

    model: Model
    layout: Layout
    cluster: Cluster
    doubt: Guesswork
    memory_kind: Array


@dataclass(frozen=True, eq=False)
class Rows:
    """Layouts, each with its model and its cluster. Every array has one entry a row.

    Attributes:
        framework: its usual name, or empty.
        accelerator: the catalogue's name where it has one, else the table's, or empty.
        assumed: for each column that had blanks, what was put there, and None where it was given.
    """

    model: Model
    layout: Layout
    cluster: Cluster
    doubt: Guesswork
    memory_kind: np.ndarray
    framework: np.ndarray
    accelerator: np.ndarray
    assumed: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Model,
        layout: Layout,
        cluster: Cluster,
        framework: str = "",
        accelerator: str = "",
    ) -> "Rows":
        """Rows in which nothing is in doubt. Numbers and arrays broadcast."""
        names = np.array([framework_name(framework)]), np.array([accelerator])
        reserved = np.array(MEMORY_KINDS.index("reserved"))
        return cls(model, layout, cluster, Guesswork(), reserved, *names).replace()

    def __len__(self) -> int:
        return len(self.framework)

    @property
    def inputs(self) -> Inputs:
        """The numbers alone."""
        return Inputs(self.model, self.layout, self.cluster, self.doubt, self.memory_kind)

    def take(self, index: Any) -> "Rows":
        """The rows at `index`: a position, positions, a slice or a mask."""
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return Rows(**jax.tree.map(lambda array: array[chosen], vars(self)))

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
        leaves, tree = jax.tree.flatten(vars(changed))
        return Rows(**jax.tree.unflatten(tree, np.broadcast_arrays(*leaves)))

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
