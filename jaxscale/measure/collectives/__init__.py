"""Time collective operations on real devices."""

from jaxscale.measure.collectives.benchmark import bench
from jaxscale.measure.collectives.result import BenchResult

__all__ = ["BenchResult", "bench"]
