"""JSON lines and JSON documents, as chunks or as records."""

from __future__ import annotations

import json
import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from fastio._util.system import usable_cores
from fastio.corpus.interpret import roles
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_blocks, read_document, read_head
from fastio.corpus.table import arrow as pa
from fastio.errors import CorpusError

_MAX_PARSING_THREADS = 3
_SCHEMA_SAMPLE_BYTES = 1 << 14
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


def _chunks_of_lines(path: Path, options: Options) -> Iterator[Chunk]:
    """Arrow parses blocks ahead on other threads; Python takes any block that Arrow refuses."""
    threads = min(usable_cores(), _MAX_PARSING_THREADS)
    schema = None
    ahead: deque[tuple[int, bytes, Future[pa.Table | None]]] = deque()

    def finish_oldest() -> Iterator[Chunk]:
        nonlocal schema
        first, block, parsing = ahead.popleft()
        if (table := parsing.result()) is None:
            records = list(_records_of_block(path, first, block))
            schema = _schema_of(records, schema)
            yield from chunk_records(records, path.parent, options.limits)
        else:
            columns = {name: table[name].chunk(0) for name in table.column_names}
            yield Chunk(columns, partial(_place_in_block, path, first, block), path.parent)

    with ThreadPoolExecutor(threads, "fastio-manifest") as pool:
        for first, block in read_blocks(path, options):
            if schema is None:
                start = block[: block.find(b"\n", _SCHEMA_SAMPLE_BYTES) + 1] or block
                schema = _schema_of(list(_records_of_block(path, first, start)), None)
            ahead.append((first, block, pool.submit(_parse_with_arrow, block, schema)))
            if len(ahead) > threads:
                yield from finish_oldest()
        while ahead:
            yield from finish_oldest()


def _parse_with_arrow(block: bytes, schema: pa.Schema) -> pa.Table | None:
    """None if the block does not fit the schema, or is not valid."""
    if not len(schema) or not block[:64].lstrip().startswith(b"{"):
        return None
    try:
        table = pa.json.read_json(
            pa.BufferReader(block),
            pa.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            # Arrow's default pool holds on to tens of megabytes for each thread.
            memory_pool=pa.system_memory_pool(),
        )
    except pa.ArrowException:
        return None
    return table if len(table) and table.column(0).num_chunks == 1 else None


def _schema_of(records: list[Record], known: pa.Schema | None) -> pa.Schema:
    """Explicit types, since Arrow would turn text that looks like a date into a timestamp."""
    types = {field.name: field.type for field in known or ()}
    for _, row in records:
        for name, value in row.items():
            if type(value) is str:
                types[name] = pa.string()
            elif type(value) is bool:
                types[name] = pa.bool_()
            elif type(value) is int and types.get(name) != pa.float64():
                types[name] = pa.int64()
            elif type(value) is float:
                types[name] = pa.float64()
            else:
                types.setdefault(name, pa.null())
    return pa.schema({name: kind for name, kind in types.items() if name.isprintable()})


def _place_in_block(path: Path, first: int, block: bytes, row: int) -> str:
    lines = [number for number, line in enumerate(block.split(b"\n"), first) if line.strip()]
    return place(path, lines[min(row, len(lines) - 1)])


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
        document = lists[0] if holds_rows and "id" not in document else [document]
    for number, row in enumerate(document if isinstance(document, list) else [document], 1):
        yield (where := f"{path}, entry {number}"), _checked_row(row, where)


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
