"""Numbers a Mix's speakers and languages, so that a later dataset changes no earlier number."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastio.batching.ordering import Bits, Ints, random_bits
from fastio.corpus.store.columns import MappedNumbering
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import Strings
from fastio.dataset.clip_source import ClipSource
from fastio.errors import SettingError
from fastio.loader.mix.parts import Member
from fastio.loader.mix.remembering import numberings_key, remembered

KINDS = ("speaker", "language")
_MAX_SAVED_NAMES = 256

Numbers = Mapping[str, int]


@dataclass(frozen=True, eq=False)
class _Renumbered(Mapping[str, int]):
    """A corpus's numbering, translated. A dict of millions of speakers would take too much room."""

    own: Numbers
    own_numbers: Ints
    """Sorted."""
    joint_numbers: Ints

    def __len__(self) -> int:
        return len(self.own)

    def __iter__(self) -> Iterator[str]:
        return iter(self.own)

    def __getitem__(self, name: str) -> int:
        return int(self.joint_numbers[self.own_numbers.searchsorted(self.own[name])])


class Numbering:
    """Each dataset in turn keeps its own numbers if they are free, and else follows the highest.

    Args:
        members: In the order in which they joined.
        saved: By kind, numbers that come before all of theirs.
    """

    def __init__(self, members: Sequence[Member], saved: Mapping[str, Numbers]) -> None:
        self.members, self._saved = members, saved
        self._changed: dict[tuple[str, ClipSource], _Renumbered] = {}
        views = [member.view for member in members]
        self._sources = list(dict.fromkeys(source for view in views for source in view.sources))
        can_renumber = all(part.keeps_labels for view in views for part in view.parts)
        for kind in KINDS:
            columns = self._columns(kind)
            owns = {id(each.numbering): each.numbering for each in columns.values()}
            if len(owns) == 1 and not saved.get(kind):
                continue
            joint = dict(zip(owns, _joined([saved.get(kind, {}), *owns.values()])[1:], strict=True))
            for source, column in columns.items():
                if (changed := joint[id(column.numbering)]) is None:
                    continue
                if column.chosen or not can_renumber:
                    raise SettingError(
                        f"the parts of this Mix, or its saved state, number the {kind}s "
                        f"differently; give each corpus the same {kind}_map="
                    )
                self._changed[kind, source] = changed

    def numbered(self, sources: list[ClipSource]) -> list[ClipSource]:
        twins = {source: source for source in sources}
        for (kind, source), numbers in self._changed.items():
            corpus = twins[source].corpus
            column = replace(getattr(corpus.table, f"{kind}s"), numbering=numbers)
            changes: dict[str, Any] = {f"{kind}s": column}
            corpus = corpus.with_table(replace(corpus.table, **changes))
            twins[source] = replace(twins[source], corpus=corpus)
        return [twins[source] for source in sources]

    def joint_map(self, kind: str) -> dict[str, int]:
        numbers = dict(self._saved.get(kind, {}))
        for source, column in self._columns(kind).items():
            numbers.update(self._changed.get((kind, source), column.numbering).items())
        return numbers

    def small_maps(self) -> dict[str, dict[str, int]]:
        """Those that a state has room for."""
        maps = {}
        for kind in KINDS:
            sizes = [len(column.numbering) for column in self._columns(kind).values()]
            is_small = sizes and max(sizes) <= _MAX_SAVED_NAMES
            if is_small and len(numbers := self.joint_map(kind)) <= _MAX_SAVED_NAMES:
                maps[kind] = numbers
            elif kind in self._saved:  # The later numbers were worked out from these.
                maps[kind] = dict(self._saved[kind])
        return maps

    def digest(self, member: Member, kind: str) -> str | None:
        """Of a member's numbers, unless it has none."""
        digest, sources = hashlib.sha256(), member.view.sources
        columns = {source: each for source in sources if (each := _column(source, kind))}
        for source, column in columns.items():
            digest.update(f"{len(column.numbering)} ".encode())
            if (changed := self._changed.get((kind, source))) is not None:
                digest.update(changed.joint_numbers.astype("<i8").data)
        return digest.hexdigest()[:8] if columns else None

    def is_among(self, member: Member, kind: str, numbers: Numbers) -> bool:
        """Whether `numbers` has all of a member's names."""
        columns = filter(None, (_column(source, kind) for source in member.view.sources))
        return all(name in numbers for column in columns for name in column.numbering)

    def _columns(self, kind: str) -> dict[ClipSource, Labels]:
        return {source: each for source in self._sources if (each := _column(source, kind))}


def _column(source: ClipSource, kind: str) -> Labels | None:
    column: Labels | None = getattr(source.corpus.table, f"{kind}s")
    return column


def _hashes_and_numbers(numbering: Numbers) -> tuple[Bits, Ints]:
    if isinstance(numbering, MappedNumbering):
        names, numbers = numbering.columns()
    else:
        names, numbers = Strings.of(list(numbering)), np.array([*numbering.values()], np.int64)
    bounds = np.asarray(names.bounds, np.int64)
    sizes, data = np.diff(bounds), np.frombuffer(names.data, np.uint8, bounds[-1])
    places = np.arange(len(data)) - np.repeat(bounds[:-1], sizes)
    terms = random_bits(int(sizes.max(initial=0)), "names")[places] * (data.astype(np.uint64) + 1)
    return np.diff(np.append(np.uint64(0), np.cumsum(terms))[bounds]), numbers


def _joined(numberings: Sequence[Numbers]) -> list[_Renumbered | None]:
    """None for each that stays as it is."""
    key = numberings_key(numberings)
    pairs = remembered("numbers", key, partial(_own_and_joint, numberings), "<i8").reshape(2, -1)
    pieces = np.split(pairs, np.cumsum(list(map(len, numberings)))[:-1], axis=1)
    return [
        None if np.array_equal(own, joint) else _Renumbered(numbering, own, joint)
        for numbering, (own, joint) in zip(numberings, pieces, strict=True)
    ]


def _own_and_joint(numberings: Sequence[Numbers]) -> Ints:
    """`[2, names]`: each numbering's own numbers in order, and what they become."""
    hashes, owns = zip(*map(_hashes_and_numbers, numberings), strict=True)
    distinct, names = np.unique(np.concatenate(hashes), return_inverse=True)
    numbers, highest = np.full(len(distinct), -1), -1
    pairs, start = np.empty((2, len(names)), np.int64), 0
    for own in owns:
        span, order = slice(start, start := start + len(own)), np.argsort(own, kind="stable")
        own, places = own[order], names[span][order]
        is_new = numbers[places] < 0
        wanted = own[is_new]
        # Most datasets count from 0, so the first number alone usually shows the clash.
        if len(wanted) and (wanted[0] in numbers or np.isin(numbers, wanted).any()):
            wanted = highest + 1 + np.arange(len(wanted))
        numbers[places[is_new]] = wanted
        highest = max(highest, int(wanted.max(initial=-1)))
        pairs[:, span] = own, numbers[places]
    return pairs
