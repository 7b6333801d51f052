"""The smallest changes that make a job fit in memory, and what each costs in time."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from jaxscale.core.columns import DEGREES
from jaxscale.core.divisors import divisors
from jaxscale.core.errors import InputError
from jaxscale.core.frameworks import options_of
from jaxscale.core.layout import OFFLOAD_LEVELS, RECOMPUTE_LEVELS, SHARDING_STAGES
from jaxscale.fitting.blanks import Columns
from jaxscale.fitting.rows import Rows, first
from jaxscale.fitting.transformer import TransformerFit, describe, figures
from jaxscale.laws.parallelism import AXES
from jaxscale.planning.words import as_flags

LIKELY = 0.9  # a job that is less likely to fit gets remedies, and a remedy must reach it
_MOST_AT_ONCE, _MOST_TRIED, _MOST_LISTED = 4, 24, 5
_MARGIN = 0.15  # a job that would not fit with this much more beside its state is not worth draws
_ADAPTERS, _OPTIMISERS = ("none", "lora", "qlora"), ("adamw", "adamw-bf16", "adamw-8bit")
_FOR_A_TRACE = ("batch_per_device", "sharding", "shard_size", "optimizer")
# What each change does to the result. Any other leaves the arithmetic as it is.
_CHANGES_LEARNING = {
    "adapter": "only adapters are trained",
    "optimizer": "the optimiser's state is rounded",
    "weight_dtype": "the weights are rounded",
    "gradient_dtype": "the gradients are rounded",
}
Change = Mapping[str, Any]


class MemoryRemedy(NamedTuple):
    """One set of changes. The global batch stays as it is.

    Attributes:
        flags: to add to the command, or to put in place of its own.
        host_memory: bytes that each device offloads.
        changes_learning: how it changes what is learned, or None.
    """

    flags: str
    memory: float
    step_time: float
    fits: float
    host_memory: float
    changes_learning: str | None


def _after(words: Any, now: str) -> list[str]:
    order = list(words)
    return order[order.index(now) + 1 :] if now in order else []


def _options(row: Rows, now: Mapping[str, Any]) -> dict[str, list]:
    """For each column, the values that take less memory than the present one, the mildest first."""
    layout, model, cluster = first(row.layout), first(row.model), first(row.cluster)
    adapted, optimiser = (
        now["adapter"] != "none",
        {"adam": "adamw"}.get(now["optimizer"], now["optimizer"]),
    )
    found: dict[str, list] = {
        "fused_loss": [1] * (not now["fused_loss"]),
        "flash_attention": [1] * (not layout.flash_attention),
        "sequence_parallel": [1] * (layout.tensor_parallel > 1 > layout.sequence_parallel),
        "batch_per_device": [*divisors(now["batch_per_device"])[-2::-1]],
        "recompute": _after(RECOMPUTE_LEVELS, now["recompute"]),
        "sharding": _after(SHARDING_STAGES, now["sharding"]),
        "shard_size": [now["devices"]] * (now["shard_size"] < now["devices"]),
        "offload": _after(OFFLOAD_LEVELS, now["offload"]),
        "optimizer": _after(_OPTIMISERS, optimiser),
        "adapter": _after(_ADAPTERS, now["adapter"]),
        "weight_dtype": ["bf16"] * (adapted and now["weight_dtype"] == "fp32"),
        "gradient_dtype": ["bf16"] * (layout.weight_bytes < 4 == layout.gradient_width),
    }
    if now["precision"] == "fp8" and now["weight_dtype"] == "bf16":
        found["weight_dtype"] = ["fp8"]
    if model.traced:
        return {name: found[name] for name in _FOR_A_TRACE if found[name]}
    for axis in AXES:
        degrees = [n for n in axis.degrees(model, layout, cluster) if n > now[axis.column]]
        found[axis.column] = [n for n in degrees if layout.devices % n == 0][:3]
    return {name: values for name, values in found.items() if values}


def _can_be_had(change: Change, now: Mapping[str, Any]) -> bool:
    """Whether the framework has what `change` asks for."""
    after = {**now, **change}
    framework = options_of(now["framework"] or "", after["adapter"] != "none")
    lacking = {axis.column for axis in AXES} - {*framework.splits}
    lacking |= set() if framework.fine_tunes else {"offload", "optimizer", "adapter"}
    return (
        not lacking & change.keys()
        and (framework.selective or change.get("recompute") != "selective")
        and (after["offload"] != "all" or after["sharding"] == "fsdp" or "offload" not in change)
    )


def _is_as_mild(one: Change, other: Change, options: Mapping[str, list]) -> bool:
    """Whether `one` changes no more than `other` does, and no further.

    An offload is not weighed against one with other adapters, which may need a far smaller host.
    """
    return ("offload" not in one or one.get("adapter") == other.get("adapter")) and all(
        name in other and options[name].index(value) <= options[name].index(other[name])
        for name, value in one.items()
    )


def _screened(
    posterior: TransformerFit, row: Rows, now: Mapping[str, Any], changes: list[Change]
) -> Iterator[Change]:
    """Those of `changes` that fit at the best coefficients, the quickest first."""
    names = {*now, *(name for change in changes for name in change)}
    table = Columns({n: np.array([c.get(n, now.get(n)) for c in changes], object) for n in names})
    table.fill({name: np.asarray(field)[0] for name, field in row.model._asdict().items()})
    rows = describe(table).replace(cluster=row.cluster, accelerator=row.accelerator)
    known, layout = posterior.calibration, rows.layout
    whole = (layout.devices % layout.model_parallel == 0) & (layout.accumulation % 1 == 0)
    held = known.memory(rows)
    fits = whole & (held.needed + _MARGIN * (held.needed - held.least) < rows.cluster.memory)
    return (changes[at] for at in np.argsort(known.step(rows).total, kind="stable") if fits[at])


def remedies(
    posterior: TransformerFit, row: Rows, typed: Mapping[str, Any], ask: Callable[[Change], Rows]
) -> tuple[MemoryRemedy, ...]:
    """What would make one row fit, the quickest first. None of them has a needless part.

    Args:
        typed: the columns that the user gave.
        ask: gives the row that the user's command would, with these flags added.
    """
    now = {
        name: np.asarray(cells).tolist()[0] for name, cells in figures.layout_columns(row).items()
    }
    options = _options(row, now)
    # What was only assumed must follow a change, as an optimiser's state follows the sharding.
    follows = {"optimizer", "weight_dtype", "lora_rank", "lora_targets"} - typed.keys()
    held = {
        n: v for n, v in {**typed, **now}.items() if n not in {*follows, "accumulation", "model"}
    }
    found: list[tuple[Change, MemoryRemedy]] = []
    for count in range(1, _MOST_AT_ONCE + 1):
        tried: list[Change] = [
            dict(zip(names, values, strict=True))
            for names in combinations(options, count)
            for values in product(*(options[name] for name in names))
        ]
        tried = [one for one in tried if _can_be_had(one, now)]
        tried = [one for one in tried if not any(_is_as_mild(c, one, options) for c, _ in found)]
        left = _MOST_TRIED
        for change in _screened(posterior, row, held, tried) if tried else ():
            if left and not any(_is_as_mild(other, change, options) for other, _ in found):
                left -= 1
                found += _judged(posterior, now, typed, change, ask)
        if any(remedy.changes_learning is None for _, remedy in found) and len(found) > 1:
            break
    least = [r for c, r in found if sum(_is_as_mild(other, c, options) for other, _ in found) == 1]
    least.sort(key=lambda remedy: remedy.step_time)
    # Those that keep what is learned have the first claim to a place.
    kept = sorted(least, key=lambda remedy: remedy.changes_learning is not None)[: _MOST_LISTED - 2]
    others = [remedy for remedy in least if remedy not in kept][: _MOST_LISTED - len(kept)]
    return tuple(remedy for remedy in least if remedy in kept + others)


def _judged(
    posterior: TransformerFit,
    now: Mapping[str, Any],
    typed: Mapping[str, Any],
    change: Change,
    ask: Callable[[Change], Rows],
) -> list[tuple[Change, MemoryRemedy]]:
    """The remedy that `change` is, if it can be launched and is likely to fit."""
    flags = dict(change)
    if change.keys() & {"batch_per_device", *(axis.column for axis in AXES)}:
        batch = flags.get("batch_per_device", now["batch_per_device"])
        split = np.prod([{**now, **change}[name] for name in DEGREES])
        flags["accumulation"] = round(now["global_batch"] * split / (now["devices"] * batch))
    try:
        row = ask(flags)
    except InputError:
        return []
    known = posterior.calibration
    fits = float(known.fits(row)[0])
    if fits < LIKELY or row.layout.global_batch[0] != now["global_batch"]:
        return []
    effects = [effect for name, effect in _CHANGES_LEARNING.items() if name in change]
    if change.get("adapter") == "qlora":
        effects = [
            *effects[(now["adapter"] == "lora") :],
            "the frozen weights are rounded to 4 bits",
        ]
    remedy = MemoryRemedy(
        flags=shlex.join(as_flags({n: v for n, v in flags.items() if v != typed.get(n)})),
        memory=float(np.median(known.memory_draws(row))),
        step_time=float(np.median(posterior.time_draws(row))),
        fits=fits,
        host_memory=float(known.memory(row).host[0]),
        changes_learning="; ".join(effects) or None,
    )
    return [(change, remedy)]
