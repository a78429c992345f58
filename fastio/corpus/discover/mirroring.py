"""Reads a corpus that is behind a URL through a local stand-in, so that every reader serves.

The stand-in has copies of the manifests, and a small file of the same name for everything else.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from fastio._escaping import without_secrets
from fastio._util.threads import ordered_map
from fastio.corpus import notices
from fastio.corpus.discover import patterns
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.discover.splits import refuse_mixed_matches
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_lines
from fastio.corpus.store.scanning import SHARD_SUFFIXES
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root, Table
from fastio.errors import CorpusError
from fastio.storage import remote

_MANIFEST_SUFFIXES = ("", ".csv", ".gz", ".json", ".jsonl", ".lab", ".list", ".scp", ".tsv", ".txt")
_TAR_LINE = re.compile(rb"[^|\t,{\r\n]+\.(tar|tar\.gz|tgz)(\?\S*)?\s*$")
_TAR_MARK = bytes(257) + b"ustar"


class Mirror:
    def __init__(self, inputs: Inputs | None = None) -> None:
        self.inputs = inputs or Inputs()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._folders: dict[str, Path] = {}
        self._numbered: list[tuple[str, str]] = []
        self._downloads: dict[Path, str] = {}

    def source(self, source: Any) -> Any:
        """What to read in place of a source, which need not be a URL."""
        items = source if type(source) in (list, tuple) else [source]
        found = self._listing_shards(self._stand_ins(items))
        return found if items is source or len(found) != 1 else found[0]

    def folder(self, url: str) -> Path:
        """The folder that stands for a remote one."""
        url = url.rstrip("/")
        if url not in self._folders:
            # It has the same name, which some formats go by.
            name = PurePosixPath(url).name.strip(".") or "corpus"
            if name == "sharded_manifests":  # NeMo's tar files lie one level up.
                folder = self.folder(url.rpartition("/")[0]) / name
            else:
                self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="fastio-")
                folder = Path(self._scratch.name, str(len(self._numbered)), name)
                self._numbered.append((str(folder), url))
            folder.mkdir(parents=True, exist_ok=True)
            self._folders[url], self.inputs.urls[str(folder)] = folder, url
        return self._folders[url]

    def with_urls(self, table: Table) -> Table:
        """The table with the URLs that its paths stand for, and a fetcher wherever it has URLs."""
        paths = table.paths
        if self._scratch and os.fsencode(self._scratch.name) in paths.data:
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
        if self._scratch is None:
            return text
        first, *others = text.split(start := self._scratch.name + "/")
        for other in others:
            number = other.partition("/")[0]
            folder, url = self._numbered[int(number)] if number.isdecimal() else ("\0", "")
            first += (start + other).replace(folder, url, 1)
        return first

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _stand_ins(self, items: list[Any]) -> list[Any]:
        found: list[Any] = []
        for item in items:
            is_remote = isinstance(item, str) and remote.is_url(item)
            with _naming(item):
                found += self._expand(item) if is_remote else [item]
        downloads, self._downloads = self._downloads, {}
        versions = ordered_map(_download, downloads.items(), remote.DEFAULT_REQUESTS, "requests")
        self.inputs.versions |= zip(downloads.values(), versions, strict=True)
        return found

    def _expand(self, url: str) -> list[Path]:
        if patterns.RANGE.search(url):
            is_file = "*" not in url and PurePosixPath(url).suffix in _MANIFEST_SUFFIXES[1:]
            expand = (lambda each: [self._file(each)]) if is_file else self._expand
            return [path for each in patterns.expand_ranges(url) for path in expand(each)]
        if not remote.can_list(url) or (url.endswith(SHARD_SUFFIXES) and not patterns.is_glob(url)):
            return [self._file(url)]
        folder, pattern = patterns.split_glob(url)
        if not (names := self.inputs.listing(url)) and not pattern:
            return [self._file(url)]
        if not names:
            raise remote.RemoteError("no object matches the pattern")
        if pattern:
            refuse_mixed_matches(remote.shown(url), names)
        paths = [self._place(self.folder(folder), name, f"{folder}/{name}") for name in names]
        return paths if pattern else [self.folder(folder)]

    def _file(self, url: str) -> Path:
        parent, _, name = _address(url).rpartition("/")
        if not name or parent.endswith("/"):
            raise remote.RemoteError(
                "there is no folder to list; give a manifest's URL, or the shards' as in "
                "shard-{000..127}.tar"
            )
        path = self._place(self.folder(parent), name, url)
        if not name.lower().endswith(SHARD_SUFFIXES):
            self._downloads[path] = url
        return path

    def _place(self, folder: Path, name: str, url: str) -> Path:
        if {"", ".", ".."} & set(name.split("/")):
            raise remote.RemoteError(f"no path could name the object {name!r}")
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.lower().endswith(SHARD_SUFFIXES):  # Enough to tell its format by.
            path.write_bytes(b"PAR1" if name.lower().endswith(".parquet") else _TAR_MARK)
            self.inputs.urls[str(path)] = url
        elif path.suffix.lower() in _MANIFEST_SUFFIXES:
            self._downloads[path] = url
        else:
            path.touch()
        return path

    def _listing_shards(self, items: list[Any]) -> list[Any]:
        """With each file that only names tar files, as WeNet's lists do, replaced by those."""
        found = []
        for item in items:
            path = Path(item).expanduser() if isinstance(item, str | os.PathLike) else Path()
            names = []
            if path.suffix in ("", ".list", ".lst", ".txt") and os.path.isfile(path):
                names = self._tar_names(path.absolute())
            found += self._stand_ins(names) if names else [item]
        return found

    def _tar_names(self, path: Path) -> list[str]:
        with suppress(OSError), open(path, "rb") as file:
            if _TAR_LINE.match(file.readline(1 << 12)):
                options = Options(inputs=self.inputs)
                lines = filter(None, (line.strip() for _, line in read_lines(path, options)))
                folder = self.inputs.location(path.parent)
                return [_beside(folder, line) for line in lines]
        return []


@contextmanager
def mirroring(inputs: Inputs | None = None) -> Iterator[Mirror]:
    """Errors and warnings inside the block name URLs, not their stand-ins."""
    mirror = Mirror(inputs)
    outer = notices.rewording.set(mirror.restore)
    try:
        yield mirror
    except CorpusError as error:
        error.args = (without_secrets(mirror.restore(str(error))),)
        raise
    finally:
        notices.rewording.reset(outer)
        mirror.close()


def _beside(folder: str, name: str) -> str:
    """WeNet's relative names start from the recipe's folder, and other people's from the list's."""
    if remote.is_url(name) or os.path.isabs(name):
        return name
    beside = f"{folder}/{name.removeprefix('./')}"
    return beside if remote.is_url(folder) or os.path.exists(beside) else name


def _address(url: str) -> str:
    return url if remote.can_list(url) else url.partition("?")[0]


def _download(download: tuple[Path, str]) -> str | None:
    path, url = download
    with _naming(url), open(path, "wb") as file:
        return remote.download(url, file).version


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except remote.RemoteError as error:
        raise CorpusError(f"{remote.shown(url)}: {error}") from None
