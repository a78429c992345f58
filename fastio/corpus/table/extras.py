"""The columns that fastio has no use for itself, kept so that a batch can include them."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.chunks import Cells, as_list, is_json, is_text, present
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import GrowingStrings, Indices, Strings

# A leading zero marks a code, such as 007, which must stay text.
_NUMBER = re.compile(r"\s*[-+]?(0|[1-9]\d*)([.,]\d+)?([eE][-+]?\d+)?\s*", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*", re.ASCII)
_NUMBERS = re.compile(rb"[\[\s]+[-\d]")
_LONG_ARRAY_BYTES = 256


class Kind(IntEnum):
    """Precomputed caches hold these numbers and their serialisations, so neither may change."""

    MISSING = 0
    TEXT = 1
    NUMBER = 2
    JSON = 3
    ARRAY = 4
    STORED = 5
    """Never saved. It names an array that the row's precomputed folder holds."""


class StoredCell(bytes):
    """What a cell of that kind holds in place of its array."""

    def load(self, catalogue: Any) -> Any:
        return catalogue.stored_array(self)


@dataclass(frozen=True)
class Extra:
    """Values of any type, each serialised in the way that its kind says."""

    cells: Strings
    kinds: NDArray[np.uint8]

    @classmethod
    def blank(cls, count: int) -> Extra:
        return cls(Strings.blank(count), np.zeros(count, np.uint8))

    @classmethod
    def of(cls, cells: Cells) -> Extra:
        if not isinstance(cells, list):
            if is_text(cells.type):
                return cls(Strings.of_arrow(cells), present(cells) * np.uint8(Kind.TEXT))
            if pa.types.is_integer(cells.type) or cells.type == pa.float64():
                strings = Strings.of_arrow(cells.cast(pa.string()))
                return cls(strings, present(cells) * np.uint8(Kind.NUMBER))
            if is_json(cells.type) and not _are_long_arrays(cells):
                return cls(Strings.of_arrow(cells.storage), present(cells) * np.uint8(Kind.JSON))
            cells = as_list(cells)
        if set(map(type, cells)) == {str}:
            with suppress(UnicodeEncodeError):
                return cls(Strings.of(cells), np.full(len(cells), Kind.TEXT, np.uint8))
        pairs = [_serialise(value) for value in cells]
        kinds = np.array([kind for kind, _ in pairs], np.uint8)
        return cls(Strings.of_bytes([data for _, data in pairs]), kinds)

    def value(self, row: int) -> Any:
        kind = int(self.kinds[row])  # NumPy's own numbers are slow to compare with an enum.
        if kind == Kind.MISSING:
            return None
        if kind == Kind.STORED:
            return StoredCell(self.cells.raw(row))
        if kind == Kind.ARRAY:
            header, _, data = self.cells.raw(row).partition(b"\n")
            dtype, *shape = header.decode().split()
            return np.frombuffer(data, dtype).reshape(list(map(int, shape))).copy()
        text = self.cells[row]
        if kind == Kind.NUMBER:
            return int(text) if text.strip().lstrip("+-").isdigit() else _decimal(text)
        if kind != Kind.JSON:
            return text
        array = _numeric_array(value) if isinstance(value := json.loads(text), list) else None
        return value if array is None else array

    def take(self, rows: Indices) -> Extra:
        return Extra(self.cells.take(rows), self.kinds[rows])

    def __add__(self, other: Extra) -> Extra:
        return Extra(self.cells + other.cells, np.concatenate([self.kinds, other.kinds]))


class GrowingExtra:
    """Joins an extra column's chunks. Untyped text becomes numbers if all of it is numbers."""

    def __init__(self) -> None:
        self._cells = GrowingStrings()
        self._kinds = bytearray()
        self._all_numbers = True
        self._may_have_thousands = False
        self._has_decimal_commas = False

    def extend(self, first_row: int, cells: Cells, *, typed: bool) -> None:
        self._all_numbers = self._all_numbers and not typed and self._look_like_numbers(cells)
        extra = Extra.of(cells)
        self._cells.pad_to(first_row)
        self._cells.extend(extra.cells)
        self._kinds += bytes(first_row - len(self._kinds)) + extra.kinds.tobytes()

    def _look_like_numbers(self, cells: Cells) -> bool:
        if not isinstance(cells, list):
            text = Strings.of_arrow(cells)
            if not text.data.translate(None, b"0123456789"):
                starts = text.bounds[:-1][np.diff(text.bounds) > 1]
                return not (np.frombuffer(text.data, np.uint8)[starts] == ord("0")).any()
            if not _NUMBER.fullmatch(text[0] or "0"):
                return False
            cells = text.encode_as_dictionary()[0]
        for cell in filter(None, set(cells)):
            if not _NUMBER.fullmatch(cell):
                return False
            if _MAYBE_THOUSANDS.fullmatch(cell):
                self._may_have_thousands = True
            elif "," in cell:
                self._has_decimal_commas = True
        return True

    def finish(self, count: int) -> Extra:
        cells = self._cells.finish(count)
        self._kinds += bytes(count - len(self._kinds))
        kinds = np.frombuffer(self._kinds, np.uint8)
        ambiguous = self._may_have_thousands and not self._has_decimal_commas
        if self._all_numbers and cells.data and not ambiguous:
            kinds = (np.diff(cells.bounds) > 0) * np.uint8(Kind.NUMBER)
        return Extra(cells, kinds)


def _are_long_arrays(cells: pa.Array) -> bool:
    """Those would take several times the memory as text, and be parsed again in each epoch."""
    text = Strings.of_arrow(cells.storage)
    return len(text.data) > _LONG_ARRAY_BYTES * len(text) and bool(_NUMBERS.match(text.data))


def _decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _serialise(value: Any) -> tuple[Kind, bytes]:
    if value is None:
        return Kind.MISSING, b""
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        array = _numeric_array(value)
        if array is not None and array.ndim:
            header = " ".join([array.dtype.str, *map(str, array.shape)])
            return Kind.ARRAY, f"{header}\n".encode() + array.tobytes()
        value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool | list | tuple | dict):
        return Kind.JSON, json.dumps(value, default=str).encode()
    kind = Kind.NUMBER if isinstance(value, int | float) else Kind.TEXT
    return kind, str(value).encode("utf-8", "backslashreplace")


def _numeric_array(value: Any) -> NDArray[Any] | None:
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged.
        return None
    if array.dtype.kind not in "biuf":
        return None
    # A list has no type of its own, and models take single precision.
    is_untyped = isinstance(value, list | tuple) and array.dtype.kind == "f"
    return array.astype(np.float32) if is_untyped else array
