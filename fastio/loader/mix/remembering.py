"""Keeps the results of passes over a large Mix's rows and speakers for the next start."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.store.columns import MappedArray, MappedNumbering
from fastio.corpus.store.durations import stored_seconds
from fastio.corpus.table.placement import COLUMNS, root_kinds
from fastio.dataset.speech_view import SpeechView
from fastio.storage.memo import Memo

MIN_ROWS = 1 << 16
"""A pass over fewer is not worth a file."""


def rows_key(view: SpeechView, rows: NDArray[np.uint32] | None) -> str | None:
    """A digest of all that decides the seconds and places of these rows, if indexes hold them."""
    if len(view.dataset if rows is None else rows) < MIN_ROWS:
        return None
    described: list[Any] = []
    for source in view.sources:
        table, segment = source.corpus.table, source.declared.segment
        columns = {name: table.numbers[name] for name in COLUMNS if name in table.numbers}
        for name, column in [*columns.items(), ("seconds", stored_seconds(table))]:
            if not isinstance(column, MappedArray):
                return None
            described.append([name, column.file.digest, column.place, column.selection.digest])
        described.append([root_kinds(table), segment and segment.samples / source.outputs.rates[0]])
    digest = hashlib.sha256(json.dumps(described).encode())
    if (numbers := view.row_map.numbers) is not None:
        digest.update(np.ascontiguousarray(numbers if rows is None else numbers[rows], "<i8").data)
    elif rows is not None:
        digest.update(rows.astype("<i8").data)
    return digest.hexdigest()


def numberings_key(numberings: Sequence[Mapping[str, int]]) -> str | None:
    """The same for names and their numbers."""
    if sum(map(len, numberings)) < MIN_ROWS:
        return None
    digest = hashlib.sha256()
    for each in numberings:
        described = each.origin if isinstance(each, MappedNumbering) else list(each.items())
        digest.update(json.dumps(described, default=int).encode())
    return digest.hexdigest()


def remembered(
    name: str, key: str | None, make: Callable[[], NDArray[Any]], dtype: str
) -> NDArray[Any]:
    """What `make` gives. Without a key it is always called."""
    if key is None:
        return make()
    memo = Memo.of("mix-parts-v1", f"{name} {key}")
    if (stored := memo.read()) and stored[0] == _code_digest():
        return np.frombuffer(stored[1], dtype)
    memo.write((values := make()).astype(dtype, copy=False).tobytes(), _code_digest())
    return values


@functools.cache
def _code_digest() -> str:
    """An install from git keeps its version number, and ranks must never plan differently."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
