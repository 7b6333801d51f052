"""What a fit believes of any layout. Two solvers give one, and `fit` chooses between them once."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.fitting.blanks import Columns
from jaxscale.fitting.rows import Rows
from jaxscale.laws.timing import Step

MEASURED = "measured"  # the name of the node that a fit was measured on, where it has no other


class Known(NamedTuple):
    """What the runs said of themselves. Where they did not say, rows hold nominal figures.

    Attributes:
        unit: of the throughput.
        shape: of the model, with which any layout can be predicted.
        hardware: the kind of device.
        time: of a step, in seconds.
        length: the tokens in a sample.
        size: the bytes in the gradient.
        network: whether any run or benchmark sent gradients between nodes.
        units_per_sample: of `unit`, where the sequence length does not give that.
    """

    unit: str
    shape: bool = True
    hardware: bool = True
    batch: bool = True
    time: bool = True
    length: bool = True
    size: bool = True
    network: bool = True
    units_per_sample: float | None = None


class Usual(NamedTuple):
    """The job that a prediction is for, as far as its request does not say otherwise.

    Attributes:
        columns: its settings, as columns of the runs table.
        runs: the positions of its runs.
        curve: those of one run for each device count, in rising order.
        scaling: `strong` where its runs hold the global batch, and otherwise `weak`.
    """

    columns: Mapping[str, Any]
    runs: np.ndarray
    curve: np.ndarray
    scaling: str = "weak"


class Parts(NamedTuple):
    """Where one layout's step goes, and its fullest device's memory. Each adds up to the median.

    Attributes:
        row: its position among the predictions.
    """

    row: int
    seconds: dict[str, float]
    bytes: dict[str, float]


class Posterior(Protocol):
    """The priors, updated by any runs.

    Draws come as a line for each row and a column for each draw. Draw k is the same world for
    every row, so ratios between rows are less in doubt than the rows are.
    """

    @property
    def known(self) -> Known: ...

    @property
    def usual(self) -> Usual: ...

    @property
    def origin(self) -> Offer | None:
        """The node that the runs were measured on, as far as it is known. None with no runs."""

    @property
    def runs(self) -> Rows:
        """The runs, with their blanks filled."""

    @property
    def step_times(self) -> np.ndarray:
        """What each run measured, or NaN."""

    @property
    def fitted(self) -> np.ndarray:
        """Each run's step time at the best fit."""

    @property
    def outliers(self) -> np.ndarray:
        """A mask of the runs that the others of their job contradict."""

    @property
    def converged(self) -> bool: ...

    def time_draws(self, rows: Rows, repeat: int | None = 0) -> np.ndarray:
        """Seconds for a step of one future run.

        Each `repeat` has noise of its own, and None has none.
        """

    def fullness_draws(self, rows: Rows) -> np.ndarray:
        """The share of its device's memory that a run needs. Above 1, it runs out."""

    def coefficients(self, rows: Rows) -> Coefficients:
        """For one row's `laws.step`, along a leading axis: its draws, or the best fit alone."""

    def cluster(self, rows: Rows) -> Cluster:
        """The cluster for those coefficients, with a guessed rating where the runs put it."""

    def steps(self, rows: Rows) -> Step:
        """Where the seconds go, with a column for each draw, or one for the best fit."""

    def refuse(self, changes: Mapping[str, Any]) -> None:
        """Raise InputError for a changed column, or factor of `Scale`, that it cannot answer."""

    def describe(self, table: Columns, node: Offer | None, typed: Set[str] | None) -> Rows:
        """The rows of `table`, on another `node` or on the measured one.

        `typed` names the columns that were flags. It is None for a table of layouts.
        """

    def columns(self, rows: Rows, step_time: np.ndarray, level: float) -> dict[str, Any]:
        """The efficiency at these step times, and any other columns that it can predict."""

    def breakdown(self, rows: Rows, predicted: Mapping[str, Any]) -> list[Parts]:
        """The parts of the first predictions, where they can be counted."""

    def assumptions(self, rows: Rows) -> list[str]:
        """What the rows' figures take for granted, each with the flag that would say otherwise."""

    def cautions(self, rows: Rows) -> list[str]:
        """Where the rows leave what has been measured, or may not fit."""

    def measured_on(self, node: Offer | None, memory: float | None) -> "Posterior":
        """The same runs, now that their node or the memory of its devices is named."""

    def below(self, devices: float) -> "Posterior":
        """What the runs on fewer than `devices` would have given."""
