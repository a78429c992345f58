"""Praat's TextGrid. Its long and short forms have the same values, and differ in what lies between.

praatio reads only from a path, and so not from a shard, and its errors name no line.
"""

import math
import re
from itertools import islice

from fastio.corpus.table.tracks import PHONES, WORDS
from fastio.corpus.timed.labels import Label, Labels, seconds_in, unreadable
from fastio.errors import CorpusError

_VALUE = re.compile(
    r'\[[^\]\n"]*\]|![^\n]*|("[^"]*(?:""[^"]*)*"|<\w+>|(?<![^\s=])[-+.\d][^\s"]*)',
)
# The Montreal Forced Aligner writes `ann - words` where a recording has several speakers.
_USUAL_TIERS = {
    WORDS: re.compile(r"(.* - )?words?", re.I),
    PHONES: re.compile(r"(.* - )?phones?", re.I),
}


class _Values:
    def __init__(self, text: str, where: str) -> None:
        self._text, self._where = text, where
        self._values: list[str] = [*filter(None, _VALUE.findall(text)), ""]
        self._place = -1

    def next(self) -> str:
        """Empty at the end."""
        self._place += 1
        return self._values[self._place]

    def text(self, what: str) -> str:
        if not (value := self.next()).startswith('"'):
            raise self.unexpected(f"{what} in quotes")
        return value[1:-1].replace('""', '"').strip()

    def number(self, what: str) -> float:
        if math.isnan(value := seconds_in(self.next())):
            raise self.unexpected(what)
        return value

    def unexpected(self, what: str) -> CorpusError:
        """About the latest value."""
        starts = (found.start() for found in _VALUE.finditer(self._text) if found[1])
        start = next(islice(starts, self._place, None), len(self._text.rstrip()))
        got = repr(value[:60]) if (value := self._values[self._place]) else "the end of the file"
        line = self._text.count("\n", 0, start) + 1
        return unreadable(self._where, line, f"expected {what}, got {got}")


def read(text: str, where: str) -> Labels:
    values = _Values(text, where)
    for expected in ("ooTextFile", "TextGrid"):
        if not values.next().startswith(f'"{expected}'):
            raise values.unexpected(f'"{expected}"')
    values.number("the start")
    values.number("the end")
    if (has_tiers := values.next()) not in ("<exists>", "<absent>"):
        raise values.unexpected("<exists>")
    tiers: Labels = {}
    for number in range(
        int(values.number("the number of tiers")) if has_tiers == "<exists>" else 0
    ):
        if (kind := values.text("a tier's class")) not in ("IntervalTier", "TextTier"):
            raise values.unexpected('"IntervalTier" or "TextTier"')
        name = values.text("a tier's name")
        if not name or name in tiers:
            name = f"{name or 'tier'}_{number + 1}"
        tiers[name] = _tier(values, has_ends=kind == "IntervalTier")
    if values.next():
        raise values.unexpected("no more intervals than the tier's size says")
    for track, pattern in _USUAL_TIERS.items():
        if track not in tiers and (names := list(filter(pattern.fullmatch, tiers))):
            tiers[track] = [label for name in names for label in tiers[name]]
    return tiers


def _tier(values: _Values, *, has_ends: bool) -> list[Label]:
    values.number("the tier's start")
    values.number("the tier's end")
    labels = []
    for _ in range(int(values.number("the tier's size"))):
        start = end = values.number("a time")
        if has_ends and (end := values.number("an interval's end")) < start:
            raise values.unexpected(f"an end after {start}")
        if label := values.text("a label"):
            labels.append((start, end, label))
    return labels
