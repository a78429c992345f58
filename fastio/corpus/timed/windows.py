"""Makes rows that are unbroken spans of recordings, of up to some seconds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.notices import warn
from fastio.corpus.store.durations import measure_durations
from fastio.corpus.table.extras import Extra, Kind
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import GrowingStrings, Indices
from fastio.corpus.table.table import Table
from fastio.corpus.table.tracks import CUES, WORDS, GrowingTracks, Seconds
from fastio.corpus.timed import cutting
from fastio.corpus.timed.cue_rows import with_spans, with_speakers
from fastio.corpus.timed.cutting import Stretches, Windows
from fastio.corpus.timed.gathering import (
    Found,
    Mask,
    gathered,
    has_track,
    inside,
    ticks,
    with_seams,
)
from fastio.corpus.timed.naming import distinct, recording_names
from fastio.errors import SettingError
from fastio.limits import Limits
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import Shard

_STEP_SECONDS = 20_000
"""Recordings are cut so many seconds at a time, which bounds the memory for their words."""
_UNKNOWN_GAP_SECONDS = 1.0
"""The longest gap between a manifest's segments that is taken for a pause."""
_TOUCHING_SECONDS = 0.001
_SHORTEST_SECONDS = 0.01
_OTHER_TEXT = "If a manifest's texts are not what its timed files say, pass columns={'text': None}"


def windows(
    table: Table,
    max_seconds: float,
    at: str,
    hop_seconds: float | None,
    *,
    is_subset: bool,
    limits: Limits,
) -> tuple[Table, int]:
    """See `Corpus.windows`. Also gives the number of rows that are left out."""
    _check(max_seconds, at, hop_seconds, limits)
    seconds = _seconds(table, max_seconds, limits)
    is_long = seconds > max_seconds + 1e-9
    is_played = np.diff(table.parts.bounds) > 0 if table.parts else np.zeros(len(table), bool)
    is_open = (is_long | (seconds > 0) & ~np.isnan(table.column("offset"))) & ~is_played
    _refuse_uncut(table, is_long & is_played, is_open)
    table = _with_recordings(table, np.flatnonzero(is_open), seconds)
    is_mute = np.zeros(len(table), bool)
    cut: Callable[[Stretches], Windows]
    if at == "pauses":
        is_mute = _without_pauses(table, is_long)
        cut = partial(cutting.at_pauses, max_seconds=max_seconds)
    else:
        cut = partial(
            cutting.on_grid, max_seconds=max_seconds, hop_seconds=hop_seconds or max_seconds
        )
    if not len(rows := np.flatnonzero(is_open & ~is_mute)):
        return table.take(np.flatnonzero(~is_mute)), int(is_mute.sum())
    starts = np.nan_to_num(table.values("offset", rows))
    rows = rows[np.lexsort((seconds[rows], starts, table.values("recording", rows)))]
    max_gap_seconds = _TOUCHING_SECONDS if is_subset else _UNKNOWN_GAP_SECONDS
    found = _all_of(
        (first, cut(_stretches(table, rows[first:stop], seconds, max_gap_seconds, at)))
        for first, stop in _steps(table.values("recording", rows), seconds[rows])
    )
    _report(table, rows, found, max_seconds, at)
    return _table_of(table, np.flatnonzero(~is_open), rows, found), int(is_mute.sum())


def _check(max_seconds: float, at: str, hop_seconds: float | None, limits: Limits) -> None:
    if at not in ("pauses", "grid"):
        raise SettingError(f"at must be 'pauses' or 'grid', got {at!r}")
    if hop_seconds is not None and at != "grid":
        raise SettingError("hop_seconds applies only to at='grid'")
    hop = {} if hop_seconds is None else {"hop_seconds": hop_seconds}
    for name, value in {"max_seconds": max_seconds, **hop}.items():
        if not (isinstance(value, Real) and _SHORTEST_SECONDS <= value <= limits.max_seconds):
            raise SettingError(
                f"{name} must be from {_SHORTEST_SECONDS} to {limits.max_seconds:g}, got {value!r}"
            )


def _seconds(table: Table, max_seconds: float, limits: Limits) -> Seconds:
    """A manifest's length of a whole file may be rounded, so one that will be cut is measured."""
    seconds = np.array(measure_durations(table, limits))
    is_stated = ~np.isnan(table.column("duration")) & np.isnan(table.column("offset"))
    is_local = np.array([root.fetcher is None for root in table.roots])[table.column("root")]
    if (
        len(rows := np.flatnonzero(is_stated & is_local & (seconds > max_seconds)))
        and not table.parts
    ):
        measured = measure_durations(
            table.take(rows).without_numbers("duration", "seconds"), limits
        )
        seconds[rows] = np.where(np.isnan(measured), seconds[rows], measured)
    return seconds


def _refuse_uncut(table: Table, is_long_and_played: Mask, is_open: Mask) -> None:
    if is_long_and_played.any():
        raise SettingError(
            f"row {int(is_long_and_played.argmax())} is too long, but is no unbroken span of a "
            "recording: it is joined, padded or sped up. Call windows() before joined(), or on "
            "Lhotse's cuts as they were before"
        )
    roots = (table.roots[root] for root in np.unique(table.column("root")[is_open]))
    if others := [r for r in roots if not isinstance(r.fetcher, Shard | RemoteFiles | None)]:
        from fastio.corpus.store.catalogue import Catalogue  # It imports features and tokenizers.

        for root in (each for each in others if isinstance(each.fetcher, Catalogue)):
            raise SettingError(
                f"{root.folder} stores each row whole; call windows() on the corpus that it was "
                "made from, and precompute that"
            )


def _with_recordings(table: Table, rows: Indices, seconds: Seconds) -> Table:
    """Rows that have no timed text get a recording, whose cues are its segments with text."""
    if not len(rows := rows[table.values("recording", rows) < 0]):
        return table
    places = [table.values(name, rows) for name in ("start_byte", "channel")]
    prefixes = {prefix: n for n, prefix in enumerate(root.prefix for root in table.roots)}
    folders = np.array([prefixes[root.prefix] for root in table.roots])[table.values("root", rows)]
    files = np.column_stack([gathered(table.paths, rows).codes(), folders, *places])
    _, firsts, numbers = np.unique(files, axis=0, return_index=True, return_inverse=True)
    numbers = numbers.ravel()
    order = rows[np.argsort(numbers, kind="stable")]
    offsets, is_said = table.values("offset", order), table.values("lacks_text", order) == 0
    ends, growing = np.round(offsets + seconds[order], 9), GrowingTracks()
    for first, stop in pairwise([0, *np.cumsum(np.bincount(numbers)).tolist()]):
        own = slice(first, stop)
        has_cues = (is_said[own] & (offsets[own] >= 0)).any()
        texts = table.texts.pick(order[own].tolist()) if has_cues else []
        cues = zip(offsets[own].tolist(), ends[own].tolist(), texts, strict=False)
        growing.add({CUES: [cue for cue in dict.fromkeys(cues) if cue[0] >= 0]} if has_cues else {})
    is_whole = np.isnan(table.values("offset", rows[firsts])) & (np.bincount(numbers) == 1)
    lengths = np.where(is_whole, seconds[rows[firsts]], np.nan)
    new = growing.finish(distinct(recording_names(table, rows[firsts])), lengths)
    tracks, renumbered = table.tracks.merged(new)
    recordings = np.array(table.column("recording"))
    recordings[rows] = renumbered[numbers]
    return table.with_tracks(tracks, recordings)


def _without_pauses(table: Table, is_long: Mask) -> Mask:
    """The long rows of which nothing is known. They are left out."""
    rows = np.flatnonzero(is_long)
    recordings = table.values("recording", rows)
    is_timed = has_track(table.tracks, CUES, recordings) | has_track(
        table.tracks, WORDS, recordings
    )
    if len(rows) == len(table) and len(rows) and not is_timed.any():
        raise SettingError(
            "the corpus has no cues or words, so its pauses are unknown; pass at='grid', or "
            "Corpus(..., timed=FOLDER) if its timed files are elsewhere"
        )
    is_mute = np.zeros(len(table), bool)
    is_mute[rows] = ~is_timed & (table.values("lacks_text", rows) > 0)
    if is_mute.any():
        warn(
            f"windows() left out {is_mute.sum()} recordings that have no text, such as "
            f"{_id_of(table, int(is_mute.argmax()))!r}; at='grid' needs none"
        )
    return is_mute


def _steps(recordings: Indices, seconds: Seconds) -> Iterator[tuple[int, int]]:
    """Ranges of the rows, each of whole recordings."""
    firsts = np.flatnonzero(np.diff(recordings, prepend=-1))
    steps = np.append(0, np.cumsum(np.maximum(seconds, 1)))[firsts] // _STEP_SECONDS
    return pairwise([*firsts[np.diff(steps, prepend=-1) > 0].tolist(), len(recordings)])


def _stretches(
    table: Table, rows: Indices, seconds: Seconds, max_gap_seconds: float, at: str
) -> Stretches:
    """A row that was filtered out, and so is in no window, ends a stretch."""
    tracks, recordings = table.tracks, table.values("recording", rows).astype(np.int64)
    starts = np.nan_to_num(table.values("offset", rows))
    ends = np.round(starts + seconds[rows], 9)
    lacks_text = table.values("lacks_text", rows) > 0
    is_first = np.diff(recordings, prepend=-1) != 0
    on_line = ticks(np.cumsum(is_first), ends)
    latest = np.maximum.accumulate(
        np.where(on_line == np.maximum.accumulate(on_line), np.arange(len(rows)), 0)
    )
    after = np.flatnonzero(~is_first[1:] & (starts[1:] > ends[latest[:-1]] + _TOUCHING_SECONDS)) + 1
    own, opens, closes = recordings[after], ends[latest[after - 1]], starts[after]
    # The aligner of a manifest's segments has not heard what lies between them.
    has_words, has_cues = (has_track(tracks, track, own) for track in (WORDS, CUES))
    is_whole = ~np.isnan(tracks.recording_seconds(own))
    is_known = has_words & has_cues | (has_words | has_cues) & is_whole
    is_first[after] |= ~is_known & (closes - opens > max_gap_seconds)
    is_first[after] |= cutting.is_spoken(tracks, WORDS, own, opens, closes)
    # A cue that has words may only be pausing here.
    cues = inside(tracks, CUES, own, opens, closes)
    is_worded = cutting.is_spoken(tracks, WORDS, own[cues.spans], cues.starts, cues.ends)
    is_first[after[cues.spans[~is_worded & (cues.ends > cues.starts)]]] = True
    if at == "pauses":  # Speech without text would spoil a window's transcript.
        is_first[1:] |= lacks_text[1:] != lacks_text[:-1]
        if table.languages:
            is_first[1:] |= np.diff(table.languages.positions.take(rows)) != 0
    found = Found(
        np.cumsum(is_first) - 1,
        starts,
        ends,
        gathered(table.texts, rows),
        np.zeros(len(rows), bool),
    )
    return Stretches(with_seams(found), lacks_text, recordings[is_first], tracks)


def _all_of(steps: Iterator[tuple[int, Windows]]) -> Windows:
    """Each step comes with the place of its first row."""
    texts, columns, overlap_cuts = GrowingStrings(), [], 0
    for first, step in steps:
        spans = step.spans
        texts.extend(spans.labels)
        columns.append(
            (spans.spans + first, spans.starts, spans.ends, step.last_rows + first, step.lacks_text)
        )
        overlap_cuts += step.overlap_cuts
    rows, starts, ends, last_rows, lacks_text = map(np.concatenate, zip(*columns, strict=True))
    found = Found(rows, starts, ends, texts.finish(len(rows)), np.zeros(len(rows), bool))
    return Windows(found, last_rows, lacks_text, overlap_cuts)


def _report(table: Table, rows: Indices, found: Windows, max_seconds: float, at: str) -> None:
    spans = found.spans

    def first_of(chosen: Mask) -> str:
        place = int(chosen.argmax())
        [name] = table.tracks.recording_names(table.values("recording", rows[spans.spans[[place]]]))
        return f"{name!r} at {spans.starts[place]:.3f} s"

    if (is_long := spans.ends - spans.starts > max_seconds + 1e-6).any():
        warn(
            f"{is_long.sum()} windows are longer than {max_seconds:g} s, such as that of "
            f"{first_of(is_long)}, since nothing gives the times of the words in them; "
            f"SpeechDataset(max_duration={max_seconds:g}) leaves them out. {_OTHER_TEXT}"
        )
    if found.overlap_cuts:
        warn(
            f"{found.overlap_cuts} windows share some audio with the next, since the cues there "
            f"overlap one another for more than {max_seconds:g} s"
        )
    had_text = table.values("lacks_text", rows[spans.spans]) == 0
    if at == "grid" and (is_lost := found.lacks_text & had_text).any():
        warn(
            f"{is_lost.sum()} of {len(spans)} windows have no transcript, such as that of "
            f"{first_of(is_lost)}, since they cut a text whose words have no times; at='pauses' "
            f"cuts between cues. {_OTHER_TEXT}"
        )


def _table_of(table: Table, kept: Indices, rows: Indices, found: Windows) -> Table:
    """Each window stands where its recording's first row did."""
    recordings = table.values("recording", rows)
    firsts = np.flatnonzero(np.diff(recordings, prepend=-1))
    owners = np.searchsorted(firsts, found.spans.spans, "right") - 1
    places = np.minimum.reduceat(rows, firsts)[owners]
    spans = replace(found.spans, spans=rows[found.spans.spans])
    order, cut = with_spans(table, kept, spans, found.lacks_text, places)

    def agree(codes: NDArray[Any]) -> Mask:
        """For each new row, whether the rows that it was made of have one value."""
        changes = np.append(0, np.cumsum(np.diff(codes.take(rows)) != 0))
        is_same = changes[found.spans.spans] == changes[found.last_rows]
        return np.append(np.ones(len(kept), bool), is_same)[order]

    def labels(old: Labels | None, new: Labels | None) -> Labels | None:
        if old is None or new is None or (is_same := agree(old.positions)).all():
            return new
        names = list(dict.fromkeys([*new.names, ""]))
        positions = np.where(is_same, new.positions, names.index("")).astype(np.int32)
        return replace(new, names=names, positions=positions)

    def extra(old: Extra, new: Extra) -> Extra:
        cells = gathered(old.cells, np.arange(len(table)))
        if (is_same := agree(cells.codes().astype(np.int64) * len(Kind) + old.kinds)).all():
            return new
        return (new + Extra.blank(1)).take(np.where(is_same, np.arange(len(cut)), len(cut)))

    cut = replace(
        cut,
        speakers=labels(table.speakers, cut.speakers),
        languages=labels(table.languages, cut.languages),
        extras={name: extra(table.extras[name], new) for name, new in cut.extras.items()},
    )
    return with_speakers(cut, np.flatnonzero(order >= len(kept)))


def _id_of(table: Table, row: int) -> str:
    return table.rows([row]).ids[0]
