"""Audio held in the cells of an Arrow table, as Parquet files and `datasets` objects have it."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastio.corpus import arrow as pa
from fastio.corpus import roles
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.ids import default_id
from fastio.errors import CorpusError, SettingError


def audio_column(schema: pa.Schema, source: str, options: Options) -> str | None:
    """The column that embeds the audio, or None if the rows name files."""
    found = [field.name for field in schema if _holds_audio(field.type)]
    if (chosen := options.columns.get("path")) is not None:
        return roles.find_column(chosen, found)
    if len(found) > 1 and "audio" not in found:
        raise CorpusError(
            f"{source}: the columns {', '.join(map(repr, found))} may all be audio; choose one "
            "with columns={'path': NAME}"
        )
    return "audio" if "audio" in found else next(iter(found), None)


def other_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if not _holds_audio(field.type)]


def _holds_audio(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        names = {field.name for field in kind}
        return "bytes" in names or {"array", "sampling_rate"} <= names
    return str(kind) in ("binary", "large_binary", "binary_view")


def file_names(cells: pa.Array) -> list[str | None]:
    """The name that came with each cell's audio."""
    if pa.types.is_struct(cells.type) and (index := cells.type.get_field_index("path")) >= 0:
        names: list[str | None] = cells.flatten()[index].to_pylist()
        return names
    return [None] * len(cells)


def encoded_audio(cell: Any) -> bytes | None:
    """The bytes of an audio file; None if the cell has only a path, or nothing."""
    if not isinstance(cell, dict):
        return bytes(cell) if cell else None
    if cell.get("bytes") or cell.get("array") is None:
        return cell.get("bytes") or None
    import soundfile

    file = io.BytesIO()
    try:
        samples = np.asarray(cell["array"])
        if samples.dtype.kind != "f" and samples.size:
            return b""  # Integers come with no scale. This fails the row alone, like a bad file.
        soundfile.write(file, samples.T, int(cell["sampling_rate"]), "FLOAT", format="WAV")
    except (TypeError, ValueError, soundfile.LibsndfileError):
        return b""
    return file.getvalue()


def ids_of(names: Iterable[str | None], source: str) -> list[str]:
    """The stems of the files that were embedded, unless some are missing or equal."""
    stems = [default_id(name.replace("\\", "/"), 0.0) if name else "" for name in names]
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    return [f"{source}-{row}" for row in range(len(stems))]


def chunk_of(batch: pa.RecordBatch, place: Callable[[int], str], folder: Path) -> Chunk:
    columns = {
        name: cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        for name, cells in zip(batch.schema.names, batch.columns, strict=True)
    }
    return Chunk(columns, place, folder)


def attach_audio(chunk: Chunk, column: str, paths: list[Any], ids: list[str]) -> None:
    chunk.roles = roles.recognise_for_whole_clips(chunk.columns) | {"path": column}
    chunk.columns[column] = paths
    if "id" not in chunk.roles:
        chunk.add("id", ids)


def refuse_audio_root(source: str, options: Options) -> None:
    if options.audio_root is not None:
        raise SettingError(f"{source} embeds its audio, so audio_root cannot apply; leave it out")


def place_of_row(source: str, first: int, row: int) -> str:
    return f"{source}, row {first + row}"
