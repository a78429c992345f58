"""Parquet files whose rows embed any number of clips."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from fastio.audio.source import AudioSource
from fastio.corpus.formats.hf_features import apply_features
from fastio.corpus.interpret.clip_lists import PATH, Clip
from fastio.corpus.parse import embedded, embedded_lists
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.parse.parquet_shard import GROUP_SHIFT, ParquetShard
from fastio.corpus.store.scanning import Scan
from fastio.corpus.table import arrow as pa

COLUMN = "<clips>"
"""Of a scan: for each row, the JSON `[cell without its audio, first position, clips]`.

A clip's `<path>` is the name that came with it. One that is embedded has a `<start_byte>`.
"""


def scanned(
    file: pa.parquet.ParquetFile, batches: Iterator[pa.RecordBatch], scan: Scan
) -> pa.Array:
    """`batches` have just the column of audio."""
    cells, texts = (cell for batch in batches for cell in batch.column(0)), []
    for number in range(file.num_row_groups):
        position, rows, held = number << GROUP_SHIFT, [], []
        for cell in islice(cells, file.metadata.row_group(number).num_rows):
            found = enumerate(embedded_lists.clips_in(cell), position)
            clips = [_facts(clip, place, scan) for place, clip in found]
            rows.append((embedded_lists.without_audio(cell), position, clips))
            held += [clip for clip in clips if "<start_byte>" in clip]
            position += len(clips)
        # The shard works out how far to read from a clip's number and size, so all get the mean.
        total_bytes = sum(clip["<size_bytes>"] for clip in held)
        for clip in held:
            clip["<size_bytes>"] = total_bytes // len(held)
        texts += [json.dumps(row, default=str) for row in rows]
    return pa.array(texts, pa.large_string())


def _facts(cell: pa.Scalar, position: int, scan: Scan) -> Clip:
    name, data = embedded.file_name(cell), embedded.encoded_audio(cell)
    clip = embedded_lists.span_of(cell) | {PATH: name}
    if data is None and name:
        return clip
    seconds = scan.seconds_of(AudioSource("clip", data=data or b""))
    return clip | {"<start_byte>": position, "<size_bytes>": len(data or b""), "<seconds>": seconds}


def chunks(table: pa.Table, path: Path, scan: Scan, options: Options) -> Iterator[Chunk]:
    if not len(table):
        return
    column, [whole] = table.schema.metadata[b"clips"].decode(), table.combine_chunks().to_batches()
    chunk = embedded.chunk_of(whole, partial(embedded.place_of_row, str(path), 0), path.parent)
    rows: list[Any] = list(map(json.loads, as_list(chunk.columns.pop(COLUMN))))
    cells, starts, lists = map(list, zip(*rows, strict=True))
    ids = embedded.ids_of((clips[0][PATH] if clips else None for clips in lists), path.stem)
    embedded_lists.attach(chunk, column, cells, lists, ids)
    if any("<start_byte>" in clip for clips in lists for clip in clips):
        embedded.refuse_audio_root(str(path), options)
        shard = ParquetShard(scan.location, scan.version, column)
        in_shard = {PATH: shard.folder_and_name[1], "<shard>": shard}
        for clip in (clip for clips in lists for clip in clips):
            is_held = "<start_byte>" in clip
            clip |= in_shard if is_held else {PATH: os.path.join(path.parent, clip[PATH])}
        chunk.add("shard", [shard] * len(lists))
        chunk.add("start_byte", starts)
    apply_features(chunk, table.schema, options)
    yield chunk
