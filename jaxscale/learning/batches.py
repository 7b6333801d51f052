"""A schedule's batches and lengths, typed in samples or in tokens, and the ramp between batches."""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

from jaxscale.core.errors import InputError
from jaxscale.core.units import parse_count, parse_whole
from jaxscale.learning.steps_table import MAX_BATCH

Number = float | str
MAX_STEPS = 2**31 - 1  # optax counts steps in int32


def whole_count(value: Number, name: str, most: int = MAX_BATCH) -> int:
    """A whole number, which may be written as `100k` or `4Mi`."""
    return parse_whole(f"{parse_count(value, name):.15g}", name, most)


class Unit(NamedTuple):
    """What a schedule counts in: tokens if any size was given in tokens, and otherwise samples."""

    name: str
    sequence_length: int | None

    def per_sample(self, flag: str) -> int:
        """How many of this unit make one sample. `flag` is the one that counts in samples."""
        if self.name == "samples":
            return 1
        if self.sequence_length is None:
            raise InputError(
                f"{flag} counts samples, and another flag counts tokens. Give --sequence-length."
            )
        return self.sequence_length

    def in_samples(self, size: int) -> float | None:
        """`size` in samples, if that is known."""
        if self.name == "samples":
            return size
        if self.sequence_length is None:
            return None
        whole, rest = divmod(size, self.sequence_length)
        return size / self.sequence_length if rest else whole

    def parse(
        self, samples: Number | None, tokens: Number | None, flags: tuple[str, str], most: int
    ) -> int | None:
        """A size that one of two flags gives: the first in samples, the second in tokens."""
        if samples is not None and tokens is not None:
            raise InputError(f"{flags[0]} and {flags[1]} set the same thing. Give one of them.")
        if samples is not None:
            return whole_count(samples, flags[0], most) * self.per_sample(flags[0])
        return None if tokens is None else whole_count(tokens, flags[1], most)

    def parse_batch(self, samples: Number | None, tokens: Number | None, flag: str) -> int | None:
        """A batch that the run will train at, from `flag` or its twin in tokens."""
        size = self.parse(samples, tokens, (flag, f"{flag}-tokens"), MAX_BATCH)
        if size and self.sequence_length and size % self.sequence_length:
            nearest = max(round(size / self.sequence_length), 1) * self.sequence_length
            raise InputError(
                f"{flag}-tokens: {size:,} is no whole number of sequences of "
                f"{self.sequence_length:,}. Give {nearest}. (4M is 4,000,000 and 4Mi is 4,194,304.)"
            )
        return size


class Stage(NamedTuple):
    """The steps from `first_step` to the next stage: their batch, and their peak learning rate."""

    first_step: int
    batch: int
    learning_rate: float


def ramp(first: int | None, last: int, length: int | None) -> dict[int, int]:
    """The batch from each step on. It doubles from `first`, and is `last` after `length` of data.

    Each smaller batch takes an equal share of that data.

    >>> ramp(8, 32, 1600)
    {0: 8, 100: 16, 150: 32}
    """
    if first is None and length is None:
        return {0: last}
    if first is None or length is None:
        raise InputError(
            "A batch ramp needs its first batch (--ramp-from or --ramp-from-tokens) and its length "
            "(--ramp-samples or --ramp-tokens). Give both."
        )
    if first >= last:
        raise InputError(f"--ramp-from: {first:,} is not below the batch of {last:,}. Lower it.")
    smaller = [first << power for power in range(last.bit_length()) if first << power < last]
    batches, step = {}, 0
    for batch in smaller:
        batches[step] = batch
        step += ceil(length / len(smaller) / batch)
    return batches | {parse_whole(step, "the batch ramp, in steps", MAX_STEPS): last}


def steps_for(data: float, batches: dict[int, int]) -> int:
    """The steps that take in `data`, given the batch from each step on.

    >>> steps_for(4800, {0: 8, 100: 16, 150: 32})
    250
    """
    starts = list(batches)
    for start, end in pairwise(starts):
        if data <= (end - start) * batches[start]:
            return start + ceil(data / batches[start])
        data -= (end - start) * batches[start]
    return starts[-1] + ceil(data / batches[starts[-1]])
