"""The learning rate and warmup for a new global batch."""

from collections.abc import Collection
from typing import Any

import optax

from jaxscale import laws
from jaxscale.core import units
from jaxscale.core.errors import InputError, warn
from jaxscale.core.evidence import Estimate
from jaxscale.core.numerics import host_float64
from jaxscale.core.units import parse_count, parse_number, parse_share, parse_whole, plural
from jaxscale.learning import batches
from jaxscale.learning.batches import MAX_STEPS, Number, Stage, Unit, whole_count
from jaxscale.learning.given import CriticalBatchSource, critical_batch_draws
from jaxscale.learning.scaled_schedule import (
    DEFAULT_RULES,
    WARMUP_STEPS,
    ScaledSchedule,
    WarmupBasis,
)
from jaxscale.learning.steps_table import MAX_BATCH

_RULES = ("linear", "sqrt", "noise")
_MAX_RATE = 1e6
_MAX_DATA = 2**53
_WSD_SHARE = 0.2  # a longer decay gained little in Haegele et al. 2024


def scale_schedule(
    base_lr: Number,
    base_batch: Number | None = None,
    *,
    devices: Number | None = None,
    batch_per_device: Number | None = None,
    accumulation: Number = 1,
    model_parallel: Number = 1,
    global_batch: Number | None = None,
    optimizer: str | None = None,
    rule: str | None = None,
    critical_batch: CriticalBatchSource | None = None,
    warmup_steps: Number | None = None,
    warmup_from: str | None = None,
    decay: str = "constant",
    decay_to: Number = 0.0,
    decay_share: Number | None = None,
    total_steps: Number | None = None,
    samples: Number | None = None,
    ramp_from: Number | None = None,
    ramp_samples: Number | None = None,
    sequence_length: Number | None = None,
    base_batch_tokens: Number | None = None,
    global_batch_tokens: Number | None = None,
    critical_batch_tokens: CriticalBatchSource | None = None,
    tokens: Number | None = None,
    warmup_tokens: Number | None = None,
    ramp_from_tokens: Number | None = None,
    ramp_tokens: Number | None = None,
) -> ScaledSchedule:
    """Carry a tuned learning rate to a new layout, and return the figures behind `schedule`.

    Each keyword with `tokens` in its name stands in for the like one in samples or steps.

    Args:
        base_lr: the rate that works at the global batch `base_batch`.
        devices: with `batch_per_device`, `accumulation` and `model_parallel`, the new layout.
        global_batch: the new batch, in place of a layout.
        optimizer: sets the default rule: `linear` for `sgd`, and `sqrt` for `adam` and its kin.
            It is `sgd` by default, but must be given for a schedule in tokens.
        rule: `linear`, `sqrt`, or `noise`, which needs `critical_batch`.
        critical_batch: a number, a stored fit's path, or a result of `critical_batch`.
        warmup_steps: by default 2,000, or a tenth of the run if that is less.
        warmup_from: `base` or `zero`. By default zero in tokens, or where the rate does not rise.
        decay: `constant`, `cosine`, `linear` or `wsd`. All but the first need the run's length.
        decay_to: the last rate, as a share of the peak.
        decay_share: for `wsd`, the share of the steps in which the rate falls; by default a fifth.
        total_steps: the run's length in optimiser steps, warmup included.
        samples: the run's length in samples, in place of `total_steps`.
        ramp_from: a first batch, which doubles until it is the new batch after `ramp_samples`.
        sequence_length: tokens in a sample. Needed where samples and tokens are mixed.

    >>> round(scale_schedule(0.1, 256, devices=256, batch_per_device=32).learning_rate, 6)
    3.2
    """
    rate = parse_number(base_lr, "--base-lr")
    if not 1 / _MAX_RATE**3 <= rate <= _MAX_RATE:
        raise InputError(f"--base-lr: {base_lr} is no learning rate. Write one such as 3e-4.")
    in_tokens = [base_batch_tokens, global_batch_tokens, critical_batch_tokens, tokens]
    unit = _unit(sequence_length, [*in_tokens, warmup_tokens, ramp_from_tokens, ramp_tokens])
    base = unit.parse(
        base_batch, base_batch_tokens, ("--base-batch", "--base-batch-tokens"), MAX_BATCH
    )
    if base is None:
        raise InputError(
            "No base batch. Give the one that --base-lr was tuned at, as --base-batch or "
            "--base-batch-tokens."
        )
    given = unit.parse_batch(global_batch, global_batch_tokens, "--global-batch")
    first = unit.parse_batch(ramp_from, ramp_from_tokens, "--ramp-from")
    batch = _new_batch(unit, given, first, devices, batch_per_device, accumulation, model_parallel)
    ramp_length = unit.parse(
        ramp_samples, ramp_tokens, ("--ramp-samples", "--ramp-tokens"), _MAX_DATA
    )
    ramp = batches.ramp(first, batch, ramp_length)

    name = _optimizer(optimizer, unit)
    critical = _critical_batch(unit, critical_batch, critical_batch_tokens)
    rule = _choose(rule or DEFAULT_RULES[name], _RULES, "--rule")
    rates = {size: _rates(rate, base, size, critical) for size in ramp.values()}
    if rule not in rates[batch]:
        raise InputError(
            "--rule: noise needs the critical batch. Give --critical-batch, as a number or the "
            "file from `jaxscale critical-batch --out`."
        )
    stages = tuple(Stage(step, size, rates[size][rule]) for step, size in ramp.items())
    first_peak, peak = stages[0].learning_rate, stages[-1].learning_rate

    total = _run_length(unit, total_steps, samples, tokens, ramp)
    warmup, basis = _warmup(warmup_steps, warmup_tokens, total, ramp)
    origin = warmup_from or ("base" if first_peak > rate and unit.name == "samples" else "zero")
    from_base = _choose(origin, ("base", "zero"), "--warmup-from") == "base"
    start = min(rate, first_peak) if from_base else 0.0
    decay = _choose(decay, ("constant", "cosine", "linear", "wsd"), "--decay")
    decay_steps, final_share = _decay(decay, decay_to, decay_share, warmup, total)
    return ScaledSchedule(
        base_lr=rate,
        base_batch=unit.in_samples(base),
        global_batch=unit.in_samples(batch),
        sequence_length=unit.sequence_length,
        unit=unit.name,
        scale=batch / base,
        optimizer=name,
        optimizer_assumed=optimizer is None,
        rule=rule,
        learning_rate=peak,
        rates={each: rates[batch].get(each) for each in _RULES},
        critical_batch=critical,
        stages=stages,
        warmup_steps=warmup,
        warmup_basis=basis,
        start_lr=start if warmup else first_peak,
        decay=decay,
        decay_start=total - decay_steps if total and decay_steps else None,
        decay_steps=decay_steps,
        final_lr=peak * final_share if decay_steps else peak,
        total_steps=total,
    )


def schedule(base_lr: Number, base_batch: Number | None = None, **keywords: Any) -> optax.Schedule:
    """An optax schedule for a new layout: the scaled rate, a linear warmup, then a decay.

    It takes the keywords of `jaxscale.learning.scale_schedule`, which describes them and returns
    the figures. It warns where the batch is too large for the rule.

    >>> rate = schedule(0.1, 256, devices=256, batch_per_device=32, warmup_steps=800)
    >>> [round(float(rate(step)), 2) for step in (0, 400, 800)]
    [0.1, 1.65, 3.2]
    """
    result = scale_schedule(base_lr, base_batch, **keywords)
    warn(result.warnings)
    return result.to_optax()


def _choose(value: str, choices: Collection[str], name: str) -> str:
    if str(value).lower() not in choices:
        raise InputError(f"{name}: {value!r} is not known. Choose from {', '.join(choices)}.")
    return str(value).lower()


def _unit(sequence_length: Number | None, sizes_in_tokens: list[Any]) -> Unit:
    if sequence_length is not None:
        return Unit("tokens", whole_count(sequence_length, "--sequence-length", 2**30))
    return Unit("samples" if all(size is None for size in sizes_in_tokens) else "tokens", None)


def _optimizer(name: str | None, unit: Unit) -> str:
    if name is None and unit.name == "tokens":
        raise InputError(
            "No optimiser. The rule for the rate depends on it, and for a language model it is not "
            "guessed. Give --optimizer, such as adamw or muon."
        )
    return _choose("sgd" if name is None else name, DEFAULT_RULES, "--optimizer")


def _new_batch(
    unit: Unit,
    given: int | None,
    ramp_from: int | None,
    devices: Number | None,
    batch_per_device: Number | None,
    accumulation: Number,
    model_parallel: Number,
) -> int:
    """The layout's global batch, or else the one given."""
    micro_steps = parse_whole(accumulation, "--accumulation")
    split = parse_whole(model_parallel, "--model-parallel")
    if devices is None or batch_per_device is None:
        if given is None:
            raise InputError(
                "No new batch. Give --devices and --batch-per-device, or give --global-batch or "
                "--global-batch-tokens."
            )
        return given
    count = whole_count(devices, "--devices", units.MAX_DEVICES)
    if count % split:
        raise InputError(
            f"--model-parallel: {split} does not divide {plural(count, 'device')}. Change either."
        )
    replicas, micro_batch = count // split, whole_count(batch_per_device, "--batch-per-device")
    samples = whole_count(replicas * micro_batch * micro_steps, "the layout's global batch")
    per_sample = unit.per_sample("--batch-per-device")
    if given not in (None, samples * per_sample):
        raise InputError(
            f"--global-batch: {given:,} is not the layout's {samples * per_sample:,} {unit.name}. "
            "Give only one of the two."
        )
    if ramp_from and ramp_from % (replicas * per_sample):
        raise InputError(
            f"--ramp-from: {ramp_from:,} {unit.name} do not divide among "
            f"{plural(replicas, 'replica')}. Give a multiple of {replicas * per_sample:,}."
        )
    return samples * per_sample


def _critical_batch(
    unit: Unit, in_samples: CriticalBatchSource | None, in_tokens: CriticalBatchSource | None
) -> Estimate | None:
    if in_samples is None:
        return None if in_tokens is None else critical_batch_draws(in_tokens, 1)[0]
    if in_tokens is not None:
        raise InputError("--critical-batch and --critical-batch-tokens are one thing. Give one.")
    value, low, high, status = critical_batch_draws(in_samples, 1)[0]
    size = unit.per_sample("--critical-batch")
    return Estimate(value and value * size, low and low * size, high and high * size, status)


def _rates(rate: float, base: int, batch: int, critical: Estimate | None) -> dict[str, float]:
    """The rate at `batch` by each rule that can be applied."""
    ratio = critical.value / base if critical and critical.value else None
    with host_float64():
        return {
            rule: float(laws.scaled_learning_rate(rate, batch / base, rule, noise_ratio=ratio))
            for rule in (_RULES if ratio else ("linear", "sqrt"))
        }


def _run_length(
    unit: Unit,
    steps: Number | None,
    samples: Number | None,
    tokens: Number | None,
    ramp: dict[int, int],
) -> int | None:
    """The run's steps, if any of the three gives them."""
    if sum(length is not None for length in (steps, samples, tokens)) > 1:
        raise InputError(
            "--total-steps, --samples and --tokens each set the run's length. Give one."
        )
    if steps is not None:
        total = whole_count(steps, "--total-steps", MAX_STEPS)
    elif samples is not None:
        data = parse_count(samples, "--samples") * unit.per_sample("--samples")
        total = parse_whole(batches.steps_for(data, ramp), "--samples, in steps", MAX_STEPS)
    elif tokens is not None:
        data = parse_count(tokens, "--tokens")
        total = parse_whole(batches.steps_for(data, ramp), "--tokens, in steps", MAX_STEPS)
    else:
        return None
    if total <= max(ramp):
        raise InputError(
            f"The batch ramp takes {plural(max(ramp), 'step')}, and the run ends after {total:,}. "
            "Shorten --ramp-samples or --ramp-tokens."
        )
    return total


def _warmup(
    asked: Number | None, tokens: Number | None, total: int | None, ramp: dict[int, int]
) -> tuple[int, WarmupBasis]:
    if asked is None and tokens is None:
        if total and total // 10 < WARMUP_STEPS:
            return total // 10, "short_run"
        return WARMUP_STEPS, "usual"
    if asked is not None and tokens is not None:
        raise InputError("--warmup-steps and --warmup-tokens set the same thing. Give one of them.")
    flag = "--warmup-steps" if tokens is None else "--warmup-tokens"
    if tokens is not None:
        asked = 0 if tokens in (0, "0") else batches.steps_for(parse_count(tokens, flag), ramp)
    steps = whole_count(asked, flag, MAX_STEPS) if asked not in (None, 0, "0") else 0
    if total is not None and steps > total:
        raise InputError(
            f"{flag}: a warmup of {plural(steps, 'step')} is longer than the run's {total:,}. "
            "Shorten it, or leave it out for the default."
        )
    return steps, "given"


def _decay(
    decay: str, decay_to: Number, decay_share: Number | None, warmup: int, total: int | None
) -> tuple[int, float]:
    """The steps in which the rate falls, and the share of the peak rate at which it ends."""
    final_share = parse_share(decay_to, "--decay-to")
    if decay_share is not None and decay != "wsd":
        raise InputError("--decay-share: only warmup-stable-decay takes it. Add --decay wsd.")
    if decay == "constant":
        if final_share:
            raise InputError("--decay-to: a constant rate has no end. Add --decay cosine or wsd.")
        return 0, 1.0
    if total is None:
        raise InputError(
            f"--decay: {decay} needs the run's length. Give --total-steps, --samples or --tokens."
        )
    if decay != "wsd":
        return total - warmup, final_share
    share = _WSD_SHARE if decay_share is None else parse_share(decay_share, "--decay-share")
    steps = round(share * total)
    if not 0 < steps <= total - warmup:
        raise InputError(
            f"--decay-share: {share:.3g} of the run is {plural(steps, 'step')}. The decay needs "
            f"from 1 to the {total - warmup:,} that follow the warmup. Change it, or the warmup."
        )
    return steps, final_share
