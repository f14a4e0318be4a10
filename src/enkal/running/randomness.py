"""The random numbers of one round."""

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

START, STEP, ANSWER = range(3)
"""What a round's stream is for, as the last part of its key."""


def generator(*key: int) -> np.random.Generator:
    """A stream that depends on `key` alone, and is independent of every other key's."""
    return np.random.Generator(np.random.PCG64(_Digest(key)))  # type: ignore[arg-type]


class _Digest(ISpawnableSeedSequence):
    """Seeds from a hash of the key. NumPy's own `SeedSequence` takes four times as long, which a cheap round feels."""

    def __init__(self, key: tuple[int, ...]) -> None:
        self._key, self._children = key, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        word = np.dtype(dtype)
        return np.frombuffer(hashlib.shake_128(repr(self._key).encode()).digest(n_words * word.itemsize), word)

    def spawn(self, n_children: int) -> list["_Digest"]:
        first, self._children = self._children, self._children + n_children
        return [_Digest((*self._key, child)) for child in range(first, self._children)]
