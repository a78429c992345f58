"""The innermost parts of a `Mix`, and what the planner needs to know of them."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.batching.blocks import Blocks, Reordered, total
from fastio.batching.budget import Budget
from fastio.batching.mix_streams import Stream
from fastio.batching.ordering import Floats, Ints
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.speech_view import SpeechView
from fastio.loader.clip_lengths import with_clip_columns
from fastio.loader.mix.remembering import remembered, rows_key
from fastio.loader.windowed import MAX_ROWS_AT_ONCE, SpeechFacts, storage_order

_STEP_ROWS = 1 << 18
_MIN_SECONDS = 1e-3
"""An empty clip must use up some of its part's share, or a part of them would never end."""


@dataclass(eq=False)
class Member:
    """One of the datasets that a Mix was given."""

    view: SpeechView
    groups: NDArray[Any] | None = None
    """Each row's part, if it has several."""


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    member: Member
    group: int
    rows: NDArray[np.uint32] | None
    """Of its member; None for all."""
    key: str | None
    """Under which its passes are remembered, if they are."""
    total_seconds: float = 0.0
    longest_seconds: float = 0.0
    share: float = 1.0

    @classmethod
    def measured(
        cls, name: str, member: Member, group: int = 0, rows: NDArray[np.uint32] | None = None
    ) -> "Part":
        part = cls(name, member, group, rows, rows_key(member.view, rows))
        in_all, longest = remembered("seconds", part.key, part._total_and_longest, "<f8").tolist()
        return replace(part, total_seconds=in_all, longest_seconds=longest)

    def _total_and_longest(self) -> Floats:
        sums, known, longest = [], 0, 0.0
        for start in range(0, len(self), _STEP_ROWS):
            seconds = self.seconds(np.arange(start, min(start + _STEP_ROWS, len(self))))
            if len(seconds := seconds[~np.isnan(seconds)]):
                sums.append(total(seconds))
                known, longest = known + len(seconds), max(longest, float(seconds.max()))
        in_all = math.fsum(sums) * (len(self) / known) if known else float(len(self))
        return np.array([in_all, longest])

    def __len__(self) -> int:
        return len(self.member.view.dataset if self.rows is None else self.rows)

    def member_rows(self, rows: Ints) -> Ints:
        return rows if self.rows is None else self.rows[rows].astype(np.int64)

    def seconds(self, rows: Ints) -> Floats:
        [seconds] = self.member.view.gather(self.member_rows(rows), _audio_seconds)
        return np.asarray(np.maximum(seconds, _MIN_SECONDS), np.float64)

    @cached_property
    def digest(self) -> str:
        """Of its dataset, and of which rows it has."""
        digest = hashlib.sha256(self.member.view.short_fingerprint.encode())
        digest.update(b"" if self.rows is None else self.rows.astype("<u4", copy=False).data)
        return digest.hexdigest()[:16]

    @cached_property
    def content_digest(self) -> str | None:
        """Of a group's own rows, which stays when its dataset gains others. It reads every text."""
        view, digest = self.member.view, hashlib.sha256()
        if self.rows is None or len(view.dataset) > MAX_ROWS_AT_ONCE:
            return None

        def read(source: ClipSource, own: Ints) -> tuple[Ints]:
            digest.update(source.corpus.table.take(own).fingerprint().encode())
            return (own,)

        view.gather(self.rows.astype(np.int64), read)
        return digest.hexdigest()[:16]

    @property
    def needs_blocks(self) -> bool:
        """Whether rows that lie together in storage must come together."""
        is_fetched = any(source.fetches_blocks for source in self.member.view.sources)
        return len(self) > MAX_ROWS_AT_ONCE or (is_fetched and len(self) > 0)


@dataclass(frozen=True, eq=False)
class PlannedPart:
    """The `PartFacts` of a part under one Loader."""

    part: Part
    view: SpeechView
    """Its member's, in the Loader's shape."""
    first_row: int
    """Its member's, in the whole mix."""
    with_tokens: bool
    with_clips: bool

    @property
    def name(self) -> str:
        return self.part.name

    @property
    def share(self) -> float:
        return self.part.share

    @property
    def total_seconds(self) -> float:
        return self.part.total_seconds

    def __len__(self) -> int:
        return len(self.part)

    def seconds(self, rows: Ints) -> Floats:
        return self.part.seconds(rows)

    def lengths(self, rows: Ints, reference_seconds: float) -> Floats:
        own = self.part.member_rows(rows)
        lengths = self.view.lengths_of(
            own, with_tokens=self.with_tokens, reference_seconds=reference_seconds
        )
        return with_clip_columns(self.view, own, lengths) if self.with_clips else lengths

    def dataset_rows(self, rows: Ints) -> Ints:
        return self.first_row + self.part.member_rows(rows)

    def stream(self, *, in_blocks: bool) -> Stream:
        if not in_blocks:
            return Stream(self)
        view = self.view if self.part.rows is None else self.view.of_rows(self.part.rows)
        facts = SpeechFacts(view, has_lengths=False, with_tokens=False, row_weights=None)
        layout = remembered("blocks", self.part.key, partial(_layout, facts), "<i8")
        (size_bytes, _), bounds, order = np.split(layout, [2, 2 + layout[1]])
        is_fetched = any(source.fetches_blocks for source in view.sources)
        return Stream(self, bounds, order if len(order) else None, int(size_bytes) * is_fetched)


def _layout(facts: SpeechFacts) -> Ints:
    """The rows' bytes, the number of block bounds, those bounds, and any storage order."""
    order = storage_order(facts)
    any_budget = Budget(
        batch_size=1, max_batch_length=None, max_batch_tokens=None, max_batch_cost=None
    )
    blocks = Blocks.of(facts if order is None else Reordered(facts, order), any_budget)
    head = [blocks.size_bytes, len(blocks.bounds)]
    return np.concatenate([head, blocks.bounds, *([] if order is None else [order])])


def _audio_seconds(source: ClipSource, rows: Ints) -> tuple[Floats]:
    seconds = source.corpus.durations_of(rows)
    if segment := source.declared.segment:
        clips = np.maximum(source.clip_counts(rows), 1)
        seconds = np.minimum(seconds, clips * segment.samples / source.outputs.rates[0])
    if source.declared.lists_clips:
        seconds = np.where(seconds == 0, source.typical_seconds, seconds)
    return (seconds,)
