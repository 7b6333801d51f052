"""The layouts that one offer allows: all of them, a sample, and a layout's neighbours.

Many layouts travel as rows: an array with a line for each layout and a column for each field.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from jaxscale.core.layout import Layout
from jaxscale.core.units import MAX_DEVICES
from jaxscale.fitting.scaling.evaluation import as_matrix

# The `shard_size` of one group of all the devices, so that it sorts after the smaller groups.
ALL_DEVICES = MAX_DEVICES
COLUMN = {name: index for index, name in enumerate(Layout._fields)}
_MESH = [
    COLUMN[name]
    for name in ("devices", "nodes", "tensor_parallel", "pipeline_parallel", "context_parallel")
]
# How far neighbours lie along one setting, in places among its values.
_STRIDES = (-64, -27, -11, -5, -2, -1, 0, 1, 2, 5, 11, 27, 64)
_FAR_MESHES, _MANY_VALUES = 96, 16
# Rows with different products with these numbers differ.
_FINGERPRINT = np.sqrt(np.arange(len(COLUMN)) + math.pi)


def as_rows(layouts: Layout | Sequence[Layout]) -> np.ndarray:
    """Rows from a layout of arrays, or from several layouts."""
    return as_matrix(layouts).T if isinstance(layouts, Layout) else np.array(layouts, float)


def ladder(most: float) -> np.ndarray:
    """1, 2, 3, 4, 6, 8, 12 and so on, up to `most`."""
    counts = np.unique(np.outer([1, 3], 2 ** np.arange(25)))
    return counts[counts <= most]


@dataclass(frozen=True)
class Setting:
    """A field of `Layout` that a plan chooses on each mesh.

    Attributes:
        values: those to choose among, in rising order.
        allows: which layouts can run, given their mesh and the settings before this one.
    """

    field: str
    values: np.ndarray
    allows: Callable[[Layout], np.ndarray | bool] = lambda _: True

    def around(self, value: float, offsets: Sequence[int]) -> np.ndarray:
        """The values at `offsets` from where `value` falls among them."""
        centre, last = int(self.values.searchsorted(value)), len(self.values) - 1
        return self.values[sorted({min(max(centre + offset, 0), last) for offset in offsets})]


def _distinct(rows: np.ndarray) -> np.ndarray:
    return rows[np.unique(rows @ _FINGERPRINT, return_index=True)[1]]


def _with_each(rows: np.ndarray, field: str, values: np.ndarray) -> np.ndarray:
    """Each of `rows` with each of `values` in `field`."""
    repeated = rows.repeat(len(values), axis=0)
    repeated[:, COLUMN[field]] = np.tile(values, len(rows))
    return repeated


@dataclass(frozen=True)
class LayoutSpace:
    """Every allowed layout of one offer: a mesh, and a value for each of `settings`.

    Attributes:
        meshes: rows that differ in devices, nodes and degrees. They hold the fixed fields too.
        global_batch: if it is held, the accumulation follows from it.
    """

    meshes: np.ndarray
    settings: tuple[Setting, ...] = ()
    global_batch: float | None = None

    def _completed(self, layout: Layout) -> Layout:
        if self.global_batch is None:
            return layout
        micro_batches = layout.devices / layout.model_parallel * layout.batch_per_device
        return layout._replace(accumulation=self.global_batch / micro_batches)

    def _allowed(self, rows: np.ndarray, setting: Setting, values: np.ndarray) -> np.ndarray:
        """A mask, with a line for each row and a column for each of `values`."""
        layout = Layout(*rows.T[..., None])._replace(**{setting.field: values})
        allowed = setting.allows(self._completed(layout))
        return np.broadcast_to(allowed, (len(rows), values.shape[-1]))

    def _finished(self, rows: np.ndarray) -> np.ndarray:
        rows[:, COLUMN["accumulation"]] = self._completed(Layout(*rows.T)).accumulation
        return rows

    def every_layout(self, most: float = math.inf) -> np.ndarray | None:
        """All of them, or None if they are more than `most`."""
        rows = self.meshes.copy()
        for setting in self.settings:
            if len(rows) > most:
                return None
            which, places = np.nonzero(self._allowed(rows, setting, setting.values))
            rows = rows[which]
            rows[:, COLUMN[setting.field]] = setting.values[places]
        return self._finished(rows) if len(rows) <= most else None

    def repaired(self, rows: np.ndarray) -> np.ndarray:
        """`rows` with each setting at its nearest allowed value. Those with none are dropped."""
        rows = _distinct(rows)
        for setting in self.settings:
            wanted = rows[:, COLUMN[setting.field], None]
            listed = (wanted == setting.values).any(axis=1, keepdims=True)
            bad = np.flatnonzero(~(listed & self._allowed(rows, setting, wanted)))
            if bad.size:
                allowed = self._allowed(rows[bad], setting, setting.values)
                distance = np.abs(np.log1p(setting.values) - np.log1p(wanted[bad]))
                nearest = np.where(allowed, distance, np.inf).argmin(axis=1)
                rows[bad, COLUMN[setting.field]] = setting.values[nearest]
                rows = np.delete(rows, bad[~allowed.any(axis=1)], axis=0)
        return _distinct(self._finished(rows))

    def usable(self) -> "LayoutSpace":
        """The space with only those meshes that have a layout."""
        return replace(self, meshes=self.repaired(self.meshes))

    def on(self, nodes: np.ndarray | float) -> "LayoutSpace":
        """The part of the space that has one of these node counts."""
        return replace(self, meshes=self.meshes[np.isin(self.meshes[:, COLUMN["nodes"]], nodes)])

    @cached_property
    def node_counts(self) -> np.ndarray:
        """Those that some layout has, in rising order."""
        return np.unique(self.meshes[:, COLUMN["nodes"]])

    @cached_property
    def sample_sizes(self) -> np.ndarray:
        """A spread of node counts from end to end: those of `ladder`, or the next allowed."""
        places = np.searchsorted(self.node_counts, ladder(math.inf))
        return self.node_counts[np.unique(places.clip(max=len(self.node_counts) - 1))]

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.log(self.meshes[:, _MESH])

    def _by_distance(self, row: np.ndarray) -> np.ndarray:
        """The meshes' indices, the nearest to `row` first."""
        return np.argsort(np.square(self._positions - np.log(row[_MESH])).sum(axis=1))

    def moved(self, row: np.ndarray, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Meshes with the settings of `row`, which they may not allow."""
        columns = [COLUMN[setting.field] for setting in self.settings]
        rows = self.meshes[which].copy()
        rows[:, columns] = row[columns]
        return rows

    def sample(self, count: int) -> np.ndarray:
        """Up to `count` layouts from all over the space, the same ones at every call."""
        random = np.random.RandomState(0)  # unlike Generator's, its stream never changes
        rows = self.meshes[np.arange(count) * len(self.meshes) // count]
        for setting in self.settings:
            # Even in the log, since a doubling matters as much at any size.
            places = (len(setting.values) + 1) ** random.uniform(size=count) - 1
            few = random.randint(len(setting.values), size=count)
            chosen = few if len(setting.values) < _MANY_VALUES else places.astype(int)
            rows[:, COLUMN[setting.field]] = setting.values[chosen]
        return np.vstack([self.repaired(rows), self.meshes[-1:]])

    def neighbours(self, row: np.ndarray, meshes: int) -> np.ndarray:
        """Far meshes, the nearest `meshes` with one setting changed, and `row` with two changed."""
        order = self._by_distance(row)
        spread = np.geomspace(1, len(order), _FAR_MESHES).astype(int) - 1
        near = self.moved(row, order[:meshes])
        found = [near, self.moved(row, order[spread])]
        free = [(one, row[COLUMN[one.field]]) for one in self.settings if len(one.values) > 1]
        for one, value in free:
            found.append(_with_each(near, one.field, one.around(value, (-64, -1, 1, 64))))
        strides = [(one.field, one.around(value, _STRIDES)) for one, value in free]
        for pair in combinations(strides, min(len(strides), 2)):
            rows = row[None]
            for field, values in pair:
                rows = _with_each(rows, field, values)
            found.append(rows)
        return self.repaired(np.vstack(found))
