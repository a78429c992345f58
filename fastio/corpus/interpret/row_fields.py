"""Fields that say which words or audio a row has: skip marks, text files and audio objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from fastio.corpus.discover.files import TRANSCRIPT_SUFFIXES, is_audio_name
from fastio.corpus.discover.locating import clean_paths, locate, origins_of, whole_paths
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import absent, bad_cell, read_strings
from fastio.corpus.parse.chunks import Chunk, Options, as_list, is_json
from fastio.corpus.parse.text import read_text
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.labels import AS_STATED
from fastio.corpus.table.strings import Strings
from fastio.errors import CorpusError
from fastio.storage.paths import is_file, path_of, prefetch

_NOT_SKIPPED = ("", "0", "0.0", "false", "no", "n", "nan", "none")
_TEXT_FILES = ("text_filepath", "text_path", "text_file", "transcript_path", "transcript_file")
_ROWS_EXAMINED = 8
_ROLES_OF_AUDIO = ("offset", "end", "duration", "channel")


def read_named_fields(chunk: Chunk, options: Options) -> None:
    """For rows that are objects, as in JSON, whose keys may differ from row to row."""
    usual = roles.recognise(chunk.columns) if chunk.roles is None else chunk.roles
    chunk.roles = path_by_cells(chunk, usual, options)
    chunk.numberings, chunk.spans_may_be_origins = AS_STATED, True
    _fill_from_other_keys(chunk, "path", options)
    unpack_audio_objects(chunk, options)
    _unpack_spans(chunk)
    drop_skipped_rows(chunk, options)
    read_text_files(chunk, options)
    for role in ("text", "speaker", "language"):
        _fill_from_other_keys(chunk, role, options)


def _unpack_spans(chunk: Chunk) -> None:
    """`"segment": {"start": 2, "end": 4}` or `"span": [2, 4]` gives `segment.start` and so on."""
    for column in filter(None, (roles.find_column(n, chunk.columns) for n in ("segment", "span"))):
        cells = chunk.columns[column]
        if not (isinstance(cells, list) or pa.types.is_nested(cells.type) or is_json(cells.type)):
            continue
        objects = list(map(_as_span, as_list(cells)))
        for key in dict.fromkeys(key for each in objects for key in each):
            if roles.span_role(name := f"{column}.{key}"):
                chunk.columns[name] = [each.get(key) for each in objects]


def _as_span(cell: Any) -> dict[str, Any]:
    if isinstance(cell, list | tuple) and [isinstance(n, Real) for n in cell] == [True, True]:
        return {"start": cell[0], "end": cell[1]}
    return cell if isinstance(cell, dict) else {}


def _fill_from_other_keys(chunk: Chunk, role: str, options: Options) -> None:
    """A row without `text` may have `sentence`, where manifests were joined."""
    used = roles.assign(chunk.columns, chunk.roles, options.columns)
    if role not in used or role in options.columns or not absent(chunk, used[role]).any():
        return
    for name in roles.alternatives(role, chunk.columns):
        if name not in used.values():
            pairs = zip(
                as_list(chunk.columns[used[role]]), as_list(chunk.columns[name]), strict=True
            )
            chunk.columns[used[role]] = [other if own is None else own for own, other in pairs]


def _starts_with(chunk: Chunk, column: str, test: Callable[[str], object]) -> bool:
    cells = as_list(chunk.columns[column][:_ROWS_EXAMINED])
    return bool(cells) and all(isinstance(cell, str) and test(cell) for cell in cells)


def path_by_cells(chunk: Chunk, usual: dict[str, str], options: Options) -> dict[str, str]:
    """Where no name tells the path, it is the one column of audio files."""
    if "path" in usual or "path" in options.columns:
        return usual
    found = [name for name in chunk.columns if _starts_with(chunk, name, is_audio_name)]
    if len(found) != 1:
        return usual
    return {role: name for role, name in usual.items() if name != found[0]} | {"path": found[0]}


def read_text_files(chunk: Chunk, options: Options) -> None:
    """A row with `text_filepath`, and no text of its own, has that file's."""
    column = next(filter(None, (roles.find_column(n, chunk.columns) for n in _TEXT_FILES)), None)
    usual = roles.recognise(chunk.columns) if chunk.roles is None else chunk.roles
    own = roles.assign(chunk.columns, usual, options.columns).get("text")
    if own and _starts_with(chunk, own, partial(_is_text_file, chunk.folder)):
        column = own
    elif options.columns.get("text", "text") != "text":
        return
    if column is None:
        return
    texts = list(as_list(chunk.columns[own])) if own and own != column else [None] * len(chunk)
    names = list(read_strings(chunk, column))
    rows = [row for row, name in enumerate(names) if name and not texts[row]]
    if rows:
        folders = ("", *chunk.subfolders, "txt", "txts") if own == column else ()
        written = clean_paths(Strings.of(names[row] for row in rows))
        for root in (options.audio_root, None):
            paths = whole_paths(
                *locate(written, *origins_of(written, chunk.folder, folders, root), root)
            )
            if any(map(is_file, paths)):
                break
        prefetch(paths)
        for row, path in zip(rows, paths, strict=True):
            if not is_file(path):
                raise bad_cell(chunk, column, row, f"but there is no file {path}")
            texts[row] = read_text(path_of(path), options)
    chunk.columns[own or "text"], chunk.roles = texts, usual | {"text": own or "text"}


def _is_text_file(folder: Path, cell: str) -> bool:
    """A sentence may end in `.txt` too, so a name with spaces must be a file's."""
    name = cell.strip()
    is_named_so = name.lower().endswith(TRANSCRIPT_SUFFIXES)
    return is_named_so and (" " not in name or is_file(folder / name))


def drop_skipped_rows(chunk: Chunk, options: Options) -> None:
    """Removes the rows with a true `_skipme`, and counts them in the chunk."""
    usual = roles.recognise(chunk.columns) | (chunk.roles or {})
    if (column := roles.assign(chunk.columns, usual, options.columns).get("skip")) is None:
        return
    chunk.roles = usual if chunk.roles is None else chunk.roles | {"skip": column}
    # NeMo's tools write their reason as the mark.
    marks = as_list(chunk.columns[column])
    keep = [not mark or str(mark).strip().lower() in _NOT_SKIPPED for mark in marks]
    if all(keep):
        return
    path = roles.assign(chunk.columns, chunk.roles, options.columns).get("path")
    paths = as_list(chunk.columns[path]) if path else [""] * len(keep)
    chunk.skipped_paths += [str(paths[row] or "") for row in range(len(keep)) if not keep[row]]
    kept = chunk.take(np.flatnonzero(keep))
    chunk.columns, chunk.place = kept.columns, kept.place


def unpack_audio_objects(chunk: Chunk, options: Options) -> None:
    """`{"audio": {"path": "a.wav", "start": 2}}` gives a path, and a column `audio.start`."""
    if (column := roles.assign(chunk.columns, chunk.roles, options.columns).get("path")) is None:
        return
    cells = chunk.columns[column]
    if not (dict in set(map(type, cells)) if isinstance(cells, list) else _is_struct(cells)):
        return
    cells = as_list(cells)
    objects: list[dict[str, Any]] = [cell if isinstance(cell, dict) else {} for cell in cells]
    keys = list(dict.fromkeys(str(key) for each in objects for key in each))
    inner = roles.recognise(keys)
    if "path" not in inner:
        return  # It is refused as a path that is not text.
    path = inner["path"]
    chunk.columns[column] = [
        each.get(path, cell) for each, cell in zip(objects, cells, strict=True)
    ]
    outer = roles.recognise(chunk.columns) if chunk.roles is None else dict(chunk.roles)
    for key in keys:
        role = next((role for role in _ROLES_OF_AUDIO if inner.get(role) == key), None)
        if role is None and not roles.span_role(key):
            continue
        name, values = f"audio.{key}", [each.get(key) for each in objects]
        if role in outer and role not in options.columns:
            values = _merged(chunk, outer[role], name, values)
        chunk.columns[name] = values
        outer |= {role: name} if role else {}
    chunk.roles = outer


def _is_struct(cells: pa.Array) -> bool:
    return bool(pa.types.is_struct(cells.type)) or is_json(cells.type)


def _merged(chunk: Chunk, outer: str, inner: str, values: list[Any]) -> list[Any]:
    pairs = list(zip(as_list(chunk.columns[outer]), values, strict=True))
    for row, (first, second) in enumerate(pairs):
        if None not in (first, second) and first != second:
            role = next(iter(roles.recognise([outer])), "offset")
            raise CorpusError(
                f"{chunk.place(row)}: {outer!r} is {first!r}, but {inner!r} is {second!r}; pass "
                f"columns={ {role: inner} } or columns={ {role: outer} }"
            )
    return [first if second is None else second for first, second in pairs]
