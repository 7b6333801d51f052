"""The arithmetic of one of JAX's primitives."""

import math
import re
import sys
from functools import lru_cache
from typing import Any

from jax.extend.core import Primitive

from jaxscale.core.tracing import kernels
from jaxscale.core.tracing.kernels import Kernel

_FOREIGN = re.compile(r"ffi|callback|linalg|fft|cudnn")


@lru_cache(1)
def _plain(modules: int) -> set[str]:
    """JAX's primitives that call no other code. No public list is whole, and imports add some."""
    return {
        value.name
        for name, module in list(sys.modules.items())
        if name.startswith("jax._src") and not _FOREIGN.search(name)
        for value in list(vars(module).values())
        if type(value) is Primitive and not _FOREIGN.search(value.name)
    }


def _dot(left: Any, right: Any, dimensions: Any, groups: int = 1) -> Kernel:
    (contracted, _), (batched, _) = dimensions
    inner, count = (math.prod(left.shape[at] for at in axes) for axes in (contracted, batched))
    rows, columns = (one.size / max(inner * count, 1) for one in (left, right))
    return kernels.product(count, rows, columns / groups, inner)


def _convolution(source: Any, window: Any, result: Any, params: dict) -> Kernel:
    """A backward pass is a convolution too, whose padding and dilation multiply by nothing."""
    of_source, of_window, of_result = params["dimension_numbers"]
    groups = params["feature_group_count"] * params["batch_group_count"]
    pairs = zip(of_source[2:], of_result[2:], strict=True)
    places = math.prod(min(source.shape[one], result.shape[other]) for one, other in pairs)
    features = window.shape[of_window[0]]
    rows = result.shape[of_result[0]] * places
    return kernels.convolution(groups, rows, features / groups, window.size / features)


def _cudnn_attention(query: Any, key: Any, value: Any, params: dict, backward: bool) -> Kernel:
    length = key.shape[1 + params["layout"]]
    outside = max(length - (params.get("sliding_window_length") or length), 0)
    is_causal = "CAUSAL" in str(params.get("mask_type")) or params.get("use_causal_mask")
    keys = (length - outside**2 / length) / 2 if is_causal else length
    scores = query.size / query.shape[-1] * keys
    return kernels.attention(scores, query, value, backward)


def pallas(equation: Any, inside: list[Kernel]) -> Kernel:
    """The kernel's code at each point of its grid. Attention that compares positions is causal."""
    code, grid = equation.params["jaxpr"], equation.params["grid_mapping"].grid
    name = equation.params.get("name") or code.debug_info.func_name
    if any(one.caveat for one in inside) or not all(isinstance(n, int) for n in grid):
        return kernels.opaque(name, [one.aval for one in equation.invars + equation.outvars])
    flops = math.prod(grid) * sum(one.flops * one.times for one in inside)
    if not re.search("attention|mha|mqa|flash|splash", name):
        return Kernel("product", flops, caveat=f"the kernel {name} counts at all of its grid")
    is_causal = "iota" in str(code)
    caveat = f"Pallas attention is taken to have {'a causal' if is_causal else 'no'} mask"
    # Of seven products, one makes the scores again, which the law adds.
    return Kernel("attention", flops * 6 / 7 / (1 + is_causal), caveat=caveat)


def work(equation: Any) -> Kernel | None:
    """The kernel of a product, a convolution, attention or foreign code. None for any other."""
    name, params = equation.primitive.name, equation.params
    given, made = ([one.aval for one in side] for side in (equation.invars, equation.outvars))
    if name == "dot_general":
        found = _dot(given[0], given[1], params["dimension_numbers"])
    elif name == "ragged_dot_general":
        axes = params["ragged_dot_dimension_numbers"]
        groups = math.prod(given[1].shape[at] for at in axes.rhs_group_dimensions)
        found = _dot(given[0], given[1], axes.dot_dimension_numbers, groups)
    elif name == "conv_general_dilated":
        found = _convolution(given[0], given[1], made[0], params)
    elif name.startswith("dot_product_attention"):
        found = _cudnn_attention(given[0], given[1], given[2], params, "bwd" in name)
    elif name in _plain(len(sys.modules)):
        return None
    else:
        return kernels.opaque(params.get("target_name", name), given + made)
    return found._replace(width=max(one.dtype.itemsize for one in given[:2]))
