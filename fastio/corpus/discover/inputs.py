"""The files that a corpus is read from: which version of each was read, and where its rows are."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fastio.errors import CorpusError
from fastio.storage import paths, remote
from fastio.storage.fetched import kind_of
from fastio.storage.shards import SHARD_SUFFIXES
from fastio.storage.versions import version_of, versions_of
from fastio.storage.view import View


@dataclass
class Inputs:
    versions: dict[str, str | None] = field(default_factory=dict)
    """By path or URL, the version of each manifest and shard from before it was read."""
    view: View = field(default_factory=View)
    scans_folder: Path | None = None
    """That of an index, or None for the user's cache folder."""
    _first_of_series: dict[str, Path] = field(default_factory=dict)

    def note(self, path: Path) -> None:
        """To be called before a manifest is read."""
        if (location := paths.location_of(path)) not in self.versions:
            is_remote = remote.is_url(location)
            self.versions[location] = (
                self._remote_version(path) if is_remote else version_of(location)
            )

    def shards(self, shards: Iterable[Path]) -> list[tuple[str, str]]:
        """The location and version of each."""
        names = list(map(os.fspath, shards))
        self.view.remote.learn(filter(remote.is_url, names))
        local = (name for name in names if not remote.is_url(name) and name not in self.versions)
        self.versions |= versions_of(local)
        for name in filter(remote.is_url, names):
            self.note(paths.path_of(name))
        return [(at, self.versions[at] or _refuse(at)) for at in map(paths.location_of, names)]

    def sample_for(self, path: Path) -> Path:
        """The file whose content tells this one's format.

        Each look at a remote shard is a request, so the first of a series stands for the others.
        """
        name = os.fspath(path)
        if not (remote.is_url(name) and name.lower().endswith(SHARD_SUFFIXES)):
            return path
        return self._first_of_series.setdefault(re.sub(r"[\da-f]+", "0", name), path)

    def _remote_version(self, path: Path) -> str | None:
        try:
            return self.view.remote.state(os.fspath(path)).version
        except remote.RemoteError as error:
            raise CorpusError(error, path=path, kind=kind_of(error)) from None


def _refuse(location: str) -> str:
    if not remote.is_url(location):
        raise CorpusError(f"{location} does not exist", kind="missing")
    raise CorpusError(
        "the server gives neither ETag nor Last-Modified, so a change of the shard would go "
        "unseen; turn one of them on, or download the shards",
        path=location,
    )
