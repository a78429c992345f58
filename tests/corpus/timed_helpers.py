"""Timed files as other tools write them."""

import json
import re

import pytest

from tests.corpus.helpers import write, write_clip

CUES = [(1.0, 3.5, "One two."), (4.0, 6.25, "Three, four!"), (20.0, 33.0, "Five six")]
WORDS = [
    *[(1.0, 2.0, "One"), (2.25, 3.5, "two."), (4.0, 5.0, "Three,"), (5.0, 6.25, "four!")],
    *[(20.0, 21.0, "Five"), (32.0, 33.0, "six")],
]
SECONDS = 36


def clock(seconds, mark=","):
    ms = round(seconds * 1000)
    return f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02}{mark}{ms % 1000:03}"


def srt(cues=CUES):
    blocks = (f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n" for n, (a, b, text) in enumerate(cues, 1))
    return "\n".join(blocks)


def vtt(cues=CUES):
    blocks = (f"\n{clock(a, '.')} --> {clock(b, '.')}\n{text}\n" for a, b, text in cues)
    return "WEBVTT\n" + "".join(blocks)


def within(cue, words):
    return [word for word in words if cue[0] <= word[0] and word[1] <= cue[1]]


def whisper(cues=CUES, words=WORDS, **fields):
    segments = [
        {"start": cue[0], "end": cue[1], "text": f" {cue[2]}"}
        | {"words": [{"word": f" {w}", "start": a, "end": b} for a, b, w in within(cue, words)]}
        for cue in cues
    ]
    text = "".join(each["text"] for each in segments)
    return json.dumps({"text": text, "segments": segments, **fields})


def yodas(cues=CUES, words=WORDS, **fields):
    def caption(cue):
        said = [{"t": round((a - cue[0]) * 1000), "w": f" {w}"} for a, _, w in within(cue, words)]
        return {"start": round(cue[0] * 1000), "text": cue[2], "words": said}

    return json.dumps({"transcript": cues and list(map(caption, cues)), **fields})


def textgrid(**tiers):
    """The short form."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, SECONDS, "<exists>"]
    lines.append(len(tiers))
    for name, labels in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, SECONDS, len(labels)]
        lines += [each for a, b, text in labels for each in (a, b, f'"{text}"')]
    return "\n".join(map(str, lines)) + "\n"


def ctm(name, words=WORDS, channel=1):
    return "".join(f"{name} {channel} {a} {b - a} {word}\n" for a, b, word in words)


def rttm(name, turns):
    return "".join(f"SPEAKER {name} 1 {a} {b - a} <NA> <NA> {s} <NA> <NA>\n" for a, b, s in turns)


def audacity(cues=CUES):
    return "".join(f"{a:.6f}\t{b:.6f}\t{text}\n" for a, b, text in cues)


def folder_of(root, files, seconds=SECONDS):
    """A file without content is a recording."""
    for seed, (name, content) in enumerate(files.items()):
        if content is None:
            write_clip(root / name, seconds, seed)
        else:
            write(root / name, content)
    return root


def spans(corpus):
    return [(row.offset, round(row.offset + row.duration, 6), row.text) for row in corpus]


def track(corpus, name, row=0):
    """All of it, in seconds of the row's recording."""
    [recording] = corpus.table.pick("recording", [row])
    found = corpus.table.tracks.between(name, recording, -1e9, 1e9)
    return found and [(start, end, untagged(label)) for start, end, label in found]


def untagged(speaker):
    return re.sub("~[0-9a-f]{6}/", "/", speaker)


def assert_same(found, expected):
    assert [label for _, _, label in found] == [label for _, _, label in expected]
    times = [[time for each in labels for time in each[:2]] for labels in (found, expected)]
    assert times[0] == pytest.approx(times[1], abs=1e-6)
