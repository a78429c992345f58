"""Sorts and shuffles that give the same order on every machine and NumPy version."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bits = NDArray[np.uint64]

MAX_ROWS = 1 << 32
"""A sort key keeps half of its bits for the position."""


def random_bits(count: int, *stream: int | str) -> Bits:
    """SplitMix64, started from a hash of `stream`, such as (purpose, seed, epoch)."""
    digest = hashlib.sha256("/".join(map(str, stream)).encode()).digest()
    bits = np.arange(count, dtype=np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(int.from_bytes(digest[:8], "little"))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def permutation(count: int, *stream: int | str) -> Ints:
    return _argsort_high_bits(random_bits(count, *stream))


def permutation_within(sizes: Ints, *stream: int | str) -> Ints:
    """Shuffles each of the consecutive runs whose `sizes` are given."""
    run_bits = len(sizes).bit_length()
    keys = random_bits(int(sizes.sum()), *stream)
    keys >>= np.uint64(run_bits)
    keys |= np.repeat(np.arange(len(sizes), dtype=np.uint64) << np.uint64(64 - run_bits), sizes)
    return _argsort_high_bits(keys)


def longest_first(lengths: Floats) -> Ints:
    """Positions by falling length. Lengths equal in single precision keep their order."""
    # The bit patterns of non-negative floats sort as their values do.
    keys = (~lengths.astype(np.float32).view(np.uint32)).astype(np.uint64)
    keys <<= np.uint64(32)
    return _argsort_high_bits(keys)


def _argsort_high_bits(keys: Bits) -> Ints:
    """Consumes `keys`. Positions in the low bits break ties, and `sort` far outruns `argsort`."""
    position_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    keys &= ~position_mask
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    keys &= position_mask
    return keys.view(np.int64)


def starts_of(sizes: Ints) -> Ints:
    """Where each of the consecutive runs begins."""
    return np.cumsum(sizes) - sizes
