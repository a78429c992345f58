"""What a reader is given, and what it gives back: rows in chunks, under its own column names."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import Strings
from fastio.errors import CorpusError
from fastio.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from fastio.corpus.table.labels import Numbering
    from fastio.corpus.timed.recordings import Recordings
    from fastio.storage.fetched import Fetcher

Cells: TypeAlias = "list[Any] | pa.Array"
Record: TypeAlias = tuple[str, Mapping[str, Any]]
"""A row's place, for messages, and its values."""

CHUNK_ROWS = 8192


@dataclass(frozen=True, kw_only=True)
class Options:
    """The caller's choices; see `Corpus`."""

    audio_root: Path | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    encoding: str | None = None
    allow_commands: bool = False
    limits: Limits = DEFAULT_LIMITS
    format: str | None = None
    split: tuple[str, ...] = ()
    subset: tuple[str, ...] = ()
    inputs: Inputs = field(default_factory=Inputs, compare=False)
    recordings: Recordings | None = field(default=None, compare=False)
    """Gains the timed text; None if none is to be read."""
    applied: set[str] = field(default_factory=set, compare=False)
    """Gains "encoding" once any text is decoded."""


@dataclass
class Chunk:
    columns: dict[str, Cells]
    place: Callable[[int], str]
    """Says where a row of this chunk came from, as in `train.csv, line 7`."""
    folder: Path
    """What relative paths start from."""
    roles: dict[str, str] | None = None
    """The column for each of `path`, `text` and so on; None goes by the columns' names."""
    typed: bool = True
    """False if numbers are written as text, as in CSV."""
    subfolders: tuple[str, ...] = ()
    """Where in `folder` this format keeps its audio."""
    exact_paths: bool = False
    """The paths were listed from `folder`, so they need neither cleaning nor finding."""
    fetcher: Fetcher | None = None
    numberings: dict[str, Numbering] = field(default_factory=dict)
    """For "speaker" or "language": how the source numbers them, if not in sorted order."""
    sample_rate: int | None = None
    """The rate at which the source asks for its audio."""
    skipped_paths: list[str] = field(default_factory=list)
    """The paths of the rows that the manifest marks to be skipped, which are not in `columns`."""
    spans_may_be_origins: bool = False
    """The format leaves open whether a start and an end pick a part of the file, or tell where
    the file was cut from."""

    file: Path | None = None
    """The manifest, shard or folder that the reader was given."""
    names_are_ids: bool = False
    """The manifest gave its paths no extension, so the reader has guessed one."""

    def take(self, rows: NDArray[np.int64]) -> Chunk:
        """`rows` are in order, and none comes twice."""
        if len(rows) == len(self):
            return self
        place = self.place
        columns = {name: take(cells, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, place=lambda row: place(int(rows[row])))

    def add(self, role: str, cells: Cells) -> None:
        """Gives `role` to a column of the reader's own making.

        A cell of the role "parts" is None, or a list of dicts for the clips that the row plays:
        each has `path`, and any of `offset`, `duration`, `channel`, `id`, `text` and `PLAYBACK`.
        A cell of the role "shard" is the `Shard` that holds the row, or None for a whole path.
        """
        self.columns[f"<{role}>"] = cells
        self.roles = {**(self.roles or {}), role: f"<{role}>"}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def chunk_records(
    records: Iterable[Record], folder: Path, limits: Limits = DEFAULT_LIMITS, **details: Any
) -> Iterator[Chunk]:
    """Turns rows into columns. `details` are further fields of `Chunk`."""
    remaining = iter(records)
    while batch := list(islice(remaining, CHUNK_ROWS)):
        places, rows = zip(*batch, strict=True)
        names = dict.fromkeys(name for row in rows for name in row) or {"path": None}
        check_optional_keys(len(names) - max(map(len, rows)), places.__getitem__, limits)
        columns = {str(name): [row.get(name) for row in rows] for name in names}
        yield Chunk(columns, places.__getitem__, folder, **details)


def check_optional_keys(count: int, place: Callable[[int], str], limits: Limits) -> None:
    """Each key is a column with a cell for every row, so a key for each row would be quadratic."""
    if count > limits.max_optional_keys:
        raise CorpusError(
            f"{place(0)}: the rows from here on have more than {limits.max_optional_keys} keys "
            "that other rows lack. Is a value, such as an id, used as a key? If that is intended, "
            "pass limits=Limits(max_optional_keys=...)"
        )


def as_list(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    if is_json(cells.type):
        texts = (text or "null" for text in as_list(cells.storage))
        return list(json.loads(f"[{','.join(texts)}]"))
    if is_text(cells.type) and not cells.null_count:
        return Strings.of_arrow(cells).to_list()
    return list(cells.to_pylist())


def as_cells(numbers: NDArray[Any]) -> pa.Array:
    """Arrow's own conversion would import pandas."""
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def numbers_of(cells: Cells) -> NDArray[np.float64] | None:
    """NaN where a cell is null; None unless Arrow holds them as numbers."""
    if isinstance(cells, list) or cells.type not in (pa.float64(), pa.int64()):
        return None
    kind = np.float64 if cells.type == pa.float64() else np.int64
    values = np.frombuffer(cells.buffers()[1], kind, len(cells), cells.offset * 8)
    return np.where(present(cells), values, np.nan)


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def take(cells: Cells, rows: NDArray[np.int64]) -> Cells:
    if isinstance(cells, list):
        return [cells[row] for row in rows.tolist()]
    return cells.take(as_cells(rows))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Which of the array's values are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].astype(bool)
