"""Timed transcripts in JSON: those of Whisper and its kin, and of YODAS v3."""

import json
import math
import re
from bisect import bisect_right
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
    words_of_last_cue,
)

Entry = Mapping[str, Any]

_TIME_KEYS = {
    "segments": "start",  # Whisper and WhisperX
    "transcription": "offsets",  # whisper.cpp
    "chunks": "timestamp",  # The pipeline of transformers
    "transcript": "start",  # YODAS v3
}
MAY_BE_TIMED = re.compile(
    rf'"({"|".join(_TIME_KEYS)})"\s*:\s*\[\s*[{{\]]|"task"\s*:\s*"transcribe"'
)
BARE_LIST = re.compile(
    r'[^{]{0,200}\[\s*\{(?![^{}]*"\w*(audio|file|path|wav)\w*"\s*:)[^{}]*"start"'
)
"""One whose entries name their audio is a manifest."""

_NUMBERS = (int, float)
_MAX_FIELD_CHARACTERS = 200
"""Each of a long recording's rows holds its fields, so a video's description is left out."""
_OPEN_WORD_SECONDS = 2.0
_OPEN_CUE_SECONDS = 30.0
"""The most that a word and a cue last where the file states no end."""


def as_document(content: Any) -> Entry:
    """With Whisper's `segments` for a bare list of them, or for the words of OpenAI's API."""
    if isinstance(content, list):
        return {"segments": content}
    if not isinstance(content, dict):
        return {}
    match content:
        case {"task": "transcribe", "words": [{"start": start}, *_]} if not content.get("segments"):
            # A segment grows to hold its words.
            whole = {"start": start, "end": start, "text": content.get("text")}
            return content | {"segments": [whole]}
    return content


def key_of(document: Entry) -> str | None:
    """That of the timed entries, if it has any."""
    for key, time in _TIME_KEYS.items():
        if isinstance(entries := document.get(key), list):
            if not entries and (key == "transcript" or not document.get("text")):
                return key
            if entries and isinstance(entries[0], dict) and time in entries[0]:
                return key if entries[0].keys() & {"text", "words", "speaker"} else None
    return None


def other_fields(document: Entry, *, is_long: bool) -> dict[str, Any]:
    """What else it says about the recording, whose length its header tells better."""
    timed = (key_of(document), "word_segments", "transcript", "duration")
    return {
        key: value
        for key, value in document.items()
        if key not in timed or (key == "transcript" and isinstance(value, str))
        if not is_long or len(json.dumps(value, ensure_ascii=False)) <= _MAX_FIELD_CHARACTERS
    }


def read(document: Entry, key: str, where: str) -> Labels:
    entries = document[key]
    labels: Labels = {CUES: [], WORDS: [], SPEAKERS: []}
    has_words = False
    if key == "segments" and "task" in document:
        entries = _with_words(entries, document.get("words") or [], where)
    for number, entry in enumerate(entries):
        following = entries[number + 1 : number + 2]
        try:
            if key == "transcript":
                cue, words = _caption(entry, following)
            else:
                cue, words = _segment(entry if key == "segments" else _as_segment(entry, key))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else f"{error}"
            raise unreadable(where, f"{key}[{number}]", problem) from None
        if cue[2]:
            labels[CUES].append(cue)
            labels[WORDS] += words_of_last_cue(labels[CUES], words)
            has_words = has_words or bool(words)
        if (speaker := entry.get("speaker")) is not None:
            labels[SPEAKERS].append((cue[0], cue[1], speaker_label(str(speaker))))
    kept = {CUES: True, WORDS: has_words, SPEAKERS: bool(labels[SPEAKERS])}
    return {name: found for name, found in labels.items() if kept[name]}


def _with_words(segments: list[Entry], words: list[Entry], where: str) -> list[Entry]:
    """OpenAI's API lists the words apart."""
    try:
        starts = [_time(segment, "start") for segment in segments[1:]] if words else []
        own: list[list[Entry]] = [[] for _ in segments]
        for word in words:
            own[bisect_right(starts, (_time(word, "start") + _time(word, "end")) / 2)].append(word)
        return [{"words": said, **segment} for segment, said in zip(segments, own, strict=True)]
    except (KeyError, TypeError):
        raise unreadable(where, "words", "each word and segment needs a start and an end") from None


def _time(entry: Entry, key: str) -> float:
    if type(value := entry[key]) not in _NUMBERS or not -1e12 < value < 1e12:
        raise TypeError(f"{key!r} is {value!r:.60}, not a time")
    seconds: float = value if value > 0 else 0.0
    return seconds


def _segment(entry: Entry) -> tuple[Label, list[Label]]:
    """Whisper's, in seconds. A word that WhisperX could not align fills the gap where it lies."""
    start = _time(entry, "start")
    has_duration = "end" not in entry and "duration" in entry
    end = start + _time(entry, "duration") if has_duration else max(start, _time(entry, "end"))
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
    text = entry.get("text") or " ".join(word for _, _, word in words)
    return (start, end, one_line(text)), words


def _as_segment(entry: Entry, key: str) -> Entry:
    if key == "transcription":
        start, end = (_time(entry["offsets"], side) / 1000 for side in ("from", "to"))
    else:
        start, end = entry["timestamp"]
    if end is None:  # The audio ended before the model did.
        end = start + _OPEN_CUE_SECONDS
    return {"start": start, "end": end, "text": entry["text"]}


def _word(word: Entry) -> str:
    return one_line(word["text" if "text" in word else "word"])


def _stated_span(word: Entry) -> tuple[float, float] | None:
    if any(word.get(key) is None or word[key] != word[key] for key in ("start", "end")):
        return None
    return (start := _time(word, "start")), max(start, _time(word, "end"))


def _caption(entry: Entry, following: list[Entry]) -> tuple[Label, list[Label]]:
    """YODAS's, in milliseconds. A word has only a start, which counts from its cue's."""
    first, longest = _time(entry, "start"), _OPEN_WORD_SECONDS
    if first % 1:
        raise ValueError(f"'start' is {first}, but this form of JSON counts whole milliseconds")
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
