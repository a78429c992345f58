"""A row's transcript as Whisper's timed segments, and the row that holds the text before it.

Tracks give only times. The text is always that of the rows, which the program may have normalised,
and of which it may have held some out.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from fastio.corpus import Corpus
from fastio.corpus.store.catalogue import precomputed_rows
from fastio.corpus.table.tracks import CUES, SLACK_SECONDS, WORDS, Interval
from fastio.errors import SettingError

_LETTER = re.compile(r"[^\W_]")


class Earlier(NamedTuple):
    row: int
    seconds: float = math.inf
    """How much of that row comes before, if the two overlap."""


def segments_of(corpus: Corpus, row: int, seconds: float = math.inf) -> list[Interval]:
    """Those of the row's first `seconds`: one for each cue or, without cues, for each clip."""
    [cues], [words] = (corpus.table.pick_intervals(track, [row]) for track in (CUES, WORDS))
    found: list[Interval] = []
    for _, start, end, text in corpus[row].parts:
        clip, latest = Interval(start, end, text.strip()), start
        for first, last, label in _of_clip(clip, cues or [], words or [], seconds):
            if label:  # Timestamps never go back, though cues may overlap.
                first = max(first, latest)
                latest = max(first, min(last, end, seconds))
                found.append(Interval(first, latest, label))
    return found


def _of_clip(
    clip: Interval, cues: list[Interval], words: list[Interval], seconds: float
) -> list[Interval]:
    own_cues, own_words = (_centred_in(clip.start, clip.end, each) for each in (cues, words))
    by_cue = _with_texts(own_cues, clip.label)
    if (not by_cue or seconds < clip.end) and (by_word := _with_texts(own_words, clip.label)):
        return _joined_by_cue(_centred_in(-math.inf, seconds, by_word), cues)
    if not by_cue and (spoken := own_words or own_cues):
        clip = clip._replace(start=spoken[0].start, end=max(each.end for each in spoken))
    return [
        each._replace(label=each.label.strip())
        for each in by_cue or [clip]
        if not each.end > seconds + SLACK_SECONDS
    ]


def _centred_in(start: float, end: float, intervals: Sequence[Interval]) -> list[Interval]:
    return [each for each in intervals if start <= (each.start + each.end) / 2 < end]


def _with_texts(intervals: list[Interval], text: str) -> list[Interval] | None:
    """Each with its own stretch of the text, if their letters are the same but for case."""
    if " ".join(each.label for each in intervals) == text:
        return [each._replace(label=f" {each.label}") for each in intervals]
    letters, own = list(_LETTER.finditer(text)), [_LETTER.findall(i.label) for i in intervals]
    folded = [letter.casefold() for each in own for letter in each]
    if not letters or folded != [letter[0].casefold() for letter in letters]:
        return None
    cuts = [0]
    for count in accumulate(map(len, own[:-1])):
        if 0 < count < len(letters):  # Punctuation stays on its side of a space.
            after, before = letters[count - 1].end(), letters[count].start()
            space = text.rfind(" ", after, before)
            cuts.append(space if space >= 0 else before)
        else:
            cuts.append(len(text) if count else 0)
    spans = pairwise([*cuts, len(text)])
    return [each._replace(label=text[a:b]) for each, (a, b) in zip(intervals, spans, strict=True)]


def _joined_by_cue(words: list[Interval], cues: list[Interval]) -> list[Interval]:
    starts, joined = [cue.start for cue in cues], []
    for _, group in groupby(words, lambda word: bisect_right(starts, (word.start + word.end) / 2)):
        own = list(group)
        text = "".join(word.label for word in own).strip()
        joined.append(Interval(own[0].start, max(word.end for word in own), text))
    return joined


def earlier_rows(corpus: Corpus) -> list[Earlier | None]:
    """For a span of a timed recording, the span that leads up to it.

    For any other row, the one before it with the same language, speaker and recording.
    """
    table, rows = corpus.table, range(len(corpus))
    parts = corpus.rows(rows).parts
    if precomputed_rows(table) and table.tracks and len(set(table.paths)) < len(table):
        raise SettingError(
            "a precomputed folder does not keep where its windows lie in their recordings; for "
            "prompts=, open the corpus itself, with that folder as its cache="
        )
    files = [own[0].source[:2] for own in parts]
    counts, blank = Counter(files), [""] * len(corpus)
    shared = [file if counts[file] > 1 else None for file in files]
    groups = zip(corpus.languages or blank, corpus.speakers or blank, shared, strict=True)
    columns = (table.pick(name, rows) for name in ("recording", "channel", "offset"))

    earlier: list[Earlier | None] = [None] * len(corpus)
    latest: dict[Any, Earlier] = {}
    spans: dict[tuple[int, int], list[tuple[float, float, int]]] = defaultdict(list)
    for row, group, seconds, recording, channel, offset in zip(
        rows, groups, corpus.durations.tolist(), *columns, strict=True
    ):
        if recording >= 0 and offset >= 0:
            spans[recording, channel].append((offset, offset + seconds, row))
        else:
            earlier[row], latest[group] = latest.get(group), Earlier(row)
    for (recording, _), own in spans.items():
        own.sort()
        first = 0
        for place, (start, _, row) in enumerate(own):
            # Of several that reach it, the one that starts first has the most text.
            while first < place - 1 and own[first][1] < start - SLACK_SECONDS:
                first += 1
            other_start, other_end, other = own[first]
            if other_start < start and not _has_text(corpus, recording, other_end, start):
                overlaps = other_end > start + SLACK_SECONDS
                earlier[row] = Earlier(other, start - other_start if overlaps else math.inf)
    return earlier


def _has_text(corpus: Corpus, recording: int, start: float, end: float) -> bool:
    between = corpus.table.tracks.between
    if (found := between(WORDS, recording, start, end)) is None:
        found = between(CUES, recording, start, end)
    return bool(_centred_in(start, end, found or ()))
