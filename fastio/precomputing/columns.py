"""The part of a speech dataset's batches that takes no file: text, tokens and labels."""

from collections.abc import Iterator
from dataclasses import replace

from fastio.dataset import SpeechDataset
from fastio.dataset.items import Item, SpeechItems
from fastio.dataset.row_tokens import add_records
from fastio.pipeline import Batch, Outputs

_STEP_ROWS = 256


class Columns:
    def __init__(self, dataset: SpeechDataset) -> None:
        source = dataset.clip_source
        own = source.declared
        outputs = Outputs(own.rates, tokens=own.tokens, labels=own.labels)
        self._source = replace(source, declared=outputs, cache=None, unreadable={})

    def batch(self, rows: list[int]) -> Batch:
        source = self._source
        batch = source.pipeline.run(clips := source.clips(rows, [0] * len(rows)))
        if (tokens := source.declared.tokens) and tokens.arrays:
            add_records(batch, clips.tokens, source.declared)
        return batch

    def item(self, row: int) -> Item:
        return SpeechItems(self.batch([row])).data[0]

    def items(self, rows: list[int]) -> Iterator[tuple[int, Item]]:
        for start in range(0, len(rows), _STEP_ROWS):
            step = rows[start : start + _STEP_ROWS]
            yield from zip(step, SpeechItems(self.batch(step)), strict=True)
