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
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.corpus.store import scanning
from fastio.corpus.store.scanning import Scan
from fastio.errors import CorpusError
from fastio.storage import files, remote
from fastio.storage.shards import BLOCK_BYTES, GzipShard, Shard
from fastio.storage.versions import size_in

TEXT_SUFFIXES = (".txt", ".text", ".lab", ".json", ".cls")
_NOT_AUDIO = (".npy", ".npz", ".llc", ".pt", ".pth", ".pkl", ".jpg", ".png", ".nodata", ".nometa")
_MAX_PROBED_BYTES = 64 << 20
_USUAL_PADDING_BYTES = 1 << 20
"""tar pads its end to a whole record, which is usually 10 KiB."""
_MAX_RECORD_BYTES = 64 << 20


class Member(NamedTuple):
    """A scan is the JSON `[whether the shard is gzipped, a list of these]`."""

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
        is_gzipped, members = json.loads(result)
        shard = (GzipShard if is_gzipped else Shard)(scan.location, scan.version)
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
        with files.opened(scan.location, scan.version, ahead_bytes=2 * BLOCK_BYTES) as stored:
            is_gzipped = stored.read(2) == b"\x1f\x8b"
            stored.seek(0)
            file: Any = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
            members = list(_members(file, name, scan, is_gzipped))
            _check_padding(file)  # This also reaches gzip's checksum.
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CorpusError(
            f"{name} is damaged, cut off or not a tar or tar.gz file ({error}); fetch it again, "
            "or leave it out"
        ) from None
    return json.dumps([is_gzipped, members]).encode()


def _members(file: BinaryIO, shard: str, scan: Scan, is_gzipped: bool) -> Iterator[Member]:
    seen: dict[str, Member] = {}
    max_bytes = scan.limits.unpacked_bytes(size_in(scan.version))
    in_place = None if is_gzipped or remote.is_url(scan.location) else scan.location
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            name = entry.name.removeprefix("./")
            if is_gzipped and entry.offset_data + entry.size > max_bytes:
                raise CorpusError(
                    f"{shard} unpacks to more than {max_bytes} bytes; if that is intended, pass "
                    "limits=Limits(max_compression_ratio=..., max_decompressed_bytes=...)"
                )
            if entry.isdir() or name.rpartition("/")[2].startswith("."):
                continue
            if entry.islnk() and (target := seen.get(entry.linkname.removeprefix("./"))):
                yield target._replace(name=name)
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
                content = file.read(size).decode("latin-1")
            elif not name.lower().endswith(_NOT_AUDIO) and (in_place or size <= _MAX_PROBED_BYTES):
                seconds = scan.seconds_of(
                    AudioSource(in_place, start, size)
                    if in_place
                    else AudioSource(name, data=file.read(size))
                )
            seen[name] = Member(name, start, size, content, seconds if seconds >= 0 else None)
            yield seen[name]
        # tarfile takes a damaged or missing header for the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no header or end mark at byte {archive.offset}")


def _check_padding(file: BinaryIO) -> None:
    """The zeros that an unfinished download leaves look like the end mark."""
    end, padding = file.tell() - tarfile.BLOCKSIZE, 0
    while padding <= _MAX_RECORD_BYTES and (piece := file.read(_USUAL_PADDING_BYTES)):
        padding += len(piece) if not piece.strip(b"\0") else 2 * _MAX_RECORD_BYTES
    size = end + tarfile.BLOCKSIZE + padding
    # Larger records, as of `tar -b 4096`, are a power of two or a round number of blocks.
    record = max(math.gcd(size, _MAX_RECORD_BYTES), math.gcd(size, 100_000 * tarfile.BLOCKSIZE))
    if padding > max(_USUAL_PADDING_BYTES, record + tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"it goes on after the end mark at byte {end}")
