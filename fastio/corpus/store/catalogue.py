"""A folder that `precompute` wrote, as a corpus with its own stores."""

import copy
import os
import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.audio.resample import Resampler
from fastio.audio.source import AudioSource
from fastio.cache import layout
from fastio.cache.catalogue import SKIPPED, Arrays, read_catalogue
from fastio.cache.contents import Contents, audio_settings, feature_settings
from fastio.cache.items import array_of_item
from fastio.cache.keys import Keys
from fastio.cache.layout import Settings
from fastio.cache.options import absolute_folder
from fastio.cache.outputs import OutputList
from fastio.cache.stores import Stores
from fastio.corpus.notices import warn
from fastio.corpus.store import listed_rows
from fastio.corpus.store.table_arrays import unpack_table
from fastio.corpus.table.extras import Extra, Kind
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root, Table
from fastio.errors import CacheError, CorpusError, SettingError
from fastio.features import Features
from fastio.features.native import group_by_spectrum

# With the checksum, a cell changes whenever its array does. Token caches rely on that.
_CELL = np.dtype([("key", "<u8", 3), ("checksum", "<u4"), ("store", "<u2"), ("name", "<u2")])


class Catalogue:
    """A precomputed folder. It is also the fetcher of the corpus that it gives."""

    def __init__(self, folder: Path, header: dict[str, Any], arrays: Arrays) -> None:
        self.folder = folder
        self.header = header
        self.stores = Stores(folder, create=False)
        self.keys: Keys = arrays["keys"]
        self.token_ids = arrays.get("token_ids")
        self.token_spans = arrays.get("token_spans")
        self.sample_rate: int = header["sample_rate"]
        self.resampler: Resampler = header.get("resampler", "soxr")
        self.outputs = OutputList.read(header, arrays)

    @cached_property
    def features(self) -> dict[str, Features]:
        return {key: Features(**fields) for key, fields in self.header["features"]}

    @property
    def shared_settings(self) -> Settings:
        """The transforms that were applied before anything was stored."""
        return {"transforms": self.header["transforms"]} if "transforms" in self.header else {}

    def contents(
        self, outputs: Mapping[str, Features], sample_rate: int, resampler: str | None
    ) -> Contents:
        """How the stores that are here serve these outputs."""
        if not outputs and not self.header["stores"]:
            return Contents(None, {})
        held, revision = self.header["stores"], self.header["revision"]
        shared = self.shared_settings
        stored: dict[str, Settings] = {}
        for group in group_by_spectrum(outputs):
            wanted = {
                key: {**feature_settings(outputs[key], self.header["float16"], revision), **shared}
                for key in group
            }
            if all(layout.store_name(each) in held for each in wanted.values()):
                stored |= wanted
        if stored and len(stored) == len(outputs):
            return Contents(None, stored)
        made_with = self._resampler_at(sample_rate)
        if made_with and resampler != made_with:
            raise SettingError(
                f"{self.folder} was made with resampler={made_with!r}, which these outputs do not "
                f"use. Pass resampler={made_with!r} to take its values as they are, or precompute "
                "into a new folder"
            )
        audio = self._audio_settings(sample_rate)
        if layout.store_name(audio) not in held:
            lacking = next((key for key in outputs if key not in stored), "audio")
            raise SettingError(
                f"{self.folder} has neither {lacking!r} as asked for, nor audio at {sample_rate} "
                "Hz to compute it from. `fastio cache info` lists what it has; `fastio precompute` "
                "with --audio keeps the waveform"
            )
        return Contents(audio, stored)

    @property
    def keeps_audio(self) -> bool:
        return layout.store_name(self._audio_settings(self._fullest_rate)) in self.header["stores"]

    def fetch(self, path: str, position: int) -> AudioSource:
        """The row's waveform as a WAV, for readers other than a dataset of this folder alone."""
        rate = self._fullest_rate
        store = self.stores[self._audio_settings(rate)]
        try:
            samples = store.read_waveform(self.keys[position].tolist())
        except CacheError as error:
            return AudioSource(f"the cached audio of {path} ({error})", data=b"")
        if samples is None:
            return AudioSource(f"the audio of {path} (not kept in {self.folder})", data=b"")
        size = samples.nbytes
        header = struct.pack(
            "<4sI8sIHHIIHH4sI",
            *(b"RIFF", 36 + size, b"WAVEfmt ", 16, 3, 1, rate, 4 * rate, 4, 32, b"data", size),
        )
        return AudioSource(path, data=header + samples.tobytes())

    def output_columns(self, checksums: NDArray[np.int64]) -> dict[str, Extra]:
        """A column for each of a model's outputs, whose cells `stored_array` reads."""
        assert self.outputs
        cells, columns = np.zeros(len(self.keys), _CELL), {}
        cells["key"], cells["checksum"] = self.outputs.keys, checksums
        cells["store"] = self.outputs.store_of_row
        bounds = np.arange(len(cells) + 1) * _CELL.itemsize
        for number, name in enumerate(self.outputs.names):
            cells["name"] = number
            kinds = np.full(len(cells), Kind.STORED, np.uint8)
            columns[name] = Extra(Strings(cells.tobytes(), bounds), kinds)
        return columns

    def stored_array(self, cell: bytes) -> NDArray[Any]:
        assert self.outputs
        number, name = struct.unpack_from("<HH", cell, _CELL.itemsize - 4)
        store = self.stores.named(self.outputs.stores[number])
        key = np.frombuffer(cell, "<u8", 3).reshape(1, 3)
        [payload], damage = store.read(key, [0])
        if payload is None:  # Pruning may have moved it.
            store.refresh()
            [payload], _ = store.read(key, [0])
        if payload is None:
            raise CorpusError(
                f"a row's {self.outputs.names[name]!r} is lost from {self.folder} "
                f"({'; '.join(damage)}). Run `fastio cache prune`, and then precompute again"
            )
        return array_of_item(payload, self.outputs.names[name])

    @cached_property
    def _fullest_rate(self) -> int:
        """The highest at which audio is kept, so that a reader at any rate loses no band."""
        waveforms, held = self.header["audio"], self.header["stores"]
        rates = {each.sample_rate for each in self.features.values()} | {self.sample_rate}
        rates.update(waveforms.values() if isinstance(waveforms, Mapping) else ())
        kept = (rate for rate in rates if layout.store_name(self._audio_settings(rate)) in held)
        return max(kept, default=self.sample_rate)

    def _resampler_at(self, sample_rate: int) -> str | None:
        """None if its features at that rate disagree, and so no clip was resampled."""
        used = {
            each.resampler for each in self.features.values() if each.sample_rate == sample_rate
        }
        return None if len(used) > 1 else next(iter(used), self.resampler)

    def _audio_settings(self, sample_rate: int) -> Settings:
        own = audio_settings(sample_rate, self._resampler_at(sample_rate), self.header["revision"])
        return {**own, **self.shared_settings}


def open_table(source: str | os.PathLike[str]) -> Table:
    """The rows of a precomputed folder, without those that were skipped."""
    folder = absolute_folder(source)
    header, arrays = read_catalogue(folder)
    catalogue = Catalogue(folder, header, arrays)
    table = unpack_table(header, arrays, Root("", str(folder), catalogue))

    stores = [catalogue.stores.named(name) for name in header["stores"]]
    lengths = [store.lengths(catalogue.keys) for store in stores]
    is_whole = np.all(np.reshape(lengths, (len(lengths), len(table))) >= 0, axis=0)
    if catalogue.outputs:
        is_whole &= (checksums := catalogue.outputs.checksums(folder)) >= 0
        table = replace(table, extras={**table.extras, **catalogue.output_columns(checksums)})
    is_skipped = ~is_whole & (catalogue.stores[SKIPPED].lengths(catalogue.keys) >= 0)
    if (missing := np.flatnonzero(~is_whole & ~is_skipped)).size:
        raise CacheError(
            f"{folder} lacks {len(missing)} of its {len(table)} rows, first "
            f"{table.path(int(missing[0]))}: a shard has not run yet, or files are damaged or "
            "gone. `fastio precompute` computes just those rows"
        )
    if is_skipped.any():
        warn(
            f"{folder} leaves out {is_skipped.sum()} of {len(table)} rows that could not be "
            "computed; `fastio cache info` lists them"
        )
    durations = table.numbers["duration"]
    if lengths:  # Without any store of audio or features, the catalogue has them all.
        durations = np.where(np.isnan(durations), lengths[0] / catalogue.sample_rate, durations)
    numbers = {**table.numbers, "duration": durations}
    table = replace(table, numbers=numbers)
    if listed_rows.KEY not in header:
        return table.take(np.flatnonzero(is_whole))
    table = listed_rows.unpack_rows(header, arrays, table.roots[0], without_stored_tokens(table))
    return table.take(listed_rows.whole_rows(table, is_whole))


def precomputed_rows(table: Table) -> tuple[Catalogue, NDArray[np.int64]] | None:
    """The folder that all of a table's rows come from, and their numbers there."""
    if table.parts is not None:  # Rows that were joined afterwards are not the folder's rows.
        return None
    first, *others = (root.fetcher for root in table.roots)
    if isinstance(first, Catalogue) and all(other is first for other in others):
        return first, table.column("start_byte")
    return None


def without_stored_tokens(table: Table) -> Table:
    """For rows whose texts or languages are no longer those that were tokenized."""
    bare = {
        r.fetcher: copy.copy(r.fetcher) for r in table.roots if isinstance(r.fetcher, Catalogue)
    }
    for catalogue in bare.values():
        catalogue.token_ids = catalogue.token_spans = None
    roots = (
        root._replace(fetcher=bare[root.fetcher]) if isinstance(root.fetcher, Catalogue) else root
        for root in table.roots
    )
    return replace(table, roots=tuple(roots))
