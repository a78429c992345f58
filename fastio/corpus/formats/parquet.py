"""Parquet files whose rows name audio files or embed them.

The scan of a file is an Arrow stream of all but its audio, with three columns added for that:
`<start_byte>`, `<size_bytes>` (null where the row embeds nothing, but names a file) and
`<seconds>`. The audio itself is read only where the other columns do not tell these.
Where rows embed lists of clips, `parquet_lists` adds its column instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from fastio.audio.source import AudioSource
from fastio.corpus.formats import parquet_lists
from fastio.corpus.formats.format import Format, Preview, of_file
from fastio.corpus.formats.hf_features import apply_features
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.row_fields import read_text_files
from fastio.corpus.parse import embedded, embedded_lists
from fastio.corpus.parse.chunks import CHUNK_ROWS, Chunk, Options, as_list, present
from fastio.corpus.parse.parquet_shard import CLIPS_AT_ONCE, GROUP_SHIFT, ParquetShard
from fastio.corpus.store import scanning
from fastio.corpus.store.scanning import Scan
from fastio.corpus.table import arrow as pa
from fastio.errors import CorpusError
from fastio.storage import files, remote
from fastio.storage.fetched import Deferred
from fastio.storage.paths import audio_source
from fastio.storage.versions import size_in

_BATCH_BYTES = 16 << 20


def _lists_audio(file: Preview) -> bool:
    try:
        return embedded_lists.lists_audio(pa.parquet.read_schema(file.path))
    except (pa.ArrowException, OSError):
        return True  # The reader names the damage.


def read_all(paths: list[Path], options: Options) -> Iterator[Chunk]:
    scans = scans_of(paths, options)
    if not any(map(_is_worth_keeping, scans)):
        for path, scan in zip(paths, scans, strict=True):
            with _opened(scan) as file:
                wanted = embedded.other_columns(file.schema_arrow)
                batches = joined_batches(_Allowance(file, scan).batches(wanted, CHUNK_ROWS))
                yield from of_file(path, plain_chunks(batches, file.schema_arrow, path, options))
        return
    for path, scan, result in zip(paths, scans, scanning.results(scans), strict=True):
        table = pa.ipc.open_stream(result).read_all()
        if b"clips" in table.schema.metadata:
            chunks = parquet_lists.chunks(table, path, scan, options)
        elif b"audio" in table.schema.metadata:
            chunks = _chunks_with_audio(table, path, scan, options)
        else:
            chunks = plain_chunks(table.to_batches(CHUNK_ROWS), table.schema, path, options)
        yield from of_file(path, chunks)


def scans_of(paths: Sequence[Path], options: Options) -> list[Scan]:
    details = options.limits, options.inputs.scans_folder, options.columns.get("path")
    return [Scan(_scan, at, version, *details) for at, version in options.inputs.shards(paths)]


def _is_worth_keeping(scan: Scan) -> bool:
    """A local list of files is as quickly read as its scan would be."""
    if remote.is_url(scan.location):
        return True
    with _opened(scan) as file:
        return (_audio_column(file, scan) or _list_column(file, scan)) is not None


@contextmanager
def _opened(scan: Scan) -> Iterator[pa.parquet.ParquetFile]:
    try:
        with files.opened(scan.location, scan.version, ahead_bytes=1 << 16) as stored:
            yield pa.parquet.ParquetFile(stored, buffer_size=1 << 20)
    except (pa.ArrowException, OSError) as error:
        name = remote.shown(scan.location)
        raise CorpusError(f"{name} cannot be read as Parquet: {error}") from None


def _audio_column(file: pa.parquet.ParquetFile, scan: Scan) -> str | None:
    options = Options(columns={"path": scan.column})
    return embedded.audio_column(file.schema_arrow, remote.shown(scan.location), options)


def _list_column(file: pa.parquet.ParquetFile, scan: Scan) -> str | None:
    options = Options(columns={"path": scan.column})
    return embedded_lists.list_column(file.schema_arrow, remote.shown(scan.location), options)


class _Allowance:
    """Reads batches of a bounded size, and refuses a file that unpacks out of all proportion."""

    def __init__(self, file: pa.parquet.ParquetFile, scan: Scan) -> None:
        self._file, self._path = file, remote.shown(scan.location)
        self._limit = self._left = scan.limits.unpacked_bytes(size_in(scan.version))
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
        rows = max(1, min(rows, self._rows))
        for batch in self._file.iter_batches(rows, columns=columns, use_threads=False):
            self._left -= batch.nbytes
            if self._left < 0:
                raise self._refusal()
            yield batch

    def _refusal(self) -> CorpusError:
        return CorpusError(
            f"{self._path} unpacks to more than {self._limit} bytes; if that is intended, pass "
            "limits=Limits(max_compression_ratio=..., max_decompressed_bytes=...)"
        )


def joined_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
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


def _scan(scan: Scan) -> bytes:
    with _opened(scan) as file:
        schema, allowance = file.schema_arrow, _Allowance(file, scan)
        wanted, metadata = embedded.other_columns(schema), dict(schema.metadata or {})
        metadata.pop(b"audio", None)
        metadata.pop(b"clips", None)
        if (lists := _list_column(file, scan)) is not None:
            metadata[b"clips"] = lists.encode()
            wanted.remove(lists)
        if (column := _audio_column(file, scan)) is not None:
            metadata[b"audio"] = column.encode()
            kind = schema.field(column).type
            fields = [*embedded.span_fields(schema, column).values()]
            fields += ["path"] * (pa.types.is_struct(kind) and kind.get_field_index("path") >= 0)
            wanted += [f"{column}.{name}" for name in fields]
        batches = list(joined_batches(allowance.batches(wanted, CHUNK_ROWS))) if wanted else []
        table = pa.Table.from_batches(batches) if batches else pa.table({})
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if column is not None:
            columns |= _audio_facts(
                file, allowance, column, "duration" in roles.recognise(columns), scan
            )
        if lists is not None:
            batches_of_clips = allowance.batches([lists], CLIPS_AT_ONCE)
            columns[parquet_lists.COLUMN] = parquet_lists.scanned(file, batches_of_clips, scan)
    table, stream = pa.table(columns, metadata=metadata or {b"": b""}), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return bytes(stream.getvalue())


def _audio_facts(
    file: pa.parquet.ParquetFile,
    allowance: _Allowance,
    column: str,
    has_durations: bool,
    scan: Scan,
) -> dict[str, pa.Array]:
    starts: list[int] = []
    sizes: list[int | None] = []
    is_complete = True
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        leaves = [group.column(leaf) for leaf in range(group.num_columns)]
        encoded = [leaf for leaf in leaves if leaf.path_in_schema in (column, f"{column}.bytes")]
        counted = encoded[0].statistics if encoded else None
        is_complete &= bool(counted and counted.has_null_count and not counted.null_count)
        stored = (c.total_compressed_size for c in leaves if c.path_in_schema.startswith(column))
        starts += range(number << GROUP_SHIFT, (number << GROUP_SHIFT) + group.num_rows)
        sizes += [sum(stored) // max(group.num_rows, 1)] * group.num_rows
    seconds = [math.nan] * len(starts)
    if not (is_complete and has_durations):
        batches = allowance.batches([column], CLIPS_AT_ONCE)
        for row, cell in enumerate(c for batch in batches for c in batch.column(0)):
            if (data := embedded.encoded_audio(cell)) is not None:
                seconds[row] = scan.seconds_of(AudioSource("clip", data=data))
            elif embedded.file_name(cell):
                sizes[row] = None
            elif embedded.is_empty(cell):
                sizes[row] = 0
    return {
        "<start_byte>": pa.array(starts, pa.int64()),
        "<size_bytes>": pa.array(sizes, pa.int64()),
        "<seconds>": pa.array(seconds, pa.float64()),
    }


def plain_chunks(
    batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path, options: Options
) -> Iterator[Chunk]:
    first = 0
    for batch in batches:
        place = partial(embedded.place_of_row, str(path), first)
        apply_features(chunk := embedded.chunk_of(batch, place, path.parent), schema, options)
        chunk.spans_may_be_origins = True
        read_text_files(chunk, options)
        first += len(batch)
        yield chunk


def _chunks_with_audio(
    table: pa.Table, path: Path, scan: Scan, options: Options
) -> Iterator[Chunk]:
    column = table.schema.metadata[b"audio"].decode()
    shard = ParquetShard(scan.location, scan.version, column)
    table = table.combine_chunks()
    if not len(table):
        return
    [whole] = table.to_batches()
    has_object = column in table.column_names
    names = embedded.file_names(whole[column]) if has_object else [None] * len(whole)
    ids = embedded.ids_of(names, path.stem)
    spans = embedded.span_fields(table.schema, column) if has_object else {}
    embeds = present(whole["<size_bytes>"])
    if np.all(embeds):
        embedded.refuse_audio_root(str(path), options)
    first = 0
    for is_embedded, run in groupby(embeds.tolist()):
        rows = slice(first, first := first + len(list(run)))
        batch = whole[rows]
        place = partial(embedded.place_of_row, str(path), rows.start)
        chunk = embedded.chunk_of(batch, place, path.parent)
        facts = {
            role: chunk.columns.pop(f"<{role}>") for role in ("start_byte", "size_bytes", "seconds")
        }
        paths = [shard.folder_and_name[1]] * len(batch) if is_embedded else names[rows]
        embedded.attach_audio(chunk, column, paths, ids[rows])
        if spans:
            embedded.attach_span(chunk, batch[column], spans)
        if is_embedded:
            chunk.add("shard", [shard] * len(batch))
            for role, cells in facts.items():
                chunk.add(role, as_list(cells))
        embedded.refuse_unused_spans(chunk, partial(_source, chunk, column), options)
        apply_features(chunk, table.schema, options)
        yield chunk


def _source(chunk: Chunk, column: str, row: int) -> AudioSource | Deferred:
    if "<shard>" not in chunk.columns:
        return audio_source(chunk.folder / chunk.columns[column][row])
    shard = chunk.columns["<shard>"][row]
    return Deferred(shard.location, chunk.columns["<start_byte>"][row], 0, None, shard)


FORMAT = Format(
    ("parquet",),
    read_all,
    lambda file: (
        file.start.startswith(b"PAR1")
        or (file.path.suffix == ".parquet" and file.start[257:262] != b"ustar")
    ),
    suffixes=(".parquet",),
    lists_audio=_lists_audio,
    comes_in_parts=True,
)
