"""Rows that the caller holds as dicts."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fastio.corpus.interpret.row_fields import read_named_fields
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.errors import CorpusError


class Records(NamedTuple):
    rows: Iterable[Mapping[str, Any]]


def read(records: Records, options: Options) -> Iterator[Chunk]:
    for chunk in chunk_records(_placed(records.rows), Path.cwd(), options.limits):
        read_named_fields(chunk, options)
        yield chunk


def _placed(rows: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise CorpusError(f"record {number} must be a dict, not a {type(row).__name__}")
        yield f"record {number}", row
