"""Tables whose columns are mapped from an index."""

from fastio._util.atomic import locked
from fastio.corpus.store.columns import MappedStrings, Selection
from fastio.corpus.store.file import IndexFile
from fastio.corpus.store.schema import read_table
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Table
from fastio.storage.memo import Memo


def origin(table: Table) -> tuple[IndexFile, Selection] | None:
    """The file and its rows, if a table's ids, spans and texts are still those of an index."""
    if not isinstance(texts := table.texts, MappedStrings):
        return None
    numbers = (table.numbers.get(name) for name in ("offset", "duration", "channel"))
    for column in (table.paths, table.ids, *numbers):
        if column is not None and getattr(column, "selection", None) is not texts.selection:
            return None
    return texts.content.file, texts.selection


def stored_fingerprint(table: Table) -> str | None:
    """`table.fingerprint()` of an index's rows, without a pass over them after the first start."""
    if not (found := origin(table)):
        return None
    file, selection = found
    if selection.rows is None:
        whole: str = file.contents["fingerprint"]
        return whole
    memo = Memo.of("fingerprints-v1", f"{file.digest} {selection.digest} {sorted(table.numbers)}")
    with locked(memo.path):
        if stored := memo.read():
            return stored[1].decode()
        memo.write((fingerprint := table.fingerprint()).encode())
    return fingerprint


def copy_of(file: IndexFile) -> Table:
    """A table that no longer needs the file."""
    return read_table(file.contents["table"], file, Selection(), is_copied=True)


def whole_table(table: Table) -> Table:
    """All the rows of the index from which a table's texts come, as they were stored."""
    assert isinstance(table.texts, MappedStrings)
    return table_of(table.texts.content.file)


def table_of(file: IndexFile) -> Table:
    """Shared among its users, since tens of thousands of roots take a while to load."""
    if "loaded" not in file.contents:
        file.contents["loaded"] = read_table(file.contents.pop("table"), file, Selection())
    table: Table = file.contents["loaded"]
    return table


def may_have_tags(texts: Strings) -> bool:
    """False if an index knows that no text has a `<`, which saves a search through all of them."""
    return not isinstance(texts, MappedStrings) or bool(texts.content.place["has_tags"])
