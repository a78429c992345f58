"""`Groups`: which rows may be which rows' references."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.augment.draws import Draws
from fastio.corpus import Corpus
from fastio.errors import SettingError

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_PICK_STREAM = -3
_MOST_REDRAWS = 16
_REDRAW_STEP = 2654435761  # A prime, so that redraws go through all members, far apart.
_FEWEST_TO_HALVE = 24
_MOST_PROBES = 8


@dataclass(frozen=True, eq=False)
class Groups:
    """Each array has a value for each row of a dataset."""

    own_group: Numbers
    drawn_group: Numbers
    """The one that its reference comes from. It is the row's own, unless that was halved."""
    is_member: Mask
    """Whether it may be a reference."""
    needs_reference: Mask
    allows_self: bool
    is_halved: bool = False
    """If so, the halves of a group are numbered `2 * n` and `2 * n + 1`."""

    def within(self, rows: Numbers) -> "Groups":
        """The same groups without any other row, so that none leaks across a split.

        A row whose half has nothing left for it is moved to draw from the other half.
        """
        is_inside = np.zeros(len(self.own_group), bool)
        is_inside[rows] = True
        inside = replace(
            self,
            is_member=self.is_member & is_inside,
            needs_reference=self.needs_reference & is_inside,
        )
        if not self.is_halved:
            return inside
        swapped = replace(inside, drawn_group=self.drawn_group ^ 1)
        is_moved = inside.needs_reference & (inside._others() < 1) & (swapped._choices() > 0)
        return replace(inside, drawn_group=self.drawn_group ^ is_moved)

    def is_of_other_half(self, row: int, reference: int) -> bool:
        return self.is_halved and self.own_group.item(reference) != self.drawn_group.item(row)

    def select(self, rows: Numbers) -> "Groups":
        """For a dataset of only these rows."""
        own, drawn = self.own_group[rows], self.drawn_group[rows]
        is_member, needs_reference = self.is_member[rows], self.needs_reference[rows]
        return Groups(own, drawn, is_member, needs_reference, self.allows_self, self.is_halved)

    def halved(self, corpus: Corpus) -> "Groups":
        """Each row of a large group draws from its shorter or its longer half, by the row's id.

        A plan allows for the longest reference that a row can draw, so this leaves less room empty.
        """
        own, sizes = self.own_group, np.diff(self._bounds)
        by_length = self.members[np.lexsort([corpus.durations[self.members], own[self.members]])]
        ranks = np.arange(len(by_length)) - self._bounds[own[by_length]]
        is_long = np.zeros(len(own), bool)
        is_long[by_length] = 2 * ranks >= sizes[own[by_length]]
        sides = np.array([zlib.crc32(name.encode(errors="replace")) & 1 for name in corpus.ids])
        is_split = sizes[own] >= _FEWEST_TO_HALVE
        halves, drawn = 2 * own + is_split * is_long, 2 * own + is_split * sides
        return replace(self, own_group=halves, drawn_group=drawn, is_halved=True)

    def lone_rows(self) -> Numbers:
        """Those that have nothing to draw."""
        return np.flatnonzero(self.needs_reference & (self._choices() < 1))

    def _others(self) -> Numbers:
        """How many other rows each can draw."""
        return np.asarray(np.diff(self._bounds)[self.drawn_group] - self._is_in_drawn_group)

    def _choices(self) -> Numbers:
        return np.asarray(self._others() + (self._is_in_drawn_group & self.allows_self))

    def refuse_lone_rows(self, corpus: Corpus) -> None:
        if len(rows := self.lone_rows()):
            first, would_do = corpus[int(rows[0])], self._is_in_drawn_group[rows].all()
            raise SettingError(
                f"{len(rows)} row(s) in training have no other of their group there to be their "
                f"reference, such as {first.path or first.id}. Split the corpus and make a "
                "dataset of each side, which leaves such rows out"
                + "; or pass Reference(allow_self=True), and they are their own"
                * bool(would_do)
            )

    @cached_property
    def members(self) -> Numbers:
        """Group by group."""
        members = np.flatnonzero(self.is_member)
        return members[np.argsort(self.own_group[members], kind="stable")]

    def pick(self, row: int, random_key: int, redraws: int = 0) -> int:
        """Another row of its group; the row itself only if that is allowed, or there is no other.

        `redraws` counts the earlier picks for this key that could not be used.
        """
        group, is_among_them = self.drawn_group.item(row), self._is_in_drawn_group.item(row)
        first, end = self._bounds.item(group), self._bounds.item(group + 1)
        others = end - first - is_among_them
        if redraws >= (most := min(others, _MOST_REDRAWS)):
            if (self.allows_self and is_among_them) or most < 1:
                return row
            redraws = most - 1  # The same bad one again, which costs the row.
        place = (Draws(random_key).below(_PICK_STREAM, others) + redraws * _REDRAW_STEP) % others
        # The last member stands in for the row itself.
        picked: int = self.members.item(first + place)
        return picked if picked != row else self.members.item(end - 1)

    def longest_picks(
        self,
        measure: Callable[[Numbers, Numbers], NDArray[np.number]],
        seconds: NDArray[Any],
    ) -> tuple[Numbers, Numbers]:
        """For each row, the reference that makes it longest; the row itself if it has none.

        The second array has those of the other half, or the same again where there is none.

        `measure` gives the lengths of rows with these references, and -1 where it cannot. It is
        tried on each member with one short row of its group, as more text can outweigh more audio.
        """
        members, groups = self.members, self.own_group[self.members]
        lengths = np.full(len(members), -1.0)
        by_seconds = np.lexsort([seconds, ~self.needs_reference | (seconds < 0), self.own_group])
        firsts = np.searchsorted(self.own_group[by_seconds], np.arange(len(self._bounds)))
        for attempt in range(_MOST_PROBES):  # The short row may be a bad one.
            places = firsts[groups] + attempt
            is_open = ~np.isin(groups, groups[lengths >= 0]) & (places < firsts[groups + 1])
            is_open[is_open] = self.needs_reference[by_seconds[places[is_open]]]
            if is_open.any():
                lengths[is_open] = measure(by_seconds[places[is_open]], members[is_open])
        rows = np.arange(len(seconds))
        ranked = np.append(members[np.lexsort([seconds[members], lengths, groups])], 0)

        def picks(drawn: Numbers, otherwise: Numbers) -> Numbers:
            ends = self._bounds[drawn + 1]
            places = ends - 1 - ((ranked[ends - 1] == rows) & (not self.allows_self))
            return np.where(places >= self._bounds[drawn], ranked[places.clip(0)], otherwise)

        usual = picks(self.drawn_group, rows)
        return usual, picks(self.drawn_group ^ self.is_halved, usual)

    @cached_property
    def _is_in_drawn_group(self) -> Mask:
        return np.asarray(self.is_member & (self.own_group == self.drawn_group))

    @cached_property
    def _bounds(self) -> Numbers:
        """Of each group in `members`."""
        count = max(self.own_group.max(initial=0), self.drawn_group.max(initial=0)) + 2
        return np.append(0, np.cumsum(np.bincount(self.own_group[self.members], minlength=count)))


def group_numbers(corpus: Corpus, by: Sequence[str]) -> Numbers:
    """Equal for rows that agree in all of these columns."""
    groups = np.zeros(len(corpus), np.int64)
    for column in by:
        numbers = _value_numbers(corpus, column)
        groups = np.unique(groups * (numbers.max() + 1) + numbers, return_inverse=True)[1]
    return groups


def _value_numbers(corpus: Corpus, by: str) -> Numbers:
    """A row without a value is known to belong with no other, so it has a number of its own."""
    if by in ("speaker", "language"):
        if (labels := corpus.table.speakers if by == "speaker" else corpus.table.languages) is None:
            raise SettingError(
                f"Reference draws by {by}, but the corpus names none; if any row will do, as in a "
                "corpus of one speaker, pass Reference(by=None)"
            )
        groups = np.array(labels.positions, np.int64)
        nameless = np.flatnonzero(np.array([not name for name in labels.names])[groups])
        groups[nameless] = len(labels.names) + np.arange(len(nameless))
        return groups
    values = corpus.extra_values(by, range(len(corpus)))
    if not all(value is None or isinstance(value, str | Real) for value in values):
        raise SettingError(f"cannot draw references by {by!r}: it holds more than names or numbers")
    numbers: dict[object, int] = {}
    names = ((row,) if value in (None, "") else value for row, value in enumerate(values))
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)
