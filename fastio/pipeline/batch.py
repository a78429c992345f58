"""`Batch`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from fastio.errors import FastioError

IGNORED_LABEL = -100
"""What `labels` are padded with. torch's losses ignore it."""


class Padding(NamedTuple):
    """How one key's values are padded."""

    axis: int = -1
    """The time axis, counted from the end so that it holds for an item and for a batch."""
    value: float = 0
    multiple: int = 1


@dataclass
class BatchFacts:
    """What building one batch involved. `Loader.stats` sums these."""

    rows: int = 0
    audio_seconds: float = 0.0
    padded_seconds: float = 0.0
    longest_tokens: int = 0
    size_bytes: int = 0
    skipped_rows: int = 0
    substitutes: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)


class Batch(NamedTuple):
    values: dict[str, Any]
    """By batch key, for the rows that did not fail. Empty if all did."""
    paddings: dict[str, Padding]
    extents: dict[str, list[int]]
    """Each row's size on a padded key's time axis. Unlike `_lens`, it counts a fixed length."""
    random_keys: list[int]
    failures: dict[int, FastioError]
    """By position among the clips."""
    facts: BatchFacts
    bad_references: Sequence[int] = ()
    """The positions whose failure is their reference's."""
    fill_starts: Mapping[str, list[int]] = {}
    """For a key that is cut with the segment, where each row's padding starts within its extent."""
    clip_counts: list[int] | None = None
    """For each row, where rows list their clips."""
    clip_keys: frozenset[str] = frozenset()
    """The keys that then have an entry for each clip, in `values` and in `extents`."""
    clip_random_keys: Sequence[int] = ()

    def per_row(self, key: str) -> list[Any]:
        """Each row's number in a tensor such as `features_lens`, or the list of its clips'."""
        numbers = self.values[key].numpy().tolist()
        if key not in self.clip_keys:
            return list(numbers)
        rest = iter(numbers)
        return [list(islice(rest, count)) for count in self.clip_counts or ()]
