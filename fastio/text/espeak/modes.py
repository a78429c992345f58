"""The ways in which training recipes cut a transcript up for espeak-ng and join its answers."""

import re
import unicodedata
from typing import NamedTuple

from .library import Clause, Espeak

SENTENCE_BREAK = "\n"

# U+0001 opens a command to espeak-ng, U+0002 phoneme input, and U+0000 would end the text.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_LANGUAGE_FLAG = re.compile(r"\(.+?\)")
_STRESS_MARKS = re.compile("[ˈˌ'-]")


def _runs_of(marks: str, condition: str = "") -> re.Pattern[str]:
    """Splits a text at each run of marks with the whitespace around them, keeping the runs."""
    return re.compile(rf"(?=[\s{marks}])((?<!\s)\s*(?:{condition}[{marks}]\s*)+)")


_COQUI_RUNS = _runs_of(';:,.!?¡¿—…"«»“”')
# A point or comma between digits belongs to the number.
_PLAIN_RUNS = _runs_of(r';:,.!?¡¿—…"«»“”(){}\[\]', "(?!(?<=[0-9])[,.][0-9])")
_QUOTES_AND_BRACKETS = re.compile(r'[\s"«»“”(){}\[\]]+')

# espeak-ng's codes for the end of a clause, what Piper appends for each, and the marks behind them.
_TERMINATOR_BITS = 0xFFFFF
_ENDS_SENTENCE = 0x80000
_TERMINATORS = {
    0x80028: (".", ".\u06d4\u0701\u0704።᙮᠃᠉⳹⳾⸳⸼꓿꘎꛳︒﹒｡"),
    0x82028: ("?", "?\u037e\u061f\u0709፧᥅⁇❓❔⳺⳻꘏꛷︖﹖"),
    0x8302D: ("!", "!\u0703\u07f9᥄‼❕❗❢❣︕﹗"),
    0x41014: (", ", ",՝\u060c\u0702\u07f8༔፣᠂᠈⸲⸴⹁꓾꘍꛵︐︑﹐﹑､"),
    0x4001E: (": ", ":\u0706\u0707፥፦᠄꛴︓﹕"),
    0x4101E: ("; ", ";\u0387\u061b\u0708፤–—⁏⸵⸺⸻꛶︔︱︲﹔"),
    _ENDS_SENTENCE: ("", "։।෴།。．\u0700॥༎჻፨！？"),
    0: ("", "¡¿᠁…︙；、，："),
}
_TERMINATOR_OF_MARK = {mark: code for code, (_, marks) in _TERMINATORS.items() for mark in marks}


class Style(NamedTuple):
    mode: str
    punctuation: bool
    stress: bool
    language_flags: bool


class Transcriber:
    """Turns transcripts into IPA in one style."""

    def __init__(self, espeak: Espeak, style: Style) -> None:
        self._espeak = espeak
        self._style = style
        self._transcribe = {"plain": self._plain, "coqui": self._coqui, "piper": self._piper}[
            style.mode
        ]

    def __call__(self, text: str) -> str:
        text = _CONTROLS.sub(" ", text)
        return self._transcribe(text) if text.strip() else ""

    def _tidy(self, phonemes: str) -> str:
        if not self._style.language_flags and "(" in phonemes:
            phonemes = _LANGUAGE_FLAG.sub("", phonemes)
        return phonemes if self._style.stress else _STRESS_MARKS.sub("", phonemes)

    def _cut(self, text: str, runs: re.Pattern[str]) -> list[str]:
        """Pieces of text at the even places, and runs of punctuation between them."""
        return runs.split(text) if self._style.punctuation else [runs.sub(" ", text).strip()]

    def _coqui(self, text: str) -> str:
        parts = self._cut(text.strip(), _COQUI_RUNS)
        for place in range(0, len(parts), 2):
            clauses = self._espeak.spoken(parts[place]) if parts[place] else []
            parts[place] = "".join(self._tidy(each.phonemes).strip() for each in clauses)
        return "".join(parts).replace("_", "")

    def _plain(self, text: str) -> str:
        parts = self._cut(text.strip("\r\n"), _PLAIN_RUNS)
        pieces, runs = parts[::2], parts[1::2]
        phonemes = [self._plain_piece(piece) for piece in pieces]
        # Quotes and brackets do not interrupt speech, so the words around them are read together.
        first = 0
        for last in range(len(pieces)):
            goes_on = last < len(runs) and pieces[last] and pieces[last + 1]
            if not (goes_on and _QUOTES_AND_BRACKETS.fullmatch(runs[last])):
                if last > first:
                    span = slice(first, last + 1)
                    together = self._plain_piece(" ".join(pieces[span]))
                    phonemes[span] = _share_out(together, phonemes[span])
                first = last + 1
        line = phonemes[0]
        for run, following in zip(runs, phonemes[1:], strict=True):
            line = line.removesuffix(" ") + run + following
        return line

    def _plain_piece(self, piece: str) -> str:
        if not piece:
            return ""
        line = " ".join([each.phonemes for each in self._espeak.translated(piece) if each.phonemes])
        return self._tidy(line.strip().replace("  ", " ")).replace("_", "")

    def _piper(self, text: str) -> str:
        sentences = [""]
        for clause in self._espeak.terminated(text):
            code = (
                _infer_terminator(text, clause) if clause.terminator is None else clause.terminator
            )
            sentences[-1] += self._tidy(clause.phonemes)
            if self._style.punctuation:
                sentences[-1] += _TERMINATORS.get(code & _TERMINATOR_BITS, ("", ""))[0]
            elif not code & _ENDS_SENTENCE:
                sentences[-1] += " "
            if code & _ENDS_SENTENCE:
                sentences.append("")
        return unicodedata.normalize("NFD", SENTENCE_BREAK.join(sentences).rstrip(SENTENCE_BREAK))


def _share_out(together: str, alone: list[str]) -> list[str]:
    """Cuts `together` into as many words as each of `alone` has, if the counts agree."""
    counts = [len(phonemes.split()) for phonemes in alone]
    starts = [word.start() for word in re.finditer("[^ ]+", together)]
    if 0 in counts or sum(counts) != len(starts):
        return alone
    shares, begin, words = [], 0, 0
    for count in counts[:-1]:
        words += count
        shares.append(together[begin : starts[words] - 1])
        begin = starts[words]
    return [*shares, together[begin:]]


def _infer_terminator(text: str, clause: Clause) -> int:
    """The code that espeak-ng up to 1.52 keeps to itself, from how far it has read."""
    if clause.end_byte is None:
        read, otherwise = text, _ENDS_SENTENCE
    else:
        read, otherwise = text.encode()[: clause.end_byte].decode(errors="ignore")[:-1], 0
    words = read.rstrip()
    if read.count("\n", len(words)) > 1:
        otherwise = _ENDS_SENTENCE
    if words.endswith("..."):
        mark = "…"
    elif re.fullmatch("[.?!][,;:]", words[-2:]):  # As in "at 1 p.m., when".
        mark = words[-2]
    else:
        mark = words[-1:] if clause.phonemes else ""
    return _TERMINATOR_OF_MARK.get(mark, otherwise)
