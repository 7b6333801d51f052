"""A training step as the kernels that a device would run, whichever framework it was written in."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

TILE = 128  # the side of a TPU's matrix unit, and of a GPU kernel's usual tile


@dataclass(eq=False)
class Buffer:
    """Bytes that lie in the device's memory for part of the step."""

    size: float


class Kernel(NamedTuple):
    """One kernel. A `grouped` convolution's groups are too narrow for the matrix units.

    Attributes:
        sides: the three sides of its matrix product, or the width of attention's heads.
        width: bytes in an element of that product's operands.
        moved: the bytes that it reads and writes.
        scratch: bytes that it holds beside `reads` and `writes`.
        times: how often it runs. A view, which only keeps a buffer alive, never does.
        again: whether it repeats forward work in the backward pass.
        caveat: what could not be counted of it, and `hidden` the FLOPs that this may be.
    """

    kind: Literal["product", "grouped", "attention", "stream"] = "stream"
    flops: float = 0.0
    sides: tuple[float, ...] = ()
    width: int = 2
    moved: float = 0.0
    reads: Sequence[Buffer] = ()
    writes: Sequence[Buffer] = ()
    scratch: float = 0.0
    times: float = 1.0
    again: bool = False
    caveat: str = ""
    hidden: float = 0.0


class Weight(NamedTuple):
    """One array of parameters: its shape, the bytes of an element, and whether it is trained."""

    shape: Sequence[int]
    width: int
    trained: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Step(NamedTuple):
    """The loss and its gradient for one batch. `constants` are bytes that the loss closes over."""

    kernels: list[Kernel]
    weights: list[Weight]
    gradients: Collection[Buffer]
    constants: float


def product(count: float, *sides: float) -> Kernel:
    """So many matrix products with these three sides."""
    return Kernel("product", 2 * count * math.prod(sides), sides)


def convolution(groups: int, *sides: float) -> Kernel:
    """One pass of a convolution, as a product for each group."""
    is_narrow = groups > 1 and sides[1] < TILE
    return product(groups, *sides)._replace(kind="grouped" if is_narrow else "product")


def attention(scores: float, query: Any, value: Any, backward: bool) -> Kernel:
    """A fused kernel. The scores that its backward pass makes again are left to the law."""
    flops = 2 * (1 + backward) * scores * (query.shape[-1] + value.shape[-1])
    return Kernel("attention", flops, (query.shape[-1],))


def opaque(name: str, arrays: Sequence[Any]) -> Kernel:
    """One whose code cannot be seen. At worst it multiplies its largest arrays as matrices."""
    largest = sorted(float(math.prod(one.shape)) for one in arrays)[-3:]
    caveat = f"the kernel {name} is opaque, so only its bytes are counted"
    return Kernel(caveat=caveat, hidden=2 * math.sqrt(math.prod(largest)))


def alive(kernels: Sequence[Kernel], results: Collection[Buffer]) -> list[float]:
    """The bytes alive at each kernel, `results` aside. A buffer is freed after its last use."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for at, kernel in enumerate(kernels):
        for buffer in kernel.writes:
            first.setdefault(buffer, at)
        last.update(dict.fromkeys((*kernel.reads, *kernel.writes), at))
    changes = [0.0] * (len(kernels) + 1)
    for buffer in first.keys() - set(results):
        changes[first[buffer]] += buffer.size
        changes[last[buffer] + 1] -= buffer.size
    return [size + one.scratch for size, one in zip(accumulate(changes), kernels, strict=False)]
