"""A `Table` to the arrays and JSON of an index file, and back. FORMAT.md specifies them.

The names in quotes are the stored format, and stay when a class or a field is renamed. A new key
must be optional, since earlier indexes lack it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.parquet_shard import ParquetShard
from fastio.corpus.store import columns
from fastio.corpus.store.columns import MappedArray, MappedNumbering, MappedStrings, Selection
from fastio.corpus.store.file import IndexFile, Writer
from fastio.corpus.table.extras import Extra
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.provenance import ColumnUse, Provenance
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Parts, Root, Table
from fastio.corpus.table.tracks import Track, Tracks, TrackSet
from fastio.errors import CorpusError
from fastio.storage.fetched import Fetcher
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import GzipShard, SeekableShard, Shard

Json = Mapping[str, Any]
T = TypeVar("T")

_TABLE_KEYS = {
    *("type", "paths", "texts", "ids", "numbers", "roots", "speakers", "languages", "extras"),
    *("parts", "sample_rate", "provenance", "track_sets", "clip_lists"),
}
_MAX_COPIED_NAMES = 1 << 13
_NUMBERS = {
    *("root", "offset", "duration", "seconds", "channel", "start_byte", "size_bytes"),
    *("first_channel", "lacks_text", "id_folders", "id_suffixes", "recording", "is_cut"),
    *("silence_before", "silence_after", "speed", "gain"),
}
_SHARD_TYPES: dict[type, str] = {
    Shard: "tar",
    SeekableShard: "seekable_tar",
    GzipShard: "tar.gz",
    ParquetShard: "parquet",
}


def can_store(table: Table) -> bool:
    """Commands and `datasets` objects have no place in a file."""
    kinds = {type(root.fetcher) for root in table.roots}
    is_known = kinds <= {type(None), RemoteFiles, *_SHARD_TYPES} and set(table.numbers) <= _NUMBERS
    nested = filter(None, (table.parts, table.clip_lists))
    return is_known and all(can_store(each.clips) for each in nested)


def write_table(table: Table, writer: Writer) -> Json:
    """Writes the arrays, and gives the JSON that refers to them."""

    def array(values: NDArray[Any]) -> dict[str, Any]:
        values = np.asarray(values)
        facts = {"is_complete": not np.isnan(values).any()} if values.dtype.kind == "f" else {}
        return {"type": "array", **writer.add([values], values.dtype), **facts}

    def strings(values: Strings) -> Json:
        data = array(np.frombuffer(values.data, np.uint8)) | {"has_tags": b"<" in values.data}
        return {"type": "strings", "data": data, "bounds": array(values.bounds)}

    def labels(values: Labels) -> Json:
        names = list(values.numbering)
        order = sorted(range(len(names)), key=names.__getitem__)
        return {
            "type": "labels",
            "names": strings(Strings.of(values.names)),
            "positions": array(values.positions),
            "numbering": {
                "type": "numbering",
                "names": strings(Strings.of(names)),
                "numbers": array(np.array(list(values.numbering.values()), np.int64)),
                "order": array(np.array(order, np.int64)),
            },
            "chosen": values.chosen,
        }

    def extra(values: Extra) -> Json:
        return {"type": "extra", "cells": strings(values.cells), "kinds": array(values.kinds)}

    def parts(values: Parts) -> Json:
        clips = write_table(replace(values.clips, tracks=Tracks()), writer)
        return {"type": "parts", "clips": clips, "bounds": array(values.bounds)}

    def track(values: Track) -> Json:
        return {
            "type": "track",
            "recordings": array(values.recordings),
            "bounds": array(values.bounds),
            "longest": array(values.longest),
            "starts": array(values.starts),
            "ends": array(values.ends),
            "codes": array(values.codes),
            "labels": strings(values.labels),
            "is_attached": array(values.is_attached),
        }

    def track_set(values: TrackSet) -> Json:
        return {
            "type": "track_set",
            "names": strings(values.names),
            "seconds": array(values.seconds),
            "tracks": {"type": "map", "items": _each(track, values.tracks)},
            "digest": values.digest,
        }

    return {
        "type": "table",
        "paths": strings(table.paths),
        "texts": strings(table.texts),
        "ids": _optional(strings, table.ids),
        "numbers": {"type": "map", "items": _each(array, table.numbers)},
        "roots": list(map(_root_json, table.roots)),
        "speakers": _optional(labels, table.speakers),
        "languages": _optional(labels, table.languages),
        "extras": {"type": "map", "items": _each(extra, table.extras)},
        "parts": _optional(parts, table.parts),
        "clip_lists": _optional(parts, table.clip_lists),
        "sample_rate": table.sample_rate,
        "provenance": _provenance_json(table.provenance),
        "track_sets": list(map(track_set, table.tracks.sets)),
    }


def read_table(
    stored: Json, file: IndexFile, selection: Selection, *, is_copied: bool = False
) -> Table:
    """Short columns are copied. Long ones stay in the file, unless `is_copied`."""
    if not (set(stored) <= _TABLE_KEYS and set(stored["numbers"]["items"]) <= _NUMBERS):
        raise _of_later_release(file)

    # A copied name becomes several Python objects, and a mix may have hundreds of corpora.
    most_names = min(columns.MAX_COPIED_ROWS, _MAX_COPIED_NAMES)

    def array(place: Json) -> Any:
        values = MappedArray(file, place, selection)
        return values if not is_copied and len(values) > columns.MAX_COPIED_ROWS else values[:]

    def strings(place: Json, most_copied: int = columns.MAX_COPIED_ROWS) -> Strings:
        data, bounds = (MappedArray(file, place[name], Selection()) for name in ("data", "bounds"))
        if not is_copied and len(bounds) - 1 > most_copied:
            return MappedStrings(data, bounds, selection)
        return Strings(data.to_bytes(), bounds[:])

    def numbering(place: Json) -> Any:
        if isinstance(names := strings(place["names"], most_names), MappedStrings):
            numbers, order = (MappedArray(file, place[k], selection) for k in ("numbers", "order"))
            return MappedNumbering(names, numbers, order)
        return dict(zip(names, array(place["numbers"]).tolist(), strict=True))

    def labels(place: Json) -> Labels:
        distinct = strings(place["names"], most_names)
        names: Any = distinct if isinstance(distinct, MappedStrings) else list(distinct)
        return Labels(
            names=names,
            positions=array(place["positions"]),
            numbering=numbering(place["numbering"]),
            chosen=place["chosen"],
        )

    def extra(place: Json) -> Extra:
        return Extra(cells=strings(place["cells"]), kinds=array(place["kinds"]))

    def parts(place: Json) -> Parts:
        clips = read_table(place["clips"], file, selection, is_copied=is_copied)
        return Parts(clips=clips, bounds=array(place["bounds"]))

    def track(place: Json) -> Track:
        return Track(
            recordings=array(place["recordings"]),
            bounds=array(place["bounds"]),
            longest=array(place["longest"]),
            starts=array(place["starts"]),
            ends=array(place["ends"]),
            codes=array(place["codes"]),
            labels=strings(place["labels"]),
            is_attached=array(place["is_attached"]),
        )

    def track_set(place: Json) -> TrackSet:
        return TrackSet(
            names=strings(place["names"]),
            seconds=array(place["seconds"]),
            tracks=_each(track, place["tracks"]["items"]),
            digest=place["digest"],
        )

    return Table(
        paths=strings(stored["paths"]),
        texts=strings(stored["texts"]),
        ids=_optional(strings, stored["ids"]),
        numbers=_each(array, stored["numbers"]["items"]),
        roots=tuple(_root_of(root, file) for root in stored["roots"]),
        speakers=_optional(labels, stored["speakers"]),
        languages=_optional(labels, stored["languages"]),
        extras=_each(extra, stored["extras"]["items"]),
        parts=_optional(parts, stored["parts"]),
        clip_lists=_optional(parts, stored.get("clip_lists")),
        sample_rate=stored["sample_rate"],
        provenance=_provenance_of(stored["provenance"]),
    ).with_tracks(Tracks(tuple(map(track_set, stored.get("track_sets", ())))))


def _root_json(root: Root) -> Json:
    fetcher: dict[str, str] | None = None
    if isinstance(root.fetcher, RemoteFiles):
        fetcher = {"type": "remote_files", "prefix": root.fetcher.prefix}
    elif isinstance(shard := root.fetcher, Shard):
        kind = _SHARD_TYPES[type(shard)]
        fetcher = {"type": kind, "location": shard.location, "version": shard.version}
        if isinstance(shard, ParquetShard):
            fetcher["column"] = shard.column
    return {"type": "root", "prefix": root.prefix, "folder": root.folder, "fetcher": fetcher}


def _root_of(stored: Json, file: IndexFile) -> Root:
    fetcher: Fetcher | None
    match stored["fetcher"]:
        case None:
            fetcher = None
        case {"type": "remote_files", "prefix": prefix}:
            fetcher = RemoteFiles(prefix)
        case {"type": "tar", "location": location, "version": version}:
            fetcher = Shard(location, version)
        case {"type": "seekable_tar", "location": location, "version": version}:
            fetcher = SeekableShard(location, version)
        case {"type": "tar.gz", "location": location, "version": version}:
            fetcher = GzipShard(location, version)
        case {"type": "parquet", "location": location, "version": version, "column": column}:
            fetcher = ParquetShard(location, version, column)
        case _:
            raise _of_later_release(file)
    return Root(prefix=stored["prefix"], folder=stored["folder"], fetcher=fetcher)


def _provenance_json(provenance: Provenance) -> Json:
    return {
        "type": "provenance",
        "columns": [
            {"type": "column_use", "name": use.name, "role": use.role, "sample": use.sample}
            for use in provenance.columns
        ],
        "skipped_rows": provenance.skipped_rows,
        "audio_is_missing": provenance.audio_is_missing,
    }


def _provenance_of(stored: Json) -> Provenance:
    return Provenance(
        columns=tuple(
            ColumnUse(name=use["name"], role=use["role"], sample=use["sample"])
            for use in stored["columns"]
        ),
        skipped_rows=stored["skipped_rows"],
        audio_is_missing=stored["audio_is_missing"],
    )


def _optional(convert: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else convert(value)


def _each(convert: Callable[[Any], T], values: Json) -> dict[str, T]:
    return {name: convert(value) for name, value in values.items()}


def _of_later_release(file: IndexFile) -> CorpusError:
    return CorpusError("it is of a later release of fastio; upgrade fastio", path=file.path)
