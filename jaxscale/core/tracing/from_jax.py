"""The kernels of a JAX loss: the jaxpr of its gradient, with element-wise work fused as by XLA."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxscale.core.tracing.kernels import Buffer, Kernel, Step, Weight, alive
from jaxscale.core.tracing.primitives import pallas, work

_CALLS = re.compile(r"p?jit|(closed|core)_call|checkpoint|remat.*|custom_(jvp|vjp|vmap|partit).*")
_VIEWS = re.compile(r"reshape|squeeze|transpose|copy|name|stop_gradient|device_put|.*_constraint")
_REDUCTIONS = re.compile(r"reduce(?!_precision).*|argm..|cum.*|sort|.*top_k|.*scatter.*")
_PICKS = ("slice", "dynamic_slice", "gather", "split")
_DUPLICATED = 1.25  # a value is made anew for each user, if that reads no more than this much of it
_MANY_TRIPS = 100  # a loop of unknown length is taken to run at most this often


@dataclass(eq=False)
class _Value(Buffer):
    """An array. Until a kernel has stored it, it stands for the bytes to `read` of other arrays."""

    users: int = 0
    must_store: bool = False
    read: dict["_Value", float] = field(default_factory=dict)

    def store(self) -> "_Value":
        self.read = {self: self.size}
        return self


def _new(variable: Any) -> _Value:
    aval = variable.aval
    return _Value(aval.size * aval.dtype.itemsize if hasattr(aval, "dtype") else 0)


_Call = tuple[Any, list[_Value], list[_Value], bool]  # an equation, its values, and `again`


def _inlined(jaxpr: Any, given: Sequence[_Value], again: bool, calls: list[_Call]) -> list[_Value]:
    """Add the equations to `calls`, going inside functions. Returns the jaxpr's results."""
    values = {one: _new(one).store() for one in jaxpr.constvars}
    values |= dict(zip(jaxpr.invars, given, strict=True))

    def find(atoms: Sequence[Any]) -> list[_Value]:
        return [_Value(0) if isinstance(one, Literal) else values[one] for one in atoms]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, find(equation.invars)
        repeats = again or "rematted_computation" in str(equation.source_info.name_stack)
        if _CALLS.fullmatch(name):
            for one in inputs if equation.params.get("differentiated") else ():
                one.must_store = True  # a checkpoint
            made = _inlined(next(jaxprs_in_params(equation.params)), inputs, repeats, calls)
        elif _VIEWS.fullmatch(name):
            made = inputs[: len(equation.outvars)]
        else:
            made = list(map(_new, equation.outvars))
            calls.append((equation, inputs, made, repeats))
        values.update(zip(equation.outvars, made, strict=True))
    return find(jaxpr.outvars)


def _whole(equation: Any, again: bool) -> list[Kernel] | None:
    """An operation that XLA does not fuse: itself, then the kernels of any jaxpr inside it."""
    name, params = equation.primitive.name, equation.params
    if name not in ("scan", "while", "cond", "shard_map", "pallas_call"):
        return [found] if (found := work(equation)) else None
    bodies = [_fused(body, again) for body in jaxprs_in_params(params)]
    inside, results = max(bodies, key=lambda body: _effort(body[0]))
    if name == "pallas_call":
        return [pallas(equation, inside)]
    times = params["mesh"].size if name == "shard_map" else params.get("length", 1)
    outer = Kernel(scratch=max(alive(inside, results), default=0), times=0)
    if name == "while":
        place = params["body_jaxpr"].jaxpr.debug_info.func_src_info
        caveat = f"the loop {place} has no known length, and is counted once"
        outer = outer._replace(caveat=caveat, hidden=_MANY_TRIPS * _effort(inside))
    return [outer, *(one._replace(times=one.times * times, reads=(), writes=()) for one in inside)]


def _effort(kernels: Sequence[Kernel]) -> float:
    return sum((one.flops + one.moved) * one.times for one in kernels)


def _kernels(calls: Sequence[_Call], wholes: Sequence[list[Kernel] | None]) -> Iterator[Kernel]:
    """Between two products, XLA's reductions share one read of an array, and so does the rest."""
    fetched: set[tuple[bool, _Value]] = set()
    for (equation, inputs, made, again), whole in zip(calls, wholes, strict=True):
        name, written = equation.primitive.name, sum(one.size for one in made)
        read: dict[_Value, float] = {}
        for root, size in (pair for one in inputs for pair in one.read.items()):
            read[root] = max(read.get(root, 0), min(size, made[0].size) if name in _PICKS else size)
        reduces = bool(_REDUCTIONS.fullmatch(name))
        is_shared = any(one.users > 1 for one in made)
        is_costly = is_shared and sum(read.values()) > _DUPLICATED * written
        if not (whole or reduces or is_costly or any(one.must_store for one in made)):
            for one in made:
                one.read = read
            continue
        if whole:
            fetched.clear()
        moved = written + sum(n for root, n in read.items() if (reduces, root) not in fetched)
        fetched |= set() if whole else {(reduces, root) for root in read}
        first, *inner = whole or [Kernel()]
        stored = [one.store() for one in made]
        yield first._replace(moved=moved, reads=[*read], writes=stored, again=again)
        yield from inner


def _fused(jaxpr: Any, again: bool = False) -> tuple[list[Kernel], list[_Value]]:
    """A jaxpr's kernels, and its results."""
    calls: list[_Call] = []
    results = _inlined(jaxpr, [_new(one).store() for one in jaxpr.invars], again, calls)
    wholes = [_whole(equation, again) for equation, _, _, again in calls]
    for (_, inputs, _, _), whole in zip(calls, wholes, strict=True):
        for one in set(inputs):
            one.users += 1
            one.must_store |= bool(whole)
    for one in results:
        one.must_store = True
    return list(_kernels(calls, wholes)), results


def _without_a_gpu() -> Any:
    """cuDNN's attention checks the device even when it is only traced."""
    checks: dict[str, Any] = {"check_cudnn_version": lambda: 10**6}
    checks["check_is_flash_attention"] = lambda *_, **__: None
    patch = mock.patch.multiple("jax._src.cudnn.fused_attention_stablehlo", create=True, **checks)
    return nullcontext() if jax.default_backend() == "gpu" else patch


def step(loss: Callable[[Any, Any], Any], params: Any, batch: Any, resized: Callable) -> Step:
    """Trace one step. A leaf that is no array, as in an Equinox module, is passed as it is."""
    leaves, tree = jax.tree.flatten((params, batch))
    count = len(jax.tree.leaves(params))
    shapes = {
        at: jax.ShapeDtypeStruct(
            one.shape if at < count else resized(one),
            jax.dtypes.canonicalize_dtype(one.dtype, True),
        )
        for at, one in enumerate(leaves)
        if hasattr(one, "shape") and hasattr(one, "dtype")
    }
    floats = [at for at, one in shapes.items() if jnp.issubdtype(one.dtype, jnp.inexact)]
    weights = {at: shapes.pop(at) for at in floats if at < count}

    def of_arrays(weights: dict, others: dict) -> Any:
        arrays = dict(enumerate(leaves)) | weights | others
        result = loss(*jax.tree.unflatten(tree, arrays.values()))
        return result[0] if isinstance(result, tuple) else result

    with _without_a_gpu():
        closed = jax.make_jaxpr(jax.value_and_grad(of_arrays))(weights, shapes)
    jaxpr = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)[0]
    kernels, (_, *gradients) = _fused(jaxpr)
    # A weight that the loss does not depend on gets zeros, which are made from nothing.
    zeros = {one for kernel in kernels if not kernel.reads for one in kernel.writes}
    found = [
        Weight(one.shape, one.dtype.itemsize, gradient not in zeros)
        for one, gradient in zip(weights.values(), gradients, strict=True)
    ]
    sizes = {at: one.size * one.dtype.itemsize for at, one in shapes.items()}
    inputs = [Buffer(size) for at, size in sizes.items() if at >= count]
    constants = sum(sizes.values()) - sum(one.size for one in inputs)
    constants += sum(_new(one).size for one in closed.jaxpr.constvars)
    held = Kernel(writes=inputs, times=0)
    return Step([held, *kernels, held], found, gradients, constants)
