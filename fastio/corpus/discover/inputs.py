"""The files that a corpus is read from: where each really is, and which version was read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from fastio.corpus.discover import patterns
from fastio.corpus.discover.files import in_counting_order, list_folder
from fastio.errors import CorpusError
from fastio.storage import remote
from fastio.storage.versions import versions_of


@dataclass
class Inputs:
    versions: dict[str, str | None] = field(default_factory=dict)
    """By path or URL, the version of each manifest and shard from before it was read."""
    urls: dict[str, str] = field(default_factory=dict)
    """What each local stand-in for a remote file or folder stands for."""
    listed: dict[str, str | None] = field(default_factory=dict)
    """Versions that a listing has given, so that no request is needed."""
    listings: dict[str, str] = field(default_factory=dict)
    """For each remote folder or pattern, a digest of the names that it had."""
    scans_folder: Path | None = None
    _names: dict[str, list[str]] = field(default_factory=dict)

    def location(self, path: Path) -> str:
        """The path, or the URL that it stands for."""
        if self.urls:
            for known in (path, *path.parents):
                if url := self.urls.get(str(known)):
                    return url + str(path)[len(str(known)) :]
        return str(path)

    def note(self, path: Path) -> None:
        """To be called before a manifest is read. A stand-in was noted when it was downloaded."""
        if (name := str(path)) not in self.versions and self.location(path) == name:
            self.versions |= versions_of([name])

    def listing(self, url: str) -> list[str]:
        """The objects that a folder holds or a pattern matches, named from its folder."""
        folder, pattern = patterns.split_glob(url)
        found = remote.list_folder(
            folder, recursive=not pattern or "/" in pattern or "**" in pattern
        )
        found = {name: state for name, state in found.items() if state}
        names = [name for name in found if not pattern or patterns.matches(pattern, name)]
        self.listed |= {f"{folder}/{name}": found[name].version for name in names}
        self.listings[url] = sha256(os.fsencode("\0".join(names))).hexdigest()
        return sorted(names, key=in_counting_order)

    def names_in(self, folder: Path) -> list[str]:
        """The files of a folder, also where its stand-in has only the manifest."""
        if (url := self.location(folder)) not in self._names:
            try:
                is_remote = remote.is_url(url)
                self._names[url] = self.listing(f"{url}/*") if is_remote else list_folder(folder)[0]
            except remote.RemoteError as error:
                raise CorpusError(f"{url}: {error}") from None
        return self._names[url]

    def shards(self, paths: Iterable[Path]) -> list[tuple[str, str]]:
        """The location and version of each."""
        locations = list(map(self.location, paths))
        new = [place for place in locations if place not in self.versions]
        self.versions |= {place: self.listed[place] for place in new if place in self.listed}
        self.versions |= versions_of(place for place in new if place not in self.listed)
        return [(place, self.versions[place] or _refuse(place)) for place in locations]


def _refuse(location: str) -> str:
    if not remote.is_url(location):
        raise CorpusError(f"{location} does not exist")
    try:
        remote.state_of(location)
    except remote.RemoteError as error:
        raise CorpusError(f"{remote.shown(location)}: {error}") from None
    raise CorpusError(
        f"{remote.shown(location)}: the server gives neither ETag nor Last-Modified, so a change "
        "of the shard would go unseen; turn one of them on, or download the shards"
    )
