"""Gives a track's intervals the rows' own text, so that cutting a row never changes what it says.

An aligner drops case, punctuation and whatever it failed on, and the caller may have edited a text.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from difflib import Match, SequenceMatcher
from itertools import accumulate, pairwise

import numpy as np

from fastio.corpus.table.strings import Strings
from fastio.corpus.timed.gathering import Found, Mask, gathered, joined_labels, runs_of, ticks

_Piece = tuple[float, float, str, bool]
"""A start, an end, a text, and whether that follows the one before without a space."""

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which are matched by their characters."""
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_STEP_TOKENS = 400
_SURE_TOKENS = 10
"""So many in a row do not match by chance."""
_LAST_MOMENT_SECONDS = 0.001


def respelled(rows: Found, timed: Found) -> Found:
    """`timed`, but pieces of the rows' texts wherever those say something else.

    Both are sorted by their spans, and then by time. A row without text changes nothing.
    """
    firsts, reach = runs_of(rows)
    stops = np.append(firsts[1:], len(rows))
    middles = ticks(timed.spans, (timed.starts + timed.ends) / 2)
    runs = np.searchsorted(ticks(rows.spans[firsts], rows.starts[firsts]), middles, "right") - 1
    is_within = (runs >= 0) & (middles <= reach[stops - 1][runs])
    order = np.flatnonzero(is_within)[np.argsort(runs[is_within], kind="stable")]
    bounds = np.searchsorted(runs[order], np.arange(len(firsts) + 1))
    is_attached = timed.is_attached.copy()
    is_attached[order[bounds[:-1][rows.is_attached[firsts] & (np.diff(bounds) > 0)]]] = True
    timed = replace(timed, is_attached=is_attached)
    within = timed if np.array_equal(order, np.arange(len(timed))) else timed.take(order)
    heard = joined_labels(within.labels, within.is_attached, bounds)
    said = joined_labels(rows.labels, rows.is_attached, np.append(firsts, len(rows)))
    has_text = np.logical_and.reduceat(np.diff(rows.labels.bounds) > 0, firsts)
    is_kept = np.ones(len(timed), bool)
    spans: list[int] = []
    pieces: list[_Piece] = []
    for run in np.flatnonzero(has_text & _differ(said, heard)).tolist():
        # The words of rows that overlap come in another order.
        if stops[run] - firsts[run] > 1 and {*said[run].split()} == {*heard[run].split()}:
            continue
        is_kept[order[bounds[run] : bounds[run + 1]]] = False
        pieces += _of_rows(
            _pieces(rows, firsts[run], stops[run]), _pieces(within, bounds[run], bounds[run + 1])
        )
        spans += [rows.spans[firsts[run]]] * (len(pieces) - len(spans))
    if not pieces:
        return timed
    starts, ends, texts, follow = zip(*pieces, strict=True)
    both = timed.take(np.flatnonzero(is_kept)) + Found(
        np.array(spans), np.array(starts), np.array(ends), Strings.of(texts), np.array(follow)
    )
    return both.take(np.argsort(ticks(both.spans, both.starts), kind="stable"))


def _differ(some: Strings, others: Strings) -> Mask:
    is_other: Mask = np.diff(some.bounds) != np.diff(others.bounds)
    alike = np.flatnonzero(~is_other)
    some, others = gathered(some, alike), gathered(others, alike)
    places = np.flatnonzero(np.frombuffer(some.data, "u1") != np.frombuffer(others.data, "u1"))
    is_other[alike[np.searchsorted(some.bounds, places, "right") - 1]] = True
    return is_other


def _pieces(found: Found, first: int, stop: int) -> list[_Piece]:
    starts, ends, is_attached = (
        column[first:stop].tolist() for column in (found.starts, found.ends, found.is_attached)
    )
    texts = found.labels.pick(list(range(first, stop)))
    return list(zip(starts, ends, texts, is_attached, strict=True))


def _of_rows(rows: list[_Piece], labels: list[_Piece]) -> list[_Piece]:
    """Windows that overlap say the same there, and that is said once."""
    labels = [label for label in labels if _TOKEN.search(label[2])]
    starts = [label[0] for label in labels]
    reach = list(accumulate((label[1] for label in labels), max))
    pieces: list[_Piece] = []
    earlier: set[tuple[float, float, str]] = set()
    latest = 0.0
    for row in rows:
        near = labels[bisect_left(reach, row[0]) : bisect_left(starts, row[1])]
        near = [label for label in near if row[0] <= sum(label[:2]) / 2 <= row[1]]
        own = _of_row(row, near, is_alone=len(rows) == 1)
        later = [piece for piece in own if piece[:3] not in earlier]
        pieces += later if all(sum(piece[:2]) / 2 >= latest for piece in later) else own
        earlier.update(piece[:3] for piece in own)
        latest = max(latest, row[1])
    return pieces


def _of_row(row: _Piece, labels: list[_Piece], *, is_alone: bool) -> list[_Piece]:
    """Its text, cut where a label surely starts or ends; whole if the two have little in common."""
    start, end, text, is_attached = row
    tokens = list(_TOKEN.finditer(text))
    of_labels = [_TOKEN.findall(label[2]) for label in labels]
    said = [token[0].casefold() for token in tokens]
    heard = [token.casefold() for each in of_labels for token in each]
    matches = list(_matches(said, heard))
    # Where rows overlap, some labels are another's.
    if not matches or 2 * sum(match.size for match in matches) < len(heard if is_alone else said):
        return [row]
    label_at = {at: n for n, at in enumerate(accumulate(map(len, of_labels), initial=0))}
    cuts = [
        (a + n, label_at[b + n])
        for a, b, size in matches
        for n in range(size + 1)
        if b + n in label_at
    ]
    places = [0, *(_place_between(text, *pair) for pair in pairwise(tokens)), len(text)]
    pieces = []
    for (a, first), (b, stop) in pairwise([(0, 0), *cuts, (len(said), len(labels))]):
        if a == b:
            continue
        if first < stop:
            opens, closes = labels[first][0], max(label[1] for label in labels[first:stop])
        else:  # Words that have no times fill the gap where they lie.
            closes = labels[first][0] if first < len(labels) else end
            opens = min(labels[first - 1][1] if first else start, closes)
            opens = max(
                labels[first - 1][0] if first else 0, min(opens, end - _LAST_MOMENT_SECONDS)
            )
        follows = not text[places[a] - 1].isspace() if a else is_attached
        pieces.append((opens, closes, text[places[a] : places[b]].strip(), follows))
    return pieces


def _place_between(text: str, earlier: re.Match[str], later: re.Match[str]) -> int:
    """After the last space, so that an opening quote stays with its word."""
    return text.rfind(" ", earlier.end(), later.start()) + 1 or later.start()


def _matches(some: list[str], others: list[str]) -> Iterator[Match]:
    """A step at a time, since difflib's cost grows with the square of the length."""
    a, b, step = 0, 0, _STEP_TOKENS
    if some and some == others:
        yield Match(0, 0, a := len(some))
    while a < len(some) and b < len(others):
        matcher = SequenceMatcher(None, some[a : a + step], others[b : b + step], autojunk=False)
        found = [Match(a + i, b + j, size) for i, j, size in matcher.get_matching_blocks()[:-1]]
        if a + step >= len(some) and b + step >= len(others):
            yield from found
            return
        surest = max(reversed(found), key=lambda match: match.size, default=Match(a, b, 0))
        if surest.size < _SURE_TOKENS:
            step *= 2
        else:
            yield from (match for match in found if match <= surest)
            a, b, step = surest.a + surest.size, surest.b + surest.size, _STEP_TOKENS
