"""Reads Lhotse's plainest cuts a column at a time: one file, and one supervision or none.

It gives what `lhotse.cut_row` does, and leaves to that any block with another kind of cut.
"""

from __future__ import annotations

import json

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.parse.chunks import (
    Cells,
    as_cells,
    as_list,
    is_json,
    is_text,
    numbers_of,
    present,
)
from fastio.corpus.parse.json_columns import only_items, split_objects
from fastio.corpus.table import arrow as pa
from fastio.corpus.table.strings import Strings
from fastio.limits import Limits

OVERHANG_SECONDS = 0.05
"""By how much a supervision may reach outside its cut."""

_LABELS = ("speaker", "language", "gender")


class _NotPlainError(Exception):
    pass


def plain_cuts(cuts: dict[str, pa.Array], limits: Limits) -> dict[str, Cells] | None:
    try:
        return _columns(cuts, limits)
    except (_NotPlainError, KeyError):
        return None


def _columns(cuts: dict[str, pa.Array], limits: Limits) -> dict[str, Cells]:
    _require("tracks" not in cuts and ("type" not in cuts or _all_are(cuts["type"], "MonoCut")))
    recordings = _fields(cuts["recording"], limits)
    _require("transforms" not in recordings or not present(recordings["transforms"]).any())
    sources = _fields(recordings["sources"], limits, is_list=True)
    _require(_all_are(sources["type"], "file"))
    _require(
        not any(cells.null_count for cells in (cuts["id"], recordings["id"], sources["source"]))
    )
    _require(is_text(sources["source"].type))
    lengths = _seconds(cuts["duration"])
    _require(np.isfinite(_seconds(cuts["start"]) + lengths).all())

    said = _fields(cuts.get("supervisions"), limits, is_list=True)
    _require("alignment" not in said or not present(said["alignment"]).any())
    if said:
        starts = _seconds(said["start"])
        overhangs = np.maximum(-starts, starts + _seconds(said["duration"]) - lengths)
        is_said = np.any([present(cells) for cells in said.values()], axis=0)
        _require((overhangs[is_said] <= OVERHANG_SECONDS).all())
    customs = [_fields(each.get("custom"), limits) for each in (cuts, said)]
    own: dict[str, Cells] = {name: said[name] for name in _LABELS if name in said}
    own |= _texts(said, customs[1])
    own |= {"id": cuts["id"], "offset": cuts["start"], "duration": cuts["duration"]}
    own |= {"path": sources["source"], "channel": _channels(cuts["channel"], sources["channels"])}
    columns = {**customs[0], **customs[1], **own}
    _require(len(columns) == sum(map(len, [*customs, own])))
    return columns


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlainError


def _fields(cells: pa.Array | None, limits: Limits, is_list: bool = False) -> dict[str, pa.Array]:
    """Of each row's object, or of the one object in its list."""
    if cells is None or cells.null_count == len(cells):
        return {}
    _require(is_json(cells.type))
    text = Strings.of_arrow(cells.storage)
    objects = only_items(text) if is_list else text
    if objects is None or (found := split_objects(objects, limits)) is None:
        raise _NotPlainError
    return found[0]


def _all_are(cells: pa.Array, value: str) -> bool:
    if not is_text(cells.type):
        return False
    text = Strings.of_arrow(cells)
    return text.data == value.encode() * len(text) and (np.diff(text.bounds) == len(value)).all()


def _seconds(cells: pa.Array) -> NDArray[np.float64]:
    if (numbers := numbers_of(cells)) is None:
        raise _NotPlainError
    return numbers


def _texts(said: dict[str, pa.Array], custom: dict[str, pa.Array]) -> dict[str, Cells]:
    if "texts" not in custom:
        _require("text" not in said or is_text(said["text"].type))
        return {"text": said["text"]} if "text" in said else {}
    _require("text" not in said)  # Libriheavy.
    texts = [each[0] if type(each) is list and each else None for each in as_list(custom["texts"])]
    _require(all(isinstance(text, str | None) for text in texts))
    return {"text": texts}


def _channels(wanted: pa.Array, held: pa.Array) -> pa.Array:
    """Each row's position among its file's channels."""
    _require(wanted.type == pa.int64() and is_json(held.type))
    _require(not wanted.null_count and not held.null_count)
    lists, codes = Strings.of_arrow(held.storage).encode_as_dictionary()
    numbers, positions = _seconds(wanted), np.full(len(wanted), -1, np.int64)
    for code, channels in enumerate(map(json.loads, lists)):
        _require(isinstance(channels, list) and all(type(each) is int for each in channels))
        for position, channel in reversed(list(enumerate(channels))):
            positions[(codes == code) & (numbers == channel)] = position
    _require((positions >= 0).all())
    return as_cells(positions)
