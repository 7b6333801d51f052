"""What `bench` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxscale.core.errors import InputError
from jaxscale.core.evidence import UNKNOWN, Bandwidth, Finding
from jaxscale.core.results import ChartedResult
from jaxscale.core.storage import header
from jaxscale.fitting.allreduce import words
from jaxscale.fitting.allreduce.fit import CollectiveFit, Latency, fit_collectives
from jaxscale.measure.collectives.compute import Compute
from jaxscale.measure.collectives.timing import Timing

_DESCRIPTION = "platform", "device_kind", "emulated", "processes", "backend", "dtype", "complete"


@dataclass(frozen=True, repr=False)
class BenchResult(ChartedResult):
    """A sweep's measurements, and the all-reduce model fitted to them.

    Attributes:
        dtype: the type of the numbers on the wire.
        leader: true on process 0, which alone should print and write.
        complete: false while the sweep is under way, or if it was cut short. It is then not fitted.
        compute: one device's FLOP/s and memory bandwidth, if they were asked for.
    """

    platform: str
    device_kind: str
    emulated: bool
    processes: int
    backend: str
    dtype: str
    leader: bool
    _setup_warnings: tuple[str, ...]
    _timings: tuple[Timing, ...] = ()
    complete: bool = False
    compute: Compute | None = None
    _measured_on: str | None = None
    _link: float | None = None

    @property
    def collectives(self) -> pd.DataFrame:
        """A row for each collective, layout and size. `jaxscale.fit` takes it."""
        return pd.DataFrame(list(self._timings))

    @cached_property
    def _fit(self) -> CollectiveFit | None:
        if not (self.complete and any(row.collective == "all_reduce" for row in self._timings)):
            return None
        return fit_collectives(self.collectives, measured_on=self._measured_on)

    def _required_fit(self) -> CollectiveFit:
        if self._fit is None:
            raise InputError("no whole all-reduce sweep was run. Add all_reduce to --collective.")
        return self._fit

    @property
    def bandwidth(self) -> Bandwidth:
        """The all-reduce's plateau inside a node and between nodes, on the largest layouts."""
        return self._fit.bandwidth if self._fit else Bandwidth(UNKNOWN, UNKNOWN)

    @property
    def latency(self) -> Latency:
        """Seconds for the smallest all-reduce on the same layouts."""
        return self._fit.latency if self._fit else Latency(UNKNOWN, UNKNOWN)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look, in words."""
        return self._setup_warnings + (self._fit.warnings if self._fit else ())

    @property
    def findings(self) -> list[Finding]:
        """What the sweep shows about the cluster."""
        wrong = [(row.collective, row.wrong) for row in self._timings if row.wrong]
        if self.compute and self.compute.wrong:
            wrong.append(("the compute benchmark", self.compute.wrong))
        found = self._fit.findings(self._link) if self._fit else []
        if not wrong:
            return found
        places, counts = zip(*wrong, strict=True)
        others = [finding for finding in found if finding.code != "wrong_values"]
        return [words.wrong_values(sum(counts), places), *others]

    def allreduce_time(
        self, size_bytes: ArrayLike, devices: ArrayLike, nodes: ArrayLike
    ) -> np.ndarray:
        """Seconds for one all-reduce of any size on any layout. Arrays broadcast."""
        return self._required_fit().allreduce_time(size_bytes, devices, nodes)

    def check_minimum(self, bandwidth: float | str) -> None:
        """Raise JaxscaleError if the all-reduce's bus bandwidth is below `bandwidth`."""
        self._required_fit().check_minimum(bandwidth)

    def _document(self) -> dict[str, Any]:
        return {
            **header("jaxscale.bench"),
            **{name: getattr(self, name) for name in _DESCRIPTION},
            "jax_version": jax.__version__,
            "compute": self.compute,
            "collectives": self._timings,
            "bandwidth": self.bandwidth,
            "latency": self.latency,
            "layouts": [curve.to_dict() for curve in self._fit.curves] if self._fit else [],
            "findings": self.findings,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        where = "emulated devices" if self.emulated else self.device_kind
        return f"<BenchResult: {len(self._timings)} rows on {where}>"
