"""`datasets.Dataset` objects. Their audio stays where it is, and is decoded by fastio."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio.audio.source import AudioSource
from fastio.corpus.formats.hf_features import apply_features
from fastio.corpus.interpret import conversations, roles
from fastio.corpus.interpret.clip_lists import PATH
from fastio.corpus.interpret.row_fields import read_text_files
from fastio.corpus.parse import embedded, embedded_lists
from fastio.corpus.parse.chunks import CHUNK_ROWS, Chunk, Options, present
from fastio.corpus.table import arrow as pa
from fastio.errors import CorpusError
from fastio.limits import Limits
from fastio.storage.memo import Memo
from fastio.storage.versions import version_of

NAME = "the dataset"
_CLIPS_AT_ONCE = 256
_MAX_CLIPS = 1 << 31
"""In a row. A listed clip's position is its row times this, plus its place in the row."""
_UNKNOWN: Any = object()


def is_dataset(source: object) -> bool:
    return any(kind.__module__.startswith("datasets.") for kind in type(source).__mro__)


@dataclass(frozen=True, eq=False)
class _Cells:
    audio: Any
    """A dataset of just the audio column, which pickles as its files' names if it has any."""
    has_lists: bool = False

    def fetch(self, path: str, position: int) -> AudioSource:
        position, place = divmod(position, _MAX_CLIPS if self.has_lists else 1)
        # `datasets` takes longer to give one row than fastio to decode it.
        order = getattr(self.audio, "_indices", _UNKNOWN)
        if order is _UNKNOWN:
            cell = self.audio[position].column(0)[0]
        else:
            row = position if order is None else order.column(0)[position].as_py()
            cell = self.audio.data.column(0)[row]
        cell = embedded_lists.clips_in(cell)[place] if self.has_lists else cell
        data = embedded.encoded_audio(cell)
        if data is None and (name := embedded.file_name(cell)):
            return AudioSource(name)
        return AudioSource(f"{path} (row {position} of {NAME})", data=data or b"")


def read(dataset: Any, options: Options) -> Iterator[Chunk]:
    if isinstance(dataset, Mapping):
        raise CorpusError(
            f"the dataset has the splits {', '.join(map(str, dataset))}; pass one, as in "
            f"dataset[{str(next(iter(dataset), 'train'))!r}]"
        )
    if not hasattr(dataset, "__len__"):
        raise CorpusError(
            "a streaming dataset cannot be read by row, but fastio streams its files itself; "
            f"pass {_files_of(dataset)!r} in its place, or load it with streaming=False"
        )
    if dataset.format["type"] == "custom":
        raise CorpusError(
            "the dataset has a transform, which fastio would not apply; remove it with "
            "with_format(None), or apply it for good with map()"
        )
    dataset = dataset.with_format("arrow")
    schema = dataset.features.arrow_schema
    if (column := embedded_lists.list_column(schema, NAME, options)) is not None:
        yield from _read_lists(dataset, column, options)
        return
    column = embedded.audio_column(schema, NAME, options)
    if column is not None:
        audio = dataset.select_columns([column])
        names, embeds = _survey(audio)
        ids = embedded.ids_of(names, str(dataset.split or "row"))
        if embeds:
            embedded.refuse_audio_root(NAME, options)
        fetcher = _Cells(audio) if embeds else None
        used = roles.assign(embedded.other_columns(schema), None, options.columns)
        seconds = _seconds(audio, options.limits) if embeds and "duration" not in used else None

    others = embedded.other_columns(schema)
    for first in range(0, len(dataset), CHUNK_ROWS):
        rows = slice(first, first + CHUNK_ROWS)
        batch = _as_batch(dataset.select_columns(others)[rows]) if others else pa.record_batch({})
        chunk = embedded.chunk_of(batch, partial(embedded.place_of_row, NAME, first), Path.cwd())
        if column is not None:
            paths = [name or id_ for name, id_ in zip(names[rows], ids[rows], strict=True)]
            embedded.attach_audio(chunk, column, paths, ids[rows])
            if fetcher is not None:
                chunk.fetcher = fetcher
                chunk.add("start_byte", list(range(len(dataset))[rows]))
                if not set(conversations.COLUMNS).isdisjoint(others):
                    cells = audio[rows].column(0)
                    chunk.add("size_bytes", [0 if embedded.is_empty(c) else -1 for c in cells])
            if seconds is not None:
                chunk.add("seconds", seconds[rows].tolist())
            if spans := embedded.span_fields(schema, column):
                embedded.attach_span(chunk, audio[rows].column(0), spans)
            embedded.refuse_unused_spans(chunk, partial(_source, audio, paths, first), options)
        chunk.spans_may_be_origins = column is None
        apply_features(chunk, schema, options)
        if column is None:
            read_text_files(chunk, options)
        yield chunk


def _read_lists(dataset: Any, column: str, options: Options) -> Iterator[Chunk]:
    audio, schema = dataset.select_columns([column]), dataset.features.arrow_schema
    cells, names, lists, embeds = [], [], [], False
    for row, cell in enumerate(c for table in audio.iter(_CLIPS_AT_ONCE) for c in table.column(0)):
        clips = embedded_lists.clips_in(cell)
        cells.append(embedded_lists.without_audio(cell))
        names.append(list(map(embedded.file_name, clips)))
        lists.append(list(map(embedded_lists.span_of, clips)))
        embeds = embeds or not all(names[row]) or any(map(embedded.has_samples, clips))
    ids = embedded.ids_of((next(iter(each), None) for each in names), str(dataset.split or "row"))
    if embeds:
        embedded.refuse_audio_root(NAME, options)
        seconds = iter(_seconds(audio, options.limits, sum(map(len, lists))).tolist())
    for row, clips in enumerate(lists):
        for place, (clip, name) in enumerate(zip(clips, names[row], strict=True)):
            clip[PATH] = name or f"{ids[row]}-{place}"
            if embeds:
                clip |= {"<start_byte>": row * _MAX_CLIPS + place, "<seconds>": next(seconds)}

    fetcher = _Cells(audio, has_lists=True) if embeds else None
    others = dataset.remove_columns([column])
    for first in range(0, len(dataset), CHUNK_ROWS):
        rows = slice(first, first + CHUNK_ROWS)
        batch = _as_batch(others[rows]) if others.column_names else pa.record_batch({})
        chunk = embedded.chunk_of(batch, partial(embedded.place_of_row, NAME, first), Path.cwd())
        embedded_lists.attach(chunk, column, cells[rows], lists[rows], ids[rows])
        chunk.fetcher = fetcher
        apply_features(chunk, schema, options)
        yield chunk


def _source(audio: Any, paths: list[str], first: int, row: int) -> AudioSource:
    return _Cells(audio).fetch(paths[row], first + row)


def _survey(audio: Any) -> tuple[list[str | None], bool]:
    """The rows' file names, and whether any row is more than a file's name."""
    names: list[str | None] = []
    embeds = False
    for table in audio.iter(_CLIPS_AT_ONCE):
        for cells in table.column(0).chunks:
            names += embedded.file_names(cells)
            index = cells.type.get_field_index("bytes") if pa.types.is_struct(cells.type) else -1
            embeds = embeds or index < 0 or bool(present(cells.flatten()[index]).any())
    return names, embeds or not all(names)


def _seconds(audio: Any, limits: Limits, listed_clips: int | None = None) -> NDArray[np.float64]:
    """Of each embedded clip, and NaN for others; remembered by the dataset's fingerprint."""
    count = len(audio) if listed_clips is None else listed_clips
    fingerprint = getattr(audio, "_fingerprint", None)
    version = repr([version_of(each["filename"]) for each in audio.cache_files] + [limits])
    version = hashlib.sha256(version.encode()).hexdigest()
    memo = Memo.of("dataset-durations-v1", str(fingerprint))
    if (known := memo.read()) and known[0] == version and len(known[1]) == 8 * count:
        return np.frombuffer(known[1], "<f8")
    found: list[float] = []
    with progress_bar("Reading audio headers", len(audio)) as advance:
        for table in audio.iter(_CLIPS_AT_ONCE):
            cells = table.column(0)
            if listed_clips is not None:
                cells = [clip for cell in cells for clip in embedded_lists.clips_in(cell)]
            found += (embedded.seconds_of(cell, limits) for cell in cells)
            advance(len(table))
    seconds = np.array(found, "<f8")
    if fingerprint:
        memo.write(seconds.tobytes(), version)
    return seconds


def _as_batch(table: pa.Table) -> pa.RecordBatch:
    return table.combine_chunks().to_batches()[0]


def _files_of(stream: Any) -> str:
    """A pattern for a streaming dataset's files, which `datasets` has no public way to give."""
    inner: Any = getattr(stream, "_ex_iterable", None)
    while hasattr(inner, "ex_iterable"):
        inner = inner.ex_iterable
    given = getattr(inner, "kwargs", {})
    files = given.get("files") or given.get("tar_paths") or []
    if not files or not all(isinstance(file, str) for file in files):
        return "hf://datasets/OWNER/NAME/FOLDER/*.parquet"
    if len(files) == 1:
        return str(files[0])
    start = os.path.commonprefix(files)  # noqa: RUF071
    return f"{start}{'*/' * files[0][len(start) :].count('/')}*{os.path.splitext(files[0])[1]}"
