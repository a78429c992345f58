"""A column of strings in two flat buffers, so that a forked worker copies none of it.

The conversions work on buffers because pyarrow's own import pandas, which costs more time and
memory than reading most manifests.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.corpus.table import arrow as pa

Indices = NDArray[np.int64]

# File names that are not UTF-8 reach Python as lone surrogates, and must reach the system intact.
_ERRORS = "surrogateescape"


@dataclass(frozen=True)
class Strings:
    """Row `i` is `data[bounds[i]:bounds[i + 1]]`, in UTF-8."""

    data: bytes | bytearray
    bounds: Indices

    @classmethod
    def of(cls, values: Iterable[str]) -> Strings:
        values = list(values)
        if (joined := "".join(values)).isascii():
            return cls(joined.encode(), _bounds_of(values))
        return cls.of_bytes([value.encode("utf-8", _ERRORS) for value in values])

    @classmethod
    def of_bytes(cls, values: Sequence[bytes]) -> Strings:
        return cls(b"".join(values), _bounds_of(values))

    @classmethod
    def blank(cls, count: int) -> Strings:
        return cls(b"", np.zeros(count + 1, np.int64))

    @classmethod
    def of_arrow(cls, array: pa.Array) -> Strings:
        """Nulls become empty strings."""
        if array.null_count == len(array):
            return cls.blank(len(array))
        _, offsets, data = array.buffers()
        is_large = array.type in (pa.large_string(), pa.large_binary())
        bounds = np.frombuffer(offsets, np.int64 if is_large else np.int32)
        bounds = bounds[array.offset : array.offset + len(array) + 1].astype(np.int64)
        return cls(data[bounds[0] : bounds[-1]].to_pybytes(), bounds - bounds[0])

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def to_text(self, is_present: NDArray[np.bool_] | None = None) -> pa.Array:
        """For strings that are valid UTF-8."""
        bits = None
        if is_present is not None and not is_present.all():
            bits = pa.py_buffer(np.packbits(is_present, bitorder="little"))
        buffers = [bits, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def to_list(self) -> list[str]:
        return self.pick(range(len(self)))

    def parts(self, starts: Indices, ends: Indices) -> Strings:
        """`data[start:end]` for each pair."""
        return Strings(*_core.gather_spans(self.data, starts, ends))

    def last_of(self, character: str) -> Indices:
        """Where in `data` each row's last such character is; just before the row if it has none."""
        places = np.append(-1, np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(character)))
        last: Indices = places[np.searchsorted(places, self.bounds[1:]) - 1]
        return np.maximum(last, self.bounds[:-1] - 1, out=last)

    def all_end_with(self, suffix: str) -> bool:
        ending, ends = np.frombuffer(suffix.encode(), np.uint8), self.bounds[1:]
        if (np.diff(self.bounds) < len(ending)).any():
            return False
        data = np.frombuffer(self.data, np.uint8)
        return all((data[ends - back] == byte).all() for back, byte in enumerate(ending[::-1], 1))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> str:
        return self.raw(row).decode("utf-8", _ERRORS)

    def __iter__(self) -> Iterator[str]:
        data = self.data
        return (data[a:b].decode("utf-8", _ERRORS) for a, b in pairwise(self.bounds.data))

    def raw(self, row: int) -> bytes | bytearray:
        return self.data[self.bounds[row] : self.bounds[row + 1]]

    def pick(self, rows: Sequence[int]) -> list[str]:
        """The given rows, without ever releasing the GIL."""
        return _core.pick_strings(self.data, self.bounds, rows)

    def take(self, rows: Indices) -> Strings:
        indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
        return Strings.of_arrow(self.to_arrow().take(indices))

    def __add__(self, other: Strings) -> Strings:
        bounds = np.concatenate([self.bounds, other.bounds[1:] + len(self.data)])
        return Strings(b"".join([self.data, other.data]), bounds)

    def codes(self) -> NDArray[np.int32]:
        """A number for each row, which equal strings share."""
        encoded = self.to_arrow().dictionary_encode()
        return np.frombuffer(encoded.indices.buffers()[1], np.int32, len(self))

    def encode_as_dictionary(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct values, and each row's position among them."""
        encoded = self.to_arrow().dictionary_encode()
        positions = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(self))
        return Strings.of_arrow(encoded.dictionary).to_list(), positions


def _bounds_of(values: Sequence[Sized]) -> Indices:
    bounds = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=bounds[1:])
    return bounds


class GrowingStrings:
    """Joins chunks as they come. A bytearray grows in place, so memory never peaks at double."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._bounds = bytearray(8)

    def pad_to(self, count: int) -> None:
        missing = count + 1 - len(self._bounds) // 8
        self._bounds += np.full(missing, len(self._data), np.int64).data

    def extend(self, chunk: Strings) -> None:
        self._bounds += (chunk.bounds[1:] + len(self._data)).data
        self._data += chunk.data

    def finish(self, count: int) -> Strings:
        self.pad_to(count)
        return Strings(self._data, np.frombuffer(self._bounds, np.int64))
