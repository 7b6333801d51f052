"""Megatron-Bridge: Megatron-LM's lines under other settings, and its JSON of steps."""

import re

import numpy as np

from jaxscale.readers.logs.formats import megatron
from jaxscale.readers.logs.log import NUMBER, Format, Log, Run

_SUMMARY = r"Configuration Summary \(Non-Default"
_JSON_STEP = r'"(?P<step>\d{1,12}+)": ?\{[^{}]{0,2000}?"elapsed time per iteration \(ms\)": ?"?'


def is_steps(text: str) -> bool:
    """Whether JSON is keyed by step, where a table would be keyed by device count."""
    found = re.finditer(_JSON_STEP, text, re.ASCII) if '(ms)"' in text else ()
    steps = sorted(int(match["step"]) for match in found)
    return len(steps) > 2 and steps[-1] - steps[0] == len(steps) - 1


def _read(log: Log) -> Run:
    if "elapsed time per iteration (ms):" in log.text:
        return megatron.read(log)
    if (steps := log.series(rf"{_JSON_STEP}(?P<value>{NUMBER})")).size:
        return megatron.read(log, steps.where(np.argsort(steps.steps, kind="stable")))
    # The first rank prints only this; the iteration lines are the last rank's.
    seconds = log.series(rf"Step Time : (?P<value>{NUMBER})s")
    return megatron.read(log, seconds.scaled(1e3))


FORMAT = Format(
    "Megatron-Bridge",
    ("elapsed time per iteration", "Step Time : "),
    _read,
    start=_SUMMARY,
    framework="megatron",
    signs=("Non-Default Values vs Megatron", "s GPU utilization: ", 'per iteration (ms)":'),
    priority=megatron.FORMAT.priority + 1,
)
