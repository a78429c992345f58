"""Rows of several datasets share a batch's tensors, so their values must mean the same."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastio.corpus.table.labels import Labels
from fastio.dataset.clip_source import ClipSource
from fastio.errors import AudioError, SettingError
from fastio.pipeline import Outputs

_LABELS = ("speaker", "language")


def joint_outputs(sources: Sequence[ClipSource]) -> Outputs:
    """What a batch of any of their rows holds. Their transforms and segments may differ."""
    known = []
    for source in sources:
        with suppress(AudioError):  # No clip gives its rate, and its rows will report why.
            known.append(source.outputs)
    first, *others = known or [sources[0].declared]
    for other in others:
        _check_agreement(first, other)
    identities = {each.tokens.identity for each in known if each.tokens} - {None}
    if len(identities) > 1 or len({each.tokens.pad_id for each in known if each.tokens}) > 1:
        raise SettingError(
            "the datasets of a ConcatDataset have different tokenizers, so one id would mean two "
            "symbols; give them all one, such as Characters.from_corpus(first + second)"
        )
    labels = tuple(key for key in _LABELS if any(key in each.labels for each in known))
    return replace(first, labels=labels)


def _check_agreement(first: Outputs, other: Outputs) -> None:
    def layout(outputs: Outputs) -> list[object]:
        keys = set(outputs.padded_keys), outputs.has_origin
        return [keys, outputs.features, outputs.tracks, outputs.extras, outputs.device_features]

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
    no_rows = np.zeros(0, np.int64)
    for kind in _LABELS:
        columns = [getattr(source.corpus.table, f"{kind}s") for source in sources]
        emptied = [column and column.take(no_rows) for column in columns]
        if (joint := Labels.join(kind, emptied, [0] * len(sources))) is None:
            continue
        sources = list(sources)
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
    return sources
