"""WebDataset: `KEY.flac` with `KEY.txt`, `KEY.json` or `KEY.NAME.npy`, in tar or tar.gz."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import TIMED_SUFFIXES, is_audio_name
from fastio.corpus.formats import tar_lists
from fastio.corpus.formats.format import Format, of_file
from fastio.corpus.interpret import roles
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse import embedded, json_files, tar_index
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.tar_index import Member
from fastio.corpus.parse.text import decode
from fastio.corpus.table.arrays import name_in_shard
from fastio.corpus.timed import documents, recordings, transcripts
from fastio.corpus.timed.documents import Document
from fastio.corpus.timed.pairing import TimedFile, TimedFiles
from fastio.errors import CorpusError
from fastio.storage.fetched import Deferred
from fastio.storage.shards import Shard

_CLIP = "<clip>"
_RAW_BYTES = re.compile(r"\.(data|bytes|bin)$", re.I)
_METADATA = re.compile(r"__[^/]*__($|/)")


def read_all(paths: list[Path], options: Options) -> Iterator[Chunk]:
    embedded.refuse_audio_root(str(paths[0]), options)
    for path, (shard, members) in zip(paths, tar_index.scan_tars(paths, options), strict=True):
        members = [member for member in members if not _METADATA.match(member.name)]
        if tar_lists.lists_clips(members, options):
            fields_of = partial(_row, path, options=options)
            yield from tar_lists.read(path, shard, members, fields_of, options)
            continue
        for chunk in of_file(path, chunk_records(_records(path, members, options), path.parent)):
            clips: list[Member] = chunk.columns.pop(_CLIP)
            column = options.columns.get("path") or "<path>"
            embedded.attach_audio(chunk, column, [path.name] * len(clips), list(map(_stem, clips)))
            _fill_texts(chunk)
            if recordings.COLUMN in chunk.columns:
                chunk.add("recording", chunk.columns[recordings.COLUMN])
            tar_index.attach(chunk, column, [shard] * len(clips), clips)
            embedded.refuse_unused_spans(chunk, partial(_source, shard, clips), options)
            yield chunk


def _source(shard: Shard, clips: list[Member], row: int) -> Deferred:
    return Deferred(shard.location, clips[row].start, clips[row].size, None, shard)


def _fill_texts(chunk: Chunk) -> None:
    """Some samples of a shard may have their transcript in `KEY.json`, and others in `KEY.txt`."""
    column = (chunk.roles or {}).get("text", "txt")
    if column != "txt" and "txt" in chunk.columns:
        pairs = zip(chunk.columns[column], chunk.columns["txt"], strict=True)
        chunk.columns[column] = [other if text is None else text for text, other in pairs]


def _stem(clip: Member) -> str:
    return _RAW_BYTES.sub("", clip.name).rpartition(".")[0] or clip.name


def _is_audio(member: Member) -> bool:
    return member.seconds is not None or is_audio_name(_RAW_BYTES.sub("", member.name))


def _records(shard: Path, members: list[Member], options: Options) -> Iterator[Record]:
    ending = options.columns.get("path")
    is_clip = [m.name.endswith(f".{ending}") if ending else _is_audio(m) for m in members]
    if members and not any(is_clip):
        endings = dict.fromkeys(m.name.rpartition("/")[2].partition(".")[2] for m in members)
        raise CorpusError(
            f"{shard} holds no {ending or 'audio'} files; if one of the endings "
            f"{list(endings)[:8]} is the audio's, pass columns={{'path': ENDING}}"
        )
    samples, strays = _samples(shard, members, is_clip)
    paths = {clip: f"{shard}/{members[clip].name}" for clip in samples}
    outside = options.recordings.files_of([*paths.values()], options) if options.recordings else {}
    apart = _timed_apart(shard, strays, [*paths.values()], options) if options.recordings else {}
    for clip, fields in samples.items():
        if clip_files := apart.get(paths[clip]):  # A clip's own member comes before a namesake.
            clip_files[:] = [file for file in clip_files if file.ending not in fields]
    used = {file.path for files in apart.values() for file in files}
    unused = [member.name for member in strays if f"{shard}/{member.name}" not in used]
    warn_left_out(shard, unused, "members that belong to no clip")
    for clip, fields in samples.items():
        if options.recordings:
            files = [*outside.get(paths[clip], ()), *apart.get(paths[clip], ())]
            files = recordings.wanted(files, options)
            found = [*filter(None, (file.read(options) for file in files))]
            found += recordings.wanted(_take_timed(shard, members[clip], fields, options), options)
            row = options.recordings.row(found, options)
        else:
            row, found = {}, []
        row = _with_yodas_fields(shard, row | _row(shard, fields, options), bool(found))
        yield f"{shard}, member {members[clip].name!r}", row | {_CLIP: members[clip]}


def _timed_apart(
    shard: Path, strays: list[Member], clips: list[str], options: Options
) -> dict[str, list[TimedFile]]:
    """Members such as `subs/a.srt`, or a CTM of many clips, go with clips as a folder's do."""
    contents: dict[str, bytes] = {}
    folders: dict[str, list[str]] = defaultdict(list)
    for member in strays:
        suffix = "." + member.name.rpartition(".")[2].lower()
        if suffix not in documents.SUFFIXES or (text := member.content) is None:
            continue
        if suffix not in documents.DOUBTFUL_SUFFIXES or documents.looks_timed(text, suffix):
            folder, _, name = (path := f"{shard}/{member.name}").rpartition("/")
            contents[path] = text.encode("latin-1")
            folders[folder].append(name)
    files = TimedFiles(may_be_beside=False, reader=lambda at, _: decode(contents[at], at, options))
    for folder, names in folders.items():
        files.add(folder, names)
    return files.pair(clips) if files.has_any(bool, options) else {}


def _take_timed(
    shard: Path, clip: Member, fields: dict[str, Member], options: Options
) -> list[Document]:
    """Removes the timed members from a clip's `fields`."""
    found = []
    for ending, member in list(fields.items()):
        suffix = "." + ending.rpartition(".")[2].lower()
        if suffix not in documents.SUFFIXES or member.content is None:
            continue
        where = f"{shard}, member {member.name!r}"
        text = decode(member.content.encode("latin-1"), where, options)
        if suffix in documents.SHARED_SUFFIXES:
            each = documents.parse_shared(text, where, member.name)
            name = _stem(clip).rpartition("/")[2]
            if (document := each.get(name if len(each) > 1 else min(each))) is None:
                raise CorpusError(f"{where} is about several recordings, and {name!r} is not one")
        elif (document := documents.parse(text, where, ending)) is None:
            continue
        found.append(document)
        del fields[ending]
    return found


def _with_yodas_fields(shard: Path, row: dict[str, Any], is_timed: bool) -> dict[str, Any]:
    """YODAS v3 has a video's language in `data/LANG/audio/`, and null for missing captions."""
    is_video = is_timed or row.get("transcript", "") is None
    if not is_video or shard.parts[-4:-1:2] != ("data", "audio"):
        return row
    row = row if is_timed else transcripts.other_fields(row, is_long=True)
    return row if "language" in roles.recognise(row) else row | {"language": shard.parts[-3]}


def _samples(
    shard: Path, members: list[Member], is_clip: list[bool]
) -> tuple[dict[int, dict[str, Member]], list[Member]]:
    """For the position of each clip, the other members that belong to it, by their endings.

    A key ends at the name's first dot, but people do put dots in the names of clips, and `tar`
    does not keep a sample's members together. So a member goes with the clip that shares most of
    its name, and only where that name comes again, with the one in its own run of members.
    Also gives the members that have no such clip.
    """
    samples: dict[int, dict[str, Member]] = {n: {} for n in range(len(members)) if is_clip[n]}
    keys_of_clips = {key for clip in samples for key in _keys(members[clip].name)}
    key_of_field = {
        position: next(filter(keys_of_clips.__contains__, _keys(member.name)), "")
        for position, member in enumerate(members)
        if not (is_clip[position] or _is_audio(member))
    }
    used_keys = set(key_of_field.values())
    runs = _runs(members)
    nearest: dict[str, list[int]] = defaultdict(list)
    further: dict[str, list[int]] = defaultdict(list)
    in_run: dict[tuple[str, int], list[int]] = defaultdict(list)
    for clip in samples:
        for rank, key in enumerate(filter(used_keys.__contains__, _keys(members[clip].name))):
            (further if rank else nearest)[key].append(clip)
            in_run[key, runs[clip]].append(clip)

    strays = []
    for position, key in key_of_field.items():
        member = members[position]
        if not (clips := nearest[key] or further[key]):
            strays.append(member)
            continue
        if len(clips) > 1 and len({_stem(members[clip]) for clip in clips[:2]}) == 1:
            clips = in_run.get((key, runs[position]), clips)
        if len(clips) > 1:
            raise _ambiguous(shard, member, [members[clip].name for clip in clips], key)
        if samples[clips[0]].setdefault(member.name[len(key) + 1 :], member) is not member:
            raise CorpusError(f"{shard} holds {member.name!r} twice for one clip; remove one")
    return samples, strays


def _runs(members: list[Member]) -> list[int]:
    """Numbers the samples as WebDataset does. A name that comes again starts a new one."""
    runs, run, last_key = [], 0, None
    names: set[str] = set()
    for member in members:
        key = (_keys(member.name) or [member.name])[-1]
        if key != last_key or member.name in names:
            run, last_key, names = run + 1, key, set()
        names.add(member.name)
        runs.append(run)
    return runs


def _ambiguous(shard: Path, member: Member, clips: list[str], key: str) -> CorpusError:
    remedy = (
        "write the members of each sample next to one another"
        if clips[0] == clips[1]
        else f"choose one, as in columns={{'path': {clips[0][len(key) + 1 :]!r}}}"
    )
    return CorpusError(
        f"{shard}: {member.name!r} may belong to {clips[0]!r} or to {clips[1]!r}; {remedy}"
    )


def _keys(name: str) -> list[str]:
    """The name up to each of its dots, longest first."""
    start = name.rfind("/") + 1
    return [name[:end] for end in range(len(name) - 1, start, -1) if name[end] == "."]


def _row(shard: Path, members: dict[str, Member], options: Options) -> dict[str, Any]:
    """A field that two members give keeps its name in `KEY.json`, and elsewhere gains a prefix."""
    given = {ending: _fields(shard, member, ending, options) for ending, member in members.items()}
    counts = Counter(name for fields in given.values() for name in fields)
    return {
        name if counts[name] == 1 or ending == "json" else f"{ending}.{name}": value
        for ending, fields in given.items()
        for name, value in fields.items()
    }


def _fields(shard: Path, member: Member, ending: str, options: Options) -> dict[str, Any]:
    name, _, kind = ending.rpartition(".")
    if kind == "npy":
        return {name or kind: name_in_shard(shard.name, member.start, member.size, member.name)}
    if member.content is None or f".{kind.lower()}" in TIMED_SUFFIXES:
        return {}
    where = f"{shard}, member {member.name!r}"
    text = decode(member.content.encode("latin-1"), where, options)
    if kind.lower() == "json":
        return json_files.parse_row(text, where)
    if not name or is_audio_name(f".{name}"):  # `a.wav.txt` is the transcript of `a.wav`.
        name = "txt" if kind.lower() == "lab" else kind.lower()
    return {name: " ".join(text.strip().splitlines())}


FORMAT = Format(
    ("webdataset",),
    read_all,
    lambda file: file.start[257:262] == b"ustar" or file.path.suffix == ".tar",
    comes_in_parts=True,
)
