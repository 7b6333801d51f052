"""Accelerators that share their kernels, and so share what is learned of them."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxscale.fitting.transformer.coordinates import TIME, LawCoordinates

_USUAL_PRODUCTS = 0.8


class Generation(NamedTuple):
    """A family of accelerators.

    Attributes:
        pattern: of their names.
        products: the share of the peak that the best matrix product reaches. For GPUs and Gaudi it
            is from Stas Bekman's measurements in ml-engineering, and for TPUs a round figure.
        links: the same for a collective on the fast link, where it is not the usual one.
        traced: the coefficients in which its traced kernels differ.
    """

    pattern: str
    products: float = _USUAL_PRODUCTS
    links: float = TIME.defaults["intra_node_share"]
    traced: Mapping[str, float] = MappingProxyType({})


# A TPU pads to whole tiles, fuses element-wise work into its products, and launches nothing.
_TPU = {"padding_share": 0.7, "kernel_traffic": 1.0, "kernel_time": 1e-6}


GENERATIONS = {
    "Volta": Generation(r"V100"),
    "Ampere": Generation(r"A[18]00", 0.87),
    "Ampere GDDR": Generation(r"RTX 30|RTX A|A40$|A10G?$"),
    "Ada": Generation(r"RTX 40|RTX 6000 Ada|L40?S?$"),
    "Hopper": Generation(r"G?H[128]00", 0.8),
    "Blackwell": Generation(r"G?B[23]00", 0.76),
    "CDNA 3": Generation(r"MI3[02]", 0.55),
    "CDNA 4": Generation(r"MI35", 0.68),
    "Gaudi": Generation(r"Gaudi 3", 0.74),
    "TPU": Generation(r"TPU v[45]", 0.9, 0.9, _TPU),
    # Their matrix units are twice as wide, and harder to fill.
    "TPU v6e and later": Generation(r"TPU", links=0.9, traced=_TPU),
}


def generation(accelerator: str) -> str:
    """The family that an accelerator belongs to, or its own name.

    >>> generation("GH200"), generation("T4")
    ('Hopper', 'T4')
    """
    found = (name for name, one in GENERATIONS.items() if re.match(one.pattern, accelerator))
    return next(found, accelerator)


def starting_shift(space: LawCoordinates, name: str) -> np.ndarray:
    """What a generation's own benchmarks add to the coordinates, before any run is seen."""
    own = GENERATIONS.get(name, Generation(""))
    speeds = ("matmul_share", "attention_share")
    values = {key: TIME.defaults[key] * own.products / _USUAL_PRODUCTS for key in speeds}
    return space.at(values | {"intra_node_share": own.links, **own.traced}) - space.at({})
