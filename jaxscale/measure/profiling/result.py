"""What `profile` returns."""

from dataclasses import dataclass
from typing import Any

from jaxscale.core.model import Model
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
        model: the traced loss, for `estimate`, `fit` and `plan`. None if it cannot be traced.
    """

    platform: str
    device_kind: str
    emulated: bool
    gradient_bytes: int
    leader: bool
    model: Model | None

    def _document(self) -> dict[str, Any]:
        diagnosis = diagnose_ranks(self.runs, self.ranks)
        return {
            **header("jaxscale.profile"),
            "platform": self.platform,
            "device_kind": self.device_kind,
            "emulated": self.emulated,
            "gradient_bytes": self.gradient_bytes,
            "model": self.model and self.model.stated,
            "runs": self.runs,
            "diagnosis": diagnosis.to_dict(),
            "findings": diagnosis.findings,
            "warnings": self.warnings,
        }
