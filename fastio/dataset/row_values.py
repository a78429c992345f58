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
from fastio.corpus.table.table import Table
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.frame_counts import UNREADABLE, Counts, split_bytes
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
    """Raises a CorpusError if a stored array cannot be read."""
    table, rows = corpus.table, [row]
    [seconds] = table.pick("duration", rows)
    [name] = table.pick_ids(rows, table.paths.pick(rows), table.pick("offset", rows))
    return {
        **{track: corpus[row].intervals(track) for track in tracks},
        "path": table.path(row) if table.paths[row] else None,
        "duration": seconds if seconds >= 0 else None,
        **{column: corpus.extra_values(column, rows)[0] for column in table.extras},
        "id": name,
        "text": table.texts[row],
        "speaker": table.speakers.name(row) if table.speakers else None,
        "language": table.languages.name(row) if table.languages else None,
    }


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
        lens = dict(zip(self.clip_lens, self._lens[row], strict=True))
        if self.corpus.table.clip_lists is not None:
            lens = {key: list(each) for key, each in lens.items()}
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

    def lens_hashes(self) -> Counts:
        return np.fromiter(map(hash, self._lens), np.int64, len(self.corpus))

    @cached_property
    def digests(self) -> Keys:
        """Token caches are keyed by these, so they must not change."""
        steps = []
        for start in range(0, len(self.corpus), _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, len(self.corpus)))
            lens = [b"%a" % (each,) for each in self._lens[start : start + _STEP_ROWS]]
            columns = _column_bytes(self.corpus.table, rows) if self.has_columns else []
            for track in self.tracks if self.has_columns else ():
                found = (self.corpus[row].intervals(track) for row in rows.tolist())
                columns.append([json.dumps(intervals).encode() for intervals in found])
            steps.append(hash_keys(map(b"".join, zip(*columns, lens, strict=True))))
        return np.concatenate(steps)

    @cached_property
    def _lens(self) -> Sequence[tuple[Any, ...]]:
        """For each row, a number for each key, or a tuple of its clips'."""
        columns: list[Any] = [lens.tolist() for lens in self.clip_lens.values()]
        if (lists := self.corpus.table.clip_lists) is not None:
            spans = list(pairwise(np.asarray(lists.bounds).tolist()))
            columns = [[tuple(lens[first:end]) for first, end in spans] for lens in columns]
        return list(zip(*columns, strict=True)) if columns else [()] * len(self.corpus)


def _column_bytes(table: Table, rows: Counts) -> list[list[bytes]]:
    """Joined row by row, they are equal only for equal rows: the first holds the others' sizes."""
    numbers, paths = rows.tolist(), table.paths.take(rows).to_list()
    prefixes = [table.roots[root].prefix for root in table.pick("root", numbers)]
    labels = [each.take(rows).all_names() for each in (table.speakers, table.languages) if each]
    ids = table.pick_ids(numbers, paths, table.pick("offset", numbers))
    paths = [path and prefix + path for prefix, path in zip(prefixes, paths, strict=True)]
    names = map("\0".join, zip(ids, paths, *labels, strict=True))
    texts = table.texts.take(rows)
    columns = [[name.encode(errors="surrogatepass") for name in names], split_bytes(texts)]
    extras = [extra.take(rows) for extra in table.extras.values()]
    columns += [_cells(extra, table, numbers) for extra in extras]
    facts = [np.fromiter(map(len, column), np.int64, len(rows)) for column in columns]
    facts += [np.asarray(extra.kinds) for extra in extras]
    facts += [np.nan_to_num(table.values("duration", rows), nan=-1)]
    facts += [np.full(len(rows), bool(table.speakers))]
    matrix = np.stack(facts, axis=1).astype("<f8", order="C")
    return [matrix.view(f"V{8 * len(facts)}").ravel().tolist(), *columns]


def _cells(extra: Extra, table: Table, rows: list[int]) -> list[bytes]:
    """A cell that names a file changes with that file."""
    cells = split_bytes(extra.cells)
    for place in np.flatnonzero(np.asarray(extra.kinds) == Kind.TEXT).tolist():
        if cells[place].endswith(b".npy"):
            root = table.roots[table.pick("root", [rows[place]])[0]]
            cells[place] += b"%a" % array_version(extra.cells[place], root)
    return cells
