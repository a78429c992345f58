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
from fastio.audio.source import AudioSource
from fastio.corpus import embedded
from fastio.corpus.chunks import CHUNK_ROWS, Chunk, Options
from fastio.corpus.formats.hf_features import apply_features
from fastio.errors import CorpusError
from fastio.limits import Limits
from fastio.storage import user_cache

_CLIPS_AT_ONCE = 32
_BATCH_BYTES = 16 << 20


class _Clip(NamedTuple):
    """Version 1 of the index is a JSON list of these."""

    name: str | None
    start: int
    size: int
    """-1 if the row embeds nothing, so that `name` is a file."""


def read(path: Path, options: Options) -> Iterator[Chunk]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20) as file:
            yield from _chunks(file, _Allowance(file, path, options.limits), path, options)
    except (pa.ArrowException, OSError) as error:
        raise CorpusError(f"{path} cannot be read as Parquet: {error}") from None


class _Allowance:
    """Reads batches of a bounded size, and refuses a file that unpacks out of all proportion."""

    def __init__(self, file: pq.ParquetFile, path: Path, limits: Limits) -> None:
        self._file, self._path = file, path
        self._limit = self._left = limits.unpacked_bytes(path.stat().st_size)
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        columns = [group.column(n) for group in groups for n in range(group.num_columns)]
        # Runs of one value take no room in a page, but a byte or more each once they are read.
        if sum(max(c.total_uncompressed_size, c.num_values) for c in columns) > self._limit:
            raise self._refusal()
        # A page's dictionary may give its one large value to every row.
        largest = max((column.total_uncompressed_size for column in columns), default=0)
        self._rows = self._limit // max(1, min(largest, _BATCH_BYTES))
        for group in (group for group in groups if group.num_rows and group.total_byte_size):
            self._rows = min(self._rows, _BATCH_BYTES * group.num_rows // group.total_byte_size)

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self._file.iter_batches(max(1, min(rows, self._rows)), columns=columns):
            self._left -= batch.nbytes
            if self._left < 0:
                raise self._refusal()
            yield batch

    def _refusal(self) -> CorpusError:
        return CorpusError(
            f"{self._path} unpacks to more than {self._limit} bytes; if that is intended, pass "
            "limits=Limits(max_compression_ratio=..., max_decompressed_bytes=...)"
        )


def _chunks(
    file: pq.ParquetFile, allowance: _Allowance, path: Path, options: Options
) -> Iterator[Chunk]:
    schema = file.schema_arrow
    wanted = embedded.other_columns(schema)
    if (column := embedded.audio_column(schema, str(path), options)) is not None:
        store, clips = _unpacked(file, allowance, path, column)
        if all(clip.size >= 0 for clip in clips):
            embedded.refuse_audio_root(str(path), options)
        ids = embedded.ids_of((clip.name for clip in clips), path.stem)
        spans = embedded.span_fields(schema, column)
        wanted += [f"{column}.{name}" for name in spans.values()]
    first = 0
    for batch in _joined(allowance.batches(wanted, CHUNK_ROWS)):
        chunk = embedded.chunk_of(
            batch, partial(embedded.place_of_row, str(path), first), path.parent
        )
        rows = slice(first, first := first + len(batch))
        if column is not None:
            # A row with neither bytes nor a name is an empty clip, which fails only when loaded.
            paths = [(clip.name or "") if clip.size < 0 else str(store) for clip in clips[rows]]
            embedded.attach_audio(chunk, column, paths, ids[rows])
            chunk.add("start_byte", [clip.start for clip in clips[rows]])
            chunk.add("size_bytes", [clip.size for clip in clips[rows]])
            chunk.exact_paths = all(clip.size >= 0 for clip in clips[rows])
            if spans:
                embedded.attach_span(chunk, batch[column], spans)
            sources = [
                AudioSource(str(path.parent / name), clip.start, clip.size)
                for name, clip in zip(paths, clips[rows], strict=True)
            ]
            embedded.refuse_unused_spans(chunk, sources.__getitem__, options)
        apply_features(chunk, schema, options)
        yield chunk


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches as fewer, larger ones."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= CHUNK_ROWS or size >= _BATCH_BYTES:
            yield pa.concat_batches(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_batches(waiting)


def _unpacked(
    file: pq.ParquetFile, allowance: _Allowance, path: Path, column: str
) -> tuple[Path, list[_Clip]]:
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
            for batch in allowance.batches([column], _CLIPS_AT_ONCE):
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
