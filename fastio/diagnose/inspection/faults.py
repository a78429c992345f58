"""Which rows are faulty, and why."""

import math
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.corpus import Corpus
from fastio.diagnose.inspection.clips import SILENT_AMPLITUDE, Clips

KINDS = (
    "missing",
    "unreadable",
    "silent",
    "clipped",
    "wrong_duration",
    "empty_transcript",
    "implausible_transcript",
    "lost_transcript",
    "text_past_the_end",
)

_CLIPPED_FRACTION = 1e-3
_DURATION_SLACK_SECONDS, _DURATION_SLACK_FRACTION = 0.5, 0.1

# Scripts differ several times in letters per second, so each language is held to its own median.
_MIN_ROWS_FOR_MEDIAN = 20
_RATE_FACTOR = 3.0
_SLOWEST_RATE, _FASTEST_RATE = 1.0, 40.0
_PAUSE_SECONDS = 5.0


class Fault(NamedTuple):
    row: int
    kind: str
    cause: str
    path: str = ""
    """Of the clip, if its row has several."""


def find_faults(corpus: Corpus, clips: Clips, letters: NDArray[np.int64] | None) -> list[Fault]:
    """`letters` is None for a corpus without transcripts."""
    faults = [*_audio_faults(corpus, clips)]
    if letters is not None:
        faults += _transcript_faults(corpus, clips.measures["seconds"], letters)
    return faults


def count_letters(corpus: Corpus) -> NDArray[np.int64] | None:
    """Letters, marks and digits in each transcript; None if no row has any text."""
    if not any(row.text for row in corpus):
        return None
    spoken = _Spoken()
    return np.fromiter((len(row.text.translate(spoken)) for row in corpus), np.int64, len(corpus))


class _Spoken(dict[int, int | None]):
    """A table for `str.translate` that deletes spaces, punctuation and symbols."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else None
        return self[code]


def _rows(mask: NDArray[np.bool_]) -> Iterator[int]:
    return map(int, np.flatnonzero(mask))


def _audio_faults(corpus: Corpus, clips: Clips) -> Iterator[Fault]:
    for row, failure in clips.failures.items():
        yield Fault(row, "missing" if failure.is_missing else "unreadable", failure.cause)
    seconds, amplitudes = clips.measures["seconds"], clips.measures["amplitude"]
    for row in _rows(np.isfinite(seconds) & (amplitudes < SILENT_AMPLITUDE)):
        level = f"{20 * math.log10(amplitudes[row]):.0f} dBFS" if amplitudes[row] else "zero"
        is_mean = clips.measures["channels"][row] > 1 and corpus[row].channel is None
        remedy = "; if its channels cancel, pick one with --channel" * bool(is_mean)
        yield Fault(row, "silent", f"its peak, as one channel, is {level}{remedy}")
    fractions = clips.measures["clipped_fraction"]
    for row in _rows(fractions >= _CLIPPED_FRACTION):
        yield Fault(row, "clipped", f"{fractions[row]:.1%} of its samples stay at full scale")
    stated = corpus.durations
    slack = np.maximum(_DURATION_SLACK_FRACTION * seconds, _DURATION_SLACK_SECONDS)
    for row in _rows(np.abs(stated - seconds) > slack):
        cause = f"stated as {stated[row]:.2f} s, but it decodes to {seconds[row]:.2f} s"
        yield Fault(row, "wrong_duration", cause)


def _transcript_faults(
    corpus: Corpus, seconds: NDArray[np.float64], letters: NDArray[np.int64]
) -> Iterator[Fault]:
    for row in _rows(letters == 0):
        yield Fault(row, "empty_transcript", "its transcript has no letter or digit")
    is_measured = (letters > 0) & (seconds > 0)
    numbering = corpus.language_map
    languages = np.fromiter(
        (numbering.get(row.language or "", -1) for row in corpus), np.int64, len(corpus)
    )
    for language in np.unique(languages[is_measured]):
        rows = np.flatnonzero(is_measured & (languages == language))
        rates = letters[rows] / seconds[rows]
        slowest, fastest, usual = _SLOWEST_RATE, _FASTEST_RATE, ""
        if len(rows) >= _MIN_ROWS_FOR_MEDIAN:
            median = float(np.median(rates))
            slowest = max(slowest, median / _RATE_FACTOR)
            fastest = min(fastest, median * _RATE_FACTOR)
            usual = f"; the median is {median:.1f}"
        is_sparse = seconds[rows] > letters[rows] / slowest + _PAUSE_SECONDS
        for position in _rows(is_sparse | (rates > fastest)):
            row = int(rows[position])
            cause = f"{letters[row]} letters in {seconds[row]:.2f} s are {rates[position]:.1f}"
            yield Fault(row, "implausible_transcript", f"{cause} a second{usual}")
