"""Turns a path, URL or pattern that the user gave into the files and folders that it names."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.discover.files import in_counting_order
from fastio.corpus.discover.splits import refuse_mixed_matches
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_head, read_lines
from fastio.errors import CorpusError
from fastio.storage import paths, patterns, remote, view
from fastio.storage.fetched import kind_of
from fastio.storage.shards import SHARD_SUFFIXES

_TAR_LINE = re.compile(r"\s*[^|\t,{\n]+\.(tar|tar\.gz|tgz)(\?\S*)?[ \t]*$", re.I | re.M)


def expand(items: list[str], options: Options) -> list[list[Path]]:
    """What each item names. A file that only lists tar files, as WeNet's do, names those."""
    return [
        [each for path in found for each in _listed_shards(path, options) or [path]]
        for found in _expand(items)
    ]


def _expand(items: list[str]) -> list[list[Path]]:
    named = [list(_without_ranges(item)) for item in items]
    urls = [str(paths.given_path(name)) for names in named for name in names if remote.is_url(name)]
    files = (url for url in urls if "." in url.rpartition("/")[2] and not patterns.is_glob(url))
    view.current().remote.learn(files)
    found = [[path for name in names for path in _matches(name)] for names in named]
    paths.prefetch(path for some in found for path in some)
    return found


def _without_ranges(item: str) -> Iterator[str]:
    if patterns.RANGE.search(item) and (remote.is_url(item) or not paths.given_path(item).exists()):
        yield from patterns.expand_ranges(item)
    else:
        yield item


def _matches(name: str) -> list[Path]:
    path, is_remote = paths.given_path(name), remote.is_url(name)
    try:
        if is_remote and not (remote.can_list(name) and patterns.is_glob(name)):
            _require_remote(path)
            return [path]
        if not is_remote and path.exists():
            return [path]
        matches = view.current().glob(name if is_remote else _absolute_pattern(name))
    except remote.RemoteError as error:
        raise CorpusError(error, path=name, kind=kind_of(error)) from None
    if not matches and is_remote:
        raise CorpusError("no object matches the pattern", path=name, kind="missing")
    if not matches:
        raise CorpusError(f"{path} does not exist", kind="missing")
    found = list(map(paths.path_of, sorted(matches, key=in_counting_order)))
    shared = os.path.commonprefix([f"{each.parent}/" for each in found])  # noqa: RUF071
    start = shared.rfind("/") + 1
    refuse_mixed_matches(name, [str(p)[start:] + ("/" if p.is_dir() else "") for p in found])
    return found


def _absolute_pattern(pattern: str) -> str:
    return os.path.join(glob.escape(os.getcwd()), os.path.expanduser(pattern))


def _require_remote(path: Path) -> None:
    name, seen = str(path), view.current()
    if not remote.can_list(name) and (path == path.parent or paths.location_of(path).endswith("/")):
        raise remote.RemoteError(
            "there is no folder to list; give a manifest's URL, or the shards' as in "
            "shard-{000..127}.tar"
        )
    is_file = name.lower().endswith(SHARD_SUFFIXES) or (bool(path.suffix) and path.is_file())
    if not is_file and remote.can_list(name):
        try:
            seen.list_tree(name)
        except remote.RemoteError:  # A bucket may allow reading but not listing.
            if not path.is_file():
                raise
    if not path.exists():
        seen.remote.state(name)  # For its error.


def _listed_shards(path: Path, options: Options) -> list[Path]:
    if path.suffix.lower() not in ("", ".list", ".lst", ".txt") or not path.is_file():
        return []
    if not _TAR_LINE.match(read_head(path, options)[: 1 << 12]):
        return []
    lines = filter(None, (line.strip() for _, line in read_lines(path, options)))
    return [each for found in _expand([_beside(path, line) for line in lines]) for each in found]


def _beside(listing: Path, name: str) -> str:
    """WeNet's relative names start from the recipe's folder, and other people's from the list's."""
    if paths.is_absolute(name):
        return name
    beside = listing.parent / name
    if not remote.is_url(str(beside)):
        return str(beside) if beside.exists() else name
    needs_signature = "?" not in name and "?" in paths.location_of(listing)
    return paths.location_of(beside) if needs_signature else str(beside)
