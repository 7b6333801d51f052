"""The frameworks that suit a job, and what those with no launcher of their own can run."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxscale.core.errors import flag
from jaxscale.core.frameworks import FRAMEWORKS, GPUS, framework_of
from jaxscale.core.layout import Layout
from jaxscale.laws.parallelism import AXES
from jaxscale.planning.launchers import Launcher
from jaxscale.planning.words import layout_as_flags

# In the order that they are tried. Only MaxText runs on TPUs, and the empty name on any device.
PRE_TRAINING = ("megatron", "torchtitan", "deepspeed", "maxtext", "huggingface", "")
FINE_TUNING = ("huggingface", "deepspeed", "torchtitan", "megatron", "maxtext", "")
ENCODERS = ("pytorch", "jax")  # the launchers' lines are for decoders

_Rule = tuple[Callable[[Layout], Any], str]
_ANY: _Rule = (
    lambda one: (one.sharding != 2) | (one.pipeline_parallel == 1),
    "zero2 goes without a pipeline",
)
_ZERO: _Rule = (
    lambda one: (one.sharding < 2) | (one.pipeline_parallel == 1),
    "zero2 and fsdp go without a pipeline",
)
_FSDP: _Rule = (
    lambda one: (one.sharding != 1) & (one.pipeline_parallel == 1),
    "there is no zero1, and no pipeline",
)
_RULES: dict[str, _Rule] = {
    "composer": _FSDP,
    "fsdp": _FSDP,
    "jax": (lambda one: one.sharding != 2, "there is no zero2"),
    "modalities": (lambda one: (one.sharding == 3) | (one.devices == 1), "sharding is fsdp"),
    "nanotron": (lambda one: one.sharding < 2, "sharding is none or zero1"),
    "torchtune": (lambda one: (one.sharding == 3) | (one.devices == 1), "sharding is fsdp"),
}


def plain_launcher(name: str) -> Launcher:
    """One that keeps to the framework's rules, and prints jaxscale's flags for the layout."""
    can_run, rules = _RULES.get(name, _ZERO if name in FRAMEWORKS else _ANY)
    return Launcher(
        makers=GPUS if name in FRAMEWORKS and name != "jax" else None,
        can_run=lambda _, layout: can_run(layout),
        rules=rules,
        lines=lambda launch: [layout_as_flags(launch.choice._asdict())],
    )


def lacked(name: str, held: Mapping[str, Any]) -> str | None:
    """The flag of a held choice for which the framework has no setting, if there is one."""
    framework = framework_of(name)
    for column in (axis.column for axis in AXES):
        if held.get(column, 1) > 1 and column not in framework.splits:
            return flag(column)
    if held.get("recompute") == "selective" and not framework.selective:
        return "--recompute selective"
    return None
