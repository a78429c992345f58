"""NeMo manifests, tarred or not, and any other JSON whose rows name their audio."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus import json_files, roles
from fastio.corpus.cells import read_numbers, read_strings
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.files import list_folder
from fastio.corpus.ids import default_id
from fastio.corpus.tar_index import Member, index_shards
from fastio.errors import CorpusError

# NeMo stores a recording once, and calls its further segments name-sub1.wav and so on.
_SEGMENT_MARK = re.compile(r"-sub\d+(?=\.\w+$|$)")


def read(path: Path, options: Options) -> Iterator[Chunk]:
    members = None
    for chunk in json_files.read_chunks(path, options):
        usual = roles.recognise(chunk.columns)
        if usual.get("path") == "audio_filepath":
            # NeMo crops by `offset` alone; a start or an end only tells where a clip came from.
            usual.pop("end", None)
            if roles.plain(usual.get("offset", "")) != "offset":
                usual.pop("offset", None)
        chunk.roles = usual
        if column := roles.assign(chunk.columns, usual, options.columns).get("path"):
            _unwrap_paths(chunk, column)
            if members is None:
                members = _shard_members(chunk, column, path, options)
            if members:
                _point_into_shards(chunk, column, members, options)
        yield chunk


def _unwrap_paths(chunk: Chunk, column: str) -> None:
    """Exports from `datasets` write `{"audio": {"path": ...}}`."""
    if isinstance(cells := chunk.columns[column], list):
        chunk.columns[column] = [
            cell.get("path", cell) if isinstance(cell, dict) else cell for cell in cells
        ]


def _shard_members(
    chunk: Chunk, column: str, manifest: Path, options: Options
) -> dict[str, tuple[str, Member]]:
    """Every member of the manifest's shards, by name; nothing if it is not a tarred one."""
    if not len(chunk) or not ("shard_id" in chunk.columns or "tarred" in manifest.name):
        return {}
    folder = options.audio_root or manifest.parent
    if folder.name == "sharded_manifests":
        folder = folder.parent
    if (folder / read_strings(chunk, column)[0]).is_file():  # The shards have been unpacked.
        return {}
    shards = [folder / name for name in list_folder(folder)[0] if name.endswith(".tar")]
    members: dict[str, tuple[str, Member]] = {}
    for shard, index in zip(shards, index_shards(shards, options), strict=True):
        for member in index:
            if (other := members.setdefault(member.name, (str(shard), member)))[
                1
            ].size != member.size:
                raise CorpusError(
                    f"{shard} and {other[0]} hold different files named {member.name!r}"
                )
    return members


def _point_into_shards(
    chunk: Chunk, column: str, members: dict[str, tuple[str, Member]], options: Options
) -> None:
    names = list(read_strings(chunk, column))
    found = []
    for row, name in enumerate(names):
        if (entry := members.get(name) or members.get(_SEGMENT_MARK.sub("", name))) is None:
            raise CorpusError(f"{chunk.place(row)}: no tar shard in {chunk.folder} holds {name!r}")
        found.append(entry)
    used = roles.assign(chunk.columns, chunk.roles, options.columns)
    if "id" not in used:
        has_offsets = "offset" in used
        offsets = read_numbers(chunk, used["offset"]) if has_offsets else [math.nan] * len(names)
        chunk.add("id", list(map(default_id, names, offsets)))
    chunk.columns[column] = [shard for shard, _ in found]
    chunk.add("start_byte", [member.start for _, member in found])
    chunk.add("size_bytes", [member.size for _, member in found])
    chunk.exact_paths = True
