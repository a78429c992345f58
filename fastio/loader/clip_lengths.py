"""Tells the planners how many clips each row has, where a budget on seconds must count them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fastio.batching.clip_budget import ClipBudget, longest_clips
from fastio.batching.ordering import Floats, Ints
from fastio.batching.planner import WholePlanner
from fastio.batching.sampler import warn_of_long_rows
from fastio.batching.settings import Settings, checked_weights
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.loader.windowed import SpeechFacts


def counting_clips(settings: Settings, speech: SpeechView) -> Settings:
    """With a `ClipBudget`, if these rows need one."""
    budget = settings.budget
    if not (budget.max_batch_length or budget.max_batch_cost):
        return settings
    listing = [source for source in speech.sources if source.declared.lists_clips]
    if any(source.declared.loads_audio for source in listing):
        return replace(settings, budget=ClipBudget.like(budget))
    if not all(source.corpus.durations.any() for source in listing):
        raise SettingError(
            "a budget on seconds cannot bound rows that have no audio and state no duration; "
            "use max_batch_tokens or batch_size"
        )
    return settings


def with_clip_columns(speech: SpeechView, rows: Ints, lengths: Floats) -> Floats:
    """From the usual `[columns, rows]` to a `ClipBudget`'s."""

    def read(source: ClipSource, own: Ints) -> tuple[Ints, Floats]:
        return source.clip_counts(own), source.longest_clip_seconds(own)

    counts, longest = speech.gather(rows, read)
    # A saved state keeps only the first length of a bad row, so no other may follow its files.
    tokens = lengths[1] if len(lengths) > 1 else np.zeros(len(rows))
    return np.stack([np.maximum(counts, 1) * speech.rounded(longest), counts, tokens])


def clip_planner(
    speech: SpeechView, lengths: Floats, weights: ArrayLike | None, settings: Settings
) -> WholePlanner:
    """`lengths` are the view's own."""
    columns = with_clip_columns(speech, np.arange(len(lengths)), np.atleast_2d(lengths.T))
    checked = None if weights is None else checked_weights(weights, len(lengths), settings)
    warn_of_long_rows(
        columns[[0, -1]] if lengths.ndim > 1 else columns[:1], checked, settings.budget
    )
    if checked is not None:
        columns = np.insert(columns, 2, longest_clips(columns), axis=0)
    return WholePlanner(columns, checked, settings)


@dataclass(frozen=True)
class ClipFacts(SpeechFacts):
    def lengths(self, rows: Ints) -> Floats:
        return with_clip_columns(self.speech, rows, super().lengths(rows))
