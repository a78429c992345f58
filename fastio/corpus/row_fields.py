"""Fields that any manifest's rows may have: a mark to skip the row, and an object for the audio."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fastio.corpus import arrow as pa
from fastio.corpus import roles
from fastio.corpus.chunks import Chunk, Options, as_list
from fastio.errors import CorpusError

_NOT_SKIPPED = ("", "0", "0.0", "false", "no", "n", "nan", "none")
_ROLES_OF_AUDIO = ("offset", "end", "duration", "channel")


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
    rows = list(compress(range(len(keep)), keep))
    path = roles.assign(chunk.columns, chunk.roles, options.columns).get("path")
    paths = as_list(chunk.columns[path]) if path else [""] * len(keep)
    chunk.skipped_paths += [str(paths[row] or "") for row in range(len(keep)) if not keep[row]]
    chunk.place = partial(_place_of_kept, chunk.place, rows)
    chunk.columns = {
        name: list(compress(cells, keep)) if isinstance(cells, list) else _take(cells, rows)
        for name, cells in chunk.columns.items()
    }


def _take(cells: pa.Array, rows: list[int]) -> pa.Array:
    # Arrow's own conversion of a list would import pandas.
    buffer = pa.py_buffer(np.array(rows, np.int64))
    return cells.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


def _place_of_kept(place: Callable[[int], str], rows: list[int], row: int) -> str:
    return place(rows[row])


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
        name, values = f"{column}.{key}", [each.get(key) for each in objects]
        if role in outer and role not in options.columns:
            values = _merged(chunk, outer[role], name, values)
        chunk.columns[name] = values
        outer |= {role: name} if role else {}
    chunk.roles = outer


def _is_struct(cells: pa.Array) -> bool:
    return bool(pa.types.is_struct(cells.type))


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
