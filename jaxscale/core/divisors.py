"""The ways in which a whole number splits."""

import math
from functools import lru_cache


@lru_cache(maxsize=1024)
def divisors(number: float) -> tuple[int, ...]:
    """Every divisor of a whole number, in rising order.

    >>> divisors(12)
    (1, 2, 3, 4, 6, 12)
    """
    whole = round(number)
    small = [n for n in range(1, math.isqrt(whole) + 1) if whole % n == 0]
    return tuple(sorted({*small, *(whole // n for n in small)}))


def nearest_divisor(number: float, wanted: float) -> int:
    """The divisor of `number` that is nearest to `wanted`, by ratio."""
    return min(divisors(number), key=lambda divisor: abs(math.log(divisor / wanted)))
