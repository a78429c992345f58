"""Turns the options of a Loader with `pack=True` into the way that its batches are packed."""

from collections.abc import Mapping
from typing import Any

from fastio.dataset.collation import collate
from fastio.dataset.packing import Packing
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.loader.sampling import PlanOptions
from fastio.pipeline.outputs import ShapeOptions


def packing_of(
    speech: SpeechView | None,
    options: PlanOptions,
    shapes: ShapeOptions,
    pad_values: Mapping[str, float] | None,
    collate_fn: Any,
) -> Packing:
    is_fastios = getattr(collate_fn, "collate_fn", collate_fn) in (None, collate)
    if (multiple := shapes.pad_to_tokens or 1) > 1:
        if not is_fastios:
            raise SettingError("pad_to_tokens does not go with a collate_fn; use transform=")
        if (most := options.max_batch_tokens or options.max_batch_length or 0) % multiple:
            raise SettingError(
                f"pad_to_tokens={multiple} would pad a pack past its budget of {most:g}; choose "
                "a budget that is a multiple of it"
            )
    declared = speech and speech.sources[0].declared
    if declared and (tokens := declared.tokens):
        own = {array.name: value for array, value in tokens.arrays} or {"tokens": tokens.pad_id}
        return Packing(tuple(own), multiple, {**own, **(pad_values or {})})
    if speech and is_fastios and not speech.makes_own_items:
        raise SettingError("pack=True packs tokens, so the dataset needs a tokenizer")
    return Packing((), multiple, dict(pad_values or {}))
