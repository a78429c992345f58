"""WebDataset samples of no clip or several, whose JSON has chat messages or lists the clips."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import in_counting_order, is_audio_name
from fastio.corpus.interpret import conversations, roles
from fastio.corpus.interpret.clip_lists import LIST_COLUMNS, PATH, Clip, named_in_rows
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse.chunks import Chunk, Options, chunk_records
from fastio.corpus.parse.tar_index import Member
from fastio.errors import CorpusError
from fastio.storage.shards import Shard

FieldReader = Callable[[dict[str, Member]], dict[str, Any]]
"""From a sample's other members, by their endings, to its columns."""

_KEY = "<key>"


def lists_clips(members: Sequence[Member], options: Options) -> bool:
    """Messages alone do not count where each sample is one clip."""
    keys = {_key(member) for member in members}
    clips = Counter(_key(member) for member in members if _is_clip(member))
    chosen = options.columns.get("path", "")
    if not clips and (chosen is None or any(m.name.endswith(".npy") for m in members)):
        return not chosen
    names = [chosen] if chosen else [*LIST_COLUMNS, "audio"]
    texts = [member.content or "" for member in members if member.name.endswith(".json")]
    if clips.keys() == keys and max(clips.values(), default=0) == 1:
        del texts[1:]  # This is the usual shard, whose transcripts may be long.
    elif not chosen:
        names += conversations.COLUMNS
    listing = re.compile(rf'"({"|".join(map(re.escape, names))})"\s*:\s*\[\s*[\]{{"]')
    return any(map(listing.search, texts))


def read(
    path: Path, shard: Shard, members: Sequence[Member], fields_of: FieldReader, options: Options
) -> Iterator[Chunk]:
    fields: dict[str, dict[str, Member]] = defaultdict(dict)
    own_clips: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        key = _key(member)
        if _is_clip(member):
            own_clips[key].append(member)
        elif fields[key].setdefault(member.name[len(key) + 1 :], member) is not member:
            raise CorpusError(f"{path} holds {member.name!r} twice; remove one")
    by_name = {clip.name: clip for clips in own_clips.values() for clip in clips}
    unused = dict(by_name)
    records = (
        (f"{path}, sample {key!r}", fields_of(own) | {_KEY: key}) for key, own in fields.items()
    )
    for chunk in chunk_records(records, path.parent, options.limits):
        keys, lists = list(chunk.columns[_KEY]), []
        for row, (key, named) in enumerate(zip(keys, named_in_rows(chunk, options), strict=True)):
            if named is None:  # Its messages only mark the places of its clips.
                clips = sorted(own_clips[key], key=lambda clip: in_counting_order(clip.name))
                named = [{PATH: clip.name} for clip in clips]
            found = [_member(clip[PATH], key, by_name, chunk.place(row)) for clip in named]
            lists.append([_in_shard(*pair, shard) for pair in zip(named, found, strict=True)])
            for member in found:
                unused.pop(member.name, None)
        usual = roles.recognise_for_whole_clips(name for name in chunk.columns if name != _KEY)
        chunk.roles, chunk.file = {"id": _KEY} | usual, path
        chunk.add("clips", lists)
        chunk.add("shard", [shard] * len(keys))
        chunk.add("start_byte", [min(m.start for m in fields[key].values()) for key in keys])
        yield chunk
    warn_left_out(path, list(unused), "clips that no sample names")


def _key(member: Member) -> str:
    """As in WebDataset, a sample's name ends at the first dot."""
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _is_clip(member: Member) -> bool:
    return member.seconds is not None or is_audio_name(member.name)


def _member(name: str, key: str, by_name: Mapping[str, Member], place: str) -> Member:
    """A sample names a member by its ending, as a neighbour, or in full."""
    name, folder = name.removeprefix("./"), key[: key.rfind("/") + 1]
    for whole in (f"{key}.{name}", folder + name, name):
        if whole in by_name:
            return by_name[whole]
    raise CorpusError(f"{place}: it names the clip {name!r}, which is not in the shard")


def _in_shard(clip: Clip, member: Member, shard: Shard) -> Clip:
    place = {"<shard>": shard, "<start_byte>": member.start, "<size_bytes>": member.size}
    return clip | place | {PATH: shard.folder_and_name[1], "<seconds>": member.seconds}
