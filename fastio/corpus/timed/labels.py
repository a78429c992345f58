"""What the readers of timed files share."""

import math
import re

from fastio.corpus.table.tracks import ATTACHED, LOCAL
from fastio.errors import CorpusError

Label = tuple[float, float, str]
Labels = dict[str, list[Label]]
"""By track."""

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_ANONYMOUS = re.compile(r"(speaker|spkr?|talker|unknown)[\W_]*(\d{0,3}|[a-z])|s?\d\d?|[a-z]", re.I)
_LAST_MOMENT_SECONDS = 0.001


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


def words_of_cue(cue: Label, words: list[Label]) -> list[Label]:
    """Marks the words that the cue writes without a space before them.

    A cue without any is one word, so that the words of a recording say all that its cues do.
    """
    start, end, text = cue
    if not words:
        return [cue]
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


def one_line(text: str) -> str:
    return " ".join(text.split())
