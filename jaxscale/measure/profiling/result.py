"""What `profile` returns."""

from dataclasses import dataclass
from typing import Any

from jaxscale.core.results import Result
from jaxscale.core.storage import header
from jaxscale.core.tables import Measurements
from jaxscale.diagnosis.ranks import diagnose_ranks


@dataclass(frozen=True, kw_only=True)
class Profile(Measurements, Result):
    """The recorded runs, which `jaxscale.fit` takes, and what they ran on.

    Attributes:
        platform: cpu, gpu or tpu.
        device_kind: the devices' model name.
        emulated: whether the devices were threads of a CPU.
        gradient_bytes: size of the gradient that each step all-reduced.
        leader: whether this is process 0, the one that writes `out`.
    """

    platform: str
    device_kind: str
    emulated: bool
    gradient_bytes: int
    leader: bool

    def _document(self) -> dict[str, Any]:
        diagnosis = diagnose_ranks(self.runs, self.ranks)
        return {
            **header("jaxscale.profile"),
            "platform": self.platform,
            "device_kind": self.device_kind,
            "emulated": self.emulated,
            "gradient_bytes": self.gradient_bytes,
            "runs": self.runs,
            "diagnosis": diagnosis.to_dict(),
            "findings": diagnosis.findings,
            "warnings": self.warnings,
        }
