"""Timed transcripts in JSON: those of Whisper and WhisperX, and of YODAS v3."""

import json
import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from fastio.corpus.table.tracks import CUES, SPEAKERS, WORDS
from fastio.corpus.timed.labels import (
    Label,
    Labels,
    one_line,
    speaker_label,
    unreadable,
    words_of_cue,
)

Entry = Mapping[str, Any]

MAY_BE_TIMED = re.compile(r'"(segments|transcript)"\s*:\s*\[\s*[{\]]')

_NUMBERS = (int, float)
_MAX_FIELD_CHARACTERS = 200
"""Each of a recording's rows holds its fields, so a video's description is left out."""
_OPEN_WORD_SECONDS = 2.0
_OPEN_CUE_SECONDS = 30.0
"""The most that a word and a cue last where the file states no end."""


def is_timed(document: Entry) -> bool:
    for key in ("segments", "transcript"):
        if isinstance(entries := document.get(key), list):
            if not entries:
                return key == "transcript" or not document.get("text")
            return isinstance(entries[0], dict) and "start" in entries[0]
    return False


def short_fields(document: Entry) -> dict[str, Any]:
    """What else it says about the recording, whose length its header tells better."""
    timed = ("segments", "word_segments", "transcript", "duration")
    return {
        key: value
        for key, value in document.items()
        if key not in timed and (key == "text" or len(json.dumps(value)) <= _MAX_FIELD_CHARACTERS)
    }


def read(document: Entry, where: str) -> Labels:
    """Of a document that `is_timed`."""
    key = "segments" if isinstance(document.get("segments"), list) else "transcript"
    entries = document[key]
    labels: Labels = {CUES: [], WORDS: [], SPEAKERS: []}
    has_words = False
    for number, entry in enumerate(entries):
        try:
            if key == "segments":
                cue, words = _segment(entry)
            else:
                cue, words = _caption(entry, entries[number + 1 : number + 2])
        except (KeyError, TypeError, AttributeError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else f"{error}"
            raise unreadable(where, f"{key}[{number}]", problem) from None
        if cue[2]:
            labels[CUES].append(cue)
            labels[WORDS] += words_of_cue(cue, words)
            has_words = has_words or bool(words)
        if (speaker := entry.get("speaker")) is not None:
            labels[SPEAKERS].append((cue[0], cue[1], speaker_label(str(speaker))))
    kept = {CUES: True, WORDS: has_words, SPEAKERS: bool(labels[SPEAKERS])}
    return {name: found for name, found in labels.items() if kept[name]}


def _time(entry: Entry, key: str) -> float:
    if type(value := entry[key]) not in _NUMBERS or not -1e12 < value < 1e12:
        raise TypeError(f"{key!r} is {value!r:.60}, not a time")
    seconds: float = value if value > 0 else 0.0
    return seconds


def _segment(entry: Entry) -> tuple[Label, list[Label]]:
    """Whisper's, in seconds. A word that WhisperX could not align fills the gap where it lies."""
    start = _time(entry, "start")
    end = max(start, _time(entry, "end"))
    said = [word for word in entry.get("words") or () if _word(word)]
    spans = [_stated_span(word) for word in said]
    words: list[Label] = []
    latest = start
    for place, (word, span) in enumerate(zip(said, spans, strict=True)):
        if span is None:
            stop = next((n for n in range(place, len(spans)) if spans[n]), len(spans))
            until = following[0] if stop < len(spans) and (following := spans[stop]) else end
            span = latest, latest + max(until - latest, 0) / (stop - place)
        words.append((*span, _word(word)))
        latest = span[1]
    start = min([start, *(word[0] for word in words)])
    end = max([end, *(word[1] for word in words)])
    return (start, end, one_line(entry.get("text") or "")), words


def _word(word: Entry) -> str:
    return one_line(word["text" if "text" in word else "word"])


def _stated_span(word: Entry) -> tuple[float, float] | None:
    if any(word.get(key) is None or word[key] != word[key] for key in ("start", "end")):
        return None
    return (start := _time(word, "start")), max(start, _time(word, "end"))


def _caption(entry: Entry, following: list[Entry]) -> tuple[Label, list[Label]]:
    """YODAS's, in milliseconds. A word has only a start, which counts from its cue's."""
    first, longest = _time(entry, "start"), _OPEN_WORD_SECONDS
    start = first / 1000
    said = [
        ((first + _time(word, "t")) / 1000, text)
        for word in entry.get("words") or ()
        if (text := word["w"].strip())
    ]
    next_start = _time(following[0], "start") / 1000 if following else math.inf
    next_start = next_start if next_start > start else math.inf
    if entry.get("end") is not None:
        end = _time(entry, "end") / 1000
    elif entry.get("duration") is not None:
        end = (first + _time(entry, "duration")) / 1000
    else:
        end = min(
            next_start, said[-1][0] + _OPEN_WORD_SECONDS if said else start + _OPEN_CUE_SECONDS
        )
    if said:  # An automatic caption stays on the screen while the next one is spoken.
        end = max(min(end, next_start), said[-1][0])
    # A word lasts until the next, but not through a pause.
    words = [
        (time, time if until < time else until if until < time + longest else time + longest, text)
        for (time, text), (until, _) in pairwise([*said, (end, "")])
    ]
    text = entry.get("text") or " ".join(word for _, word in said)
    return (start, max(start, end), one_line(text)), words
