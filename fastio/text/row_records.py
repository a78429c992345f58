"""The arrays that a `RowTokenizer` gives for one row, as they are kept in memory and in the cache.

A record, version 1, is of little-endian int32:

    1 word     the CRC-32 of its layout, without the highest bit
    K words    the size of each array's last axis
    the rest   each array in C order, unless only the sizes are kept

The layout is JSON, `[[name, [sizes of the leading axes], is_boolean], ...]`. The cache has it under
the key `layout` followed by that first word's bytes.
"""

import json
import math
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

VERSION = 1
WORD = np.dtype("<i4")


class TokenArray(NamedTuple):
    name: str
    leading_shape: tuple[int, ...]
    is_boolean: bool

    @property
    def lines(self) -> int:
        return math.prod(self.leading_shape)

    def __str__(self) -> str:
        shape = ", ".join([*map(str, self.leading_shape), "time"])
        return f"{self.name!r} {'bool' if self.is_boolean else 'int'}[{shape}]"


class WrongArraysError(Exception):
    """Its text goes on from "the function"."""


@dataclass(frozen=True)
class Layout:
    """What all rows' results have in common."""

    arrays: tuple[TokenArray, ...]

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> "Layout":
        return cls(tuple(TokenArray(k, v.shape[:-1], v.dtype == bool) for k, v in arrays.items()))

    @classmethod
    def from_json(cls, text: bytes) -> "Layout":
        listed = json.loads(text)
        return cls(tuple(TokenArray(name, tuple(shape), flag) for name, shape, flag in listed))

    def to_json(self) -> bytes:
        return json.dumps(self.arrays).encode()

    @cached_property
    def mark(self) -> bytes:
        """The first word of its records."""
        return struct.pack("<i", zlib.crc32(self.to_json()) & 0x7FFFFFFF)

    def __str__(self) -> str:
        return ", ".join(map(str, self.arrays))

    def record(self, arrays: Mapping[str, NDArray[Any]], *, only_sizes: bool = False) -> bytes:
        if len(arrays) != len(self.arrays) or not all(
            (array := arrays.get(name)) is not None
            and array.shape[:-1] == shape
            and ((array.dtype == bool) == is_boolean or not array.size)
            for name, shape, is_boolean in self.arrays
        ):
            raise WrongArraysError(
                f"returned {Layout.of(arrays)}, but for other rows {self}; only the size of the "
                "last axis may differ"
            )
        ordered = [arrays[each.name] for each in self.arrays]
        sizes = struct.pack(f"<{len(ordered)}i", *(array.shape[-1] for array in ordered))
        values = () if only_sizes else (array.astype(WORD).tobytes() for array in ordered)
        return b"".join([self.mark, sizes, *values])


def arrays_of(result: Any) -> dict[str, NDArray[Any]]:
    """By batch key, from what the function returned."""
    named = result if isinstance(result, Mapping) else {"tokens": result}
    if not named or not all(isinstance(name, str) for name in named):
        raise WrongArraysError(f"must return ids, or arrays by name; it returned {result!r:.80}")
    return {name: _checked(name, value) for name, value in named.items()}


def _checked(name: str, value: Any) -> NDArray[Any]:
    array = None
    with suppress(ValueError, TypeError, RuntimeError):  # Ragged, or a tensor that NumPy refuses.
        array = np.asarray(value)
    if array is None or not array.ndim or (array.size and array.dtype.kind not in "biu"):
        raise WrongArraysError(
            f"must return arrays of integers with time last, but its {name!r} is {value!r:.80}"
        )
    if array.dtype != bool and array.size and (array.astype(WORD) != array).any():
        raise WrongArraysError(f"returned a {name!r} with a number that needs more than 32 bits")
    return array
