"""SRT and WebVTT, and the captions of YouTube that roll up a line at a time.

The usual parsers pass over a cue whose times they cannot read, and do not say on which line.
"""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from fastio.corpus.table.tracks import CUES, LOCAL, SPEAKERS, WORDS
from fastio.corpus.timed.labels import Label, Labels, one_line, unreadable, words_of_last_cue

_TIME = r"(?:\d{1,6}:)?\d{1,6}:[0-5]?\d(?:[.,]\d+)?"
_TIMES = re.compile(rf"({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_MEANT_AS_TIMES = re.compile(r"\S*\d:\d.*-->|-->\s*\d+:\d|\d+:\d+[:.,]\S*\W+\d+:\d+[:.,]\d")
_NO_CUE = re.compile(r"NOTE(\s|$)|(STYLE|REGION)$|WEBVTT")
_MOMENT = re.compile(rf"<({_TIME})>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>|^\[(SPEAKER_\d+)\]:")
_MARKUP = re.compile(
    rf"<rt>[^<]*|</?(?:[bcisuv]|font|lang|rt|ruby|span)(?:[.\s][^<>]*)?>|<{_TIME}>|\{{\\[^{{}}]*\}}"
    r"|^\[SPEAKER_\d+\]:",
    re.I,
)
_BREAK = re.compile(r"<br\s*/?>|\\N")
_ENTITY = re.compile(r"&#?\w+;")
_TIMES_CHARACTERS = 80
_FILLER_SECONDS = 0.0105


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    """With their markup, and with the blank ones."""


def read(text: str, where: str) -> Labels:
    cues = list(_cues([line.strip() for line in text.split("\n")], where))
    has_moments = bool(_MOMENT.search(text))
    if (has_moments and "><c>" in text) or any(map(_is_filler, cues, cues[1:])):
        cues = list(_unrolled(cues))
    labels: Labels = {CUES: [], WORDS: [], SPEAKERS: []}
    for start, end, lines in cues:
        marked = "\n".join(lines).strip()
        if said := _plain(marked):
            labels[CUES].append((start, end, said))
            if has_moments:
                labels[WORDS] += words_of_last_cue(labels[CUES], _words(start, end, marked))
            voices = dict.fromkeys(_plain(a or b) for a, b in _VOICE.findall(marked))
            labels[SPEAKERS] += [(start, end, LOCAL + voice) for voice in voices]
    return {name: found for name, found in labels.items() if found or name == CUES}


def _cues(lines: list[str], where: str) -> Iterator[_Cue]:
    timings, is_comment = [], False
    for place, line in enumerate(lines):
        if found := "-->" in line and _TIMES.fullmatch(line):
            timings.append((place, _seconds(found[1]), _seconds(found[2])))
            is_comment = False
        elif not line:
            is_comment = False
        elif is_comment or ((not place or not lines[place - 1]) and _is_comment(lines, place)):
            is_comment, lines[place] = True, ""
        elif _MEANT_AS_TIMES.match(line[:_TIMES_CHARACTERS]):
            expected = "expected times such as '00:01:02,500 --> 00:01:04,000'"
            raise unreadable(where, place + 1, f"{expected}, got {line[:60]!r}")
    first = timings[0][0] if timings else len(lines)
    before = [place for place in range(first) if lines[place]]
    is_numbered = bool(before) and lines[before[-1]].isdigit()
    if stray := [p for p in before if not (timings and (p == first - 1 or lines[p].isdigit()))]:
        raise unreadable(where, stray[0] + 1, f"{lines[stray[0]][:60]!r} has no times")
    for (place, start, end), (stop, _, _) in pairwise([*timings, (len(lines), 0, 0)]):
        if end < start:
            raise unreadable(where, place + 1, "the cue ends before it starts")
        filled = [each for each in range(place + 1, stop) if lines[each]]
        if stop < len(lines) and filled:
            last = filled[-1]
            is_name = last == stop - 1 and not lines[last - 1] and last > place + 2
            if is_name or (is_numbered and lines[last].isdigit()):
                filled.pop()
        for each in filled[1:] if is_numbered else ():
            if lines[each].isdigit() and not lines[each - 1]:
                raise unreadable(where, each + 1, f"cue {lines[each][:60]} has no times")
        yield _Cue(start, end, lines[place + 1 : filled[-1] + 1] if filled else [])


def _is_comment(lines: list[str], place: int) -> bool:
    """Or the header. The first line of a cue's text may follow a blank one too."""
    is_text = place >= 2 and "-->" in lines[place - 2] and not lines[place].startswith("NOTE")
    return not is_text and bool(_NO_CUE.match(lines[place]))


def _seconds(time: str) -> float:
    *larger, seconds = time.replace(",", ".").split(":")
    minutes = int(larger[-1]) + 60 * int(larger[0]) * (len(larger) - 1)
    return round(60 * minutes + float(seconds), 6)


def _plain(marked: str) -> str:
    text = _MARKUP.sub("", _BREAK.sub("\n", marked))
    return one_line(_ENTITY.sub(lambda found: html.unescape(found[0]), text))


def _is_filler(earlier: _Cue, cue: _Cue) -> bool:
    """It shows the last line again, for the moment in which that moves up."""
    is_brief = cue.end - cue.start < _FILLER_SECONDS and bool(earlier.lines and cue.lines)
    return is_brief and _plain(cue.lines[0]) == _plain(earlier.lines[-1])


def _unrolled(cues: list[_Cue]) -> Iterator[_Cue]:
    """Each cue without its upper line, if that only repeats what was said last."""
    latest = None
    for start, end, lines in cues:
        if lines and not _MOMENT.search(lines[0]) and _plain(lines[0]) == latest:
            lines = lines[1:]
        if said := list(filter(None, map(_plain, lines))):
            latest = said[-1]
            yield _Cue(start, end, lines)


def _words(start: float, end: float, marked: str) -> list[Label]:
    """Each lasts until the next moment that the cue states."""
    pieces = _MOMENT.split(marked)
    times = [start, *(min(max(_seconds(time), start), end) for time in pieces[1::2]), end]
    spans = zip(pairwise(times), map(_plain, pieces[::2]), strict=True)
    return [(a, max(a, b), word) for (a, b), word in spans if word]
