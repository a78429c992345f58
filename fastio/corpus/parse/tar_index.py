"""Where each member of a tar file lies, so that it can be read in place."""

import gzip
import json
import math
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fastio.audio.source import AudioSource
from fastio.corpus.notices import warn
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.corpus.store import scanning
from fastio.corpus.store.scanning import Scan
from fastio.errors import AudioError, CorpusError, MissingDependencyError
from fastio.storage import files, remote
from fastio.storage.blocks import Blocks
from fastio.storage.fetched import Deferred
from fastio.storage.pieces import MIN_REQUEST_BYTES
from fastio.storage.recordings import Recording
from fastio.storage.shards import BLOCK_BYTES, GzipShard, SeekableShard, Shard
from fastio.storage.versions import size_in

TEXT_SUFFIXES = (
    ".txt",
    ".text",
    ".lab",
    ".json",
    ".cls",
    ".srt",
    ".vtt",
    ".textgrid",
    ".ctm",
    ".rttm",
)
_NOT_AUDIO = (".npy", ".npz", ".llc", ".pt", ".pth", ".pkl", ".jpg", ".png", ".nodata", ".nometa")
_MAX_PROBED_BYTES = 64 << 20
_MAX_SKIMMED_BYTES = 2 << 20
"""Reading past a remote member of this size is quicker than another request."""
_MAX_WASTED_SHARE = 0.1
_KINDS = (Shard, GzipShard, SeekableShard)
_END_MARK_BYTES = 2 * tarfile.BLOCKSIZE
_MAX_RECORD_BYTES = 64 << 20
"""tar pads its end to a whole record, which is usually 10 KiB."""
_LARGEST_RECORDS = (
    _MAX_RECORD_BYTES,
    120_000 * tarfile.BLOCKSIZE,
    100_000 * tarfile.BLOCKSIZE,
    126 * tarfile.BLOCKSIZE,
)
_ZEROS = bytes(8)
"""No text holds so many, and few files end in them."""


class Member(NamedTuple):
    """A scan is the JSON `[the place of its kind in _KINDS, a list of these, doubtful zeros]`."""

    name: str
    start: int
    size: int
    content: str | None
    """Of a text member, as Latin-1 so that every byte survives. Saves a seek for each clip."""
    seconds: float | None
    """Of an audio member whose header could be read."""


def scan_tars(paths: Sequence[Path], options: Options) -> Iterator[tuple[Shard, list[Member]]]:
    scans = scans_of(paths, options)
    for scan, result in zip(scans, scanning.results(scans), strict=True):
        kind, members, doubtful_zeros = json.loads(result)
        if doubtful_zeros:
            warn(
                f"{remote.shown(scan.location)} ends in {doubtful_zeros} bytes of zeros. That is "
                "right if tar was given a large record size, as with -b. If not, it is an "
                "unfinished download that lacks members; fetch it again"
            )
        shard = _KINDS[kind](scan.location, scan.version)
        yield shard, list(map(Member._make, members))


def scans_of(paths: Sequence[Path], options: Options) -> list[Scan]:
    inputs = options.inputs
    return [Scan(_scan, *at, options.limits, inputs.scans_folder) for at in inputs.shards(paths)]


def attach(chunk: Chunk, column: str, shards: Sequence[Shard], members: Sequence[Member]) -> None:
    """Makes each row's audio a member of a shard. `column` is that of the paths."""
    names = {shard: shard.folder_and_name[1] for shard in set(shards)}
    chunk.columns[column] = [names[shard] for shard in shards]
    chunk.add("shard", list(shards))
    chunk.add("start_byte", [member.start for member in members])
    chunk.add("size_bytes", [member.size for member in members])
    chunk.add("seconds", [member.seconds for member in members])


def _scan(scan: Scan) -> bytes:
    name = remote.shown(scan.location)
    try:
        with files.opened(
            scan.location, scan.version, ahead_bytes=2 * BLOCK_BYTES, least_ahead_bytes=64 << 10
        ) as stored:
            is_gzipped = stored.read(2) == b"\x1f\x8b"
            stored.seek(0)
            file: Any = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
            members, kind, ends_in_zeros = _members(file, name, scan, is_gzipped)
            # This reaches gzip's checksum, which leaves no doubt about a download.
            doubtful_zeros = _check_end(file, ends_in_zeros and not is_gzipped) * (not is_gzipped)
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CorpusError(
            f"{name} is damaged, cut off or not a tar or tar.gz file ({error}); fetch it again, "
            "or leave it out"
        ) from None
    return json.dumps([_KINDS.index(kind), members, doubtful_zeros]).encode()


def _members(
    file: BinaryIO, shard: str, scan: Scan, is_gzipped: bool
) -> tuple[list[Member], type[Shard], bool]:
    """Also the kind of shard, and whether the last member ends in zeros, or there is none."""
    members: list[Member] = []
    unseekable: list[int] = []
    end = 0
    seen: dict[str, Member] = {}
    max_bytes = scan.limits.unpacked_bytes(size_in(scan.version))
    in_place = None if is_gzipped or remote.is_url(scan.location) else scan.location
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            name = entry.name.removeprefix("./")
            end = entry.offset_data + entry.size if entry.size else -1
            if is_gzipped and entry.offset_data + entry.size > max_bytes:
                raise CorpusError(
                    f"{shard} unpacks to more than {max_bytes} bytes; if that is intended, pass "
                    "limits=Limits(max_compression_ratio=..., max_decompressed_bytes=...)"
                )
            if entry.isdir() or name.rpartition("/")[2].startswith("."):
                continue
            if entry.islnk() and (target := seen.get(entry.linkname.removeprefix("./"))):
                members.append(target._replace(name=name))
                continue
            if not entry.isreg() or entry.issparse():
                raise CorpusError(
                    f"{shard}: {name!r} is a link or a sparse file; make the shard with "
                    "tar --dereference and without --sparse"
                )
            start, size, content, seconds = entry.offset_data, entry.size, None, math.nan
            if name.lower().endswith(TEXT_SUFFIXES):
                if size > (limit := scan.limits.max_line_bytes):
                    raise CorpusError(
                        f"{shard}: {name!r} is longer than {limit} bytes; if that is intended, "
                        "pass limits=Limits(max_line_bytes=...)"
                    )
                if _ZEROS in (text := file.read(size)) or (text and not any(text)):
                    raise tarfile.ReadError(f"{name!r} holds zeros in place of text")
                content = text.decode("latin-1")
            elif name.lower().endswith(_NOT_AUDIO):
                pass
            elif size > _MAX_SKIMMED_BYTES and not is_gzipped:
                seconds, is_seekable = _long_member(file, start, size, scan)
                if size > BLOCK_BYTES and seconds >= 0 and not is_seekable:
                    unseekable.append(size)
            elif in_place or size <= _MAX_PROBED_BYTES:
                seconds = scan.seconds_of(
                    AudioSource(in_place, start, size)
                    if in_place
                    else AudioSource(name, data=file.read(size))
                )
            seen[name] = Member(name, start, size, content, seconds if seconds >= 0 else None)
            members.append(seen[name])
        ends_in_zeros = end == 0
        if end > 0 and not is_gzipped:  # Going back would unpack it all again.
            file.seek(end - (count := min(len(_ZEROS), entry.size)))
            ends_in_zeros = not any(file.read(count))
        # tarfile takes a damaged or missing header for the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no header or end mark at byte {archive.offset}")
    kind = GzipShard if is_gzipped else _kind_of_shard(members, unseekable)
    return members, kind, ends_in_zeros


def _long_member(file: BinaryIO, start: int, size_bytes: int, scan: Scan) -> tuple[float, bool]:
    """Its seconds, and whether it is seekable. Only its headers are read, if they tell."""
    source = Deferred(scan.location, start, size_bytes, None, Shard(scan.location, scan.version))
    recording = Recording(source, Blocks(0), scan.limits, file.read(MIN_REQUEST_BYTES))
    is_seekable = size_bytes > BLOCK_BYTES and recording.is_seekable()
    if not remote.is_url(scan.location):
        return scan.seconds_of(AudioSource(scan.location, start, size_bytes)), is_seekable
    try:
        return recording.info()[0], is_seekable
    except (AudioError, MissingDependencyError):  # Loading the row tells why.
        return math.nan, False


def _kind_of_shard(members: list[Member], unseekable: list[int]) -> type[Shard]:
    """At worst, a recording that is not seekable is fetched whole for each of its blocks."""
    long = [m.size for m in members if m.size > BLOCK_BYTES and m.seconds is not None]
    wasted_bytes = sum(size * (size // BLOCK_BYTES) for size in unseekable)
    return SeekableShard if wasted_bytes < _MAX_WASTED_SHARE * sum(long) else Shard


def _check_end(file: BinaryIO, ends_in_zeros: bool) -> int:
    """Refuses the zeros that an unfinished download leaves, which look like the end mark.

    Gives how many there are, if they may be either that or a large record's padding.
    """
    end, zeros = file.tell() - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE
    while piece := file.read(1 << 20):
        zeros += len(piece)
        if piece.strip(b"\0") or zeros > _MAX_RECORD_BYTES + _END_MARK_BYTES:
            raise tarfile.ReadError(f"it goes on after the end mark at byte {end}")
    if (padding := zeros - _END_MARK_BYTES) < tarfile.RECORDSIZE:
        return 0
    # Larger records, as of `tar -b 4096`, are a power of two or a round number of blocks.
    if ends_in_zeros or all(math.gcd(end + zeros, most) <= padding for most in _LARGEST_RECORDS):
        raise tarfile.ReadError(
            f"{zeros} bytes of zeros come after the end mark at byte {end}, as in an unfinished "
            "download; if they are padding, pack it again with tar's usual record size"
        )
    return zeros
