"""A column of speakers or languages, and the numbers that a model knows them by."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.strings import Indices
from fastio.errors import SettingError

Numbering = Mapping[str, int] | Callable[[list[str]], dict[str, int]]
"""Each name's number, or a function that gives those for the names in order of appearance."""

# Spreadsheets also write 120 as 120.00 or 1,20E+02.
_WHOLE_NUMBER = re.compile(r"\d{1,18}([.,]0+)?|\d([.,]\d+)?[eE]\+?\d{1,2}", re.ASCII)
# A longer number is somebody's id, and no place in a model's table.
_MAX_STATED_NUMBER = 999_999


@dataclass(frozen=True)
class Labels:
    names: list[str]
    """The distinct names; the empty one stands for rows that have none."""
    positions: NDArray[np.int32]
    """Each row's place in `names`."""
    numbering: dict[str, int]
    chosen: bool
    """Whether the numbering is the caller's, and so must never change."""

    @classmethod
    def numbered(
        cls,
        kind: str,
        names: list[str],
        positions: NDArray[np.int32],
        chosen: Mapping[str, int] | None,
        usual: Numbering | None = None,
    ) -> "Labels":
        """With the caller's `chosen` numbers, else the source's, else in sorted order."""
        if chosen is None:
            named = list(filter(None, names))
            numbering = usual(named) if callable(usual) else dict(usual or {})
            return cls(names, positions, _extended(numbering, named), chosen=False)
        for name, number in chosen.items():
            if not isinstance(number, Integral) or number < 0:
                raise SettingError(f"{kind}_map[{name!r}] must be an integer >= 0, got {number!r}")
        numbering = {str(name): int(number) for name, number in chosen.items()}
        used = {names[position] for position in np.unique(positions)}
        if unknown := sorted(used - {"", *numbering}):
            raise SettingError(
                f"{kind}_map has no number for {len(unknown)} of the corpus's {kind}s, such as "
                f"{', '.join(map(repr, unknown[:5]))}"
            )
        return cls(names, positions, numbering, chosen=True)

    @classmethod
    def join(
        cls, kind: str, parts: Sequence["Labels | None"], counts: Sequence[int]
    ) -> "Labels | None":
        """One column after another, numbered afresh if their own numbers disagree."""
        if not any(parts):
            return None
        places: dict[str, int] = {}
        positions = []
        chosen: dict[str, int] = {}
        for part, count in zip(parts, counts, strict=True):
            part = part or cls([""], np.zeros(count, np.int32), {}, chosen=False)
            positions.append(place_names(part.names, places)[part.positions])
            for name, number in part.numbering.items() if part.chosen else ():
                if chosen.setdefault(name, number) != number:
                    raise SettingError(
                        f"the {kind} {name!r} is number {chosen[name]} in one corpus and {number} "
                        f"in the other; give both the same {kind}_map"
                    )
        pairs = dict.fromkeys(
            pair for part in filter(None, parts) for pair in part.numbering.items()
        )
        kept = dict(list(pairs))
        agree = len(pairs) == len(kept) == len(set(kept.values()))
        everyone = kept if agree else _extended({}, kept)
        return cls.numbered(kind, list(places), np.concatenate(positions), chosen or None, everyone)

    def following(self, numbering: Mapping[str, int]) -> "Labels":
        """With another list's numbers. Names that it lacks come after all of its own."""
        return replace(self, numbering=_extended(numbering, filter(None, self.names)))

    @property
    def are_own_numbers(self) -> bool:
        return all(whole_number(name) == number for name, number in self.numbering.items())

    def name(self, row: int) -> str | None:
        return self.names[int(self.positions[row])] or None

    def all_names(self) -> list[str]:
        return [self.names[position] for position in self.positions.data]

    def pick_numbers(self, rows: Sequence[int]) -> list[int]:
        number, names, positions = self.numbering.get, self.names, self.positions.data
        return [number(names[positions[row]], -1) for row in rows]

    def take(self, rows: Indices) -> "Labels":
        return replace(self, positions=self.positions[rows])


def place_names(names: Iterable[str], places: dict[str, int]) -> NDArray[np.int32]:
    """Each name's value in `places`, which gains those that it lacks."""
    return np.array([places.setdefault(name, len(places)) for name in names], np.int32)


def whole_number(text: str) -> int | None:
    if not _WHOLE_NUMBER.fullmatch(text):
        return None
    return int(text) if text.isdigit() else round(float(text.replace(",", ".")))


def as_stated(names: list[str]) -> dict[str, int]:
    """A `Numbering` in which speaker `88` is number 88, if most names are such numbers."""
    numbers = {name: number for name in names if (number := whole_number(name)) is not None}
    if 2 * len(numbers) <= len(names) or max(numbers.values(), default=0) > _MAX_STATED_NUMBER:
        return {}
    return dict(sorted(numbers.items(), key=lambda pair: pair[1]))


def by_appearance(names: list[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


AS_STATED: dict[str, Numbering] = {"speaker": as_stated, "language": as_stated}


def _extended(numbering: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
    new = sorted(name for name in names if name not in numbering)
    first = max(numbering.values(), default=-1) + 1
    return {**numbering, **{name: number for number, name in enumerate(new, first)}}
