"""Turns the options of a Loader over a `Mix` into its cursor."""

import warnings
from typing import Any

from fastio.batching.settings import Settings, checked_integer
from fastio.dataset.speech_view import SpeechView
from fastio.errors import FastioWarning, SettingError
from fastio.loader.mix.cursor import MixCursor


def mix_cursor(
    speech: SpeechView, settings: Settings, steps: int | None, place: dict[str, Any]
) -> MixCursor:
    """`place` has the seed, rank and world size."""
    if steps is None:
        raise SettingError("a Mix has no end, so pass steps=, the batches that each rank gets")
    if not settings.shuffle:
        raise SettingError("a Mix is always shuffled; to read rows in order, use a ConcatDataset")
    steps = checked_integer("steps", steps, minimum=1)
    most = settings.budget.max_batch_length
    for part in speech.dataset.mix.all_parts:
        if most and part.share and part.longest_seconds > most:
            warnings.warn(
                f"the part {part.name!r} has rows of up to {part.longest_seconds:g} s, which "
                "exceed the batch budget by themselves. Each goes alone in a batch; filter them "
                "out or raise the budget.",
                FastioWarning,
                stacklevel=5,
            )
    return MixCursor(speech, settings, steps, **place)
