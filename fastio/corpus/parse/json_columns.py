"""JSON objects as columns, without a Python object for any row. A nested value stays JSON text.

Each function gives None for what it cannot split. Python's parser reads that, or names the fault.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import Strings
from fastio.limits import Limits

_STRING, _INTEGER, _FLOAT = 1, 2, 4
_LARGEST_EXACT_FLOAT = 2**53


def lines_of(block: bytes) -> Strings:
    """Each with its line end."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return Strings(block, np.append(0, ends + 1))


def split_objects(
    rows: Strings, limits: Limits
) -> tuple[dict[str, pa.Array], NDArray[np.bool_]] | None:
    """A column for each key, and which rows are objects and not blank."""
    found = _core.split_json_objects(bytes(rows.data), rows.bounds, limits.max_optional_keys)
    if found is None:
        return None
    columns = {
        name: _typed(Strings(*text), kinds, is_set) for name, kinds, text, is_set in found[0]
    }
    # Two keys may differ only in their escapes.
    return (columns, found[1]) if len(columns) == len(found[0]) else None


def only_items(arrays: Strings) -> Strings | None:
    """The one item of each array; empty where there is none."""
    found = _core.only_json_items(bytes(arrays.data), arrays.bounds)
    return found and Strings(*found)


def _typed(values: Strings, kinds: int, is_present: NDArray[np.bool_]) -> pa.Array:
    text = values.to_text(is_present)
    if kinds in (0, _STRING):
        return text
    if kinds == _INTEGER:
        return text.cast(pa.int64())
    if kinds in (_FLOAT, _FLOAT | _INTEGER):
        numbers = text.cast(pa.float64())
        values_read = np.frombuffer(numbers.buffers()[1], np.float64, len(numbers))[is_present]
        if kinds == _FLOAT or not (abs(values_read) >= _LARGEST_EXACT_FLOAT).any():
            return numbers
    return pa.ExtensionArray.from_storage(pa.json_(pa.large_string()), text)
