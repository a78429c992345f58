"""Timed files with a line for each label: NIST's CTM and RTTM, and Audacity's labels."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fastio.corpus.table.tracks import CUES, PHONES, SPEAKERS, WORDS
from fastio.corpus.timed.labels import (
    Label,
    Labels,
    one_line,
    seconds_in,
    speaker_label,
    unreadable,
)

Channels = dict[str, Labels]
"""A recording's tracks, by the file's name for each channel."""

AUDACITY_START = re.compile(r"\s*(\d+(?:[.,]\d+)?)\t(\d+(?:[.,]\d+)?)(\t|\s*$)", re.M)

_RTTM_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT"),
    *("IP", "SU", "CB", "A/P", "SPEAKER", "SPKR-INFO"),
}
_KALDI_GAP = "<eps>"
_FIELD = re.compile(r"[^ \t]+")


def read_ctm(text: str, where: str, name: str) -> dict[str, Channels]:
    """By recording. The labels are words, unless the file's `name` says that they are phones."""
    track = PHONES if re.search(r"(^|[\W_])phone(me)?s?[\W_]", name, re.I) else WORDS
    found: dict[str, Channels] = defaultdict(lambda: defaultdict(lambda: {track: []}))
    for line, fields in _lines(text):
        if len(fields) < 5 or not (span := _span(*fields[2:4])):
            raise _unexpected(where, line, "RECORDING CHANNEL START DURATION WORD", fields)
        labels = found[fields[0]][fields[1]][track]
        if fields[4] != _KALDI_GAP:
            labels.append((*span, fields[4]))
    return found


def read_rttm(text: str, where: str) -> dict[str, Channels]:
    """By recording: who speaks and, where the file has them, the words."""
    found: dict[str, Channels] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for line, fields in _lines(text):
        kind = fields[0].upper()
        if kind in _RTTM_TYPES - {"SPEAKER", "LEXEME"}:
            continue
        # Tools write a recording's name as it is, with any spaces.
        extra = max(len(fields) - 10, 0)
        if (
            kind not in _RTTM_TYPES
            or len(fields) < 8
            or not (span := _span(*fields[3 + extra :][:2]))
        ):
            form = "SPEAKER RECORDING CHANNEL START DURATION <NA> <NA> NAME"
            raise _unexpected(where, line, form, fields)
        tracks = found[" ".join(fields[1 : 2 + extra])][fields[2 + extra]]
        if kind == "SPEAKER":
            tracks[SPEAKERS].append((*span, speaker_label(fields[7 + extra])))
        else:
            tracks[WORDS].append((*span, fields[5 + extra]))
    return found


def on_channel(channels: Channels, channel: int) -> Labels:
    """The tracks of a channel that is counted from 0; for -1, those of all."""
    first = 0 if "0" in channels else 1
    sides = {"a": 0, "b": 1, **{str(first + n): n for n in range(len(channels) + 1)}}
    # Tools that know nothing of channels write one number in every line.
    is_for_all = channel < 0 or (len(channels) == 1 and {*channels} <= {"0", "1"})
    labels: Labels = {}
    for name, tracks in channels.items():
        for track, found in tracks.items():
            is_heard = is_for_all or sides.get(name.lower(), channel) == channel
            labels.setdefault(track, []).extend(found if is_heard else ())
    return labels


def read_audacity(text: str, where: str) -> Labels:
    cues: list[Label] = []
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip() or content.startswith("\\"):  # The latter has a label's frequencies.
            continue
        first, last, label, *_ = *content.split(None, 2), "", ""
        if not 0 <= (start := seconds_in(first)) <= (end := seconds_in(last)):
            raise _unexpected(where, line, "START END LABEL", content.split())
        cues.append((start, end, one_line(label)))
    return {CUES: cues}


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip() and not content.lstrip().startswith((";", "#")):
            yield line, _FIELD.findall(content.strip())


def _span(start: str, duration: str) -> tuple[float, float] | None:
    first, seconds = seconds_in(start), seconds_in(duration)
    return (first, round(first + seconds, 9)) if first >= 0 and seconds >= 0 else None


def _unexpected(where: str, line: int, form: str, fields: list[str]) -> Exception:
    return unreadable(where, line, f"expected {form!r}, got {' '.join(fields)[:80]!r}")
