"""Gives a table's rows the caller's own values."""

from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from fastio.corpus.interpret.cells import absent, read_labels, read_strings
from fastio.corpus.interpret.roles import plain
from fastio.corpus.parse.chunks import Chunk
from fastio.corpus.table.extras import Extra
from fastio.corpus.table.labels import Labels, as_stated, place_names
from fastio.corpus.table.provenance import ColumnUse, shortened
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Table
from fastio.corpus.table.utterance import STORED_PARTS
from fastio.errors import SettingError

_REPLACED = ("text", "speaker", "language", "id")
_OF_AUDIO = ("offset", "duration", "channel")


def with_column(table: Table, name: str, cells: list[Any]) -> Table:
    """See `Corpus.with_column`."""
    role = plain(name)
    if role == "path" or (role in _OF_AUDIO and any(isinstance(cell, Real) for cell in cells)):
        raise SettingError(
            f"with_column cannot change the rows' {role}; make such rows with "
            f"Corpus.from_records, or give an extra column another name, such as 'my_{role}'"
        )
    if role not in _REPLACED:
        return replace(table, extras={**table.extras, name: Extra.of(cells)})
    chunk = Chunk({name: cells}, "with_column, row {}".format, Path())
    strings = read_strings(chunk, name)
    if role == "id":
        table = _with_ids(table, strings)
    elif role == "text":
        table = _with_texts(table, strings, absent(chunk, name))
    elif role == "speaker":
        table = replace(table, speakers=_labels(role, chunk, name, table.speakers))
    else:
        table = replace(table, languages=_labels(role, chunk, name, table.languages))
        # An index's tokens go with its texts, and were made for the old languages.
        table = replace(table, texts=Strings(bytes(table.texts.data), table.texts.bounds))
    if role in ("text", "language"):
        from fastio.corpus.store.catalogue import without_stored_tokens

        table = without_stored_tokens(table)
    use = ColumnUse(name, role, shortened(strings[0]) if cells else "")
    uses = (*(each for each in table.provenance.columns if each.role != role), use)
    return replace(table, provenance=replace(table.provenance, columns=uses))


def _with_ids(table: Table, ids: Strings) -> Table:
    if (empty := np.flatnonzero(np.diff(ids.bounds) == 0)).size:
        raise SettingError(f"with_column: row {empty[0]} has no id")
    return replace(table, ids=ids).without_numbers("id_folders", "id_suffixes")


def _with_texts(table: Table, texts: Strings, lacks_text: Any) -> Table:
    if STORED_PARTS in table.extras or (table.parts and len(table.parts.clips.texts.data)):
        raise SettingError(
            "the clips of joined rows have texts of their own, which would stay as they are; "
            "call with_column('text', ...) before joined()"
        )
    table = replace(table, texts=texts).without_numbers("lacks_text")
    if lacks_text.any():
        table = replace(table, numbers={**table.numbers, "lacks_text": lacks_text.view(np.uint8)})
    return table


def _labels(kind: str, chunk: Chunk, name: str, old: Labels | None) -> Labels | None:
    """Names keep their numbers, so that a part of a corpus still agrees with the rest."""
    names, positions = read_labels(chunk, name)
    places = {"": 0}
    positions = place_names(map(str.strip, names), places)[positions]
    if len(places) == 1:
        return None
    if old is None or not (old.chosen or any(each in old.numbering for each in places if each)):
        return Labels.numbered(kind, list(places), positions, None, as_stated)
    chosen = old.numbering if old.chosen else None
    return Labels.numbered(kind, list(places), positions, chosen, old.numbering)
