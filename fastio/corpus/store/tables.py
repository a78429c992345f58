"""Tables whose columns are mapped from an index."""

from hashlib import sha256

from fastio.corpus.store.columns import MappedStrings, Selection
from fastio.corpus.store.file import IndexFile
from fastio.corpus.store.schema import read_table
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Table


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
    """Saves a pass over the rows. For some of an index's rows, it is a digest of which they are."""
    if not (found := origin(table)):
        return None
    whole: str = found[0].contents["fingerprint"]
    return sha256(f"{whole} {found[1].digest}".encode()).hexdigest() if found[1].digest else whole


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
