"""A `RowTokenizer`'s arrays for a dataset's rows, and their way into a batch."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fastio import _core
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.frame_counts import lens_of
from fastio.dataset.groups import Groups
from fastio.dataset.lazy_row import as_given
from fastio.dataset.row_values import (
    columns_of,
    lens_checksum,
    name_row,
    of_reference,
    visible_tracks,
    widened,
)
from fastio.dataset.tokens import Rows, Tokens
from fastio.errors import CorpusError, FastioError, StorageError, TextError
from fastio.pipeline import Batch, Clips, Outputs, Padding
from fastio.pipeline.outputs import REFERENCE, WAVEFORM, TokenFormat
from fastio.pipeline.pipeline import integer_tensor
from fastio.text.row_records import Layout, WrongArraysError, arrays_of
from fastio.text.row_tokenizer import Row


class OverPlanError(TextError):
    """A row came out longer than the plan allows for. Another reference may fit."""


@dataclass(frozen=True)
class RowTokens(Tokens):
    """`ids` are the words of records, from text/row_records.py. A bad row has none."""

    layout: Layout
    pad_values: tuple[int, ...]
    longest: Rows
    """The most tokens that each row's first array has in any epoch."""
    longest_with_other_half: Rows
    """The same for a row that `Groups.within` has moved."""
    outputs: Outputs
    """Those whose lens the function is given."""
    lens_checksums: Rows
    """Of the lens that it was given for each record."""
    function: Callable[[Row], Any] | None
    """Kept only if it runs for each draw. The records then hold no ids."""

    @property
    def format(self) -> TokenFormat:
        arrays = tuple(zip(self.layout.arrays, self.pad_values, strict=True))
        return TokenFormat(self.pad_id, None, arrays)

    @property
    def calls_user_code(self) -> bool:
        return self.function is not None

    @property
    def counts(self) -> Rows:
        return self.longest.copy()

    def counts_of(self, rows: Rows) -> Rows:
        return self.longest.take(rows)

    def select(self, rows: Rows) -> "RowTokens":
        return replace(
            super().select(rows),
            longest=self.longest[rows],
            longest_with_other_half=self.longest_with_other_half[rows],
            lens_checksums=self.lens_checksums[rows],
        )


def call(function: Callable[[Row], Any], row: Row) -> dict[str, Any]:
    """The function's arrays. Its own errors become a WrongArraysError."""
    keys = list(row)
    try:
        result = function(as_given(row))
    except (ImportError, MemoryError, StorageError):  # No fault of this row, so never skipped.
        raise
    except CorpusError:  # From one of its arrays, and not the function's own.
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        hint = f"; the row has {', '.join(keys)}" if isinstance(error, KeyError) else ""
        raise WrongArraysError(
            f"raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno}){hint}"
        ) from error
    return arrays_of(result)


def blame(source: ClipSource, row: int, reference: int, error: Exception) -> str:
    where = name_row(source.corpus, row)
    if source.draws_references:
        where += f", with the reference {name_row(source.corpus, reference)}"
    return f"{where}: {'the tokenizer ' * isinstance(error, WrongArraysError)}{error}"


def add_row_tokens(
    batch: Batch, clips: Clips, sources: Sequence[ClipSource], outputs: Outputs
) -> dict[int, FastioError]:
    """Completes a batch, or gives the errors of its rows by position. Each row has its source."""
    kept = [position for position in range(len(sources)) if position not in batch.failures]
    lens = {source: _lens_in(batch, source, "") for source in dict.fromkeys(sources)}
    reference_lens = {source: _lens_in(batch, source, REFERENCE) for source in lens}
    records, failures = [], dict[int, FastioError]()
    for place, position in enumerate(kept):
        source, row, record = sources[position], clips.rows[position], clips.tokens[position]
        tokens: Any = source.tokens
        own = _lens_of_row(lens[source], place, source)
        if tokens.function is None:
            if not record or lens_checksum(own) != tokens.lens_checksums.item(row):
                failures[position] = TextError(
                    f"{name_row(source.corpus, row)}: it now has {own}, which is not what the "
                    "tokenizer was given; its audio has changed, so make the dataset again"
                )
            records.append(record)
            continue
        reference = clips.references.rows[position] if clips.references else -1
        try:
            values = columns_of(source.corpus, row, visible_tracks(source)) | own
            values |= _cut_columns(batch, place, source)
            if source.references and source.references.declared.has_text:
                values |= of_reference(columns_of(source.corpus, reference, source.corpus.tracks))
            values |= of_reference(_lens_of_row(reference_lens[source], place, source))
            record = memoryview(tokens.layout.record(call(tokens.function, values))).cast("i")
        except (WrongArraysError, CorpusError) as error:
            failures[position] = TextError(blame(source, row, reference, error))
            continue
        groups = source.reference_rows
        is_moved = isinstance(groups, Groups) and groups.is_of_other_half(row, reference)
        longest = (tokens.longest_with_other_half if is_moved else tokens.longest).item(row)
        if record[1] > longest:
            cause = WrongArraysError(
                f"gave {record[1]} tokens, but the plan allows for the {longest} that it gave for "
                "the row's longest audio and reference. Its length must not vary at random, nor "
                "grow as those shrink"
            )
            failures[position] = OverPlanError(blame(source, row, reference, cause))
        records.append(record)
    if not failures:
        add_records(batch, records, outputs)
    return failures


def add_records(batch: Batch, records: Sequence[Any], outputs: Outputs) -> None:
    """Pads each array of the records, which are memoryviews of words."""
    assert outputs.tokens is not None
    arrays, multiple = outputs.tokens.arrays, outputs.shape.pad_to_tokens or 1
    starts = [1 + len(arrays)] * len(records)
    for number, (array, pad_value) in enumerate(arrays, 1):
        sizes, lines = [record[number] for record in records], range(array.lines)
        pieces = [
            record[start + line * size : start + (line + 1) * size]
            for record, start, size in zip(records, starts, sizes, strict=True)
            for line in lines
        ]
        starts = [start + len(lines) * size for start, size in zip(starts, sizes, strict=True)]
        ids = _core.pad_tokens(pieces, pad_value, multiple)[0]
        ids = ids.reshape(len(records), *array.leading_shape, ids.shape[1])
        values = torch.from_numpy(ids.astype(bool) if array.is_boolean else ids)
        batch.values[array.name], batch.values[f"{array.name}_lens"] = values, integer_tensor(sizes)
        batch.paddings[array.name], batch.extents[array.name] = Padding(value=pad_value), sizes
        batch.facts.size_bytes += values.nbytes
        if number == 1:
            batch.facts.longest_tokens = ids.shape[-1]


def _lens_in(batch: Batch, source: ClipSource, prefix: str) -> dict[str, list[Any]]:
    """By `KEY_lens`, the number of each row that was kept, or the list of its clips'."""
    tokens: Any = source.tokens
    outputs = tokens.outputs.reference if prefix else tokens.outputs
    keys = sorted(outputs.audio_keys) if outputs else []
    if WAVEFORM not in batch.values or not keys:
        return {f"{key}_lens": batch.per_row(f"{prefix}{key}_lens") for key in keys}
    # A device is yet to compute the features.
    samples = [np.array(each, np.int64)[..., None] for each in batch.per_row(f"{WAVEFORM}_lens")]
    return {f"{key}_lens": [lens_of(outputs, key, n).tolist() for n in samples] for key in keys}


def _lens_of_row(lens: dict[str, list[Any]], place: int, source: ClipSource) -> Row:
    """An ordinary row has a number, also in a batch with rows that list their clips."""
    own = {key: each[place] for key, each in lens.items()}
    if source.declared.lists_clips:
        return own
    return {key: each[0] if isinstance(each, list) else each for key, each in own.items()}


def _cut_columns(batch: Batch, place: int, source: ClipSource) -> Row:
    """The spans and per-frame arrays that have followed the audio's speed and segment."""
    outputs, found = source.declared, {}
    for track in visible_tracks(source) if outputs.segment or outputs.chain.changes_speed else ():
        found[track] = list(batch.values[track][place])
    for name in outputs.extra_hops:
        frames = range(batch.extents[name][place])
        cell = batch.values[name].numpy()[place].take(frames, batch.paddings[name].axis)
        found[name] = widened(cell)
    return found
