"""What the readers of timed files share."""

import math
import re
from collections.abc import Iterable
from itertools import pairwise

from fastio.corpus.table.tracks import ATTACHED, LOCAL
from fastio.errors import CorpusError

Label = tuple[float, float, str]
Labels = dict[str, list[Label]]
"""By track."""

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_ANONYMOUS = re.compile(r"(speaker|spkr?|talker|unknown)[\W_]*(\d{0,3}|[a-z])|s?\d\d?|[a-z]", re.I)
_LAST_MOMENT_SECONDS = 0.001
_UNSPACED = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff"
"""Chinese and Japanese, with their punctuation. Korean and Thai have spaces between phrases."""
_COMMON_MARKS = "\u2014\u2018-\u201d\u2026"
_SEAM = re.compile(f"[{_UNSPACED}][{_UNSPACED}{_COMMON_MARKS}]|[{_COMMON_MARKS}][{_UNSPACED}]")


def unreadable(where: str, line: int | str, problem: str) -> CorpusError:
    """`line` is a number, or a place in a JSON document."""
    place = f"line {line}" if isinstance(line, int) else line
    return CorpusError(
        f"{where}, {place}: {problem}. Mend the file, or pass timed=False to read no timed text"
    )


def seconds_in(text: str) -> float:
    """NaN unless it is a finite number, with a decimal point or comma."""
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return value if math.isfinite(value) else math.nan


def speaker_label(name: str) -> str:
    """A diarizer numbers the speakers of each recording afresh."""
    return LOCAL + name if _ANONYMOUS.fullmatch(name) else name


def words_of_last_cue(cues: list[Label], words: list[Label]) -> list[Label]:
    """Marks the words that are written without a space before them.

    A cue without any is one word, so that the words of a recording say all that its cues do.
    """
    start, end, text = cues[-1]
    words = _marked(start, end, text, words) if words else [cues[-1]]
    if len(cues) > 1 and adjoins(cues[-2][2], text):
        return [(*words[0][:2], ATTACHED + words[0][2]), *words[1:]]
    return words


def _marked(start: float, end: float, text: str, words: list[Label]) -> list[Label]:
    if words[-1][0] >= end > start:  # It has no length, and would fall to the next cue.
        last = max(start, end - _LAST_MOMENT_SECONDS)
        words = [(min(a, last), b, word) for a, b, word in words]
    if " ".join([word for _, _, word in words]) == text:
        return words
    marked, position = [], 0
    for a, b, word in words:
        is_attached = position > 0 and text.startswith(word, position)
        if (found := text.find(word, position)) >= 0:
            position = found + len(word)
        marked.append((a, b, ATTACHED + word if is_attached else word))
    return marked


def adjoins(earlier: str, later: str) -> bool:
    """Whether a line or cue follows another without a space."""
    return not later.isascii() and bool(_SEAM.match(earlier[-1:] + later[:1]))


def joined(texts: Iterable[str]) -> str:
    pairs = pairwise(["", *filter(None, texts)])
    return "".join(f" {b}" if a and not adjoins(a, b) else b for a, b in pairs)


def one_line(text: str) -> str:
    if text.isascii() or "\n" not in text:
        return " ".join(text.split())
    return joined(map(one_line, text.split("\n")))
