"""Audio held in the cells of an Arrow table, as Parquet files and `datasets` objects have it."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.ids import default_id
from fastio.errors import AudioError, CorpusError, MissingDependencyError, SettingError
from fastio.limits import Limits
from fastio.storage.sources import Source, fetch_one

_AUDIO_NAME = re.compile("audio|wav|flac|mp3|opus|bytes", re.I)
_FLOAT_WAV = struct.Struct("<4sI8sIHHIIHH4sI")
_CLIPS_PROBED = 4
_SPAN_SLACK_SECONDS = 0.1


def audio_column(schema: pa.Schema, source: str, options: Options) -> str | None:
    """The column that embeds the audio, or None if the rows name files."""
    found = [field.name for field in schema if holds_audio(field)]
    if (chosen := options.columns.get("path")) is not None:
        return roles.find_column(chosen, found)
    if len(found) > 1 and "audio" not in found:
        raise CorpusError(
            f"{source}: the columns {', '.join(map(repr, found))} may all be audio; choose one "
            "with columns={'path': NAME}"
        )
    return "audio" if "audio" in found else next(iter(found), None)


def lists_audio(schema: pa.Schema) -> bool:
    return "path" in roles.recognise(schema.names) or other_columns(schema) != schema.names


def other_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if not holds_audio(field)]


def holds_audio(column: pa.Field) -> bool:
    kind = column.type
    if is_list(kind):  # Tokens are lists of small numbers too.
        return kind.value_type in (pa.int8(), pa.uint8()) and bool(_AUDIO_NAME.search(column.name))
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


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def encoded_audio(cell: pa.Scalar) -> bytes | None:
    """The bytes of an audio file; None if the cell has only a path, or nothing."""
    if not cell.is_valid:
        return None
    if not pa.types.is_struct(cell.type):
        return (_numbers(cell.values).tobytes() if is_list(cell.type) else cell.as_py()) or None
    names = cell.type.names
    if "bytes" in names and (data := encoded_audio(cell["bytes"])):
        return data
    if not {"array", "sampling_rate"} <= set(names) or not cell["array"].is_valid:
        return None
    try:
        return _as_wav(cell["array"].values, int(cell["sampling_rate"].as_py()))
    except (TypeError, ValueError, AttributeError, struct.error):
        return b""  # This fails the row alone, like a bad file.


def has_samples(cell: pa.Scalar) -> bool:
    """Whether it embeds audio, without a copy of that."""
    if not cell.is_valid or not pa.types.is_struct(cell.type):
        return bool(cell.is_valid)
    return any(cell[name].is_valid for name in ("bytes", "array") if name in cell.type.names)


def is_empty(cell: pa.Scalar) -> bool:
    return not (has_samples(cell) or file_name(cell))


def seconds_of(cell: pa.Scalar, limits: Limits) -> float:
    """NaN if the cell embeds nothing that can be read. Loading the row then tells why."""
    try:
        data = encoded_audio(cell)
        return probe(AudioSource("clip", data=data), limits=limits).seconds if data else math.nan
    except (AudioError, MissingDependencyError):
        return math.nan


def file_name(cell: pa.Scalar) -> str | None:
    has_name = cell.is_valid and pa.types.is_struct(cell.type) and "path" in cell.type.names
    return cell["path"].as_py() if has_name else None


def _as_wav(values: pa.Array, rate: int) -> bytes:
    """`values` are samples, or a list of them for each channel."""
    if is_list(values.type):
        samples = np.stack([_numbers(channel.values) for channel in values], axis=1)
    else:
        samples = _numbers(values)[:, None]
    if samples.dtype.kind != "f":
        raise TypeError("integers come with no scale")
    channels, size = samples.shape[1], 4 * samples.size
    form = 16, 3, channels, rate, 4 * channels * rate, 4 * channels, 32
    header = _FLOAT_WAV.pack(b"RIFF", 36 + size, b"WAVEfmt ", *form, b"data", size)
    return b"".join([header, np.ascontiguousarray(samples, "<f4").data])


def _numbers(values: pa.Array) -> NDArray[Any]:
    """A view of Arrow's buffer. Arrow's own conversion would import pandas."""
    kind = values.type
    is_float = pa.types.is_floating(kind)
    if not (is_float or pa.types.is_integer(kind)) or (is_float and values.null_count):
        raise TypeError("the values are not all numbers")
    dtype = np.dtype(f"{'f' if is_float else 'i'}{kind.byte_width}")
    data = values.buffers()[1] or b""
    return np.frombuffer(data, dtype, len(values), values.offset * dtype.itemsize)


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


def span_fields(schema: pa.Schema, column: str) -> dict[str, str]:
    """The fields of the audio's own object that say which of its samples a row has, by role."""
    kind = schema.field(column).type
    found = roles.recognise(field.name for field in kind) if pa.types.is_struct(kind) else {}
    crops = "offset" in found or "end" in found
    wanted = ("offset", "end", "duration", "channel") if crops else ("channel",)
    return {role: name for role, name in found.items() if role in wanted}


def attach_span(chunk: Chunk, cells: pa.ChunkedArray, fields: dict[str, str]) -> None:
    values = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
    for role, name in fields.items():
        chunk.add(role, values[name].to_pylist())


def refuse_unused_spans(chunk: Chunk, source_of: Callable[[int], Source], options: Options) -> None:
    """A span or channel beside embedded audio mostly tells where the clip was cut from.

    The headers of a few clips show whether it may instead pick a part of them.
    """
    used = roles.assign(chunk.columns, chunk.roles, options.columns)
    named = roles.recognise(name for name in chunk.columns if name[:1] != "<")
    unused: dict[str, str] = {
        role: named[role]
        for role in ("offset", "end", "channel")
        if role in named and role not in used and role not in options.columns
    }
    if not unused:
        return
    columns: dict[str, str | None] = {"duration": named.get("duration"), **unused}
    fits, picks = True, None
    for row in range(0, len(chunk), max(1, len(chunk) // _CLIPS_PROBED)):
        try:
            clip = probe(fetch_one(source_of(row)), limits=options.limits)
        except (AudioError, MissingDependencyError):  # Loading the row raises it again.
            continue
        start, end, duration, channel = (
            parse_number(as_list(chunk.columns[name][row : row + 1])[0]) if name else np.nan
            for name in map(columns.get, ("offset", "end", "duration", "channel"))
        )
        if np.isnan(end):
            end = clip.seconds if np.isnan(start + duration) else start + duration
        start = 0.0 if np.isnan(start) else start
        fits = fits and start < end <= clip.seconds + _SPAN_SLACK_SECONDS
        if end - start < clip.seconds - _SPAN_SLACK_SECONDS or (
            clip.channels > 1 and channel < clip.channels
        ):
            picks = row
    if fits and picks is not None:
        raise CorpusError(
            f"{chunk.place(picks)}: {' and '.join(map(repr, unused.values()))} may pick a part of "
            f"the embedded audio, or tell where it was cut from. Pass columns={unused} for that "
            f"part, or columns={dict.fromkeys(unused)} for all of it"
        )


def refuse_audio_root(source: str, options: Options) -> None:
    if options.audio_root is not None:
        raise SettingError(f"{source} embeds its audio, so audio_root cannot apply; leave it out")


def place_of_row(source: str, first: int, row: int) -> str:
    return f"{source}, row {first + row}"
