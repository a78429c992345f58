"""Rows of several datasets share a batch's tensors, so their values must mean the same."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fastio.corpus.table.labels import Labels
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.items import Item
from fastio.dataset.timed import refuse_other_label_maps
from fastio.errors import AudioError, SettingError
from fastio.pipeline import Outputs
from fastio.pipeline.outputs import CLIP_COUNTS

_LABELS = ("speaker", "language")


def joint_outputs(sources: Sequence[ClipSource]) -> Outputs:
    """What a batch of any of their rows holds. Their transforms and segments may differ."""
    known = []
    for source in dict.fromkeys(sources):
        with suppress(AudioError):  # No clip gives its rate, and its rows will report why.
            known.append(source.outputs)
    first, *others = known or [sources[0].declared]
    for other in others:
        _check_agreement(first, other)
    refuse_other_tokenizers(sources)
    if len({(e.reference.has_text, *e.reference.extras) for e in known if e.reference}) > 1:
        first = _without_reference_text(first)
    refuse_other_label_maps(source.declared for source in sources)
    labels = tuple(key for key in _LABELS if any(key in each.labels for each in known))
    lists_clips = any(source.declared.lists_clips for source in sources)
    return replace(first, labels=labels, lists_clips=lists_clips)


def _without_reference_text(outputs: Outputs) -> Outputs:
    """Where only some datasets' references are whole rows, a batch has just their audio."""
    if not outputs.reference:
        return outputs
    bare = replace(outputs.reference, tokens=None, extras={}, has_text=False)
    return replace(outputs, reference=bare)


def refuse_other_tokenizers(sources: Sequence[ClipSource]) -> None:
    formats = [each.declared.tokens for each in sources if each.declared.tokens]
    identities = {each.identity for each in formats} - {None}
    if len(identities) > 1 or len({each.pad_id for each in formats}) > 1:
        raise SettingError(
            "the datasets of a ConcatDataset have different tokenizers, so one id would mean two "
            "symbols; give them all one, such as Characters.from_corpus(first + second)"
        )


def _check_agreement(first: Outputs, other: Outputs) -> None:
    def layout(outputs: Outputs) -> list[object]:
        arrays = outputs.tokens and outputs.tokens.arrays
        keys = set(_without_reference_text(outputs).padded_keys), outputs.has_origin, arrays
        settings = outputs.features, outputs.tracks, outputs.extras, outputs.timed
        return [keys, *settings, outputs.device_features]

    if layout(first) != layout(other):
        raise SettingError(
            "a ConcatDataset's datasets must have the same outputs, but one has "
            f"{first.padded_keys} and another {other.padded_keys}"
            + ", with other settings"
            * (set(first.padded_keys) == set(other.padded_keys))
        )
    if (first.rates, first.waveforms) != (other.rates, other.waveforms):
        rates = sorted({*first.rates, *other.rates})
        raise SettingError(
            f"the datasets of a ConcatDataset have the rates {rates}; "
            "give them all one sample_rate="
        )


def numbered_together(sources: list[ClipSource], *, can_renumber: bool) -> list[ClipSource]:
    """With the speaker and language numbers that joining their corpora with `+` would give."""
    no_rows, given, sources = np.zeros(0, np.int64), sources, list(dict.fromkeys(sources))
    places = {source: place for place, source in enumerate(sources)}
    for kind in _LABELS:
        columns = [getattr(source.corpus.table, f"{kind}s") for source in sources]
        emptied = [column and column.take(no_rows) for column in columns]
        if (joint := Labels.join(kind, emptied, [0] * len(sources))) is None:
            continue
        for part, column in enumerate(columns):
            if column is None or column.numbering.items() <= joint.numbering.items():
                continue
            if not can_renumber:
                raise SettingError(
                    f"the datasets of this ConcatDataset number their {kind}s differently; join "
                    f"the corpora with +, or give each the same {kind}_map="
                )
            corpus, changes = (
                sources[part].corpus,
                {f"{kind}s": replace(column, numbering=joint.numbering)},
            )
            corpus = corpus.with_table(replace(corpus.table, **changes))
            sources[part] = replace(sources[part], corpus=corpus)
    return [sources[places[source]] for source in given]


def label_alike(
    items: list[Any], origins: list[tuple[ClipSource, int, bool]], sources: list[ClipSource]
) -> None:
    """Gives items that their parts made the numbers of the whole, and -1 for none.

    `origins` has each item's source and row, and whether its labels are that row's.
    """
    if not all(isinstance(item, Item) for item in items):
        return
    for item, (source, _, _) in zip(items, origins, strict=True):
        if not source.declared.lists_clips and any(each.declared.lists_clips for each in sources):
            item.setdefault(CLIP_COUNTS, 1)
    for key in _LABELS:
        if not any(key in source.declared.labels for source in sources):
            continue
        is_in_batch = any(key in item for item in items)
        for item, (source, row, is_kept) in zip(items, origins, strict=True):
            if key not in source.declared.labels:
                if is_kept or is_in_batch:  # A subclass may have removed the key on purpose.
                    item.setdefault(key, -1)
            elif is_kept and isinstance(item.get(key), int):
                item[key] = (getattr(source.corpus.rows([row]), f"{key}_numbers") or [-1])[0]
