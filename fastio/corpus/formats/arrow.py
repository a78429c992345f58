"""Arrow streams and files, such as F5-TTS's `raw.arrow` and those that `datasets` writes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fastio._util.system import import_optional
from fastio.corpus.formats import hf_datasets
from fastio.corpus.formats.format import Format, Preview, one_by_one
from fastio.corpus.formats.parquet import joined_batches, plain_chunks
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import bad_cell
from fastio.corpus.parse import embedded, embedded_lists
from fastio.corpus.parse.chunks import CHUNK_ROWS, Chunk, Options, as_list
from fastio.corpus.table import arrow as pa
from fastio.errors import CorpusError
from fastio.storage.remote import is_url

_FILE_MAGIC = b"ARROW1"
_STREAM_MAGIC = b"\xff\xff\xff\xff"


def _read(path: Path, options: Options) -> Iterator[Chunk]:
    options.inputs.note(path)
    try:
        with path.open("rb") as file:
            is_stream = not file.peek(6).startswith(_FILE_MAGIC)
            reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
            finders = embedded.audio_column, embedded_lists.list_column
            if any(find(reader.schema, str(path), options) for find in finders):
                yield from _with_audio(path, reader, is_stream, options)
                return
            batches = (
                reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            )
            batches = joined_batches(_within_limits(batches, path, options))
            for chunk in plain_chunks(batches, reader.schema, path, options):
                _join_symbols(chunk, options)
                yield chunk
    except (pa.ArrowException, OSError) as error:
        raise CorpusError(f"{path} cannot be read as Arrow: {error}") from None


def _with_audio(path: Path, reader: object, is_stream: bool, options: Options) -> Iterator[Chunk]:
    if not is_stream:
        raise CorpusError(f"{path} is a Feather file with audio in it; save it as Parquet")
    if is_url(str(path)):
        raise CorpusError(f"{path} is an Arrow file with audio in it; download it, or use Parquet")
    purpose = "an Arrow file with audio in it"
    datasets = import_optional("datasets", package="datasets", purpose=purpose)
    return hf_datasets.read(datasets.Dataset.from_file(str(path)), options)


def _within_limits(
    batches: Iterator[pa.RecordBatch], path: Path, options: Options
) -> Iterator[pa.RecordBatch]:
    limit = left = options.limits.unpacked_bytes(path.stat().st_size)
    for batch in batches:
        batch.validate(full=True)
        if (left := left - max(batch.nbytes, len(batch))) < 0:
            raise CorpusError(
                f"{path} unpacks to more than {limit} bytes; if that is intended, pass "
                "limits=Limits(max_compression_ratio=..., max_decompressed_bytes=...)"
            )
        yield from map(partial(batch.slice, length=CHUNK_ROWS), range(0, len(batch), CHUNK_ROWS))


def _join_symbols(chunk: Chunk, options: Options) -> None:
    """F5-TTS stores a transcript as a list of its characters."""
    column = roles.assign(chunk.columns, chunk.roles, options.columns).get("text")
    if column is None or not isinstance(as_list(chunk.columns[column][:1])[0], list):
        return
    cells = as_list(chunk.columns[column])
    for row, cell in enumerate(cells):
        if not all(isinstance(symbol, str) and len(symbol) == 1 for symbol in cell or ()):
            problem = (
                "whose symbols, such as pinyin, a tokenizer would cut differently. Pass the list "
                "that this file was made from, or columns={'text': None} to keep them as an extra"
            )
            raise bad_cell(chunk, column, row, problem)
    chunk.columns[column] = [None if cell is None else "".join(cell) for cell in cells]


def _lists_audio(file: Preview) -> bool:
    opener = pa.ipc.open_file if file.start.startswith(_FILE_MAGIC) else pa.ipc.open_stream
    try:
        with file.path.open("rb") as stored:
            return embedded_lists.lists_audio(opener(stored).schema)
    except (pa.ArrowException, OSError):
        return True  # The reader names the damage.


FORMAT = Format(
    ("arrow",),
    one_by_one(_read),
    lambda file: file.start.startswith((_FILE_MAGIC, _STREAM_MAGIC)),
    suffixes=(".arrow", ".feather"),
    lists_audio=_lists_audio,
)
