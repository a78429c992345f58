"""Rows that are spans of recordings: one for each cue, and what those share with windows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastio.corpus.notices import warn
from fastio.corpus.table.labels import Labels, place_names
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.table import Table
from fastio.corpus.table.tracks import CUES, SPEAKERS, Seconds
from fastio.corpus.timed.gathering import Found, Mask, gathered, has_track, overlapping
from fastio.errors import CorpusError

_SHORTEST_TURN_SECONDS = 0.1
"""Less of a speaker is the error of a diarizer's boundary."""
_STEP_ROWS = 1 << 16


def with_cue_rows(table: Table, unlisted: Indices, name: str) -> Table:
    """`unlisted` are the rows that no manifest gave. Those that are long are cut at their cues."""
    tracks, recordings = table.tracks, table.column("recording").astype(np.int64)
    seconds = tracks.recording_seconds(recordings)
    is_unlisted = np.isin(np.arange(len(table)), unlisted)
    long = np.flatnonzero(is_unlisted & ~np.isnan(seconds) & has_track(tracks, CUES, recordings))
    cues = overlapping(
        tracks, CUES, recordings[long], np.zeros(len(long)), np.full(len(long), np.inf)
    )
    ends = np.minimum(cues.ends, seconds[long][cues.spans])
    if (lost := np.flatnonzero(ends <= cues.starts)).size:
        [recording] = tracks.recording_names(recordings[long[cues.spans[lost[:1]]]])
        warn(
            f"{name}: left out {len(lost)} cues that have no length or start after the audio's "
            f"end, such as that of {recording!r} at {cues.starts[lost[0]]:.3f} s"
        )
    is_whole = ~np.isin(np.arange(len(table)), long[cues.spans])
    cues = replace(cues, spans=long[cues.spans], ends=ends).take(np.flatnonzero(ends > cues.starts))
    if not len(cues) and not is_whole.any():
        raise CorpusError(f"{name} has no rows, since none of its cues lies within the audio")
    if not is_whole.all():
        lacks_text = np.diff(cues.labels.bounds) == 0
        order, table = with_spans(table, np.flatnonzero(is_whole), cues, lacks_text, cues.spans)
        is_unlisted = np.append(is_unlisted[is_whole], np.ones(len(cues), bool))[order]
    skipped = table.provenance.skipped_rows + len(lost)
    table = replace(table, provenance=replace(table.provenance, skipped_rows=skipped))
    return with_speakers(table, np.flatnonzero(is_unlisted))


def with_spans(
    table: Table, kept: Indices, spans: Found, lacks_text: Mask, places: Indices
) -> tuple[Indices, Table]:
    """The `kept` rows, and a row for each span that is otherwise like the row that `spans` names.

    Each span stands where the row in `places` did. Also gives the order that puts them there.
    """
    rows = np.append(kept, spans.spans)
    order = np.argsort(np.append(kept, places), kind="stable")
    names = table.tracks.recording_names(table.values("recording", spans.spans))
    own = kept.tolist()
    ids = table.pick_ids(own, table.paths.pick(own), table.pick("offset", own))
    ids += [f"{name}@{start:.3f}" for name, start in zip(names, spans.starts.data, strict=True)]
    durations = np.round(spans.ends - spans.starts, 9)
    is_twin = (places[1:] == places[:-1]) & (abs(np.diff(spans.starts)) < 0.001)
    for place in np.flatnonzero(is_twin).tolist():
        ids[len(kept) + place + 1] += f"+{durations[place + 1]:.3f}"
    new: dict[str, Any] = {"offset": spans.starts, "duration": durations, "seconds": durations}
    new |= {"lacks_text": lacks_text, "is_cut": True}
    numbers = {
        name: np.append(
            before := table.values(name, kept),
            np.broadcast_to(values, len(spans)).astype(before.dtype),
        )[order]
        for name, values in new.items()
    }
    # An index's column has every row's seconds, and may have come from it.
    if not np.isnan(numbers["duration"]).any():
        del numbers["seconds"]
    if not numbers["lacks_text"].any():
        del numbers["lacks_text"]
    rest = table.without_numbers(*new, "id_folders", "id_suffixes")
    # The paths stand in for the texts, so that no text is copied only to be replaced.
    rest = replace(rest, texts=rest.paths, ids=None).take(rows[order])
    texts = gathered(table.texts, kept) + spans.labels if len(kept) else spans.labels
    return order, replace(
        rest,
        ids=Strings.of([ids[place] for place in order.data]),
        texts=texts if (np.diff(order) == 1).all() else gathered(texts, order),
        numbers={**rest.numbers, **numbers},
    )


def with_speakers(table: Table, rows: Indices) -> Table:
    """Gives those of `rows` that have no speaker that of the track, if only one speaks in them."""
    if SPEAKERS not in table.tracks.names:
        return table
    old = table.speakers or Labels([""], np.zeros(len(table), np.int32), {}, chosen=False)
    places = {name: place for place, name in enumerate(old.names)}
    positions = np.array(old.positions)
    rows = rows[positions[rows] == places.get("", -1)]
    for first in range(0, len(rows), _STEP_ROWS):
        some = rows[first : first + _STEP_ROWS]
        alone, names = _only_speakers(table, some)
        positions[some[alone]] = place_names(names, places)
    if (positions == np.asarray(old.positions)).all():
        return table
    # All the track's speakers are numbered, so that the parts of a split agree.
    everyone = Labels.numbered(
        "speaker", table.tracks.labels(SPEAKERS), positions, None, old.numbering
    )
    chosen = old.numbering if old.chosen else None
    speakers = Labels.numbered("speaker", list(places), positions, chosen, everyone.numbering)
    return replace(table, speakers=speakers)


def _only_speakers(table: Table, rows: Indices) -> tuple[Indices, list[str]]:
    """The places in `rows` of those in which one person speaks, and who that is."""
    offsets = table.values("offset", rows)
    starts: Seconds = np.nan_to_num(offsets)
    ends = np.nan_to_num(offsets + table.values("duration", rows), nan=np.inf)
    turns = overlapping(table.tracks, SPEAKERS, table.values("recording", rows), starts, ends)
    opens, closes = starts[turns.spans], ends[turns.spans]
    heard = np.minimum(turns.ends, closes) - np.maximum(turns.starts, opens)
    turns = turns.take(
        np.flatnonzero(heard >= np.minimum(_SHORTEST_TURN_SECONDS, (closes - opens) / 2))
    )
    if not len(turns):
        return turns.spans, []
    codes, firsts = turns.labels.codes(), np.flatnonzero(np.diff(turns.spans, prepend=-1))
    firsts = firsts[np.minimum.reduceat(codes, firsts) == np.maximum.reduceat(codes, firsts)]
    return turns.spans[firsts], turns.labels.pick(firsts.tolist())
