"""Where each member of an uncompressed tar file lies, so that it can be read in place."""

import json
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fastio._progress import progress_bar
from fastio.corpus.chunks import Options
from fastio.errors import CorpusError
from fastio.storage import user_cache

TEXT_SUFFIXES = (".txt", ".text", ".lab", ".json", ".cls")
_THREADS = 4


class Member(NamedTuple):
    """Version 1 of the cache file is a JSON list of these."""

    name: str
    start: int
    size: int
    content: str | None
    """Of a text member, as Latin-1 so that every byte survives. Saves a seek for each clip."""


def index_shards(shards: list[Path], options: Options) -> Iterator[list[Member]]:
    pool = ThreadPoolExecutor(_THREADS, "fastio-shards")
    try:
        with progress_bar("Indexing shards", len(shards)) as advance:
            for members in pool.map(partial(_index, options=options), shards):
                advance(1)
                yield members
    finally:
        pool.shutdown(cancel_futures=True)


def _index(shard: Path, options: Options) -> list[Member]:
    try:
        cache = user_cache.cache_path("tar-index-v1", user_cache.stamp(shard))
        if (stored := user_cache.read_checked(cache)) is not None:
            return [Member(*fields) for fields in json.loads(stored)]
        members = list(_scan(shard, options))
    except OSError as error:
        raise CorpusError(f"{shard}: {error.strerror}") from None
    except tarfile.TarError as error:
        raise CorpusError(
            f"{shard} is damaged, cut off or not an uncompressed tar file ({error}); only those "
            "can be read in place, so decompress it first if it is compressed"
        ) from None
    user_cache.write_checked(cache, json.dumps(members).encode())
    return members


def _scan(shard: Path, options: Options) -> Iterator[Member]:
    seen: dict[str, Member] = {}
    with open(shard, "rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            name = entry.name.removeprefix("./")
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
            content = None
            if name.lower().endswith(TEXT_SUFFIXES):
                if entry.size > (limit := options.limits.max_line_bytes):
                    raise CorpusError(
                        f"{shard}: {name!r} is longer than {limit} bytes; if that is intended, "
                        "pass limits=Limits(max_line_bytes=...)"
                    )
                file.seek(entry.offset_data)
                content = file.read(entry.size).decode("latin-1")
            seen[name] = Member(name, entry.offset_data, entry.size, content)
            yield seen[name]
        # tarfile takes a damaged or missing header for the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no header or end mark at byte {archive.offset}")
