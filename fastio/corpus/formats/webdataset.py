"""WebDataset shards: `KEY.flac` with `KEY.txt`, `KEY.json` or `KEY.NAME.npy`, in plain tar."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastio.corpus import json_files, roles
from fastio.corpus.arrays import name_in_shard
from fastio.corpus.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.files import is_audio_name
from fastio.corpus.notices import warn_left_out
from fastio.corpus.tar_index import Member, index_shards
from fastio.corpus.text import decode
from fastio.errors import CorpusError

_CLIP = "<clip>"


def read_all(shards: list[Path], options: Options) -> Iterator[Chunk]:
    for shard, members in zip(shards, index_shards(shards, options), strict=True):
        records = _records(shard, members, options)
        for chunk in chunk_records(records, shard.parent, exact_paths=options.audio_root is None):
            clips: list[Member] = chunk.columns.pop(_CLIP)
            chunk.roles = roles.recognise_for_whole_clips(chunk.columns)
            chunk.add("path", [shard.name] * len(clips))
            chunk.add("start_byte", [clip.start for clip in clips])
            chunk.add("size_bytes", [clip.size for clip in clips])
            if "id" not in chunk.roles:
                chunk.add("id", [clip.name.rpartition(".")[0] for clip in clips])
            yield chunk


def _records(shard: Path, members: list[Member], options: Options) -> Iterator[Record]:
    clips = [member for member in members if is_audio_name(member.name)]
    if not clips:
        raise CorpusError(f"{shard} holds no audio files")
    # A key ends at the name's first dot, but people do put dots in the names of clips.
    keys = {key for clip in clips for key in _keys(clip.name)}
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    strays = []
    for member in members:
        if not is_audio_name(member.name):
            if key := next((key for key in _keys(member.name) if key in keys), None):
                fields[key] |= _fields(shard, member, member.name[len(key) + 1 :], options)
            else:
                strays.append(member.name)
    warn_left_out(shard, strays, "members that belong to no clip")
    for clip in clips:
        row = {name: v for key in _keys(clip.name)[::-1] for name, v in fields[key].items()}
        yield f"{shard}, member {clip.name!r}", row | {_CLIP: clip}


def _keys(name: str) -> list[str]:
    """The name up to each of its dots, longest first."""
    start = name.rfind("/") + 1
    return [name[:end] for end in range(len(name) - 1, start, -1) if name[end] == "."]


def _fields(shard: Path, member: Member, ending: str, options: Options) -> dict[str, Any]:
    name, _, kind = ending.rpartition(".")
    if kind == "npy":
        return {name or kind: name_in_shard(shard.name, member.start, member.name)}
    if member.content is None:
        return {}
    where = f"{shard}, member {member.name!r}"
    text = decode(member.content.encode("latin-1"), where, options)
    if kind.lower() == "json":
        return json_files.parse_row(text, where)
    return {name or ("txt" if kind.lower() == "lab" else kind): " ".join(text.strip().splitlines())}
