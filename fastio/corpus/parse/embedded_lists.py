"""Arrow columns whose cells embed any number of clips: lists of audio, and chat messages."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from fastio.corpus.interpret import conversations, roles
from fastio.corpus.interpret.clip_lists import LIST_COLUMNS, Clip
from fastio.corpus.parse import embedded
from fastio.corpus.parse.chunks import Chunk, Options, is_text
from fastio.corpus.table import arrow as pa
from fastio.errors import CorpusError

# An image is stored just as a clip is, so only its name tells them apart.
_AUDIO_NAME = re.compile("audio|wav|flac|mp3|opus|speech|clip|sound", re.I)
_UNNAMED = "<embedded>"


def list_column(schema: pa.Schema, source: str, options: Options) -> str | None:
    """None if there is none, or the rows have one clip each."""
    nested = [field for field in schema if is_nested(field.type)]
    if (chosen := options.columns.get("path")) is not None:
        return roles.find_column(chosen, [field.name for field in nested])
    found = [field.name for field in nested if _has_audio(field.type, field.name)]
    path = roles.recognise(schema.names).get("path")
    if path and is_text(schema.field(path).type) and not roles.find_column("audios", found):
        return None
    if embedded.other_columns(schema) != schema.names:
        return None
    if len(found) > 1:
        raise CorpusError(
            f"{source}: the columns {', '.join(map(repr, found))} may all hold audio; choose one "
            "with columns={'path': NAME}"
        )
    return next(iter(found), None)


def lists_audio(schema: pa.Schema) -> bool:
    """Whether a file is a manifest."""
    has_lists = not {*LIST_COLUMNS, *conversations.COLUMNS}.isdisjoint(schema.names)
    return has_lists or embedded.lists_audio(schema)


def is_nested(kind: pa.DataType) -> bool:
    return embedded.is_list(kind) and _has_audio(kind, "audio")


def clips_in(cell: pa.Scalar) -> list[pa.Scalar]:
    """In order. An empty place in a list of clips is a bad clip; in a message, it is no clip."""
    if not cell.is_valid:
        return []
    if not embedded.is_list(cell.type):
        if _is_clip(cell.type):
            return [] if embedded.is_empty(cell) else [cell]
        return [clip for name in _audio_fields(cell.type) for clip in clips_in(cell[name])]
    if _is_clip(cell.type.value_type):
        return list(cell)
    return [clip for item in cell for clip in clips_in(item)]


def without_audio(cell: pa.Scalar) -> Any:
    """The cell's value, with each clip's name in its place."""
    if _is_clip(cell.type):
        return None if embedded.is_empty(cell) else embedded.file_name(cell) or _UNNAMED
    if not cell.is_valid or not _has_audio(cell.type, "audio"):
        return cell.as_py()
    if embedded.is_list(cell.type):
        return list(map(without_audio, cell))
    return {name: without_audio(cell[name]) for name in cell.type.names}


def span_of(clip: pa.Scalar) -> Clip:
    """The fields of a clip's own object that say which of its samples count."""
    fields = _span_fields(clip.type) if clip.is_valid else {}
    return {f"<{role}>": clip[name].as_py() for role, name in fields.items()}


def attach(
    chunk: Chunk, column: str, cells: list[Any], lists: list[list[Clip]], ids: list[str]
) -> None:
    """`cells` are the column's, `without_audio`."""
    chunk.roles = roles.recognise_for_whole_clips(chunk.columns)
    chunk.columns[column] = cells
    chunk.add("clips", lists)
    if "id" not in chunk.roles:
        chunk.add("id", ids)


@lru_cache(256)
def _is_clip(kind: pa.DataType) -> bool:
    return not embedded.is_list(kind) and embedded.holds_audio(pa.field("audio", kind))


@lru_cache(256)
def _has_audio(kind: pa.DataType, name: str) -> bool:
    if embedded.is_list(kind):
        return _has_audio(kind.value_type, name)
    return bool(_AUDIO_NAME.search(name) if _is_clip(kind) else _audio_fields(kind))


@lru_cache(256)
def _audio_fields(kind: pa.DataType) -> list[str]:
    fields = kind if pa.types.is_struct(kind) else ()
    return [field.name for field in fields if _has_audio(field.type, field.name)]


@lru_cache(256)
def _span_fields(kind: pa.DataType) -> dict[str, str]:
    return embedded.span_fields(pa.schema([("audio", kind)]), "audio")
