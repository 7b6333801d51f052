"""The kernels of a PyTorch loss, which is run eagerly on the meta device."""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from jaxscale.core.tracing import kernels
from jaxscale.core.tracing.kernels import Buffer, Kernel, Step, Weight

# What CUDA's autocast runs in 16 bits, and in fp32. The meta device has no autocast of its own.
_NARROW = """linear matmul __matmul__ __rmatmul__ mm bmm addmm baddbmm einsum tensordot prelu conv1d
    conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d lstm gru lstm_cell gru_cell
    scaled_dot_product_attention multi_head_attention_forward _grouped_mm grouped_mm"""
_WIDE = """softmax log_softmax layer_norm group_norm norm normalize sum cumsum pow __pow__ exp log
    rsqrt softplus cross_entropy nll_loss mse_loss l1_loss binary_cross_entropy_with_logits"""
_PRODUCTS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "_grouped_mm": 0, "addmm": 1, "baddbmm": 1}
_LOOKUPS = ("embedding", "index", "index_select", "gather", "nll_loss_forward")


def _each(change: Callable[[Any], Any], tree: Any) -> Any:
    return jax.tree.map(lambda leaf: change(leaf) if torch.is_tensor(leaf) else leaf, tree)


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if torch.is_tensor(leaf)]


def _bytes(tensor: Any) -> int:
    """An axis that is broadcast is read once."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.element_size() * math.prod(size for size, stride in axes if stride)


def _work(op: Any, name: str, args: Any, results: list[Any]) -> Kernel:
    """The arithmetic of one operation."""
    backward = name.endswith("backward")
    if op.namespace not in ("aten", "prims"):
        return kernels.opaque(op.name(), _tensors(args) + results)
    if name in _PRODUCTS:
        left, right = args[_PRODUCTS[name] :][:2]
        found = kernels.product(math.prod(left.shape[:-2]), *left.shape[-2:], right.shape[-1])
        return found._replace(width=left.element_size())
    if name in ("convolution", "convolution_backward"):
        result, source, weight = args[:3] if backward else (results[0], *args[:2])
        wide, groups = source if args[6 + backward] else result, args[8 + backward]
        sides = wide.numel() / wide.shape[1], len(weight) / groups, math.prod(weight.shape[1:])
        found, passes = kernels.convolution(groups, *sides), sum(args[10][:2]) if backward else 1
        return found._replace(flops=passes * found.flops, width=weight.element_size())
    if "flash_attention" in name:
        query, key, value = args[backward:][:3]
        is_causal = any(one is True for one in args)
        scores = math.prod(query.shape[:-1]) * key.shape[-2] / (1 + is_causal)
        return kernels.attention(scores, query, value, backward)
    return Kernel()


class _Recorder(TorchDispatchMode):
    """Lists each operation. If asked, it works out a value that no weight went into, as a mask."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.values: dict[int, Callable[[], Any]] = {}
        self.backward = False
        self._buffers: dict[int, Buffer] = {}
        self._kept: list[Any] = []  # so that no id is used twice

    def buffer(self, tensor: Any) -> Buffer:
        storage = tensor.untyped_storage()
        self._kept += [tensor, storage]
        return self._buffers.setdefault(id(storage), Buffer(storage.nbytes()))

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        sources = _tensors((args, kwargs))
        known = {id(one): self.values[id(one)] for one in sources if id(one) in self.values}
        is_known = all(id(one) in known for one in sources)

        @cache
        def on_the_host() -> Any:
            given, named = _each(lambda one: known[id(one)]().clone(), (args, kwargs))
            return op(*given, **named | ({"device": "cpu"} if "device" in named else {}))

        if is_known and torch.Tag.data_dependent_output in op.tags:
            return on_the_host()
        result = op(*args, **kwargs)
        results = _tensors(result)
        for place, one in enumerate(results):
            self.values.pop(id(one), None)
            if is_known:
                self.values[id(one)] = partial(lambda at: _tensors(on_the_host())[at], place)
        reads = list(map(self.buffer, sources))
        fresh = [one for one in map(self.buffer, results) if one not in reads]
        written = sum(map(_bytes, results))
        found = _work(op, name, args, results)._replace(
            moved=written + (written if name in _LOOKUPS else sum(map(_bytes, sources))),
            reads=reads,
            writes=fresh,
            times=bool(fresh or op._schema.is_mutable) and "empty" not in name,
            again=self.backward and torch.is_grad_enabled(),  # as only a checkpoint has it
        )
        self.kernels.append(found)
        return result


class _AsOnCuda(TorchFunctionMode):
    """Moves each tensor to the meta device, and casts operands as autocast does."""

    def __init__(self, recorder: _Recorder, dtypes: set[Any]) -> None:
        super().__init__()
        self.recorder, self.constants = recorder, dict[int, tuple[Any, Any]]()
        narrow = torch.float16 if torch.float16 in dtypes else torch.bfloat16
        self.casts = dict.fromkeys(_NARROW.split(), narrow)
        self.casts |= dict.fromkeys(_WIDE.split() * (torch.float32 in dtypes), torch.float32)

    def on_meta(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device) or (isinstance(leaf, str) and leaf.startswith("cuda")):
            return torch.device("meta")
        if not torch.is_tensor(leaf) or leaf.is_meta:
            return leaf
        if id(leaf) not in self.constants:
            self.constants[id(leaf)] = leaf, torch.empty_like(leaf, device="meta")
            self.recorder.values[id(self.constants[id(leaf)][1])] = lambda: leaf.detach().cpu()
        return self.constants[id(leaf)][1]

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = jax.tree.map(self.on_meta, (args, kwargs or {}))
        if dtype := self.casts.get(call.__name__):
            casts = {id(t): t.to(dtype) for t in _tensors(given) if t.is_floating_point()}
            given = _each(lambda one: casts.get(id(one), one), given)
        return given[0][0] if call.__name__ == "cuda" else call(*given[0], **given[1])


def _fused_attention(*args: Any, **_: Any) -> Any:
    """The meta device would keep the scores, as no GPU does."""
    shaped = (one.reshape(-1, 1, *one.shape[-2:]) if one.ndim != 4 else one for one in args[:3])
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    result = flash(*shaped, 0.0, len(args) > 5 and args[5])[0].view(args[0].shape)
    wider = args[2].shape[-1] - result.shape[-1]
    return torch.nn.functional.pad(result, (0, wider)) if wider else result


def _fused_dropout(values: Any, share: float, train: bool) -> Any:
    return torch.native_dropout(values, share, True)[0] if train and share else values


def step(loss: Callable[[Any, Any], Any], module: Any, batch: Any, resized: Callable) -> Step:
    """Run one step of a copy of `module` that holds no data."""
    recorder = _Recorder()
    device = _AsOnCuda(recorder, {one.dtype for one in module.parameters()})
    twins = {id(one): device.on_meta(one) for one in module.buffers()}
    for one in module.parameters():
        twins[id(one)] = torch.nn.Parameter(torch.empty_like(one, device="meta"), one.requires_grad)

    def example(given: Any) -> Any:
        twin = torch.empty(resized(given), dtype=given.dtype, device="meta")
        if not given.is_meta:
            repeats = twin.numel() // max(given.numel(), 1)
            recorder.values[id(twin)] = lambda: (
                given.cpu().flatten().repeat(repeats).view(twin.shape)
            )
        return twin

    module, batch = copy.deepcopy(module, twins), _each(example, batch)
    held = Kernel(writes=list(map(recorder.buffer, _tensors(batch))), times=0)
    fused = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does
    fused.impl("scaled_dot_product_attention", _fused_attention, "AutogradMeta")
    fused.impl("dropout", _fused_dropout, "AutogradMeta")
    try:
        with torch.enable_grad(), torch.device("meta"), device, recorder:
            result = loss(module, batch)
            if not torch.is_tensor(result := result[0] if isinstance(result, tuple) else result):
                raise TypeError(f"it gives a {type(result).__name__}, where its .loss may be meant")
            recorder.backward = True
            # Given a tensor, `backward` leaves the mode, and a checkpoint would lose its casts.
            torch.autograd.backward(get_gradient_edge(result))
    finally:
        del fused
    weights = [Weight(p.shape, p.element_size(), p.grad is not None) for p in module.parameters()]
    gradients = [recorder.buffer(p.grad) for p in module.parameters() if p.grad is not None]
    constants = {
        id(one): one for one in (*module.buffers(), *(t for _, t in device.constants.values()))
    }
    return Step(
        [held, *recorder.kernels, held], weights, gradients, sum(map(_bytes, constants.values()))
    )
