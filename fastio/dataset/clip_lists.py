"""What a dataset does otherwise where rows list their clips."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio.corpus import Corpus
from fastio.corpus.interpret.clip_lists import LIST_COLUMNS
from fastio.corpus.interpret.conversations import COLUMNS
from fastio.corpus.table.clip_lists import (
    clip_counts,
    clip_numbers,
    reduce_by_row,
    refuse_clip_lists,
)
from fastio.dataset.items import ClipForm, ClipList, Item
from fastio.dataset.tokens import Rows
from fastio.errors import SettingError
from fastio.pipeline import Outputs, Padding
from fastio.pipeline.outputs import CLIP_COUNTS
from fastio.pipeline.pipeline import integer_tensor

Pad = Callable[[Sequence[Any], Padding, str], torch.Tensor]


def refuse_unfit_outputs(corpus: Corpus, outputs: Outputs, *, has_reference: bool) -> None:
    if corpus.table.clip_lists is None:
        return
    if outputs.extra_hops:
        refuse_clip_lists(corpus.table, "frame_extras", "give each clip a row of its own")
    # Rows of text alone need the keys of the rows with audio that they are mixed with.
    may_list = not {*LIST_COLUMNS, *COLUMNS, "audio"}.isdisjoint(corpus.extra_columns)
    if outputs.audio_keys and not (may_list or len(corpus.clips)):
        raise SettingError(
            f"no row of the corpus has a clip to make {outputs.audio_keys[0]!r} from. Leave out "
            "features= and audio=, or name the audio's column with columns={'path': NAME}. To mix "
            "these rows with others that have audio, give each an empty list as its 'audios'"
        )
    if outputs.loads_audio and has_reference:
        refuse_clip_lists(corpus.table, "reference=", "list the reference among a row's clips")


def bounded_seconds(corpus: Corpus, rows: Rows, *, is_minimum: bool) -> NDArray[np.float64]:
    """What `min_duration` or `max_duration` bounds: each row's shortest or longest clip.

    It is NaN, and so within any bound, for a row that has no clip and states no duration.
    """
    if (lists := corpus.table.clip_lists) is None:
        return corpus.durations_of(rows)
    counts, seconds = clip_counts(lists, rows), corpus.clips.durations_of(clip_numbers(lists, rows))
    extremes = reduce_by_row(np.fmin if is_minimum else np.fmax, seconds, counts)
    return np.where(counts > 0, extremes, corpus.table.values("duration", rows))


def clip_forms(items: Sequence[Any]) -> dict[str, ClipForm]:
    """For the keys that any of the items has a list of clips under."""
    forms: dict[str, ClipForm] = {}
    for item in items:
        forms |= _forms_of(item)
    return forms


def collate_clips(
    items: Sequence[Any], forms: Mapping[str, ClipForm], pad_values: Mapping[str, float], pad: Pad
) -> tuple[dict[str, Any], list[Any]]:
    """The batch's keys that are about clips, and the items without those.

    An ordinary row's item counts as one clip.
    """
    batch: dict[str, Any] = {}
    counts: dict[str, list[int]] = {}
    for key, form in forms.items():
        if not all(key in item for item in items):
            raise SettingError(f"items differ in their keys: only some have {key!r}")
        lists = [_as_list(item[key]) for item in items]
        if not (values := [value for each in lists for value in each]):
            batch.setdefault(key, form.empty.clone())
        elif form.padding is None:
            batch.setdefault(key, torch.tensor(values, dtype=form.empty.dtype))
        else:
            padding = form.padding._replace(value=pad_values.get(key, form.padding.value))
            batch[key] = pad(values, padding, key)
            if f"{key}_lens" in forms:
                lengths = [n for item in items for n in _lengths(item, key, padding.axis)]
                batch[f"{key}_lens"] = integer_tensor(lengths)
        if form.padding:
            counts[key] = list(map(len, lists))
    first, *others = counts.values() or [[item.get(CLIP_COUNTS, 1) for item in items]]
    if any(other != first for other in others):
        raise SettingError(f"the items have other numbers of clips under each key: {counts}")
    batch[CLIP_COUNTS] = integer_tensor(first)
    return batch, [_without(item, batch) for item in items]


def _forms_of(item: Mapping[str, Any]) -> dict[str, ClipForm]:
    """A program may replace a list in its item, or move it to a dict of its own."""
    known = {key: form for key, form in getattr(item, "clip_forms", {}).items() if key in item}
    return known | {key: each.form for key, each in item.items() if isinstance(each, ClipList)}


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _lengths(item: Mapping[str, Any], key: str, axis: int) -> list[int]:
    """The item's own `_lens` hold while its values have the sizes that they were built with."""
    sizes = [int(np.shape(value)[axis]) for value in _as_list(item[key])]
    form, stated = _forms_of(item).get(key), _as_list(item[f"{key}_lens"])
    extents = form.extents if form else [getattr(item, "extents", {}).get(key)]
    if not len(sizes) == len(extents) == len(stated):
        return sizes
    triples = zip(sizes, extents, stated, strict=True)
    return [int(length) if size == extent else size for size, extent, length in triples]


def _without(item: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in item.items() if key not in keys}
    if not isinstance(item, Item):
        return rest
    kept = Item(rest)
    vars(kept).update(vars(item), clip_forms={})
    return kept
