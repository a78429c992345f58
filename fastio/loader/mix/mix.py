"""`Mix`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.dataset.clip_source import ClipSource
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.wrappers import MixedRows
from fastio.errors import SettingError
from fastio.loader.balance import Shares, group_shares, row_groups
from fastio.loader.mix.numbering import Numbering
from fastio.loader.mix.parts import Member, Part

_STEP_ROWS = 1 << 20


class Mix:
    """Datasets that each have a share of the audio, for `Loader(mix, steps=N)`.

    A part repeats no row until it has given all. `batch["source"]` names each row's part.

    Args:
        parts: A dict from names to speech datasets or other mixes; or one dataset, with `by`.
        shares: Of the audio's seconds: a dict with a number for each part, or an exponent from 0
            to 1 on each part's hours. By default they follow the hours.
        by: `"speaker"`, `"language"` or another column, whose values name the parts.

    Example:
        >>> mix = Mix({"read": audiobooks, "talk": podcasts}, {"read": 0.3, "talk": 0.7})
        >>> loader = Loader(mix, steps=100_000, max_batch_seconds=200)
    """

    def __init__(self, parts: Any, shares: Shares | None = None, *, by: str | None = None) -> None:
        if isinstance(parts, Mapping) == (by is not None):
            raise SettingError(
                "a Mix takes a dict from names to datasets or mixes, or else one dataset and "
                "by=, the column that names its parts"
            )
        if by is None:
            children = {name: _parts_of(name, each) for name, each in parts.items()}
        else:
            children = _groups_of(parts, by)
        # `all_parts` is for fastio's other modules.
        self.all_parts: list[Part] = _shared_out(children, 1 if shares is None else shares)
        for name, count in Counter(part.name for part in self.all_parts).items():
            if count > 1:
                raise SettingError(f"{count} parts of this Mix have the name {name!r}")
        self._members = list(dict.fromkeys(part.member for part in self.all_parts))
        self.numbering: Numbering | None = None

    def __repr__(self) -> str:
        return f"<Mix of {len(self.all_parts)} parts, {sum(self.hours.values()):,.1f} hours>"

    @property
    def shares(self) -> dict[str, float]:
        """Each innermost part's share of the whole, by its name in `batch["source"]`."""
        return {part.name: part.share for part in self.all_parts}

    @property
    def hours(self) -> dict[str, float]:
        """The audio in one pass of each innermost part."""
        return {part.name: part.total_seconds / 3600 for part in self.all_parts}

    @property
    def speaker_map(self) -> dict[str, int]:
        """Each speaker's number in batches. `load_state_dict` may change it."""
        return self.current_numbering().joint_map("speaker")

    @property
    def language_map(self) -> dict[str, int]:
        """The same for languages."""
        return self.current_numbering().joint_map("language")

    def current_numbering(self) -> Numbering:
        """Not part of the public API."""
        self.numbering = self.numbering or Numbering(self._members, {})
        return self.numbering

    def as_dataset(self) -> "MixDataset":
        """Not part of the public API."""
        return MixDataset(self, self._members)


class MixDataset(MixedRows):
    """The `dataset` of a Loader over a Mix."""

    def __init__(self, mix: Mix, members: list[Member]) -> None:
        super().__init__([member.view.dataset for member in members])
        self.mix, self.members = mix, members
        self.first_rows = dict(zip(members, [0, *self.cumulative_sizes], strict=False))
        self._names: dict[Member, dict[int, str]] = {member: {} for member in members}
        for part in mix.all_parts:
            self._names[part.member][part.group] = part.name
        if any("source" in source.declared.extras for source in self._sources()):
            raise SettingError(
                "a Mix names each row's part in batch['source'], so leave 'source' out of extra="
            )

    def part_name(self, member: int, row: int) -> str:
        own = self.members[member]
        return self._names[own][0 if own.groups is None else own.groups.item(row)]

    def numbered_sources(self) -> list[ClipSource]:
        return self.mix.current_numbering().numbered(self._sources())

    def _sources(self) -> list[ClipSource]:
        return [source for member in self.members for source in member.view.sources]


def _view_of(dataset: Any, description: str) -> SpeechView:
    if (view := SpeechView.of(dataset)) is None:
        raise SettingError(
            f"{description} must be a SpeechDataset, or a Subset or ConcatDataset of those; "
            f"got {type(dataset).__name__}"
        )
    return view


def _parts_of(name: Any, child: Any) -> list[Part]:
    if not isinstance(child, Mix):
        return [Part.measured(str(name), Member(_view_of(child, f"the part {name!r}")))]
    # Copies, so that one Mix can be listed twice.
    members = {part.member: replace(part.member) for part in child.all_parts}
    return [
        replace(part, name=f"{name}/{part.name}", member=members[part.member])
        for part in child.all_parts
    ]


def _groups_of(dataset: Any, column: str) -> dict[Any, list[Part]]:
    view = _view_of(dataset, "with by=, the first argument of a Mix")
    names, groups = row_groups(dataset, view, column)
    member = Member(view, groups.astype(np.min_scalar_type(len(names))))
    assert member.groups is not None
    return {
        name: [Part.measured(str(name), member, group, rows)]
        for group, (name, rows) in enumerate(zip(names, _rows_of(member.groups), strict=False))
        if len(rows)
    }


def _rows_of(groups: NDArray[Any]) -> list[NDArray[np.uint32]]:
    """Each group's rows, in four bytes each, without sorting all of them at once."""
    steps = [slice(start, start + _STEP_ROWS) for start in range(0, len(groups), _STEP_ROWS)]
    count = int(groups.max(initial=0)) + 1
    counts = np.array([np.bincount(groups[step], minlength=count) for step in steps], np.int64)
    ends = np.cumsum(counts.T).reshape(count, len(steps))
    rows = np.empty(len(groups), np.uint32)
    for number, step in enumerate(steps):
        shifts = np.repeat(ends[:, number] - np.cumsum(counts[number]), counts[number])
        rows[shifts + np.arange(len(shifts))] = np.argsort(groups[step], kind="stable") + step.start
    return np.split(rows, ends[:-1, -1]) if steps else []


def _shared_out(children: Mapping[Any, list[Part]], shares: Shares) -> list[Part]:
    seconds = {
        name: math.fsum(part.total_seconds for part in parts if part.share)
        for name, parts in children.items()
    }
    if isinstance(shares, list | tuple):
        raise SettingError("the shares of a Mix are a dict by the parts' names, or an exponent")
    given = group_shares("part", shares, seconds, "this Mix")
    if not isinstance(shares, Mapping):
        given = {name: share * bool(seconds[name]) for name, share in given.items()}
    for name in children:
        if given[name] and not seconds[name]:
            raise SettingError(f"this Mix gives a share to the part {name!r}, which has no row")
    if not (whole := math.fsum(given[name] for name in children)):
        raise SettingError("a Mix needs a part with rows, and with a share above 0")
    return [
        replace(part, share=part.share * float(given[name]) / whole)
        for name, parts in children.items()
        for part in parts
    ]
