"""The part of `precompute` that runs the user's function on batches, and stores its outputs."""

import copy
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache.outputs import OutputList
from fastio.dataset import SpeechDataset
from fastio.dataset.items import Item, SpeechItems
from fastio.dataset.row_cache import RowCache
from fastio.errors import CorpusError, SettingError
from fastio.pipeline import Batch
from fastio.precomputing.columns import Columns
from fastio.precomputing.filling import Outcome, Outcomes, in_chunks
from fastio.precomputing.item_parts import base_key
from fastio.precomputing.output_stores import OutputStores, longest_first
from fastio.precomputing.request import CacheRequest, Rows
from fastio.precomputing.row_keys import RowKeys, clip_keys


class ModelWork:
    """`dataset` has no cache, so what only the function reads is never written.

    `usable` are the rows of all shards whose text and extra values are good.
    """

    runs_a_model = True

    def __init__(
        self, dataset: SpeechDataset, cache: RowCache, request: CacheRequest, usable: Rows
    ) -> None:
        self.dataset, self.stores = dataset, request.stores
        self._request, self._usable = request, usable
        source = dataset.clip_source
        clips = clip_keys(replace(source, cache=cache))
        self._outputs = OutputStores(RowKeys(source, Columns(dataset), usable, clips), request)
        self._usual_store = 0
        if outputs := request.outputs:
            if outputs.reads is None:
                outputs.reads = set(map(base_key, self._item(self.first_good_row(usable[:0]))))
            self._usual_store = self._outputs.for_reads(outputs.reads)
        elif not request.has_outputs:
            raise SettingError(f"nothing is stored under key={request.key!r} yet, so pass fn")

    def lacks(self, rows: Rows) -> NDArray[np.bool_]:
        return self._outputs.lack(rows)

    def size_bytes(self, rows: Rows) -> int:
        self.lacks(rows)
        return int(self._outputs.lengths(in_bytes=True)[rows].sum())

    def fill(self, rows: Rows, threads: int) -> Outcomes:
        """Threads decode the next batches while the function runs on this one."""
        request, dataset = self._request, self.dataset
        self._outputs.require_same_function(request, self._usable, self._item)
        batches = in_chunks(
            dataset, longest_first(dataset, rows), request.batch_size, self._batch, threads
        )
        with closing(batches):
            for numbers, batch in batches:
                good = [row for at, row in enumerate(numbers) if at not in batch.failures]
                request.require_function(len(good))
                self._outputs.compute(request, dict(zip(good, SpeechItems(batch), strict=True)))
                self.stores.require_written()
                yield Outcome(len(numbers), {numbers[at]: e for at, e in batch.failures.items()})

    def stored_rows(self) -> Rows:
        return self._usable[~self.lacks(self._usable)]

    def output_names(self) -> tuple[list[str], dict[str, int]]:
        """The keys that the function gives, and the time axes of those that are kept."""
        item = self._outputs.item(int(self.stored_rows()[0]))
        names = [key for key in item if base_key(key) == key or base_key(key) not in item]
        axes = {
            name: item.paddings[name].axis if name in item.paddings else -1
            for name in names
            if name not in self._request.dropped
        }
        return names, axes

    def listed(self, names: list[str]) -> OutputList:
        return self._outputs.listed(names, self._usual_store)

    def _batch(self, rows: list[int]) -> tuple[list[int], Batch]:
        source = self.dataset.clip_source
        return rows, source.pipeline.run(source.clips(rows, [0] * len(rows)))

    def _item(self, row: int) -> Item:
        batch = self._batch([row])[1]
        for error in batch.failures.values():
            raise error
        return SpeechItems(batch).data[0]

    def first_good_row(self, preferred: Rows) -> int:
        causes = []
        for row in map(int, chain(preferred, self._usable)):
            if not (batch := self._batch([row])[1]).failures:
                return row
            causes.append(batch.failures[0])
        raise CorpusError(f"no row can be used; the first: {causes[0]}")


def keeping_the_rest(
    dataset: SpeechDataset, cache: RowCache, made: Collection[str], dropped: Collection[str]
) -> SpeechDataset:
    """A twin with this cache, and without the keys that are dropped or that the function gives."""
    source, gone = dataset.clip_source, {*made, *dropped}
    own = source.outputs

    def rest(named: Any) -> dict[str, Any]:
        return {key: each for key, each in named.items() if key not in gone}

    for key in sorted(set(dropped) - {*made, *own.padded_keys}):
        known = ", ".join(map(repr, dict.fromkeys([*own.padded_keys, *made])))
        raise SettingError(f"drop names {key!r}, but the arrays of a row are {known}")
    features, waveforms, tracks = rest(own.features), rest(own.waveforms), rest(own.tracks)
    for key in (key for key, track in tracks.items() if track.like not in features.values()):
        raise SettingError(f"{key!r} has the frames of features that are dropped; drop it too")
    rates = {*waveforms.values(), *(each.sample_rate for each in features.values())}
    outputs = replace(
        own,
        rates=tuple(rate for rate in own.rates if rate in rates) or own.rates[:1],
        features=features,
        waveforms=waveforms,
        tracks=tracks,
        extras=rest(own.extras),
        tokens=None if "tokens" in gone else own.tokens,
    )
    # The folder could not be opened with an output that is named like a key of every batch.
    replace(outputs, extras={**outputs.extras, **dict.fromkeys(set(made) - set(dropped), -1)})
    twin = copy.copy(dataset)
    twin.clip_source = replace(
        source,
        declared=outputs,
        cache=cache if outputs.audio_keys else None,
        tokens=outputs.tokens and source.tokens,
    )
    return twin
