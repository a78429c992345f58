"""Reads a corpus that is behind a URL through a local stand-in, so that every reader serves.

The stand-in has copies of the manifests, and an empty file for everything else.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from fastio.corpus.strings import Strings
from fastio.corpus.table import Root, Table
from fastio.errors import CorpusError
from fastio.storage import remote

_MANIFEST_SUFFIXES = ("", ".csv", ".gz", ".json", ".jsonl", ".lab", ".list", ".scp", ".tsv", ".txt")
_SHARD_SUFFIXES = (".parquet", ".tar", ".tar.gz", ".tgz")


class Mirror:
    def __init__(self) -> None:
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._url_of_prefix: dict[str, str] = {}

    def source(self, source: Any) -> Any:
        """What to read in place of a source, which need not be a URL."""
        if type(source) in (list, tuple):
            return [self.source(each) for each in source]
        if not (isinstance(source, str) and remote.is_url(source)):
            return source
        try:
            if remote.can_list(source) and (names := list(remote.list_tree(source))):
                return self._copy_folder(source, names)
            address = source if remote.can_list(source) else source.partition("?")[0]
            parent, _, name = address.rpartition("/")
            _refuse_shards(source, [name])
            if not name or parent.endswith("/"):
                raise remote.RemoteError("there is no folder to list; give a manifest's URL")
            path = self.folder(parent) / name
            path.write_bytes(remote.read(source)[0])
        except remote.RemoteError as error:
            raise CorpusError(f"{source}: {error}") from None
        return path

    def folder(self, url: str) -> Path:
        """An empty folder that stands for a remote one."""
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="fastio-")
        url = url.rstrip("/")
        # It has the same name, which some formats go by.
        name = PurePosixPath(url).name.strip(".") or "corpus"
        folder = Path(self._scratch.name, str(len(self._url_of_prefix)), name)
        folder.mkdir(parents=True)
        self._url_of_prefix[str(folder)] = url
        return folder

    def with_urls(self, table: Table) -> Table:
        """The table with the URLs that its paths stand for, and a fetcher wherever it has URLs."""
        paths = table.paths
        if any(os.fsencode(prefix) in paths.data for prefix in self._url_of_prefix):
            paths = Strings.of(map(self.restore, paths))
        has_urls = b"://" in paths.data
        roots = []
        for prefix, folder, fetcher in table.roots:
            prefix = self.restore(prefix)
            if fetcher is None and (remote.is_url(prefix) or (has_urls and not prefix)):
                fetcher = remote.RemoteFiles(prefix)
            roots.append(Root(prefix, self.restore(folder), fetcher))
        return replace(table, paths=paths, roots=tuple(roots))

    def restore(self, text: str) -> str:
        for prefix, url in self._url_of_prefix.items():
            text = text.replace(prefix, url)
        return text

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _copy_folder(self, url: str, names: list[str]) -> Path:
        _refuse_shards(url, names)
        folder = self.folder(url)
        manifests = []
        for name in names:
            if {"", ".", ".."} & set(name.split("/")):
                raise CorpusError(f"{url} has the object {name!r}, which no path could name")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
            manifests += [name] * (PurePosixPath(name).suffix.lower() in _MANIFEST_SUFFIXES)

        def copy(name: str) -> None:
            (folder / name).write_bytes(remote.read(f"{url.rstrip('/')}/{name}")[0])

        with ThreadPoolExecutor(remote.DEFAULT_REQUESTS, "fastio-manifests") as pool:
            list(pool.map(copy, manifests))
        return folder


@contextmanager
def mirroring() -> Iterator[Mirror]:
    """Errors inside the block name URLs, not their stand-ins."""
    mirror = Mirror()
    try:
        yield mirror
    except CorpusError as error:
        error.args = (mirror.restore(str(error)),)
        raise
    finally:
        mirror.close()


def _refuse_shards(url: str, names: list[str]) -> None:
    if shards := [name for name in names if name.lower().endswith(_SHARD_SUFFIXES)]:
        raise CorpusError(
            f"{url}: tar and Parquet files, such as {shards[0]}, are read from a disk only; "
            "download or mount them, or give the URL of a manifest of audio files"
        )
