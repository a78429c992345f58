"""JSON lines and JSON documents, as chunks or as records."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.corpus.interpret import conversations, roles
from fastio.corpus.parse import json_columns
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_blocks, read_document, read_head
from fastio.errors import CorpusError
from fastio.limits import Limits

Converter = Callable[[dict[str, Any], Limits], dict[str, Any] | None]
"""Turns a block's columns into others, or declines to."""

_MAX_PARSING_THREADS = 3
_BLOCK_BYTES = 2 << 20
_PARSE_ERRORS = (ValueError, RecursionError)  # The second is for deep nesting.


def is_json(head: str) -> bool:
    """Also after a comment or a Markdown fence, so that the error is about that line."""
    return bool(re.match(r"""((#|//|```).*\n)*\s*(\{\s*["'}]|\[\s*[{\]])""", head))


def is_json_lines(head: str) -> bool:
    """Whether the first line is a row, as opposed to the start or the whole of a document."""
    first, _, rest = head.lstrip().partition("\n")
    if not first.startswith("{") or first.rstrip().endswith(("{", "[")):
        return False
    if rest.strip():
        return rest.lstrip().startswith("{") or first.rstrip().endswith("}")
    # One line, perhaps cut off: a document is an object that holds the rows.
    nested = re.match(r'\{\s*"([^"]*)"\s*:\s*(\{|\[\s*\{)', first)
    return not nested or nested[1] == "recording" or "path" in roles.recognise([nested[1]])


def read_chunks(path: Path, options: Options) -> Iterator[Chunk]:
    if is_json_lines(read_head(path, options)):
        return _chunks_of_lines(path, options)
    return chunk_records(_records_of_document(path, options), path.parent, options.limits)


def read_records(path: Path, options: Options) -> Iterator[Record]:
    if is_json_lines(read_head(path, options)):
        for first, block in read_blocks(path, options):
            yield from _records_of_block(path, first, block)
    else:
        yield from _records_of_document(path, options)


def read_line_blocks(
    path: Path, options: Options, convert: Converter | None = None
) -> Iterator[Chunk | Iterator[Record]]:
    """Each block of JSON lines as a chunk or, if only Python's parser can read it, as records."""

    def split(numbered: tuple[int, bytes]) -> Chunk | Iterator[Record]:
        first, block = numbered
        found = json_columns.split_objects(json_columns.lines_of(block), options.limits)
        if found and found[0]:
            chunk = Chunk(found[0], lambda row: place(path, first + row), path.parent)
            chunk = chunk.take(np.flatnonzero(found[1]))
            if columns := convert(chunk.columns, options.limits) if convert else chunk.columns:
                return replace(chunk, columns=columns)
        return _records_of_block(path, first, block)

    blocks = read_blocks(path, options, _BLOCK_BYTES)
    threads = min(usable_cores(), _MAX_PARSING_THREADS)
    return ordered_map(split, blocks, threads, "manifest", ahead=threads)


def _chunks_of_lines(path: Path, options: Options) -> Iterator[Chunk]:
    for block in read_line_blocks(path, options):
        yield from (
            [block]
            if isinstance(block, Chunk)
            else chunk_records(block, path.parent, options.limits)
        )


def _records_of_block(path: Path, first: int, block: bytes) -> Iterator[Record]:
    for number, line in enumerate(block.decode().split("\n"), first):
        if line.strip():
            yield (where := place(path, number)), parse_row(line, where)


def parse_row(text: str, where: str) -> dict[str, Any]:
    try:
        row = _DECODER.decode(text)
    except _PARSE_ERRORS as error:
        raise _not_json(where, error) from None
    return _checked_row(row, where)


def _records_of_document(path: Path, options: Options) -> Iterator[Record]:
    """A list of rows, an object that holds such a list, or an object of rows by id."""
    try:
        document = _DECODER.decode(read_document(path, options))
    except _PARSE_ERRORS as error:
        where = place(path, error.lineno) if hasattr(error, "lineno") else os.fspath(path)
        raise _not_json(where, error) from None
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        if all(isinstance(value, dict) for value in document.values()):
            for name, row in document.items():
                yield f"{path}, entry {name!r}", {"id": name, **row}
            return
        holds_rows = len(lists) == 1 and lists[0] and isinstance(lists[0][0], dict)
        holds_rows = holds_rows and not _is_one_chat(document)
        document = lists[0] if holds_rows and "id" not in document else [document]
    for number, row in enumerate(document if isinstance(document, list) else [document], 1):
        yield (where := f"{path}, entry {number}"), _checked_row(row, where)


def _is_one_chat(document: dict[str, Any]) -> bool:
    return any(conversations.is_chat(document.get(name)) for name in conversations.COLUMNS)


def _checked_row(row: Any, where: str) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise CorpusError(f"{where}: a row must be a JSON object, not {json.dumps(row)[:40]}")
    return row


def _not_json(where: str, error: Exception) -> CorpusError:
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        return CorpusError(
            f"{where}: not valid JSON at column {error.colno}, near {near!r}: {error.msg}"
        )
    return CorpusError(f"{where}: {error}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's parser would keep the last of two equal keys, and lose a row or a value."""
    entries = dict(pairs)
    if len(entries) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the key {name!r} comes twice")
            seen.add(name)
    return entries


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
