"""Collects a source's tracks while it is read, and gives them to the finished table."""

import os
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.discover.files import stem, walk
from fastio.corpus.interpret import roles
from fastio.corpus.notices import warn, warn_left_out
from fastio.corpus.parse.chunks import Options
from fastio.corpus.store.durations import measure_durations
from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Table
from fastio.corpus.table.tracks import CUES, GrowingTracks, Timed
from fastio.corpus.timed import documents
from fastio.corpus.timed.cue_rows import with_cue_rows
from fastio.corpus.timed.documents import MAX_WHOLE_SECONDS, Document
from fastio.corpus.timed.naming import (
    clip_paths,
    distinct,
    files_longer_than,
    local_folders,
    recording_names,
)
from fastio.corpus.timed.pairing import TimedFile, TimedFiles, composed
from fastio.errors import CorpusError, SettingError
from fastio.storage import paths, patterns, remote, view

COLUMN = "<recording>"
"""In a reader's row, what `Recordings.add` gave."""

_NONE_FOUND = -2
"""Until the table is finished, it marks a clip whose reader has looked for timed files."""
_PADDING_SECONDS = 0.001
_END_SLACK_SECONDS = 0.1
_ONLY_TEXT = (".srt", ".vtt", ".json", ".txt", ".ctm")

T = TypeVar("T", TimedFile, Document)


class Recordings:
    """The timed text of one reading.

    Args:
        timed: The caller's folder, file or pattern, if the timed files lie apart.
        channel: That of the rows that name none.
        must_apply: Whether to report timed files that fit no row.
    """

    def __init__(self, timed: str | None, channel: int | None, *, must_apply: bool) -> None:
        self._must_apply = must_apply
        self._timed, self._channel = timed, -1 if channel is None else channel
        self._files = TimedFiles(may_be_beside=timed is None)
        self._tracks = GrowingTracks()
        self._numbers: dict[Hashable, int] = {}
        self._longest_whole: dict[int, float] = {}
        """For the recordings that no manifest lists: the most seconds that stay one row."""
        self._unsaid_tiers: dict[str, None] = {}
        self.misplaced: list[str] = []
        """The ids of Lhotse's supervisions whose alignments do not lie within them."""
        self.takes_every_clip = False
        """Whether a timed file without a row is a sign of lost audio."""
        if timed is not None:
            self._add_given(timed)

    def _add_given(self, timed: str) -> None:
        root = paths.given_path(timed)
        if remote.can_list(timed) and not patterns.is_glob(timed) and not root.is_file():
            view.current().list_tree(str(root))
        if root.is_dir():
            paths.prefetch([root])
            for prefix, files, _ in walk(root):
                self._files.add(str(root / prefix), files)
            return
        is_pattern = patterns.is_glob(timed) and not root.is_file()
        found = view.current().glob(str(root)) if is_pattern else [str(root)] * root.is_file()
        if not found:
            raise CorpusError(f"timed={remote.shown(timed)!r} is no folder or file", kind="missing")
        paths.prefetch(found)
        folders: dict[str, list[str]] = {}
        for folder, _, name in (path.rpartition("/") for path in sorted(found)):
            folders.setdefault(folder, []).append(name)
        for folder, names in folders.items():
            self._files.add(folder, names)

    def note_folder(self, folder: os.PathLike[str] | str, files: Iterable[str]) -> None:
        """One of the source's, with the names of its files."""
        if self._timed is None:
            self._files.add(os.fspath(folder), files)

    def files_of(self, clips: Sequence[str], options: Options) -> dict[str, list[TimedFile]]:
        """By the clips' whole paths."""
        names = composed("/" + "/".join(clip.rpartition("/")[2] for clip in clips))
        has_any = self._files.has_any(lambda key: f"/{key}." in names, options)
        return self._files.pair(clips) if has_any else {}

    def add(self, timed: Timed, key: Hashable = None) -> int:
        """A recording's number. Tracks with one key are of the same recording."""
        number = self._tracks.add(timed, self._numbers.get(key))
        if key is not None:
            self._numbers[key] = number
        return number

    def row(self, found: Sequence[Document], options: Options) -> dict[str, Any]:
        """The fields of a clip that no manifest lists. `found` are its `wanted` documents."""
        if not found:
            return {COLUMN: _NONE_FOUND}
        tracks = documents.combined(found, self._channel, "columns={'text': 'ENDING'}")
        row = {name: value for each in found for name, value in each.fields.items()}
        column = chosen = options.columns.get("text", "text")
        if chosen and "text" in options.columns:
            if with_cues := documents.with_tiers_as_cues(tracks, chosen):
                tracks = with_cues
            elif not any(_has_ending(each.ending, chosen) for each in found):
                column = "text"
        number = row[COLUMN] = self.add(tracks)
        if column is None:
            return row
        if (text := documents.text_of(tracks)) is None:
            self._unsaid_tiers |= {
                name: None for each in found if each.suffix == ".textgrid" for name in tracks
            }
        elif text and (column != "text" or "text" not in roles.recognise(row)):
            row[column] = text
        # One line in a text file gives the span of a transcript, whatever the clip's length.
        if [each.suffix for each in found] == [".txt"] and len(tracks[CUES]) == 1:
            [(start, end, _)] = tracks[CUES]
            self._longest_whole[number] = 0.0 if start else end + _END_SLACK_SECONDS
        else:
            self._longest_whole[number] = MAX_WHOLE_SECONDS + _PADDING_SECONDS
        return row

    def finish(self, table: Table, name: str, options: Options) -> Table:
        if table.clip_lists:
            if self._timed is not None:
                raise SettingError(f"the rows of {name} list their clips, so timed cannot apply")
            return table
        if self._timed is None and (table.column("recording") != _NONE_FOUND).any():
            search, endings = view.current().search_folder, " ".join(documents.SUFFIXES)
            for folder in local_folders(table) - self._files.folders:
                if files := search(folder or "/", endings):
                    self._files.add(folder, files)
        table = self._with_files(table, options)
        if table.parts:
            clips = self._with_files(table.parts.clips, options)
            table = replace(table, parts=replace(table.parts, clips=clips))
        if self._timed is not None and self._must_apply and not self._tracks.count:
            raise CorpusError(
                f"timed={remote.shown(self._timed)!r} has no timed file that is named like a clip "
                f"of {name}, such as {stem(clip_paths(table, np.arange(1))[0]) + '.srt'!r}"
            )
        if self._must_apply and (self.takes_every_clip or not self._tracks.count):
            warn_left_out(
                name, self._files.without_clips(), "timed files that are named like no clip"
            )
        what = "alignments that lie outside their supervisions, as after save_audios() or to_shar()"
        warn_left_out(name, self.misplaced, what)
        if self._unsaid_tiers and not len(table.texts.data):
            warn(
                f"{name}: no transcripts found. If one of the tiers {list(self._unsaid_tiers)[:8]} "
                "holds them, pass columns={'text': NAME}; if each is a speaker's, "
                "columns={'text': '*'}; if none does, columns={'text': None}"
            )
        return self._with_tracks(table, name, options) if self._tracks.count else table

    def _with_files(self, table: Table, options: Options) -> Table:
        """For the rows of manifests, whose readers know nothing of timed files."""
        recordings = table.column("recording")
        is_listed = ~np.isin(recordings, [_NONE_FOUND, *self._longest_whole])
        rows = np.flatnonzero(
            is_listed & (np.diff(table.parts.bounds) == 0 if table.parts else True)
        )

        def may_be_clip(key: str) -> bool:
            ids = any(root.fetcher for root in table.roots) and table.ids
            names = map(os.fsencode, {key, unicodedata.normalize("NFD", key)})
            return any(n + b"." in table.paths.data or (ids and n in ids.data) for n in names)

        long_clips = partial(files_longer_than, table, MAX_WHOLE_SECONDS)
        if len(rows) and self._files.has_any(may_be_clip, options, long_clips):
            recordings = self._paired(table, rows, options)
        if recordings.max() < 0:
            return table.without_numbers("recording")
        return table.with_tracks(table.tracks, np.maximum(recordings, -1))

    def _paired(self, table: Table, rows: Indices, options: Options) -> NDArray[np.int32]:
        """Each row's recording, once `rows` have been given their files."""
        recordings = table.column("recording").copy()
        clips = clip_paths(table, rows)
        paired = self._files.pair(list(dict.fromkeys(clips)))
        known: dict[tuple[str, int], int] = {}
        for row, clip, channel in zip(
            rows.tolist(), clips, table.pick_channels(rows.tolist()), strict=True
        ):
            if (files := paired.get(clip)) and (clip, channel) not in known:
                found = list(filter(None, (file.read(options) for file in files)))
                remedy = f"timed='{files[0].path.rpartition('/')[0]}/*.ENDING'"
                tracks = documents.combined(
                    found, self._channel if channel < 0 else channel, remedy
                )
                earlier = None if recordings[row] < 0 else int(recordings[row])
                known[clip, channel] = self._tracks.add(tracks, earlier) if found else -1
            if recordings[row] < 0:
                recordings[row] = known.get((clip, channel), -1)
        return recordings

    def _with_tracks(self, table: Table, name: str, options: Options) -> Table:
        names = np.full(self._tracks.count, "", object)
        for each in (table.parts.clips, table) if table.parts else (table,):
            numbers, rows = np.unique(each.column("recording"), return_index=True)
            names[numbers[numbers >= 0]] = recording_names(each, rows[numbers >= 0])
        longest = np.full(self._tracks.count + 1, np.inf)
        longest[list(self._longest_whole)] = list(self._longest_whole.values())
        recordings = table.column("recording")
        rows = np.flatnonzero(np.isfinite(longest[recordings]) & np.isnan(table.column("offset")))
        measured = measure_durations(table.take(rows).without_numbers("duration"), options.limits)
        is_long = measured > longest[recordings[rows]]
        seconds = np.full(self._tracks.count, np.nan)
        seconds[recordings[rows[is_long]]] = measured[is_long]
        # A loader plans by the length of a recording that it must fetch.
        is_fetched = np.array([bool(root.fetcher) for root in table.roots])[table.column("root")]
        is_whole = is_fetched & np.isnan(table.column("offset")) & (recordings >= 0)
        listed = np.flatnonzero(is_whole & np.isinf(longest[recordings]))
        known = np.fmin(table.values("seconds", listed), table.values("duration", listed))
        seconds[recordings[listed]] = known
        tracks = self._tracks.finish(distinct(list(names)), seconds)
        return with_cue_rows(table.with_tracks(tracks), rows, name)


def wanted(files: Sequence[T], options: Options) -> list[T]:
    """Of the files of a clip that no manifest lists, those that `columns=` leaves."""
    chosen = options.columns.get("text", "")
    if chosen is not None and not f".{chosen}".lower().endswith(documents.SUFFIXES):
        return list(files)
    return [
        file
        for file in files
        if (chosen and _has_ending(file.ending, chosen))
        or not f".{file.ending}".lower().endswith(_ONLY_TEXT)
    ]


def _has_ending(ending: str, chosen: str) -> bool:
    return ending.lower() == chosen.lower()
