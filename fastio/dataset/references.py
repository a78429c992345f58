"""`Reference`: a second clip for each row, such as another of its speaker's."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from fastio.augment.base import check_number
from fastio.augment.draws import Draws
from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.limits import Limits
from fastio.pipeline import Outputs
from fastio.pipeline.segments import aligned_segment, common_unit
from fastio.storage import remote

Numbers = NDArray[np.int64]

_PICK_STREAM, _CROP_STREAM = -3, -5
_MOST_REDRAWS = 16
_REDRAW_STEP = 2654435761  # A prime, so that redraws go through all members, far apart.


@dataclass(frozen=True)
class Reference:
    """For `SpeechDataset(reference=...)`: each audio or feature key `k` gains `reference_k`.

    Args:
        by: The column that a row shares with its reference, which is drawn anew in each epoch.
            None draws from all the other rows.
        max_seconds: A longer reference is cropped to this, at a random place.
        column: A column that names each row's reference file, in place of a drawn row.
        allow_self: A row that has no other in its group is its own reference, and not left out.

    Example:
        >>> SpeechDataset("LibriTTS", features="f5", reference=Reference(max_seconds=6))
    """

    by: str | None = "speaker"
    max_seconds: float | None = None
    column: str | None = None
    allow_self: bool = False

    def __post_init__(self) -> None:
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, 0.01, 3600)
        if not all(name is None or isinstance(name, str) for name in (self.by, self.column)):
            raise SettingError(f"by and column are the names of columns, got {self}")


def reference_outputs(reference: Reference, own: Outputs) -> Outputs:
    """The row's own waveforms and features, after only those transforms that are not random."""
    crop = None
    if reference.max_seconds is not None:
        unit = common_unit(own.rates)
        samples = max(math.floor(reference.max_seconds * own.rates[0] / unit + 1e-9), 1) * unit
        crop = aligned_segment(samples, own.features, own.rates, {})
        crop = crop._replace(step=unit, fill=None)
    return Outputs(
        own.rates,
        own.features,
        own.waveforms,
        chain=own.chain.fixed_part(),
        segment=crop,
        resampler=own.resampler,
    )


def crop_keys(random_keys: Sequence[int]) -> list[int]:
    return [Draws(key).branch(_CROP_STREAM).key for key in random_keys]


class Groups:
    """The rows that may be each other's references."""

    def __init__(
        self, group_of_row: Numbers, is_member: NDArray[np.bool_], allows_self: bool
    ) -> None:
        self._group_of_row, self._is_member = group_of_row, is_member
        self._allows_self = allows_self
        members = np.flatnonzero(is_member)
        self._members = members[np.argsort(group_of_row[members], kind="stable")]
        sizes = np.bincount(group_of_row[members], minlength=group_of_row.max() + 1)
        self._bounds = np.append(0, np.cumsum(sizes))

    @classmethod
    def of(cls, corpus: Corpus, reference: Reference) -> "Groups":
        numbers = _group_numbers(corpus, reference.by)
        return cls(numbers, corpus.durations > 0, reference.allow_self)

    def within(self, rows: Numbers) -> "Groups":
        """The same groups without any other row, so that none leaks across a split."""
        is_inside = np.zeros(len(self._group_of_row), bool)
        is_inside[rows] = True
        return Groups(self._group_of_row, self._is_member & is_inside, self._allows_self)

    def lone_rows(self) -> Numbers:
        """Those that have no other row to draw, unless they may be their own."""
        is_lone = (np.diff(self._bounds) == 1) & (not self._allows_self)
        return np.asarray(self._members[self._bounds[:-1][is_lone]])

    def refuse_lone_rows(self, corpus: Corpus) -> None:
        if len(rows := self.lone_rows()):
            raise SettingError(
                f"{len(rows)} row(s) in training have no other of their group there to be their "
                f"reference, such as {corpus[int(rows[0])].path}. Split the corpus and make a "
                "dataset of each side, which leaves such rows out; or pass "
                "Reference(allow_self=True), and they are their own"
            )

    @property
    def members(self) -> Numbers:
        return self._members

    def pick(self, row: int, random_key: int, redraws: int = 0) -> int:
        """Another row of its group; the row itself only if that is allowed, or it is unreadable.

        `redraws` counts the earlier picks for this key that could not be read.
        """
        group = self._group_of_row.item(row)
        first, end = self._bounds.item(group), self._bounds.item(group + 1)
        others = end - first - 1
        if redraws >= (most := min(others, _MOST_REDRAWS)):
            if self._allows_self or most < 1:
                return row
            redraws = most - 1  # The same bad one again, which costs the row.
        place = (Draws(random_key).below(_PICK_STREAM, others) + redraws * _REDRAW_STEP) % others
        # The last member is never drawn, and stands in for the row itself.
        picked = self._members.item(first + place)
        return picked if picked != row else self._members.item(end - 1)


def _group_numbers(corpus: Corpus, by: str | None) -> Numbers:
    """A row without a value is known to belong with no other, so it is a group of its own."""
    if by is None:
        return np.zeros(len(corpus), np.int64)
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


def named_files(corpus: Corpus, column: str, limits: Limits) -> tuple[Corpus, Numbers]:
    """The distinct files that a column names, and each row's among them.

    A relative path starts where the row's own does.
    """
    table, numbers, picks = corpus.table, dict[str, int](), []
    cells = corpus.extra_values(column, range(len(corpus)))
    for row, (cell, root) in enumerate(zip(cells, table.column("root").tolist(), strict=True)):
        if not isinstance(cell, str) or not cell:
            raise SettingError(
                f"{corpus[row].path}: its {column!r} is {cell!r}, not the path of a reference clip"
            )
        path = os.path.expanduser(cell.replace("\\", "/"))
        if not remote.is_url(path):
            prefix, folder = table.roots[root][:2]
            nearby = [os.path.join(start, path) for start in filter(None, (prefix, folder))]
            path = next(filter(os.path.exists, nearby), nearby[0] if nearby else path)
        picks.append(numbers.setdefault(path, len(numbers)))
    files = Corpus.from_records(({"path": path} for path in numbers), limits=limits)
    return files, np.array(picks, np.int64)
