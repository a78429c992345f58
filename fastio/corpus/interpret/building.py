"""Checks the chunks that a reader gives and joins them into a table."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.by_name import ClipFinder
from fastio.corpus.discover.fetchers import with_fetchers
from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.discover.locating import (
    Origin,
    as_prefix,
    clean_paths,
    origins_of,
    whole_paths,
)
from fastio.corpus.interpret import roles as column_roles
from fastio.corpus.interpret import spans
from fastio.corpus.interpret.cells import (
    NESTED_REMEDY,
    absent,
    bad_cell,
    holds_lists,
    parse_number,
    read_labels,
    read_numbers,
    read_strings,
)
from fastio.corpus.interpret.clip_lists import listed_clips, may_lack_lists, without_clips
from fastio.corpus.interpret.finishing import noting_missing_audio, with_distinct_ids
from fastio.corpus.interpret.listing_rows import GrowingLists
from fastio.corpus.interpret.row_fields import drop_skipped_rows, unpack_audio_objects
from fastio.corpus.interpret.segments import with_first_segments
from fastio.corpus.notices import warn
from fastio.corpus.parse.chunks import Chunk, Options, as_list, check_optional_keys
from fastio.corpus.parse.layout import is_clip_name
from fastio.corpus.store.durations import spans_in_seconds
from fastio.corpus.table.extras import GrowingExtra
from fastio.corpus.table.labels import Labels, Numbering, place_names
from fastio.corpus.table.provenance import EXTRA, ColumnUse, Provenance, shortened
from fastio.corpus.table.strings import GrowingStrings, Strings
from fastio.corpus.table.table import ABSENT, PLAYBACK, Numberings, Parts, Root, Table
from fastio.errors import CorpusError, SettingError
from fastio.storage.paths import is_absolute
from fastio.storage.remote import shown

_KINDS_OF_LABEL = ("speaker", "language")
_SIDE = re.compile(r"[a-z]|left|right|average|mono|stereo|(ch|channel)[ _-]?\d+|[\d\W]+", re.I)
"""Ways to name a part of the audio, which must not pass for a show's name."""


def build_table(
    chunks: Iterable[Chunk], name: str, options: Options, numberings: Numberings
) -> Table:
    """`name` is the source, for messages; `numberings` are the speaker and language maps."""
    builder = _Builder(options)
    for chunk in chunks:
        builder.add(chunk)
    table = builder.finish(name, numberings)
    if (lists := table.clip_lists) is None:
        table = with_first_segments(table, name)
    else:
        clips = with_first_segments(lists.clips, name)
        table = replace(table, clip_lists=replace(lists, clips=clips))
    builder.check_transcripts(name)
    return with_distinct_ids(noting_missing_audio(table, name, options))


class _GrowingNumbers:
    """Takes no memory for as long as every row has the `absent` value."""

    def __init__(self, absent: np.generic) -> None:
        self._absent = absent
        self._data = bytearray()

    def extend(self, first_row: int, values: NDArray[Any]) -> None:
        if not (np.isnan(values) if np.isnan(self._absent) else values == self._absent).all():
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
        self._finder = ClipFinder(options.audio_root)
        self._channel_is_extra: bool | None = None
        self._count = self._clip_count = 0
        """They differ once a row lists its clips. The columns of audio are then the clips'."""
        self._lists = GrowingLists()
        self._unlisted: dict[Path | None, CorpusError | None] = {}
        """By file, the refusal of its rows without audio, unless other rows of it list clips."""
        self._paths = GrowingStrings()
        self._strings: dict[str, GrowingStrings] = defaultdict(GrowingStrings)
        self._numbers = {name: _GrowingNumbers(value) for name, value in ABSENT.items()}
        self._lacks_text = _GrowingNumbers(ABSENT["lacks_text"])
        self._origins: dict[Root | Origin, int] = {}
        self._label_places = {kind: {"": 0} for kind in _KINDS_OF_LABEL}
        self._labels = {kind: _GrowingNumbers(np.int32(0)) for kind in _KINDS_OF_LABEL}
        self._numberings: dict[str, list[Numbering | None]] = defaultdict(list)
        self._extras: dict[str, GrowingExtra] = defaultdict(GrowingExtra)
        self._uses: dict[tuple[str, str], str] = {}
        self._sample_rates: set[int] = set()
        self._clips: _Builder | None = None
        self._part_counts = _GrowingNumbers(np.int64(0))
        self._rows_with_text = 0
        self._skipped_rows = 0

    def add(self, chunk: Chunk) -> None:
        unpack_audio_objects(chunk, self._options)
        drop_skipped_rows(chunk, self._options)
        self._skipped_rows += len(chunk.skipped_paths)
        if not len(chunk):
            return
        roles = column_roles.assign(chunk.columns, chunk.roles, self._options.columns)
        listed = listed_clips(chunk, roles, self._options)
        if listed:
            self._unlisted[chunk.file] = None
        elif "path" not in roles and may_lack_lists(chunk, self._options):
            self._unlisted.setdefault(chunk.file, _no_path_column(chunk))
            listed = without_clips(chunk, roles)
        for role in {"offset", "end", "duration"} & set(roles) - set(self._options.columns):
            if holds_lists(chunk.columns[roles[role]]):  # Such as the durations of phones.
                del roles[role]
        self._add_labels(chunk, roles)
        if listed is None:
            self._add_audio(chunk, roles)
        else:
            self._lists.add(self._count, chunk, roles, listed.counts)
            if len(listed.clips):
                self._add_audio(listed.clips, dict(listed.clips.roles or {}))
        self._add_other_columns(chunk, roles)
        self._count += len(chunk)

    def _add_labels(self, chunk: Chunk, roles: Mapping[str, str]) -> None:
        for kind, places in self._label_places.items():
            if kind in roles:
                names, positions = read_labels(chunk, roles[kind])
                found = place_names((name.strip() for name in names), places)
                self._labels[kind].extend(self._count, found[positions])
                if chunk.numberings.get(kind) not in self._numberings[kind]:
                    self._numberings[kind].append(chunk.numberings.get(kind))

    def _add_audio(self, chunk: Chunk, roles: dict[str, str]) -> None:
        paths, origins, positions = self._with_origins(self._read_paths(chunk, roles), chunk)
        numbers = np.array([self._origins.setdefault(each, len(self._origins)) for each in origins])
        self._numbers["root"].extend(self._clip_count, numbers[positions])
        self._paths.extend(paths)
        named = (
            spans.span_columns(chunk, roles, self._options) if chunk.spans_may_be_origins else {}
        )
        if named:
            files = whole_paths(*self._finder.locate(paths, origins, positions))
            roles.pop("offset", None)
            roles.pop("end", None)
            roles.update(
                named if spans.picks_from_files(chunk, named, files, self._options) else {}
            )
        if chunk.spans_may_be_origins:
            roles.update(spans.end_of_offset(chunk, roles, self._options))
            if not self._clip_count:
                spans.refuse_unnamed_spans(chunk, roles, self._options)
        offsets, durations, in_samples = spans.read_spans(chunk, roles)
        self._numbers["offset"].extend(self._clip_count, offsets)
        self._numbers["duration"].extend(self._clip_count, durations)
        if "seconds" in roles:
            whole = np.array(chunk.columns[roles["seconds"]], np.float64)
            rest = np.maximum(whole - np.nan_to_num(offsets), 0)
            is_needed = np.isnan(durations) & (not in_samples)
            self._numbers["seconds"].extend(self._clip_count, np.where(is_needed, rest, np.nan))
        if in_samples:
            self._numbers["in_samples"].extend(self._clip_count, np.ones(len(chunk)))
        if "channel" in roles and self._names_shows(chunk, roles["channel"]):
            del roles["channel"]
        if "channel" in roles:
            self._add_channels(chunk, roles["channel"])
        for name in (
            "start_byte",
            "size_bytes",
            "in_samples",
            "first_channel",
            "recording",
            *PLAYBACK,
        ):
            if name in roles and not (in_samples and name == "in_samples"):
                values = [ABSENT[name] if v is None else v for v in chunk.columns[roles[name]]]
                self._numbers[name].extend(self._clip_count, np.array(values))
        if "parts" in roles:
            self._add_parts(chunk, as_list(chunk.columns[roles["parts"]]))
        if chunk.sample_rate is not None:
            self._sample_rates.add(chunk.sample_rate)
        self._clip_count += len(chunk)

    def _add_parts(self, chunk: Chunk, cells: list[Any]) -> None:
        counts = np.array([len(cell or ()) for cell in cells])
        if not (clips := [clip for cell in cells for clip in cell or ()]):
            return
        self._part_counts.extend(self._clip_count, counts)
        rows = np.repeat(np.arange(len(cells)), counts)
        names = {name: name for clip in clips for name in clip}
        self._clips = self._clips or _Builder(replace(self._options, columns={}))
        self._clips.add(
            replace(
                chunk,
                columns={name: [clip.get(name) for clip in clips] for name in names},
                place=lambda clip: chunk.place(int(rows[clip])),
                roles=names,
                spans_may_be_origins=False,
                skipped_paths=[],
            )
        )

    def _add_other_columns(self, chunk: Chunk, roles: Mapping[str, str]) -> None:
        lacks_text = np.ones(len(chunk), bool)
        if "text" in roles:
            self._add_strings("text", texts := read_strings(chunk, roles["text"]))
            # Only a format with types can tell an empty transcript from an unfilled cell.
            lacks_text = absent(chunk, roles["text"]) if chunk.typed else np.diff(texts.bounds) == 0
        self._lacks_text.extend(self._count, lacks_text)
        self._rows_with_text += len(chunk) - int(lacks_text.sum())
        if "id" in roles:
            self._add_strings("id", read_strings(chunk, roles["id"]))
        for name, cells in chunk.columns.items():
            if name[:1] == "<":
                continue
            uses = [role for role in roles if roles[role] == name] or [EXTRA]
            for role in uses:
                if (name, role) not in self._uses:
                    filled = (cell for cell in as_list(cells[:32]) if _is_shown(cell))
                    self._uses[name, role] = shortened(shown(str(next(filled, ""))))
            if uses == [EXTRA]:
                self._extras[name].extend(self._count, cells, typed=chunk.typed)
        check_optional_keys(
            len(self._extras) - len(chunk.columns), chunk.place, self._options.limits
        )

    def _add_strings(self, role: str, strings: Strings) -> None:
        self._strings[role].pad_to(self._count)
        self._strings[role].extend(strings)

    def _read_paths(self, chunk: Chunk, roles: Mapping[str, str]) -> Strings:
        if "path" not in roles:
            raise _no_path_column(chunk)
        first = next((cell for cell in as_list(chunk.columns[roles["path"]][:32]) if cell), None)
        if isinstance(first, list | dict):
            raise _no_path_column(chunk)
        paths = read_strings(chunk, roles["path"])
        if (empty := np.flatnonzero(np.diff(paths.bounds) == 0)).size:
            raise CorpusError(f"{chunk.place(int(empty[0]))}: {roles['path']!r} names no audio")
        if (null := paths.data.find(0)) >= 0:
            row = int(np.searchsorted(paths.bounds, null, "right")) - 1
            raise bad_cell(chunk, roles["path"], row, "which no file can be called")
        return paths

    def _with_origins(
        self, paths: Strings, chunk: Chunk
    ) -> tuple[Strings, Sequence[Root | Origin], NDArray[np.int32]]:
        if "<shard>" in chunk.columns:
            places: dict[Any, int] = {}
            positions = place_names(chunk.columns["<shard>"], places)
            prefixes = [shard.folder_and_name[0] if shard else "" for shard in places]
            folders = [str(chunk.folder)] * len(places)
            return paths, list(map(Root, prefixes, folders, places)), positions
        if chunk.fetcher is not None or chunk.exact_paths:
            is_whole = chunk.fetcher is not None or is_absolute(paths[0])
            root = Root(
                "" if is_whole else as_prefix(chunk.folder), str(chunk.folder), chunk.fetcher
            )
            return paths, [root], np.zeros(len(paths), np.int32)
        paths = clean_paths(paths)
        origins, positions = origins_of(
            paths, chunk.folder, chunk.subfolders, self._options.audio_root
        )
        return paths, [each._replace(are_ids=chunk.names_are_ids) for each in origins], positions

    def _names_shows(self, chunk: Chunk, name: str) -> bool:
        """Whether a column `channel` is about YouTube or the radio. Its first values decide."""
        if self._channel_is_extra is None and "channel" not in self._options.columns:
            cells = filter(None, (cell for cell in as_list(chunk.columns[name]) if cell != 0))
            words = [str(cell).strip() for cell in cells if isinstance(cell, str)]
            if any(math.isinf(parse_number(w)) and not _SIDE.fullmatch(w) for w in set(words)):
                self._channel_is_extra = True
            elif words or not absent(chunk, name).all():
                self._channel_is_extra = False
        return bool(self._channel_is_extra)

    def _add_channels(self, chunk: Chunk, name: str) -> None:
        channels = read_numbers(chunk, name, "channel")
        limit = self._options.limits.max_channels
        if (wrong := np.flatnonzero((channels % 1 > 0) | (channels >= limit))).size:
            problem = (
                f"but must be a whole number below Limits.max_channels={limit}; if the column is "
                "not the channel, pass columns={'channel': None}"
            )
            raise bad_cell(chunk, name, int(wrong[0]), problem)
        self._numbers["channel"].extend(self._clip_count, np.nan_to_num(channels, nan=-1))

    def finish(self, name: str, numberings: Numberings) -> Table:
        count = self._count
        for refusal in filter(None, self._unlisted.values()):
            raise refusal
        if not count:
            marked = f" but {self._skipped_rows} marked to be skipped" if self._skipped_rows else ""
            raise CorpusError(f"{name} has no rows{marked}")
        self._check_columns(name)
        clips = self._finish_clips(name)
        table = self._lists.rows_of(clips, count) if self._lists else clips
        lacks_text = self._lacks_text.finish(count)
        labels = {kind: self._finish_labels(kind, numberings.get(kind)) for kind in _KINDS_OF_LABEL}
        for kind, column in labels.items():
            if column is None and numberings.get(kind) is not None:
                raise SettingError(f"{kind}_map was given, but {name} names no {kind}s")
        uses = tuple(ColumnUse(*use, sample) for use, sample in self._uses.items())
        return replace(
            table,
            texts=self._strings["text"].finish(count),
            ids=self._strings["id"].finish(count) if "id" in self._strings else None,
            numbers={**table.numbers, **({} if lacks_text is None else {"lacks_text": lacks_text})},
            speakers=labels["speaker"],
            languages=labels["language"],
            extras={name: extra.finish(count) for name, extra in self._extras.items()},
            provenance=Provenance(uses, self._skipped_rows),
        )

    def _finish_clips(self, name: str) -> Table:
        """Just the columns of the audio."""
        count = self._clip_count
        finished = {name: column.finish(count) for name, column in self._numbers.items()}
        paths = self._paths.finish(count)
        roots: tuple[Root, ...] = (Root("", ""),)
        if count:
            found = self._finder.locate(paths, list(self._origins), finished["root"])
            paths, roots, finished["root"] = found
        table = Table(
            paths=paths,
            texts=Strings.blank(count),
            ids=None,
            numbers={name: values for name, values in finished.items() if values is not None},
            roots=roots,
            speakers=None,
            languages=None,
            extras={},
            parts=self._finish_parts(name),
            sample_rate=next(iter(self._sample_rates)) if len(self._sample_rates) == 1 else None,
        )
        table = with_fetchers(table)
        if "in_samples" in table.numbers:
            table = spans_in_seconds(table, self._options.limits)
        return table

    def _finish_parts(self, name: str) -> Parts | None:
        counts = self._part_counts.finish(self._clip_count)
        if self._clips is None or counts is None:
            return None
        return Parts(self._clips.finish(name, {}), np.append(0, np.cumsum(counts)))

    def _check_columns(self, name: str) -> None:
        names = dict.fromkeys(column for column, _ in self._uses)
        for role, column in self._options.columns.items():
            if column is not None and not column_roles.find_column(column, names):
                raise CorpusError(
                    f"{name} has no column {column!r} for the {role}, only {_listed(names)}"
                )

    def check_transcripts(self, name: str) -> None:
        if self._lists:  # Such rows are mostly read by a function that knows their columns.
            return
        if 0 < self._rows_with_text < self._count:
            missing = self._count - self._rows_with_text
            warn(f"{name}: {missing} of {self._count} rows have no transcript")
        worded = [
            column
            for (column, role), sample in self._uses.items()
            if role == EXTRA and any(map(str.isalpha, sample))
        ]
        is_nested = any(self._uses[name, EXTRA].startswith(("{", "[")) for name in worded)
        if not self._rows_with_text and worded and "text" not in self._options.columns:
            warn(
                f"{name}: no transcripts found. If one of {_listed(worded)} holds them, "
                "pass columns={'text': NAME}; if none does, columns={'text': None}"
                + (f". If they are inside an object or a list, {NESTED_REMEDY}" * is_nested)
            )

    def _finish_labels(self, kind: str, chosen: Mapping[str, int] | None) -> Labels | None:
        if (positions := self._labels[kind].finish(self._count)) is None:
            return None
        # Sources that number in different ways are numbered afresh.
        usual = self._numberings[kind][0] if len(self._numberings[kind]) == 1 else None
        return Labels.numbered(kind, list(self._label_places[kind]), positions, chosen, usual)


def _no_path_column(chunk: Chunk) -> CorpusError:
    cells = {name: as_list(column[:32]) for name, column in chunk.columns.items()}
    plain = [name for name in cells if any(isinstance(cell, str) for cell in cells[name])]
    nested = [name for name in cells if any(isinstance(c, list | dict) for c in cells[name])]
    names_files = any(is_audio_name(str(cell)) for name in plain for cell in cells[name])
    remedy = "say which does with columns={'path': NAME}, or that none does with {'path': None}"
    # In `{"a0": "Its text"}`, the keys are the rows.
    has_keys_as_rows = chunk.typed and all(map(is_clip_name, cells))
    if not names_files and (nested or not plain or has_keys_as_rows):
        remedy = NESTED_REMEDY
    return CorpusError(
        f"{chunk.place(0)}: no column names the audio file among {_listed(list(cells)[:20])}; "
        f"{remedy}"
    )


def _is_shown(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, str) and not cell)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
