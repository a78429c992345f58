"""Checks the chunks that a reader gives and joins them into a table."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus import roles as column_roles
from fastio.corpus.cells import bad_cell, count_absent, read_labels, read_numbers, read_strings
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.durations import spans_in_seconds
from fastio.corpus.extras import GrowingExtra
from fastio.corpus.ids import default_id, folders_needed
from fastio.corpus.labels import Labels, place_names
from fastio.corpus.locating import Locator, as_prefix, clean_paths
from fastio.corpus.mirroring import Mirror
from fastio.corpus.notices import warn
from fastio.corpus.strings import GrowingStrings, Strings
from fastio.corpus.table import ABSENT, Root, Table
from fastio.errors import CorpusError, SettingError

_FILES_CHECKED = 8


def build_table(
    chunks: Iterable[Chunk],
    name: str,
    options: Options,
    numberings: Mapping[str, Mapping[str, int] | None],
    mirror: Mirror,
) -> Table:
    """`name` is the source, for messages; `numberings` are the speaker and language maps."""
    builder = _Builder(options)
    for chunk in chunks:
        if len(chunk):
            builder.add(chunk)
    table = mirror.with_urls(builder.finish(name, numberings))
    if "in_samples" in table.numbers:
        table = spans_in_seconds(table, options.limits)
    _warn_if_audio_is_elsewhere(table, name, options)
    return _with_distinct_ids(table)


class _GrowingNumbers:
    """Takes no memory for as long as every row has the `absent` value."""

    def __init__(self, absent: np.generic) -> None:
        self._absent = absent
        self._data = bytearray()

    def extend(self, first_row: int, values: NDArray[Any]) -> None:
        if not np.array_equal(values, np.full(len(values), self._absent), equal_nan=True):
            self._pad_to(first_row)
            self._data += values.astype(self._absent.dtype).data

    def _pad_to(self, count: int) -> None:
        self._data += np.full(count - len(self._data) // self._absent.itemsize, self._absent).data

    def finish(self, count: int) -> NDArray[Any] | None:
        if not self._data:
            return None
        self._pad_to(count)
        return np.frombuffer(self._data, self._absent.dtype)


class _Builder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._locator = Locator(options.audio_root)
        self._count = 0
        self._strings: dict[str, GrowingStrings] = defaultdict(GrowingStrings)
        self._numbers = {name: _GrowingNumbers(absent) for name, absent in ABSENT.items()}
        self._roots: dict[Root, int] = {}
        self._label_places = {kind: {"": 0} for kind in ("speaker", "language")}
        self._labels = {kind: _GrowingNumbers(np.int32(0)) for kind in self._label_places}
        self._extras: dict[str, GrowingExtra] = defaultdict(GrowingExtra)
        self._column_names: dict[str, None] = {}
        self._rows_with_text = 0

    def add(self, chunk: Chunk) -> None:
        roles = column_roles.assign(chunk.columns, chunk.roles, self._options.columns)
        self._column_names.update({name: None for name in chunk.columns if name[:1] != "<"})
        self._add_paths(chunk, roles)
        self._add_spans(chunk, roles)
        if "text" in roles:
            self._add_strings("text", read_strings(chunk, roles["text"]))
            self._rows_with_text += len(chunk) - count_absent(chunk, roles["text"])
        if "id" in roles:
            self._add_strings("id", read_strings(chunk, roles["id"]))
        if "channel" in roles:
            self._add_channels(chunk, roles["channel"])
        for name in ("start_byte", "size_bytes", "in_samples"):
            if name in roles:
                values = [ABSENT[name] if v is None else v for v in chunk.columns[roles[name]]]
                self._numbers[name].extend(self._count, np.array(values))
        for kind, places in self._label_places.items():
            if kind in roles:
                names, positions = read_labels(chunk, roles[kind])
                found = place_names((name.strip() for name in names), places)
                self._labels[kind].extend(self._count, found[positions])
        for name, cells in chunk.columns.items():
            if name not in roles.values() and name[:1] != "<":
                self._extras[name].extend(self._count, cells, typed=chunk.typed)
        self._count += len(chunk)

    def _add_strings(self, role: str, strings: Strings) -> None:
        self._strings[role].pad_to(self._count)
        self._strings[role].extend(strings)

    def _add_paths(self, chunk: Chunk, roles: Mapping[str, str]) -> None:
        if "path" not in roles:
            raise CorpusError(
                f"{chunk.place(0)}: no column names the audio file among "
                f"{_listed(chunk.columns)}; say which does with columns={{'path': NAME}}"
            )
        paths = read_strings(chunk, roles["path"])
        if (empty := np.flatnonzero(np.diff(paths.bounds) == 0)).size:
            raise CorpusError(f"{chunk.place(int(empty[0]))}: {roles['path']!r} names no audio")
        if (null := paths.data.find(0)) >= 0:
            row = int(np.searchsorted(paths.bounds, null, "right")) - 1
            raise bad_cell(chunk, roles["path"], row, "which no file can be called")

        if chunk.fetcher is not None or chunk.exact_paths:
            is_whole = chunk.fetcher is not None or os.path.isabs(paths[0])
            prefixes = ["" if is_whole else as_prefix(chunk.folder)]
            positions = np.zeros(len(paths), np.int32)
        else:
            paths, prefixes, positions = self._locator.locate(clean_paths(paths), chunk)
        roots = [Root(prefix, str(chunk.folder), chunk.fetcher) for prefix in prefixes]
        numbers = np.array([self._roots.setdefault(root, len(self._roots)) for root in roots])
        self._numbers["root"].extend(self._count, numbers[positions])
        self._add_strings("path", paths)

    def _add_spans(self, chunk: Chunk, roles: Mapping[str, str]) -> None:
        offsets, durations, ends = (
            read_numbers(chunk, roles[role], role) if role in roles else np.full(len(chunk), np.nan)
            for role in ("offset", "duration", "end")
        )
        if "end" in roles:
            startless = np.flatnonzero(np.isnan(offsets) & ~np.isnan(ends))
            if startless.size and "offset" in roles:
                raise bad_cell(chunk, roles["offset"], int(startless[0]), "but the row has an end")
            offsets[startless] = 0.0
            if (backwards := np.flatnonzero(ends <= offsets)).size:
                raise bad_cell(chunk, roles["end"], int(backwards[0]), "not after the start")
            if (disputed := np.flatnonzero(abs(ends - offsets - durations) > 0.1)).size:
                raise bad_cell(
                    chunk,
                    roles["end"],
                    int(disputed[0]),
                    "which is not the start plus the duration, in seconds; leave out what is "
                    "wrong with columns={'duration': None} or {'offset': None, 'end': None}",
                )
            # Rounding drops the error of the subtraction, far below one sample.
            durations = np.where(np.isnan(ends), durations, np.round(ends - offsets, 9))
        # Toolkits write 0 for a length that they do not know.
        durations[durations == 0] = np.nan
        self._numbers["offset"].extend(self._count, offsets)
        self._numbers["duration"].extend(self._count, durations)

    def _add_channels(self, chunk: Chunk, name: str) -> None:
        channels = read_numbers(chunk, name, "channel")
        limit = self._options.limits.max_channels
        if (wrong := np.flatnonzero((channels % 1 > 0) | (channels >= limit))).size:
            problem = f"but must be a whole number below Limits.max_channels={limit}"
            raise bad_cell(chunk, name, int(wrong[0]), problem)
        self._numbers["channel"].extend(self._count, np.nan_to_num(channels, nan=-1))

    def finish(self, name: str, numberings: Mapping[str, Mapping[str, int] | None]) -> Table:
        count = self._count
        if not count:
            raise CorpusError(f"{name} has no rows")
        self._check_columns(name)
        finished = {name: column.finish(count) for name, column in self._numbers.items()}
        numbers = {name: values for name, values in finished.items() if values is not None}
        return Table(
            paths=self._strings["path"].finish(count),
            texts=self._strings["text"].finish(count),
            ids=self._strings["id"].finish(count) if "id" in self._strings else None,
            numbers=numbers,
            roots=tuple(self._roots),
            speakers=self._finish_labels("speaker", name, numberings["speaker"]),
            languages=self._finish_labels("language", name, numberings["language"]),
            extras={name: extra.finish(count) for name, extra in self._extras.items()},
        )

    def _check_columns(self, name: str) -> None:
        for role, column in self._options.columns.items():
            if column is not None and not column_roles.find_column(column, self._column_names):
                raise CorpusError(
                    f"{name} has no column {column!r} for the {role}, only "
                    f"{_listed(self._column_names)}"
                )
        if 0 < self._rows_with_text < self._count:
            missing = self._count - self._rows_with_text
            warn(f"{name}: {missing} of {self._count} rows have no transcript")
        elif not self._rows_with_text and self._extras and "text" not in self._options.columns:
            warn(
                f"{name}: no transcripts found. If one of {_listed(self._extras)} holds them, "
                "pass columns={'text': NAME}; if none does, columns={'text': None}"
            )

    def _finish_labels(
        self, kind: str, name: str, chosen: Mapping[str, int] | None
    ) -> Labels | None:
        positions = self._labels[kind].finish(self._count)
        if positions is not None:
            return Labels.numbered(kind, list(self._label_places[kind]), positions, chosen)
        if chosen is not None:
            raise SettingError(f"{kind}_map was given, but {name} names no {kind}s")
        return None


def _with_distinct_ids(table: Table) -> Table:
    unnamed = np.ones(len(table), bool) if table.ids is None else np.diff(table.ids.bounds) == 0
    if not unnamed.any():
        return table
    offsets = table.column("offset")
    if len({root.prefix for root in table.roots} - {""}) <= 1:
        if (folders := folders_needed(table.paths, offsets, unnamed)) is None:
            return table
        return replace(table, numbers={**table.numbers, "id_folders": folders})
    # Files of several manifests may differ only in their prefixes, which default ids do not see.
    paths = Strings.of(table.whole_paths())
    if (folders := folders_needed(paths, offsets, unnamed)) is None:
        return table
    stated = table.ids or Strings.blank(len(table))
    parts = zip(stated, paths, offsets.tolist(), folders.tolist(), strict=True)
    ids = (name or default_id(path, offset, count) for name, path, offset, count in parts)
    return replace(table, ids=Strings.of(ids))


def _warn_if_audio_is_elsewhere(table: Table, name: str, options: Options) -> None:
    """The text alone is of use, so a manifest without its audio opens."""
    if any(root.fetcher for root in table.roots):
        return
    rows = range(0, len(table), max(1, len(table) // _FILES_CHECKED))
    paths = list(map(table.path, rows))
    if not any("://" in path or os.path.isfile(path) for path in paths):
        searched = f" or under {options.audio_root}" if options.audio_root else ""
        warn(
            f"{name}: the audio is not at paths such as {paths[0]!r}{searched}; pass "
            "Corpus(..., audio_root=FOLDER) with the folder that holds it"
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
