"""A column of speakers or languages, and the numbers that a model knows them by."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.strings import Indices
from fastio.errors import SettingError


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
    ) -> "Labels":
        if chosen is None:
            return cls(names, positions, _in_sorted_order(names), chosen=False)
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
        """One column after another, numbered afresh unless the caller chose the numbers."""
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
        return cls.numbered(kind, list(places), np.concatenate(positions), chosen or None)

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


def _in_sorted_order(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted(filter(None, names)))}
