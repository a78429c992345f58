"""A `Table` to the arrays and JSON of an index file, and back."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from fastio.corpus.parse.parquet_shard import ParquetShard
from fastio.corpus.store import columns
from fastio.corpus.store.columns import Column, NumberingColumn, Selection, StringColumn
from fastio.corpus.store.file import IndexFile, Writer
from fastio.corpus.table.extras import Extra
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.provenance import ColumnUse, Provenance
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Parts, Root, Table
from fastio.errors import CorpusError
from fastio.storage.remote import RemoteFiles
from fastio.storage.shards import GzipShard, Shard

_RECORDS: dict[str, type] = {
    "table": Table,
    "labels": Labels,
    "extra": Extra,
    "parts": Parts,
    "provenance": Provenance,
    "column_use": ColumnUse,
    "root": Root,
    "remote_files": RemoteFiles,
    "tar": Shard,
    "tar.gz": GzipShard,
    "parquet": ParquetShard,
}
"""Files hold these names, and those of the classes' fields, so neither may change."""
_NAME_OF_RECORD = {kind: name for name, kind in _RECORDS.items()}


def can_store(table: Table) -> bool:
    """Commands and `datasets` objects have no place in a file."""
    return all(
        root.fetcher is None or type(root.fetcher) in _NAME_OF_RECORD for root in table.roots
    )


def store(value: Any, writer: Writer) -> Any:
    """Writes the arrays of a table or of one of its fields, and gives the JSON."""
    if isinstance(value, np.ndarray):
        facts = {"is_complete": not np.isnan(value).any()} if value.dtype.kind == "f" else {}
        return {"type": "array", **writer.add([value], value.dtype), **facts}
    if isinstance(value, Strings):
        data, bounds = store(np.frombuffer(value.data, np.uint8), writer), value.bounds
        data["has_tags"] = b"<" in value.data
        return {"type": "strings", "data": data, "bounds": store(bounds, writer)}
    if type(value) in _NAME_OF_RECORD:
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        given = {name: getattr(value, name) for name in names}
        if isinstance(value, Labels):
            given |= {"names": Strings.of(value.names), "numbering": _Numbering(value.numbering)}
        stored = {name: store(field, writer) for name, field in given.items()}
        return {"type": _NAME_OF_RECORD[type(value)], **stored}
    if isinstance(value, _Numbering):
        keys = list(value)
        return {
            "type": "numbering",
            "names": store(Strings.of(keys), writer),
            "numbers": store(np.array(list(value.values()), np.int64), writer),
            "order": store(
                np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64), writer
            ),
        }
    if isinstance(value, Mapping):
        return {"type": "map", "items": {key: store(item, writer) for key, item in value.items()}}
    return [store(item, writer) for item in value] if isinstance(value, tuple) else value


class _Numbering(dict[str, int]):
    """Marks the one dict that may be too large for JSON."""


def load(stored: Any, file: IndexFile, selection: Selection) -> Any:
    """The reverse of `store`. Short columns are copied, and long ones stay in the file."""
    if not isinstance(stored, dict):
        is_list = isinstance(stored, list)
        return tuple(load(item, file, selection) for item in stored) if is_list else stored
    kind = stored["type"]
    if kind == "array":
        column = Column(file, stored, selection)
        return column if len(column) > columns.MAX_COPIED_ROWS else column[:]
    if kind == "strings":
        data, bounds = (Column(file, stored[name], Selection()) for name in ("data", "bounds"))
        strings = StringColumn(data, bounds, selection)
        is_long = len(strings) > columns.MAX_COPIED_ROWS
        return strings if is_long else strings.copy(np.arange(len(strings)))
    if kind == "map":
        return {key: load(item, file, selection) for key, item in stored["items"].items()}
    given = {name: load(field, file, selection) for name, field in stored.items() if name != "type"}
    if kind == "numbering":
        if isinstance(given["names"], StringColumn):
            return NumberingColumn(**given)
        return dict(zip(given["names"], given["numbers"].tolist(), strict=True))
    if kind == "labels" and not isinstance(given["names"], StringColumn):
        given["names"] = list(given["names"])
    try:
        return _RECORDS[kind](**given)
    except (KeyError, TypeError):
        raise CorpusError(f"{file.path} is of a later release of fastio; upgrade it") from None


def origin(table: Table) -> tuple[IndexFile, Selection] | None:
    """The file and its rows, if a table's ids, spans and texts are still those of an index."""
    if not isinstance(texts := table.texts, StringColumn):
        return None
    numbers = (table.numbers.get(name) for name in ("offset", "duration", "channel"))
    for column in (table.paths, table.ids, *numbers):
        if column is not None and getattr(column, "selection", None) is not texts.selection:
            return None
    return texts.content.file, texts.selection


def stored_fingerprint(table: Table) -> str | None:
    """Saves a pass over the rows. For some of an index's rows, it is a digest of which they are."""
    if not (found := origin(table)):
        return None
    whole: str = found[0].contents["fingerprint"]
    return sha256(f"{whole} {found[1].digest}".encode()).hexdigest() if found[1].digest else whole


def whole_table(table: Table) -> Table:
    """All the rows of the index from which a table's texts come, as they were stored."""
    assert isinstance(table.texts, StringColumn)
    return table_of(table.texts.content.file)


def table_of(file: IndexFile) -> Table:
    """Shared among its users, since tens of thousands of roots take a while to load."""
    if "loaded" not in file.contents:
        file.contents["loaded"] = load(file.contents.pop("table"), file, Selection())
    table: Table = file.contents["loaded"]
    return table


def may_have_tags(texts: Strings) -> bool:
    """False if an index knows that no text has a `<`, which saves a search through all of them."""
    return not isinstance(texts, StringColumn) or bool(texts.content.place["has_tags"])
