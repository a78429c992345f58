"""Random numbers as a hash of where they are used, so that no order of work changes them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR, _SECOND_FACTOR = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def bits(key: Any, number: Any) -> Any:
    """Output `number` of SplitMix64 from `key`. Both are uint64: arrays, or scalars in a kernel."""
    state = key + (number + np.uint64(1)) * _GOLDEN
    state = (state ^ (state >> np.uint64(30))) * _FIRST_FACTOR
    state = (state ^ (state >> np.uint64(27))) * _SECOND_FACTOR
    return state ^ (state >> np.uint64(31))


def fraction(word: Any) -> Any:
    """Uniform in [0, 1)."""
    return (word >> np.uint64(11)) * 2.0**-53


@dataclass(frozen=True)
class Draws:
    """One stream of random numbers for each row of a batch."""

    keys: NDArray[np.uint64]

    @classmethod
    def of_rows(cls, seed: int, epoch: int, rows: Sequence[int]) -> "Draws":
        batch = cls(np.zeros(1, np.uint64)).branch(seed).branch(epoch)
        return cls(bits(batch.keys, np.array(rows, np.uint64)))

    def branch(self, number: int) -> "Draws":
        """Streams that are independent of these, and of those of any other number."""
        return Draws(bits(self.keys, np.array([number % 2**64], np.uint64)))

    def without(self, positions: Container[int]) -> "Draws":
        return Draws(self.keys[[at for at in range(len(self.keys)) if at not in positions]])

    def uniform(self, number: int, bounds: tuple[float, float] = (0, 1)) -> NDArray[np.float64]:
        """Each row's value number `number`."""
        fractions: NDArray[np.float64] = fraction(self.branch(number).keys)
        return bounds[0] + fractions * (bounds[1] - bounds[0])

    def below(self, number: int, count: int) -> NDArray[np.int64]:
        return (self.uniform(number) * count).astype(np.int64)

    def chosen(self, probability: float) -> NDArray[np.bool_]:
        return self.uniform(-2) < probability
