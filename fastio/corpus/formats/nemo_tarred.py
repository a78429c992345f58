"""NeMo's tarred sets: a manifest whose rows name members of `audio_N.tar`, by their `shard_id`."""

import math
import re
from collections import Counter, OrderedDict
from pathlib import Path

from fastio.corpus.discover.files import is_audio_name, list_folder
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import parse_number, read_numbers, read_strings
from fastio.corpus.interpret.row_fields import drop_skipped_rows
from fastio.corpus.parse import tar_index
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.parse.tar_index import Member
from fastio.corpus.store import scanning
from fastio.corpus.table.ids import default_id
from fastio.errors import CorpusError
from fastio.storage import remote
from fastio.storage.shards import Shard

# NeMo stores a recording once, and calls its further segments name-sub1.wav and so on.
_SEGMENT_MARK = re.compile(r"-sub\d+(?=\.\w+$|$)")
_NUMBER = re.compile(r"(\d+)\.\w+(\.gz)?$")
_MAX_MEMBERS_HELD = 2_000_000

_Members = dict[str, tuple[Shard, Member]]


class TarredSet:
    """Points a manifest's rows into its tar files, if it is a tarred one."""

    def __init__(self, manifest: Path, options: Options) -> None:
        self._manifest, self._options = manifest, options
        self._folder = tar_folder(manifest, options)
        self._is_tarred: bool | None = None
        self._tars: dict[int | None, list[Path]] = {}
        self._held: OrderedDict[int | None, _Members] = OrderedDict()
        self._held_members = 0

    def point_into_shards(self, chunk: Chunk, column: str) -> None:
        if self._is_tarred is False:
            return
        drop_skipped_rows(chunk, self._options)  # Their audio is left out of the shards.
        if not len(chunk):
            return
        if self._is_tarred is None:
            self._is_tarred = self._find_tars(chunk, column)
        if not self._is_tarred:
            return
        names, numbers = list(read_strings(chunk, column)), _shard_ids(chunk)
        found = []
        for row, (name, number) in enumerate(zip(names, numbers, strict=True)):
            if (entry := self._find(name, number)) is None:
                which = "no tar shard" if number is None else f"no tar shard number {number}"
                raise CorpusError(f"{chunk.place(row)}: {which} in {self._folder} holds {name!r}")
            found.append(entry)
        used = roles.assign(chunk.columns, chunk.roles, self._options.columns)
        if "id" not in used:
            offsets = read_numbers(chunk, used["offset"]) if "offset" in used else None
            starts = [math.nan] * len(names) if offsets is None else offsets.tolist()
            chunk.add("id", list(map(default_id, names, starts)))
        tar_index.attach(chunk, column, *zip(*found, strict=True))

    def _find_tars(self, chunk: Chunk, column: str) -> bool:
        is_marked = "shard_id" in chunk.columns or "tarred" in self._manifest.name
        name, number = as_list(chunk.columns[column][:1])[0], _shard_ids(chunk)[0]
        if not isinstance(name, str) or ("/" in name and not is_marked) or "\0" in name:
            return False
        if (self._folder / name).is_file():  # The shards have been unpacked.
            return False
        folder = str(self._folder)
        if is_marked and remote.is_url(folder) and not remote.can_list(folder):
            return number is not None and (self._folder / f"audio_{number}.tar").is_file()
        try:
            names = list_folder(self._folder)[0]
        except CorpusError:  # A bucket may allow reading but not listing.
            if is_marked:
                raise
            return False
        self._tars[None] = [self._folder / each for each in names if each.endswith(".tar")]
        for tar in self._tars[None]:
            if numbered := _NUMBER.search(tar.name):
                self._tars.setdefault(int(numbered[1]), []).append(tar)
        if is_marked or not self._tars[None]:
            if self._manifest.parent.name != "sharded_manifests":
                scanning.finish(tar_index.scans_of(self._tars[None], self._options))
            return bool(self._tars[None])
        try:
            return self._find(name, None) is not None
        except CorpusError:  # A checkpoint's name ends in .tar too.
            return False

    def _find(self, name: str, number: int | None) -> tuple[Shard, Member] | None:
        if self._tars and number not in self._tars:
            number = None
        if number not in self._held:
            while self._held_members > _MAX_MEMBERS_HELD:
                self._held_members -= len(self._held.popitem(last=False)[1])
            self._held[number] = self._members(number)
            self._held_members += len(self._held[number])
        members = self._held[number]
        # With `force_codec`, the members have another extension than the manifest's rows.
        names = name, _SEGMENT_MARK.sub("", name)
        keys = (*names, *(f"{each.rpartition('.')[0]}.*" for each in names))
        return next(filter(None, map(members.get, keys)), None)

    def _members(self, number: int | None) -> _Members:
        # A web server lists nothing, so there the tar files must have NeMo's own names.
        tars = self._tars.get(number, [self._folder / f"audio_{number}.tar"])
        members: _Members = {}
        for shard, scanned in tar_index.scan_tars(tars, self._options):
            for member in scanned:
                if (other := members.setdefault(member.name, (shard, member))[0]) != shard:
                    raise CorpusError(
                        f"{remote.shown(shard.location)} and {remote.shown(other.location)} both "
                        f"hold {member.name!r}; give each row the shard_id of its tar file"
                    )
        clips = [name for name in members if is_audio_name(name)]
        stems = Counter(name.rpartition(".")[0] for name in clips)
        for name in clips:
            if stems[stem := name.rpartition(".")[0]] == 1:
                members[f"{stem}.*"] = members[name]
        return members


def tar_folder(manifest: Path, options: Options) -> Path:
    folder = options.audio_root or manifest.parent
    return folder.parent if folder.name == "sharded_manifests" else folder


def own_tar(manifest: Path, options: Options) -> Path | None:
    """The tar file that goes with `sharded_manifests/manifest_N.json`."""
    if manifest.parent.name == "sharded_manifests" and (number := _NUMBER.search(manifest.name)):
        return tar_folder(manifest, options) / f"audio_{number[1]}.tar"
    return None


def _shard_ids(chunk: Chunk) -> list[int | None]:
    cells = as_list(chunk.columns.get("shard_id", [None] * len(chunk)))
    return [int(number) if number >= 0 else None for number in map(parse_number, cells)]
