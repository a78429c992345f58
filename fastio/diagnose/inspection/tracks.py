"""What the timed text holds, where it overlaps itself, and where it outlasts the audio."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Table
from fastio.corpus.table.tracks import CUES, WORDS, Seconds, Tracks
from fastio.corpus.timed.gathering import Found, Mask, overlapping, ticks
from fastio.diagnose.inspection.faults import Fault

_OVERLAP_SECONDS = 0.001
_OVERHANG_SECONDS = 0.1
_HARMFUL_OVERHANG_SECONDS = 0.5
_STEP_RECORDINGS = 64
_EXAMPLES = 5


def inspect_tracks(table: Table, seconds: Seconds) -> tuple[dict[str, Any], list[Fault]]:
    """`seconds` are those that each row decodes to."""
    if not table.tracks:
        return {}, []
    owners = table.column("recording").astype(np.int64)
    lengths = table.tracks.recording_seconds(owners)
    is_whole = np.isnan(table.column("offset"))
    lengths = np.where(is_whole & np.isfinite(seconds), seconds, lengths)
    recordings, firsts = np.unique(owners, return_index=True)
    own = recordings >= 0
    summaries = {
        name: _summary(table.tracks, name, recordings[own], lengths[firsts[own]])
        for name in table.tracks.names
    }
    return summaries, list(_cut_off(table, owners, lengths, seconds))


def _summary(tracks: Tracks, name: str, recordings: Indices, lengths: Seconds) -> dict[str, Any]:
    summary: dict[str, Any] = {"recordings": 0, "intervals": 0, "hours": 0.0}
    summary |= {kind: {"count": 0, "examples": []} for kind in ("overlaps", "past_the_end")}
    labels: set[str] = set()
    for first in range(0, len(recordings), _STEP_RECORDINGS):
        some = recordings[first : first + _STEP_RECORDINGS]
        always = np.full(len(some), np.inf)
        found = overlapping(tracks, name, some, -always, always)
        summary["recordings"] += len(np.unique(found.spans))
        summary["intervals"] += len(found)
        summary["hours"] += float((found.ends - found.starts).sum()) / 3600
        labels.update(found.labels)
        reach = np.maximum.accumulate(ticks(found.spans, found.ends))
        is_overlap = np.zeros(len(found), bool)
        is_overlap[1:] = ticks(found.spans, found.starts + _OVERLAP_SECONDS)[1:] < reach[:-1]
        is_late = found.ends > lengths[first + found.spans] + _OVERHANG_SECONDS
        _note(summary["overlaps"], is_overlap, found, tracks, some)
        _note(summary["past_the_end"], is_late, found, tracks, some)
    return summary | {"labels": len(labels)}


def _note(
    tally: dict[str, Any], chosen: Mask, found: Found, tracks: Tracks, owners: Indices
) -> None:
    tally["count"] += int(chosen.sum())
    shown = found.take(np.flatnonzero(chosen)[: _EXAMPLES - len(tally["examples"])])
    names = tracks.recording_names(owners[shown.spans])
    columns = names, shown.starts.tolist(), shown.ends.tolist(), shown.labels
    keys = ("recording", "start", "end", "label")
    tally["examples"] += [dict(zip(keys, each, strict=True)) for each in zip(*columns, strict=True)]


def _cut_off(table: Table, owners: Indices, lengths: Seconds, seconds: Seconds) -> Iterator[Fault]:
    """Rows that end with their recording, while their text goes on."""
    offsets = table.column("offset")
    rows = np.flatnonzero(np.nan_to_num(offsets) + seconds > lengths - _OVERHANG_SECONDS)
    latest = np.zeros(len(rows))
    for name in (CUES, WORDS):
        stops = np.where(np.isnan(offsets[rows]), np.inf, lengths[rows])
        starts = lengths[rows] - _OVERHANG_SECONDS
        found = overlapping(table.tracks, name, owners[rows], starts, stops)
        np.maximum.at(latest, found.spans, found.ends)
    for row, end in zip(rows.tolist(), latest.tolist(), strict=True):
        if end > lengths[row] + _HARMFUL_OVERHANG_SECONDS:
            cause = (
                f"its text is timed until {end:.2f} s, but the audio ends at {lengths[row]:.2f} s"
            )
            yield Fault(row, "text_past_the_end", cause)
