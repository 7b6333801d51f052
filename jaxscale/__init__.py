"""Predict how training scales to more devices, from the logs you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `jaxscale --help` does not wait for JAX.
_EXPORTS = {
    "Cluster": "jaxscale.core.cluster",
    "Coefficients": "jaxscale.core.coefficients",
    "Layout": "jaxscale.core.layout",
    "Model": "jaxscale.core.model",
    "Estimate": "jaxscale.core.evidence",
    "Finding": "jaxscale.core.evidence",
    "FitResult": "jaxscale.analysis",
    "Measurements": "jaxscale.core.tables",
    "Recorder": "jaxscale.measure.recording",
    "bench": "jaxscale.measure.collectives",
    "compare": "jaxscale.analysis.comparison",
    "critical_batch": "jaxscale.learning",
    "estimate": "jaxscale.planning",
    "fit": "jaxscale.analysis",
    "fit_law": "jaxscale.fitting.custom",
    "fit_many": "jaxscale.analysis",
    "load": "jaxscale.analysis",
    "noise_scale": "jaxscale.learning",
    "plan": "jaxscale.planning",
    "profile": "jaxscale.measure.profiling",
    "read": "jaxscale.readers",
    "schedule": "jaxscale.learning",
    "InputError": "jaxscale.core.errors",
    "JaxscaleError": "jaxscale.core.errors",
    "JaxscaleWarning": "jaxscale.core.errors",
}
_MODULES = ("laws", "planning")
__all__ = [*_MODULES, *_EXPORTS]

if TYPE_CHECKING:
    from jaxscale import laws as laws
    from jaxscale import planning as planning
    from jaxscale.analysis import FitResult as FitResult
    from jaxscale.analysis import fit as fit
    from jaxscale.analysis import fit_many as fit_many
    from jaxscale.analysis import load as load
    from jaxscale.analysis.comparison import compare as compare
    from jaxscale.core.cluster import Cluster as Cluster
    from jaxscale.core.coefficients import Coefficients as Coefficients
    from jaxscale.core.errors import InputError as InputError
    from jaxscale.core.errors import JaxscaleError as JaxscaleError
    from jaxscale.core.errors import JaxscaleWarning as JaxscaleWarning
    from jaxscale.core.evidence import Estimate as Estimate
    from jaxscale.core.evidence import Finding as Finding
    from jaxscale.core.layout import Layout as Layout
    from jaxscale.core.model import Model as Model
    from jaxscale.core.tables import Measurements as Measurements
    from jaxscale.fitting.custom import fit_law as fit_law
    from jaxscale.learning import critical_batch as critical_batch
    from jaxscale.learning import noise_scale as noise_scale
    from jaxscale.learning import schedule as schedule
    from jaxscale.measure.collectives import bench as bench
    from jaxscale.measure.profiling import profile as profile
    from jaxscale.measure.recording import Recorder as Recorder
    from jaxscale.planning import estimate as estimate
    from jaxscale.planning import plan as plan
    from jaxscale.readers import read as read


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxscale.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'jaxscale' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
