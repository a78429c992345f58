"""Parquet files whose rows name audio files or embed them.

Parquet compresses many rows together, so reading one clip would cost reading a hundred. Embedded
audio is therefore copied once, still encoded, into one flat file in the user's cache folder.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fastio._atomic import replacing
from fastio._progress import progress_bar
from fastio.corpus import embedded
from fastio.corpus.chunks import CHUNK_ROWS, Chunk, Options
from fastio.errors import CorpusError
from fastio.storage import user_cache

_CLIPS_AT_ONCE = 32


class _Clip(NamedTuple):
    """Version 1 of the index is a JSON list of these."""

    name: str | None
    start: int
    size: int
    """-1 if the row embeds nothing, so that `name` is a file."""


def read(path: Path, options: Options) -> Iterator[Chunk]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20) as file:
            _check_size(file, path, options)
            yield from _chunks(file, path, options)
    except (pa.ArrowException, OSError) as error:
        raise CorpusError(f"{path} cannot be read as Parquet: {error}") from None


def _check_size(file: pq.ParquetFile, path: Path, options: Options) -> None:
    limit = options.limits.max_decompressed_bytes
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if sum(group.total_byte_size for group in groups) > limit:
        raise CorpusError(
            f"{path} unpacks to more than {limit} bytes; if that is intended, pass "
            "limits=Limits(max_decompressed_bytes=...)"
        )


def _chunks(file: pq.ParquetFile, path: Path, options: Options) -> Iterator[Chunk]:
    column = embedded.audio_column(file.schema_arrow, str(path), options)
    if column is not None:
        store, clips = _unpacked(file, path, column)
        if all(clip.size >= 0 for clip in clips):
            embedded.refuse_audio_root(str(path), options)
        ids = embedded.ids_of((clip.name for clip in clips), path.stem)
    first = 0
    for batch in file.iter_batches(CHUNK_ROWS, columns=embedded.other_columns(file.schema_arrow)):
        chunk = embedded.chunk_of(
            batch, partial(embedded.place_of_row, str(path), first), path.parent
        )
        rows = slice(first, first := first + len(batch))
        if column is not None:
            # A row with neither bytes nor a name is an empty clip, which fails only when loaded.
            paths = [clip.name if clip.size < 0 else str(store) for clip in clips[rows]]
            embedded.attach_audio(chunk, column, paths, ids[rows])
            chunk.add("start_byte", [clip.start for clip in clips[rows]])
            chunk.add("size_bytes", [clip.size for clip in clips[rows]])
            chunk.exact_paths = all(clip.size >= 0 for clip in clips[rows])
        yield chunk


def _unpacked(file: pq.ParquetFile, path: Path, column: str) -> tuple[Path, list[_Clip]]:
    index = user_cache.cache_path("parquet-audio-v1", f"{user_cache.stamp(path)}\0{column}")
    # Errors about a clip name this file, so it carries the name of the one that the user knows.
    store = index.with_name(f"{index.name}-{path.stem[:100]}.audio")
    if (stored := user_cache.read_checked(index)) is not None and store.is_file():
        clips = [_Clip(*fields) for fields in json.loads(stored)]
        if store.stat().st_size == sum(max(clip.size, 0) for clip in clips):
            return store, clips

    clips = []
    try:
        store.parent.mkdir(parents=True, exist_ok=True)
        with (
            replacing(store) as output,
            progress_bar("Unpacking Parquet audio", file.metadata.num_rows) as advance,
        ):
            for batch in file.iter_batches(_CLIPS_AT_ONCE, columns=[column]):
                cells = batch.column(0)
                for name, cell in zip(embedded.file_names(cells), cells.to_pylist(), strict=True):
                    if (data := embedded.encoded_audio(cell)) is None and name:
                        clips.append(_Clip(name, 0, -1))
                    else:
                        clips.append(_Clip(name, output.tell(), output.write(data or b"")))
                advance(len(batch))
    except OSError as error:
        if error.errno is None:  # Arrow's, about the Parquet file.
            raise
        raise CorpusError(
            f"cannot unpack the audio of {path} into {store.parent} ({error.strerror}); set "
            "FASTIO_CACHE_DIR to a folder with room for it"
        ) from None
    user_cache.write_checked(index, json.dumps(clips).encode())
    return store, clips
