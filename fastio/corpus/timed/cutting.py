"""Where windows start and end within stretches of recordings, and what is said in them."""

from dataclasses import dataclass, replace

import numpy as np

from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.tracks import CUES, WORDS, Seconds, Tracks
from fastio.corpus.timed.gathering import (
    TICKS_PER_SECOND,
    TOUCHING_TICKS,
    Found,
    Mask,
    gathered,
    has_track,
    inside,
    joined_labels,
    overlapping,
    ranges,
    runs_of,
    ticks,
    with_seams,
)
from fastio.corpus.timed.spelling import respelled

_FULL_PAUSE_TICKS = 500_000
"""A pause of this length is as good a place to cut as the end of a cue."""
_SHORTEST_SECONDS = 0.02
_SHORTEST_TAIL_SECONDS = 0.1
_LONGEST_WORD_SECONDS, _LONGEST_WORD_BYTES = 1.0, 24
"""A longer label among words, if it has a space or so many bytes, is a phrase without times."""


@dataclass(frozen=True)
class Stretches:
    """Runs of rows between which nothing is said that they lack. Rows are sorted by time."""

    rows: Found
    """Each row's stretch, times and text."""
    lacks_text: Mask
    recordings: Indices
    """Of each stretch."""
    tracks: Tracks


@dataclass(frozen=True)
class Windows:
    spans: Found
    """Each one's first row, times and text."""
    last_rows: Indices
    lacks_text: Mask
    overlap_cuts: int = 0
    """How many end where someone else is still speaking."""


def at_pauses(stretches: Stretches, max_seconds: float) -> Windows:
    room = round(max_seconds * TICKS_PER_SECOND)
    units = _Units.of(stretches)
    for track in (CUES, WORDS):
        units = units.finer(stretches, track, room)
    units = units.without_repeats()
    found = units.found
    starts, reach = ticks(found.spans, found.starts), runs_of(found)[1]
    gaps = starts[1:] - reach[:-1]
    is_between_rows = ~units.is_word[1:] | ~units.is_word[:-1]
    scores = np.where(is_between_rows & (gaps >= -TOUCHING_TICKS), _FULL_PAUSE_TICKS, gaps)
    scores = np.concatenate([[0], np.minimum(scores, _FULL_PAUSE_TICKS), [_FULL_PAUSE_TICKS]])
    bounds = _cuts(starts, reach, scores, room)
    firsts = bounds[:-1]
    ends = np.maximum.reduceat(found.ends, firsts)
    opens = found.starts[firsts]
    ends = np.where(
        abs(ends - opens - max_seconds) < 2 / TICKS_PER_SECOND, opens + max_seconds, ends
    )
    # A word may have no length, but a row must.
    opens = np.where(ends > opens, opens, np.maximum(opens - _SHORTEST_SECONDS, 0))
    ends = np.where(ends > opens, ends, _SHORTEST_SECONDS)
    texts = joined_labels(found.labels, found.is_attached, bounds)
    first_rows = np.minimum.reduceat(units.first_rows, firsts)
    return Windows(
        Found(first_rows, opens, ends, texts, np.zeros(len(firsts), bool)),
        np.maximum.reduceat(units.last_rows, firsts),
        np.logical_or.reduceat(units.lacks_text, firsts),
        int((scores[bounds] < -TOUCHING_TICKS).sum()),
    )


def _cuts(starts: Indices, reach: Indices, scores: Indices, room: int) -> Indices:
    """Each window's first unit, and then the count. `scores[i]` rates a cut before unit `i`."""
    fitting = np.searchsorted(reach, starts + room, "right").data
    bounds, rated = [0], scores.data
    while (first := bounds[-1]) < len(starts):
        stop = max(fitting[first], first + 1)
        if rated[stop] < _FULL_PAUSE_TICKS:
            # The longest pause in the second half; an earlier one only to get clear of an overlap.
            for earliest in ((first + stop) // 2 + 1, first + 1):
                best = stop - int(scores[stop : earliest - 1 : -1].argmax())
                if rated[best] >= -TOUCHING_TICKS:
                    stop = best
                    break
        bounds.append(stop)
    return np.array(bounds)


@dataclass(frozen=True)
class _Units:
    """What is never cut: rows, or the cues or words of those that are too long."""

    found: Found
    first_rows: Indices
    last_rows: Indices
    lacks_text: Mask
    is_word: Mask

    @classmethod
    def of(cls, stretches: Stretches) -> "_Units":
        rows = np.arange(len(stretches.rows))
        return cls(stretches.rows, rows, rows, stretches.lacks_text, np.zeros(len(rows), bool))

    def take(self, rows: Indices) -> "_Units":
        return _Units(
            self.found.take(rows),
            self.first_rows[rows],
            self.last_rows[rows],
            self.lacks_text[rows],
            self.is_word[rows],
        )

    def finer(self, stretches: Stretches, track: str, room: int) -> "_Units":
        """With a track's intervals in place of each run of overlapping units that is too long."""
        found = self.found
        starts, (firsts, reach) = ticks(found.spans, found.starts), runs_of(found)
        stops = np.append(firsts[1:], len(found))
        if not len(long := np.flatnonzero(reach[stops - 1] - starts[firsts] > room)):
            return self
        owners = found.spans[firsts[long]]
        opens, closes = found.starts[firsts[long]], np.maximum.reduceat(found.ends, firsts)[long]
        new = inside(stretches.tracks, track, stretches.recordings[owners], opens, closes)
        # Rows that are cues already keep their own texts, which the caller may have changed.
        counts, present = np.bincount(new.spans, minlength=len(long)), (stops - firsts)[long]
        is_finer = (counts > present) | (
            (counts > 0) & (present == 1) & self._is_wider(new, opens, closes)
        )
        new = new.take(np.flatnonzero(is_finer[new.spans]))
        new = with_seams(new) if track == CUES else new
        if len(finer := np.flatnonzero(is_finer)):
            places, said = ranges(firsts[long[finer]], stops[long[finer]])
            new = respelled(replace(found.take(said), spans=finer[places]), new)
        runs = long[new.spans]
        starts_inside, ends_inside = (
            np.maximum(new.starts, opens[new.spans]),
            np.minimum(new.ends, closes[new.spans]),
        )
        both = _Units(
            found + replace(new, spans=owners[new.spans], starts=starts_inside, ends=ends_inside),
            np.append(self.first_rows, np.minimum.reduceat(self.first_rows, firsts)[runs]),
            np.append(self.last_rows, np.maximum.reduceat(self.last_rows, firsts)[runs]),
            np.append(self.lacks_text, np.diff(new.labels.bounds) == 0),
            np.append(self.is_word, np.full(len(new), track == WORDS)),
        )
        run_of = np.append(np.repeat(np.arange(len(firsts)), stops - firsts), runs)
        is_kept = np.append(~np.isin(run_of[: len(found)], long[is_finer]), np.ones(len(new), bool))
        kept = np.flatnonzero(is_kept)
        return both.take(kept[np.argsort(run_of[kept], kind="stable")])

    @staticmethod
    def _is_wider(new: Found, opens: Seconds, closes: Seconds) -> Mask:
        """Whether each span is longer than the intervals that were found in it."""
        seconds = np.bincount(new.spans, new.ends - new.starts, len(opens))
        return seconds < closes - opens - TOUCHING_TICKS / TICKS_PER_SECOND

    def without_repeats(self) -> "_Units":
        """A row that the corpus has twice is still said once."""
        found = self.found
        is_same = (
            (np.diff(found.spans) == 0) & (np.diff(found.starts) == 0) & (np.diff(found.ends) == 0)
        )
        twins = np.flatnonzero(is_same & ~self.is_word[1:]).tolist()
        repeats = [n + 1 for n in twins if found.labels.raw(n) == found.labels.raw(n + 1)]
        return self.take(np.delete(np.arange(len(found)), repeats)) if repeats else self


def on_grid(stretches: Stretches, max_seconds: float, hop_seconds: float) -> Windows:
    rows = stretches.rows
    firsts = np.flatnonzero(np.diff(rows.spans, prepend=-1))
    opens, closes = _whole(stretches, rows.starts[firsts], np.maximum.reduceat(rows.ends, firsts))
    # The last window is the first that reaches the end.
    counts = np.ceil(np.maximum(closes - opens - max_seconds, 0) / hop_seconds - 1e-9) + 1
    owners, numbers = ranges(np.zeros(len(firsts), np.int64), counts.astype(np.int64))
    starts: Seconds = (opens[owners] + numbers * hop_seconds).round(9)
    ends = np.minimum(starts + max_seconds, closes[owners])
    texts, lacks_text = _texts_on_grid(stretches, opens, closes, owners, starts, ends)
    is_scrap = (numbers > 0) & (ends - starts < min(_SHORTEST_TAIL_SECONDS, max_seconds / 2))
    kept = np.flatnonzero((ends > starts) & ~(is_scrap & (np.diff(texts.bounds) == 0)))
    spans = Found(firsts[owners], starts, ends, texts, np.zeros(len(starts), bool))
    last_rows = np.append(firsts[1:], len(rows))[owners] - 1
    return Windows(spans.take(kept), last_rows[kept], lacks_text[kept])


def _texts_on_grid(
    stretches: Stretches,
    opens: Seconds,
    closes: Seconds,
    owners: Indices,
    starts: Seconds,
    ends: Seconds,
) -> tuple[Strings, Mask]:
    """What each window says, and whether that is unknown. `owners` are their stretches."""
    tracks, recordings = stretches.tracks, stretches.recordings
    has_words = has_track(tracks, WORDS, recordings)
    by_cues = np.where(has_words, -1, recordings)
    said = overlapping(tracks, WORDS, recordings, opens, closes)
    if len(cues := overlapping(tracks, CUES, by_cues, opens, closes)):
        said += with_seams(cues)
        said = said.take(np.argsort(said.spans, kind="stable"))
    said = respelled(stretches.rows, said)
    first_ticks, end_ticks = ticks(owners, starts), ticks(owners, ends)

    sizes = np.diff(said.labels.bounds)
    spaces = np.flatnonzero(np.frombuffer(said.labels.data, np.uint8) == ord(" "))
    is_phrase = sizes > _LONGEST_WORD_BYTES
    is_phrase[np.searchsorted(said.labels.bounds, spaces, "right") - 1] = True
    is_phrase &= said.ends - said.starts > _LONGEST_WORD_SECONDS
    is_phrase |= ~has_words[said.spans]
    lacks_text = ~(has_words | has_track(tracks, CUES, by_cues))[owners]
    for chosen, before, after in (
        (is_phrase, first_ticks - TOUCHING_TICKS, first_ticks + TOUCHING_TICKS),
        (is_phrase, end_ticks - TOUCHING_TICKS, end_ticks + TOUCHING_TICKS),
        (sizes == 0, end_ticks, first_ticks),
    ):
        spans = said.spans[chosen]
        heard_until = ticks(spans, np.minimum(said.ends[chosen], closes[spans]))
        earlier = np.searchsorted(ticks(spans, said.starts[chosen]), before)
        lacks_text |= np.append(-1, np.maximum.accumulate(heard_until))[earlier] > after

    # A cue that outlasts the audio is heard in what there is of it.
    said_ends = np.where(is_phrase, np.minimum(said.ends, closes[said.spans]), said.ends)
    middles = ticks(said.spans, (said.starts + said_ends) / 2)
    order = np.argsort(middles, kind="stable")
    low, high = (np.searchsorted(middles, at, sorter=order) for at in (first_ticks, end_ticks))
    windows, places = ranges(low, np.where(lacks_text, low, high))
    # Each window's, in the order of their starts again.
    places = np.sort(windows * len(said) + order[places], kind="stable") % max(len(said), 1)
    bounds = np.searchsorted(windows, np.arange(len(starts) + 1))
    texts = joined_labels(gathered(said.labels, places), said.is_attached[places], bounds)
    return texts, lacks_text


def _whole(stretches: Stretches, opens: Seconds, closes: Seconds) -> tuple[Seconds, Seconds]:
    """Rows that are all the cues up to an end of their recording stand for the audio there too."""
    tracks, recordings = stretches.tracks, stretches.recordings
    seconds = tracks.recording_seconds(recordings)
    is_whole = ~np.isnan(seconds) & has_track(tracks, CUES, recordings)
    recordings, seconds = np.where(is_whole, recordings, -1), np.nan_to_num(seconds)
    is_new = np.diff(recordings, prepend=-2, append=-2) != 0
    firsts, lasts = (np.where(is_end, recordings, -1) for is_end in (is_new[:-1], is_new[1:]))
    is_first = (firsts >= 0) & ~is_spoken(tracks, CUES, firsts, np.zeros(len(opens)), opens)
    is_last = (lasts >= 0) & ~is_spoken(tracks, CUES, lasts, closes, seconds)
    return np.where(is_first, 0, opens), np.where(is_last, seconds, closes)


def is_spoken(
    tracks: Tracks, track: str, recordings: Indices, starts: Seconds, ends: Seconds
) -> Mask:
    """Whether each gap between rows holds an interval. One without a length never was a row."""
    found = inside(tracks, track, recordings, starts, ends)
    return np.bincount(found.spans[found.ends > found.starts], minlength=len(starts)) > 0
