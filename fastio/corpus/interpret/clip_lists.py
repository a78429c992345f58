"""Rows that list their clips, in a column or in chat messages, or that have no audio at all."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.interpret import conversations
from fastio.corpus.interpret import roles as column_roles
from fastio.corpus.interpret.cells import absent, bad_cell, holds_lists
from fastio.corpus.parse.chunks import Chunk, Options, as_list, is_text
from fastio.corpus.table.strings import Indices
from fastio.errors import CorpusError

Clip = dict[str, Any]
"""Its `<path>`, any other column of a reader's own making, and its times and channel."""

LIST_COLUMNS = ("audios", "audio_paths", "audio_files", "audio_filepaths", "wavs", "speech")
PATH = "<path>"

_ROWS_EXAMINED = 32
_LIST_STARTS = ('["', "[{", "[]", "[\n", "['")
_ROLES_OF_CLIPS = ("offset", "end", "duration", "channel")
_CHANNEL_FILES = "audio_filepath"
"""NeMo lists the channels of one clip there."""


class ListedClips(NamedTuple):
    clips: Chunk
    """A row for each clip, with its roles."""
    counts: Indices


def listed_clips(chunk: Chunk, roles: dict[str, str], options: Options) -> ListedClips | None:
    """None if each row is one clip. `roles` loses and gains what the rows' form settles."""
    chat_column, chats = _chats(chunk)
    if chats and "text" not in roles and "text" not in options.columns:
        chunk.columns["<text>"], roles["text"] = (
            list(map(conversations.last_answer, chats)),
            "<text>",
        )
    if options.columns.get("path", "") is None:
        lists: list[list[Clip]] | None = [[] for _ in range(len(chunk))]
    elif "clips" in roles:
        lists = as_list(chunk.columns[roles["clips"]])
    elif chats and 0 in chunk.columns.get("<size_bytes>", ()):
        lists = _embedded_clips(chunk, roles)
    else:
        lists = _named_clips(chunk, roles, options, chat_column, chats)
    if lists is None:
        return None
    roles.pop("path", None)
    for role in {"text", "speaker", "language"} & set(roles) - set(options.columns):
        if holds_lists(chunk.columns[roles[role]]):  # One for each clip, so it is an extra column.
            del roles[role]
    return _as_chunk(chunk, roles, lists)


def may_lack_lists(chunk: Chunk, options: Options) -> bool:
    """Whether rows that name no audio may be a stretch of text in a manifest of lists."""
    is_stretch = chunk.typed and chunk.spans_may_be_origins
    return (
        is_stretch
        and "path" not in options.columns
        and not any(_names_audio(chunk, name) for name in chunk.columns)
    )


def without_clips(chunk: Chunk, roles: dict[str, str]) -> ListedClips:
    return _as_chunk(chunk, roles, [[] for _ in range(len(chunk))])


def named_in_rows(chunk: Chunk, options: Options) -> list[list[Clip] | None]:
    """The clips that each row's lists or messages name; None where it has neither list nor name."""
    chat_column, chats = _chats(chunk)
    chosen = options.columns.get("path")
    wanted = [chosen] if chosen else [*LIST_COLUMNS, "audio"]
    names = filter(None, (column_roles.find_column(name, chunk.columns) for name in wanted))
    sources = {name: _parsed(chunk, name) for name in names}
    if chats and chosen in (None, chat_column):
        sources[chat_column] = [list(conversations.audio_entries(chat)) or None for chat in chats]
    return [
        clips if any(cells[row] is not None for cells in sources.values()) else None
        for row, clips in enumerate(_merged(chunk, sources))
    ]


def _chats(chunk: Chunk) -> tuple[str, list[Any]]:
    """The column of messages, and each row's. It is empty if there is none."""
    names = list(filter(chunk.columns.__contains__, conversations.COLUMNS))
    columns = {name: _parsed(chunk, name) for name in names}
    columns = {name: c for name, c in columns.items() if any(map(conversations.is_chat, c))}
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            if not (cell is None or isinstance(cell, list | tuple)):
                raise bad_cell(chunk, name, row, "but must be a list of messages")
    rows = zip(*columns.values(), strict=True)
    return next(iter(columns), ""), [next(filter(None, cells), ()) for cells in rows]


def _parsed(chunk: Chunk, name: str) -> list[Any]:
    """A column's cells. Parquet often holds a list as JSON text, and pandas as an array."""
    cells, has_changed = list(as_list(chunk.columns[name])), False
    for row, cell in enumerate(() if set(map(type, cells)) <= {list, type(None)} else cells):
        if isinstance(cell, str) and cell.startswith(_LIST_STARTS):
            try:
                cells[row], has_changed = json.loads(cell), True
            except (ValueError, RecursionError):
                raise bad_cell(chunk, name, row, "but a list in text must be JSON") from None
        elif isinstance(cell, np.ndarray) and cell.dtype.kind in "OU":
            cells[row], has_changed = cell.tolist(), True
        elif (isinstance(cell, float) and np.isnan(cell)) or (isinstance(cell, str) and not cell):
            cells[row] = None
    if has_changed:
        chunk.columns[name] = cells
    return cells


def _embedded_clips(chunk: Chunk, roles: Mapping[str, str]) -> list[list[Clip]]:
    """Beside messages, an empty cell of embedded audio is a row without a clip."""
    names = [
        name
        for name in ("<shard>", "<start_byte>", "<size_bytes>", "<seconds>")
        if name in chunk.columns
    ]
    columns = {name: chunk.columns[name] for name in names} | {PATH: chunk.columns[roles["path"]]}
    clips = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [[clip] if clip["<size_bytes>"] else [] for clip in clips]


def _named_clips(
    chunk: Chunk, roles: dict[str, str], options: Options, chat_column: str, chats: list[Any]
) -> list[list[Clip]] | None:
    own, is_chosen = roles.get("path"), "path" in options.columns
    if "shard" in roles or not chunk.spans_may_be_origins:  # The reader knows its format's audio.
        return None
    is_single = own is not None and _has_one_path_each(chunk, own)
    if is_chosen and (is_single or own is None):
        return None
    spoken = [list(conversations.audio_entries(chat)) for chat in chats]
    names = [own] if own and is_chosen else _list_columns(chunk, own, is_single, any(spoken))
    if is_single and names == [own] and not any(spoken):
        return None
    if not (names or chats):
        return [[] for _ in range(len(chunk))] if _holds_tokens(chunk) else None

    sources = {name: _parsed(chunk, name) for name in names if name != chat_column}
    has_lists = any(isinstance(c, list | tuple) for cells in sources.values() for c in cells)
    if not (has_lists or chats or set(names).intersection(LIST_COLUMNS)):
        return None  # These are ordinary rows, in which missing audio is a fault.
    if _CHANNEL_FILES in sources and not is_chosen:
        _refuse_channel_files(chunk, sources[_CHANNEL_FILES])
    if chats and (not is_chosen or own == chat_column):
        sources[chat_column] = spoken
    lists = _merged(chunk, sources)
    return None if is_single and names == [own] else lists


def _merged(chunk: Chunk, sources: Mapping[str, list[Any]]) -> list[list[Clip]]:
    """Manifests are joined, so each row may use another column. Two in one row must agree."""
    lists: list[list[Clip]] = [[] for _ in range(len(chunk))]
    for name, cells in sources.items():
        for row, cell in enumerate(cells):
            entries = cell if isinstance(cell, list | tuple) else [] if cell is None else [cell]
            clips = [_clip(chunk, name, row, entry) for entry in entries]
            if clips and lists[row] and _paths(clips) != _paths(lists[row]):
                first = next(other for other in sources if sources[other][row])
                raise CorpusError(
                    f"{chunk.place(row)}: {first!r} and {name!r} name different audio; choose "
                    f"one, as in columns={{'path': {name!r}}}"
                )
            lists[row] = lists[row] or clips
    return lists


def _has_one_path_each(chunk: Chunk, name: str) -> bool:
    cells = chunk.columns[name]
    if isinstance(first := as_list(cells[:1])[0], str) and first.startswith(_LIST_STARTS):
        return False
    if not isinstance(cells, list) and is_text(cells.type):
        return not cells.null_count
    kinds = set(map(type, as_list(cells)))
    return kinds == {str} or (
        kinds.isdisjoint([list, tuple, np.ndarray]) and not absent(chunk, name).any()
    )


def _list_columns(chunk: Chunk, own: str | None, is_single: bool, has_spoken: bool) -> list[str]:
    """By their names or else, as for a path, the one column of audio files."""
    usual = [own] if own in column_roles.alternatives("path", chunk.columns) else []
    if usual and is_single:
        return usual
    found = filter(None, (column_roles.find_column(name, chunk.columns) for name in LIST_COLUMNS))
    if names := [n for n in found if n != "speech" or _names_audio(chunk, n)] + usual:
        return names
    if has_spoken:
        return []
    names = [own] if own else [name for name in chunk.columns if _names_audio(chunk, name)]
    return names if len(names) == 1 else []


def _names_audio(chunk: Chunk, name: str) -> bool:
    cells = as_list(chunk.columns[name])
    cell = next((cell for cell in cells if isinstance(cell, str | list) and cell), None)
    first = cell[0] if isinstance(cell, list) else cell
    return isinstance(first, str) and is_audio_name(first)


def _holds_tokens(chunk: Chunk) -> bool:
    """Whether rows that name no audio file have arrays in its place."""
    if any(_names_audio(chunk, name) for name in chunk.columns):
        return False
    for cells in chunk.columns.values():
        for cell in as_list(cells[:_ROWS_EXAMINED]):
            while isinstance(cell, list | tuple) and cell and isinstance(cell[0], list | tuple):
                cell = cell[0]
            if isinstance(cell, str):
                if cell.endswith(".npy"):
                    return True
            elif isinstance(cell, list | tuple):
                if cell and all(type(value) is int for value in cell):
                    return True
            elif getattr(cell, "ndim", 0) and "int" in str(cell.dtype):
                return True
    return False


def _refuse_channel_files(chunk: Chunk, cells: list[Any]) -> None:
    for row, cell in enumerate(cells):
        if isinstance(cell, list | tuple):
            problem = (
                "which NeMo takes for the channels of one clip; name one file, or pass "
                f"columns={{'path': {_CHANNEL_FILES!r}}} to load each as a clip of its own"
            )
            raise bad_cell(chunk, _CHANNEL_FILES, row, problem)


def _clip(chunk: Chunk, name: str, row: int, entry: Any) -> Clip:
    if type(entry) is str and ":" not in entry and entry.strip():
        return {PATH: entry}
    path, clip = entry, {}
    if isinstance(entry, Mapping):
        path_key, others = _keys_of_clip(tuple(entry))
        path, clip = entry.get(path_key), {key: entry[key] for key in others}
    if isinstance(path, os.PathLike):
        path = os.fsdecode(path)
    is_embedded = isinstance(entry, Mapping) and any(
        entry.get(key) is not None for key in ("data", "bytes", "array")
    )
    if not isinstance(path, str) or not path.strip() or path.startswith("data:") or is_embedded:
        raise CorpusError(
            f"{chunk.place(row)}: a clip in {name!r} is {entry!r:.60}, but must be the path or URL "
            "of a file. Audio itself belongs in files, Parquet or a datasets.Dataset"
        )
    clip[PATH] = path.removeprefix("file://")
    return clip


@lru_cache(256)
def _keys_of_clip(keys: tuple[Any, ...]) -> tuple[str, list[str]]:
    """Of a clip's object: the key of its path, and those that pick a part of the file."""
    names = list(map(str, keys))
    found = column_roles.recognise(names)
    path = PATH if PATH in names else found.get("path", "url")
    return path, [n for n in names if n == found.get("channel") or column_roles.span_role(n)]


def _paths(clips: list[Clip]) -> list[str]:
    return [clip[PATH] for clip in clips]


def _as_chunk(chunk: Chunk, roles: dict[str, str], lists: list[list[Clip]]) -> ListedClips:
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    rows, clips = np.repeat(np.arange(len(lists)), counts), [clip for c in lists for clip in c]
    names = dict.fromkeys([PATH, *(name for clip in clips for name in clip)])
    columns: dict[str, Any] = {name: [clip.get(name) for clip in clips] for name in names}
    chosen = {role: roles[role] for role in _ROLES_OF_CLIPS if role in roles}
    for name in chunk.columns if clips else ():
        role = next((role for role in chosen if chosen[role] == name), None)
        own_name = name if role else name.removesuffix("s")
        if role is None and chunk.spans_may_be_origins and name not in roles.values():
            role = column_roles.span_role(name) or column_roles.span_role(own_name)
            own_name = name if column_roles.span_role(name) else own_name
        if role:
            values = _for_each_clip(chunk, name, role, counts.tolist())
            pairs = zip(columns.get(own_name, values), values, strict=True)
            columns[own_name] = [outer if inner is None else inner for inner, outer in pairs]
    made = {name[1:-1]: name for name in columns if name[:1] == "<"}
    usual = column_roles.recognise(name for name in columns if name[:1] != "<")
    place = chunk.place
    listed = replace(
        chunk,
        columns=columns,
        place=lambda clip: place(int(rows[clip])),
        roles=usual | chosen | made,
    )
    return ListedClips(listed, counts)


def _for_each_clip(chunk: Chunk, name: str, role: str, counts: list[int]) -> list[Any]:
    """From a row's own time or channel, or a list of them."""
    values: list[Any] = []
    is_absent = absent(chunk, name).tolist()
    for row, (cell, count) in enumerate(zip(as_list(chunk.columns[name]), counts, strict=True)):
        is_list = isinstance(cell, list | tuple) or bool(getattr(cell, "ndim", 0))
        if is_list and len(cell) == count:
            values += list(cell)
        elif not is_list and (count <= 1 or role == "channel"):
            values += [cell] * count
        elif role == "duration" or is_absent[row] or not count:  # A total, or those of phones.
            values += [None] * count
        else:
            problem = (
                f"but the row has {count} clips; give a list with one for each, or pass "
                f"columns={{{role!r}: None}}"
            )
            raise bad_cell(chunk, name, row, problem)
    return values
