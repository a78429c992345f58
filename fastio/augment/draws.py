"""Random numbers as a hash of where they are used, so that no order of work changes them."""

from typing import NamedTuple

from fastio._core import random_bits


def epoch_key(seed: int, epoch: int) -> int:
    """`random_bits(this, row)` is the key of a row's stream."""
    signed_seed = (seed + 2**63) % 2**64 - 2**63
    return random_bits(random_bits(0, signed_seed), epoch)


class Draws(NamedTuple):
    """A stream of random numbers. They are asked for by number, so the order does not matter."""

    key: int

    def branch(self, number: int) -> "Draws":
        """A stream that is independent of this one, and of those of other numbers."""
        return Draws(random_bits(self.key, number))

    def uniform(self, number: int, bounds: tuple[float, float] = (0, 1)) -> float:
        share = (random_bits(self.key, number) >> 11) * 2.0**-53
        return bounds[0] + share * (bounds[1] - bounds[0])

    def below(self, number: int, count: int) -> int:
        return int(self.uniform(number) * count)

    def is_chosen(self, probability: float) -> bool:
        return probability == 1 or self.uniform(-2) < probability
