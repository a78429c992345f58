"""What a `RowTokenizer`'s function is given, and a digest of that for the token cache."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastio.corpus import Corpus
from fastio.corpus.table.arrays import array_version
from fastio.corpus.table.extras import Extra, Kind
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Table
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.frame_counts import UNREADABLE, Counts
from fastio.dataset.lazy_row import Unloaded
from fastio.pipeline.outputs import REFERENCE
from fastio.text.cache import Keys, hash_keys
from fastio.text.row_tokenizer import Row

_STEP_ROWS = 1 << 16


def visible_tracks(source: ClipSource) -> list[str]:
    """Where the audio is cut or stretched, only a batch's own spans have the right times."""
    outputs = source.declared
    if outputs.segment or outputs.chain.changes_speed:
        return [track for track, each in outputs.timed.items() if each.form == "spans"]
    return list(source.corpus.tracks)


def columns_of(corpus: Corpus, row: int, tracks: Sequence[str]) -> Row:
    """Raises a CorpusError if a stored array cannot be read. One in a file is `Unloaded`."""
    table, rows = corpus.table, [row]
    [seconds] = table.pick("duration", rows)
    [name] = table.pick_ids(rows, table.paths.pick(rows), table.pick("offset", rows))
    return {
        **{track: corpus[row].intervals(track) for track in tracks},
        "path": table.path(row) if table.paths[row] else None,
        "duration": seconds if seconds >= 0 else None,
        **{column: _cell(corpus, column, rows) for column in table.extras},
        "id": name,
        "text": table.texts[row],
        "speaker": table.speakers.name(row) if table.speakers else None,
        "language": table.languages.name(row) if table.languages else None,
    }


def _cell(corpus: Corpus, column: str, rows: list[int]) -> Any:
    is_text = corpus.table.extras[column].kinds[rows[0]] == Kind.TEXT.value
    if is_text and corpus.names_array_files(column, rows):
        return Unloaded(_loaded_cell, corpus, column, rows)
    return _loaded_cell(corpus, column, rows)


def _loaded_cell(corpus: Corpus, column: str, rows: list[int]) -> Any:
    return widened(corpus.extra_values(column, rows)[0])


def widened(value: Any) -> Any:
    """Codes are stored in 16 bits, which would wrap when a vocabulary's size is added."""
    is_narrow = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize < 8
    return value.astype(np.int64) if is_narrow else value


def of_reference(values: Row) -> Row:
    return {REFERENCE + name: value for name, value in values.items()}


def name_row(corpus: Corpus, row: int) -> str:
    found = corpus[row]
    return f"{found.path if corpus.table.paths[row] else 'a row'} (id {found.id})"


@dataclass(frozen=True)
class RowValues:
    corpus: Corpus
    clip_lens: Mapping[str, Counts]
    """By `KEY_lens`, for each of `corpus.clips`."""
    tracks: Sequence[str]
    has_columns: bool = True
    """A reference that is cropped, or a file of its own, has only its lens."""

    def __getitem__(self, row: int) -> Row:
        lens = self._lens_of(row)
        return columns_of(self.corpus, row, self.tracks) | lens if self.has_columns else lens

    @property
    def names(self) -> list[str]:
        """Those that not all corpora have."""
        columns = [*self.corpus.extra_columns, *self.tracks] if self.has_columns else []
        return [*columns, *self.clip_lens]

    @cached_property
    def is_readable(self) -> Any:
        is_bad = np.zeros(len(self.corpus.clips), bool)
        for lens in self.clip_lens.values():
            is_bad |= lens == UNREADABLE
        if (lists := self.corpus.table.clip_lists) is None:
            return ~is_bad
        return np.diff(np.append(0, np.cumsum(is_bad))[np.asarray(lists.bounds)]) == 0

    def lens_checksums(self) -> Counts:
        """The `lens_checksum` of each row."""
        if self.corpus.table.clip_lists is None:
            return sum(self.clip_lens.values(), np.zeros(len(self.corpus), np.int64))
        rows = map(self._lens_of, range(len(self.corpus)))
        return np.fromiter(map(lens_checksum, rows), np.int64, len(self.corpus))

    @cached_property
    def digests(self) -> Keys:
        """Token caches are keyed by these, so they must not change."""
        steps = []
        for start in range(0, len(self.corpus), _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, len(self.corpus)))
            columns = _column_bytes(self.corpus.table, rows) if self.has_columns else []
            for track in self.tracks if self.has_columns else ():
                found = (self.corpus[row].intervals(track) for row in rows.tolist())
                columns.append([json.dumps(intervals).encode() for intervals in found])
            steps.append(
                hash_keys(map(b"".join, zip(*columns, self._lens_bytes(rows), strict=True)))
            )
        return np.concatenate(steps)

    def _lens_of(self, row: int) -> Row:
        if (lists := self.corpus.table.clip_lists) is None:
            return {key: lens.item(row) for key, lens in self.clip_lens.items()}
        return {
            key: list(map(lens.item, lists.of_row(row))) for key, lens in self.clip_lens.items()
        }

    def _lens_bytes(self, rows: Counts) -> list[bytes]:
        if not self.clip_lens:
            return [b""] * len(rows)
        if self.corpus.table.clip_lists is not None:
            return [json.dumps([*self._lens_of(row).values()]).encode() for row in rows.tolist()]
        return _row_bytes([lens[rows] for lens in self.clip_lens.values()])


def lens_checksum(lens: Row) -> int:
    """It changes with the length of any clip, as all of a clip's lens move the same way."""
    return sum(each if isinstance(each, int) else hash(tuple(each)) >> 8 for each in lens.values())


def _row_bytes(columns: Sequence[Any]) -> list[bytes]:
    matrix = np.stack(columns, axis=1).astype("<f8", order="C")
    rows: list[bytes] = matrix.view(f"V{8 * len(columns)}").ravel().tolist()
    return rows


def _column_bytes(table: Table, rows: Counts) -> list[list[bytes]]:
    """Joined row by row, they are equal only for equal rows: the first holds the others' sizes."""
    numbers, paths = rows.tolist(), table.paths.take(rows).to_list()
    prefixes = [table.roots[root].prefix for root in table.pick("root", numbers)]
    labels = [each.take(rows).all_names() for each in (table.speakers, table.languages) if each]
    ids = table.pick_ids(numbers, paths, table.pick("offset", numbers))
    paths = [path and prefix + path for prefix, path in zip(prefixes, paths, strict=True)]
    names = map("\0".join, zip(ids, paths, *labels, strict=True))
    texts = table.texts.take(rows)
    columns = [[name.encode(errors="surrogatepass") for name in names], _split(texts)]
    extras = [extra.take(rows) for extra in table.extras.values()]
    columns += [_cells(extra, table, numbers) for extra in extras]
    facts = [np.fromiter(map(len, column), np.int64, len(rows)) for column in columns]
    facts += [np.asarray(extra.kinds) for extra in extras]
    facts += [np.nan_to_num(table.values("duration", rows), nan=-1)]
    facts += [np.full(len(rows), bool(table.speakers))]
    return [_row_bytes(facts), *columns]


def _split(strings: Strings) -> list[bytes]:
    data = bytes(strings.data)
    return [data[start:end] for start, end in pairwise(strings.bounds.tolist())]


def _cells(extra: Extra, table: Table, rows: list[int]) -> list[bytes]:
    """A cell that names a file changes with that file."""
    cells = _split(extra.cells)
    for place in np.flatnonzero(np.asarray(extra.kinds) == Kind.TEXT).tolist():
        if cells[place].endswith(b".npy"):
            root = table.roots[table.pick("root", [rows[place]])[0]]
            cells[place] += b"%a" % array_version(extra.cells[place], root)
    return cells
