"""Tells the window planner where a dataset's rows are stored, and whether it is needed."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.batching.blocks import BLOCK_SHARE, Placement
from fastio.batching.ordering import Floats, Ints
from fastio.batching.pack_windows import PackWindowPlanner
from fastio.batching.settings import Settings
from fastio.batching.window_planner import WindowPlanner
from fastio.corpus.table.placement import places_of, positions_of
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.speech_view import SpeechView
from fastio.errors import FastioWarning
from fastio.loader.balance import GroupWeights
from fastio.storage.shards import BLOCK_BYTES

_FILES_IN_A_BLOCK = 32
_CLIPS_IN_A_BLOCK = 64
_MIN_BLOCK_BYTES = 3 << 19
"""Small clips make smaller blocks, so that a window draws on more places."""
_SAMPLED_PAIRS = 1024
_STRIDE = 2_654_435_761
"""A prime. Even steps could all fall on the ends of shards."""
MAX_ROWS_AT_ONCE = 1 << 20
_MORE_ROWS_WITH_TOKENS = 8
_MAX_JUMPS = 0.02
_MAX_CHANGES_OF_WEIGHT = 0.15


@dataclass(frozen=True)
class SpeechFacts:
    """The `RowFacts` of speech datasets."""

    speech: SpeechView
    has_lengths: bool
    with_tokens: bool
    row_weights: Floats | GroupWeights | None

    def __len__(self) -> int:
        return len(self.speech.dataset)

    def lengths(self, rows: Ints) -> Floats:
        if not self.has_lengths:
            return np.ones((1, len(rows)))
        return self.speech.lengths_of(rows, with_tokens=self.with_tokens)

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.row_weights is None else self.row_weights.take(rows)

    def placement(self, rows: Ints) -> Placement:
        sizes, is_tied, _ = _places(self.speech, rows)
        by_count = np.minimum(
            sizes * BLOCK_SHARE // _MIN_BLOCK_BYTES, BLOCK_SHARE // _CLIPS_IN_A_BLOCK
        )
        shares = np.maximum(sizes * BLOCK_SHARE // BLOCK_BYTES, by_count)
        shares[(sizes == 0) & ~is_tied] = BLOCK_SHARE // _FILES_IN_A_BLOCK
        return Placement(sizes, shares, is_tied)


def needs_windows(facts: SpeechFacts) -> bool:
    """Whether there are too many rows to plan at once, or more to fetch than a window holds."""
    speech = facts.speech
    is_local = not any(source.fetches_blocks for source in speech.sources)
    # Windows sort by one length, and so take up to a tenth more steps under a budget on two.
    most_rows = MAX_ROWS_AT_ONCE * (_MORE_ROWS_WITH_TOKENS if is_local and facts.with_tokens else 1)
    if len(facts) > most_rows or is_local:
        return len(facts) > most_rows
    sizes, _, is_fetched = _places(speech, np.arange(len(speech.dataset)))
    return int(sizes[is_fetched].sum()) > max_window_bytes(speech)


def window_planner(facts: SpeechFacts, settings: Settings) -> WindowPlanner:
    speech = facts.speech
    kind = PackWindowPlanner if settings.budget.has_sums else WindowPlanner
    planner = kind(facts, settings, max_window_bytes(speech), storage_order(facts))
    longest = planner.longest[[0, -1] if facts.with_tokens else [0]]
    if settings.budget.exceeded_by(1, longest[:1], longest[-1:]).any():
        warnings.warn(
            f"rows of lengths up to {' and '.join(f'{length:g}' for length in longest)} may exceed "
            "the batch budget by themselves. Each goes alone in a batch; filter them out or raise "
            "the budget.",
            FastioWarning,
            stacklevel=5,
        )
    return planner


def storage_order(facts: SpeechFacts) -> Ints | None:
    """The rows as their shards hold them, if they have been shuffled or sorted.

    A block has rows of one weight, so where weights alternate, a shard's rows go by those first.
    A sample tells, since sorting would slow every start.
    """
    speech, count = facts.speech, len(facts)
    if count < 2 or not any(source.fetches_blocks for source in speech.sources):
        return None

    def positions(rows: Ints) -> tuple[NDArray[Any], ...]:
        def read(source: ClipSource, own: Ints) -> tuple[NDArray[Any], ...]:
            part = np.full(len(own), speech.sources.index(source))
            return part, *positions_of(source.corpus.table, own)

        return speech.gather(rows, read)

    rows = np.unique(np.arange(_SAMPLED_PAIRS) * _STRIDE % (count - 1))
    (part, shard, start), (next_part, next_shard, next_start) = map(positions, (rows, rows + 1))
    jumps = (part != next_part) | (shard != next_shard) | (next_start < start)
    changes = np.broadcast_to(facts.weights(rows) != facts.weights(rows + 1), len(rows))
    is_fetched = shard >= 0
    if (jumps & is_fetched).sum() <= _MAX_JUMPS * is_fetched.sum() and (
        (changes & is_fetched).sum() <= _MAX_CHANGES_OF_WEIGHT * is_fetched.sum()
    ):
        return None
    part, shard, start = positions(rows := np.arange(count))
    weights = facts.weights(rows)
    return np.lexsort([start, *([] if weights is None else [weights]), shard, part])


def max_window_bytes(speech: SpeechView) -> int:
    return min(source.limits.max_window_bytes for source in speech.sources)


def _places(speech: SpeechView, rows: Ints) -> tuple[NDArray[Any], ...]:
    return speech.gather(rows, lambda source, own: places_of(source.corpus.table, own))
