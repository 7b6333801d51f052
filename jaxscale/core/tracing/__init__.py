"""The fields of a `Model`, counted from a loss function.

The step is traced at two batch sizes, which part each count into a fixed one and one per sample.
"""

import math
import operator
import sys
from collections import Counter, UserDict, defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import jax

from jaxscale.core.errors import InputError
from jaxscale.core.tracing.kernels import TILE, Kernel, Step, alive

Sums = dict[str, float]
_MOST_PADDING = 4  # a compiler lays a thinner product out in another way
_FLOPS = ("product", "grouped", "attention", "padding", "recomputed")
_NONLINEAR = 0.1  # the share of a count by which a larger batch may be undercounted
_UNSHARDED = 0.02  # the share of the weights that a sharding group need not divide


def _has_samples(leaf: Any) -> bool:
    """A number or a random key is the same for any batch."""
    is_raw_key = getattr(leaf, "shape", ()) == (2,) and str(leaf.dtype) == "uint32"
    return len(getattr(leaf, "shape", ())) > 0 and not is_raw_key


def samples_in(batch: Any, of_every_leaf: bool = False) -> int:
    """The length of the first axis, which all the arrays of a batch must share."""
    arrays = [leaf for leaf in jax.tree.leaves(batch) if of_every_leaf or _has_samples(leaf)]
    lengths = {leaf.shape[0] if leaf.shape else 0 for leaf in arrays}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(
            f"batch: its arrays have leading axes of {sorted(lengths)}. Give one device's batch, "
            "as a dict or a tuple with the samples along the first axis of every array."
        )
    return lengths.pop()


def _step(framework: Any, loss: Callable, params: Any, batch: Any, size: int) -> Step:
    def resized(leaf: Any) -> tuple[int, ...]:
        return (size, *leaf.shape[1:]) if _has_samples(leaf) else leaf.shape

    try:
        return framework.step(loss, params, batch, resized)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
        raise InputError(
            f"loss: cannot be traced at a batch of {size} ({cause}). loss(params, batch) must give "
            "one number, take the batch's size from the arrays' shapes, and let no weight's value "
            "decide a branch or a shape. In PyTorch, a mask that does must be on the CPU, not meta."
        ) from error


def _sums(kernels: Sequence[Kernel], steady: Sequence[Sequence[float]], width: int) -> Sums:
    """One step's totals. Of each product, only the `steady` sides are padded to whole tiles."""
    sums: Sums = defaultdict(float)
    for one, sides in zip(kernels, steady, strict=True):
        flops, moved = one.flops * one.times, one.moved * one.times
        sums["kernels"] += one.times
        sums["flops"] += flops
        sums["bytes"] += moved
        sums["recomputed"] += one.again * flops
        sums[one.kind] += flops * one.width / width
        if one.kind == "product":
            padded = math.prod(-(-n // TILE) * TILE / n for n in sides if n)
            sums["padding"] += flops * (min(padded, _MOST_PADDING) - 1)
            sums["operands"] += moved
    return sums


def _caveats(step: Step, counted: float) -> list[str]:
    """What was not counted. If it may be most of the work, the model is refused."""
    hidden: Counter = Counter()
    for one in step.kernels:
        hidden.update({one.caveat: one.hidden * max(one.times, 1)} if one.caveat else {})
    if hidden.total() > counted:
        raise InputError(
            f"loss: {hidden.most_common(1)[0][0]}, but it may be most of the work. For the trace, "
            "use plain operations for a kernel, and lax.scan or fixed bounds for a loop."
        )
    return [f"In the trace, {caveat}." for caveat in hidden]


def _of_the_weights(step: Step, steady: Sequence[Sequence[float]]) -> dict[str, float]:
    """The fields that describe the parameters."""
    sizes = [one.size for one in step.weights]
    total = sum(sizes)
    # FSDP gathers about one matrix at a time. In a product, its sides are the two steady ones.
    matrices = [
        math.prod(sides) * one.flops / 2 / math.prod(one.sides)
        for one, sides in zip(step.kernels, steady, strict=False)
        if len(sides) == 2 and one.flops
    ]
    powers = [max((n & -n for n in one.shape), default=1) for one in step.weights]
    undivided = {n: sum(s for s, p in zip(sizes, powers, strict=True) if p < n) for n in {*powers}}
    return {
        "params": total,
        "frozen_params": sum(one.size for one in step.weights if not one.trained),
        "layers": max(round(total / max(matrices or sizes)), 1),
        "traced_weight_bytes": 4 if sum(w.size * w.width for w in step.weights) > 3 * total else 2,
        "shard_limit": max(n for n, size in undivided.items() if size <= _UNSHARDED * total),
    }


def count(loss: Callable, params: Any, batch: Any) -> tuple[dict[str, float], list[str]]:
    """The fields, and the warnings that go with them."""
    is_eager = "torch" in sys.modules and isinstance(params, sys.modules["torch"].nn.Module)
    framework = import_module(f"{__name__}.from_{'torch' if is_eager else 'jax'}")
    batch = dict(batch) if isinstance(batch, UserDict) else batch  # as a tokenizer gives
    size = max(samples_in(batch), 2)  # an axis of 1 is a special case in most code
    small, large = steps = [_step(framework, loss, params, batch, n) for n in (size, 2 * size)]
    if not any(one.trained for one in small.weights):
        raise InputError(
            "params: the loss depends on no floating-point array in it. Pass them all."
        )

    # A Python loop over the samples gives the two steps different kernels.
    paired = len(small.kernels) == len(large.kernels)
    pairs = list(zip(small.kernels, large.kernels, strict=False)) if paired else []
    shared = [[n for n, m in zip(a.sides, b.sides, strict=False) if n == m] for a, b in pairs]
    widths: Counter = Counter()
    for one in small.kernels:
        widths.update({one.width: one.flops * one.times})
    width = widths.most_common(1)[0][0]
    less, more = (_sums(s.kernels, shared or [()] * len(s.kernels), width) for s in steps)
    before, after = (alive(one.kernels, one.gradients) for one in steps)
    growth = max(map(operator.sub, after, before)) if paired else max(after) - max(before)
    less["peak"], more["peak"] = max(before), max(before) + growth
    # What grows faster than the batch is taken at the given size.
    each = defaultdict(float, {k: max(min(more[k] - n, n), 0) / size for k, n in less.items()})
    fixed = {name: n - size * each[name] for name, n in less.items()}
    if not each["bytes"]:
        raise InputError("loss: it does not use its second argument. Take the samples from that.")
    found, limits = _caveats(small, less["flops"] + less["bytes"]), []
    for name, total, linear in (("flops",) * 3, ("moved", "bytes", "peak")):
        excess = [getattr(b, name) * b.times / 2 - getattr(a, name) * a.times for a, b in pairs]
        if squared := sum(n for n in excess or [more[total] / 2 - less[total]] if n > 1):
            limits.append(max(_NONLINEAR * each[linear] * size**2 // squared, size))

    heads = [(one.flops * one.times, *one.sides) for one in small.kernels if len(one.sides) == 1]
    fields = {
        "head_dim": max(heads, default=(0, 0))[1],
        **_of_the_weights(small, shared),
        **{f"{name}_per_sample": each[name] for name in ("flops", "bytes", "kernels")},
        **{f"fixed_{name}": fixed[name] for name in ("flops", "bytes", "kernels")},
        **{f"{name}_flops": each[name] for name in _FLOPS},
        "operand_bytes": each["operands"],
        "activations_per_sample": each["peak"],
        "fixed_activations": fixed["peak"],
        "constant_bytes": small.constants,
        "traced_precision": min(max(8 * width, 8), 32),
        "traced_batch": samples_in(batch),
        "eager": is_eager,
        "caveats": len(found),
        "batch_limit": min(limits, default=0),
    }
    return fields, found
