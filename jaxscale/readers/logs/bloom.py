"""A Bloom filter that skips patterns whose literal prefix is not in the log."""

import re
from functools import cache

import numpy as np

_BITS = 18


def _hashes(data: bytes) -> np.ndarray:
    """A hash of each aligned group of four bytes."""
    words = np.frombuffer(data, np.uint32, len(data) // 4)
    return (words * np.uint32(2654435761)) >> np.uint32(32 - _BITS)


@cache
def _alignments(phrase: str) -> list[list[int]]:
    """A phrase's hashes for each of the four ways that it can line up with the text's groups."""
    return [_hashes(phrase.encode()[skipped:]).tolist() for skipped in range(4)]


@cache
def literal_prefix(pattern: str) -> str:
    r"""The literal text that every match of a pattern starts with.

    >>> [literal_prefix(pattern) for pattern in (r"(world size): (\d+)", "steps?: ", "one|two")]
    ['world size', 'step', '']
    """
    bare = re.sub(r"\\.|\[[^]]*\]", "", pattern)
    while (flatter := re.sub(r"\([^()]*\)", "", bare)) != bare:
        bare = flatter
    first_group = re.match(r"\([^()]*\|", pattern)
    plain = re.match(r"""\(?((?:[\w :=/'"-](?![?*{]))*)""", pattern)
    return plain[1] if plain and "|" not in bare and not first_group else ""


class BloomFilter:
    """The four-byte groups of a text. It can rule out only phrases of seven bytes or more."""

    def __init__(self, data: bytes) -> None:
        present = np.zeros(2**_BITS, np.uint8)
        present[_hashes(data).astype(np.intp)] = 1
        self._present = present.tobytes()

    def may_hold(self, phrase: str) -> bool:
        """False only if the text lacks `phrase`."""
        return any(all(map(self._present.__getitem__, codes)) for codes in _alignments(phrase))
