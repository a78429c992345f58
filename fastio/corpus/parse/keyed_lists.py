"""Lines of the form `KEY rest`, as Kaldi's lists are, held and joined as columns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.chunks import Options, as_cells, present
from fastio.corpus.parse.json_columns import lines_of
from fastio.corpus.parse.text import place, read_blocks
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import Indices, Strings
from fastio.errors import CorpusError


@dataclass(frozen=True)
class KeyedList:
    path: Path
    lines: Indices
    keys: pa.Array
    values: pa.Array
    """The rest of each line."""

    def place(self, row: int) -> str:
        return place(self.path, int(self.lines[row]))

    def rows_of(self, keys: pa.Array) -> Indices:
        """-1 for a key that is not listed."""
        if keys.equals(self.keys):  # Kaldi sorts all its lists alike.
            return np.arange(len(keys))
        rows = pa.compute.index_in(keys, value_set=self.keys)
        return np.where(present(rows), _int32s(rows), -1).astype(np.int64)


def read_keyed_list(path: Path, options: Options, like: KeyedList | None = None) -> KeyedList:
    """Refuses a key that comes twice, which none does if they are those of `like`."""
    text = lines_of(b"".join(block for _, block in read_blocks(path, options))).to_text()
    text = pa.compute.utf8_trim_whitespace(text)
    filled = np.flatnonzero(np.diff(Strings.of_arrow(text).bounds))
    text = text if len(filled) == len(text) else text.take(as_cells(filled))
    (keys, values), _ = split_words(text, 2, is_last_the_rest=True)
    found = KeyedList(path, filled + 1, keys, Strings.of_arrow(values).to_text())
    if like and keys.equals(like.keys):
        return found
    codes = Strings.of_arrow(keys).codes()
    if (repeats := np.flatnonzero(codes != np.arange(len(codes)))).size:
        row = int(repeats[0])
        raise CorpusError(
            f"{found.place(row)}: {keys[row].as_py()!r} is on line {found.lines[codes[row]]} too"
        )
    return found


def split_words(
    text: pa.Array, count: int, *, is_last_the_rest: bool = False
) -> tuple[list[pa.Array], NDArray[np.int32]]:
    """A column for each of the first words, null where a row has fewer; and each row's count."""
    words = pa.compute.utf8_split_whitespace(
        text, max_splits=count - 1 if is_last_the_rest else None
    )
    bounds = _int32s(words.offsets)
    counts = np.diff(bounds)
    places = (np.where(counts > n, bounds[:-1] + n, -1) for n in range(count))
    return [take_or_null(words.values, each) for each in places], counts


def take_or_null(cells: pa.Array, rows: NDArray[np.integer]) -> pa.Array:
    """Null where a row is -1."""
    if np.array_equal(rows, np.arange(len(cells))):
        return cells
    bits = pa.py_buffer(np.packbits(rows >= 0, bitorder="little"))
    places = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return cells.take(pa.Array.from_buffers(pa.int64(), len(rows), [bits, places]))


def _int32s(array: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(array.buffers()[1] or b"", np.int32, len(array), 4 * array.offset)
